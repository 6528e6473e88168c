"""Softmax and the normalisation layers."""

from collections.abc import Sequence

from canela.errors import UnsupportedError
from canela.frontends.onnx.known import axis_of
from canela.frontends.onnx.operators.elementwise import is_map
from canela.frontends.onnx.operators.reductions import reduced
from canela.frontends.onnx.operators.shapes import flatten
from canela.frontends.onnx.operators.table import choice, operator
from canela.frontends.onnx.tensors import element_type
from canela.graph import library, ops
from canela.graph.library.normalisation import widen
from canela.graph.nodes import Cast, Node, Reduce, View
from canela.types import dtypes, sizes
from canela.types.sizes import Size

FOLDING_DOMAIN = "canela"


def _softmax_axes(x: Node, axis: int | None, opset: int) -> Sequence[int]:
    """Before opset 13, the axis and all after it count as one."""
    if opset >= 13:
        return [axis_of(-1 if axis is None else axis, x.ndim)]
    return range(axis_of(1 if axis is None else axis, x.ndim), x.ndim)


@operator("Softmax")
def softmax(x: Node, *, axis: int | None = None, opset: int) -> Node:
    """Half types round after each step, as in the standard's own definition."""
    axes = _softmax_axes(x, axis, opset)
    weights = ops.apply("exp", x - reduced("ReduceMax", x, axes))
    total = ops.reduce("add", weights, axes, keepdims=True)
    return weights / total if x.dtype in dtypes.HALVES else weights * (1.0 / total)


@operator("LogSoftmax")
def log_softmax(x: Node, *, axis: int | None = None, opset: int) -> Node:
    axes, wide = _softmax_axes(x, axis, opset), widen(x)
    shifted = wide - reduced("ReduceMax", wide, axes)
    return ops.cast(shifted - _log_total(shifted, axes), x.dtype)


def _log_total(shifted: Node, axes: Sequence[int]) -> Node:
    """`log(sum(exp(shifted)))`, where the greatest element is 0.

    The 1 that it adds is kept out of the sum, or a confident class's tiny loss would round to 0.
    """
    peak = ops.apply("equal", shifted, 0)
    rest = ops.reduce("add", ops.where(peak, 0, ops.apply("exp", shifted)), axes, keepdims=True)
    peaks = ops.reduce("add", ops.cast(peak, shifted.dtype), axes, keepdims=True)
    return ops.apply("log1p", rest + (peaks - 1))


def _beneath(x: Node) -> Node:
    while isinstance(x.op, View | Cast):
        x = x.operands[0]
    return x


@operator("Log")
def log(x: Node) -> Node:
    """The spelled-out form of LogSoftmax is as accurate as the operator."""
    match _beneath(x):
        case Node(op=Reduce("add", axes), operands=[terms]) if is_map(_beneath(terms), "exp"):
            (shifted,) = _beneath(terms).operands
            if is_map(shifted, "subtract") and shifted.shape == terms.shape:
                # Equal expressions are one node, so building the form again tests for it.
                scores = shifted.operands[0]
                spelled = scores - reduced("ReduceMax", scores, axes)
                if (
                    spelled is shifted
                    and reduced("ReduceSum", ops.apply("exp", spelled), axes) is x
                ):
                    return ops.cast(_log_total(widen(shifted), axes), x.dtype)
    return ops.apply("log", x)


@operator("Hardmax")
def hardmax(x: Node, *, axis: int | None = None, opset: int) -> Node:
    first = _softmax_axes(x, axis, opset)[0]
    rows, along = (x, first) if opset >= 13 else (flatten(x, axis=first), 1)
    if 0 in x.shape:
        return x
    winner = ops.reduce("argmax", rows, [along], keepdims=True)
    hot = ops.apply("equal", ops.iota(rows.shape, along), winner)
    return ops.reshape(ops.cast(hot, x.dtype), x.shape)


@operator("LayerNormalization")
def layer_norm(
    x: Node,
    scale: Node,
    bias: Node | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Node, ...]:
    axes = range(axis_of(axis, x.ndim), x.ndim)
    statistics = (ops.cast(s, element_type(stash_type)) for s in library.moments(x, axes, epsilon))
    return library.layer_norm(x, axes, scale, bias, epsilon), *statistics


@operator("RMSNormalization")
def rms_norm(
    x: Node, scale: Node, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Node:
    wide = widen(x)
    power = library.mean(wide * wide, range(axis_of(axis, x.ndim), x.ndim), keepdims=True)
    return ops.cast(wide * (1.0 / ops.apply("sqrt", power + epsilon)), scale.dtype) * scale


def _per_channel(values: Node, x: Node) -> Node:
    """In the type that `x` is computed in, and shaped to broadcast against it."""
    shape = values.shape + (1,) * (x.ndim - 1 - values.ndim)
    return ops.reshape(ops.cast(values, widen(x).dtype), shape)


@operator("InstanceNormalization")
def instance_norm(x: Node, scale: Node, bias: Node, *, epsilon: float = 1e-5) -> Node:
    scale, bias = _per_channel(scale, x), _per_channel(bias, x)
    return library.layer_norm(x, range(2, x.ndim), scale, bias, epsilon)


@operator("BatchNormalization")
def batch_norm(
    x: Node,
    scale: Node,
    bias: Node,
    mean: Node,
    variance: Node,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
    outputs: int,
) -> tuple[Node, ...]:
    if outputs > 1 and not training_mode:
        raise UnsupportedError("training outputs are supported from opset 14")
    wide, running = widen(x), []
    centre, spread = _per_channel(mean, x), _per_channel(variance, x)
    if training_mode:
        axes = [0, *range(2, x.ndim)]
        centre = library.mean(wide, axes, keepdims=True)
        spread = library.mean((wide - centre) * (wide - centre), axes, keepdims=True)
        running = [
            old * momentum + ops.cast(ops.reshape(new, old.shape), old.dtype) * (1 - momentum)
            for old, new in ((mean, centre), (variance, spread))
        ]
    factor = _per_channel(scale, x) / ops.apply("sqrt", spread + epsilon)
    return ops.cast((wide - centre) * factor + _per_channel(bias, x), x.dtype), *running


@operator(f"{FOLDING_DOMAIN}.NormalisedWeights")
def normalised_weights(
    weights: Node,
    offset: Node | None,
    *statistics: Node,
    axis: int,
    epsilon: float = 1e-5,
    beta: float = 1.0,
) -> tuple[Node, Node]:
    """The weights, with outputs along `axis`, and bias of a product that includes a batch norm."""
    wide = widen(weights)
    scale, bias, mean, variance = (ops.cast(x, wide.dtype) for x in statistics)
    factor = scale / ops.apply("sqrt", variance + epsilon)
    shift = (-mean if offset is None else widen(offset) * beta - mean) * factor + bias
    scaled = wide * ops.expand_dims(factor, [k for k in range(weights.ndim) if k != axis])
    return ops.cast(scaled, weights.dtype), ops.cast(shift, weights.dtype)


@operator("LpNormalization")
def lp_norm(x: Node, *, axis: int = -1, p: int = 2) -> Node:
    wide, squares = widen(x), choice("p", p, {1: False, 2: True})
    terms = wide * wide if squares else ops.apply("absolute", wide)
    total = ops.reduce("add", terms, [axis_of(axis, x.ndim)], keepdims=True)
    norm = ops.apply("sqrt", total) if squares else total
    return ops.cast(ops.where(ops.apply("equal", norm, 0), 0, wide / norm), x.dtype)


@operator("LRN")
def local_response_norm(
    x: Node, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Node:
    wide, shape = widen(x), (*x.shape, size)
    if size < 1:
        raise ValueError(f"the size must be positive, not {size}")
    widths: list[tuple[Size, Size]] = [(0, 0)] * x.ndim
    widths[1] = ((size - 1) // 2, size // 2)
    batch, channel, *space, tap = sizes.axes(shape)
    windows = ops.view(ops.pad(wide * wide, widths), shape, (batch, channel + tap, *space))
    energy = ops.reduce("add", windows, [x.ndim]) * (alpha / size) + bias
    return ops.cast(wide * ops.apply("power", energy, -beta), x.dtype)
