"""Runs a graph with NumPy, node by node: the meaning against which every target is tested."""

import warnings
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import numpy as np

from canela.catalogue.casts import cast_array
from canela.errors import Message
from canela.graph import nodes as op
from canela.graph.nodes import Graph, Node
from canela.types import dtypes, sizes
from canela.types.dtypes import Array
from canela.types.sizes import Shape, Size, Symbol

_Values = dict[Symbol, Any]
_OPERATIONS: dict[sizes.Kind, Callable[[Any, Any], Any]] = {
    "//": lambda a, b: a // np.maximum(b, 1),
    "min": np.minimum,
    "max": np.maximum,
}


def interpret(graph: Graph, arguments: Sequence[Any]) -> list[Array]:
    """The outputs. A `Write` changes its argument."""
    symbols: _Values = {}
    arrays = [np.asarray(x, node.dtype) for x, node in zip(arguments, graph.inputs, strict=True)]
    for node, array in zip(graph.inputs, arrays, strict=True):
        assert isinstance(node.op, op.Input)
        strides = [stride // array.itemsize for stride in array.strides]
        found = [*zip(node.shape, array.shape, strict=True)]
        found += zip(node.op.strides or (), strides, strict=False)
        found += [(node.op.symbol, int(array))] if node.op.symbol is not None else []
        symbols |= {size: value for size, value in found if isinstance(size, Symbol)}
    with np.errstate(all="ignore"):
        return [np.array(x, order="C") for x in _run(graph, arrays, symbols)]


def _run(graph: Graph, arguments: Sequence[Array], symbols: _Values, lent: int = 0) -> list[Array]:
    """The first `lent` of the outputs are memory, and the others values."""
    given = dict(zip(graph.inputs, arguments, strict=True))
    places = {x for node in graph.nodes for x in op.places_written(node)} | {*graph.outputs[:lent]}
    values: dict[Node, Any] = {}
    memory: dict[Node, Array] = {}
    for node in graph.nodes:
        if isinstance(node.op, op.Write):
            memory[node.operands[0]][...] = values[node.operands[1]]
            continue
        operands = [values[x] for x in node.operands]
        first = len(node.operands) - len(op.passed(node))
        for k, place in enumerate(op.places_written(node), first):
            operands[k] = memory[place]
        values[node] = given[node] if node in given else evaluate(node, operands, symbols)
        if node in places:
            memory[node], values[node] = values[node], values[node].copy()
    return [(memory if k < lent else values)[node] for k, node in enumerate(graph.outputs)]


def _repeat(loop: op.Loop, operands: Sequence[Array], symbols: _Values) -> list[Array]:
    state = list(operands)
    for number in count() if loop.count is None else range(int(_size(loop.count, symbols))):
        if loop.going is not None and not state[loop.going]:
            break
        symbols[loop.counter] = number
        state[: len(loop.body.outputs)] = _run(loop.body, state, symbols, loop.lent)
    return state


def _size(size: Size, values: _Values) -> Any:
    if isinstance(size, int):
        return size
    if isinstance(size, Symbol):
        return values[size]
    if isinstance(size, sizes.Operation):
        return _OPERATIONS[size.kind](_size(size.left, values), _size(size.right, values))
    total = size.constant
    for monomial, term in size.terms:
        for atom in monomial:
            term = term * _size(atom, values)
        total = total + term
    return total


def _shape(shape: Shape, symbols: _Values) -> tuple[int, ...]:
    return tuple(int(_size(size, symbols)) for size in shape)


def _index(index: Shape, shape: Shape, symbols: _Values) -> tuple[Array, ...]:
    concrete = _shape(shape, symbols)
    grids = zip(sizes.axes(shape), np.indices(concrete, sparse=True), strict=True)
    values = symbols | {axis: grid for axis, grid in grids if isinstance(axis, Symbol)}
    return tuple(np.broadcast_to(_size(size, values), concrete) for size in index)


def evaluate(node: Node, operands: Sequence[Any], symbols: _Values) -> Any:
    """The value of one node, given its operands' values."""
    match node.op:
        case op.Check(error, describe):
            if not operands[0]:
                message = describe(*map(int, operands[1:]))
                problem = message.error if isinstance(message, Message) else error(message)
                if not isinstance(problem, Warning):
                    raise problem
                warnings.warn(problem, stacklevel=2)
        case op.Bind(symbol):
            symbols[symbol] = int(operands[0])
        case op.Cond(then, otherwise, lent):
            return _run(then if operands[0] else otherwise, operands[1:], symbols, lent)
        case op.Loop():
            return _repeat(node.op, operands, symbols)
        case op.Extern(reference=reference) if reference is not None:
            return reference(*operands)
        case op.Extern(routine=routine) if routine is not None:
            results = [np.empty(_shape(shape, symbols), dtype) for shape, dtype in node.op.results]
            routine(*(np.array(x, order="C") for x in operands), *results)
            return results
        case _:
            shape = _shape(node.shape, symbols)
            if 0 in shape:
                return np.empty(shape, node.dtype)
            return np.asarray(_array(node, operands, symbols), node.dtype).reshape(shape)
    return None


def _fourier(primitive: op.Fourier, x: Array) -> Array:
    """Conjugates turn NumPy's transforms into those with the other sign."""
    if primitive.real == "operand":
        result = np.fft.rfft(x) if primitive.sign < 0 else np.fft.rfft(x).conj()
    else:
        z = np.ascontiguousarray(x).view(np.result_type(x, 1j))
        z = z if primitive.sign > 0 else z.conj()
        if primitive.real == "result":
            return np.fft.irfft(z, primitive.length, norm="forward")
        result = np.fft.ifft(z, norm="forward")
        result = result if primitive.sign > 0 else result.conj()
    return np.stack([result.real, result.imag], -1)


def _array(node: Node, operands: Sequence[Any], symbols: _Values) -> Any:
    match node.op, operands:
        case op.Constant(value), _:
            return value
        case op.Place(), [x]:
            return x.copy()
        case op.Iota(formula), _:
            return _index((formula,), node.shape, symbols)[0]
        case op.Map(intrinsic), _:
            return intrinsic.reference(*operands)
        case op.Cast(bitwise), [x]:
            return x.view(node.dtype) if bitwise else cast_array(x, node.dtype)
        case op.View(index), [x]:
            picked = x[_index(index, node.shape, symbols)]
            return np.broadcast_to(picked, _shape(node.shape, symbols))
        case op.Update(index), [base, value, *_]:
            result = base.copy()
            result[_index(index, node.operands[1].shape, symbols)] = value
            return result
        case op.Concat(axis), _:
            return np.concatenate(operands, axis)
        case op.Gather(), [x, *indices]:
            return x[_clamped(indices, x)] if x.size else np.zeros(indices[0].shape, x.dtype)
        case op.Scatter(combine), [base, values, *indices]:
            return _scatter(base.copy(), values, _clamped(indices, base), combine)
        case op.Nonzero(), [x]:
            return np.flatnonzero(x)
        case op.Reduce(kind, axes, None), [x]:
            return _reduce(kind, x, axes)
        case op.Reduce(kind, (axis,), int(chunk)), [x]:
            parts = np.split(x, range(chunk, x.shape[axis], chunk), axis)
            return np.stack([_reduce(kind, part, (axis,)) for part in parts], axis)
        case op.Scan(combine, axis), [x]:
            rows = np.moveaxis(x, axis, 0).copy()
            for k in range(1, len(rows)):
                rows[k] = combine.reference(rows[k - 1], rows[k])
            return np.moveaxis(rows, 0, axis)
        case op.Sort(positions), [x]:
            order = np.argsort(x.astype(dtypes.computed_in(x.dtype)), kind="stable")
            return order if positions else np.take_along_axis(x, order, -1)
        case op.Search(side), [ordered, values]:
            wide = dtypes.computed_in(ordered.dtype)
            return np.searchsorted(ordered.astype(wide), values.astype(wide), side)
        case op.Contract(), [a, b]:
            return a @ b
        case op.Convolve() as convolve, [x, w]:
            return _convolve(convolve, x, w, _shape(node.shape, symbols), symbols)
        case op.Fourier(), [x]:
            return _fourier(node.op, x)
        case op.Cholesky(), [a]:
            return _cholesky(a)
        case op.Substitute(), [a, b]:
            return _substitute(a, b)
        case op.Derived(), [value, *_]:
            return value
        case op.Result(position), [results]:
            return results[position]
    raise NotImplementedError(node)


def _clamped(indices: Sequence[Array], x: Array) -> tuple[Array, ...]:
    return tuple(np.clip(index, 0, size - 1) for index, size in zip(indices, x.shape, strict=True))


def _scatter(base: Array, values: Array, indices: tuple[Array, ...], combine: Any) -> Array:
    for position in np.ndindex(values.shape):
        where, value = tuple(index[position] for index in indices), values[position]
        base[where] = value if combine is None else combine.reference(base[where], value)
    return base


def _reduce(kind: str, x: Array, axes: tuple[int, ...]) -> Any:
    if kind.startswith("arg"):
        return getattr(np, kind)(x, axes[0])
    low, high = dtypes.limits(x.dtype)
    initial = {"add": 0, "multiply": 1, "maximum": low, "minimum": high}[kind]
    wide = np.float64 if kind == "add" and dtypes.is_float(x.dtype) else x.dtype
    return getattr(np, kind).reduce(x, axes, wide, initial=initial)


def _convolve(
    convolve: op.Convolve, x: Array, w: Array, shape: tuple[int, ...], symbols: _Values
) -> Array:
    result = np.zeros(shape, x.dtype)
    grouped = result.reshape(*shape[:-1], convolve.groups, -1)
    for tap in np.ndindex(w.shape[:-2]):
        taken = x
        for axis, offset in enumerate(tap):
            before = int(_size(convolve.padding[axis][0], symbols))
            place = np.arange(shape[1 + axis]) * convolve.stride[axis]
            source, gap = divmod(
                place + offset * convolve.dilation[axis] - before, convolve.spread[axis]
            )
            real = (gap == 0) & (source >= 0) & (source < x.shape[1 + axis])
            zero = np.zeros_like(
                taken, shape=(*taken.shape[: 1 + axis], 1, *taken.shape[2 + axis :])
            )
            taken = np.concatenate([taken, zero], 1 + axis).take(
                np.where(real, source, -1), 1 + axis
            )
        channels = taken.reshape(*shape[:-1], convolve.groups, w.shape[-2])
        filters = w[tap].reshape(w.shape[-2], *grouped.shape[-2:])
        grouped += np.einsum("...gc,cgk->...gk", channels, filters, optimize=True)
    return result


def _cholesky(a: Array) -> Array:
    factor = np.zeros_like(a)
    for k in range(a.shape[-1]):
        column = a[..., k:, k] - (factor[..., k:, :k] @ factor[..., k, :k, None])[..., 0]
        pivot = np.sqrt(np.where(column[..., :1] > 0, column[..., :1], np.nan))
        factor[..., k:, k] = np.concatenate([pivot, column[..., 1:] / pivot], -1)
    return factor


def _substitute(a: Array, b: Array) -> Array:
    x = np.zeros_like(b)
    for k in range(a.shape[-1]):
        known = (a[..., k, None, :k] @ x[..., :k, :])[..., 0, :]
        x[..., k, :] = (b[..., k, :] - known) / a[..., k, k, None]
    return x
