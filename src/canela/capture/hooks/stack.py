"""The instructions that make a call, with its operands as the interpreter's stack has them."""

from typing import Any

from canela.capture.hooks import items
from canela.capture.kinds import ABSENT
from canela.capture.recorder import Recorder


def call_from_stack(recorder: Recorder, *operands: Any) -> Any:
    return recorder.call(*from_stack(*operands))


def from_stack(first: Any, second: Any, *rest: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    """The interpreter's call: two places for the callable, the arguments, the keywords' names."""
    *values, names = rest
    if first is not ABSENT and second is not ABSENT:
        values.insert(0, second)
    split = len(values) - len(names)
    kwargs = dict(zip(names, values[split:], strict=True))
    return second if first is ABSENT else first, tuple(values[:split]), kwargs


def call_unpacking(recorder: Recorder, first: Any, second: Any, args: Any, kwargs: Any = ()) -> Any:
    function, kwargs = second if first is ABSENT else first, () if kwargs is ABSENT else kwargs
    return recorder.call(function, tuple(items.iterable(recorder, args)), dict(kwargs))
