"""Finishes a reduction across chunks, by a tree over the tasks' partial results in their order."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from canela.graph import nodes as op
from canela.graph.nodes import Node
from canela.types.dtypes import Array

_FAN_IN = 8


def combine(node: Node, partials: Sequence[da.Array]) -> da.Array:
    """Each has the node's axes, and then one element for each chunk of each folded axis."""
    folded = tuple(range(node.ndim, partials[0].ndim))
    match node.op:
        case op.Reduce("argmax" | "argmin" as kind):
            fields = np.dtype([("position", node.dtype), ("value", partials[1].dtype)])
            pairs = da.map_blocks(
                _paired, *partials, fields, dtype=fields, meta=_meta(partials[0], fields)
            )
            # Some releases of Dask cannot reduce records to no axes at all.
            best = _tree(pairs, partial(_best, getattr(np, kind)), folded, keepdims=True)
            return best["position"][..., 0]
        case op.Reduce(kind):
            name: str = kind
        case op.Scatter(intrinsic) if intrinsic is not None:
            name = intrinsic.name
        case _:
            name = "add"
    return _tree(partials[0], partial(_folded, getattr(np, name)), folded)


def _meta(like: da.Array, dtype: Any) -> Array:
    return np.empty((0,) * like.ndim, dtype)


def _tree(
    partials: da.Array, step: Any, folded: tuple[int, ...], keepdims: bool = False
) -> da.Array:
    meta = np.empty((0,) * (partials.ndim - (0 if keepdims else len(folded))), partials.dtype)
    return da.reduction(
        partials,
        step,
        step,
        folded,
        keepdims,
        dtype=partials.dtype,
        split_every=_FAN_IN,
        name="combine",
        meta=meta,
    )


def _folded(ufunc: np.ufunc, x: Array, axis: tuple[int, ...], keepdims: bool) -> Array:
    if not x.size:
        return np.zeros_like(x).sum(axis, x.dtype, keepdims=keepdims)
    with np.errstate(all="ignore"):
        return ufunc.reduce(x, axis, x.dtype, keepdims=keepdims)


def _paired(positions: Array, values: Array, fields: Any) -> Array:
    pairs = np.empty(positions.shape, fields)
    pairs["position"], pairs["value"] = positions, values
    return pairs


def _best(find: Any, pairs: Array, axis: tuple[int], keepdims: bool) -> Array:
    """The earliest of equal extremes wins, as the tree keeps the chunks in order."""
    best = np.take_along_axis(pairs, find(pairs["value"], -1, keepdims=True), -1)
    return best if keepdims else best[..., 0]
