"""Makes long scans parallel where the order cannot change the result, and compacts with them."""

from canela.catalogue import CATALOGUE, Intrinsic
from canela.graph import ops
from canela.graph.nodes import Node
from canela.hardware.architecture import Architecture
from canela.types import dtypes, sizes
from canela.types.dtypes import INT64
from canela.types.sizes import Size, axes, estimate

_CHUNK = 64
_LEVELS = 3
_EXTREMES = ("maximum", "minimum", "fmax", "fmin")
_EXACT = (
    "add", "multiply", "logical_and", "logical_or", "logical_xor",
    "bitwise_and", "bitwise_or", "bitwise_xor",
)  # fmt: skip


def _is_associative(combine: Intrinsic, x: Node) -> bool:
    names = _EXTREMES if dtypes.is_float(x.dtype) else _EXTREMES + _EXACT
    return any(combine is CATALOGUE[name] for name in names)


def scan(architecture: Architecture, combine: Intrinsic, x: Node, axis: int) -> Node:
    """A float sum or product stays in order, so that it has NumPy's bits."""
    others = sizes.product(x.shape[:axis] + x.shape[axis + 1 :])
    if not _is_associative(combine, x) or estimate(others) >= architecture.enough_threads:
        return ops.scan(combine, x, axis)
    last = x.ndim - 1
    return ops.move_axis(_by_chunks(combine, ops.move_axis(x, axis, last), _LEVELS), last, axis)


def _by_chunks(combine: Intrinsic, x: Node, levels: int) -> Node:
    """Scan each chunk of the last axis, scan their totals, and add to each what came before."""
    *outer, extent = x.shape
    if not levels or (isinstance(extent, int) and extent <= 2 * _CHUNK):
        return ops.scan(combine, x, x.ndim - 1)
    shape = (*outer, sizes.ceil_divide(extent, _CHUNK), _CHUNK)
    *row, chunk, place = axes(shape)
    # The last chunk is filled out with copies of the last element, whose results nothing reads.
    chunks = ops.view(x, shape, (*row, sizes.minimum(chunk * _CHUNK + place, extent - 1)))
    within = ops.scan(combine, chunks, x.ndim)
    totals = ops.view(within, shape[:-1], (*axes(shape[:-1]), _CHUNK - 1))
    through = _by_chunks(combine, totals, levels - 1)
    *row, position = axes(x.shape)
    own = ops.view(within, x.shape, (*row, position // _CHUNK, position % _CHUNK))
    before = ops.view(through, x.shape, (*row, sizes.maximum(position // _CHUNK - 1, 0)))
    return ops.where(ops.iota(x.shape, x.ndim - 1) < _CHUNK, own, ops.apply(combine, before, own))


def nonzero(architecture: Architecture, mask: Node, count: Size) -> Node:
    """The k-th true element is where the running count first exceeds k."""
    running = scan(architecture, CATALOGUE["add"], ops.cast(mask, INT64), 0)
    return ops.search(running, ops.iota((count,), 0), "right")
