"""Views of the parts of a quantised tensor, and their values where they are constants."""

from canela.graph import nodes as op
from canela.graph import ops
from canela.graph.evaluation import Evaluator
from canela.graph.interpreter import evaluate
from canela.graph.library.quantisation import source_of
from canela.graph.nodes import Node
from canela.passes.cpu import packing
from canela.types import sizes
from canela.types.dtypes import Array
from canela.types.sizes import Size, axes


def varies(x: Node, axis: int) -> bool:
    if not isinstance(x.op, op.View):
        return x.shape[axis] != 1
    return axes(x.shape)[axis] in sizes.symbols_of(*x.op.index)


def compact(x: Node) -> Node:
    """With size 1 for each axis along which it is only broadcast."""
    shape = tuple(size if varies(x, axis) else 1 for axis, size in enumerate(x.shape))
    return ops.view(x, shape, axes(shape))


def every(x: Node, axis: int, step: int, start: Size = 0) -> Node:
    return ops.slice_axis(x, axis, start, x.shape[axis] // step, step)


def is_constant(x: Node) -> bool:
    return Evaluator().schedule(x, specialising=False) is not None


def value_of(x: Node) -> Array:
    """Of a constant node. Views go below the arithmetic, so that no wider whole is ever made."""
    source = source_of(x)
    if not isinstance(source.op, op.Map | op.Cast) or source.size == 1:
        found = packing.constant_value(x) if _reshapes(x) else None
        return Evaluator().value(x) if found is None else found
    operands = list(source.operands)
    if isinstance(x.op, op.View):
        operands = [ops.view(operand, x.shape, x.op.index) for operand in operands]
    shown = Node(source.op, tuple(operands), x.shape, x.dtype, None, None)
    value: Array = evaluate(shown, [value_of(operand) for operand in operands], {})
    return value


def _reshapes(x: Node) -> bool:
    """Whether it is a view whose index divides, which the evaluator would spell out in full."""
    index = x.op.index if isinstance(x.op, op.View) else ()
    return any(isinstance(atom, sizes.Operation) for i in index for atom in sizes.atoms_of(i))


def settled(x: Node) -> Node:
    """Computed now, if it can be. A broadcast stays one."""
    small = compact(x)
    if not is_constant(small):
        return x
    value = value_of(small)
    if value.size and value.tobytes() == value.flat[0].tobytes() * value.size:
        return ops.full(x.shape, value.flat[0], x.dtype)
    return ops.broadcast_to(ops.constant(value), x.shape)
