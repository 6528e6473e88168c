"""The attention of generated decoders: rotary positions, and groups of heads with one cache."""

from dataclasses import dataclass

from canela.frontends.onnx import known
from canela.frontends.onnx.assumptions import Assumptions
from canela.frontends.onnx.operators.attention import appended, from_heads, into_heads, refuse
from canela.frontends.onnx.operators.shapes import pieces
from canela.frontends.onnx.operators.table import operator
from canela.graph import library, ops
from canela.graph.library.normalisation import attention_scores, peak, widen
from canela.graph.nodes import Node
from canela.types import sizes
from canela.types.dtypes import INT64
from canela.types.sizes import Size


def _rotated(x: Node, positions: Node, cosines: Node, sines: Node, interleaved: int) -> Node:
    """x[batch, heads, length, depth] at positions[batch or 1, length]."""
    rows, half = ops.checked_index(positions, cosines.shape[0], 0, wrap=False), cosines.shape[1]
    ops.require_at_least(x.shape[3], 2 * half, "a head of {} features cannot rotate {}")
    turning, rest = pieces(widen(x), 3, [2 * half, x.shape[3] - 2 * half])
    axis = 4 if interleaved else 3
    pairs = ops.reshape(turning, (*x.shape[:3], *((half, 2) if interleaved else (2, half))))
    cosine, sine = (
        ops.expand_dims(widen(ops.take(t, rows, 0)), [1, axis]) for t in (cosines, sines)
    )
    signs = ops.constant([-1, 1] if interleaved else [[-1], [1]], pairs.dtype)
    turned = pairs * cosine + ops.flip(pairs, axis) * sine * signs
    return ops.cast(ops.concatenate([ops.reshape(turned, turning.shape), rest], 3), x.dtype)


@operator("com.microsoft.RotaryEmbedding")
def rotary_embedding(
    x: Node,
    positions: Node,
    cosines: Node,
    sines: Node,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1.0,
) -> Node:
    """A lone position is that of the first token."""
    if rotary_embedding_dim:
        half = rotary_embedding_dim // 2
        ops.require_at_least(cosines.shape[1], half, "the tables have {} angles, but need {}")
        cosines, sines = (ops.slice_axis(table, 1, 0, half) for table in (cosines, sines))
    heads = x if x.ndim == 4 else into_heads(x, num_heads or x.shape[2] // (2 * cosines.shape[1]))
    if positions.ndim < 2:
        positions = ops.reshape(positions, (1, 1)) + ops.iota((1, heads.shape[2]), 1)
    result = _rotated(heads, positions, cosines, sines, interleaved)
    return result if x.ndim == 4 else from_heads(result)


@dataclass(frozen=True, slots=True)
class _Lengths:
    """Of each sequence of the batch, as int64 [batch or 1, 1]."""

    earlier: Node
    """The tokens that the cache holds."""
    total: Node
    room: Size | None
    """The length of the new cache; None if the new tokens simply follow all of the old one."""


def _lengths(
    last: Node, total: Node, cached: Size, new: Size, assumptions: Assumptions
) -> _Lengths:
    """A padded batch, or a cache with room to spare, needs the slower program."""
    totals = ops.reshape(ops.cast(last, INT64), (last.size, 1)) + 1
    longest, whole = ops.reshape(ops.cast(total, INT64), ()), ops.size_value(cached + new)
    is_uneven = ops.reduce("maximum", ops.apply("not_equal", totals, whole))
    if assumptions.expects_not(is_uneven | ops.apply("not_equal", longest, whole), "padding"):
        return _Lengths(ops.formula((1, 1), cached), ops.formula((1, 1), cached + new), None)
    is_prompt = ops.apply("equal", longest, ops.size_value(new))
    earlier = ops.where(is_prompt, 0, totals - ops.size_value(new))
    is_wrong = (
        (earlier < 0) | (earlier > ops.size_value(cached)) | (totals > longest) | (totals < 1)
    )
    message = "seqlens_k does not fit a cache of {} tokens, {} new ones and a total length of {}"
    details = [ops.size_value(cached), ops.size_value(new), longest]
    ops.check(~ops.reduce("maximum", is_wrong), ValueError, message.format, details)
    (room,) = known.peek(longest) or [ops.bind(ops.apply("maximum", longest, 0))]
    return _Lengths(earlier, totals, sizes.maximum(room, cached))


def _present(past: Node | None, new: Node, lengths: _Lengths) -> Node:
    both = appended(past, new)
    if lengths.room is None:
        return both
    shape = (*new.shape[:2], lengths.room, new.shape[3])
    place = ops.iota((1, 1, lengths.room, 1), 2)
    beyond = place - ops.expand_dims(lengths.earlier, [2, 3])
    source = ops.where(beyond < 0, place, beyond + ops.size_value(both.shape[2] - new.shape[2]))
    moved = ops.take_along_axis(both, ops.broadcast_to(source, shape), 2)
    return ops.where(beyond < ops.size_value(new.shape[2]), moved, 0)


def _weights(scores: Node, sink: Node | None) -> Node:
    """A sink is the score of one more key, whose value is zero."""
    if sink is None:
        return library.softmax(scores, [4])
    greatest = ops.apply("maximum", peak(scores, [4]), sink)
    weights = ops.apply("exp", scores - greatest)
    total = ops.reduce("add", weights, [4], keepdims=True) + ops.apply("exp", sink - greatest)
    return weights * (1.0 / total)


def _in_groups(x: Node, groups: int) -> Node:
    """[batch, heads or 1, ...] to [batch, groups, heads in each, ...]."""
    heads = (1, 1) if x.shape[1] == 1 else (groups, x.shape[1] // groups)
    return ops.reshape(x, (x.shape[0], *heads, *x.shape[2:]))


@operator("com.microsoft.GroupQueryAttention")
def group_query_attention(
    q: Node,
    k: Node | None,
    v: Node | None,
    past_keys: Node | None,
    past_values: Node | None,
    last: Node,
    total: Node,
    cosines: Node | None = None,
    sines: Node | None = None,
    positions: Node | None = None,
    bias: Node | None = None,
    sinks: Node | None = None,
    k_scale: Node | None = None,
    v_scale: Node | None = None,
    q_norm: Node | None = None,
    k_norm: Node | None = None,
    query_seqlens: Node | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = -1,
    causal: int = 1,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    sliding_window_cache: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    assumptions: Assumptions,
) -> tuple[Node, ...]:
    refuse(k_scale=k_scale, v_scale=v_scale, query_seqlens=query_seqlens)
    refuse(q_norm_weight=q_norm, k_norm_weight=k_norm)
    refuse(qk_output=qk_output, sliding_window_cache=sliding_window_cache)
    if kv_num_heads < 1 or num_heads % kv_num_heads:
        raise ValueError(f"{num_heads} heads do not divide into {kv_num_heads} groups")
    if k is None or v is None:
        counts = [num_heads, kv_num_heads, kv_num_heads]
        q, k, v = pieces(into_heads(q, sum(counts)), 1, counts)
    else:
        q, k, v = into_heads(q, num_heads), into_heads(k, kv_num_heads), into_heads(v, kv_num_heads)
    new = q.shape[2]
    lengths = _lengths(last, total, past_keys.shape[2] if past_keys else 0, new, assumptions)
    own = ops.iota((1, new), 1) + lengths.earlier
    if lengths.room is None:
        own = ops.formula(
            (1, new), (past_keys.shape[2] if past_keys else 0) + sizes.axes((1, new))[1]
        )
    if do_rotary:
        if cosines is None or sines is None:
            raise ValueError("do_rotary needs cos_cache and sin_cache")
        q, k = (_rotated(x, positions or own, cosines, sines, rotary_interleaved) for x in (q, k))
    keys, values = _present(past_keys, k, lengths), _present(past_values, v, lengths)

    shared = [ops.expand_dims(x, [2]) for x in (keys, values)]
    scores = attention_scores(_in_groups(q, kv_num_heads), shared[0], None, False, scale or None)
    if softcap > 0:
        scores = ops.apply("tanh", scores * (1 / softcap)) * softcap
    if bias is not None:
        widths: list[tuple[Size, Size]] = [(0, 0)] * 3
        bias = ops.pad(bias, [*widths, (0, sizes.maximum(keys.shape[2] - bias.shape[3], 0))])
        scores = scores + widen(_in_groups(ops.slice_axis(bias, 3, 0, keys.shape[2]), kv_num_heads))
    newest = own if causal else ops.broadcast_to(lengths.total - 1, (lengths.total.shape[0], new))
    if lengths.room is not None:
        newest = ops.apply("minimum", newest, lengths.total - 1)
    age = ops.expand_dims(newest, [1, 2, 4]) - ops.iota((keys.shape[2],), 0)
    visible = (age >= 0) & (age < local_window_size) if local_window_size > 0 else age >= 0
    sink = ops.constant(0, scores.dtype) if smooth_softmax == 1 else None
    if sinks is not None:
        sink = _in_groups(ops.reshape(widen(sinks), (1, num_heads, 1, 1)), kv_num_heads)
    weights = _weights(ops.where(visible, scores, float("-inf")), sink)
    result = ops.reshape(ops.matmul(weights, widen(shared[1])), (*q.shape[:3], v.shape[3]))
    return ops.cast(from_heads(result), v.dtype), keys, values
