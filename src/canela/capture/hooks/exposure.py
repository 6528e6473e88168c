"""Prepares values for code that is not rewritten, which must not meet outside state unrecorded."""

import dataclasses
import gc
import operator
import sys
import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import partial, update_wrapper
from types import FrameType, FunctionType, GeneratorType, MethodType, SimpleNamespace
from typing import Any

import numpy as np

from canela.arrays.values.array import TracedArray, TracedScalar
from canela.arrays.values.context import unsupported
from canela.arrays.values.evaluation import concrete
from canela.arrays.values.tagged import Tagged
from canela.arrays.values.traced import is_traced
from canela.capture.dispatcher import ambient
from canela.capture.hooks import attributes, foreign, shadows
from canela.capture.hooks.rows import Rows, refuse_records
from canela.capture.kinds import (
    ATOMS,
    Transparent,
    container_base,
    home,
    is_fixed,
    is_library,
    is_own,
    is_rewritten,
    is_stateless,
    name_of,
)
from canela.capture.recorder import Recorder, recording

_VIEWS: set[type] = {
    type(view(kind())) for kind in (dict, OrderedDict) for view in (kind.values, kind.items)
}
_NUMERIC = ("__array__", "__array_struct__", "__iter__", "__getitem__", "__float__", "__index__")
_SUBSCRIPTS = (None, operator.getitem, operator.setitem)
_HARMLESS = ("__hash__", "__del__")


class Exposure:
    """Copies a value, where needed, so that all that it holds has been read through the recorder.

    With `needer`, traced values become concrete for the function of that name. With `records`,
    dataclasses and namespaces are copied too, as Canela's functions look inside them. The `callee`
    decides what becomes of other libraries' arrays.
    """

    def __init__(
        self, recorder: Recorder, needer: str = "", records: bool = False, callee: Any = None
    ) -> None:
        self.recorder, self.needer, self.records, self.callee = recorder, needer, records, callee
        self.met_user_object = self.met_tagged = False
        self._open: set[int] = set()

    def __call__(self, value: Any) -> Any:
        cls = type(value)
        if cls in ATOMS:
            return value
        if is_traced(value):
            return self._traced(value)
        if cls is Rows:
            refuse_records()
        if hasattr(cls, "as_operand") and is_own(value) and self.callee not in _SUBSCRIPTS:
            return value.as_operand()
        if cls is slice:
            return slice(self(value.start), self(value.stop), self(value.step))
        if issubclass(cls, (FunctionType, MethodType, partial, Transparent)):
            return self._callable(value)
        if is_stateless(value):
            if isinstance(value, Decimal):
                ambient.require_same_decimals(self.recorder.script)
            return value
        if id(value) in self.recorder.sealed and not self.records:
            return value
        if (array := self._as_array(value)) is not None:
            return self(array)
        if id(value) in self._open:
            raise unsupported(f"This {cls.__name__} contains itself.", "Break the cycle.")
        self._open.add(id(value))
        exposed = self._holder(value)
        self._open.remove(id(value))
        return exposed

    @property
    def _is_for_canela(self) -> bool:
        """Whether the callee is one of Canela's public functions, which Python cannot run."""
        return self.records and (self.callee is None or is_own(self.callee))

    def _as_array(self, value: Any) -> Any:
        """What NumPy would convert an object of another class to, if it can and would."""
        recorder, callee = self.recorder, self.callee
        if type(value) in (tuple, list, dict):
            return None
        source = recorder.source(value)
        if not self._is_for_canela:
            if callee is None or getattr(callee, "__module__", "") in ("builtins", "math", "cmath"):
                return None
            name = f"`{source.name}`" if source else "an operand"
            foreign.require_only_converted(value, name, callee, bool(self._open))
        if source and (convert := foreign.converter(value, source.name)):
            return recorder.as_array(value, convert)
        method = attributes.special(recorder, value, "__array__")
        return method and recorder.call(method, (), {})

    def _traced(self, value: Any) -> Any:
        if self.recorder.forbids_complex and isinstance(value, TracedArray) and value.parts[1:]:
            raise unsupported(
                "a warning filter asks for NumPy's ComplexWarning, which compiled code lacks.",
                "Work on complex arrays outside of the filter.",
            )
        if not self.needer:
            if isinstance(value, Tagged) and self._is_for_canela:
                return value.promoted()
            self.met_tagged |= isinstance(value, Tagged)
            return value
        found = concrete(value, self.needer)
        if isinstance(found, np.ndarray | np.generic):
            ambient.require_same_printing(self.recorder.script)
        return found.copy() if isinstance(found, np.ndarray) else found

    def _callable(self, function: Any) -> Any:
        if type(function) is FunctionType and (is_own(function) or is_rewritten(function.__code__)):
            return function
        return recorded(function)

    def _holder(self, value: Any) -> Any:
        recorder, cls = self.recorder, type(value)
        if issubclass(cls, tuple):
            parts = list(tuple.__iter__(value))
            exposed = [self(part) for part in parts]
            return value if _same(exposed, parts) else tuple.__new__(cls, exposed)
        if container_base(cls) is not None:
            return self._container(value)
        if cls is SimpleNamespace or (self.records and dataclasses.is_dataclass(cls)):
            return self._record(value)
        if recorder.source(value) is not None:
            self._outside(value)
        elif issubclass(cls, BaseException) and self.needer:
            value.args = self(value.args)
        elif cls is GeneratorType or (is_fixed(cls) and isinstance(value, Iterator)):
            self.met_user_object = True
            return map(self, value)
        elif cls in _VIEWS:
            parts = list(value)
            exposed = [self(part) for part in parts]
            return value if _same(exposed, parts) else exposed
        self.met_user_object |= not is_fixed(cls)
        return value

    def _container(self, value: Any) -> Any:
        whole = shadows.contents(self.recorder, value)
        self.met_user_object |= not is_fixed(type(value))
        if isinstance(whole, set):
            return whole
        keyed = container_base(type(value)) in shadows.MAPPINGS
        parts = list(whole.values() if keyed else whole)
        exposed = [self(part) for part in parts]
        if whole is value and _same(exposed, parts):
            return value
        if keyed:
            kind = OrderedDict if isinstance(whole, OrderedDict) else dict
            copy: Any = kind(zip(whole, exposed, strict=True))
        else:
            copy = deque(exposed, whole.maxlen) if isinstance(whole, deque) else exposed
        self.recorder.originals[id(copy)] = copy, value
        return copy

    def _record(self, value: Any) -> Any:
        parts = attributes.state(self.recorder, value)
        exposed = {name: self(part) for name, part in parts.items()}
        if self.recorder.source(value) is None and _same(exposed.values(), parts.values()):
            return value
        copy = attributes.blank(type(value))
        for name, part in exposed.items():
            object.__setattr__(copy, name, part)
        self.recorder.originals[id(copy)] = copy, value
        return copy

    def _outside(self, value: Any) -> None:
        cls, source = type(value), self.recorder.sources[id(value)]
        native = [base for base in cls.__mro__[:-1] if is_fixed(base) and home(base) != "typing"]
        if self.records:
            # Canela's functions pass on, untouched, whatever they cannot take for numbers.
            native = [base for base in native if any(hasattr(base, name) for name in _NUMERIC)]
        else:
            self.recorder.pin(value)  # Native code may compare or hash it.
        if native or "__array_interface__" in getattr(value, "__dict__", ()):
            raise unsupported(
                f"`{source.name}` is a {name_of(type(value))} from outside the function, "
                "whose contents Canela cannot watch for changes.",
                foreign.CURE
                if foreign.converter(value, source.name)
                else "Use it before the call, and pass in the result.",
            )


def _same(new: Any, old: Any) -> bool:
    return all(a is b for a, b in zip(new, old, strict=True))


def recorded(function: Callable[..., Any]) -> Callable[..., Any]:
    """A stand-in for a user's callable that records what it reads whenever it runs in a trace.

    Canela's own functions are not rewritten, so one that takes a callable calls it through this.
    It can be made inside a trace or outside, and outside a trace it just calls `function`.
    """

    def run(*args: Any, **kwargs: Any) -> Any:
        if (recorder := recording()) is None:
            return function(*args, **kwargs)
        args = tuple(recorder.received(each) for each in args)
        kwargs = {name: recorder.received(each) for name, each in kwargs.items()}
        result = recorder.call(adopt(recorder, function), args, kwargs)
        return Exposure(recorder, records=True)(result)

    named = isinstance(function, FunctionType | MethodType | Transparent)
    return update_wrapper(run, function, updated=()) if named else run


def adopt(recorder: Recorder, value: Any) -> Any:
    """Something that reached the trace through Canela's own code, and may be from outside."""
    value = recorder.received(value)
    if type(value) is MethodType:
        return MethodType(adopt(recorder, value.__func__), adopt(recorder, value.__self__))
    if recorder.source(value) or id(value) in recorder.made or is_traced(value):
        return value
    if type(value) is FunctionType and (is_rewritten(value.__code__) or is_own(value)):
        return value
    return attributes.constant(recorder, value, name_of(value))


def as_key(recorder: Recorder, key: Any) -> Any:
    """A dict key or set member, on whose value the trace now depends."""
    if type(key) in ATOMS:
        return key
    if isinstance(key, TracedArray) and not isinstance(key, TracedScalar):
        raise TypeError("unhashable type: 'numpy.ndarray'")
    if type(key) is tuple:
        return tuple(as_key(recorder, part) for part in key)
    if (source := recorder.source(key)) is not None:
        recorder.pin(key, source.name)
    return concrete(key, "a dict key")


def run_pure(
    recorder: Recorder,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    concretely: bool = True,
) -> Any:
    """Calls a native function whose result depends on its arguments alone."""
    if function is Decimal:
        ambient.require_same_decimals(recorder.script)
    if not kwargs and all(type(each) in ATOMS for each in args):
        return recorder.received(function(*args, **kwargs))
    expose = Exposure(recorder, f"`{name_of(function)}`" if concretely else "")
    args, kwargs = expose(args), {name: expose(value) for name, value in kwargs.items()}
    return recorder.received(watched(recorder, function, args, kwargs, expose.met_user_object))


def watched(
    recorder: Recorder,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    needed: bool,
) -> Any:
    """Calls `function`, and refuses if it runs a method of the user's that was not rewritten."""
    previous = sys.getprofile()
    if not needed or not (previous is None or callable(previous)):
        return function(*args, **kwargs)
    collector = None

    def follow(phase: str, _: Any) -> None:
        """A collection runs the finalisers of unrelated objects, on whichever thread starts it."""
        nonlocal collector
        collector = threading.get_ident() if phase == "start" else None

    def watch(frame: FrameType, event: str, _: Any) -> None:
        code = frame.f_code
        if event != "call" or collector == threading.get_ident():
            return
        if code.co_name in _HARMLESS or is_rewritten(code):
            return
        if code.co_name.startswith("__") and _could_read_outside(recorder, frame):
            refusal = unsupported(
                f"`{name_of(function)}` calls {code.co_qualname} where Canela cannot see what it "
                "reads.",
                "Call that method yourself, and pass on its result.",
            )
            recorder.refuse(refusal)
            raise refusal

    gc.callbacks.append(follow)
    sys.setprofile(watch)
    try:
        return function(*args, **kwargs)
    finally:
        sys.setprofile(previous)
        gc.callbacks.remove(follow)


def _could_read_outside(recorder: Recorder, frame: FrameType) -> bool:
    if not is_library(str(frame.f_globals.get("__name__"))):
        return True
    receiver = frame.f_locals.get("self") if frame.f_code.co_argcount else None
    return recorder.source(receiver) is not None and not is_stateless(receiver)
