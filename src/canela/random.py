"""Random arrays that are a pure function of a seed, so they fuse and need no state.

A seed is an int of up to 64 bits, or an integer array with one element. The same seed gives the
same bits on every target and thread count. The other parameters broadcast to `shape`.
"""

from typing import Any

import numpy as np

from canela.arrays.values.array import fresh
from canela.arrays.values.operands import as_traced, checked_dtype, is_weak, parts_as, to_shape
from canela.arrays.values.traced import is_traced
from canela.frontends.numpy.jit import eager
from canela.graph import ops
from canela.graph.library import randomness
from canela.graph.nodes import Node
from canela.types import dtypes
from canela.types.dtypes import DType
from canela.types.sizes import Shape

__all__ = ["integers", "normal", "uniform"]


def normal(seed: Any, shape: Any, mean: Any = 0, std: Any = 1, dtype: Any = np.float64) -> Any:
    """Normally distributed floats."""
    return _normal(_as_value(seed), shape, mean, std, dtype)


def uniform(seed: Any, shape: Any, low: Any = 0, high: Any = 1, dtype: Any = np.float64) -> Any:
    """Floats from `low` up to, but never reaching, `high`."""
    return _uniform(_as_value(seed), shape, low, high, dtype)


def integers(seed: Any, shape: Any, low: Any, high: Any, dtype: Any = np.int64) -> Any:
    """Integers from `low` to `high - 1`, each equally likely."""
    return _integers(_as_value(seed), shape, low, high, dtype)


def _as_value(seed: Any) -> Any:
    """An int becomes a NumPy scalar, on whose value no program is specialised."""
    if type(seed) is not int:
        return seed
    if not -(2**63) <= seed < 2**64:
        raise ValueError(f"a seed has at most 64 bits, but {seed} has more")
    return np.uint64(seed % 2**64)


def _request(
    seed: Any, shape: Any, dtype: Any, allowed: tuple[DType, ...]
) -> tuple[Node, Shape, DType]:
    if seed is None or not dtypes.is_integer((key := as_traced(seed).node).dtype):
        raise TypeError("a seed is an int, or an integer array with one element")
    ops.require_same(key.size, 1, "a seed has one element, not {}")
    sizes = to_shape(shape)
    for size in sizes:
        ops.require_at_least(size, 0, "negative dimensions are not allowed")
    if (wanted := checked_dtype(dtype)) not in allowed:
        raise TypeError(f"dtype must be one of {', '.join(map(str, allowed))}, not {wanted}")
    return ops.reshape(key, ()), sizes, wanted


def _operand(value: Any) -> Any:
    return value if is_weak(value) else as_traced(value)


def _refuse(condition: Any, message: str) -> None:
    """Raise ValueError if any of `condition` holds: now if that is known, else when run."""
    if is_traced(condition):
        ops.check(~ops.reduce("maximum", condition.node), ValueError, message.format)
    elif condition:
        raise ValueError(message)


def _spread(value: Any, shape: Shape, dtype: DType) -> Node:
    return ops.broadcast_to(parts_as(value, dtype)[0], shape)


@eager
def _normal(seed: Any, shape: Any, mean: Any, std: Any, dtype: Any) -> Any:
    key, sizes, wanted = _request(seed, shape, dtype, dtypes.FLOATS)
    _refuse(_operand(std) < 0, "std cannot be negative")
    wide = dtypes.computed_in(wanted)
    scaled = randomness.normal(key, sizes, wide) * _spread(std, sizes, wide)
    return fresh(ops.cast(scaled + _spread(mean, sizes, wide), wanted))


@eager
def _uniform(seed: Any, shape: Any, low: Any, high: Any, dtype: Any) -> Any:
    key, sizes, wanted = _request(seed, shape, dtype, dtypes.FLOATS)
    _refuse(_operand(low) > _operand(high), "low cannot be above high")
    return fresh(randomness.uniform(key, sizes, *(_spread(x, sizes, wanted) for x in (low, high))))


@eager
def _integers(seed: Any, shape: Any, low: Any, high: Any, dtype: Any) -> Any:
    key, sizes, wanted = _request(seed, shape, dtype, dtypes.INTEGERS)
    low, high = _operand(low), _operand(high)
    if any(type(x) is not int and not dtypes.is_integer(as_traced(x).dtype) for x in (low, high)):
        raise TypeError("low and high must be integers")
    least, greatest = dtypes.limits(wanted)
    _refuse(low >= high, "low must be below high")
    _refuse(low < least, f"low is out of bounds for {wanted}")
    _refuse(high - 1 > greatest, f"high is out of bounds for {wanted}")
    first, last = (_spread(x, sizes, wanted) for x in (low, high - 1))
    return fresh(randomness.integers(key, sizes, first, last))
