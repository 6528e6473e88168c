"""How values cross between a running program and a Python function that it calls.

While tracing, each value becomes a *recipe*. It says how to make the real value from the call's
memory, which is one ndarray in C order for each node.
"""

from __future__ import annotations

import _ctypes
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from canela.arrays.values import context, layout
from canela.arrays.values.array import TracedArray, TracedScalar
from canela.arrays.values.layout import Order
from canela.arrays.values.numbers import TracedNumber
from canela.arrays.values.script import Formula, fingerprint
from canela.arrays.values.storage import interleaved, type_of
from canela.arrays.values.tagged import Tagged
from canela.arrays.values.text import Text
from canela.graph.nodes import Input, Node
from canela.types.dtypes import INT64, Array, DType

_object_at = vars(_ctypes)["PyObj_FromPtr"]


@dataclass(frozen=True, slots=True)
class Outside:
    """An argument that is an object of the caller's, which may be another one in each call."""

    formula: Formula


@dataclass(frozen=True, slots=True)
class Stored:
    """The array that a piece of the call's memory holds. It is no copy."""

    position: int
    complex_type: DType | None
    axes: Order | None

    @staticmethod
    def at(position: int, dtype: DType, order: Order) -> Stored:
        axes = None if order == layout.c_order(len(order)) else layout.inverse(order)
        return Stored(position, dtype if dtype.kind == "c" else None, axes)

    def __call__(self, memory: Sequence[Array]) -> Array:
        array = memory[self.position]
        if self.complex_type is not None:
            array = array.view(self.complex_type)[..., 0]
        return array if self.axes is None else array.transpose(self.axes)


@dataclass(frozen=True, slots=True)
class _Fixed:
    value: Any = field(compare=False)
    key: object


@dataclass(frozen=True, slots=True)
class _Applied:
    function: Callable[..., Any]
    parts: tuple[Recipe, ...]
    words: tuple[str, ...] = ()
    """So many of the last parts are passed by these names."""


Recipe: TypeAlias = Stored | _Fixed | _Applied


def compiled(recipe: Recipe) -> Callable[[Sequence[Array]], Any]:
    """One expression, as a call in a loop should cost little. No text of the user's is in it."""
    constants: dict[str, Any] = {"__name__": __name__}

    def named(value: Any) -> str:
        constants[name := f"c{len(constants)}"] = value
        return name

    def text(part: Recipe) -> str:
        if isinstance(part, _Fixed):
            return named(part.value)
        if isinstance(part, Stored):
            is_plain = part.complex_type is None and part.axes is None
            return f"memory[{part.position}]" if is_plain else f"{named(part)}(memory)"
        given, count = [*map(text, part.parts)], len(part.parts) - len(part.words)
        options = (f"{named(word)}: {x}" for word, x in zip(part.words, given[count:], strict=True))
        keywords = [f"**{{{', '.join(options)}}}"] if part.words else []
        return f"{named(part.function)}({', '.join(given[:count] + keywords)})"

    function: Callable[[Sequence[Array]], Any] = eval(f"lambda memory: {text(recipe)}", constants)
    return function


def fixed(value: Any) -> Recipe:
    is_plain = isinstance(value, int | float | complex | str | np.generic)
    return _Fixed(value, (type(value), fingerprint(value) if is_plain else id(value)))


def _tuple(cls: type, *items: Any) -> Any:
    return tuple.__new__(cls, items)


def _list(*items: Any) -> list[Any]:
    return list(items)


def _dict(*items: Any) -> dict[Any, Any]:
    return dict(zip(items[::2], items[1::2], strict=True))


def _chosen(position: int, *alternatives: Any) -> Any:
    return alternatives[position]


_OWN_COPY = partial(np.ndarray.copy, order="K")


def integer_input(formula: Formula) -> Node:
    """An int64 that Python computes before each run, such as an address."""
    trace = context.tracing()
    shared: dict[Any, Node] = trace.builder.shared
    if formula not in shared:
        shared[formula] = trace.feed(Input(formula.name), formula, (), INT64)
    return shared[formula]


class Operands:
    """Collects the nodes of a call's arguments."""

    def __init__(self, copies: bool) -> None:
        self.nodes: list[Node] = []
        self._copies = copies

    def recipe(self, value: Any) -> Recipe:
        match value:
            case TracedScalar():
                return _Applied(operator.getitem, (self._stored(value.parts, ()), fixed(())))
            case TracedArray():
                return self._array(value)
            case TracedNumber():
                return _Applied(value.kind, (self._stored(value.parts, ()),))
            case Tagged():
                return self.call(_chosen, (value.position, *value.alternatives), {})
            case Text(function=function, arguments=arguments):
                return self.call(function, arguments, {})
            case Outside(formula):
                address = integer_input(context.tracing().script.apply(id, formula))
                return _Applied(_object_at, (_Applied(int, (self._stored((address,), ()),)),))
            case tuple():
                return self.call(_tuple, (type(value), *value), {})
        if type(value) is list:
            return self.call(_list, value, {})
        if type(value) is dict:
            return self.call(_dict, [x for entry in value.items() for x in entry], {})
        return fixed(value)

    def call(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Recipe:
        return _Applied(function, (*map(self.recipe, (*args, *kwargs.values())),), (*kwargs,))

    def _array(self, x: TracedArray) -> Recipe:
        stored = self._stored(x.ordered(x.order), x.order)
        if x.is_swapped:
            return _Applied(np.ndarray.astype, (stored, fixed(x.declared_dtype)))
        return _Applied(_OWN_COPY, (stored,)) if self._copies else stored

    def _stored(self, parts: tuple[Node, ...], order: Order) -> Recipe:
        self.nodes.append(interleaved(parts))
        return Stored.at(len(self.nodes) - 1, type_of(parts), order)


def leaves(value: Any) -> list[Any]:
    """What nested tuples, lists and dicts hold."""
    if isinstance(value, tuple | list):
        return [leaf for item in value for leaf in leaves(item)]
    return leaves([*value.values()]) if type(value) is dict else [value]


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """The same nesting, with `function` of each leaf."""
    if isinstance(value, tuple):
        return tuple.__new__(type(value), [mapped(function, item) for item in value])
    if isinstance(value, list):
        return [mapped(function, item) for item in value]
    if type(value) is dict:
        return {key: mapped(function, item) for key, item in value.items()}
    return function(value)
