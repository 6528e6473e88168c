"""The arrays of pandas and xarray. Their numbers are an input; their labels are left to Python."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter, methodcaller
from typing import Any

import numpy as np

from canela.arrays.values.array import TracedArray
from canela.arrays.values.context import unsupported
from canela.capture.kinds import ABSENT, declared, name_of, per_class
from canela.capture.recorder import Recorder, Source
from canela.errors import UnsupportedError

_PACKAGES = ("pandas", "xarray")
_FACTS = ("shape", "ndim", "size", "dtype", "empty", "name", "dims", "attrs")
_NUMBERS = {name: attrgetter(name) for name in ("values", "data")}


@per_class
def is_labelled(cls: type) -> bool:
    has_numbers = all(declared(cls, name) is not ABSENT for name in ("to_numpy", "__array__"))
    return has_numbers and cls.__module__.partition(".")[0] in _PACKAGES


def attribute(recorder: Recorder, source: Source, name: str) -> Any:
    """Also for a special method that the class has."""
    if name == "__class__":
        return type(source.value)
    if declared(type(source.value), name) is ABSENT:
        if name.startswith("__"):
            raise AttributeError(name)
        raise _refusal(source, name)  # It may be a label.
    if name in _NUMBERS:
        return _numbers(recorder, source, _NUMBERS[name])
    if name in _METHODS:
        return Method(source.value, name)
    if name in _FACTS:
        fetch = recorder.script.attribute(source.expression, name)
        return recorder.read(getattr(source.value, name), fetch, f"{source.name}.{name}")
    raise _refusal(source, name)


class Method:
    """One of `_METHODS`, bound."""

    def __init__(self, owner: Any, name: str) -> None:
        self.owner, self.name = owner, name

    def call(self, recorder: Recorder, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return _METHODS[self.name](recorder, recorder.sources[id(self.owner)], *args, **kwargs)


def _to_numpy(recorder: Recorder, source: Source, /, *args: Any, **options: Any) -> Any:
    if not all(
        isinstance(x, str | bool | type | np.dtype | None) for x in (*args, *options.values())
    ):
        raise _refusal(source, "to_numpy(...)")
    return _numbers(recorder, source, methodcaller("to_numpy", *args, **options))


def _length(recorder: Recorder, source: Source) -> Any:
    return recorder.read(len(source.value), f"len({source.expression})", f"len({source.name})")


def _numbers(recorder: Recorder, source: Source, convert: Callable[[Any], Any]) -> Any:
    """They are fetched before the program runs, which a view allows, and a copy only at first."""
    script, trace, value = recorder.script, recorder.trace, source.value
    if declared(type(value), "chunks") is not ABSENT:
        if value.chunks is not None:
            raise _refusal(source, "values")
        script.require(f"{source.expression}.chunks is None")
    fetch, array = f"{script.constant(convert)}({source.expression})", convert(value)
    seen = recorder.read(array, fetch, f"{source.name}.values")
    if type(seen) is not TracedArray:
        return seen
    is_view = _is_view(convert, value)
    guard = f"{script.constant(_is_view)}({script.constant(convert)}, {source.expression})"
    if not is_view and (trace.written or trace.unwritten or recorder.session.journals):
        raise unsupported(
            f"this copies the numbers of `{source.name}`, which the function may have changed.",
            "Take them at the start of the function.",
        )
    # Only a write can tell a view from a copy, and the test may cost two more copies.
    recorder.guards_for_writes.append(guard if is_view else f"not {guard}")
    if not is_view:  # It is fetched once, where Python makes a new one each time.
        script.forget(fetch)
    return seen


def _is_view(convert: Callable[[Any], Any], value: Any) -> bool:
    return np.may_share_memory(convert(value), convert(value))


_METHODS: dict[str, Callable[..., Any]] = {
    "to_numpy": _to_numpy,
    "__array__": partial(_numbers, convert=np.asarray),
    "__len__": _length,
}


def _refusal(source: Source, name: str) -> UnsupportedError:
    return unsupported(
        f"`{source.name}` is a {name_of(type(source.value))}, whose `{name}` is its own.",
        "Take its .values or .to_numpy(), if you mean NumPy's operations.",
    )
