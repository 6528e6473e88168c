"""`copy.copy` and `copy.deepcopy`, whose own code goes through native pickling hooks."""

import collections
from typing import Any

from canela.arrays.values.array import TracedArray, TracedScalar
from canela.arrays.values.context import unsupported
from canela.capture.hooks import attributes, shadows
from canela.capture.kinds import ATOMS, container_base, is_fixed, is_stateless, name_of
from canela.capture.recorder import Recorder


def duplicate(recorder: Recorder, value: Any, memo: dict[int, Any] | None = None) -> Any:
    """`copy.copy`, or with `memo`, `copy.deepcopy`."""
    cls = type(value)
    if isinstance(value, TracedArray) and not isinstance(value, TracedScalar):
        return value.copy(order="K")
    if cls in ATOMS or is_stateless(value) or (callable(value) and is_fixed(cls)):
        return value
    if memo is not None and id(value) in memo:
        return memo[id(value)][0]
    hook, operands = ("__copy__", ()) if memo is None else ("__deepcopy__", (memo,))
    if method := attributes.special(recorder, value, hook):
        return recorder.call(method, operands, {})

    def part(each: Any) -> Any:
        return each if memo is None else duplicate(recorder, each, memo)

    if issubclass(cls, tuple):
        return tuple.__new__(cls, map(part, value))
    base = container_base(cls)
    customised = ("__reduce__", "__reduce_ex__", "__getstate__", "__setstate__")
    if not attributes.is_plain(cls) or any(
        attributes.special(recorder, value, n) for n in customised
    ):
        raise unsupported(f"Canela cannot copy a {name_of(cls)}.", "Copy it before the call.")
    made = attributes.blank(cls)
    recorder.made[id(made)] = made
    if memo is not None:
        memo[id(value)] = made, value
    whole = shadows.contents(recorder, value)
    if base in shadows.MAPPINGS:
        for key, each in whole.items():
            base.__setitem__(made, key, part(each))
    elif base is not None:
        base.__init__(
            made, map(part, whole), *([whole.maxlen] if base is collections.deque else [])
        )
    if isinstance(value, collections.defaultdict):
        made.default_factory = attributes.load(recorder, value, "default_factory")
    for name, each in attributes.state(recorder, value).items():
        object.__setattr__(made, name, part(each))
    return made
