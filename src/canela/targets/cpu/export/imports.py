"""The symbols of the C functions that registered intrinsics gave by address."""

import ctypes
import re
from collections.abc import Mapping

from canela.errors import UnsupportedError


class _Found(ctypes.Structure):
    """`Dl_info`."""

    _fields_ = (
        ("file", ctypes.c_char_p),
        ("base", ctypes.c_void_p),
        ("symbol", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
    )


def symbols_at(functions: Mapping[int, str]) -> dict[int, str]:
    """Takes a name for each address, and gives the symbol by which a linker finds it."""
    symbols = {}
    for address, name in functions.items():
        found = _Found()
        ctypes.CDLL(None).dladdr(ctypes.c_void_p(address), ctypes.byref(found))
        if found.address != address or not re.fullmatch(rb"\w+", found.symbol or b""):
            raise UnsupportedError(
                f"the intrinsic {name} is a C function with no symbol, so it exists only in this "
                "process and cannot be exported.",
                "Register a function that a shared library exports, or a Python expansion.",
            )
        symbols[address] = found.symbol.decode()
    return symbols
