"""ONNX Runtime's attention layers, in which each head has keys of its own."""

from collections.abc import Sequence

from canela.errors import UnsupportedError
from canela.frontends.onnx.operators.linear import matmul
from canela.frontends.onnx.operators.quantised_layers import scaled_product
from canela.frontends.onnx.operators.shapes import pieces
from canela.frontends.onnx.operators.table import operator
from canela.graph import builder, library, ops
from canela.graph.library.normalisation import attention_scores, widen
from canela.graph.nodes import Node
from canela.types import sizes
from canela.types.dtypes import INT64
from canela.types.sizes import Size


def refuse(**features: object) -> None:
    for name, given in features.items():
        if given:
            raise UnsupportedError(f"{name} is not supported")


def into_heads(x: Node, heads: Size) -> Node:
    """[batch, length, heads * depth] to [batch, heads, length, depth]."""
    if isinstance(heads, int) and heads < 1:
        raise ValueError(f"the number of heads must be positive, not {heads}")
    ops.require_same(x.shape[2] % heads, 0, f"the features do not divide into {heads} heads")
    return ops.move_axis(ops.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), 2, 1)


def from_heads(x: Node) -> Node:
    batch, heads, length, depth = x.shape
    return ops.reshape(ops.move_axis(x, 1, 2), (batch, length, heads * depth))


def appended(past: Node | None, new: Node) -> Node:
    """Along the axis before the last. The other sizes are the new part's, which are known best."""
    if past is None:
        return new
    if past.dtype != new.dtype or past.ndim != new.ndim:
        raise ValueError(f"the cache must be {new.dtype} of rank {new.ndim}")
    shape = (*new.shape[:-2], past.shape[-2], new.shape[-1])
    for have, want in zip(past.shape, shape, strict=True):
        ops.require_same(have, want, "the cache has a size of {} where the keys have {}")
    return ops.concatenate([ops.view(past, shape, sizes.axes(shape)), new], new.ndim - 2)


def _visible(mask: Node, batch: Size, keys: Size) -> Node:
    """Broadcasts to [batch, heads, queries, keys]. A vector holds ends, and then any starts."""
    if mask.ndim > 3:
        raise UnsupportedError("a mask of rank 4 is not supported")
    if mask.ndim > 1:
        return ops.expand_dims(mask > 0, range(1, 5 - mask.ndim))
    places, bounds = ops.iota((keys,), 0), ops.reshape(ops.cast(mask, INT64), (mask.size, 1, 1, 1))
    if builder.same(mask.size, batch):
        return places < ops.broadcast_to(bounds, (batch, 1, 1, 1))
    ops.require_same(mask.size, 2 * batch, "a mask of {} lengths needs to have {}, or half as many")
    ends, starts = pieces(bounds, 0, [batch, batch])
    return (places < ends) & (places >= starts)


def _attend(
    q: Node,
    k: Node,
    v: Node,
    mask: Node | None,
    bias: Node | None,
    earlier: Size | None,
    scale: float,
    filtered: float,
) -> tuple[Node, Node]:
    """The result and the scores. If it is causal, `earlier` counts the keys before the queries."""
    ops.require_same(k.shape[2], v.shape[2], "there are {} keys but {} values")
    scores = attention_scores(q, k, bias, False, scale or None)
    if mask is not None:
        zero = ops.constant(0, scores.dtype)
        scores = scores + ops.where(_visible(mask, q.shape[0], k.shape[2]), zero, filtered)
    if earlier is not None:
        pairs = queries, keys = scores.shape[2:]
        last = earlier + sizes.axes(pairs)[0] + sizes.maximum(2 - queries, 0) * keys
        scores = ops.where(ops.iota(pairs, 1) <= ops.formula(pairs, last), scores, float("-inf"))
    result = ops.matmul(library.softmax(scores, [3]), widen(v))
    return ops.cast(from_heads(result), q.dtype), ops.cast(scores, q.dtype)


def _self_attention(
    projected: Node,
    mask: Node | None,
    past: Node | None,
    bias: Node | None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[Size] = (),
    unidirectional: int,
    scale: float,
    mask_filter_value: float,
) -> tuple[Node, ...]:
    widths = qkv_hidden_sizes or [projected.shape[2] // 3] * 3
    ops.require_same(sum(widths, 0), projected.shape[2], "q, k and v take {} of {} features")
    q, k, v = (into_heads(x, num_heads) for x in pieces(projected, 2, widths))
    present, earlier = [], 0 if past is None else past.shape[3]
    if k.shape == v.shape:
        both = appended(past, ops.concatenate([ops.expand_dims(x, [0]) for x in (k, v)], 0))
        present.append(both)
        if past is not None:
            k, v = (ops.reshape(x, both.shape[1:]) for x in pieces(both, 0, [1, 1]))
    elif past is not None:
        raise ValueError("with a cache, keys and values must have one size")
    causal = earlier if unidirectional else None
    return _attend(q, k, v, mask, bias, causal, scale, mask_filter_value)[0], *present


@operator("com.microsoft.Attention")
def attention(
    x: Node,
    weights: Node,
    bias: Node | None = None,
    mask: Node | None = None,
    past: Node | None = None,
    attention_bias: Node | None = None,
    past_length: Node | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
) -> tuple[Node, ...]:
    refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    return _self_attention(
        matmul(x, weights) if bias is None else matmul(x, weights) + bias,
        mask,
        past,
        attention_bias,
        num_heads=num_heads,
        qkv_hidden_sizes=qkv_hidden_sizes,
        unidirectional=unidirectional,
        scale=scale,
        mask_filter_value=mask_filter_value,
    )


@operator("com.microsoft.QAttention")
def quantised_attention(
    x: Node,
    weights: Node,
    bias: Node,
    x_scale: Node,
    weight_scale: Node,
    mask: Node | None = None,
    x_zero: Node | None = None,
    weight_zero: Node | None = None,
    past: Node | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
) -> tuple[Node, ...]:
    refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    return _self_attention(
        scaled_product(x, weights, x_scale, weight_scale, x_zero, weight_zero, bias),
        mask,
        past,
        None,
        num_heads=num_heads,
        unidirectional=unidirectional,
        scale=scale,
        mask_filter_value=mask_filter_value,
    )


def _unstacked(x: Node) -> list[Node]:
    """[batch, length, heads, count, depth] to so many of [batch, length, heads * depth]."""
    parts = pieces(x, 3, [1] * builder.specialise(x.shape[3]))
    return [ops.reshape(part, (*x.shape[:2], x.shape[2] * x.shape[4])) for part in parts]


@operator("com.microsoft.MultiHeadAttention")
def multi_head_attention(
    q: Node,
    k: Node | None = None,
    v: Node | None = None,
    bias: Node | None = None,
    mask: Node | None = None,
    attention_bias: Node | None = None,
    past_keys: Node | None = None,
    past_values: Node | None = None,
    past_sequence_length: Node | None = None,
    cache_indirection: Node | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
) -> tuple[Node, ...]:
    refuse(past_sequence_length=past_sequence_length, cache_indirection=cache_indirection)
    given = _unstacked(q) if k is None else [q, *_unstacked(k)] if v is None else [q, k, v]
    if bias is not None:  # Keys that come in heads have theirs already.
        width = given[0].shape[2]
        offsets = pieces(bias, 0, [width, width, bias.shape[0] - 2 * width])
        given = [x + b if x.ndim == 3 else x for x, b in zip(given, offsets, strict=True)]
    queries, keys, values = (into_heads(x, num_heads) if x.ndim == 3 else x for x in given)
    keys, values = appended(past_keys, keys), appended(past_values, values)
    earlier = (past_keys.shape[2] if past_keys else 0) if unidirectional else None
    result, scores = _attend(
        queries, keys, values, mask, attention_bias, earlier, scale, mask_filter_value
    )
    return result, keys, values, scores
