"""Random operators. Each call of the model draws afresh.

A node with a `seed` gives the same series of results each time that the model is loaded.
"""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count

from canela.errors import UnsupportedError
from canela.frontends.onnx import known
from canela.frontends.onnx.operators.table import OPERATORS, Operator, operator
from canela.frontends.onnx.tensors import TYPE_CODES, element_type
from canela.graph import builder, ops
from canela.graph.library import randomness
from canela.graph.nodes import Node
from canela.types import dtypes
from canela.types.dtypes import BOOL, FLOAT32, FLOAT64, DType
from canela.types.sizes import Shape, Size

_GOLDEN = 0x9E3779B97F4A7C15


class EntropyNeeded(Exception):
    """The model draws random numbers, so its program needs a hidden input."""


@dataclass(frozen=True, slots=True)
class Entropy:
    source: Node | None
    """uint64[1, 2]: a number chosen when the model was loaded, and the call's own number."""
    streams: "count[int]"

    def key(self, seed: float | None) -> Node:
        if self.source is None:
            raise EntropyNeeded
        if builder.current().parent is not None:
            raise UnsupportedError("random numbers in a run-time branch or loop are not supported")
        chosen, call = (ops.view(self.source, (), (0, k)) for k in range(2))
        if seed is None:
            return chosen + call * _GOLDEN + next(self.streams)
        return call * _GOLDEN + int.from_bytes(struct.pack("<d", seed), "little")


def _fractions(key: Node, shape: Shape, dtype: DType = FLOAT32) -> Node:
    return randomness.uniform(key, shape, ops.constant(0, dtype), ops.constant(1, dtype))


@operator("RandomNormal")
def normal(
    *,
    shape: Sequence[Size],
    dtype: int = 1,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
    entropy: Entropy,
) -> Node:
    wide = dtypes.computed_in(element_type(dtype))
    standard = randomness.normal(entropy.key(seed), tuple(known.extents(shape)), wide)
    return ops.cast(standard * scale + mean, element_type(dtype))


@operator("RandomUniform")
def uniform(
    *,
    shape: Sequence[Size],
    dtype: int = 1,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
    entropy: Entropy,
) -> Node:
    bounds = (ops.constant(bound, element_type(dtype)) for bound in (low, high))
    return randomness.uniform(entropy.key(seed), tuple(known.extents(shape)), *bounds)


def _like(draw: Callable[..., Node]) -> Callable[..., Node]:
    def build(x: Node, *, dtype: int = 0, **options: object) -> Node:
        return draw(shape=x.shape, dtype=dtype or TYPE_CODES[x.dtype], **options)

    return build


for _name, _draw in (("RandomNormal", normal), ("RandomUniform", uniform)):
    OPERATORS[f"{_name}Like"] = Operator(_like(_draw), OPERATORS[_name].keywords - {"shape"})


@operator("Bernoulli")
def bernoulli(x: Node, *, dtype: int = 0, seed: float | None = None, entropy: Entropy) -> Node:
    hit = _fractions(entropy.key(seed), x.shape, FLOAT64) < ops.cast(x, FLOAT64)
    return ops.cast(hit, element_type(dtype) if dtype else x.dtype)


@operator("Multinomial")
def multinomial(
    x: Node, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None, entropy: Entropy
) -> Node:
    """The greatest log-probability after Gumbel noise is added."""
    shape = (x.shape[0], *known.extents(sample_size), x.shape[1])
    noise = ops.apply("log", -ops.apply("log", _fractions(entropy.key(seed), shape, FLOAT64)))
    scores = ops.expand_dims(ops.cast(x, FLOAT64), [1]) - noise
    return ops.cast(ops.reduce("argmax", scores, [2]), element_type(dtype))


@operator("Dropout")
def dropout(
    x: Node,
    ratio: known.Given | None = None,
    training_mode: Node | None = None,
    *,
    seed: int | None = None,
    opset: int,
    entropy: Entropy,
) -> tuple[Node, Node]:
    if training_mode is None or not known.number(training_mode):
        return x, ops.full(x.shape, 1, BOOL if opset >= 10 else x.dtype)
    share = 0.5 if ratio is None else float(known.number(ratio))
    if not 0 <= share < 1:
        raise ValueError(f"the ratio {share} is not from 0 to below 1")
    kept = _fractions(entropy.key(seed), x.shape) >= share
    return ops.where(kept, x * (1 / (1 - share)), 0), kept
