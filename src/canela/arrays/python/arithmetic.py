"""Python's operators on numbers that were read from arrays.

A program holds them as int64, float64 and complex128. Where Python would raise, a check does. Where
its result would not fit, as past 64 bits or for a root of a negative number, the outcome is rare.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from canela.arrays.registry import METHODS, implements
from canela.arrays.values.context import unsupported
from canela.arrays.values.numbers import ReadBool, ReadInt, TracedInt, weakened
from canela.arrays.values.operands import parts_as, weak_type
from canela.arrays.values.traced import COMPARISONS, OPERATORS
from canela.errors import RareOutcomeError
from canela.graph import ops
from canela.graph.nodes import Node
from canela.types.dtypes import BOOL, FLOAT64, INT64

_LEAST, _PAST_THE_MOST = -(2**63), 2**63
_EXACT = 2**53
"""A float64 holds every int up to this."""
_DIVISIONS = ("truediv", "floordiv", "mod", "divmod")
_BITWISE = ("and", "or", "xor")


def python_operator(name: str) -> Callable[..., Any]:
    return divmod if name == "divmod" else getattr(operator, f"__{name}__")


@implements(method="arithmetic")
def operate(name: str, *operands: Any) -> Any:
    kinds = [weak_type(x) for x in operands]
    python_operator(name)(*(kind(1) for kind in kinds))  # Raises Python's TypeError, if any.
    if name not in _BITWISE:
        operands = tuple(map(_as_int_if_bool, operands))
    if name in _DIVISIONS:
        nonzero = parts_as(operands[1], BOOL)[0] if not _is_huge(operands[1]) else None
        _require(nonzero, python_operator(name), kinds[0](1), kinds[1](0))
    if complex in kinds:
        return _on_complex(name, operands)
    return (_on_floats if float in kinds else _on_ints)(name, *operands)


def _as_int_if_bool(value: Any) -> Any:
    if isinstance(value, ReadBool):
        return ReadInt(ops.cast(value.node, INT64))
    return int(value) if type(value) is bool else value


def _is_huge(value: Any) -> bool:
    return type(value) is int and not _LEAST <= value < _PAST_THE_MOST


def _require(holds: Node | None, function: Callable[..., Any], *example: Any) -> None:
    """Unless `holds`, raises what this release of Python raises for the example."""
    try:
        function(*example)
    except (ArithmeticError, ValueError) as error:
        if holds is not None:
            ops.check(holds, type(error), str(error).format)


def _expect(holds: Node, problem: str) -> None:
    ops.check(holds, RareOutcomeError, problem.format)


def _as_numpy_does(name: str, *operands: Any) -> Any:
    result = METHODS["operator"](name, *operands)
    if isinstance(result, tuple):
        return tuple(weakened(x.parts) for x in result)
    return weakened(result.parts)


def _on_ints(name: str, *operands: Any) -> Any:
    if any(map(_is_huge, operands)):
        if name in COMPARISONS:
            return python_operator(name)(*(x if _is_huge(x) else 0 for x in operands))
        raise unsupported(
            "this computes with an int of more than 64 bits and one that was read from an array.",
            "Use NumPy's uint64, which wraps.",
        )
    if name in _BITWISE or name in COMPARISONS:
        return _as_numpy_does(name, *operands)
    a, b = (parts_as(x, INT64)[0] for x in (operands[0], operands[-1]))
    match name:
        case "add" | "sub" | "mul":
            return weakened((ops.exactly(OPERATORS[name].__name__, a, b),))
        case "neg" | "abs":
            ops.require_64_bits(a > _LEAST)
        case "floordiv" | "divmod" if not (type(operands[1]) is int and operands[1] > 0):
            ops.require_64_bits((a > _LEAST) | ops.apply("not_equal", b, -1))
        case "truediv":
            exact = (a >= -_EXACT) & (a <= _EXACT) & (b >= -_EXACT) & (b <= _EXACT)
            _expect(exact, "a quotient of Python ints past 2**53 needs Python's own rounding.")
        case "lshift" | "rshift":
            _require(b >= 0, operator.lshift, 1, -1)
            if name == "lshift":
                back = ops.apply("right_shift", ops.apply("left_shift", a, b), b)
                ops.require_64_bits(ops.apply("equal", back, a))
        case "pow":
            return _int_power(*operands)
    return _as_numpy_does(name, *operands)


def _int_power(base: Any, exponent: Any) -> Any:
    if type(exponent) is int and exponent < 0:
        return _float_power(base, exponent)
    if type(exponent) is int and exponent == 2:
        return _on_ints("mul", base, base)
    a, b = (parts_as(x, FLOAT64)[0] for x in (base, exponent))
    _expect(b >= 0, "an int to a negative power is a float.")
    # Where the estimate is too near to tell, a result that has wrapped has the wrong sign.
    result, estimate = _as_numpy_does("pow", base, exponent), ops.apply("power", a, b)
    has_its_sign = ops.apply("equal", parts_as(result, INT64)[0] < 0, estimate < 0)
    ops.require_64_bits((ops.apply("absolute", estimate) < 1.5 * _PAST_THE_MOST) & has_its_sign)
    return result


def _on_floats(name: str, *operands: Any) -> Any:
    if name in COMPARISONS and any(map(_may_round, operands)):
        return _compare_exactly(name, *operands)
    operands = tuple(float(x) if type(x) is int else x for x in operands)
    return _float_power(*operands) if name == "pow" else _as_numpy_does(name, *operands)


def _may_round(value: Any) -> bool:
    return isinstance(value, TracedInt) or (type(value) is int and abs(value) > _EXACT)


def _compare_exactly(name: str, left: Any, right: Any) -> Any:
    """Python compares an int with a float without rounding either."""
    sign, whole, real = (1, left, right) if _may_round(left) else (-1, right, left)
    compare = python_operator(name)
    if type(whole) is int:
        rounded = float(whole)
        if_tied = ops.constant(compare(*(whole, rounded)[::sign]), BOOL)
    else:
        rounded = whole
        x, y = whole.node, parts_as(real, FLOAT64)[0]
        as_ints = ops.apply(COMPARISONS[name].__name__, *(x, ops.cast(y, INT64))[::sign])
        if_tied = ops.where(y >= float(_PAST_THE_MOST), compare(*(0, 1)[::sign]), as_ints)
    pair = [parts_as(each, FLOAT64)[0] for each in (rounded, real)]
    as_floats = ops.apply(COMPARISONS[name].__name__, *pair[::sign])
    if type(real) is float and abs(real) < _EXACT:
        return weakened((as_floats,))
    return weakened((ops.where(ops.apply("equal", *pair), if_tied, as_floats),))


def _float_power(base: Any, exponent: Any) -> Any:
    a, b = (parts_as(x, FLOAT64)[0] for x in (base, exponent))
    is_fixed = type(exponent) in (int, float)
    finite = ops.apply("isfinite", a) & ops.apply("isfinite", b)
    if not (is_fixed and exponent >= 0):
        _require(~(finite & ops.apply("equal", a, 0) & (b < 0)), operator.pow, 0.0, -1.0)
    if not (is_fixed and float(exponent).is_integer()):
        is_fraction = ops.apply("not_equal", ops.apply("floor", b), b)
        _expect(~(finite & (a < 0) & is_fraction), "a power of a negative number is complex.")
    result = a * a if is_fixed and exponent == 2 else ops.apply("power", a, b)
    _require(~(finite & ops.apply("isinf", result)), operator.pow, 1e300, 2.0)
    return weakened((result,))


def _on_complex(name: str, operands: tuple[Any, ...]) -> Any:
    result = _as_numpy_does(name, *(float(x) if type(x) is int else x for x in operands))
    if name in ("pow", "abs"):
        for part in result.parts:
            _expect(ops.apply("isfinite", part), "Python may raise where this is not finite.")
    return result
