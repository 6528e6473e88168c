"""From the arguments of Canela's own array functions to nodes, by way of their prototypes."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from canela.arrays.values import context
from canela.arrays.values.operands import as_traced, elementwise, is_weak, parts_as, weak_type
from canela.catalogue import Intrinsic
from canela.catalogue.entries import Prototype, uniform
from canela.errors import PrototypeError
from canela.graph import ops
from canela.graph.nodes import Node
from canela.types import dtypes
from canela.types.dtypes import BOOL, DType


def _level(dtype: DType) -> int:
    return 0 if dtype == BOOL else 1 if dtypes.is_integer(dtype) else 2 + (dtype.kind == "c")


def best_fit(signatures: Sequence[tuple[DType, ...]], values: Sequence[Any]) -> int | None:
    """The position of the signature that NumPy would choose among a ufunc's loops.

    That is the narrowest to which every value casts safely. A Python number fits any type of its
    kind or above, unless its kind is above that of all the arrays.
    """
    types = [np.dtype(weak_type(x)) if is_weak(x) else as_traced(x).dtype for x in values]
    strong = [_level(t) for t, x in zip(types, values, strict=True) if not is_weak(x)]
    weak = [
        is_weak(x) and _level(t) <= max(strong, default=-1)
        for t, x in zip(types, values, strict=True)
    ]
    fits = [
        (sum(t.itemsize for t in wanted), sum(map(_level, wanted)), list(wanted) != types, position)
        for position, wanted in enumerate(signatures)
        if len(wanted) == len(types)
        and all(
            _level(have) <= _level(want) if adapts else np.can_cast(have, want)
            for have, want, adapts in zip(types, wanted, weak, strict=True)
        )
    ]
    return min(fits)[-1] if fits else None


def no_prototype(name: str, prototypes: Sequence[object], values: Sequence[Any]) -> PrototypeError:
    found = (weak_type(x).__name__ if is_weak(x) else str(as_traced(x).dtype) for x in values)
    return PrototypeError(
        f"{name} does not take ({', '.join(found)}).",
        "Its prototypes are:\n" + "\n".join(f"  {name}{p}" for p in prototypes),
        context.here(),
    )


def _argument_types(
    name: str, prototypes: Sequence[Prototype], values: Sequence[Any]
) -> tuple[DType, ...]:
    if (position := best_fit([p.arguments for p in prototypes], values)) is None:
        raise no_prototype(name, prototypes, values)
    return prototypes[position].arguments


def apply(intrinsic: Intrinsic, *values: Any) -> Any:
    """As a ufunc would: with promotion and broadcasting, in the operands' layout."""
    types = _argument_types(intrinsic.name, intrinsic.prototypes, values)
    return elementwise(lambda *parts: ops.apply(intrinsic, *(p[0] for p in parts)), values, types)


def promoted(name: str, types: Sequence[DType], *values: Any) -> list[Node]:
    """The values as nodes of one type, the narrowest of `types` that holds them all."""
    dtype, *_ = _argument_types(name, uniform(len(values), types), values)
    return [parts_as(value, dtype)[0] for value in values]


def axis_of(x: Node, axis: Any) -> int:
    return normalize_axis_index(operator.index(axis), x.ndim)


def is_channels_last(layout: str) -> bool:
    if layout not in ("NCHW", "NHWC"):
        raise ValueError(f"layout must be 'NCHW' or 'NHWC', not {layout!r}")
    return layout == "NHWC"
