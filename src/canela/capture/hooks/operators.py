"""Operators, truth, formatting, `with` and `match`, which may all run a user's special methods."""

import operator
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from canela.arrays.registry import substitute
from canela.arrays.values.array import TracedArray
from canela.arrays.values.context import unsupported
from canela.arrays.values.evaluation import concrete
from canela.arrays.values.tagged import Tagged
from canela.capture.hooks import attributes, exposure, foreign, identity, records, shadows, texts
from canela.capture.hooks.own import call_own
from canela.capture.kinds import (
    ABSENT,
    ATOMS,
    container_base,
    is_fixed,
    is_own,
    is_stateless,
    name_of,
)
from canela.capture.recorder import Recorder
from canela.capture.restated import lists
from canela.capture.staging import tables

_ARITHMETIC = {"+": "add", "-": "sub", "*": "mul", "/": "truediv", "//": "floordiv", "%": "mod"}
_ARITHMETIC |= {"**": "pow", "@": "matmul", "<<": "lshift", ">>": "rshift"}
_ARITHMETIC |= {"&": "and", "|": "or", "^": "xor"}
_COMPARISONS = {"<": "lt", "<=": "le", "==": "eq", "!=": "ne", ">=": "ge", ">": "gt"}
_MIRRORED = {"lt": "gt", "le": "ge", "eq": "eq", "ne": "ne", "ge": "le", "gt": "lt"}
_STEMS = _ARITHMETIC | _COMPARISONS | {f"{sign}=": f"i{stem}" for sign, stem in _ARITHMETIC.items()}
BINARY = {sign: getattr(operator, f"__{stem}__") for sign, stem in _STEMS.items()}
_BLIND_MANAGERS = (np.errstate, nullcontext)
_MATCH_SELF = 1 << 22


def binary(recorder: Recorder, left: Any, right: Any, function: Callable[..., Any]) -> Any:
    if type(left) in ATOMS and type(right) in ATOMS:
        return function(left, right)
    stem = function.__name__.rstrip("_")
    if not (is_fixed(type(left)) and is_fixed(type(right))):
        for owner, name, other in _attempts(recorder, left, right, stem):
            if method := attributes.special(recorder, owner, name):
                result = recorder.call(method, (other,), {})
                if result is not NotImplemented:
                    negated = stem == "ne" and name == "__eq__"
                    return not truth(recorder, result) if negated else result
    if stem in ("mod", "imod") and isinstance(left, str | bytes):
        text = texts.later(recorder, function, left, right) if isinstance(left, str) else None
        return exposure.run_pure(recorder, function, (left, right), {}) if text is None else text
    if isinstance(left, TracedArray | Tagged) or isinstance(right, TracedArray | Tagged):
        _require_passive(recorder, left, stem)
        return call_own(recorder, function, (left, right), {})
    if type(left) is type(right) and type(left) in (list, tuple):
        if stem in _MIRRORED and tables.depends_on_data((left, right)):
            return recorder.traced(lists.compare)(left, right, function)
        if stem == "add" and (tables.is_grown(left) or tables.is_grown(right)):
            return recorder.traced(lists.concatenated)(left, right)
    if stem not in _MIRRORED and (_is_collection(left) or type(left) is int or is_own(left)):
        # Joining or repeating containers keeps the items themselves.
        if stem[0] == "i" and hasattr(container_base(type(left)), f"__{stem}__"):
            return recorder.call(
                getattr(container_base(type(left)), f"__{stem}__"), (left, right), {}
            )
        operands = (shadows.contents(recorder, left), shadows.contents(recorder, right))
        if _is_collection(left) or _is_collection(right):
            return recorder.received(function(*operands))
    if stem in ("eq", "ne") and _is_objects(left, "__eq__") and _is_objects(right, "__eq__"):
        return identity.identical(recorder, left, right, stem == "ne")
    return exposure.run_pure(recorder, function, (left, right), {}, concretely=False)


def _require_passive(recorder: Recorder, left: Any, stem: str) -> None:
    """Python asks the left operand first, and another library's array has its own answer."""
    source = recorder.source(left)
    if source and hasattr(type(left), f"__{stem}__") and foreign.converter(left, source.name):
        problem = f"`{source.name}` is a {name_of(type(left))}, whose operators are not NumPy's."
        raise unsupported(problem, foreign.CURE)


def _is_objects(value: Any, method: str) -> bool:
    """Whether the value's class leaves this method as `object` has it."""
    return getattr(type(value), method) is getattr(object, method)


def _is_collection(value: Any) -> bool:
    return isinstance(value, tuple) or container_base(type(value)) is not None


def _attempts(recorder: Recorder, left: Any, right: Any, stem: str) -> list[tuple[Any, str, Any]]:
    """The special methods that Python would try, in order."""
    in_place = [(left, f"__{stem}__", right)] if stem[0] == "i" else []
    stem = stem.removeprefix("i")
    forward = [(left, f"__{stem}__", right)]
    reflected = [(right, f"__{_MIRRORED.get(stem, 'r' + stem)}__", left)]
    if stem == "ne":
        forward.append((left, "__eq__", right))
        reflected.append((right, "__eq__", left))
    if isinstance(left, TracedArray):
        defers = attributes.class_attribute(recorder, type(right), "__array_ufunc__") is None
        defers |= attributes.find(recorder, right, "__array_priority__") is not ABSENT
        return reflected if defers else []
    if type(right) is not type(left) and issubclass(type(right), type(left)):
        name = reflected[0][1]
        if stem in _MIRRORED or getattr(type(right), name, 0) is not getattr(type(left), name, 0):
            return in_place + reflected + forward
    if type(right) is type(left) and stem not in _MIRRORED:
        return in_place + forward
    return in_place + forward + reflected


def unary(recorder: Recorder, value: Any, function: Callable[[Any], Any]) -> Any:
    if method := attributes.special(recorder, value, f"__{function.__name__}__"):
        return recorder.call(method, (), {})
    return exposure.run_pure(recorder, function, (value,), {}, concretely=False)


def index(recorder: Recorder, value: Any) -> int:
    return operator.index(unary(recorder, value, operator.index))


def truth(recorder: Recorder, value: Any) -> bool:
    if type(value) in ATOMS or is_own(value):
        return bool(value)
    if method := attributes.special(recorder, value, "__bool__"):
        return truth(recorder, recorder.call(method, (), {}))
    if not hasattr(type(value), "__bool__") and hasattr(type(value), "__len__"):
        return bool(length(recorder, value) != 0)
    if hasattr(type(value), "__bool__"):
        return exposure.run_pure(recorder, bool, (value,), {})
    return True


def length(recorder: Recorder, value: Any) -> Any:
    if method := attributes.special(recorder, value, "__len__"):
        return recorder.call(method, (), {})
    if (shadow := shadows.shadow_of(recorder, value)) is not None:
        return shadows.size(recorder, shadow)
    if tables.is_grown(value):
        return tables.length(value)
    if records.holds_records(recorder, value):
        return records.length(recorder, value)
    check_inside(recorder, value, "Taking the length of")
    return (substitute(len) or len)(value)


def check_inside(recorder: Recorder, value: Any, action: str) -> None:
    source = recorder.source(value)
    if source is not None and not is_stateless(value) and _is_native_collection(value):
        raise unsupported(
            f"{action} `{source.name}`, a {name_of(type(value))} from outside the function, "
            "cannot be repeated on each call.",
            "Do it before the call, and pass in the result as an array, list or dict.",
        )


def _is_native_collection(value: Any) -> bool:
    protocols = ("__iter__", "__next__", "__len__", "__getitem__", "__setitem__", "__delitem__")
    return any(hasattr(type(value), name) for name in protocols)


def sort_key(recorder: Recorder, key: Any) -> Callable[[Any], Any]:
    """A `key=` under which comparing is recorded, while the items themselves are kept."""
    return lambda item: _Ordered(recorder, item if key is None else recorder.call(key, (item,), {}))


@dataclass(slots=True)
class _Ordered:
    recorder: Recorder
    value: Any

    def __lt__(self, other: "_Ordered") -> bool:
        return truth(self.recorder, binary(self.recorder, self.value, other.value, operator.lt))


def formatted(
    recorder: Recorder, value: Any, specification: str, conversion: Callable[[Any], str] | None
) -> Any:
    if (text := texts.later(recorder, texts.field, value, specification, conversion)) is not None:
        return text
    value = concrete(value, "formatting")
    if conversion is not None:
        value = recorder.call(conversion, (value,), {})
    if method := attributes.special(recorder, value, "__format__"):
        return recorder.call(method, (specification,), {})
    if not specification and _is_objects(value, "__format__"):
        return recorder.call(str, (value,), {})
    return exposure.run_pure(recorder, format, (value, specification), {})


def shown(
    recorder: Recorder, value: Any, specification: str, conversion: Callable[[Any], str] | None
) -> Any:
    """As `formatted`, in the arguments of `print` or a logger."""
    text = texts.later(recorder, texts.field, value, specification, conversion, is_shown=True)
    return formatted(recorder, value, specification, conversion) if text is None else text


class Manager:
    """Stands in a `with` statement for a context manager, whose methods it calls recorded."""

    def __init__(self, recorder: Recorder, manager: Any) -> None:
        self._recorder, self._manager = recorder, manager
        self._has_exited = False
        self._sees_errors = not (isinstance(manager, _BLIND_MANAGERS) or is_own(manager))

    def __enter__(self) -> Any:
        entered = self._call("__enter__", ())
        self._recorder.managers += self._sees_errors
        self._recorder.error_states += isinstance(self._manager, np.errstate)
        return entered

    def __exit__(self, *raised: Any) -> Any:
        self._recorder.managers -= self._sees_errors
        if self._has_exited and isinstance(self._manager, _BLIND_MANAGERS):
            return None  # Each arm of a branch may leave the `with`.
        self._has_exited = True
        self._recorder.error_states -= isinstance(self._manager, np.errstate)
        return self._call("__exit__", raised)

    @property
    def held(self) -> tuple[Any, ...]:
        return (self._manager,)

    def _call(self, name: str, args: tuple[Any, ...]) -> Any:
        recorder, manager = self._recorder, self._manager
        if not hasattr(type(manager), name):
            kind = type(manager).__name__
            raise TypeError(f"{kind!r} object does not support the context manager protocol")
        method = attributes.special(recorder, manager, name) or getattr(manager, name)
        if is_fixed(type(manager)) and recorder.source(manager) is None:
            return method(*args)
        return recorder.call(method, args, {})


def manager_method(recorder: Recorder, manager: Any, name: str) -> Any:
    return getattr(Manager(recorder, manager) if hasattr(Manager, name) else manager, name)


def match_class(
    recorder: Recorder, subject: Any, cls: type, keywords: tuple[str, ...], positional: int
) -> tuple[Any, ...] | None:
    if not identity.is_instance(recorder, subject, cls):
        return None
    names = attributes.find(recorder, cls, "__match_args__") if positional else ()
    itself = (subject,) if names is ABSENT and cls.__flags__ & _MATCH_SELF else ()
    names = () if names is ABSENT else names
    if positional > len(names) + len(itself):
        allowed = len(names) + len(itself)
        raise TypeError(f"{cls.__name__}() accepts {allowed} positional sub-patterns")
    values = [attributes.find(recorder, subject, name) for name in (*names[:positional], *keywords)]
    return None if any(value is ABSENT for value in values) else (*itself, *values)
