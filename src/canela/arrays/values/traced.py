"""What all traced values share: NumPy's two dispatch protocols, and the table of operators."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from canela.arrays.registry import FUNCTIONS, METHODS
from canela.arrays.values.context import locate

ARITHMETIC: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.true_divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "divmod": np.divmod,
    "pow": np.power,
    "matmul": np.matmul,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
COMPARISONS: dict[str, np.ufunc] = {
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
}
UNARY: dict[str, np.ufunc] = {
    "neg": np.negative,
    "pos": np.positive,
    "abs": np.absolute,
    "invert": np.invert,
}
OPERATORS = ARITHMETIC | COMPARISONS | UNARY

_Binary = Callable[[Any, Any], Any]


def _unary(name: str) -> Callable[[Any], Any]:
    def method(self: Traced) -> Any:
        locate()
        return self.operate(name, self)

    return method


def _binary(name: str, reflected: bool = False) -> _Binary:
    def method(self: Traced, other: Any) -> Any:
        if getattr(other, "__array_ufunc__", True) is None:
            return NotImplemented
        locate()
        return self.operate(name, other, self) if reflected else self.operate(name, self, other)

    return method


def _both(name: str) -> tuple[_Binary, _Binary]:
    return _binary(name), _binary(name, reflected=True)


def forwarded(name: str) -> Callable[..., Any]:
    """A method that a later module provides with `implements(method=name)`."""

    def method(self: Traced, *arguments: Any, **options: Any) -> Any:
        locate()
        return METHODS[name](self, *arguments, **options)

    method.__name__ = name
    return method


class Traced:
    """Stands for a value that exists only when the compiled program runs."""

    __slots__ = ()

    def operate(self, name: str, *operands: Any) -> Any:
        """Python's operator of this name, where `self` is among the operands."""
        raise NotImplementedError

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        locate()
        return METHODS[f"ufunc.{method}"](ufunc, *inputs, **options)

    def __array_function__(
        self, function: Any, _types: object, arguments: Sequence[Any], options: Mapping[str, Any]
    ) -> Any:
        locate()
        if function in FUNCTIONS:
            return FUNCTIONS[function](*arguments, **options)
        return METHODS["function.unknown"](function, *arguments, **options)

    __add__, __radd__ = _both("add")
    __sub__, __rsub__ = _both("sub")
    __mul__, __rmul__ = _both("mul")
    __truediv__, __rtruediv__ = _both("truediv")
    __floordiv__, __rfloordiv__ = _both("floordiv")
    __mod__, __rmod__ = _both("mod")
    __divmod__, __rdivmod__ = _both("divmod")
    __pow__, __rpow__ = _both("pow")
    __matmul__, __rmatmul__ = _both("matmul")
    __lshift__, __rlshift__ = _both("lshift")
    __rshift__, __rrshift__ = _both("rshift")
    __and__, __rand__ = _both("and")
    __or__, __ror__ = _both("or")
    __xor__, __rxor__ = _both("xor")
    __lt__, __le__, __gt__, __ge__ = _binary("lt"), _binary("le"), _binary("gt"), _binary("ge")
    __eq__, __ne__ = _binary("eq"), _binary("ne")
    __neg__, __pos__ = _unary("neg"), _unary("pos")
    __abs__, __invert__ = _unary("abs"), _unary("invert")

    __bool__, __index__ = forwarded("__bool__"), forwarded("__index__")
    __int__, __float__ = forwarded("__int__"), forwarded("__float__")
    __complex__, __array__ = forwarded("__complex__"), forwarded("__array__")
    __hash__, __format__ = forwarded("__hash__"), forwarded("__format__")
    __str__ = forwarded("__str__")


def is_traced(value: object) -> bool:
    return isinstance(value, Traced)
