"""Any ufunc as an intrinsic, whose kernels call its inner loop on a vector's worth of elements.

NumPy itself runs these loops without the GIL, so they may run on all threads.
"""

import ctypes
import re
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from canela.arrays.calls import calling
from canela.arrays.calls.slopes import SLOPES
from canela.arrays.values import context
from canela.arrays.values.array import fresh
from canela.arrays.values.operands import parts_as
from canela.arrays.values.storage import Parts, part_type
from canela.catalogue.entries import Intrinsic, Prototype
from canela.graph import ops
from canela.graph.library import derivatives
from canela.graph.nodes import Node
from canela.ir import scalar
from canela.ir.scalar import Expr, InnerLoop, LoopResult
from canela.types.dtypes import Array, DType

_NAMES: Counter[str] = Counter()
"""Code names a loop, and is cached by its text. So a name should be the same in each process."""


class _Ufunc(ctypes.Structure):
    """The start of `PyUFuncObject`, which is part of NumPy's stable interface."""

    _fields_ = (
        ("head", ctypes.c_char * object.__basicsize__),
        ("counts", ctypes.c_int * 4),
        ("functions", ctypes.POINTER(ctypes.c_void_p)),
        ("data", ctypes.POINTER(ctypes.c_void_p)),
    )


def _reports_errors() -> bool:
    """SciPy keeps this setting for each thread, so its workers would not see it."""
    special: Any = sys.modules["scipy.special"]
    return any(mode != "ignore" and kind != "memory" for kind, mode in special.geterr().items())


def kernel(ufunc: np.ufunc, types: tuple[DType, ...]) -> Callable[..., list[Parts]] | None:
    """From each operand's parts to each result's; None if there is no such loop to call."""
    if not calling.is_possible() or ufunc.signature is not None:
        return None
    is_scipys = getattr(sys.modules.get("scipy.special"), ufunc.__name__, None) is ufunc
    if is_scipys and context.tracing().script.decide(_reports_errors):
        return None
    if not (intrinsics := _intrinsics(ufunc, types)):
        return None

    def apply(*operands: Parts) -> list[Parts]:
        nodes = [node for parts in operands for node in parts]
        results = [tuple(ops.apply(part, *nodes) for part in parts) for parts in intrinsics]
        if is_scipys and ufunc.__name__ in SLOPES and len(nodes) == ufunc.nin:
            rule = partial(_slopes, SLOPES[ufunc.__name__])
            results = [(derivatives.with_slopes(results[0][0], nodes, rule),)]
        return results

    return apply


def _slopes(formula: Callable[..., Sequence[Any]], *nodes: Node) -> list[Node]:
    found = formula(sys.modules["scipy.special"], *map(fresh, nodes))
    return [parts_as(slope, nodes[0].dtype)[0] for slope in found]


def _parts(dtype: DType) -> tuple[DType, ...]:
    return (part_type(dtype),) * (1 + (dtype.kind == "c"))


@cache
def _intrinsics(ufunc: np.ufunc, types: tuple[DType, ...]) -> list[list[Intrinsic]]:
    """One for each part of each result. The cache keeps the ufunc, and so its code, alive."""
    listed = [tuple(map(np.dtype, codes.replace("->", ""))) for codes in ufunc.types]
    struct = _Ufunc.from_address(id(ufunc))
    if types not in listed or not (address := struct.functions[number := listed.index(types)]):
        return []
    stem = re.sub(r"\W", "_", f"ufunc_{ufunc.__name__}_{number}", flags=re.ASCII)
    _NAMES[stem] += 1
    arguments, results = (tuple(map(_parts, x)) for x in (types[: ufunc.nin], types[ufunc.nin :]))
    data = (struct.data[number] if struct.data else None) or 0
    loop = InnerLoop(f"{stem}_{_NAMES[stem]}", address, data, arguments, results)
    flat = tuple(part for parts in arguments for part in parts)
    return [
        [
            Intrinsic(
                ufunc.__name__,
                (Prototype(flat, dtype),),
                partial(_reference, ufunc, types, position, part),
                partial(_expansion, LoopResult(loop, position, part)),
                widens=False,
            )
            for part, dtype in enumerate(parts)
        ]
        for position, parts in enumerate(results)
    ]


def _expansion(result: LoopResult, *arguments: Expr) -> Expr:
    return scalar.loop_result(result, arguments)


def _reference(
    ufunc: np.ufunc, types: Sequence[DType], position: int, part: int, *parts: Array
) -> Array:
    remaining = iter(parts)
    operands = [
        np.stack([next(remaining) for _ in _parts(dtype)], -1).view(dtype)[..., 0]
        for dtype in types[: ufunc.nin]
    ]
    results = ufunc(*operands, signature=tuple(types))
    result = np.asarray(results[position] if ufunc.nout > 1 else results)
    return result.imag if part else result.real
