"""Loads object files into this process, each set in a namespace of its own."""

import ctypes
import itertools
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

import llvmlite.binding as llvm

from canela.compiling import let_fork_wait_for
from canela.errors import CanelaError

_NUMBERS = itertools.count()

# A child that is forked while another thread is inside LLVM would find its lock held for ever.
let_fork_wait_for(llvm.ffi.lib._lock._lock)


@cache
def _session() -> llvm.LLJIT:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    session = llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
    keep_forever(session)
    return session


def keep_forever(*values: object) -> None:
    """Worker threads, and arrays that outlive this module, still use the runtime at exit."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(values))


def load(
    objects: Sequence[bytes], exports: Iterable[str], imports: Mapping[str, int]
) -> llvm.ResourceTracker:
    """Maps each export to its address. The code stays loaded as long as the result lives."""
    builder = llvm.JITLibraryBuilder()
    for image in objects:
        builder.add_object_img(image)
    for name in exports:
        builder.export_symbol(name)
    for name, address in imports.items():
        builder.import_symbol(name, address)
    try:
        return builder.add_current_process().link(_session(), f"canela{next(_NUMBERS)}")
    except RuntimeError as error:
        raise CanelaError(f"The compiled code could not be loaded: {error}") from error
