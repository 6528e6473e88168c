"""From a graph to the files that a C program builds with."""

import os
import re
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from canela.errors import CanelaError, UnsupportedError
from canela.files import replacing
from canela.graph.nodes import Graph
from canela.hardware.machine import EXPORTED, MACHINES, Machine, host
from canela.pipeline import compile_graph
from canela.runtime.cache import cached
from canela.targets.cpu.export.linker import link
from canela.targets.cpu.export.signature import describe, identifier
from canela.targets.cpu.target import Code, Cpu
from canela.types.sizes import Symbol

_ALIASES = {"aarch64": "neon", "arm64": "neon", "x86_64": "sse2", "x86-64": "sse2"}
"""An architecture stands for what all of its CPUs run."""
_RESERVED = "canela"


@dataclass(frozen=True, slots=True)
class NamedGraph:
    """A graph, with what the user calls its inputs, its outputs and its symbolic sizes."""

    graph: Graph
    inputs: Sequence[str]
    outputs: Sequence[str]
    labels: Mapping[Symbol, str]


@dataclass(frozen=True, slots=True)
class Exported:
    name: str
    """What the export's C functions start with."""
    header: Path
    object: Path
    library: Path | None
    cpu: str
    fixed: bool
    """Whether all shapes are, so that it has NAME_run."""


def default_name(text: str) -> str:
    """A C identifier that resembles the name of a file or function."""
    name = text if _is_usable(text) else identifier(text)
    return name if _is_usable(name) else f"model_{name}".rstrip("_")


def _is_usable(name: str) -> bool:
    return bool(re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name)) and name != _RESERVED


def checked_name(name: str) -> str:
    if not _is_usable(name):
        raise CanelaError(
            f"{name!r} cannot name an export.",
            f"Use ASCII letters, digits and underscores, as in {default_name(name)!r}.",
        )
    return name


def find_machine(cpu: str | None) -> Machine:
    if cpu is None:
        return MACHINES[host().name]
    if (machine := EXPORTED.get(_ALIASES.get(cpu, cpu))) is None:
        choices = ", ".join([*EXPORTED, *_ALIASES])
        raise UnsupportedError(f"there is no CPU {cpu!r}.", f"Choose from: {choices}.")
    return machine


def write_export(
    named: NamedGraph, folder: Path, name: str, machine: Machine, shared: bool
) -> Exported:
    """No file is replaced until all are complete."""
    program = compile_graph(named.graph, Cpu(machine))
    assert isinstance(program.code, Code)
    signature = describe(name, program.plan, named.inputs, named.outputs, named.labels)
    contents = link(signature, program.plan, program.code, cached)
    library = folder / f"lib{name}.so" if shared else None
    exported = Exported(
        name, folder / f"{name}.h", folder / f"{name}.o", library, machine.name, signature.is_fixed
    )
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as files:
        files.enter_context(replacing(exported.header)).write_text(contents.header)
        partial = files.enter_context(replacing(exported.object))
        with partial.open("wb") as file:
            contents.write_object(file)
        if library is not None:
            _link_shared(partial, files.enter_context(replacing(library)), library.name, machine)
    return exported


def _link_shared(source: Path, target: Path, soname: str, machine: Machine) -> None:
    native = machine.architecture == host().architecture
    default = "cc" if native else f"{machine.architecture}-linux-gnu-gcc"
    linker = shlex.split(os.environ.get("CC", "")) or [default]
    # `nodelete`, because worker threads outlive a `dlclose`.
    options = ["-shared", f"-Wl,-soname,{soname},-z,nodelete", "-lpthread", "-lm"]
    cure = "Install it, name another in CC, or link the object yourself."
    try:
        done = subprocess.run(
            [*linker, source, "-o", target, *options], capture_output=True, errors="replace"
        )
    except OSError:
        raise CanelaError(
            f"a shared library needs {linker[0]}, which was not found.", cure
        ) from None
    if done.returncode:
        raise CanelaError(f"{linker[0]} could not link {soname}: {done.stderr.strip()}", cure)
