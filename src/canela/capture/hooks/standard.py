"""Python's own functions that reach inside their arguments, restated over recorded operations."""

import builtins
import collections
import copy
import dataclasses
import functools
import importlib
import itertools
import math
import operator
from collections.abc import Callable
from types import CellType, MappingProxyType
from typing import Any

from canela.arrays.registry import substitute
from canela.arrays.values.context import unsupported
from canela.arrays.values.numbers import derive, is_derivable
from canela.arrays.values.traced import is_traced
from canela.capture.hooks import (
    attributes,
    copying,
    exposure,
    identity,
    items,
    messages,
    operators,
    overlap,
    scopes,
    settings,
    stand_ins,
    texts,
    warning_filters,
)
from canela.capture.hooks.own import call_own
from canela.capture.kinds import ABSENT, running_frame
from canela.capture.recorder import Recorder

GETTERS = (operator.attrgetter, operator.itemgetter, operator.methodcaller)
Handler = Callable[..., Any]


def _bound(recorder: Recorder, function: Any) -> Any:
    if function is None:
        return None
    return lambda *args: recorder.call(function, args, {})


def _walking(function: Any, roles: str) -> Handler:
    """For a function that passes items on untouched. `roles` has a letter for each argument, the
    last of which repeats: `i` an iterable, `f` a callable, `p` a predicate, `.` anything else."""

    def run(recorder: Recorder, /, *args: Any, **kwargs: Any) -> Any:
        prepared = [
            _ROLES[roles[min(i, len(roles) - 1)]](recorder, each) for i, each in enumerate(args)
        ]
        options = {
            word: _ROLES[_KEYWORD_ROLES.get(word, ".")](recorder, each)
            for word, each in kwargs.items()
        }
        return function(*prepared, **options)

    return run


def _predicate(recorder: Recorder, function: Any) -> Any:
    test = _bound(recorder, function) or (lambda item: item)
    return lambda item: operators.truth(recorder, test(item))


def _members(recorder: Recorder, value: Any) -> Any:
    return [exposure.as_key(recorder, each) for each in items.iterable(recorder, value)]


_ROLES: dict[str, Callable[[Recorder, Any], Any]] = {
    "i": lambda recorder, value: items.iterable(recorder, value),
    "k": _members,
    "f": _bound,
    "p": _predicate,
    ".": lambda recorder, value: value,
}
_KEYWORD_ROLES = {"iterable": "i", "func": "f", "key": "f"}


def _dict(kind: Any) -> Handler:
    def run(recorder: Recorder, /, *args: Any, **kwargs: Any) -> Any:
        made = kind()
        items.call_method(recorder, made, "__init__", args, kwargs)
        return made

    return run


def _proxy(recorder: Recorder, mapping: Any) -> Any:
    if recorder.source(mapping) is not None or type(mapping) not in (dict, collections.OrderedDict):
        raise unsupported("This makes a view of a mapping from outside.", "Make it outside too.")
    return MappingProxyType(mapping)


def _iter(recorder: Recorder, value: Any, *sentinel: Any) -> Any:
    if sentinel:
        return iter(_bound(recorder, value), *sentinel)
    if method := attributes.special(recorder, value, "__iter__"):
        return recorder.call(method, (), {})
    return iter(items.iterable(recorder, value))


def _next(recorder: Recorder, iterator: Any, *default: Any) -> Any:
    method = attributes.special(recorder, iterator, "__next__")
    if method is None:
        return next(items.iterable(recorder, iterator), *default)
    try:
        return recorder.call(method, (), {})
    except StopIteration:
        if not default:
            raise
        return default[0]


def _reversed(recorder: Recorder, value: Any) -> Any:
    if method := attributes.special(recorder, value, "__reversed__"):
        return recorder.call(method, (), {})
    if attributes.special(recorder, value, "__getitem__"):
        positions = reversed(range(operators.length(recorder, value)))
        return (items.load(recorder, value, i) for i in positions)
    return reversed(items.iterable(recorder, value))


def _folding(function: Any, identity: int) -> Handler:
    def run(recorder: Recorder, values: Any, /, start: Any = identity) -> Any:
        listed = list(items.iterable(recorder, values))
        if function is operator.add and is_derivable(start, *listed):
            return derive(_sum, start, *listed)
        return functools.reduce(
            lambda total, each: operators.binary(recorder, total, each, function), listed, start
        )

    return run


def _sum(start: Any, *values: Any) -> Any:
    # Python compensates a sum of floats, so it is not a chain of additions.
    return sum(values, start)


def _count(recorder: Recorder, counts: Any, values: Any) -> None:
    for each in items.iterable(recorder, values):
        so_far = items.call_method(recorder, counts, "get", (each, 0), {})
        items.store(recorder, so_far + 1, counts, each)


def _extreme(function: Any) -> Handler:
    def run(recorder: Recorder, /, *args: Any, key: Any = None, **kwargs: Any) -> Any:
        values = list(items.iterable(recorder, args[0]) if len(args) == 1 else args)
        if key is None and any(map(is_traced, values)) and (replacement := substitute(function)):
            return call_own(recorder, replacement, (values,), kwargs, function)
        return function(values, key=operators.sort_key(recorder, key), **kwargs)

    return run


def _sorted(recorder: Recorder, values: Any, /, key: Any = None, reverse: Any = False) -> Any:
    order = operators.sort_key(recorder, key)
    return sorted(items.iterable(recorder, values), key=order, reverse=reverse)


def _quantifier(function: Any) -> Handler:
    return lambda recorder, values: function(
        operators.truth(recorder, each) for each in items.iterable(recorder, values)
    )


def _converting(function: Any, *methods: str) -> Handler:
    """For a function that defers to a special method of its first argument."""

    def run(recorder: Recorder, /, *args: Any, **kwargs: Any) -> Any:
        for name in methods if args else ():
            if method := attributes.special(recorder, args[0], name):
                return recorder.call(method, args[1:], kwargs)
        is_text = function in (str, repr) and len(args) == 1 and not kwargs
        if is_text and (text := texts.later(recorder, function, *args)) is not None:
            return text
        if (replacement := substitute(function)) is not None:
            return call_own(recorder, replacement, args, kwargs, function)
        if function in (round, divmod) and any(map(is_traced, args)):
            return call_own(recorder, function, args, kwargs)
        return exposure.run_pure(recorder, function, args, kwargs)

    return run


def _getattr(recorder: Recorder, owner: Any, name: str, default: Any = ABSENT, /) -> Any:
    if default is ABSENT:
        return attributes.load(recorder, owner, name)
    found = attributes.find(recorder, owner, name)
    return default if found is ABSENT else found


def _super(recorder: Recorder, *args: Any) -> Any:
    if args:
        return super(*args)
    frame = running_frame()
    if not frame.f_code.co_argcount or "__class__" not in frame.f_code.co_freevars:
        raise RuntimeError("super(): no arguments")
    first = frame.f_locals[frame.f_code.co_varnames[0]]
    return super(
        frame.f_locals["__class__"], first.cell_contents if type(first) is CellType else first
    )


def _type(recorder: Recorder, *args: Any, **kwargs: Any) -> Any:
    if len(args) == 1:
        return stand_ins.type_of(recorder, *args)
    name, bases, body = args
    return _made(recorder, type(name, bases, dict(items.mapping(recorder, body)), **kwargs))


def _made(recorder: Recorder, value: Any) -> Any:
    recorder.made[id(value)] = value
    return value


def _dataclass(recorder: Recorder, cls: Any = None, /, **options: Any) -> Any:
    if cls is None:
        return _made(recorder, functools.partial(dataclasses.dataclass, **options))
    if id(cls) not in recorder.made:
        raise unsupported("This changes a class from outside the function.", "Do it outside.")
    return _made(recorder, dataclasses.dataclass(cls, **options))


def _vars(recorder: Recorder, owner: Any) -> Any:
    return attributes.load(recorder, owner, "__dict__")


def _globals(recorder: Recorder) -> Any:
    return recorder.pin(running_frame().f_globals, "globals()").value


def _id(recorder: Recorder, value: Any) -> int:
    if recorder.source(value) is not None:
        recorder.pin(value)
    return id(value)


def call_getter(recorder: Recorder, getter: Any, value: Any) -> Any:
    """A call of an `attrgetter`, `itemgetter` or `methodcaller`."""
    if recorder.source(getter) is not None:
        recorder.pin(getter)
    maker, parts = getter.__reduce__()
    if type(getter) is operator.methodcaller:
        name, *args = itertools.chain(getattr(maker, "args", ()), parts)
        method = attributes.load(recorder, value, name)
        return recorder.call(method, tuple(args), getattr(maker, "keywords", {}))
    if type(getter) is operator.itemgetter:
        found = [items.load(recorder, value, key) for key in parts]
    else:
        step = functools.partial(attributes.load, recorder)
        found = [functools.reduce(step, path.split("."), value) for path in parts]
    return found[0] if len(found) == 1 else tuple(found)


def _applying(handler: Handler, *fixed: Any) -> Handler:
    return lambda recorder, *args: handler(recorder, *args, *fixed)


_WALKERS: dict[str, list[Any]] = {
    "i": [list, tuple, zip, itertools.chain, itertools.product, itertools.zip_longest],
    "i.": [
        *(enumerate, collections.deque, itertools.islice, itertools.cycle, itertools.tee),
        *(itertools.combinations, itertools.combinations_with_replacement),
        *(itertools.permutations, itertools.pairwise),
    ],
    "k": [set, frozenset],
    "f": [functools.cmp_to_key],
    "fi": [map],
    "fi.": [functools.reduce],
    "if": [itertools.groupby],
    "pi": [filter, itertools.filterfalse, itertools.takewhile, itertools.dropwhile],
    ".": [itertools.count, itertools.repeat, *GETTERS],
}


@functools.cache
def handlers() -> dict[Any, Handler]:
    return {
        **{each: _walking(each, roles) for roles, group in _WALKERS.items() for each in group},
        **{kind: _dict(kind) for kind in (dict, collections.OrderedDict, collections.defaultdict)},
        **{each: _applying(operators.binary, each) for each in operators.BINARY.values()},
        **{
            each: _applying(operators.unary, each)
            for each in (operator.neg, operator.pos, operator.invert, operator.abs, abs)
        },
        itertools.starmap: lambda recorder, function, rows: (
            recorder.call(function, tuple(items.iterable(recorder, row)), {})
            for row in items.iterable(recorder, rows)
        ),
        itertools.accumulate: lambda recorder, values, func=None, initial=None: (
            itertools.accumulate(
                items.iterable(recorder, values),
                _bound(recorder, func or operator.add),
                initial=initial,
            )
        ),
        operator.call: lambda recorder, function, /, *args, **kwargs: recorder.call(
            function, args, kwargs
        ),
        operator.getitem: items.load,
        operator.setitem: lambda recorder, where, key, value: items.store(
            recorder, value, where, key
        ),
        operator.contains: lambda recorder, where, member: items.contains(recorder, member, where),
        operator.is_: identity.identical,
        operator.is_not: _applying(identity.identical, True),
        operator.not_: lambda recorder, value: not operators.truth(recorder, value),
        operator.truth: operators.truth,
        operator.index: operators.index,
        bool: lambda recorder, value=False: (
            _converting(bool)(recorder, value)
            if is_traced(value)
            else operators.truth(recorder, value)
        ),
        int: _converting(int, "__int__", "__index__"),
        float: _converting(float, "__float__"),
        complex: _converting(complex, "__complex__"),
        round: _converting(round, "__round__"),
        divmod: _converting(divmod, "__divmod__"),
        hash: _converting(hash, "__hash__"),
        repr: _converting(repr, "__repr__"),
        str: _converting(str, "__str__", "__repr__"),
        format: lambda recorder, value, spec="": operators.formatted(recorder, value, spec, None),
        pow: lambda recorder, base, exp, mod=None: (
            operators.binary(recorder, base, exp, operator.pow)
            if mod is None
            else exposure.run_pure(recorder, pow, (base, exp, mod), {})
        ),
        len: operators.length,
        iter: _iter,
        next: _next,
        reversed: _reversed,
        sorted: _sorted,
        sum: _folding(operator.add, 0),
        math.prod: _folding(operator.mul, 1),
        min: _extreme(min),
        max: _extreme(max),
        any: _quantifier(any),
        all: _quantifier(all),
        getattr: _getattr,
        hasattr: attributes.has,
        setattr: attributes.store,
        delattr: _applying(attributes.store, ABSENT),
        isinstance: identity.is_instance,
        type: _type,
        super: _super,
        vars: _vars,
        globals: _globals,
        id: _id,
        **messages.HANDLERS,
        **overlap.HANDLERS,
        **settings.HANDLERS,
        **warning_filters.HANDLERS,
        MappingProxyType: _proxy,
        importlib.import_module: scopes.import_by_name,
        collections._count_elements: _count,  # type: ignore[attr-defined]
        copy.copy: copying.duplicate,
        copy.deepcopy: lambda recorder, value, memo=None: copying.duplicate(
            recorder, value, memo or {}
        ),
        dataclasses.dataclass: _dataclass,
        builtins.__build_class__: lambda recorder, *args, **kwargs: _made(
            recorder, exposure.watched(recorder, builtins.__build_class__, args, kwargs, True)
        ),
    }
