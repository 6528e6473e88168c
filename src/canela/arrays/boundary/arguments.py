"""How the caller's arrays enter a graph: in memory order, and as one storage where they overlap."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.array_utils import byte_bounds

from canela.arrays.boundary import marshalling
from canela.arrays.values import layout
from canela.arrays.values.array import TracedArray
from canela.arrays.values.context import unsupported
from canela.arrays.values.ledger import Argument, Identity, Ledger, Loan, Plan
from canela.arrays.values.operands import native, require_plain
from canela.arrays.values.script import Formula
from canela.arrays.values.storage import TracedStorage, part_type
from canela.graph import builder
from canela.graph.nodes import Input, Node, View
from canela.types import sizes
from canela.types.dtypes import Array
from canela.types.sizes import Shape, Size

_SPARSE = 1.5
"""Interleaved arguments that span this many times their size, as two columns do, are copied."""

_SHORT_ROW = 16
_MANY_ROWS = 4096

_FIXED_STRIDE = 4
"""An innermost stride up to this, such as that of a colour channel, is never made symbolic."""


def identity(array: Array) -> Identity:
    return marshalling.address(array), array.shape, array.strides, array.dtype


def _is_irregular(array: Array) -> bool:
    spans = (stride for size, stride in zip(array.shape, array.strides, strict=True) if size > 1)
    return not array.dtype.isnative or any(stride % array.itemsize for stride in spans)


def _overlaps_itself(array: Array) -> bool:
    reach = array.itemsize
    for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if size > 1 and 0 < stride < reach:
            return True
        reach += stride * (size - 1)
    return False


def _lend(
    trace: Ledger,
    name: str,
    memory: Formula,
    shape: Shape,
    strides: Shape | None,
    copied: bool = False,
) -> TracedStorage:
    """A storage for the array `memory`, whose strides in bytes are those given or else dense."""
    script, dtype = trace.script, native(memory.value.dtype)
    if copied or dtype.kind == "c":
        script.decide(getattr, memory, "dtype")
    given = script.apply(marshalling.native_copy, memory) if copied else memory
    fed, real = given, part_type(dtype)
    steps = None if copied or strides is None else tuple(s // real.itemsize for s in strides)
    if dtype == real:
        node = trace.feed(Input(name, steps), fed, shape, dtype)
        parts: tuple[Node, ...] = (node,)
    else:
        fed = script.apply(marshalling.as_pairs, given)
        node = trace.feed(Input(name, steps and (*steps, 1)), fed, (*shape, 2), real)
        indices = ((*sizes.axes(shape), component) for component in (0, 1))
        parts = tuple(trace.builder.emit(View(index), (node,), shape, real) for index in indices)
    storage = TracedStorage(parts, strides, trace.builder)
    storage.lent, storage.swapped = True, not memory.value.dtype.isnative
    trace.loans[storage] = Loan(node, memory, given if copied else None)
    return storage


def _strides(trace: Ledger, array: Array, shape: Shape, symbolic: bool) -> Shape:
    """In bytes, for an array in memory order. A stride that leaves a gap varies with the sizes."""
    strides: list[Size] = []
    unit = part_type(array.dtype).itemsize
    inner: tuple[int, Size, Size] | None = None
    for count, size, stride in reversed([*zip(array.shape, shape, array.strides, strict=True)]):
        if count == 1 or stride == 0 or not symbolic:
            strides.append(stride if count > 1 else 0)
            continue
        sign = 1 if stride > 0 else -1
        magnitude: Size = abs(stride)
        if inner is not None and abs(stride) == inner[0]:
            magnitude = inner[1] * inner[2]
        elif inner is not None or abs(stride) > _FIXED_STRIDE * array.itemsize:
            magnitude = trace.stride_symbol(stride // unit) * (sign * unit)
            if inner is not None and not builder.at_least(magnitude, inner[1] * inner[2]):
                builder.at_least(magnitude, inner[1] * (inner[2] - 1) + array.itemsize)
                builder.at_least(magnitude, inner[1])
        inner = abs(stride) * count, magnitude, size
        strides.append(magnitude * sign)
    return tuple(reversed(strides))


def _shape(trace: Ledger, formula: Formula, order: layout.Order, varying: frozenset[int]) -> Shape:
    """In memory order. The CPU spells out short rows, which is several times as fast, so if there
    are many their size stays fixed. One array in a trace may ask that, which bounds the programs.
    """
    counts = [formula.value.shape[axis] for axis in order]
    may_fix = (
        trace.has_python and trace.fixed_row is None and len(order) > 1 and order[-1] in varying
    )
    if may_fix and 1 < counts[-1] <= _SHORT_ROW and math.prod(counts[:-1]) >= _MANY_ROWS:
        trace.fix_row(counts[-1])
    shape = tuple(
        trace.size_symbol(formula, axis) if axis in varying else count
        for axis, count in zip(order, counts, strict=True)
    )
    if may_fix and not isinstance(shape[-1], int):
        longer, fewer = shape[-1] - _SHORT_ROW, _MANY_ROWS - sizes.product(shape[:-1])
        builder.at_least(sizes.maximum(longer, fewer), 1)
    return shape


def _alone(trace: Ledger, name: str, formula: Formula, varying: frozenset[int]) -> TracedArray:
    array, script = formula.value, trace.script
    order = _memory_order(array)
    memory = formula
    if order != layout.c_order(array.ndim):
        memory = script.apply(np.ndarray.transpose, formula, order)
    if type(array) is not np.ndarray:
        memory = script.apply(np.asarray, memory)
    dense = memory.value.flags.c_contiguous
    copied = _is_irregular(array) or identity(array) in trace.plan.copied
    if copied:
        script.decide(marshalling.is_dense if dense else marshalling.geometry, memory)
        varying = varying if dense else frozenset()
    shape = _shape(trace, formula, order, varying)
    strides = None if dense else _strides(trace, memory.value, shape, bool(varying))
    storage = _lend(trace, name, memory, shape, strides, copied)
    return TracedArray(storage, *layout.transposed(shape, layout.inverse(order)))


def _grouped(
    trace: Ledger, name: str, formula: Formula, group: tuple[Identity, ...]
) -> TracedArray:
    """A view of a vector that spans the whole group. The geometry is guarded exactly."""
    array, script = formula.value, trace.script
    start, stop = _span(group)
    script.decide(marshalling.geometry, formula)
    if group not in trace.spans:
        count = (stop - start) // array.itemsize
        memory = script.apply(marshalling.span, formula, start - marshalling.address(array), count)
        trace.spans[group] = _lend(trace, name, memory, (count,), None)
    storage = trace.spans[group]
    offset = script.decide(marshalling.distance, trace.loans[storage].memory, formula)
    steps = [stride // array.itemsize for stride in array.strides]
    index = offset // array.itemsize + sizes.dot(sizes.axes(array.shape), steps)
    return TracedArray(storage, array.shape, (index,), dtype=native(array.dtype))


def _span(group: Sequence[Identity]) -> tuple[int, int]:
    lows, highs = [], []
    for address, shape, strides, dtype in group:
        reaches = [stride * (size - 1) for size, stride in zip(shape, strides, strict=True)]
        lows.append(address + sum(reach for reach in reaches if reach < 0))
        highs.append(address + sum(reach for reach in reaches if reach > 0) + dtype.itemsize)
    return min(lows), max(highs)


def lift_array(trace: Ledger, name: str, formula: Formula, varying: frozenset[int]) -> TracedArray:
    array, script = formula.value, trace.script
    require_plain(array)
    native(array.dtype)
    own = identity(array)
    group = next((group for group in trace.plan.groups if own in group), None)
    if group is None:
        traced = _alone(trace, name, formula, varying)
    elif len(group) > 1 or _overlaps_itself(array):
        traced = _grouped(trace, name, formula, group)
    elif twin := next((x for x in trace.arguments if identity(x.formula.value) == own), None):
        script.decide(marshalling.is_same_view, twin.formula, formula)
        order = layout.inverse(_memory_order(array))
        traced = TracedArray(twin.storage, *layout.transposed(twin.storage.shape, order))
    else:
        traced = _alone(trace, name, formula, varying)
    if group is not None:
        script.decide(marshalling.is_writeable, formula)
    traced.writeable = array.flags.writeable
    trace.arguments.append(Argument(traced, traced.storage, formula))
    return traced


def _memory_order(array: Array) -> layout.Order:
    pairs = zip(array.shape, array.strides, strict=True)
    spanned = [size > 1 and stride != 0 and array.size for size, stride in pairs]
    return layout.among(sorted(range(array.ndim), key=lambda a: -abs(array.strides[a])), spanned)


def _clusters(arguments: Sequence[Argument]) -> list[list[Argument]]:
    """The arguments, gathered by chains of overlapping bounds."""
    clusters: list[list[Argument]] = []
    reach = 0
    filled = (x for x in arguments if x.formula.value.size)
    for argument in sorted(filled, key=lambda x: byte_bounds(x.formula.value)):
        low, high = byte_bounds(argument.formula.value)
        if low >= reach:
            clusters.append([])
        clusters[-1].append(argument)
        reach = max(reach, high)
    return clusters


def _share_a_grid(arrays: Sequence[Array]) -> bool:
    first = arrays[0]
    return all(
        not _is_irregular(x)
        and x.itemsize == first.itemsize
        and (x.dtype.kind == "c") == (first.dtype.kind == "c")
        and marshalling.distance(first, x) % x.itemsize == 0
        for x in arrays
    )


def plan_for(trace: Ledger) -> Plan:
    """How the arguments must be traced, now that it is known which are written.

    A plan only grows, or tracing might never settle: fixed sizes can make a write vanish.
    """
    groups, copied = list(trace.plan.groups), set(trace.plan.copied)
    for cluster in _clusters(trace.arguments):
        arrays = [x.formula.value for x in cluster]
        written = [x.formula.value for x in cluster if x.storage in trace.written]
        if not written or (len(arrays) == 1 and not _overlaps_itself(arrays[0])):
            continue
        members = tuple(dict.fromkeys(map(identity, arrays)))
        shares = any(map(_overlaps_itself, written)) or any(
            np.shares_memory(x.formula.value, y.formula.value)
            for x in cluster
            for y in cluster
            if x is not y and x.storage in trace.written
        )
        start, stop = _span(members)
        sparse = stop - start > _SPARSE * sum(x.nbytes for x in arrays)
        twins = len(members) == 1 and not _overlaps_itself(arrays[0])
        if twins or (_share_a_grid(arrays) and (shares or not sparse)):
            groups.append(members)
        elif shares:
            raise unsupported(
                "the function writes to an argument that overlaps another of a different "
                "item size, alignment or byte order.",
                "Pass a copy of one of them.",
            )
        else:
            copied.update(map(identity, written))
    return Plan(tuple(dict.fromkeys(groups)), frozenset(copied))


def guard_writes(trace: Ledger) -> None:
    """Check what the program's entry cannot see of arrays that it gets copies of."""
    script = trace.script
    for storage in trace.written:
        loan = trace.loans[storage]
        for other in trace.loans.values():
            if other is not loan and (loan.copy or other.copy):
                script.decide(np.shares_memory, loan.memory, other.memory)
        if loan.copy:
            script.decide(marshalling.is_writeable, loan.memory)
            if storage.is_spared:
                before = script.apply(np.ndarray.copy, loan.copy)
                script.always(marshalling.copy_changes, loan.memory, loan.copy, before)
            else:
                script.always(np.copyto, loan.memory, loan.copy)
