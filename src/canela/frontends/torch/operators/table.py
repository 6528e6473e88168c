"""The table of operators, and what they share.

An operator is a function of its schema's arguments, in which a tensor is a node and a symbolic int
is a size. Of the keyword-only arguments it is given those that it names, and likewise `call` and
`seed`. PyTorch has checked the shapes already. The results are cast to the types that it traced.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np
import torch
from torch import fx
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes

from canela.frontends.torch.symbols import Symbols
from canela.frontends.torch.tensors import ELEMENT_TYPES
from canela.graph import builder, ops
from canela.graph.autodiff import gradients
from canela.graph.nodes import Node
from canela.types import dtypes
from canela.types.dtypes import DType
from canela.types.sizes import Shape, Size, Symbolic

Scalar: TypeAlias = Node | Symbolic | float
"""A number, or a tensor in its place."""
_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True, slots=True)
class Call:
    """What PyTorch traced of one use of an operator."""

    node: fx.Node
    values: Mapping[fx.Node, Any]
    symbols: Symbols

    @property
    def _result(self) -> torch.Tensor:
        traced = self.node.meta["val"]
        return traced[0] if isinstance(traced, tuple | list) else traced

    @property
    def dtype(self) -> DType:
        """Of the first result."""
        return ELEMENT_TYPES[self._result.dtype]

    @property
    def shape(self) -> Shape:
        return self.sizes(self._result.shape)

    @property
    def promoted(self) -> DType:
        """The type in which the first two arguments meet."""
        fakes = fx.map_arg(self.node.args[:2], lambda node: node.meta["val"])
        kind = ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT
        return ELEMENT_TYPES[elementwise_dtypes(*fakes, type_promotion_kind=kind)[1]]

    def sizes(self, traced: Sequence[int | torch.SymInt]) -> Shape:
        return tuple(n if isinstance(n, int) else self.symbols.size(n.node.expr) for n in traced)


@dataclass(frozen=True, slots=True)
class Operator:
    build: Callable[..., Any]
    keywords: frozenset[str]


OPERATORS: dict[str, Operator] = {}
"""By "name" for all overloads, or "name.overload"; the namespace comes first unless it is aten."""


def operator(*names: str) -> Callable[[_Function], _Function]:
    def register(build: _Function) -> _Function:
        entry = Operator(build, frozenset(inspect.signature(build).parameters))
        OPERATORS.update(dict.fromkeys(names, entry))
        return build

    return register


def pointwise(*names: str) -> Callable[[_Function], _Function]:
    """Registers an operator whose positional arguments all take its result's type, widened."""

    def register(build: _Function) -> _Function:
        def promoting(*operands: Scalar | None, call: Call, **options: Any) -> Any:
            return build(*(x if x is None else promote(x, call.dtype) for x in operands), **options)

        entry = Operator(promoting, frozenset([*inspect.signature(build).parameters, "call"]))
        OPERATORS.update(dict.fromkeys(names, entry))
        return build

    return register


def as_node(value: Scalar, dtype: DType | None = None) -> Node:
    if isinstance(value, Node | Symbolic):
        node = value if isinstance(value, Node) else ops.size_value(value)
        return ops.cast(node, dtype or node.dtype)
    with np.errstate(all="ignore"):
        return ops.constant(value if dtype is None else np.asarray(value).astype(dtype))


def promote(value: Scalar, dtype: DType) -> Node:
    """In the type that `dtype` is computed in. A lone number is not rounded to a half type."""
    if isinstance(value, Node) and value.ndim:
        value = ops.cast(value, dtype)
    return as_node(value, dtypes.computed_in(dtype))


def axis_of(dim: int, x: Node) -> int:
    return dim % max(x.ndim, 1)


def axes_of(dims: Sequence[int] | int | None, x: Node) -> list[int]:
    """None or no axes mean all. A 0-d tensor has none, though it takes 0 and -1."""
    dims = [dims] if isinstance(dims, int) else dims
    return sorted({dim % x.ndim for dim in dims}) if dims and x.ndim else list(range(x.ndim))


def at_least_1d(x: Node) -> Node:
    return x if x.ndim else ops.reshape(x, (1,))


def per_axis(values: Sequence[Size], rank: int) -> list[int]:
    """One value may stand for all the axes."""
    return [builder.specialise(value) for value in values] * (rank // len(values))


def gradient_of(forward: Callable[..., Node]) -> Callable[..., Node]:
    """The operator that takes a result's gradient, and then the arguments of `forward`."""
    return lambda gradient, x, *rest: gradients(lambda x: forward(x, *rest), [x], gradient)[0]
