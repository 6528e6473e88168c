"""Checks the values of a call against a program's parameters."""

from canela.targets.cpu.runtime.core.instructions import Role
from canela.targets.cpu.runtime.native.language import address, address_of, libc, size_of, view
from canela.types.abi import BUFFER_TAG, CPU, DLTensor, Int32, Pointer, Struct, Value


class Binding(Struct):
    """The BIND instruction. An `Axis` follows for each dimension."""

    op: int
    length: int
    position: int
    role: int
    tag: int
    itemsize: int
    ndim: int
    block: int


class Axis(Struct):
    """Registers that must equal the size and stride or, where negated, are set to them."""

    size: int
    stride: int


class Extent(Struct):
    """The bytes from a value's lowest element to its highest."""

    start: int
    end: int
    role: int


def agrees(registers: Pointer[int], register: int, value: int) -> bool:
    if register >= 0:
        return registers[register] == value
    registers[-register] = value
    return True


def bind(binding: Binding, value: Value, registers: Pointer[int], extent: Extent) -> int:
    """Null, or the message that says why the value does not fit."""
    extent.start = 0
    extent.end = 0
    extent.role = Role.READ
    if value.tag != BUFFER_TAG or not value.payload:
        if value.tag != binding.tag or binding.ndim or binding.role != Role.READ:
            return address(b"a value has the wrong tag")
        registers[binding.block] = address_of(value.payload)
        return 0
    tensor = view(DLTensor, value.payload)
    if tensor.dtype != binding.tag or tensor.device_type != CPU:
        return address(b"a buffer has the wrong element type or device")
    if tensor.ndim != binding.ndim or (binding.ndim and not tensor.shape):
        return address(b"a buffer has the wrong number of dimensions")
    if binding.role >= Role.OUTPUT and not tensor.data:
        return 0
    if binding.role == Role.LATE_OUTPUT:
        return address(b"an output whose size depends on data must have null data")
    data = tensor.data + tensor.byte_offset
    registers[binding.block] = data
    axes = view(Pointer[Axis], address(binding) + size_of(Binding))
    empty = False
    for axis in range(binding.ndim):
        size = tensor.shape[axis]
        if size < 0 or not agrees(registers, axes[axis].size, size):
            return address(b"a buffer has the wrong shape")
        if size == 0:
            empty = True
    if empty:
        return 0
    if not tensor.data:
        return address(b"a buffer has null data")
    start = data
    end = data + binding.itemsize
    compact = 1
    for step in range(binding.ndim):
        axis = binding.ndim - 1 - step
        size = tensor.shape[axis]
        stride = compact
        if tensor.strides:
            stride = tensor.strides[axis]
        if size > 1 and not agrees(registers, axes[axis].stride, stride):
            return address(b"a buffer has the wrong strides")
        reach = (size - 1) * stride * binding.itemsize
        start += min(reach, 0)
        end += max(reach, 0)
        compact *= size
    extent.start = start
    extent.end = end
    extent.role = binding.role
    return 0


def by_start(a: Extent, b: Extent) -> Int32:
    return (a.start > b.start) - (a.start < b.start)


def overlap(extents: Pointer[Extent], count: int) -> bool:
    """Whether one that is written overlaps another."""
    written = 0
    for index in range(count):
        written |= extents[index].role
    if not written:
        return False
    libc.qsort(extents, count, size_of(Extent), by_start)
    end = 0
    written_end = 0
    for index in range(count):
        extent = extents[index]
        if extent.start < (end if extent.role else written_end):
            return True
        end = max(end, extent.end)
        if extent.role:
            written_end = extent.end
    return False
