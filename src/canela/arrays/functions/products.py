"""Matrix, tensor and outer products."""

from collections.abc import Callable
from string import ascii_lowercase, ascii_uppercase
from typing import Any

import numpy as np

from canela.arrays import folding
from canela.arrays.functions.parameters import (
    array_of,
    axes_of,
    axis_of,
    batched,
    miniature,
    unboxed,
)
from canela.arrays.operators.ufuncs import deliver
from canela.arrays.registry import implements
from canela.arrays.values import layout
from canela.arrays.values.array import fresh, wrap
from canela.arrays.values.broadcasting import (
    broadcast_shapes,
    is_open,
    stretched,
    with_common_batch,
)
from canela.arrays.values.operands import checked_dtype, parts_as, result_type
from canela.arrays.values.storage import Parts
from canela.graph import builder, library, ops
from canela.graph.library import summation
from canela.graph.nodes import Node
from canela.types import dtypes, sizes
from canela.types.dtypes import BOOL, DType


def bilinear(product: Callable[[Node, Node], Node], a: Any, b: Any, dtype: Any = None) -> Parts:
    """A product of real nodes, extended to complex arrays, in the operands' common type."""
    dtype = result_type(a, b) if dtype is None else checked_dtype(dtype)
    x, y = parts_as(a, dtype), parts_as(b, dtype)
    if len(x) == 1:
        return (product(x[0], y[0]),)
    return product(x[0], y[0]) - product(x[1], y[1]), product(x[0], y[1]) + product(x[1], y[0])


def summed_product(a: Node, b: Node) -> Node:
    """Along the last axis; the others broadcast."""
    ops.require_same(a.shape[-1], b.shape[-1], "the vectors are not aligned: {} != {}")
    (a, b), wide = with_common_batch(a, b, 1), dtypes.computed_in(a.dtype)
    terms = a & b if a.dtype == BOOL else ops.cast(a, wide) * ops.cast(b, wide)
    return ops.cast(ops.reduce("add", terms, [terms.ndim - 1]), a.dtype)


def _matrix_product(a: Node, b: Node) -> Node:
    if a.ndim == b.ndim == 1:
        return summed_product(a, b)
    left = ops.expand_dims(a, (0,)) if a.ndim == 1 else a
    right = ops.expand_dims(b, (1,)) if b.ndim == 1 else b
    product = ops.matmul(*with_common_batch(left, right, 2))
    *batch, rows, columns = product.shape
    return ops.reshape(product, batch + [rows] * (a.ndim > 1) + [columns] * (b.ndim > 1))


def _generalised(name: str, ranks: tuple[int, int], a: Any, b: Any, rest: dict[str, Any]) -> Any:
    if rest:
        raise folding.not_compiled(f"np.{name} with {next(iter(rest))}=")
    operands = array_of(a), array_of(b)
    if any(x.ndim < rank for x, rank in zip(operands, ranks, strict=True)):
        raise ValueError(f"{name}: an input operand does not have enough dimensions")
    return operands


@implements(np.matmul, np.linalg.matmul)
def matmul(
    x1: Any,
    x2: Any,
    /,
    out: Any = None,
    *,
    dtype: Any = None,
    casting: Any = "same_kind",
    **rest: Any,
) -> Any:
    a, b = _generalised("matmul", (1, 1), x1, x2, rest)
    result = wrap(bilinear(_matrix_product, a, b, dtype))
    return deliver(batched(result, (a, min(a.ndim, 2)), (b, min(b.ndim, 2))), out, casting)


@implements(np.vecdot, np.linalg.vecdot)
def _vecdot(
    x1: Any, x2: Any, /, out: Any = None, *, axis: Any = -1, dtype: Any = None, **rest: Any
) -> Any:
    a, b = (np.moveaxis(x, axis, -1) for x in _generalised("vecdot", (1, 1), x1, x2, rest))
    return deliver(batched(wrap(bilinear(summed_product, a.conj(), b, dtype)), (a, 1), (b, 1)), out)


def _matvec(x1: Any, x2: Any, /, out: Any = None, *, dtype: Any = None, **rest: Any) -> Any:
    a, b = _generalised("matvec", (2, 1), x1, x2, rest)
    return deliver(matmul(a, b[..., None], dtype=dtype)[..., 0], out)


def _vecmat(x1: Any, x2: Any, /, out: Any = None, *, dtype: Any = None, **rest: Any) -> Any:
    a, b = _generalised("vecmat", (1, 2), x1, x2, rest)
    return deliver(matmul(a.conj()[..., None, :], b, dtype=dtype)[..., 0, :], out)


if hasattr(np, "matvec"):  # Since NumPy 2.2.
    implements(np.matvec)(_matvec)
    implements(np.vecmat)(_vecmat)


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = array_of(a), array_of(b)
    if not isinstance(axes, list | tuple):
        axes = range(-axes, 0), range(axes)
    left, right = axes_of(axes[0], a.ndim), axes_of(axes[1], b.ndim)
    if len(left) != len(right):
        raise ValueError("shape-mismatch for sum")
    for i, j in zip(left, right, strict=True):
        ops.require_same(a.sizes[i], b.sizes[j], "shapes not aligned for the sum: {} != {}")
    rows = [k for k in range(a.ndim) if k not in left]
    columns = [k for k in range(b.ndim) if k not in right]
    before, after = [a.sizes[k] for k in rows], [b.sizes[k] for k in columns]
    depth = sizes.product(a.sizes[k] for k in left)

    def product(x: Node, y: Node) -> Node:
        x, y = ops.transpose(x, [*rows, *left]), ops.transpose(y, [*right, *columns])
        x = ops.reshape(x, [sizes.product(before)] * bool(rows) + [depth])
        y = ops.reshape(y, [depth] + [sizes.product(after)] * bool(columns))
        return ops.reshape(_matrix_product(x, y), before + after)

    return fresh(bilinear(product, a, b))


@implements(np.dot, method="dot")
def dot(a: Any, b: Any, out: Any = None) -> Any:
    a, b = array_of(a), array_of(b)
    if not (a.ndim and b.ndim):
        by_blas = result_type(a, b).char in "fdFD" and a.ndim + b.ndim <= 2
        result = np.multiply(a, b, order="C" if by_blas else "K")
    elif b.ndim <= 2:
        result = wrap(bilinear(_matrix_product, a, b))
    else:
        result = tensordot(a, b, (-1, -2))
    if out is not None and out.dtype != result.dtype:
        raise ValueError("output array is not acceptable (must have the right datatype)")
    return deliver(result, out)


@implements(np.inner)
def _inner(a: Any, b: Any, /) -> Any:
    a, b = array_of(a), array_of(b)
    return unboxed(tensordot(a, b, (-1, -1))) if a.ndim and b.ndim else a * b


@implements(np.vdot)
def _vdot(a: Any, b: Any, /) -> Any:
    return matmul(array_of(a).ravel().conj(), array_of(b).ravel())


@implements(np.outer)
def _outer(a: Any, b: Any, out: Any = None) -> Any:
    return np.multiply(array_of(a).ravel()[:, None], array_of(b).ravel(), out=out)


@implements(np.kron)
def _kron(a: Any, b: Any) -> Any:
    a, b = array_of(a), array_of(b)
    if not (a.ndim and b.ndim):
        return a * b
    rank = max(a.ndim, b.ndim)
    a, b = (x[(*[None] * (rank - x.ndim), ...)] for x in (a, b))
    blocks = a[(slice(None), None) * rank] * b[(None, slice(None)) * rank]
    return blocks.reshape([m * n for m, n in zip(a.shape, b.shape, strict=True)])


@implements(np.cross)
def cross(
    a: Any, b: Any, axisa: Any = -1, axisb: Any = -1, axisc: Any = -1, axis: Any = None
) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = np.moveaxis(array_of(a), axisa, -1), np.moveaxis(array_of(b), axisb, -1)
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        # The installed NumPy decides whether there are vectors of 2.
        first, second = (np.empty((0, builder.specialise(x.sizes[-1]))) for x in (a, b))
        np.cross(first, second)
        if a.shape[-1] != b.shape[-1]:
            raise folding.not_compiled("np.cross of a 2-vector with a 3-vector")
        return array_of(a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0])
    terms = [a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    result = np.stack(terms, -1).copy()
    return np.moveaxis(result, -1, axis_of(axisc, result.ndim))


def _letters(labels: Any) -> str:
    alphabet = ascii_uppercase + ascii_lowercase
    return "".join("..." if label is ... else alphabet[label] for label in labels)


def _complex_einsum(subscripts: str, operands: list[Parts]) -> Parts:
    """Expands the product: each choice of real or imaginary parts is one real sum."""
    terms: list[tuple[int, list[Node]]] = [(0, [])]
    for parts in operands:
        terms = [(turns + k, [*nodes, x]) for turns, nodes in terms for k, x in enumerate(parts)]
    totals: dict[int, Node] = {}
    for turns, nodes in terms:
        term = library.einsum(subscripts, nodes)
        term = -term if turns % 4 >= 2 else term
        totals[turns % 2] = totals[turns % 2] + term if turns % 2 in totals else term
    return totals[0], totals[1]


def _rearranged(subscripts: str, x: Any) -> Any:
    """With one operand and no sum, NumPy gives a view. None if there is a sum."""
    letters, arrow, output = subscripts.replace(" ", "").partition("->")
    spare = "".join(c for c in ascii_uppercase + ascii_lowercase if c not in letters)
    spare = spare[: x.ndim - len(letters.replace("...", ""))]
    if not arrow:
        output = "..." + "".join(sorted(c for c in letters if letters.count(c) == 1))
    letters, output = letters.replace("...", spare), output.replace("...", spare)
    if set(letters) != set(output) or not output:
        return None
    shape = tuple(x.sizes[letters.index(c)] for c in output)
    return x.viewed(shape, tuple(sizes.axes(shape)[output.index(c)] for c in letters))


def _with_common_extents(subscripts: str, operands: list[Parts]) -> list[Parts]:
    """Stretches the axes whose sizes depend on data, and turn out to be 1."""
    nodes = [parts[0] for parts in operands]
    if not any(is_open(size) for x in nodes for size in x.shape):
        return operands
    inputs, _ = summation.parse(subscripts, nodes)
    owns = [dict(zip(c, x.shape, strict=True)) for c, x in zip(inputs, nodes, strict=True)]

    def fitted(label: str | int, size: sizes.Size) -> sizes.Size:
        met = [(own[label],) for own in owns if label in own]
        return broadcast_shapes(*met)[0] if is_open(size) and len(met) > 1 else size

    return [
        tuple(stretched(part, tuple(map(fitted, labels, part.shape))) for part in parts)
        for parts, labels in zip(operands, inputs, strict=True)
    ]


def _einsum_order(
    subscripts: str, arrays: list[Any], parts: list[Parts], optimize: Any, order: Any
) -> layout.Order:
    """It follows from how NumPy splits the sum, so NumPy is asked, with tiny operands."""
    if optimize and len(arrays) > 2:
        hollow = (np.broadcast_to(0.0, tuple(map(layout.estimate, x.shape))) for x, *_ in parts)
        optimize = np.einsum_path(subscripts, *hollow, optimize=optimize)[0]
    result = np.einsum(subscripts, *map(miniature, arrays), optimize=optimize, order=order)
    return layout.order_of(result)


@implements(np.einsum)
def _einsum(
    *operands: Any,
    out: Any = None,
    optimize: Any = False,
    dtype: Any = None,
    order: str = "K",
    casting: Any = "safe",
) -> Any:
    if isinstance(operands[0], str):
        subscripts, given = operands[0], operands[1:]
    else:
        output = "->" + _letters(operands[-1]) if len(operands) % 2 else ""
        subscripts, given = ",".join(map(_letters, operands[1::2])) + output, operands[:-1:2]
    arrays = [array_of(x) for x in given]
    common: DType = result_type(*arrays, *([] if out is None else [out]))
    common = common if dtype is None else checked_dtype(dtype)
    parts = [parts_as(x.astype(common, casting=casting), common) for x in arrays]
    parts = _with_common_extents(subscripts, parts)
    if common.kind == "c":
        value = _complex_einsum(subscripts, parts)
    else:
        value = (library.einsum(subscripts, [part for (part,) in parts]),)
    if len(arrays) == 1 and out is None and (view := _rearranged(subscripts, *arrays)) is not None:
        return view
    if out is not None or value[0].ndim < 2:
        return deliver(wrap(value), out, casting)
    return fresh(value, _einsum_order(subscripts, arrays, parts, optimize, order))
