"""The NumPy functions that call a function of the user's, or hand elements to its loop."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from canela.arrays.functions.creation import zeros_like
from canela.arrays.functions.grids import indices
from canela.arrays.functions.parameters import array_of, axis_of, is_empty
from canela.arrays.registry import implements
from canela.arrays.values import context
from canela.errors import RareOutcomeError
from canela.graph import builder, ops
from canela.graph.nodes import Check, Node
from canela.types.dtypes import BOOL


@implements(np.fromfunction)
def _fromfunction(
    function: Any, shape: Any, *, dtype: Any = float, like: Any = None, **kwargs: Any
) -> Any:
    return context.tracing().recorded(function)(*indices(shape, dtype), **kwargs)


@implements(np.apply_along_axis)
def _apply_along_axis(func1d: Any, axis: Any, arr: Any, *args: Any, **kwargs: Any) -> Any:
    """The calls are unrolled, as those of a Python loop are."""
    x = array_of(arr)
    axis = axis_of(axis, x.ndim)
    rows, function = np.moveaxis(x, axis, -1), context.tracing().recorded(func1d)
    outer = tuple(map(int, rows.shape[:-1]))
    results = [array_of(function(rows[k], *args, **kwargs)).copy() for k in np.ndindex(outer)]
    if not results:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    first = results[0]
    fitted = [np.broadcast_to(result.astype(first.dtype), first.shape) for result in results]
    table = np.stack(fitted).reshape(outer + first.shape)
    return np.moveaxis(table, range(len(outer), table.ndim), range(axis, axis + first.ndim))


@contextmanager
def _skipped_unless(is_called: Node) -> Iterator[None]:
    """Code that NumPy may not run at all. If it raises even so, the call is left to Python."""
    scope = builder.current()
    start = len(scope.nodes)
    yield
    traced, scope.nodes[start:] = scope.nodes[start:], []
    message = "np.piecewise has no element for a function that then raises."
    for node in traced:
        if isinstance(node.op, Check) and not issubclass(node.op.error, Warning):
            # It stands right before a check, so the writes that must come first are there.
            excused, check = is_called | node.operands[0], Check(RareOutcomeError, message.format)
            scope.nodes.append(Node(check, (excused,), (), BOOL, node.location, node.scope))
        scope.nodes.append(node)


@implements(np.piecewise)
def _piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    x, conditions = array_of(x), array_of(condlist, bool)
    if conditions.ndim:
        message = "index 0 is out of bounds for axis 0 with size {}"
        ops.require_at_least(conditions.sizes[0], 1, message, IndexError)
    conditions = list(conditions) if conditions.ndim > x.ndim else [conditions]
    if len(funclist) == len(conditions) + 1:
        conditions.append(~np.any(np.stack(conditions), 0))
    if len(funclist) != len(conditions):
        raise ValueError("there must be a function for each condition, and at most one more")
    result = zeros_like(x)
    for holds, piece in zip(conditions, funclist, strict=True):
        if not callable(piece):
            result[holds] = piece
        elif not is_empty(x):
            chosen = x[holds]
            with _skipped_unless(holds.any().node):
                result[holds] = context.tracing().recorded(piece)(chosen, *args, **kw)
    return result


@implements(np.ndenumerate)
def _ndenumerate(arr: Any) -> Any:
    x = array_of(arr)
    return ((index, x[index]) for index in np.ndindex(*map(int, x.shape)))
