"""The operators of object detection."""

from functools import reduce

from canela.frontends.onnx.operators.indexing import nonzero
from canela.frontends.onnx.operators.shapes import pieces
from canela.frontends.onnx.operators.table import choice, operator
from canela.graph import library, ops
from canela.graph.library import sampling
from canela.graph.library.normalisation import widen
from canela.graph.nodes import Node
from canela.types import sizes
from canela.types.dtypes import BOOL, INT64


@operator("RoiAlign")
def align_regions(
    x: Node,
    regions: Node,
    images: Node,
    *,
    coordinate_transformation_mode: str | None = None,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    opset: int,
) -> Node:
    placing = coordinate_transformation_mode or (
        "half_pixel" if opset >= 16 else "output_half_pixel"
    )
    shift = choice("the coordinate mode", placing, {"half_pixel": 0.5, "output_half_pixel": 0.0})
    count, bins = regions.shape[0], (output_height, output_width)
    # The axes are region, channel, the bin's row and column, and the sample's row and column.
    scaled = ops.reshape(widen(regions) * spatial_scale - shift, (count, 4, 1, 1, 1, 1))
    left, top, right, bottom = pieces(scaled, 1, [1] * 4)
    taps, used, valid, grids = [], [], [], []
    for k, (low, high) in enumerate([(top, bottom), (left, right)]):
        step = (high - low if shift else ops.apply("maximum", high - low, 1)) / bins[k]
        grid = ops.full(step.shape, sampling_ratio, step.dtype)
        most: sizes.Size = sampling_ratio
        if sampling_ratio <= 0:
            grid = ops.apply("maximum", ops.apply("ceil", step), 0)
            counts = ops.pad(ops.reshape(ops.saturate(grid, INT64), (count,)), [(0, 1)], 1)
            most = ops.bind(ops.reduce("maximum", counts), 1)
        place = ops.cast(ops.iota((bins[k],) + (1,) * (3 - k), 0), step.dtype)
        sample = ops.cast(ops.iota((most,) + (1,) * (1 - k), 0), step.dtype)
        point, size = low + place * step + (sample + 0.5) * step / grid, x.shape[2 + k]
        used.append(sample < grid)
        valid.append((point >= -1) & (point <= ops.cast(ops.size_value(size), step.dtype)))
        taps.append(sampling.Kernel("linear").taps(sampling.clamp(point, size)))
        grids.append(ops.reshape(grid, (count, 1, 1, 1)))
    image = ops.reshape(ops.checked_index(images, x.shape[0], 0, wrap=False), (count, *(1,) * 5))
    terms = sampling.sample_terms(widen(x), [image, ops.iota((x.shape[1], 1, 1, 1, 1), 0)], taps)
    taken, within, samples = used[0] & used[1], valid[0] & valid[1], grids[0] * grids[1]
    if choice("mode", mode, {"avg": True, "max": False}):
        total = ops.reduce("add", ops.where(taken & within, sampling.total(terms), 0), [4, 5])
        return ops.cast(total / ops.apply("maximum", samples, 1), x.dtype)
    best = ops.where(within, reduce(lambda a, b: ops.apply("maximum", a, b), terms), 0)
    peak = ops.reduce("maximum", ops.where(taken, best, float("-inf")), [4, 5])
    return ops.cast(ops.where(samples > 0, peak, 0), x.dtype)


def _intervals(boxes: Node, centred: int) -> list[Node]:
    """The low and high edge along one axis and then the other, each as [batch, 1, box]."""
    a, b, c, d = pieces(ops.move_axis(boxes, 2, 1), 1, [1] * 4)
    if centred:
        return [a - c / 2, a + c / 2, b - d / 2, b + d / 2]
    return [ops.apply(end, *pair) for pair in ((a, c), (b, d)) for end in ("minimum", "maximum")]


def _overlap(edges: list[Node], others: list[Node]) -> Node:
    """Intersection over union."""
    sides = [
        ops.apply("minimum", edges[k + 1], others[k + 1])
        - ops.apply("maximum", edges[k], others[k])
        for k in (0, 2)
    ]
    shared = ops.apply("maximum", sides[0], 0) * ops.apply("maximum", sides[1], 0)
    first, second = ((e[1] - e[0]) * (e[3] - e[2]) for e in (edges, others))
    return ops.where(shared > 0, shared / (first + second - shared), 0)


@operator("NonMaxSuppression")
def suppress(
    boxes: Node,
    scores: Node,
    limit: Node | None = None,
    overlap_threshold: Node | None = None,
    score_threshold: Node | None = None,
    *,
    center_point_box: int = 0,
) -> Node:
    """Each pass keeps the best box that is left in every class, and drops those that overlap it."""
    if limit is None or 0 in scores.shape:
        return ops.full((0, 3), 0, INT64)
    shape = scores.shape
    ranked, order = library.top_k(scores, shape[2], 2)
    edges = [
        ops.take_along_axis(ops.broadcast_to(edge, shape), order, 2)
        for edge in _intervals(boxes, center_point_box)
    ]
    most = ops.reshape(limit, ())
    allowed = ops.reshape(overlap_threshold, ()) if overlap_threshold else 0.0

    def keep_best(passes: Node, left: Node, kept: Node) -> list[Node]:
        best = ops.reduce("argmax", ops.cast(left, INT64), [2], keepdims=True)
        chosen = left & ops.apply("equal", ops.iota(shape, 2), best)
        overlap = _overlap(edges, [ops.take_along_axis(edge, best, 2) for edge in edges])
        return [passes + 1, left & ~chosen & ~(overlap > allowed), kept | chosen]

    everything = ops.full(shape, True, BOOL)
    left = ranked > ops.reshape(score_threshold, ()) if score_threshold else everything
    kept = ops.while_loop(
        lambda passes, left, _: (passes < most) & ops.reduce("maximum", left),
        keep_best,
        [ops.constant(0, INT64), left, ~everything],
    )[2]
    image, kind, rank = pieces(nonzero(kept), 0, [1] * 3)
    found = ops.concatenate([image, kind, ops.gather(order, [image, kind, rank])], 0)
    return ops.transpose(found, (1, 0))
