"""The layout of the runtime's C interface. `canela.h` declares the same to C programs."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from typing import Annotated, Any, Generic, TypeAlias, TypeVar

from canela.types import dtypes
from canela.types.dtypes import DType

VERSION = 1
ALIGNMENT = 64
"""Of all memory that the runtime hands out, in bytes."""
CPU = 1
"""DLPack's number for the device."""

_Element = TypeVar("_Element")


@dataclass(frozen=True)
class Width:
    """Marks an `int` that is not 8 bytes in memory. Above 8, it is room for opaque contents."""

    bytes: int


Int8: TypeAlias = Annotated[int, Width(1)]
Int32: TypeAlias = Annotated[int, Width(4)]


class Struct:
    """Its annotations are the fields of a C struct. As in Python, a value is a reference to one."""


class Pointer(Generic[_Element]):
    """The address of consecutive integers or structs."""

    def __getitem__(self, index: int) -> _Element:
        raise NotImplementedError("only native code follows pointers")

    def __setitem__(self, index: int, value: _Element) -> None:
        raise NotImplementedError("only native code follows pointers")

    def __add__(self, count: int) -> "Pointer[_Element]":
        raise NotImplementedError("only native code follows pointers")


def width(annotation: Any) -> int:
    """The bytes that a field of this type takes."""
    return annotation.__metadata__[0].bytes if hasattr(annotation, "__metadata__") else 8


@dataclass(frozen=True)
class Layout:
    fields: Mapping[str, tuple[int, Any]]
    """The offset and type of each."""
    bytes: int


@cache
def layout(struct: type) -> Layout:
    """Where C puts the fields. Those of a base class come first."""
    fields, end = {}, 0
    for base in reversed(struct.__mro__[:-2]):
        for name, annotation in inspect.get_annotations(base, eval_str=True).items():
            end += -end % min(width(annotation), 8)
            fields[name] = end, annotation
            end += width(annotation)
    return Layout(fields, end + -end % 8)


def pack(struct: type, **values: int) -> bytes:
    """The memory of a struct with these fields, and zero in the others."""
    memory = bytearray(layout(struct).bytes)
    for name, value in values.items():
        offset, annotation = layout(struct).fields[name]
        size = width(annotation)
        memory[offset : offset + size] = value.to_bytes(size, "little", signed=True)
    return bytes(memory)


def _data_type(code: int, bits: int) -> int:
    return code | bits << 8 | 1 << 16


_CODES = {"i": 0, "u": 1, "f": 2, "b": 6}


def tag(dtype: DType) -> int:
    """Its `DLDataType` (code, bits and one lane), read as one integer."""
    return _data_type(4 if dtypes.is_bfloat16(dtype) else _CODES[dtype.kind], dtypes.bits(dtype))


POINTER_TAG = _data_type(3, 64)
BUFFER_TAG = _data_type(3, 0)


class Status(IntEnum):
    OK = 0
    MISMATCH = 1
    CHECK_FAILED = 2
    OUT_OF_MEMORY = 3
    INTERRUPTED = 4
    UNSUPPORTED_CPU = 5


class DLTensor(Struct):
    data: int
    device_type: Int32
    device_id: Int32
    ndim: Int32
    dtype: Int32
    shape: Pointer[int]
    strides: Pointer[int]
    """In elements, or null for C order."""
    byte_offset: int


class Buffer(DLTensor):
    release: int
    """`void release(void *data)`, or null if the data are borrowed."""


class Value(Struct):
    tag: Int32
    payload: int


class Context(Struct):
    """What a host lends to one call, and what it learns of a failure. A callback may be null."""

    parallel_launch: int
    on_busy: int
    """`int32_t (Context *)`: called before each stretch of work; nonzero interrupts the run."""
    on_failure: int
    """`int32_t (Context *, int64_t *details, int64_t count)`: nonzero stops even a warning."""
    message: int
    position: int
    """Which value did not fit, or which check failed."""


class Program(Struct):
    code: Pointer[int]
    cleanup: int
    """Where in the code a failed run continues."""
    value_count: int
    initial_registers: Pointer[int]
    register_count: int
    argument_count: int
    """The most that any instruction gathers."""
