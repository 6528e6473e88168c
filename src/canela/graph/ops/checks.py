"""The effects: checks that run with the program, sizes read from data, and writes to arguments."""

from collections.abc import Callable, Sequence

from canela.catalogue import CATALOGUE
from canela.graph import builder
from canela.graph.builder import emit
from canela.graph.nodes import Bind, Check, Map, Node, Place, Write
from canela.graph.ops.sources import size_value, uniform_value
from canela.types import sizes
from canela.types.dtypes import BOOL
from canela.types.sizes import Size, Symbol


def check(
    holds: Node, error: type[Exception], describe: Callable[..., str], details: Sequence[Node] = ()
) -> None:
    """Raise `error(describe(*details))` unless the 0-d bool `holds`. The details are 0-d int64."""
    if not uniform_value(holds):
        emit(Check(error, describe), (holds, *details), (), BOOL)


def require_at_least(a: Size, b: Size, message: str, error: type[Exception] = ValueError) -> None:
    """Raise `error(message.format(a, b))` unless `a >= b`: now if that is known, else when run."""
    if not builder.throughout(a - b):
        _require(builder.at_least, "less_equal", a, b, message, error)


def require_same(a: Size, b: Size, message: str, error: type[Exception] = ValueError) -> None:
    """Likewise for `a == b`."""
    if a != b:
        _require(builder.same, "equal", a, b, message, error)


def _require(
    decide: Callable[[Size, Size], bool],
    comparison: str,
    a: Size,
    b: Size,
    message: str,
    error: type[Exception],
) -> None:
    if builder.hint(a - b) is None:
        values = [size_value(a), size_value(b)]
        holds = emit(Map(CATALOGUE[comparison]), values[::-1], (), BOOL)
        check(holds, error, message.format, values)
    elif not decide(a, b):
        hints = builder.current().hints
        raise error(message.format(sizes.substitute(a, hints), sizes.substitute(b, hints)))


def bind(value: Node, low: Size | None = 0, high: Size | None = None) -> Symbol:
    """A size that takes the value of a 0-d int64. The caller vouches for the bounds."""
    symbol = sizes.symbol(f"d{next(builder.current().serials)}", low, high)
    emit(Bind(symbol), (value,), (), BOOL)
    return symbol


def write(place: Node, value: Node) -> None:
    """Store `value` in the caller's array."""
    emit(Write(), (place, value), (), BOOL)


def new_place(value: Node) -> Node:
    return emit(Place(), (value,), value.shape, value.dtype)
