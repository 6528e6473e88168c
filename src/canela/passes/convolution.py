"""Convolution as a matrix product whose left operand is a view of sliding windows."""

import itertools
import math
import operator
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np

from canela.graph import ops, strides
from canela.graph.builder import emit
from canela.graph.evaluation import Evaluator
from canela.graph.nodes import Concat, Constant, Convolve, Node
from canela.graph.staged import Assemble, Keep, Unrolled
from canela.types import sizes
from canela.types.sizes import Shape, Size, axes, estimate

_MOST_PHASES = 16
_MOST_SPELLED_TAPS = 81
_UNPACKED_ELEMENTS = 1024
"""The product with so small a filter, or with one column, may read it where it lies."""
_Reduce: TypeAlias = Callable[[str, Node, tuple[int, ...]], Node]


def _spread(x: Node, spread: tuple[int, ...]) -> Node:
    if all(gap == 1 for gap in spread):
        return x
    steps = (1, *spread, 1)
    shape = tuple((size - 1) * step + 1 for size, step in zip(x.shape, steps, strict=True))
    return ops.update(
        ops.full(shape, 0, x.dtype), x, ops.slice_index(x.shape, (0,) * x.ndim, steps)
    )


def padded(x: Node, widths: list[tuple[Size, Size]]) -> Node:
    for axis, (before, after) in reversed(list(enumerate(widths, 1))):
        first, last = (
            ops.full((*x.shape[:axis], width, *x.shape[axis + 1 :]), 0, x.dtype)
            for width in (before, after)
        )
        parts = [part for part in (first, x, last) if part.shape[axis] != 0]
        shape = (*x.shape[:axis], before + x.shape[axis] + after, *x.shape[axis + 1 :])
        x = emit(Concat(axis), parts, shape, x.dtype) if len(parts) > 1 else parts[0]
    return x


def _phase(
    op: Convolve, x: Node, w: Node, phase: Sequence[int], shape: Shape
) -> tuple[Convolve, Node]:
    """The plain convolution, and its filter, that gives every `spread`-th result from `phase` on.

    Those results all meet the same taps, so none of the zeros between x's elements is multiplied.
    """
    padding, dilation = [], []
    for axis, (start, gap, step) in enumerate(zip(phase, op.spread, op.dilation, strict=True)):
        first, every = start - estimate(op.padding[axis][0]), gap // math.gcd(gap, step)
        taps = [t for t in range(estimate(w.shape[axis])) if (first + t * step) % gap == 0]
        met = [(first + tap * step) // gap for tap in taps] or [0]
        w = ops.slice_axis(w, axis, min(taps, default=0), len(taps), every)
        padding.append((-met[0], met[-1] + shape[1 + axis] - x.shape[1 + axis]))
        dilation.append(every * step // gap)
    return replace(op, padding=tuple(padding), dilation=tuple(dilation), spread=op.stride), w


def _by_phases(
    op: Convolve,
    x: Node,
    w: Node,
    result: Shape,
    plainly: Callable[[Convolve, Node, Node, Shape], Node],
) -> Node:
    """Phases that read the same windows are one convolution, if their filters are constant."""
    steps = (1, *op.spread, 1)
    may_join = op.groups == 1 and Evaluator().schedule(w, False) is not None
    alike: defaultdict[tuple[Convolve, Shape, Hashable], dict[Shape, Node]] = defaultdict(dict)
    for phase in itertools.product(*map(range, op.spread)):
        starts = (0, *phase, 0)
        shape = tuple(map(sizes.ceil_divide, map(operator.sub, result, starts), steps))
        plain, taps = _phase(op, x, w, phase, shape)
        index = ops.slice_index(shape, starts, steps)
        alike[plain, shape, taps.shape if may_join else phase][index] = taps
    parts = {}
    for (plain, shape, _), phases in alike.items():
        first, *others = phases.values()
        if others:
            first = ops.constant(np.concatenate([*map(Evaluator().value, phases.values())], -1))
        joined = plainly(plain, x, first, (*shape[:-1], first.shape[-1]))
        for k, index in enumerate(phases):
            parts[index] = ops.slice_axis(joined, joined.ndim - 1, k * shape[-1], shape[-1])
    return emit(Assemble(tuple(parts)), list(parts.values()), result, x.dtype)


def _laid_out(w: Node) -> Node:
    """A filter in C order. Frameworks keep the channels first, and the lanes run along those."""
    if (value := Evaluator().value(w)) is not None:
        return ops.constant(value)
    if w.shape[-1] == 1 or strides.is_contiguous(w, w.ndim - 1):
        return w
    return emit(Keep("a convolution reads it with the channels last"), [w], w.shape, w.dtype)


def _depthwise(windows: Node, w: Node, result: Shape, reduce: _Reduce) -> Node:
    """Too little depth for a product, so the lanes run along the channels."""
    rank, groups = w.ndim - 2, windows.shape[0]
    whole = (*windows.shape[1:-1], groups, w.shape[-1] // groups)
    taps = ops.broadcast_to(ops.move_axis(windows, 0, windows.ndim - 2), whole)
    weights = ops.broadcast_to(ops.reshape(w, whole[1 + rank :]), whole)
    # These windows are known in every program, so no size changes the order of the sums.
    is_known = isinstance(w.op, Constant) or w.shape[:rank] == (3, 3)
    if not is_known or estimate(count := sizes.product(w.shape[:rank])) > _MOST_SPELLED_TAPS:
        summed = reduce("add", taps * weights, tuple(range(1 + rank, 1 + 2 * rank)))
        return ops.reshape(summed, result)
    terms = [ops.reshape(x, (*result[:-1], count, result[-1])) for x in (taps, weights)]
    return emit(Unrolled("dot", 1 + rank), terms, result, w.dtype)


def convolve(
    op: Convolve,
    x: Node,
    w: Node,
    result: Shape,
    reduce: _Reduce,
    product: Callable[[Node, Node, int, int], Node],
) -> Node:
    """`reduce` and `product` are the target's; the latter takes counts of batch and depth axes."""
    if 0 in x.shape or 0 in w.shape:
        return ops.full(result, 0, x.dtype)
    if max(op.stride, default=0) == 1 < math.prod(op.spread) <= _MOST_PHASES:
        return _by_phases(op, x, w, result, partial(convolve, reduce=reduce, product=product))
    rank, groups = len(op.stride), op.groups
    channels, filters = w.shape[-2], w.shape[-1] // groups
    widths = [(sizes.maximum(before, 0), sizes.maximum(after, 0)) for before, after in op.padding]
    x = padded(_spread(ops.reshape(x, (*x.shape[:-1], groups * channels)), op.spread), widths)
    # A row of the window is then one run of memory. Options decide that, never a size's value.
    by_rows = groups == 1 and op.dilation[-1] == 1 and 1 not in w.shape[-3:-1]
    if by_rows and not strides.mergeable(x, rank):
        x = emit(Keep("a convolution reads it with the channels last"), [x], x.shape, x.dtype)

    shape = (groups, *result[:-1], *w.shape[:-1])
    group, image, *others, channel = axes(shape)
    space = (
        others[k] * op.stride[k]
        + others[rank + k] * op.dilation[k]
        + widths[k][0]
        - op.padding[k][0]
        for k in range(rank)
    )
    windows = ops.view(x, shape, (image, *space, group * channels + channel))
    if groups > 1 and channels == 1:
        return _depthwise(windows, _laid_out(w), result, reduce)
    if filters == 1 or sizes.nonnegative(_UNPACKED_ELEMENTS - w.size):
        w = _laid_out(w)
    shape = (groups, *w.shape[:-1], filters)
    group, *others, column = axes(shape)
    weights = ops.view(w, shape, (*others, group * filters + column))
    if by_rows:
        run = w.shape[-3] * channels
        windows = ops.reshape(windows, (*windows.shape[:-2], run))
        weights = ops.reshape(weights, (*weights.shape[:-3], run, filters))
    done = product(windows, weights, 1, weights.ndim - 2)
    return ops.reshape(ops.move_axis(done, 0, done.ndim - 2), result)
