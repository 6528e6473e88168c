"""Reads and changes outside lists, dicts and sets without touching the real ones.

A read of one item guards that item alone, so the rest of a large or changing container costs
nothing. Changes are kept in the container's `Shadow`, and logged for each call to replay.
"""

from collections import OrderedDict, defaultdict, deque
from operator import methodcaller
from types import MappingProxyType
from typing import Any

from canela.arrays.values.context import unsupported
from canela.capture.dispatcher import claims
from canela.capture.kinds import ABSENT, ATOMS, container_base, is_stateless
from canela.capture.recorder import Recorder, Shadow, Source
from canela.capture.staging import tables

MAPPINGS = (dict, OrderedDict, MappingProxyType)
_CLAIMABLE = (list, deque, dict, OrderedDict, defaultdict)
_BLIND = {"add": 1, "discard": 1, "appendleft": 1, "clear": 0, "reverse": 0}
"""Methods that neither fail nor tell what a container holds, with their numbers of arguments."""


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


def _is_whole(shadow: Shadow) -> bool:
    """Whether reading any of it means reading all of it."""
    return shadow.copy is not None or shadow.tangled


def has_key(recorder: Recorder, shadow: Shadow, key: Any) -> bool:
    if _is_whole(shadow):
        return key in contents(recorder, shadow.source.value)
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
    if _is_whole(shadow):
        return contents(recorder, mapping).get(key, ABSENT)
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


def _limit(recorder: Recorder, shadow: Shadow) -> int | None:
    """The `maxlen` of a deque."""
    if not isinstance(container := shadow.source.value, deque):
        return None
    limit = recorder.script.constant(container.maxlen)
    recorder.script.require(f"{shadow.source.expression}.maxlen == {limit}")
    return container.maxlen


def _own_index(recorder: Recorder, shadow: Shadow, index: int) -> int | None:
    """Where the real sequence holds the item now at `index`, if its length makes no difference."""
    container, (front, back) = shadow.source.value, shadow.taken
    if shadow.tangled or shadow.written or -len(shadow.appended) <= index < 0:
        return None
    limit = _limit(recorder, shadow) if shadow.appended else None
    if limit is not None and not -limit <= index < 0:
        return None
    own = index + front if index >= 0 else index + len(shadow.appended) - back
    needed = own + 1 + back if index >= 0 else front - own
    if container_base(type(container)).__len__(container) < needed:
        return None
    if front or back:
        recorder.script.require(f"{operation(recorder, shadow, '__len__')} >= {needed}")
    return own


def element(recorder: Recorder, shadow: Shadow, index: int) -> Any:
    container = shadow.source.value
    if _is_whole(shadow) or shadow.written:
        return contents(recorder, container)[index]
    if -len(shadow.appended) <= index < 0:
        limit = _limit(recorder, shadow)
        if limit is None or -index <= limit:
            return shadow.appended[index]
    if (own := _own_index(recorder, shadow, index)) is None:
        return contents(recorder, container)[index]
    try:
        value = container_base(type(container)).__getitem__(container, own)
    except IndexError:  # Another thread has just taken it.
        return contents(recorder, container)[index]
    fetch = operation(recorder, shadow, "__getitem__", str(int(own)))
    return recorder.read(value, fetch, _item_name(shadow, own))


def part(recorder: Recorder, shadow: Shadow, key: slice) -> Any:
    """A slice of a list. Its last few items are read alone, as it may be a log that grows."""
    container, start = shadow.source.value, key.start
    is_tail = type(start) is int and start < 0 and key.stop is None and key.step is None
    if is_tail and not _is_whole(shadow) and list.__len__(container) - sum(shadow.taken) >= -start:
        return [element(recorder, shadow, index) for index in range(start, 0)]
    return contents(recorder, container)[key]


def size(recorder: Recorder, shadow: Shadow) -> Any:
    container = shadow.source.value
    if _is_whole(shadow) or shadow.written:
        return len(contents(recorder, container))
    length = container_base(type(container)).__len__(container)
    fetch = operation(recorder, shadow, "__len__")
    shadow.keys_used.add(ABSENT)
    count = recorder.read(length, fetch, f"len({shadow.source.name})")
    if growth := len(shadow.appended) - sum(shadow.taken):
        count += growth
    limit = _limit(recorder, shadow) if shadow.appended else None
    return count if limit is None else min(count, limit)


def contents(recorder: Recorder, container: Any) -> Any:
    """A container of the items as the function sees them. One that is not outside is itself."""
    shadow = shadow_of(recorder, container)
    if shadow is None:
        if tables.is_grown(container):
            raise tables.misused()
        return container
    if shadow.copy is None:
        shadow.copy = _read_whole(recorder, shadow)
        for change in shadow.changes:
            change(shadow.copy)
    return shadow.copy


def _read_whole(recorder: Recorder, shadow: Shadow) -> Any:
    container, name, script = shadow.source.value, shadow.source.name, recorder.script
    base = container_base(type(container))
    members = list(base.__iter__(container))
    everything = operation(recorder, shadow, "__iter__")
    if base is list:
        return recorder.read_all(members, everything, name)
    if base is deque:
        return deque(recorder.read_all(members, everything, name), _limit(recorder, shadow))
    recorder.fixed[f"the keys of {name}"] = hash(tuple(members))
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
        if shadow.appended or shadow.tangled or any(shadow.taken) or not -length <= key < length:
            change(recorder, container, "__setitem__", key, value)
            return
        recorder.script.require(f"{operation(recorder, shadow, '__len__')} == {length}")
        key %= length
    shadow.written[key] = value
    shadow.keys_used.add(key)
    if value is ABSENT:
        _apply(shadow, "pop", key, None)
        _log(recorder, shadow, "pop", key, None)
        return
    _apply(shadow, "__setitem__", key, value)
    statement = operation(recorder, shadow, "__setitem__", "{}", "{}")
    effect = recorder.effect(_what(shadow), statement, key, value)
    recorder.effects.store((id(container), key), effect)


def _holds_already(shadow: Shadow | None, key: Any, value: Any) -> bool:
    """`self.w -= g` stores back the array that it has just read, which is no effect."""
    if shadow is None or shadow.tangled or key in shadow.written:
        return False
    return key in shadow.seen and shadow.seen[key] is value


def append(recorder: Recorder, shadow: Shadow, values: list[Any]) -> None:
    """Adds to the end without reading the container, so that a growing log never recompiles."""
    _changing(recorder, shadow.source.value)
    shadow.appended += values
    _apply(shadow, "extend", values)
    _log(recorder, shadow, "extend", tuple(values))


def take_end(recorder: Recorder, shadow: Shadow, index: int) -> Any:
    """Removes and gives a sequence's first item, for 0, or its last, for -1; or else ABSENT."""
    _changing(recorder, container := shadow.source.value)
    if type(container) not in _CLAIMABLE or (own := _own_index(recorder, shadow, index)) is None:
        return ABSENT
    value = element(recorder, shadow, index)
    item = recorder.script.fetch(operation(recorder, shadow, "__getitem__", str(own)))
    shadow.taken[index] += 1
    _apply(shadow, "__delitem__", index)
    _claim(recorder, shadow, claims.take_end, str(index), item)
    return value


def take_key(recorder: Recorder, mapping: Any, key: Any) -> None:
    """Removes an entry that has just been read."""
    shadow = _changing(recorder, mapping)
    if shadow is None or type(mapping) not in _CLAIMABLE or shadow.tangled or key in shadow.written:
        assign(recorder, mapping, key, ABSENT)
        return
    name = recorder.script.constant(key)
    item = recorder.script.fetch(operation(recorder, shadow, "__getitem__", name))
    shadow.written[key] = ABSENT
    _apply(shadow, "__delitem__", key)
    _claim(recorder, shadow, claims.take_key, name, item)


def add_key(recorder: Recorder, mapping: Any, key: Any, value: Any) -> None:
    """Adds an entry that was missing. Of threads that all found it so, one's must stay."""
    shadow, script = _changing(recorder, mapping), recorder.script
    if shadow is None or type(mapping) not in _CLAIMABLE or shadow.changes:
        assign(recorder, mapping, key, value)
        return
    if type(value) in (list, dict, set) and not value and recorder.source(value) is None:
        fresh = script.evaluate(f"{script.constant(type(value))}()")
        recorder.sources[id(value)] = Source(value, fresh, _item_name(shadow, key))
    source = recorder.source(value) or recorder.lifted.get(id(value))
    if source is None and type(value) not in ATOMS:
        assign(recorder, mapping, key, value)
        return
    shadow.written[key] = value
    _apply(shadow, "__setitem__", key, value)
    item = source.expression if source else script.constant(value)
    _claim(recorder, shadow, claims.add_key, script.constant(key), item)


def change(recorder: Recorder, container: Any, method: str, *arguments: Any, **options: Any) -> Any:
    """Calls any other method that changes a container. Each call replays the same method."""
    shadow = _changing(recorder, container)
    if shadow is None:
        return getattr(container_base(type(container)), method)(container, *arguments, **options)
    if options or _BLIND.get(method) != len(arguments):
        contents(recorder, container)
    shadow.tangled = True
    result = _apply(shadow, method, *arguments, **options)
    _log(recorder, shadow, method, *arguments, **options)
    return container if result is shadow.copy and result is not None else result


def _apply(shadow: Shadow, method: str, *arguments: Any, **options: Any) -> Any:
    run = methodcaller(method, *arguments, **options)
    result = None if shadow.copy is None else run(shadow.copy)
    shadow.changes.append(run)
    return result


def _log(recorder: Recorder, shadow: Shadow, method: str, *arguments: Any, **options: Any) -> None:
    slots = ["{}"] * len(arguments) + ["**{}"] * bool(options)
    values = (*arguments, options) if options else arguments
    if method != "extend":
        recorder.effects.settle()
    statement = operation(recorder, shadow, method, *slots)
    recorder.effects.add(recorder.effect(_what(shadow), statement, *values))


def _claim(recorder: Recorder, shadow: Shadow, claim: Any, where: str, item: str) -> None:
    statement = f"({recorder.script.constant(claim)}, {shadow.source.expression}, {where}, {item})"
    recorder.effects.add(recorder.effect(_what(shadow), statement, is_claim=True))


def _what(shadow: Shadow) -> str:
    return f"Changing `{shadow.source.name}`"


def _changing(recorder: Recorder, container: Any) -> Shadow | None:
    check_not_a_copy(recorder, container)
    if type(container) is MappingProxyType:
        raise TypeError("'mappingproxy' object does not support item assignment")
    if (shadow := shadow_of(recorder, container)) is not None:
        recorder.allow_effect(_what(shadow))
    return shadow


def check_not_a_copy(recorder: Recorder, value: Any) -> None:
    if id(value) in recorder.originals and not is_stateless(value):
        raise unsupported(
            f"This {type(value).__name__} came through one of Canela's functions, which works on "
            "a copy, so changing it would have no effect.",
            "Build a new one, and return it.",
        )


def _item_name(shadow: Shadow, key: Any) -> str:
    return f"{shadow.source.name}[{repr(key) if type(key) in ATOMS else '...'}]"
