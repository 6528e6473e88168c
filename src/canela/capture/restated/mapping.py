"""NumPy's functions that call a Python function for each row, or for each element."""

from typing import Any

import numpy as np


def along_axis(func1d: Any, axis: Any, arr: Any, /, *args: Any, **kwargs: Any) -> Any:
    """For an array with at least one row."""
    rows = np.moveaxis(arr, axis, -1)
    outer = rows.shape[:-1]
    first = np.asarray(func1d(rows[(0,) * len(outer)], *args, **kwargs))
    table = np.zeros(outer + first.shape, first.dtype)
    table[(0,) * len(outer)] = first
    for place in np.ndindex(outer):
        if sum(place):
            table[place] = func1d(rows[place], *args, **kwargs)
    start = axis % arr.ndim
    return np.moveaxis(table, range(len(outer), table.ndim), range(start, start + first.ndim))


def each_element(function: Any, types: Any, /, *args: Any) -> Any:
    """For arrays with elements. As in NumPy, one more call finds the type if none is given."""
    arrays = [np.asarray(each) for each in args]
    if types is None:
        example = function(*[each.flat[0] for each in arrays])
        types = [np.asarray(x).dtype for x in (example if type(example) is tuple else (example,))]
    arrays = list(np.broadcast_arrays(*arrays))
    results = [np.zeros(arrays[0].shape, dtype) for dtype in types]
    for place in np.ndindex(arrays[0].shape):
        found = function(*[each[place].item() for each in arrays])
        for result, value in zip(results, found if results[1:] else (found,), strict=True):
            result[place] = value
    return tuple(results) if results[1:] else results[0]
