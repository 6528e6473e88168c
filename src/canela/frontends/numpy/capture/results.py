"""Writes the end of a dispatcher: the function's effects on outside state, then its result."""

from collections import defaultdict, deque
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

import numpy as np

from canela.errors import Location, UnsupportedError
from canela.frontends.numpy.capture import attributes, shadows
from canela.frontends.numpy.capture.kinds import (
    ABSENT,
    ATOMS,
    container_base,
    is_own,
    is_rewritten,
    is_stateless,
    name_of,
)
from canela.frontends.numpy.capture.recorder import Recorder, Shadow
from canela.frontends.numpy.traced import is_traced


def conclude(recorder: Recorder, result: Any, location: Location | None) -> list[Any]:
    """Completes the script, and returns the traced values that the program must give it."""
    writer = _Writer(recorder, location)
    for shadow in list(recorder.shadows.values()):
        writer.replay_container(shadow)
    for (identity, name), value in recorder.fields.items():
        writer.replay_field(identity, name, value)
    for function, args, kwargs in recorder.replays:
        callee = recorder.script.constant(function)
        writer.emit(f"{callee}(*{writer.value(args)}, **{writer.value(kwargs)})")
    recorder.script.has_effects = bool(recorder.script.epilogue)
    writer.emit(f"return {writer.value(result)}")
    return writer.outputs


class _Writer:
    def __init__(self, recorder: Recorder, location: Location | None) -> None:
        self.recorder, self.script, self.location = recorder, recorder.script, location
        self.emit = self.script.epilogue.append
        self.outputs: list[Any] = []
        self._written: dict[int, tuple[str, Any]] = {}

    def value(self, value: Any) -> str:
        """An expression for the value in a call. Mutable objects are made afresh, once each."""
        recorder, cls = self.recorder, type(value)
        if cls in ATOMS:
            return self.script.constant(value)
        if id(value) in recorder.originals:
            return self.value(recorder.originals[id(value)][1])
        if source := recorder.source(value) or recorder.lifted.get(id(value)):
            return source.expression
        if id(value) in self._written:
            return self._written[id(value)][0]
        if is_traced(value) or cls is np.ndarray:
            self.outputs.append(value)
            self._written[id(value)] = f"results[{len(self.outputs) - 1}]", value
            return self._written[id(value)][0]
        if issubclass(cls, tuple):
            parts = self.values(tuple.__iter__(value))
            return parts if cls is tuple else f"tuple.__new__({self.script.constant(cls)}, {parts})"
        if cls is slice:
            return f"slice{self.values((value.start, value.stop, value.step))}"
        if cls is MethodType:
            parts = self.values((value.__func__, value.__self__))
            return f"{self.script.constant(MethodType)}{parts}"
        if self._is_constant(value):
            return self.script.constant(value)
        if not attributes.is_plain(cls) or is_own(value) or id(cls) in recorder.made:
            raise UnsupportedError(
                f"A {name_of(cls)} that was made inside a jitted function cannot leave it.",
                "Return or store arrays, numbers and strings, in tuples, lists, dicts or "
                "instances of a class that is defined outside the function.",
                self.location,
            )
        return self._mutable(value)

    def values(self, values: Any) -> str:
        return f"({''.join(f'{self.value(each)}, ' for each in values)})"

    def _is_constant(self, value: Any) -> bool:
        if type(value) is FunctionType:
            return not is_rewritten(value.__code__) and not value.__closure__
        if type(value) is BuiltinFunctionType:
            return value.__self__ is None or is_stateless(value.__self__)
        return is_stateless(value) and not is_own(value) and id(value) not in self.recorder.made

    def _mutable(self, value: Any) -> str:
        cls, variable, constant = type(value), self.script.variable(), self.script.constant
        self._written[id(value)] = variable, value
        empty = repr(cls()) if cls in (list, dict) else None
        self.emit(f"{variable} = {empty or f'{constant(attributes.blank)}({constant(cls)})'}")
        if (base := container_base(cls)) is not None:
            self._fill(variable, cls, base, value)
        state = attributes.state(self.recorder, value)
        if isinstance(value, defaultdict):
            state["default_factory"] = value.default_factory
        for name, part in state.items():
            self.emit(f"object.__setattr__({variable}, {constant(name)}, {self.value(part)})")
        return variable

    def _fill(self, variable: str, cls: type, base: Any, whole: Any) -> None:
        constant = self.script.constant
        if base in shadows.MAPPINGS:
            for key, part in base.items(whole):
                key, part = self.value(key), self.value(part)
                if cls is dict:
                    self.emit(f"{variable}[{key}] = {part}")
                else:
                    self.emit(f"{constant(base.__setitem__)}({variable}, {key}, {part})")
        else:
            limit = f", {constant(whole.maxlen)}" if base is deque else ""
            parts = self.values(base.__iter__(whole))
            self.emit(f"{constant(base.__init__)}({variable}, {parts}{limit})")

    def replay_container(self, shadow: Shadow) -> None:
        if not (shadow.replaced or shadow.written or shadow.appended):
            return
        recorder, cls = self.recorder, type(shadow.source.value)
        self._require_alone(shadow)
        if shadow.replaced:
            self.emit(shadows.operation(recorder, shadow, "clear"))
            self._fill(shadow.source.expression, cls, container_base(cls), shadow.copy)
            return
        for key, value in shadow.written.items():
            if value is ABSENT:
                self.emit(shadows.operation(recorder, shadow, "pop", self.value(key), "None"))
            else:
                operands = self.value(key), self.value(value)
                self.emit(shadows.operation(recorder, shadow, "__setitem__", *operands))
        if shadow.appended:
            self.emit(shadows.operation(recorder, shadow, "extend", self.values(shadow.appended)))

    def _require_alone(self, changed: Shadow) -> None:
        """A change would show through another route if, in a later call, it led to this object."""
        for other in self.recorder.shadows.values():
            if other is changed or type(other.source.value) is not type(changed.source.value):
                continue
            keyed = isinstance(other.source.value, dict)
            whole = not keyed or changed.replaced or other.copy is not None
            if whole or ABSENT in other.keys_used or other.keys_used & changed.written.keys():
                self.script.require(f"{changed.source.expression} is not {other.source.expression}")

    def replay_field(self, identity: int, name: str, value: Any) -> None:
        sources = self.recorder.sources
        owner, variable = sources[identity].value, sources[identity].expression
        for other in self.recorder.fields_used[name] - {identity}:
            self.script.require(f"{variable} is not {sources[other].expression}")
        base, key = "type" if isinstance(owner, type) else "object", self.script.constant(name)
        if value is ABSENT:
            self.emit(f"{base}.__delattr__({variable}, {key})")
        else:
            self.emit(f"{base}.__setattr__({variable}, {key}, {self.value(value)})")
