"""Checks that a graph is well formed: order, shapes, types, and symbols that something binds."""

from collections.abc import Sequence

from canela.errors import VerificationError
from canela.graph import nodes as op
from canela.graph import staged
from canela.graph.nodes import Graph, Node
from canela.types import sizes
from canela.types.dtypes import ALL, BOOL, INT64, DType
from canela.types.sizes import Shape, Symbol, axes, symbols_of


def verify(graph: Graph, bound: frozenset[Symbol] = frozenset(), lent: int | None = None) -> None:
    """`lent` is given for the graph of a branch or loop."""
    known, places = set(bound), set(graph.inputs[:lent])
    for node in graph.inputs:
        assert isinstance(node.op, op.Input)
        given = (*node.shape, *(node.op.strides or ()), node.op.symbol)
        known.update(size for size in given if isinstance(size, Symbol))
    seen: set[Node] = set()
    for node in graph.nodes:
        if not seen.issuperset(node.operands):
            problem: str | None = "it comes before an operand"
        elif node.dtype not in ALL:
            problem = "its type is not one of the thirteen"
        elif len(places.intersection(written := op.places_written(node))) < len(written):
            problem = "it writes to what is no place, or has been lent out"
        elif not known.issuperset(symbols_of(*node.shape)):
            problem = "nothing binds a symbol of its shape"
        else:
            problem = (
                None if _fits(node, known) else f"it does not fit its operands {node.operands}"
            )
        if problem:
            raise VerificationError(f"{node} is malformed: {problem}.", location=node.location)
        seen.add(node)
        match node.op:
            case op.Bind(symbol):
                known.add(symbol)
            case op.Cond(then, otherwise, inner):
                verify(then, frozenset(known), inner)
                verify(otherwise, frozenset(known), inner)
            case op.Loop(body, counter, lent=inner):
                verify(body, frozenset({*known, counter}), inner)
        if not isinstance(node.op, op.Write):
            places.difference_update(op.places_written(node))
        if isinstance(node.op, op.Place) or _is_lent_result(node):
            places.add(node)
    if lent and len(places.intersection(graph.outputs[:lent])) < lent:
        raise VerificationError("a body does not hand back each of the places that it was lent.")
    if not seen.issuperset(graph.inputs + graph.outputs):
        raise VerificationError("an input or output is not among the graph's nodes.")


def _is_lent_result(node: Node) -> bool:
    return isinstance(node.op, op.Result) and node.op.position < len(
        op.places_written(node.operands[0])
    )


def _kinds(nodes: Sequence[Node]) -> list[tuple[DType, int]]:
    return [(x.dtype, x.ndim) for x in nodes]


def _is_index(index: Shape, over: Shape, into: Shape, known: set[Symbol]) -> bool:
    return len(index) == len(into) and known.issuperset(
        symbols_of(*index) - symbols_of(*axes(over))
    )


def _fits(node: Node, known: set[Symbol]) -> bool:
    operands, shape = node.operands, node.shape
    alike = all(x.dtype == node.dtype for x in operands)
    match node.op:
        case op.Constant(array):
            return (array.shape, array.dtype) == (shape, node.dtype)
        case op.Iota(formula):
            return node.dtype == INT64 and _is_index((formula,), shape, (1,), known)
        case op.Map(intrinsic):
            result = intrinsic.result_type([x.dtype for x in operands])
            return result == node.dtype and all(x.shape == shape for x in operands)
        case op.Cast() | op.Scan() | op.Sort() | op.Cholesky() | op.Place() | staged.Keep():
            return operands[0].shape == shape
        case op.Fourier(widths=(before, after)):
            return alike and (operands[0].shape, shape[-1]) == ((*shape[:-1], before), after)
        case op.View(index):
            return alike and _is_index(index, shape, operands[0].shape, known)
        case op.Update(index):
            return (
                all(x.dtype == node.dtype for x in operands[:2])
                and all(x.dtype == BOOL and x.shape == operands[1].shape for x in operands[2:])
                and operands[0].shape == shape
                and _is_index(index, operands[1].shape, shape, known)
            )
        case staged.Assemble(places):
            return alike and all(
                _is_index(i, x.shape, shape, known) for i, x in zip(places, operands, strict=True)
            )
        case op.Concat(axis):
            total: sizes.Size = sum(x.shape[axis] for x in operands)
            return alike and all(
                (*x.shape[:axis], total, *x.shape[axis + 1 :]) == shape for x in operands
            )
        case op.Gather():
            source, *indices = operands
            return len(indices) == source.ndim and all(
                (x.shape, x.dtype) == (shape, INT64) for x in indices
            )
        case op.Scatter():
            base, values, *indices = operands
            placed = all((x.shape, x.dtype) == (values.shape, INT64) for x in indices)
            return placed and len(indices) == base.ndim and values.dtype == base.dtype
        case op.Reduce(axes=reduced, chunk=None):
            return shape == tuple(n for k, n in enumerate(operands[0].shape) if k not in reduced)
        case op.Contract():
            a, b = operands
            return (
                alike
                and a.shape[:-1] == shape[:-1]
                and b.shape == (*shape[:-2], a.shape[-1], shape[-1])
            )
        case op.Check():
            return [(x.shape, x.dtype) for x in operands] == [((), BOOL)] + [((), INT64)] * (
                len(operands) - 1
            )
        case op.Bind():
            return (operands[0].shape, operands[0].dtype) == ((), INT64)
        case op.Write():
            place, value = operands
            return (place.shape, place.dtype) == (value.shape, value.dtype)
        case op.Cond(then, otherwise):
            taken = [(BOOL, 0), *_kinds(then.inputs)], [(BOOL, 0), *_kinds(otherwise.inputs)]
            agree = _kinds(then.outputs) == _kinds(otherwise.outputs)
            return agree and taken[0] == taken[1] == _kinds(operands)
        case op.Loop(body, _, count, going):
            state = _kinds(body.outputs)
            return (
                _kinds(body.inputs) == _kinds(operands)
                and state == _kinds(operands[: len(state)])
                and (going is None or state[going] == (BOOL, 0))
                and (count is None or known.issuperset(symbols_of(count)))
            )
    return True
