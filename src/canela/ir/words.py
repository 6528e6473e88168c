"""Words of 32 bits that hold several narrow elements, and the products of their fields."""

from collections.abc import Sequence
from functools import reduce

from canela.ir import scalar
from canela.ir.scalar import Expr, bitcast, convert
from canela.types import dtypes
from canela.types.dtypes import INT32, UINT32, DType


def joined(elements: Sequence[Expr]) -> Expr:
    """The uint32 whose fields are the elements, lowest first. Neighbours in memory load as one."""
    first = elements[0]
    if len(elements) == 1:
        return bitcast(first, UINT32)
    if first.op == "load":
        buffer, offset = first.attribute
        if all(x is scalar.load(buffer, offset + k) for k, x in enumerate(elements)):
            return scalar.load_word(buffer, offset)
    return spelled_out(elements)


def spelled_out(elements: Sequence[Expr]) -> Expr:
    width = 32 // len(elements)
    fields = (convert(bitcast(x, dtypes.unsigned(x.dtype)), UINT32) for x in elements)
    return reduce(Expr.__or__, (x << k * width if k else x for k, x in enumerate(fields)))


def field(word: Expr, position: int, dtype: DType) -> Expr:
    """One of the integers of `dtype` that a word holds, as int32."""
    width = dtypes.bits(dtype)
    raised = bitcast(word, INT32 if dtype.kind == "i" else UINT32) << 32 - (position + 1) * width
    return bitcast(raised >> 32 - width, INT32)


def portable_dot(total: Expr, a: Expr, b: Expr, left: DType, right: DType) -> Expr:
    """`total` plus the products of the fields: the meaning of every integer instruction."""
    if dtypes.is_float(left):
        return scalar.muladd(bitcast(a, left), bitcast(b, right), total)
    for position in range(4 // left.itemsize):
        total = total + field(a, position, left) * field(b, position, right)
    return total
