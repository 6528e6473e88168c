"""How C++ spells each type, constant and core operation, with no undefined behaviour."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from canela.types import dtypes
from canela.types.dtypes import BOOL, DType

_OPERATORS = {
    "add": "+", "sub": "-", "mul": "*", "div": "/", "rem": "%", "and": "&", "or": "|", "xor": "^",
    "shl": "<<", "shr": ">>", "lt": "<", "le": "<=", "eq": "==", "ne": "!=",
}  # fmt: skip
_FUNCTIONS = {
    "min": "smaller",
    "max": "larger",
    "abs": "math::fabs",
    "muladd": "math::fma",
    **{op: f"math::{op}" for op in ("fma", "sqrt", "floor", "ceil", "trunc", "rint", "copysign")},
}


def memory_type(dtype: DType) -> str:
    """NumPy takes any nonzero byte as true, which a C++ bool may not hold."""
    return "uint8" if dtype == BOOL else dtype.name


def literal(value: Any, dtype: DType) -> str:
    if dtype == BOOL:
        return "true" if value else "false"
    if dtypes.is_integer(dtype):
        if dtype == dtypes.INT32 and 0 <= value < 1 << 31:
            return str(value)
        return f"{dtype}({value})" if abs(int(value)) < 1 << 31 else f"{dtype}({_bits(value)})"
    if dtype in dtypes.HALVES:
        return f"{dtype}({_bits(value)})"
    if not (value == 0 or np.finfo(dtype).tiny <= abs(value) < np.inf):
        return f"bit_cast<{dtype}>({dtypes.unsigned(dtype)}({_bits(value)}))"
    text = np.format_float_scientific(value, unique=True, trim="0").removesuffix("e+00")
    text += "f" * (dtype == dtypes.FLOAT32)
    return f"({text})" if text[0] == "-" else text


def _bits(value: Any) -> str:
    return f"{int(value.view(dtypes.unsigned(value.dtype))):#x}u"


def operation(op: str, dtype: DType, args: Sequence[str]) -> str:
    """`dtype` is that of the operands, each of which is a name or a literal."""
    first = args[0]
    if dtypes.is_integer(dtype):
        # Signed overflow is undefined, and so is that of two uint16, which C++ promotes to int.
        word = "uint64" if dtype.itemsize == 8 else "uint32"
        pattern = f"{word}({dtypes.unsigned(dtype)}({first}))"
        match op:
            case "add" | "sub" | "mul" | "shl":
                return f"{word}({first}) {_OPERATORS[op]} {word}({args[1]})"
            case "neg":
                return f"0 - {word}({first})"
            case "abs":
                return f"{first} > 0 ? {word}({first}) : 0 - {word}({first})"
            case "clz":
                return f"leading_zeros({pattern}) - {max(32 - dtypes.bits(dtype), 0)}"
            case "popc":
                return f"count_ones({pattern})"
    match op:
        case "neg":
            return f"-{first}"
        case "not":
            return f"!{first}" if dtype == BOOL else f"~{first}"
    if op in _OPERATORS:
        return f"{first} {_OPERATORS[op]} {args[1]}"
    return f"{_FUNCTIONS[op]}({', '.join(args)})"


def comparison(op: str, dtype: DType, left: str, right: str) -> str:
    """Of floats, with the largest finite value in place of an infinity.

    Intel's SYCL compiler merges comparisons with 0 and with an infinity into one test of the
    value's class, in which it misses the negative subnormals.
    """
    for sign in (1, -1):
        infinity = literal(dtype.type(sign * np.inf), dtype)
        if infinity in (left, right):
            other = left if right == infinity else right
            largest = literal(sign * np.finfo(dtype).max, dtype)
            beyond, within = (">", "<=") if sign > 0 else ("<", ">=")
            inward = (right == infinity) == (sign > 0)
            if op == "eq" or (op == "le" and not inward):
                return f"{other} {beyond} {largest}"
            if op == "ne":
                return f"!({other} {beyond} {largest})"
            if op == "lt" and inward:
                return f"{other} {within} {largest}"
    return operation(op, dtype, (left, right))


def conversion(value: str, source: DType, target: DType) -> str:
    if source == dtypes.FLOAT16:
        return f"widen({value})"
    return f"narrow<float16>({value})" if target == dtypes.FLOAT16 else f"{target}({value})"


def comment(text: str) -> str:
    """The user's text, such that it can neither end the comment nor continue it."""
    plain = "".join(c if c.isascii() and c.isprintable() else "?" for c in text)
    return "// " + plain.rstrip("\\ /?")
