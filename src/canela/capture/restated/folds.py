"""Built-in functions that run over their argument, written as the loops that they are.

These are traced like the user's code. `each(sink)` hands the items to `sink` until that gives True.
"""

import math
import sys
from collections.abc import Callable
from typing import Any

from canela.arrays.values.operands import is_weak, weak_type

_Each = Callable[[Callable[[Any], Any]], None]
_NOTHING: Any = object()
_EMPTY = "iterable argument is empty" if sys.version_info >= (3, 12) else "arg is an empty sequence"


def over(values: Any) -> _Each:
    def each(sink: Callable[[Any], Any]) -> None:
        for value in values:
            if sink(value):
                return

    return each


def through(expression: Callable[..., None], values: Any) -> _Each:
    return lambda sink: expression(values, sink)


def _is_compensated(total: Any, value: Any) -> bool:
    is_python = is_weak(total) and is_weak(value) and weak_type(total) is not complex
    return sys.version_info >= (3, 12) and is_python and weak_type(value) is float


def _sum(each: _Each, /, start: Any = 0) -> Any:
    total, error = start, 0.0

    def add(value: Any) -> None:
        nonlocal total, error
        before, total = total, total + value
        if _is_compensated(before, value):
            added = total - before
            error += (before - (total - added)) + (value - added)

    each(add)
    return total + error if error and math.isfinite(error) else total


def _prod(each: _Each, /, *, start: Any = 1) -> Any:
    def multiply(value: Any) -> None:
        nonlocal start
        start = start * value

    each(multiply)
    return start


def _any(each: _Each, /) -> bool:
    found = False

    def test(value: Any) -> bool:
        nonlocal found
        found = bool(value)
        return found

    each(test)
    return found


def _all(each: _Each, /) -> bool:
    holds = True

    def test(value: Any) -> bool:
        nonlocal holds
        holds = bool(value)
        return not holds

    each(test)
    return holds


def _list(each: _Each, /) -> list[Any]:
    items: list[Any] = []
    each(items.append)
    return items


def _extreme(each: _Each, builtin: Any, key: Any = None, default: Any = _NOTHING) -> Any:
    best = score = _NOTHING

    def compare(value: Any) -> None:
        nonlocal best, score
        new = value if key is None else key(value)
        if best is _NOTHING or (new < score if builtin is min else new > score):
            best, score = value, new

    each(compare)
    if best is _NOTHING and default is _NOTHING:
        raise ValueError(f"{builtin.__name__}() {_EMPTY}")
    return default if best is _NOTHING else best


FOLDS: dict[int, Callable[..., Any]] = {
    id(sum): _sum,
    id(math.prod): _prod,
    id(any): _any,
    id(all): _all,
    id(list): _list,
    id(min): _extreme,
    id(max): _extreme,
}
