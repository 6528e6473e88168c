"""Packing bits into bytes, and unpacking them."""

from typing import Any

import numpy as np

from canela.arrays.calls import calling, delegating
from canela.arrays.calls.calling import Expected
from canela.arrays.functions.parameters import along, array_of, replaced
from canela.arrays.functions.ranges import positions
from canela.arrays.registry import implements
from canela.arrays.values.array import fresh
from canela.arrays.values.operands import resolve_order
from canela.types import sizes
from canela.types.dtypes import UINT8


def _shifts(bitorder: str) -> Any:
    if not bitorder.startswith(("big", "little")):
        raise ValueError("'order' must be either 'little' or 'big'")
    return positions(8)[:: 1 if bitorder.startswith("little") else -1].astype(UINT8)


def _lengthened(rows: Any, extra: Any) -> Any:
    return np.pad(rows, [(0, 0)] * (rows.ndim - 1) + [(0, extra)])


@implements(np.packbits)
def _pack(a: Any, /, axis: Any = None, bitorder: str = "big") -> Any:
    x, axis = along(a, axis)
    if x.dtype.kind not in "biu":
        raise TypeError("Expected an input array of integer or boolean data type")
    if delegating.pays(sizes.product(x.sizes)):
        shape = replaced(x.sizes, axis, (x.sizes[axis] + 7) // 8)
        expected = Expected(shape, UINT8, resolve_order(x, "A"))
        return calling.call(
            "numpy.packbits", np.packbits, (x, axis), {"bitorder": bitorder}, expected
        )
    rows = _lengthened(np.moveaxis(x != 0, axis, -1), -x.shape[axis] % 8)
    octets = rows.reshape(*rows.shape[:-1], (x.shape[axis] + 7) // 8, 8)
    packed = (octets << _shifts(bitorder)).sum(-1, UINT8)
    return fresh(np.moveaxis(packed, -1, axis).node, resolve_order(x, "A"))


@implements(np.unpackbits)
def _unpack(a: Any, /, axis: Any = None, count: Any = None, bitorder: str = "big") -> Any:
    if array_of(a).dtype != UINT8:
        raise TypeError("Expected an input array of unsigned byte data type")
    x, axis = along(a, axis)
    rows, total = np.moveaxis(x, axis, -1), 8 * x.shape[axis]
    bits = (rows[..., None] >> _shifts(bitorder) & 1).reshape(*rows.shape[:-1], total)
    if count is not None and -count > total:
        raise ValueError("-count larger than number of elements")
    bits = _lengthened(bits, count - total) if (count or 0) > total else bits[..., :count]
    return fresh(np.moveaxis(bits, -1, axis).node, resolve_order(x, "A"))
