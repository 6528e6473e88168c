"""Functions under `functools.lru_cache`: tables that fill themselves, which each call looks up.

That happens with the guards, before the call's own effects and writes. So a helper that might read
one of those is refused.
"""

from collections.abc import Iterator
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from canela.arrays.values.context import unsupported
from canela.capture.kinds import ATOMS, home, is_library, is_stateless, name_of
from canela.capture.recorder import Recorder


def look_up(
    recorder: Recorder, function: Any, key: tuple[Any, ...], options: dict[str, Any]
) -> Any:
    script, name = recorder.script, name_of(function)
    trace = recorder.trace
    has_changed = recorder.effects or trace.written or trace.unwritten
    if has_changed and _Reach(recorder).meets_change(function, *key, *options.values()):
        raise unsupported(
            f"`{name}` is under lru_cache, and may read what this call has changed before it.",
            "Call it before that change, or pass it the value as an argument.",
        )
    recorder.pin(function)
    try:
        with recorder.paused():
            value = function(*key, **options)
    except Exception as error:
        script.require_failure(error, partial(function, *key, **options))
        raise
    fetch = f"{script.constant(function)}(*{script.constant(key)}, **{script.constant(options)})"
    shown = ", ".join(repr(each) if type(each) in ATOMS else "..." for each in key)
    return recorder.read(value, fetch, f"{name}({shown})")


class _Reach:
    """All that some code could read, judged by the names that it mentions."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder, trace = recorder, recorder.trace
        self._arrays = [trace.loans[x].memory.value for x in (*trace.written, *trace.unwritten)]
        self._names: set[str] = set()

    def meets_change(self, *roots: Any) -> bool:
        # A name that is found late may lead on from an object that was met early.
        while True:
            count, pending, seen = len(self._names), list(roots), {}
            while pending:
                if type(value := pending.pop()) in ATOMS or id(value) in seen:
                    continue
                if self._is_changed(value):
                    return True
                seen[id(value)] = value
                pending += self._parts(value)
            if len(self._names) == count:
                return False

    def _is_changed(self, value: Any) -> bool:
        if isinstance(value, np.ndarray):
            return any(np.may_share_memory(value, written) for written in self._arrays)
        if (shadow := self._recorder.shadows.get(id(value))) is not None and shadow.changes:
            return True
        names = {*self._names, "cell_contents"}
        if any((id(value), name) in self._recorder.fields for name in names):
            return True
        shadow = self._recorder.shadows.get(id(_variables(value)))
        return shadow is not None and (shadow.tangled or not names.isdisjoint(shadow.written))

    def _parts(self, value: Any) -> Iterator[Any]:
        if isinstance(value, FunctionType | ModuleType | type) and is_library(home(value)):
            return
        if isinstance(value, FunctionType):
            self._names.update(_mentioned(value.__code__))
            yield from (*(value.__closure__ or ()), value.__defaults__, value.__kwdefaults__)
        elif isinstance(value, dict):
            yield from value.values()
        elif isinstance(value, list | tuple | set | frozenset):
            yield from value
        elif isinstance(value, type):
            yield from value.__bases__
        elif not is_stateless(value):
            yield type(value)
        holders = ("__wrapped__", "__func__", "cell_contents", "fget", "func", "args", "function")
        for name in (*holders, *["__self__"] * isinstance(value, MethodType)):
            try:
                yield object.__getattribute__(value, name)
            except (AttributeError, ValueError):
                continue
        variables = _variables(value) or {}
        is_class = isinstance(value, type)
        yield from (
            part
            for name, part in variables.items()
            if name in self._names or (is_class and isinstance(part, FunctionType) and "__" in name)
        )


def _variables(value: Any) -> Any:
    if isinstance(value, FunctionType):
        return value.__globals__
    return vars(value) if isinstance(value, type) else getattr(value, "__dict__", None)


def _mentioned(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _mentioned(constant)
        elif isinstance(constant, str):
            yield constant
