"""No entry makes LLVM call a math library or a compiler's helper, on any machine."""

import shutil
import subprocess

import pytest

from canela.catalogue import CATALOGUE
from canela.graph import ops
from canela.graph.builder import Builder
from canela.hardware.machine import MACHINES
from canela.pipeline import compile_graph
from canela.targets.cpu import codegen
from canela.targets.cpu.target import Cpu
from canela.types import dtypes

ALLOWED = {"memcpy", "memmove", "memset"}

pytestmark = pytest.mark.skipif(shutil.which("nm") is None, reason="needs nm, from binutils")


def needed_symbols(source, machine, folder):
    path = folder / "program.o"
    path.write_bytes(codegen.emit_object(source, machine))
    listing = subprocess.check_output(["nm", "-u", path], text=True)
    return {line.split()[-1].lstrip("_") for line in listing.splitlines()}


def everything_on(dtype, shape):
    """Each cast from the type, and each prototype for it."""
    with Builder() as builder:
        outputs = [ops.cast(ops.parameter("x", shape, dtype), to) for to in dtypes.ALL]
        for entry in CATALOGUE.values():
            for prototype in entry.prototypes:
                types = prototype.arguments
                if types[entry.name == "where"] == dtype:
                    inputs = [ops.parameter(f"{t}_{k}", shape, t) for k, t in enumerate(types)]
                    outputs.append(ops.apply(entry, *inputs))
        return builder.finish(outputs)


def marked(dtype):
    quick = dtype in (dtypes.FLOAT16, dtypes.INT64)
    return pytest.param(dtype, id=str(dtype), marks=() if quick else pytest.mark.full)


@pytest.mark.parametrize("machine", MACHINES.values(), ids=MACHINES)
@pytest.mark.parametrize("dtype", [marked(dtype) for dtype in dtypes.ALL])
def test_objects_need_only_the_allowed_symbols(dtype, machine, tmp_path):
    program = compile_graph(everything_on(dtype, (256,)), Cpu(machine))
    assert needed_symbols(program.source, machine, tmp_path) <= ALLOWED


def test_a_call_into_the_math_library_would_be_seen(tmp_path):
    source = "define float @f(float %x) {\n %y = frem float %x, 3.0\n ret float %y\n}"
    assert needed_symbols(source, MACHINES["sse2"], tmp_path) == {"fmodf"}
