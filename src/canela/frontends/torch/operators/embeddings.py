"""Rows of a table, alone or combined in bags."""

from canela.frontends.torch.operators.table import Call, operator
from canela.graph import ops
from canela.graph.library.normalisation import widen
from canela.graph.nodes import Node
from canela.types.dtypes import INT64
from canela.types.sizes import Size

_SUM, _MEAN, _MAX = range(3)


@operator("embedding")
def embedding(table: Node, indices: Node, *_: object) -> Node:
    return ops.take(table, ops.checked_index(indices, table.shape[0], 0, wrap=False), 0)


def _add_rows(count: Size, rows: Node, indices: Node) -> Node:
    blank = ops.full((count, *rows.shape[indices.ndim :]), 0, rows.dtype)
    return ops.scatter(blank, rows, ops.indices_along(blank.shape, indices, 0), "add")


def _column(x: Node) -> Node:
    return ops.expand_dims(x, [x.ndim])


def _is_real(indices: Node, padding: Size) -> Node:
    return ops.apply("not_equal", indices, ops.size_value(padding))


@operator("embedding_dense_backward")
def embedding_gradient(
    gradient: Node, indices: Node, count: Size, padding: Size, by_frequency: bool
) -> Node:
    rows, indices = widen(gradient), ops.cast(indices, INT64)
    if by_frequency:
        uses = _add_rows(count, ops.full(indices.shape, 1, rows.dtype), indices)
        rows = rows / _column(ops.take(uses, indices, 0))
    return _add_rows(count, ops.where(_column(_is_real(indices, padding)), rows, 0), indices)


def _bags(indices: Node, offsets: Node) -> Node:
    """The bag that each index is in."""
    return ops.search(ops.cast(offsets, INT64), ops.iota(indices.shape, 0), "right") - 1


@operator("_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(
    table: Node,
    indices: Node,
    offsets: Node,
    by_frequency: bool = False,
    mode: int = _SUM,
    sparse: bool = False,
    weights: Node | None = None,
    last_offset: bool = False,
    padding: int = -1,
    *,
    call: Call,
) -> list[Node]:
    """The bags and, for the gradient, each one's size and where its maxima came from."""
    indices, bags, count = ops.cast(indices, INT64), _bags(indices, offsets), call.shape[0]
    rows = widen(embedding(table, indices))
    real = _is_real(indices, padding) & (bags < ops.size_value(count))
    members = _add_rows(count, ops.cast(real, INT64), bags)
    results = [ops.full(call.sizes(x.shape), 0, INT64) for x in call.node.meta["val"]]
    if mode == _MAX:
        places = ops.indices_along(call.shape, bags, 0)
        lowest = ops.full(call.shape, float("-inf"), rows.dtype)
        peaks = ops.scatter(
            lowest, ops.where(_column(real), rows, float("-inf")), places, "maximum"
        )
        wins = _column(real) & ops.apply("equal", rows, ops.take(peaks, bags, 0))
        late = ops.broadcast_to(ops.size_value(indices.size), call.shape)
        order = ops.where(wins, ops.iota(rows.shape, 0), ops.size_value(indices.size))
        results[3] = ops.take(indices, ops.scatter(late, order, places, "minimum"), 0)
        results[0] = ops.where(_column(members > 0), peaks, 0)
    else:
        rows = rows if weights is None else rows * _column(widen(weights))
        results[0] = _add_rows(count, ops.where(_column(real), rows, 0), bags)
    if mode == _MEAN:
        results[0] = results[0] / _column(ops.cast(ops.apply("maximum", members, 1), rows.dtype))
    results[2] = ops.take(members, ops.iota(results[2].shape, 0), 0)
    return results


@operator("_embedding_bag_backward")
def embedding_bag_gradient(
    gradient: Node,
    indices: Node,
    offsets: Node,
    unused: Node,
    members: Node,
    winners: Node,
    count: Size,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    weights: Node | None,
    padding: int = -1,
) -> Node:
    gradient = widen(gradient)
    members = _column(ops.slice_axis(members, 0, 0, gradient.shape[0]))
    if mode == _MAX:
        blank = ops.full((count, gradient.shape[1]), 0, gradient.dtype)
        places = [ops.cast(winners, INT64), ops.iota(gradient.shape, 1)]
        return ops.scatter(blank, ops.where(members > 0, gradient, 0), places, "add")
    if mode == _MEAN:
        gradient = gradient / ops.cast(ops.apply("maximum", members, 1), gradient.dtype)
    rows = ops.take(gradient, _bags(indices, offsets), 0)
    rows = rows if weights is None else rows * _column(widen(weights))
    return embedding_gradient(rows, indices, count, padding, by_frequency)


@operator("_embedding_bag_per_sample_weights_backward")
def sample_weights_gradient(
    gradient: Node,
    table: Node,
    indices: Node,
    offsets: Node,
    unused: Node,
    mode: int,
    padding: int = -1,
) -> Node:
    indices = ops.cast(indices, INT64)
    terms = ops.take(widen(gradient), _bags(indices, offsets), 0) * ops.take(
        widen(table), indices, 0
    )
    return ops.where(_is_real(indices, padding), ops.reduce("add", terms, [1]), 0)
