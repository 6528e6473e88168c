"""Streams the weights into a finished ELF object, so that LLVM never sees them.

The object has a placeholder section, to which its relocations refer at the weights' offsets. The
weights go at the end of the file, and that section's header is made to point there.
"""

import struct
from collections.abc import Sequence
from itertools import accumulate
from typing import BinaryIO

import numpy as np

from canela.errors import UnsupportedError, VerificationError
from canela.types.abi import ALIGNMENT
from canela.types.dtypes import Array

SECTIONS = {"x86_64": ".lrodata.canela", "aarch64": ".rodata.canela"}
"""Linkers put `.lrodata` last, where gigabytes do not come between code and its data."""

_FILE_HEADER = struct.Struct("<40xQ10xHHH")
"""Where the section headers are, the size of one, their count, and which holds the names."""
_EXTENT = struct.Struct("<QQ")
_EXTENT_OFFSET = 24


def _padded(size: int) -> int:
    return size + -size % ALIGNMENT


def offsets(weights: Sequence[Array]) -> list[int]:
    """Of each within the section, and then of its end."""
    return [0, *accumulate(_padded(array.nbytes) for array in weights)]


def write(file: BinaryIO, image: bytes, architecture: str, weights: Sequence[Array]) -> None:
    if not image.startswith(b"\x7fELF"):
        raise UnsupportedError("Canela exports only for Linux.", "Export on a Linux machine.")
    patched = bytearray(image.ljust(_padded(len(image)), b"\0"))
    if size := offsets(weights)[-1]:
        header = _section_header(image, SECTIONS[architecture])
        _EXTENT.pack_into(patched, header + _EXTENT_OFFSET, len(patched), size)
    file.write(patched)
    for array in weights:
        file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        file.write(bytes(-array.nbytes % ALIGNMENT))


def _section_header(image: bytes, name: str) -> int:
    start, size, count, names_index = _FILE_HEADER.unpack_from(image)
    names, _ = _EXTENT.unpack_from(image, start + names_index * size + _EXTENT_OFFSET)
    for header in range(start, start + count * size, size):
        (name_offset,) = struct.unpack_from("<I", image, header)
        if image.startswith(name.encode() + b"\0", names + name_offset):
            return int(header)
    raise VerificationError(f"the exported object has no section {name}")
