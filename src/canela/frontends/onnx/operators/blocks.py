"""ONNX Runtime's operators on weights that are quantised in blocks, and packed into bytes."""

import numpy as np

from canela.errors import UnsupportedError
from canela.frontends.onnx.known import axis_of, is_four_bit
from canela.frontends.onnx.operators.linear import matmul
from canela.frontends.onnx.operators.table import choice, operator
from canela.graph import ops
from canela.graph.evaluation import Evaluator
from canela.graph.library import quantisation
from canela.graph.library.normalisation import widen
from canela.graph.library.quantisation import dequantise, in_blocks
from canela.graph.nodes import Node
from canela.types import sizes
from canela.types.dtypes import FLOAT32, INT64, UINT8
from canela.types.sizes import Size

_INT8_ACCURACY = 4
"""The `accuracy_level` at which a model asks for its activations to be quantised."""
_FP4 = [0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4]
_NF4 = [
    -1.0, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.09105004, 0.0,
    0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0,
]  # fmt: skip
"""The levels of QLoRA (Dettmers and others, 2023)."""


def _unpacked(x: Node, bits: int, count: Size | None = None) -> Node:
    """The fields in the bytes of the last axis, lowest first, or the first `count` of them."""
    choice("bits", bits, dict.fromkeys((2, 4, 8)))
    if x.dtype != UINT8:
        raise ValueError(f"packed data is uint8, not {x.dtype}")
    if bits == 4:
        x = quantisation.nibbles(x)
    elif bits == 2:
        shifts = ops.constant([0, 2, 4, 6], UINT8)
        fields = ops.apply("right_shift", ops.expand_dims(x, [x.ndim]), shifts) & 3
        x = ops.reshape(fields, (*x.shape[:-1], 4 * x.shape[-1]))
    if count is None:
        return x
    ops.require_at_least(x.shape[-1], count, "a row holds {} packed values, but needs {}")
    return ops.slice_axis(x, x.ndim - 1, 0, count)


def _require_block(size: int) -> None:
    if size < 16 or size & (size - 1):
        raise ValueError(f"block_size must be a power of two from 16 up, not {size}")


@operator("com.microsoft.MatMulNBits")
def multiply_by_blocks(
    a: Node,
    b: Node,
    scales: Node,
    zeros: Node | None = None,
    groups: Node | None = None,
    bias: Node | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Node:
    if weight_prepacked:
        raise UnsupportedError("its weights were packed for one kind of GPU")
    _require_block(block_size)
    ops.require_same(a.shape[-1], K, "the input has {} features, but K is {}")
    blocks = -(-K // block_size)
    depth, left = blocks * block_size, widen(a)
    codes = _unpacked(ops.reshape(b, (N, depth * bits // 8)), bits)
    scales = ops.reshape(scales, (N, blocks))
    if zeros is None:
        zeros = ops.full((N, blocks), 2 ** (bits - 1), UINT8)
    elif zeros.dtype == UINT8:
        zeros = _unpacked(ops.reshape(zeros, (N, -(-blocks * bits // 8))), bits, blocks)
    zeros = ops.reshape(zeros, (N, blocks))
    if groups is None:
        left = ops.pad(left, [*[(0, 0)] * (a.ndim - 1), (0, depth - K)])
        if accuracy_level == _INT8_ACCURACY and zeros.dtype == UINT8 and bits > 2:
            left = quantisation.rounded_in_blocks(left, block_size)
        scales, zeros = (in_blocks(x, 1, depth, block_size) for x in (scales, zeros))
    else:
        ops.require_at_least(groups.shape[0], K, "g_idx has {} elements, but K is {}")
        places = ops.checked_index(ops.slice_axis(groups, 0, 0, K), blocks, 1, wrap=False)
        scales, zeros = (ops.take(x, places, 1) for x in (scales, zeros))
        codes = ops.slice_axis(codes, 1, 0, K)
    result = matmul(left, ops.transpose(dequantise(codes, scales, zeros), (1, 0)))
    return ops.cast(result if bias is None else result + widen(bias), a.dtype)


@operator("com.microsoft.GatherBlockQuantized")
def gather_from_blocks(
    data: Node,
    indices: Node,
    scales: Node,
    zeros: Node | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Node:
    _require_block(block_size)
    axis, along = axis_of(gather_axis, data.ndim), axis_of(quantize_axis, data.ndim)
    if not is_four_bit(data):
        data = _unpacked(data, bits)
        middle = ops.full(scales.shape, 2 ** (bits - 1), UINT8)
        zeros = middle if zeros is None else _unpacked(zeros, bits, scales.shape[-1])
    size, shape = data.shape[along], list(data.shape)
    shape[along] = sizes.ceil_divide(size, block_size)

    def spread(x: Node) -> Node:
        return in_blocks(ops.broadcast_to(x, tuple(shape)), along, size, block_size)

    table = dequantise(data, spread(scales), zeros and spread(zeros))
    places = ops.indices_along(data.shape, ops.checked_index(indices, data.shape[axis], axis), axis)
    return ops.cast(quantisation.look_up(table, places), scales.dtype)


@operator("com.microsoft.MatMulBnb4")
def multiply_by_levels(
    a: Node,
    b: Node,
    largest: Node,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,
    transB: int = 1,
) -> Node:
    """The levels are not evenly spaced, so these weights are decoded once and for all."""
    _require_block(block_size)
    levels = choice("quant_type", quant_type, {0: [*_FP4, *(-x for x in _FP4)], 1: _NF4})
    pairs = ops.reshape(quantisation.nibbles(ops.reshape(b, (b.size,))), (b.size, 2))
    ops.require_at_least(2 * b.size, N * K, "it holds {} weights, but N and K make {}")
    ops.require_same(largest.size, -(-N * K // block_size), "it has {} scales for {} blocks")
    codes = ops.slice_axis(ops.reshape(ops.flip(pairs, 1), (2 * b.size,)), 0, 0, N * K)
    values = ops.take(ops.constant(np.array(levels, FLOAT32)), ops.cast(codes, INT64), 0)
    scales = in_blocks(widen(ops.reshape(largest, (largest.size,))), 0, N * K, block_size)
    weights = ops.reshape(values * scales, (N, K))
    if (known := Evaluator().value(weights)) is not None:
        weights = ops.constant(known)
    return ops.cast(
        matmul(widen(a), ops.transpose(weights, (1, 0)) if transB else weights), a.dtype
    )
