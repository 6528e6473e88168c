"""What the catalogue knows of an intrinsic, and the table of them all."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from canela.catalogue.casts import cast, widened
from canela.errors import PrototypeError
from canela.ir import scalar
from canela.ir.scalar import Expr
from canela.types import dtypes
from canela.types.dtypes import Array, DType


@dataclass(frozen=True, slots=True)
class Prototype:
    arguments: tuple[DType, ...]
    result: DType

    def __str__(self) -> str:
        return f"({', '.join(map(str, self.arguments))}) -> {self.result}"


@dataclass(frozen=True, eq=False)
class Intrinsic:
    """A scalar function, with one meaning on every target."""

    name: str
    """NumPy's name for it, where NumPy has one."""
    prototypes: tuple[Prototype, ...]
    reference: Callable[..., Array]
    """The same function on NumPy arrays, independent of the expansion."""
    expansion: Callable[..., Expr]
    """The portable definition. Half types arrive as float32, and the result is rounded back."""
    derivative: Callable[..., Sequence[Any]] | None = None
    """`(call, result, *arguments)` to one partial derivative per argument, or None for zero.

    The values support operators, comparisons and Python numbers; `call(name, *values)` applies
    another intrinsic. A Python number, as an operand or as a partial, has the result's type. A
    partial that is a `where` with 0 on one side says that the argument is not selected there.
    """
    widens: bool = True
    """False if the expansion takes half types as they are."""
    ulps: float = 0
    """The greatest error of a float result; 0 if it equals the reference."""

    def result_type(self, arguments: Sequence[DType]) -> DType:
        wanted = tuple(arguments)
        for prototype in self.prototypes:
            if prototype.arguments == wanted:
                return prototype.result
        raise PrototypeError(
            f"{self.name} does not take ({', '.join(map(str, wanted))}).",
            "Its prototypes are:\n" + "\n".join(f"  {self.name}{p}" for p in self.prototypes),
        )

    def expand(self, arguments: Sequence[Expr]) -> Expr:
        result = self.result_type([argument.dtype for argument in arguments])
        if self.widens:
            arguments = [widened(x) for x in arguments]
        return cast(self.expansion(*arguments), result)


@cache
def cost(intrinsic: Intrinsic, arguments: tuple[DType, ...]) -> int:
    """Roughly how many machine operations one call takes."""
    body = intrinsic.expand([scalar.argument(k, dtype) for k, dtype in enumerate(arguments)])
    weights = {"constant": 0, "argument": 0, "bitcast": 0, "div": 6, "sqrt": 6}
    weights |= {"call": 50, "ufunc": 200}
    return sum(weights.get(expr.op, 1) for expr in scalar.postorder([body]))


def uniform(
    count: int, types: Iterable[DType], result: DType | None = None
) -> tuple[Prototype, ...]:
    """For each type, a prototype with `count` arguments of it; by default it is the result too."""
    return tuple(Prototype((t,) * count, t if result is None else result) for t in types)


CATALOGUE: dict[str, Intrinsic] = {}


def define(intrinsic: Intrinsic) -> Intrinsic:
    CATALOGUE[intrinsic.name] = intrinsic
    return intrinsic


Expansion: TypeAlias = Callable[..., Expr]


def entry(
    name: str,
    prototypes: tuple[Prototype, ...],
    reference: Callable[..., Array],
    derivative: Callable[..., Sequence[Any]] | None = None,
    *,
    widens: bool = True,
    ulps: float = 0,
) -> Callable[[Expansion], Expansion]:
    """Define an intrinsic whose expansion is the decorated function."""

    def register(expansion: Expansion) -> Expansion:
        define(Intrinsic(name, prototypes, reference, expansion, derivative, widens, ulps))
        return expansion

    return register


def approximation(
    name: str, count: int, reference: Callable[..., Array], derivative: Callable[..., Sequence[Any]]
) -> Callable[[Expansion], Expansion]:
    """Define a math function of `count` floats, which is within 2 ULP everywhere."""
    return entry(name, uniform(count, dtypes.FLOATS), reference, derivative, ulps=2)


def in_float64(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """A reference that computes in float64, and rounds to its argument's type."""
    return lambda x: np.asarray(function(x.astype(np.float64))).astype(x.dtype)
