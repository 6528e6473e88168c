"""What is known of a tensor's elements while compiling.

ONNX passes shapes and axes as tensors. Operators stay plain graph code, and when one needs such an
operand's elements, the nodes behind it are evaluated here, on arrays that may hold `Size`s. If the
elements come from a small input, the model is translated again with that input's value; if they
come from data, sizes are bound while the program runs.
"""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from canela.errors import TracingError, UnsupportedError
from canela.graph import builder, interpreter, ops
from canela.graph import nodes as op
from canela.graph.evaluation import Evaluator, free_symbols, uncaptured
from canela.graph.library import quantisation
from canela.graph.nodes import Node
from canela.types import dtypes, sizes
from canela.types.dtypes import BOOL, INT32, INT64, Array, DType
from canela.types.sizes import Size, Symbol

Given: TypeAlias = Node | Sequence[Any] | float
"""An operand that older opsets spell as an attribute."""

_SETTLED_ELEMENTS = 32
_CARRIER_ELEMENTS = 64
_EVALUATED_ELEMENTS = 1 << 20
_NEGATIVE = "a size of {} is negative"


class ValuesNeeded(Exception):
    """Translation can go on only with the values of these inputs."""

    def __init__(self, inputs: Sequence[Node]) -> None:
        super().__init__()
        self.inputs = inputs


class DataDependent(UnsupportedError):
    """An operand that must be known while compiling depends on the data."""


class _Unknown(Exception):
    pass


def from_sizes(values: Sequence[Size]) -> Node:
    """An int64 vector."""
    if all(isinstance(value, int) for value in values):
        return ops.constant(values, INT64)
    return ops.concatenate([ops.formula((1,), value) for value in values], 0)


def settle(x: Node) -> Node:
    """A small tensor as a constant or as plain sizes, if that needs no guard."""
    if isinstance(x.op, op.Constant) or not _within(x, _SETTLED_ELEMENTS) or is_four_bit(x):
        return x
    try:
        value = _Evaluation(guards=False, limit=_SETTLED_ELEMENTS).of(x)
    except _Unknown:
        return x
    if value.dtype != object:
        return ops.constant(value, x.dtype)
    return ops.cast(ops.reshape(from_sizes(value.ravel().tolist()), x.shape), x.dtype)


def is_four_bit(x: Node) -> bool:
    """Such a tensor is held in bytes, and is known by the node that unpacks it."""
    return quantisation.is_four_bit(uncaptured(quantisation.source_of(x)))


def peek(x: Node) -> list[Any] | None:
    """The elements, as numbers or sizes, if they depend on no input's value."""
    try:
        return _Evaluation(guards=True, limit=_EVALUATED_ELEMENTS).of(x).ravel().tolist()
    except _Unknown:
        return None


def depends_on_sizes(x: Node) -> bool:
    """Whether `x` is known for the call at hand, but only under a guard."""
    try:
        _Evaluation(guards=False, limit=_EVALUATED_ELEMENTS).of(x)
    except _Unknown:
        with builder.Builder(parent=builder.current()) as aside:
            aside.guards = {}
            return peek(x) is not None
    return False


def _peek_sizes(x: Node) -> list[Size | None] | None:
    """Like `peek`, with None for an element that is no formula in sizes, as `n * 0.7` is not."""
    evaluation = _Evaluation(guards=True, limit=_EVALUATED_ELEMENTS, stand_ins=set())
    try:
        found = evaluation.of(x).ravel().tolist()
    except _Unknown:
        return None
    return [None if _is_symbolic(v) and v.symbols & evaluation.stand_ins else v for v in found]


def carriers(x: Node) -> list[Node]:
    """The inputs that decide `x`, if all are small enough to specialise on; else none."""
    found, seen, pending = [], {x}, [x]
    while pending:
        node = uncaptured(pending.pop())
        if isinstance(node.op, op.Input):
            if node not in _outermost().inputs or node.ndim > 1:
                return []
            if (count := builder.hint(node.size)) is None or count > _CARRIER_ELEMENTS:
                return []
            found.append(node)
        pending += [operand for operand in node.operands if operand not in seen]
        seen.update(node.operands)
    return found


def _elements(x: Given, look: Callable[[Node], list[Any] | None] = peek) -> list[Any] | None:
    if not isinstance(x, Node):
        return list(x) if isinstance(x, Sequence) else [x]
    if x.size == 0:
        return []
    found = look(x)
    if found is None and (inputs := carriers(x)):
        raise ValuesNeeded(inputs)
    return found


def numbers(x: Given) -> list[Any]:
    """The elements as Python numbers, to which the program is then tied."""
    found = _elements(x)
    if found is None or any(_is_symbolic(v) and builder.hint(v) is None for v in found):
        raise DataDependent("an operand that must be known while compiling depends on the data")
    return [builder.specialise(v) if _is_symbolic(v) else v for v in found]


def number(x: Given) -> Any:
    (value,) = numbers(x)
    return value


def offsets(x: Given) -> list[Size]:
    """The elements as sizes of either sign."""
    return _sizes(x, lambda value: ops.bind(value, None))


def extents(x: Given) -> list[Size]:
    """The elements as sizes, which must not be negative."""
    found = shape_request(x)
    for size in found:
        ops.require_at_least(size, 0, _NEGATIVE)
    return found


def shape_request(x: Given) -> list[Size]:
    """The elements, of which only those that are known while compiling may be negative."""

    def extent(value: Node) -> Size:
        ops.check(value >= 0, ValueError, _NEGATIVE.format, [value])
        return ops.bind(ops.apply("maximum", value, 0))

    return _sizes(x, extent)


def _sizes(x: Given, bind: Callable[[Node], Size]) -> list[Size]:
    found = _elements(x, _peek_sizes)
    if found is None:
        found = [(_peek_sizes(value) or [None])[0] for value in _scalars(x)]
    if None not in found:
        return found
    return [bind(v) if size is None else size for size, v in zip(found, _scalars(x), strict=True)]


def _scalars(x: Given) -> list[Node]:
    assert isinstance(x, Node)
    flat = ops.reshape(ops.cast(x, INT64), (x.size,))
    return [_element(flat, k) for k in range(builder.specialise(x.size))]


def _element(vector: Node, position: int) -> Node:
    """Looks into a concatenation, where one part may be known though another is not."""
    if isinstance(vector.op, op.Concat):
        for part in vector.operands:
            if position < (count := builder.specialise(part.size)):
                return _element(part, position)
            position -= count
    return ops.view(vector, (), (position,))


def is_at_least(a: Size, b: Size) -> bool | None:
    """`a >= b`, with a guard if need be; None if that depends on the data."""
    try:
        return builder.at_least(a, b)
    except TracingError:
        return None


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def axes_of(axes: Given, rank: int) -> list[int]:
    found = [axis_of(axis, rank) for axis in numbers(axes)]
    if len(set(found)) < len(found):
        raise ValueError(f"the axes {found} name one twice")
    return found


def _is_symbolic(value: Any) -> bool:
    return isinstance(value, sizes.Symbolic)


def _is_whole(dtype: DType) -> bool:
    return dtypes.is_integer(dtype) or dtype == BOOL


def _within(x: Node, limit: int) -> bool:
    return all(isinstance(size, int) for size in x.shape) and sizes.nonnegative(limit - x.size)


def _outermost() -> builder.Builder:
    scope = builder.current()
    while scope.parent is not None:
        scope = scope.parent
    return scope


class _Evaluation(Evaluator):
    """Keeps symbols as elements. Without `guards`, finds only what holds for all their values."""

    def __init__(self, guards: bool, limit: int, stand_ins: set[Symbol] | None = None) -> None:
        super().__init__()
        self._guards, self._limit = guards, limit
        self.stand_ins = stand_ins
        """If given, it gets a new symbol for each element that only a size's value would settle."""

    def of(self, node: Node) -> Array:
        if (value := self.value(node)) is None:
            raise _Unknown
        return value

    def needs(self, node: Node, specialising: bool) -> list[Node] | None:
        if not (isinstance(uncaptured(node).op, op.Constant) or _within(node, self._limit)):
            return None
        return [] if isinstance(node.op, op.Iota) else super().needs(node, specialising)

    def compute(self, node: Node, operands: list[Array]) -> Array:
        shape: Any = node.shape
        value: Any = None
        if isinstance(node.op, op.Iota) and free_symbols(node):
            index = (node.op.formula,)
            value = [sizes.index_at(index, shape, point)[0] for point in np.ndindex(shape)]
        elif any(x.dtype == object for x in operands):
            value = self._on_sizes(node, operands)
            if value is None and self.stand_ins is not None:
                value = self._with_stand_ins(node, operands, self.stand_ins)
        if value is None:
            return super().compute(node, list(map(self._concrete, operands, node.operands)))
        loose = np.asarray(value, object).reshape(shape)
        return loose if any(map(_is_symbolic, loose.flat)) else loose.astype(node.dtype)

    def _with_stand_ins(self, node: Node, operands: list[Array], made: set[Symbol]) -> Array:
        if not isinstance(node.op, op.Map | op.Cast):
            raise _Unknown
        open_ended = [np.vectorize(_is_symbolic, [bool])(x) for x in operands]
        plain = [
            np.where(unknown, 1, x).astype(operand.dtype)
            for unknown, x, operand in zip(open_ended, operands, node.operands, strict=True)
        ]
        value = np.asarray(super().compute(node, plain)).astype(object)
        for position in np.flatnonzero(np.logical_or.reduce(open_ended)):
            value.flat[position] = symbol = sizes.symbol(f"unknown{len(made)}", None)
            made.add(symbol)
        return value

    def _on_sizes(self, node: Node, operands: list[Array]) -> Any:
        match node.op, operands:
            case op.View() | op.Concat() | op.Gather(), [_, *others]:
                if isinstance(node.op, op.Gather) and any(x.dtype == object for x in others):
                    return None
                loose = Node(node.op, node.operands, node.shape, np.dtype(object), None, None)
                return interpreter.evaluate(loose, operands, {})
            case _ if not all(_is_whole(x.dtype) for x in node.operands):
                return None
            case op.Cast(False), [x] if node.dtype in (INT32, INT64):
                return x
            case op.Reduce("add" | "multiply" as kind, axes, None), [x]:
                return reduce(getattr(np, kind).reduce, reversed(axes), x)
            case op.Map(intrinsic), _ if _is_whole(node.dtype):
                if rule := self._rules().get(intrinsic.name):
                    return np.frompyfunc(rule, len(operands), 1)(*operands)
        return None

    def _rules(self) -> dict[str, Callable[..., Any]]:
        at_least = self._at_least
        return {
            "add": operator.add,
            "subtract": operator.sub,
            "multiply": operator.mul,
            "negative": operator.neg,
            "minimum": sizes.minimum,
            "maximum": sizes.maximum,
            "absolute": lambda a: sizes.maximum(a, -a),
            "where": lambda condition, a, b: a if condition else b,
            "floor_divide": self._quotient,
            "remainder": lambda a, b: a - b * self._quotient(a, b),
            "fmod": lambda a, b: (
                a - b * (self._quotient(a, b) if at_least(a, 0) else -self._quotient(-a, b))
            ),
            "less": lambda a, b: not at_least(a, b),
            "less_equal": lambda a, b: at_least(b, a),
            "greater": lambda a, b: not at_least(b, a),
            "greater_equal": at_least,
            "equal": lambda a, b: at_least(a, b) and at_least(b, a),
        }

    def _quotient(self, a: Size, b: Size) -> Size:
        if not self._at_least(b, 1):
            raise _Unknown
        return a // b

    def _at_least(self, a: Size, b: Size) -> bool:
        certain = sizes.nonnegative(a - b) or sizes.nonnegative(b - a - 1)
        if not (certain or self._guards) or (holds := is_at_least(a, b)) is None:
            raise _Unknown
        return holds

    def _concrete(self, value: Array, node: Node) -> Array:
        if value.dtype != object:
            return value
        if not self._guards or any(builder.hint(size) is None for size in value.flat):
            raise _Unknown
        return np.array([builder.specialise(s) for s in value.flat], node.dtype).reshape(
            value.shape
        )
