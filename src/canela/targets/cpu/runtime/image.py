"""The object file of the native runtime.

Building the package compiles it, so that a first call need not. Where the sources have changed
since, or the system is another, it is compiled on first use and cached.
"""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeAlias

from canela.hardware.machine import MACHINES, Machine
from canela.targets.cpu.codegen import emit_object
from canela.targets.cpu.runtime import glue
from canela.targets.cpu.runtime.core import driver, threads
from canela.types import abi

Cached: TypeAlias = Callable[[Sequence[str | bytes], Callable[[], bytes]], bytes]

THREADS = (threads.canela_parallel_launch, threads.canela_set_threads, threads.canela_get_threads)
CORE = (driver.canela_run, *THREADS)
"""The functions that `canela.h` declares."""
MEMORY_HANDLER = (
    glue.canela_handler_malloc,
    glue.canela_handler_calloc,
    glue.canela_handler_realloc,
    glue.canela_handler_free,
)
EXPORTS = (*CORE, glue.canela_call, glue.canela_call_python, *MEMORY_HANDLER)

_FOLDER = Path(__file__).parent
PREBUILT = _FOLDER / "prebuilt"
HEADER = _FOLDER / "include" / "canela.h"
_BASELINES = {machine.architecture: machine for machine in MACHINES.values()}


def compile_native(
    exports: Sequence[Callable[..., object]], architecture: str, level: int = 2
) -> bytes:
    """Native functions as an object that runs on any CPU of the architecture."""
    # Most processes never translate, and are spared the import.
    from canela.targets.cpu.runtime.native.translator import translate

    return emit_object(translate(exports, architecture), _BASELINES[architecture], level)


def runtime_image(machine: Machine, cached: Cached) -> bytes:
    name = _file_name(machine)
    try:
        return (PREBUILT / name).read_bytes()
    except OSError:
        # Someone is waiting, and this level compiles several times faster than the next.
        return cached([name], lambda: compile_native(EXPORTS, machine.architecture, level=0))


def prebuild() -> None:
    """Compiles the runtime for every architecture, into the package."""
    PREBUILT.mkdir(exist_ok=True)
    for stale in PREBUILT.glob("*.o"):
        stale.unlink()
    for architecture, machine in _BASELINES.items():
        partial = PREBUILT / "partial"
        partial.write_bytes(compile_native(EXPORTS, architecture))
        partial.replace(PREBUILT / _file_name(machine))


def _file_name(machine: Machine) -> str:
    """Stands for everything that the code depends on."""
    system = "linux" if "linux" in machine.triple else machine.triple
    digest = hashlib.sha256(f"{system} {abi.layout(glue.Object).bytes}".encode())
    sources = [Path(name) for name in (abi.__file__, glue.__file__, __file__)]
    for source in sources + sorted(_FOLDER.glob("*/*.py")):
        digest.update(source.read_bytes())
    return f"{machine.architecture}-{digest.hexdigest()[:32]}.o"
