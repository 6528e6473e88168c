"""Builds the native runtime once for a machine, and loads it once in a process."""

import ctypes
import importlib
import operator
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from canela.errors import CanelaError
from canela.targets.cpu.codegen import emit_object
from canela.targets.cpu.machine import Machine
from canela.targets.cpu.runtime import glue
from canela.targets.cpu.runtime.core import driver, threads
from canela.targets.cpu.runtime.loader import keep_forever, load
from canela.targets.cpu.runtime.processors import default_threads
from canela.types import abi

Cached: TypeAlias = Callable[[Sequence[str | bytes], Callable[[], bytes]], bytes]

CORE = (driver.canela_run, threads.canela_parallel_launch, threads.canela_set_threads)
"""The functions of the C interface."""
_HANDLER = (
    glue.canela_handler_malloc,
    glue.canela_handler_calloc,
    glue.canela_handler_realloc,
    glue.canela_handler_free,
)
_EXPORTS = (*CORE, glue.canela_call, *_HANDLER)
_METH_FASTCALL = 0x80


@dataclass(frozen=True)
class Library:
    method: ctypes.Array[ctypes.c_char]
    """The `PyMethodDef` of every program's entry."""
    memory_handler: object
    set_threads: Callable[[int], None]


@dataclass
class _Process:
    library: Library | None = None
    threads: int | None = None


_PROCESS = _Process()


def python_function(name: str, result: Any, *parameters: Any) -> Callable[..., Any]:
    """A function of CPython's, with types that other users of `ctypes.pythonapi` do not share."""
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def compile_native(exports: Sequence[Callable[..., object]], machine: Machine) -> bytes:
    # A warm cache spares even this import.
    from canela.targets.cpu.runtime.native.translator import translate

    # The runtime does little work, and this level compiles several times faster than the next.
    return emit_object(translate(exports, machine.architecture), machine, level=0)


def get_threads() -> int:
    """The most threads that a program uses."""
    return _PROCESS.threads or default_threads()


def set_threads(count: int | None) -> None:
    """Sets the most threads that any program uses from now on. None restores the default."""
    if count is not None and not 1 <= operator.index(count) <= threads.MOST_THREADS:
        raise CanelaError(f"The number of threads is {count}, not 1 to {threads.MOST_THREADS}.")
    _PROCESS.threads = default_threads() if count is None else operator.index(count)
    if _PROCESS.library:
        _PROCESS.library.set_threads(_PROCESS.threads)


def library(machine: Machine, cached: Cached) -> Library:
    if _PROCESS.library is None:
        _PROCESS.threads = get_threads()
        loaded = _load(machine, cached)
        loaded.set_threads(_PROCESS.threads)
        # Of two threads that race here, both use the first one's.
        _PROCESS.library = _PROCESS.library or loaded
    return _PROCESS.library


def _load(machine: Machine, cached: Cached) -> Library:
    folder = Path(__file__).parent
    sources = [abi.__file__, glue.__file__, __file__, *sorted(map(str, folder.glob("*/*.py")))]
    key = ["runtime", machine.name, machine.triple, sys.version]
    image = cached(
        [*key, *(Path(source).read_bytes() for source in sources)],
        lambda: compile_native(_EXPORTS, machine),
    )
    code = load([image], [function.__name__ for function in _EXPORTS], _imports())
    name = ctypes.create_string_buffer(b"entry")
    method = _words(b"", ctypes.addressof(name), code["canela_call"], _METH_FASTCALL, 0)
    # NumPy's PyDataMem_Handler: a name, a version, a context and four functions.
    functions = (code[function.__name__] for function in _HANDLER)
    handler = _words(b"canela".ljust(127, b"\0") + b"\1", 0, *functions)
    label = ctypes.create_string_buffer(b"mem_handler")
    new_capsule = python_function("PyCapsule_New", ctypes.py_object, *[ctypes.c_void_p] * 3)
    result = Library(
        method,
        new_capsule(handler, label, None),
        ctypes.PYFUNCTYPE(None, ctypes.c_int32)(code["canela_set_threads"]),
    )
    keep_forever(code, name, handler, label, result)
    return result


def _words(head: bytes, *words: int) -> ctypes.Array[ctypes.c_char]:
    return ctypes.create_string_buffer(head + b"".join(w.to_bytes(8, "little") for w in words))


def _imports() -> dict[str, int]:
    """What the process does not export under the name that the runtime uses."""
    capsule = importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API
    pointer = python_function(
        "PyCapsule_GetPointer", ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p
    )
    table = pointer(capsule, None)
    imports = {name: table[index] for name, index in glue.NUMPY_FUNCTIONS.items()}
    # glibc has `pthread_atfork` only in its static part.
    if register := getattr(ctypes.CDLL(None), "__register_atfork", None):
        imports["pthread_atfork"] = ctypes.cast(register, ctypes.c_void_p).value
    return imports
