"""Random operators. Each has its own `seed`, which follows from one that is drawn for each call."""

import math

from canela.frontends.torch.operators.table import Call, Scalar, as_node, operator, promote
from canela.graph import ops
from canela.graph.library import randomness
from canela.graph.library.normalisation import widen
from canela.graph.nodes import Node
from canela.types import dtypes
from canela.types.dtypes import BOOL, FLOAT32, FLOAT64, INT64, DType
from canela.types.sizes import Shape, Size


def _fractions(seed: Node, shape: Shape, dtype: DType = FLOAT32) -> Node:
    return randomness.uniform(seed, shape, ops.constant(0, dtype), ops.constant(1, dtype))


@operator("rand", "rand_like")
def fractions(*_: object, call: Call, seed: Node) -> Node:
    return _fractions(seed, call.shape, call.dtype)


@operator("uniform")
def uniform(x: Node, low: Scalar = 0, high: Scalar = 1, *, seed: Node) -> Node:
    return randomness.uniform(seed, x.shape, as_node(low, x.dtype), as_node(high, x.dtype))


@operator("randn", "randn_like")
def standard_normal(*_: object, call: Call, seed: Node) -> Node:
    return randomness.normal(seed, call.shape, dtypes.computed_in(call.dtype))


@operator("normal")
def normal(mean: Scalar = 0, spread: Scalar = 1, *_: object, call: Call, seed: Node) -> Node:
    noise = standard_normal(call=call, seed=seed)
    return noise * promote(spread, call.dtype) + promote(mean, call.dtype)


@operator("normal_functional")
def normal_like(x: Node, mean: Scalar = 0, spread: Scalar = 1, *, call: Call, seed: Node) -> Node:
    return normal(mean, spread, call=call, seed=seed)


def _integers(seed: Node, shape: Shape, *bounds: Scalar) -> Node:
    low, high = (as_node(bound, INT64) for bound in (0, *bounds)[-2:])
    return randomness.integers(seed, shape, low, high - 1)


@operator("randint")
def integers(*operands: Scalar, call: Call, seed: Node) -> Node:
    return _integers(seed, call.shape, *operands[:-1])


@operator("randint_like")
def integers_like(x: Node, *bounds: Scalar, seed: Node) -> Node:
    return _integers(seed, x.shape, *bounds)


@operator("randperm")
def permutation(count: Size, *, seed: Node) -> Node:
    return ops.sort(_fractions(seed, (count,), FLOAT64), 0, positions=True)


@operator("bernoulli")
def bernoulli(x: Node, chance: Scalar | None = None, *, seed: Node) -> Node:
    return _fractions(seed, x.shape, FLOAT64) < as_node(x if chance is None else chance, FLOAT64)


@operator("geometric")
def geometric(x: Node, chance: float, *, seed: Node) -> Node:
    waits = ops.apply("log1p", -_fractions(seed, x.shape, FLOAT64)) / math.log1p(-chance)
    return ops.apply("floor", waits) + 1


@operator("multinomial")
def multinomial(x: Node, count: Size, replacement: bool = False, *, seed: Node) -> Node:
    weights, last = ops.cast(x, FLOAT64), x.ndim - 1
    valid = ops.reduce("minimum", (weights >= 0) & ops.apply("isfinite", weights))
    valid = valid & ops.reduce("minimum", ops.reduce("add", weights, [last]) > 0)
    ops.check(valid, RuntimeError, "invalid multinomial distribution".format)
    if replacement:
        weights = ops.expand_dims(weights, [last])
    shape = (*x.shape[:-1], count, x.shape[-1]) if replacement else x.shape
    # Each class waits for an exponential time whose rate is its weight, and the first ones win.
    waits = -ops.apply("log", _fractions(seed, shape, FLOAT64)) / weights
    if replacement:
        return ops.reduce("argmin", waits, [x.ndim])
    return ops.slice_axis(ops.sort(waits, last, positions=True), last, 0, count)


@operator("native_dropout")
def dropout(x: Node, share: float, training: bool | None, *, seed: Node) -> tuple[Node, Node]:
    if training is False:
        return x, ops.full(x.shape, True, BOOL)
    kept = _fractions(seed, x.shape) >= share
    return masked(x, kept, 1 / (1 - share) if share < 1 else 0), kept


@operator("native_dropout_backward")
def masked(x: Node, kept: Node, scale: float) -> Node:
    return widen(x) * (ops.cast(kept, widen(x).dtype) * scale)
