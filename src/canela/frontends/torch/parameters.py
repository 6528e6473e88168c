"""The parameters of a graph, from the arguments of a call.

What PyTorch traced as dynamic is symbolic, unless it is 0 or 1. Strides are the arguments' own.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from canela.errors import UnsupportedError
from canela.frontends.torch.symbols import Expression, Symbols
from canela.graph import builder, ops
from canela.graph.nodes import Node
from canela.types import sizes
from canela.types.dtypes import INT64, Array
from canela.types.sizes import Shape, Size, Symbol


def declare(
    traced: Sequence[Any], arguments: Sequence[Any], symbols: Symbols, symbolic: bool
) -> list[Any]:
    """The value of each placeholder, given what PyTorch traced it as."""
    given: dict[Expression, int] = {}
    for fake, argument in zip(traced, arguments, strict=True):
        if torch.is_tensor(fake):
            _require_as_traced(fake, argument)
        pairs = zip(fake.shape, argument.shape, strict=True) if torch.is_tensor(fake) else ()
        for size, value in [(fake, argument), *pairs]:
            if isinstance(size, torch.SymInt):
                given[size.node.expr] = value
    for expression in sorted(given, key=lambda expression: not expression.is_Symbol):
        value = given[expression]
        if symbols.polynomial(expression) is None:
            varies = symbolic and value not in (0, 1)
            low, high = (2, None) if value > 0 else (None, -1)
            symbols.values[expression] = _fresh(value, low, high) if varies else value
    return [
        _parameter(f"input{position}", fake, argument, symbols)
        for position, (fake, argument) in enumerate(zip(traced, arguments, strict=True))
    ]


def _require_as_traced(fake: torch.Tensor, array: Array) -> None:
    """An operator that PyTorch ran may not have given the shape that its tracing foretold."""
    pairs = zip(fake.shape, array.shape, strict=False)
    if fake.ndim != array.ndim or any(isinstance(a, int) and a != b for a, b in pairs):
        raise UnsupportedError(
            f"PyTorch traced a tensor of shape {array.shape} as one of {tuple(fake.shape)}."
        )


def _fresh(value: int, low: int | None, high: int | None = None) -> Symbol:
    hints = builder.current().hints
    symbol = sizes.symbol(f"n{len(hints)}", low, high)
    hints[symbol] = value
    return symbol


def _parameter(name: str, fake: Any, argument: Any, symbols: Symbols) -> Node | Size:
    if isinstance(fake, torch.Tensor):
        shape = tuple(n if isinstance(n, int) else symbols.size(n.node.expr) for n in fake.shape)
        return ops.parameter(name, shape, argument.dtype, _strides(shape, argument))
    if isinstance(fake, int | torch.SymInt) and not isinstance(fake, bool):
        size = fake if isinstance(fake, int) else symbols.size(fake.node.expr)
        own = size if isinstance(size, Symbol) else _fresh(argument, None)
        ops.parameter(name, (), INT64, symbol=own)
        builder.same(own, size)
        return size
    node = ops.parameter(name, (), np.asarray(argument).dtype)
    symbols.learn(fake, node)
    return node


def _strides(shape: Shape, array: Array) -> Shape | None:
    """A stride that spans other axes follows their sizes. Any other is a symbol, if a size is."""
    if array.flags.c_contiguous:
        return None
    actual = [stride // array.itemsize for stride in array.strides]
    if not sizes.symbols_of(*shape):
        return tuple(actual)
    spans: dict[int, Size] = {0: 0, 1: 1}
    strides: list[Size] = [0] * array.ndim
    for axis in sorted(range(array.ndim), key=actual.__getitem__):
        if shape[axis] != 1:
            step = actual[axis]
            strides[axis] = spans[step] if step in spans else _fresh(step, 0)
            spans.setdefault(step * array.shape[axis], strides[axis] * shape[axis])
    return tuple(strides)
