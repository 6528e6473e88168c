"""Reads and changes outside lists, dicts and sets without touching the real ones.

A read of one item guards that item alone, so the rest of a large or changing container costs
nothing. Changes are kept in the container's `Shadow`, and `results` replays them on each call.
"""

from collections import OrderedDict, deque
from types import MappingProxyType
from typing import Any

from canela.frontends.numpy.capture.kinds import ABSENT, ATOMS, container_base, is_stateless
from canela.frontends.numpy.capture.recorder import Recorder, Shadow
from canela.frontends.numpy.context import unsupported

MAPPINGS = (dict, OrderedDict, MappingProxyType)


def shadow_of(recorder: Recorder, container: Any) -> Shadow | None:
    """None for anything but an outside container."""
    source = recorder.source(container)
    if source is None or container_base(type(container)) is None:
        return None
    if id(container) not in recorder.shadows:
        recorder.shadows[id(container)] = Shadow(source)
    return recorder.shadows[id(container)]


def operation(recorder: Recorder, shadow: Shadow, method: str, *arguments: str) -> str:
    """The dispatcher's expression for a method of the built-in container, past any override."""
    cls, variable = type(shadow.source.value), shadow.source.expression
    base = container_base(cls)
    if cls is base and method in _SYNTAX:
        return _SYNTAX[method].format(variable, *arguments)
    return f"{recorder.script.constant(getattr(base, method))}({', '.join((variable, *arguments))})"


_SYNTAX = {
    "__getitem__": "{0}[{1}]",
    "__setitem__": "{0}[{1}] = {2}",
    "__contains__": "{1} in {0}",
    "__len__": "len({0})",
    "__iter__": "{0}",
}


def has_key(recorder: Recorder, shadow: Shadow, key: Any) -> bool:
    if shadow.copy is not None:
        return key in shadow.copy
    if key in shadow.written:
        return shadow.written[key] is not ABSENT
    shadow.keys_used.add(key)
    container = shadow.source.value
    found = container_base(type(container)).__contains__(container, key)
    test = operation(recorder, shadow, "__contains__", recorder.script.constant(key))
    recorder.script.require(test if found else f"not {test}")
    return found


def entry(recorder: Recorder, mapping: Any, key: Any, name: str = "", expression: str = "") -> Any:
    """The value for `key`, or ABSENT. `expression` is a faster way to fetch it, if there is one."""
    shadow = shadow_of(recorder, mapping)
    base = container_base(type(mapping))
    if shadow is None:
        return base.get(mapping, key, ABSENT)
    if shadow.copy is not None:
        return shadow.copy.get(key, ABSENT)
    if key in shadow.written:
        return shadow.written[key]
    value = base.get(mapping, key, ABSENT)
    # A subclass may have __missing__, which the dispatcher must never set off.
    if (value is ABSENT or type(mapping) is not base) and not has_key(recorder, shadow, key):
        return ABSENT
    shadow.keys_used.add(key)
    fetch = expression or operation(recorder, shadow, "__getitem__", recorder.script.constant(key))
    shadow.seen[key] = recorder.read(value, fetch, name or _item_name(shadow, key))
    return shadow.seen[key]


def element(recorder: Recorder, shadow: Shadow, index: int) -> Any:
    container = shadow.source.value
    base = container_base(type(container))
    size = base.__len__(container)
    if shadow.copy is not None or shadow.written or shadow.appended or not -size <= index < size:
        return contents(recorder, container)[index]
    fetch = operation(recorder, shadow, "__getitem__", str(int(index)))
    return recorder.read(base.__getitem__(container, index), fetch, _item_name(shadow, index))


def size(recorder: Recorder, shadow: Shadow) -> Any:
    container = shadow.source.value
    if shadow.copy is not None or shadow.written or shadow.appended:
        return len(contents(recorder, container))
    length = container_base(type(container)).__len__(container)
    fetch = operation(recorder, shadow, "__len__")
    shadow.keys_used.add(ABSENT)
    return recorder.read(length, fetch, f"len({shadow.source.name})")


def contents(recorder: Recorder, container: Any) -> Any:
    """A container of the items as the function sees them. One that is not outside is itself."""
    shadow = shadow_of(recorder, container)
    if shadow is None:
        return container
    if shadow.copy is None:
        shadow.copy = _read_whole(recorder, shadow)
        for key, value in shadow.written.items():
            _apply(shadow.copy, key, value)
        if shadow.appended:
            shadow.copy.extend(shadow.appended)
    return shadow.copy


def _read_whole(recorder: Recorder, shadow: Shadow) -> Any:
    container, name, script = shadow.source.value, shadow.source.name, recorder.script
    base = container_base(type(container))
    members = list(base.__iter__(container))
    everything = operation(recorder, shadow, "__iter__")
    if base is list:
        return recorder.read_all(members, everything, name)
    if base is deque:
        limit = f"{shadow.source.expression}.maxlen"
        script.require(f"{limit} == {script.constant(container.maxlen)}")
        return deque(recorder.read_all(members, everything, name), container.maxlen)
    for key, variable in zip(members, script.unpack(everything, len(members)), strict=True):
        _require_key(recorder, key, variable, name)
    if base is set:
        return set.copy(container)
    whole = OrderedDict() if base is OrderedDict else {}
    for key in members:
        fetch = operation(recorder, shadow, "__getitem__", script.constant(key))
        whole[key] = recorder.read(base.__getitem__(container, key), fetch, _item_name(shadow, key))
    return whole


def _require_key(recorder: Recorder, key: Any, variable: str, name: str) -> None:
    if type(key) is tuple:
        recorder.require_type(variable, tuple)
        for part, each in zip(key, recorder.script.unpack(variable, len(key)), strict=True):
            _require_key(recorder, part, each, name)
    elif type(key) in (int, str, bytes):
        recorder.require_equal(variable, key)
    else:
        recorder.script.require(f"{variable} is {recorder.script.constant(key)}")
        if type(key) not in ATOMS:
            recorder.pin(key, f"a key of {name}")


def assign(recorder: Recorder, container: Any, key: Any, value: Any) -> None:
    """`container[key] = value`, or a deletion from a mapping if `value` is ABSENT."""
    if _holds_already(shadow_of(recorder, container), key, value):
        return
    shadow = _changing(recorder, container)
    base = container_base(type(container))
    if shadow is None:
        if value is ABSENT:
            base.__delitem__(container, key)
        else:
            base.__setitem__(container, key, value)
        return
    if base not in MAPPINGS:
        length = base.__len__(container)
        if shadow.appended or shadow.replaced or not -length <= key < length:
            mutable(recorder, container)[key] = value
            return
        recorder.script.require(f"{operation(recorder, shadow, '__len__')} == {length}")
        key %= length
    elif shadow.written.get(key) is ABSENT:
        # A key that is deleted and then set again moves to the end.
        mutable(recorder, container)
    shadow.written[key] = value
    shadow.keys_used.add(key)
    if shadow.copy is not None:
        _apply(shadow.copy, key, value)


def _holds_already(shadow: Shadow | None, key: Any, value: Any) -> bool:
    """`self.w -= g` stores back the array that it has just read, which is no effect."""
    if shadow is None or shadow.replaced or key in shadow.written:
        return False
    return key in shadow.seen and shadow.seen[key] is value


def append(recorder: Recorder, shadow: Shadow, values: list[Any]) -> None:
    """Adds to the end without reading the container, so that a growing log never recompiles."""
    _changing(recorder, shadow.source.value)
    shadow.appended += values
    if shadow.copy is not None:
        shadow.copy.extend(values)


def mutable(recorder: Recorder, container: Any) -> Any:
    """The container on which to make any change that `assign` and `append` do not cover."""
    shadow = _changing(recorder, container)
    whole = contents(recorder, container)
    if shadow is not None:
        shadow.replaced = True
    return whole


def _changing(recorder: Recorder, container: Any) -> Shadow | None:
    check_not_a_copy(recorder, container)
    if type(container) is MappingProxyType:
        raise TypeError("'mappingproxy' object does not support item assignment")
    if (shadow := shadow_of(recorder, container)) is not None:
        recorder.allow_effect(f"Changing `{shadow.source.name}`")
    return shadow


def check_not_a_copy(recorder: Recorder, value: Any) -> None:
    if id(value) in recorder.originals and not is_stateless(value):
        raise unsupported(
            f"This {type(value).__name__} came through one of Canela's functions, which works on "
            "a copy, so changing it would have no effect.",
            "Build a new one, and return it.",
        )


def _apply(copy: Any, key: Any, value: Any) -> None:
    if value is ABSENT:
        copy.pop(key, None)
    else:
        copy[key] = value


def _item_name(shadow: Shadow, key: Any) -> str:
    return f"{shadow.source.name}[{repr(key) if type(key) in ATOMS else '...'}]"
