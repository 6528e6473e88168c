"""Finds what a region has done to Python's objects, and undoes it.

The objects that the function made are compared with copies. Those from outside are never changed
while tracing, and their stores are caught on the way to the log of effects.
"""

import gc
from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from types import BuiltinFunctionType, CellType, FunctionType, MemberDescriptorType
from typing import Any

from canela.arrays.values.context import unsupported
from canela.capture.dispatcher.effects import Effect, Log
from canela.capture.hooks import attributes, shadows
from canela.capture.kinds import (
    ABSENT,
    ATOMS,
    Transparent,
    container_base,
    declared,
    is_fixed,
    is_rewritten,
    is_stateless,
)
from canela.capture.recorder import Recorder, Shadow

_CHANGES = ("changes", "written", "appended", "taken", "tangled")
_COUNTS = ("managers", "ignoring_warnings", "error_states", "forbids_complex")


@dataclass(frozen=True, slots=True)
class Sealed:
    """Contents that are only ever compared, never joined."""

    value: Any


@dataclass(frozen=True, slots=True)
class Place:
    """Something that holds a value: all the items of a container, or one field of an object."""

    owner: Any = field(compare=False)
    identity: int
    key: Any = ABSENT

    def read(self, recorder: Recorder) -> Any:
        owner, key = self.owner, self.key
        if owner is recorder:
            return Sealed(getattr(recorder, key))
        if recorder.source(owner) is not None:
            return self._read_outside(recorder)
        if key is not ABSENT:
            return _field(owner, key)
        base = container_base(type(owner))
        if base in shadows.MAPPINGS:
            return Entries(tuple(base.keys(owner)), tuple(base.values(owner)))
        if base is set or base is None:
            return Sealed(frozenset(owner) if base is set else bytes(owner))
        return Entries(None, tuple(base.__iter__(owner)))

    def _read_outside(self, recorder: Recorder) -> Any:
        owner, key = self.owner, self.key
        if (shadow := shadows.shadow_of(recorder, owner)) is not None:
            if container_base(type(owner)) in shadows.MAPPINGS:
                return shadows.entry(recorder, owner, key)
            return shadows.element(recorder, shadow, key)
        if isinstance(owner, type):
            own = key in vars(owner) or (id(owner), key) in recorder.fields
            return attributes.class_attribute(recorder, owner, key) if own else ABSENT
        with suppress(AttributeError, ValueError):
            return attributes.load_field(recorder, owner, key, declared(type(owner), key))
        return ABSENT

    def write(self, recorder: Recorder, value: Any) -> None:
        owner, key = self.owner, self.key
        base = container_base(type(owner))
        if owner is recorder:
            setattr(recorder, key, value.value)
        elif recorder.source(owner) is not None and base is not None:
            shadows.assign(recorder, owner, key, value)
        elif recorder.source(owner) is not None:
            attributes.store_field(recorder, owner, key, value)
        elif key is not ABSENT:
            _set_field(owner, key, value)
        elif base in shadows.MAPPINGS:
            base.clear(owner)
            for each in zip(value.keys, value.values, strict=True):
                base.__setitem__(owner, *each)
        else:
            base = base or bytearray
            base.clear(owner)
            fill = base.update if base is set else base.extend
            fill(owner, value.value if type(value) is Sealed else value.values)


@dataclass(frozen=True, eq=False, slots=True)
class Entries:
    keys: tuple[Any, ...] | None
    """None for a sequence."""
    values: tuple[Any, ...]


def _field(owner: Any, name: str) -> Any:
    if isinstance(owner, type):
        return vars(owner).get(name, ABSENT)
    with suppress(AttributeError, ValueError):
        return declared(type(owner), name).__get__(owner)
    return ABSENT


def _set_field(owner: Any, name: str, value: Any) -> None:
    base: Any = type if isinstance(owner, type) else object
    if value is not ABSENT:
        base.__setattr__(owner, name, value)
    elif _field(owner, name) is not ABSENT:
        base.__delattr__(owner, name)


def places_of(value: Any) -> Iterator[Place]:
    """Those of an object that the function made."""
    cls = type(value)
    if cls is CellType:
        yield Place(value, id(value), "cell_contents")
    if container_base(cls) in (*shadows.MAPPINGS[:2], list, set, deque) or cls is bytearray:
        yield Place(value, id(value))
    if issubclass(cls, type):
        yield from (Place(value, id(value), name) for name in vars(value) if name[:2] != "__")
        return
    for base in (base for base in cls.__mro__ if not is_fixed(base)):
        slots = (name for name, x in vars(base).items() if type(x) is MemberDescriptorType)
        yield from (Place(value, id(value), name) for name in slots)
    if cls.__dictoffset__:
        own = object.__getattribute__(value, "__dict__")
        yield Place(own, id(own))


def is_same(new: Any, old: Any) -> bool:
    if type(new) is type(old) is Entries and len(new.values) == len(old.values):
        pairs = zip((*(new.keys or ()), *new.values), (*(old.keys or ()), *old.values), strict=True)
        return all(a is b for a, b in pairs)
    return new == old if type(new) is Sealed else new is old


class _Stores(Log):
    """Stands for the log inside a region. A store can wait for its end, as no other effect can."""

    def __init__(self) -> None:
        super().__init__()
        self.places: dict[Any, None] = {}

    def add(self, effect: Effect) -> None:
        raise unsupported(
            f"{effect.what} would happen as often as the values in an array decide.",
            "Collect the values in an array or a local list, and do this after the loop or branch.",
        )

    def store(self, place: Hashable, effect: Effect) -> None:
        self.places[place] = None


class Snapshot:
    """All that can be reached from the roots, and from what was stored to outside objects."""

    def __init__(self, recorder: Recorder, roots: Iterable[Any]) -> None:
        self.recorder = recorder
        self.objects: dict[int, Any] = {}
        self.opaque: set[int] = set()
        """Those that may have a state which no place shows, such as iterators."""
        counts = (Place(recorder, id(recorder), name) for name in _COUNTS)
        self._values = {place: place.read(recorder) for place in counts}
        self._fields, self._log = dict(recorder.fields), recorder.effects
        changed = {key: x for key, x in recorder.shadows.items() if x.changes}
        self._shadows = {key: _changes(shadow) for key, shadow in changed.items()}
        self._stores = _Stores()
        pending = [*roots, *recorder.fields.values()]
        for shadow in changed.values():
            pending += (*shadow.written.values(), *shadow.appended, copy(shadow.copy))
        while pending:
            if type(value := pending.pop()) not in ATOMS and id(value) not in self.objects:
                self.objects[id(value)] = value
                pending += self._visit(value)

    def _visit(self, value: Any) -> Iterable[Any]:
        recorder, cls = self.recorder, type(value)
        if recorder.source(value) is not None:
            return ()
        if cls is Entries:
            return (*(value.keys or ()), *value.values)
        if cls is tuple:
            return value
        is_traced_code = cls is FunctionType and is_rewritten(value.__code__)
        if is_stateless(value) and not (is_traced_code or id(value) in recorder.made):
            return _held(value)
        held = {place: place.read(recorder) for place in places_of(value)}
        self._values |= held
        if cls is FunctionType:
            return (*held.values(), value.__closure__, value.__defaults__, value.__kwdefaults__)
        if cls is CellType or issubclass(cls, type) or attributes.is_plain(cls):
            return (*held.values(), cls)
        self.opaque.add(id(value))
        return (*held.values(), *(x for x in gc.get_referents(value) if not _is_scope(x)))

    def holds(self, value: Any) -> bool:
        return id(value) in self.objects or self.recorder.source(value) is not None

    def begin(self) -> None:
        self._stores = self.recorder.effects = _Stores()

    @property
    def has_stores(self) -> bool:
        return bool(self._stores.places)

    def changed(self) -> list[Place]:
        recorder = self.recorder
        inside = (x for x, old in self._values.items() if not is_same(x.read(recorder), old))
        stores = self._stores.places
        return [*inside, *(Place(recorder.sources[x].value, x, key) for x, key in stores)]

    def restore(self) -> None:
        recorder = self.recorder
        for place, old in self._values.items():
            if not is_same(place.read(recorder), old):
                place.write(recorder, old)
        recorder.effects, recorder.fields = self._log, dict(self._fields)
        for key, shadow in recorder.shadows.items():
            before = self._shadows.get(key) or Shadow(shadow.source)
            if len(shadow.changes) != len(before.changes):
                for name in _CHANGES:
                    setattr(shadow, name, copy(getattr(before, name)))
                shadow.copy = None  # It is made again from the changes, if it is needed.


def _changes(shadow: Shadow) -> Shadow:
    return Shadow(shadow.source, **{name: copy(getattr(shadow, name)) for name in _CHANGES})


def _held(value: Any) -> tuple[Any, ...]:
    """The user's objects inside one of Canela's, or inside a method such as `stack.append`."""
    if isinstance(value, BuiltinFunctionType):
        return (value.__self__,)
    if isinstance(value, FunctionType | Transparent):
        return (getattr(value, "__wrapped__", None),)
    return value.held if hasattr(type(value), "held") else ()


def _is_scope(value: Any) -> bool:
    return type(value) is dict and "__builtins__" in value
