"""The native runtime as this process has loaded it, and its number of threads."""

import ctypes
import importlib
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from canela.errors import CanelaError
from canela.hardware.machine import Machine
from canela.targets.cpu.runtime import glue
from canela.targets.cpu.runtime.core.processors import MOST_THREADS
from canela.targets.cpu.runtime.image import EXPORTS, MEMORY_HANDLER, Cached, runtime_image
from canela.targets.cpu.runtime.loader import keep_forever, load
from canela.targets.cpu.runtime.processors import default_threads

_METH_FASTCALL = 0x80


@dataclass(frozen=True)
class Library:
    method: ctypes.Array[ctypes.c_char]
    """The `PyMethodDef` of every program's entry."""
    memory_handler: object
    set_threads: Callable[[int], None]
    call_python: int


@dataclass
class _Process:
    library: Library | None = None
    threads: int | None = None


_PROCESS = _Process()


def python_function(name: str, result: Any, *parameters: Any) -> Callable[..., Any]:
    """A function of CPython's, with types that other users of `ctypes.pythonapi` do not share."""
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def get_threads() -> int:
    """The most threads that a program uses."""
    return _PROCESS.threads or default_threads()


def set_threads(count: int | None) -> None:
    """Sets the most threads that any program uses from now on. None restores the default."""
    if count is not None and not 1 <= operator.index(count) <= MOST_THREADS:
        raise CanelaError(f"The number of threads is {count}, not 1 to {MOST_THREADS}.")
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
    names = [function.__name__ for function in EXPORTS]
    code = load([runtime_image(machine, cached)], names, _imports())
    name = ctypes.create_string_buffer(b"entry")
    method = _words(b"", ctypes.addressof(name), code["canela_call"], _METH_FASTCALL, 0)
    # NumPy's PyDataMem_Handler: a name, a version, a context and four functions.
    functions = (code[function.__name__] for function in MEMORY_HANDLER)
    handler = _words(b"canela".ljust(127, b"\0") + b"\1", 0, *functions)
    label = ctypes.create_string_buffer(b"mem_handler")
    new_capsule = python_function("PyCapsule_New", ctypes.py_object, *[ctypes.c_void_p] * 3)
    result = Library(
        method,
        new_capsule(handler, label, None),
        ctypes.PYFUNCTYPE(None, ctypes.c_int32)(code["canela_set_threads"]),
        code["canela_call_python"],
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
    # Only Linux has this one, and it is never called: Python sets the number of threads.
    imports["sched_getaffinity"] = ctypes.cast(ctypes.CDLL(None).abort, ctypes.c_void_p).value
    return imports
