"""NVIDIA's own compiler takes the generated source, and makes good code of the twelve kernels."""

import io
import re
from functools import cache, partial

import numpy as np
import pytest
from cuda.bindings import nvrtc

import canela
from benchmarks import ulp
from benchmarks.workloads import WORKLOADS
from canela.catalogue import CATALOGUE
from canela.graph import ops
from canela.pipeline import compile_graph
from canela.targets.cuda.compiler import compile_cubin
from canela.types import dtypes
from tests.graphs import build, sample

TARGET = "cuda:generated"


@cache
def program(name):
    function, inputs = WORKLOADS[name]
    return canela.jit(partial(function, np), target=TARGET).compile(*inputs())


def ptx(source):
    """`cuda.core` gives this only where there is a driver."""
    options = [b"--gpu-architecture=compute_80", b"--device-as-default-execution-space"]
    _, handle = nvrtc.nvrtcCreateProgram(source.encode(), b"canela.cu", 0, [], [])
    nvrtc.nvrtcCompileProgram(handle, len(options), options)
    nvrtc.nvrtcGetPTX(handle, text := b" " * nvrtc.nvrtcGetPTXSize(handle)[1])
    nvrtc.nvrtcDestroyProgram(handle)
    return text.decode()


def assert_no_spills(compiled, architecture="sm_80"):
    compile_cubin(compiled.source, architecture, log := io.StringIO())
    spills = re.findall(r"(\d+) bytes spill stores, (\d+) bytes spill loads", log.getvalue())
    assert len(spills) >= len(compiled.kernels)
    assert set(spills) == {("0", "0")}
    return log.getvalue()


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize("name", WORKLOADS)
def test_the_twelve_kernels_stay_in_registers(name, architecture):
    log = assert_no_spills(program(name), architecture)
    assert set(re.findall(r"(\d+) bytes stack frame", log)) == {"0"}


@pytest.mark.parametrize("name", ["adam", "softmax", "rms_norm", "heat_step"])
def test_accesses_are_128_bits_wide(name):
    assembly = ptx(program(name).source)
    for access in ("ld", "st"):
        assert re.search(rf"{access}\.global(\.nc)?\.(v4\.[fub]32|v2\.[fub]64)", assembly)


@pytest.mark.parametrize("name", ["softmax", "residual_layer_norm", "log_sum_exp"])
def test_a_row_program_is_one_kernel(name):
    assert len(program(name).kernels) == 1


@pytest.mark.parametrize("symbolic", [False, pytest.param(True, marks=pytest.mark.full)])
def test_every_schedule_compiles_without_spills(symbolic):
    def everything(x, index):
        square = ops.matmul(x, ops.transpose(x, (1, 0)))
        rows = ops.indices_along(x.shape, index, 0)
        return [
            ops.apply("tanh", square),
            ops.transpose(x, (1, 0)),
            *(ops.reduce(kind, x, [k]) for kind in ("add", "multiply", "argmax") for k in (0, 1)),
            ops.scan("add", x, 0),
            ops.scatter(x, x, rows, "add"),
            ops.nonzero(x > 0.0),
        ]

    graph = build(everything, sample(700, 1100), sample(700, dtype=np.int64), symbolic=symbolic)
    assert_no_spills(compile_graph(graph, TARGET))


@pytest.mark.full
@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_the_whole_catalogue_compiles(dtype):
    def catalogue(x):
        return [ops.cast(x, other) for other in dtypes.ALL] + [
            ops.apply(entry, *(ops.cast(x, type) for type in prototype.arguments))
            for entry in CATALOGUE.values()
            for prototype in entry.prototypes
            if prototype.arguments[-1] == dtype
        ]

    compiled = compile_graph(build(catalogue, ulp.special_values(dtype)), TARGET)
    assert compile_cubin(compiled.source, "sm_80").startswith(b"\x7fELF")
