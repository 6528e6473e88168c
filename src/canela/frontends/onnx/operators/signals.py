"""Fourier transforms and the mel filter bank. A complex number is a last axis of two."""

from canela.frontends.onnx import known
from canela.frontends.onnx.operators.shapes import pieces
from canela.frontends.onnx.operators.table import operator
from canela.frontends.onnx.tensors import element_type
from canela.graph import builder, ops
from canela.graph.library import fourier as transforms
from canela.graph.library.butterflies import Complex
from canela.graph.library.normalisation import widen
from canela.graph.nodes import Node
from canela.types import sizes
from canela.types.dtypes import FLOAT64
from canela.types.sizes import Size


def _fitted(x: Node, length: Size) -> Node:
    """Cut, or filled with zeros, along the last axis."""
    missing = sizes.maximum(length - x.shape[-1], 0)
    filled = ops.pad(x, [*[(0, 0)] * (x.ndim - 1), (0, missing)])
    return ops.slice_axis(filled, x.ndim - 1, 0, length)


@operator("DFT")
def fourier(
    x: Node,
    dft_length: Node | None = None,
    axis: known.Given | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
    opset: int,
) -> Node:
    default = -2 if opset >= 20 else 1
    along, last = known.axis_of(default if axis is None else known.number(axis), x.ndim), x.ndim - 1
    if along == last or x.shape[-1] not in (1, 2):
        raise ValueError("the last axis must hold a real or a complex number")
    from_half = inverse and onesided
    length = 2 * (x.shape[along] - 1) if from_half else x.shape[along]
    if dft_length is not None:
        (length,) = known.extents(dft_length)
    given = length // 2 + 1 if from_half else length
    parts = [
        _fitted(ops.move_axis(ops.reshape(part, x.shape[:-1]), along, last - 1), given)
        for part in pieces(widen(x), last, [1] * builder.specialise(x.shape[-1]))
    ]
    if from_half:
        parts = [transforms.transform_to_real(Complex.of(*parts), length, 1)]
    else:
        z = (
            transforms.transform_real(parts[0], -1)
            if onesided and not parts[1:]
            else transforms.transform(Complex.of(*parts), 1 if inverse else -1)
        )
        parts = [z.real, z.imaginary]
    kept = [ops.expand_dims(part, [last]) for part in parts]
    result = ops.move_axis(ops.concatenate(kept, last), last - 1, along)
    if inverse:
        result = result / ops.cast(ops.size_value(length), result.dtype)
    elif onesided:
        result = ops.slice_axis(result, along, 0, length // 2 + 1)
    return ops.cast(result, x.dtype)


@operator("STFT")
def short_time_fourier(
    x: Node,
    frame_step: Node,
    window: Node | None = None,
    frame_length: Node | None = None,
    *,
    onesided: int = 1,
) -> Node:
    x = ops.expand_dims(x, [2]) if x.ndim == 2 else x
    step = known.number(frame_step)
    length = window.size if window else known.number(frame_length) if frame_length else x.shape[1]
    ops.require_at_least(sizes.minimum(step, length), 1, "a frame's step or length cannot be {}")
    ops.require_at_least(x.shape[1], length, "a signal of {} is shorter than a frame of {}")
    shape = (x.shape[0], (x.shape[1] - length) // step + 1, length, x.shape[2])
    batch, frame, sample, part = sizes.axes(shape)
    frames = ops.view(x, shape, (batch, frame * step + sample, part))
    if window is not None:
        frames = frames * ops.reshape(window, (length, 1))
    return fourier(frames, axis=2, onesided=onesided, opset=20)


@operator("MelWeightMatrix")
def mel_weights(
    bands: Node, length: Node, rate: Node, lowest: Node, highest: Node, *, output_datatype: int = 1
) -> Node:
    count, points = known.number(bands), known.number(length)
    low, high = (
        ops.apply("log10", ops.cast(hertz, FLOAT64) / 700 + 1) for hertz in (lowest, highest)
    )
    mels = ops.cast(ops.iota((count + 2,), 0), FLOAT64) * ((high - low) / (count + 2)) + low
    hertz = (ops.apply("exp10", mels) - 1) * 700
    edges = ops.apply("floor", hertz * (points + 1) / ops.cast(rate, FLOAT64))
    left, centre, right = (ops.slice_axis(edges, 0, k, count) for k in range(3))
    at = ops.cast(ops.iota((points // 2 + 1, 1), 0), FLOAT64)
    slope = ops.where(at < centre, (at - left) / (centre - left), (right - at) / (right - centre))
    weights = ops.where(ops.apply("equal", at, centre), 1, ops.apply("maximum", slope, 0))
    return ops.cast(weights, element_type(output_datatype))
