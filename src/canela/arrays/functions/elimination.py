"""Linear systems, inverses and determinants by LU factorisation, and `np.linalg.cholesky`.

The kernels here serve where `lapack.is_slower`, and where there is no LAPACK to call.

As in LAPACK, a narrow panel is factorised at a time, with partial pivoting, and a matrix product
then updates the rest. As in NumPy, the work is in double precision.
"""

from typing import Any

import numpy as np

from canela.arrays.derivatives import differentiated_as, held_constant, with_pullback
from canela.arrays.functions import lapack
from canela.arrays.functions.cofactors import cofactors
from canela.arrays.functions.creation import ones
from canela.arrays.functions.matrices import eye
from canela.arrays.functions.parameters import array_of, batched, require, unboxed
from canela.arrays.functions.ranges import positions
from canela.arrays.functions.shapes import broadcast_to
from canela.arrays.registry import implements
from canela.arrays.values.array import fresh
from canela.arrays.values.broadcasting import broadcast_shapes
from canela.arrays.values.numbers import size_of
from canela.arrays.values.operands import from_size, result_type
from canela.arrays.values.repeating import repeated
from canela.arrays.values.storage import part_type
from canela.graph import builder, ops
from canela.graph.library import derivatives, factorisation
from canela.types.dtypes import FLOAT64, HALVES, DType
from canela.types.sizes import Size

_PANEL = 32
_UNROLLED = 3
"""A panel up to this wide needs no loop, so it fuses with what is around it."""
_SLOGDET_RESULT = type(np.linalg.slogdet(np.empty((0, 0))))


def answer_type(*arrays: Any) -> DType:
    """The type in which `np.linalg` gives results."""
    for x in arrays:
        if x.dtype in HALVES:
            raise TypeError(f"array type {x.dtype} is unsupported in linalg")
    return result_type(*(FLOAT64 if x.dtype.kind in "biu" else x.dtype for x in arrays))


def matrices(value: Any) -> Any:
    if (x := array_of(value)).ndim < 2:
        raise np.linalg.LinAlgError(
            f"{x.ndim}-dimensional array given. Array must be at least two-dimensional"
        )
    return x


def square_matrices(value: Any) -> Any:
    x, message = matrices(value), "Last 2 dimensions of the array must be square"
    ops.require_same(x.sizes[-2], x.sizes[-1], message, np.linalg.LinAlgError)
    return x


@implements(np.linalg.cholesky)
def _cholesky(a: Any, /, *, upper: bool = False) -> Any:
    x = array_of(a)
    if x.dtype.kind != "c" and lapack.is_slower("cholesky", x):
        factor = fresh(factorisation.cholesky(x.astype(answer_type(x)).node, bool(upper)))
        return batched(factor, (x, 2))
    factor = lapack.call(np.linalg.cholesky, square_matrices(x), upper=bool(upper))
    return with_cholesky_derivative(factor, x, bool(upper))


def hermitian(x: Any, lower: bool = True) -> Any:
    """The whole matrix, from one triangle."""
    half = np.tril(x, -1) if lower else np.triu(x, 1)
    return half + half.mT.conj() + x.real * eye(x.shape[-1], dtype=bool)


def with_cholesky_derivative(factor: Any, x: Any, upper: bool) -> Any:
    """After Murray, "Differentiation of the Cholesky decomposition" (2016)."""

    def pullback(cotangent: Any, whole: Any) -> tuple[Any]:
        # Matrices of a batch that do not reach the result arrive as zeros.
        is_blank = (whole == 0).all((-2, -1), keepdims=True)
        lower = _cholesky(whole + is_blank * eye(whole.shape[-1], dtype=bool))
        turned = lower.mT.conj()
        inner = np.tril(turned @ (cotangent.mT.conj() if upper else cotangent))
        inner = inner - 0.5 * inner * eye(whole.shape[-1], dtype=bool)
        half = substituted(turned, inner.astype(whole.dtype), upper=True, unit=False)
        return (substituted(turned, half.mT.conj(), upper=True, unit=False).mT.conj(),)

    if not derivatives.is_wanted():
        return factor
    return with_pullback(factor, [hermitian(x.astype(factor.dtype), not upper)], pullback)


def _at(x: Any, index: Any, axis: int) -> Any:
    return fresh([ops.take(part, array_of(index).node, x.ndim + axis) for part in x.parts])


def _reordered(x: Any, sources: Any) -> Any:
    """`sources` has one axis less than `x`, and gives the row to take for each row."""
    index = broadcast_to(sources[..., None], x.sizes).node
    return fresh([ops.take_along_axis(part, index, x.ndim - 2) for part in x.parts])


def _eliminate(k: Any, panel: Any, origins: Any, sign: Any) -> list[Any]:
    """Clears column `k` below the diagonal, and keeps the multipliers there."""
    rows, columns = positions(panel.sizes[-2]), positions(panel.sizes[-1])
    column = _at(panel, k, -1)
    best = np.where(rows >= k, abs(column.real) + abs(column.imag), -1).argmax(-1, keepdims=True)
    sources = np.where(rows == k, best, np.where(rows == best, k, rows))
    panel, origins = _reordered(panel, sources), _reordered(origins, sources)
    column, row = _at(panel, k, -1)[..., None], _at(panel, k, -2)[..., None, :]
    pivot = _at(row, k, -1)[..., None]
    multipliers = column / np.where(pivot == 0, 1, pivot)
    reduced = np.where(columns == k, multipliers, panel - multipliers * row)
    panel = np.where((rows[:, None] > k) & (columns >= k), reduced, panel)
    return [panel, origins, np.where(best[..., 0] == k, sign, -sign)]


def _factorised_panel(panel: Any, sign: Any) -> tuple[Any, Any, Any]:
    """With the row that each row came from, and the sign after the exchanges."""
    *batch, height, width = panel.sizes
    origins = broadcast_to(positions(height)[:, None], (*batch, height, 1)).copy()
    state = [panel, origins, sign]
    if width > _UNROLLED:
        state = repeated(width, _eliminate, state)
    else:
        for k in range(width):
            state = _eliminate(k, *state)
    panel, origins, sign = state
    return panel, origins[..., 0], sign


def _interleaved_rows(first: Any, second: Any) -> Any:
    *batch, rows, columns = first.sizes
    return np.stack([first, second], -2).reshape([*batch, 2 * rows, columns])


def substituted(triangle: Any, sides: Any, upper: bool, unit: bool) -> Any:
    """The solution of a triangular system. A complex one becomes a real one of twice the size."""
    if triangle.dtype.kind != "c":
        nodes = triangle.node, sides.node
        return fresh(factorisation.triangular_solve(*nodes, upper=upper, unit_diagonal=unit))
    if not unit:
        pivots = np.linalg.diagonal(triangle)[..., None]
        triangle, sides = triangle / pivots, sides / pivots
    a = np.triu(triangle, 1) if upper else np.tril(triangle, -1)
    even, odd = _interleaved_rows(a.real, a.imag), _interleaved_rows(-a.imag, a.real)
    real = _interleaved_rows(even.mT, odd.mT).mT
    x = substituted(real, _interleaved_rows(sides.real, sides.imag), upper, True)
    return fresh([x[..., k::2, :].node for k in (0, 1)])


def _clear_panel(table: Any, sign: Any, start: Size, width: int) -> Any:
    """Changes the table, and gives the new sign."""
    first, stop = from_size(start), from_size(start + width)
    panel, origins, sign = _factorised_panel(table[..., first:, first:stop], sign)
    rest = _reordered(table[..., first:, stop:], origins)
    top = substituted(panel[..., :width, :], rest[..., :width, :], upper=False, unit=True)
    table[..., first:, first:stop], table[..., first:stop, stop:] = panel, top
    table[..., stop:, stop:] = rest[..., width:, :] - panel[..., width:, :] @ top
    return sign


def _factorised(table: Any) -> tuple[Any, Any]:
    """Makes the left square upper triangular, in a copy. Gives the permutation's sign too."""

    def one_panel(number: Any, table: Any, sign: Any) -> list[Any]:
        return [table, _clear_panel(table, sign, size_of(number) * _PANEL, _PANEL)]

    table = table.astype(result_type(table, FLOAT64), "C")
    size, sign = builder.specialise(table.sizes[-2]), ones(table.sizes[:-2])
    start = 0
    if size > _PANEL:
        table, sign = repeated(size // _PANEL, one_panel, [table, sign])
        start = size - size % _PANEL
    return table, _clear_panel(table, sign, start, size - start) if start < size else sign


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    a, b = square_matrices(a), array_of(b)
    if not b.ndim:
        raise ValueError("solve: the right-hand side does not have enough dimensions")
    if b.ndim == 1:
        return solve(a, b[:, None])[..., 0].copy("K")
    dtype, size = answer_type(a, b), a.sizes[-1]
    ops.require_same(size, b.sizes[-2], "solve: a matrix of size {} has {} right-hand rows")
    batch = broadcast_shapes(a.sizes[:-2], b.sizes[:-2])
    sides = [broadcast_to(x, (*batch, size, n)) for x, n in ((a, size), (b, b.sizes[-1]))]
    sides = [x.astype(dtype, copy=False) for x in sides]
    if not lapack.is_slower("solve", a):
        return _with_solution_derivative(lapack.call(np.linalg.solve, a, b), *sides)
    solution, pivots = _solved(*sides)
    require(pivots != 0, "Singular matrix", np.linalg.LinAlgError)
    return batched(solution, (a, 2), (b, 2))


def _with_solution_derivative(x: Any, a: Any, b: Any) -> Any:
    batch = range(a.ndim - 2)
    return with_pullback(x, [a, b], _solution_pullback, [batch, [*batch, a.ndim - 1]])


def _solved(a: Any, b: Any) -> tuple[Any, Any]:
    """With the pivots. Both have one type and batch."""
    size = builder.specialise(a.sizes[-1])
    table, _ = _factorised(np.concatenate([a, b], -1))
    triangle = table[..., :size]
    x = substituted(triangle, table[..., size:], upper=True, unit=False).astype(a.dtype, "C")
    return _with_solution_derivative(x, a, b), np.linalg.diagonal(triangle)


def _solution_pullback(cotangent: Any, a: Any, b: Any) -> tuple[Any, Any]:
    by_sides, _ = _solved(a.mT.conj(), cotangent)
    return -by_sides @ _solved(a, b)[0].mT.conj(), by_sides


@implements(np.linalg.inv)
def inverse(a: Any) -> Any:
    a = square_matrices(a)
    identity = eye(from_size(a.sizes[-1]), dtype=answer_type(a))
    if lapack.is_slower("solve", a):
        return solve(a, identity)
    sides = a.astype(identity.dtype), broadcast_to(identity, a.sizes)
    return _with_solution_derivative(lapack.call(np.linalg.inv, a), *sides)


def _pivots(a: Any) -> tuple[Any, Any]:
    table, sign = _factorised(a)
    return np.linalg.diagonal(table), sign


def _sign_and_logarithm(pivots: Any, sign: Any) -> tuple[Any, Any]:
    return sign * np.sign(pivots).prod(-1) + 0, np.log(abs(pivots)).sum(-1)


def _logarithm_pullback(cotangent: Any, a: Any) -> tuple[Any]:
    identity = broadcast_to(eye(from_size(a.sizes[-1]), dtype=a.dtype), a.sizes)
    return (cotangent[..., None, None] * _solved(a, identity)[0].mT.conj(),)


@implements(np.linalg.slogdet)
def _slogdet(a: Any) -> Any:
    dtype = answer_type(a := square_matrices(a))
    if lapack.is_slower("solve", a):
        sign, logarithm = _sign_and_logarithm(*_pivots(a))
    else:
        sign, logarithm = lapack.call(np.linalg.slogdet, a)
    sign, logarithm = sign.astype(dtype), logarithm.astype(part_type(dtype))
    if dtype.kind != "c":
        logarithm = with_pullback(logarithm, [a.astype(dtype)], _logarithm_pullback)
        return _SLOGDET_RESULT(batched(held_constant(sign), (a, 2)), batched(logarithm, (a, 2)))
    whole = with_pullback(logarithm + 1j * np.angle(sign), [a], _logarithm_pullback)
    phase = differentiated_as(sign, lambda: np.where(sign == 0, 0, np.exp(1j * whole.imag)))
    size = differentiated_as(logarithm, lambda: whole.real)
    return _SLOGDET_RESULT(batched(phase, (a, 2)), batched(size, (a, 2)))


def _determinant_pullback(cotangent: Any, a: Any) -> tuple[Any]:
    return (cotangent[..., None, None] * cofactors(a).conj(),)


@implements(np.linalg.det)
def _determinant(a: Any) -> Any:
    dtype = answer_type(a := square_matrices(a))
    if not lapack.is_slower("solve", a):
        return with_pullback(lapack.call(np.linalg.det, a), [a], _determinant_pullback)
    pivots, sign = _pivots(a)
    product = sign * pivots.prod(-1)
    # The product is the more precise, but it can overflow or underflow on its way.
    sign, logarithm = _sign_and_logarithm(pivots, sign)
    is_ordinary = np.isfinite(product) & (abs(product) >= np.finfo(FLOAT64).tiny)
    value = unboxed(np.where(is_ordinary, product, sign * np.exp(logarithm)).astype(dtype))
    return batched(with_pullback(value, [a], _determinant_pullback), (a, 2))
