"""Calls of ufuncs, and Python's operators, with NumPy 2's promotion and the result's layout."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from canela.arrays import folding
from canela.arrays.calls import inner_loops, probing
from canela.arrays.operators import complexes, reals
from canela.arrays.registry import FUNCTIONS, implements
from canela.arrays.values import context, layout
from canela.arrays.values.array import TracedArray, TracedScalar, from_memory, scalar
from canela.arrays.values.broadcasting import broadcast_shapes
from canela.arrays.values.context import unsupported
from canela.arrays.values.evaluation import known
from canela.arrays.values.layout import Order
from canela.arrays.values.numbers import TracedFloat, TracedInt
from canela.arrays.values.operands import (
    as_traced,
    broadcast_parts,
    cast_parts,
    checked_dtype,
    common_order,
    is_weak,
    weak_type,
)
from canela.arrays.values.selection import Selection, shared_mask, uncompacted
from canela.arrays.values.storage import Parts
from canela.arrays.values.traced import COMPARISONS, OPERATORS
from canela.catalogue import CATALOGUE
from canela.graph import builder, ops
from canela.graph.nodes import Node
from canela.types import dtypes
from canela.types.dtypes import BOOL, FLOAT32, FLOAT64, INT64, UINT64, DType
from canela.types.sizes import Shape

_Kernel = Callable[..., Sequence[Parts]]
"""Each operand's parts to each result's."""

_SAME_NAME = "erf erfc exp10 exp2 expm1 log1p cbrt ndtr logit log_expit xlogy xlog1py"
SCIPY_UFUNCS = {name: name for name in _SAME_NAME.split()} | {"expit": "sigmoid"}
"""What the tables call each ufunc of `scipy.special`."""
_COMPARING = frozenset(COMPARISONS.values())
_POWERS = (np.power, np.float_power)
_OPERATOR_POWERS = {(int, 2): np.square, (int, -1): np.reciprocal, (float, 0.5): np.sqrt}


def name_of(ufunc: np.ufunc) -> str | None:
    """What the tables call a ufunc of NumPy's or SciPy's. SciPy is never imported for this."""
    name = ufunc.__name__
    if getattr(np, name, None) is ufunc:
        return name
    is_scipys = getattr(sys.modules.get("scipy.special"), name, None) is ufunc
    return SCIPY_UFUNCS.get(name) if is_scipys else None


@lru_cache(4096, typed=True)
def _loop_types(ufunc: np.ufunc, signature: Any, casting: Any, *types: Any) -> tuple[DType, ...]:
    options = {} if signature is None else {"signature": signature}
    loop = tuple(map(checked_dtype, ufunc.resolve_dtypes(types, casting=casting, **options)))
    if ufunc.__name__.startswith("logical_"):
        return (BOOL,) * ufunc.nargs
    return loop


def _promotion_types(operands: Sequence[Any]) -> list[Any]:
    if not any(isinstance(x, TracedArray) for x in operands):
        return [np.dtype(weak_type(x)) for x in operands]
    return [
        x.dtype if isinstance(x, TracedArray) else BOOL if weak_type(x) is bool else weak_type(x)
        for x in operands
    ]


def _shortcut(exponent: float) -> float | None:
    return exponent if reals.has_shortcut(exponent) else None


def _power_kernel(exponent: Any, dtype: DType) -> _Kernel:
    single = not getattr(exponent, "ndim", 0)
    value = known(exponent) if single else None
    if isinstance(exponent, TracedFloat | TracedInt) and (formula := exponent.formula):
        value = context.tracing().script.decide(_shortcut, formula)
    if value is not None:
        with np.errstate(all="ignore"):
            value = np.array(value).astype(dtype).item()
    if dtype.kind == "c":
        return lambda z, w: [complexes.power(z, w, value)]
    if dtypes.is_integer(dtype):
        return lambda x, y: [(reals.integer_power(x[0], y[0], value),)]
    if value is not None:
        return lambda x, y: [(reals.float_power(x[0], y[0], value),)]
    if single and isinstance(exponent, TracedArray) and dtype in (FLOAT32, FLOAT64):
        return lambda x, y: [(reals.scalar_power(x[0], y[0]),)]
    return lambda x, y: [(ops.apply("power", x[0], y[0]),)]


@lru_cache(1024)
def _kernel(ufunc: np.ufunc, loop: tuple[DType, ...]) -> _Kernel | None:
    name = name_of(ufunc) or ""
    if loop[0].kind == "c":
        function = complexes.COMPLEX.get(name)
        return function and (lambda *operands: [function(*operands)])
    if ufunc in _COMPARING and loop[0] != loop[1]:
        return lambda x, y: [(reals.compare_mixed(ufunc, x[0], y[0]),)]
    if name not in reals.COMPOSED and name not in CATALOGUE:
        return None

    def kernel(*operands: Parts) -> list[Parts]:
        nodes = [parts[0] for parts in operands]
        results = (
            reals.COMPOSED[name](*nodes) if name in reals.COMPOSED else ops.apply(name, *nodes)
        )
        return [(results,)] if isinstance(results, Node) else [(node,) for node in results]

    return kernel


def _plan(
    ufunc: np.ufunc, operands: list[Any], loop: tuple[DType, ...]
) -> tuple[_Kernel | None, tuple[DType, ...]]:
    """The kernel and its types. An integer array compares exactly with any Python int."""
    if ufunc in _POWERS:
        return _power_kernel(operands[1], loop[0]), loop
    if ufunc in _COMPARING and dtypes.is_integer(loop[0]):
        low, high = dtypes.limits(loop[0])
        if any(isinstance(x, TracedInt) for x in operands):
            wide = (UINT64 if getattr(x, "dtype", None) == UINT64 else INT64 for x in operands)
            loop = (*wide, BOOL)
        elif any(type(x) is int and not low <= x <= high for x in operands):
            answer = ufunc(*(np.int8(np.sign(x) if type(x) is int else 0) for x in operands))
            operands[:] = [0 if type(x) is int else x for x in operands]
            return lambda x, _: [(ops.full(x[0].shape, answer, BOOL),)], loop
    return _kernel(ufunc, loop) or inner_loops.kernel(ufunc, loop), loop


def _target(out: Any) -> TracedArray:
    if isinstance(out, np.ndarray):
        raise unsupported(
            "this writes a traced value into an array that Canela did not see being made.",
            "Make the array with np.array or np.zeros in the function, or pass it as an argument.",
        )
    if not isinstance(out, TracedArray) or isinstance(out, TracedScalar):
        raise TypeError("return arrays must be of ArrayType")
    out.require_writeable("output array")
    return out


def deliver(result: TracedArray, out: Any, casting: Any = "same_kind") -> TracedArray:
    """Handle a function's `out=`: store the result there, or just return it if that is None."""
    if isinstance(out, tuple):
        (out,) = out
    if out is None:
        return result
    target = _target(out)
    if not np.can_cast(result.dtype, target.dtype, casting):
        raise TypeError(
            f"Cannot cast output from {result.dtype!r} to {target.dtype!r} "
            f"with casting rule {casting!r}"
        )
    if result.ndim != target.ndim:
        raise ValueError(f"the output has {target.ndim} dimensions, not {result.ndim}")
    for have, want in zip(target.sizes, result.sizes, strict=True):
        ops.require_same(have, want, "the output has an axis of size {} where {} is needed")
    order = target.order
    target.store(broadcast_parts(result, target.dtype, target.sizes, order), order)
    return target


def _result_shape(operands: Sequence[Any], targets: Sequence[TracedArray]) -> Shape:
    shapes = [x.sizes for x in (*targets, *operands) if isinstance(x, TracedArray) and x.sizes]
    if targets and any(builder.hint(size) is None for size in targets[0].sizes):
        return targets[0].sizes
    shape = broadcast_shapes(*shapes)
    for target in targets:
        if target.sizes == shape:
            continue
        message = (
            f"non-broadcastable output operand with shape {ops.show_shape(target.sizes)} "
            f"doesn't match the broadcast shape {ops.show_shape(shape)}"
        )
        if target.ndim != len(shape):
            raise ValueError(message)
        for have, want in zip(target.sizes, shape, strict=True):
            ops.require_same(have, want, message)
    return targets[0].sizes if targets else shape


def _result_order(letter: str | None, operands: Sequence[Any], rank: int) -> Order:
    arrays = [x for x in operands if isinstance(x, TracedArray)]
    letter = (letter or "K").upper()
    if letter == "K":
        return common_order(*arrays)
    if letter == "A":
        fortran = all(
            layout.is_dense(x.sizes[::-1], x.byte_strides[::-1], x.itemsize) for x in arrays
        )
        letter = "F" if fortran else "C"
    return layout.c_order(rank)[:: -1 if letter == "F" else 1]


@implements(method="ufunc.__call__")
def call(ufunc: np.ufunc, *inputs: Any, **options: Any) -> Any:
    """`ufunc(*inputs, **options)`, whether or not any input is traced."""
    if ufunc in FUNCTIONS:
        if isinstance(options.get("out"), tuple):
            (options["out"],) = options["out"]
        return FUNCTIONS[ufunc](*inputs, **options)
    if not ufunc.nin <= len(inputs) <= ufunc.nargs:
        raise TypeError(f"{ufunc.__name__}() takes from {ufunc.nin} to {ufunc.nargs} arguments")
    out = options.pop("out", inputs[ufunc.nin :])
    outs = [*(out if isinstance(out, tuple) else (out,)), *[None] * ufunc.nout][: ufunc.nout]
    operands = [x if is_weak(x) else as_traced(x) for x in inputs[: ufunc.nin]]
    # Only a power can raise, which it must not do for elements that were not selected.
    # And another library's ufunc may take too long on them.
    harmless = ufunc.nout == 1 and not options and name_of(ufunc) is not None
    if ufunc is np.power:
        harmless = harmless and is_weak(operands[1]) and (known(operands[1]) or 0).real > 0
    mask = shared_mask(operands + outs) if harmless else None
    if mask is None or (outs[0] is not None and not isinstance(outs[0], Selection)):
        results = _apply(ufunc, operands, outs, **options)
        return results[0] if ufunc.nout == 1 else tuple(results)
    (dense,) = _apply(ufunc, [*map(uncompacted, operands)], [uncompacted(outs[0])])
    return Selection(dense, mask) if outs[0] is None else outs[0]


def _apply(
    ufunc: np.ufunc,
    operands: list[Any],
    outs: Sequence[Any],
    *,
    where: Any = True,
    dtype: Any = None,
    signature: Any = None,
    casting: str = "same_kind",
    order: str | None = "K",
    subok: bool = True,
) -> Sequence[Any]:
    targets = [_target(out) for out in outs if out is not None]
    if dtype is not None:
        signature = (None,) * ufunc.nin + (np.dtype(dtype),) * ufunc.nout
    wanted = [None if out is None else out.dtype for out in outs]
    loop = _loop_types(ufunc, signature, casting, *_promotion_types(operands), *wanted)
    kernel, loop = _plan(ufunc, operands, loop)
    if kernel is None:
        kind = " of complex numbers" if loop[0].kind == "c" else ""
        name = f"the ufunc {ufunc.__name__}{kind}"
        if targets or where is not True:
            raise folding.not_compiled(name)
        found = probing.call(name, ufunc, operands, {} if dtype is None else {"dtype": dtype})
        return found if ufunc.nout > 1 else [found]
    masks = [] if where is True else [as_traced(where)]
    if masks and masks[0].dtype != BOOL and isinstance(where, TracedArray | np.ndarray):
        raise TypeError(f"Cannot cast array data from {masks[0].dtype!r} to dtype('bool')")
    shape = _result_shape(operands + masks, targets)
    axes = targets[0].order if targets else _result_order(order, operands + masks, len(shape))
    values = [broadcast_parts(x, t, shape, axes) for x, t in zip(operands, loop, strict=False)]
    mask = broadcast_parts(masks[0], BOOL, shape, axes)[0] if masks else None
    if mask is not None and ufunc is np.power and dtypes.is_integer(loop[1]):
        values[1] = (ops.where(mask, values[1][0], 0),)
    results = []
    for parts, out, result_type in zip(kernel(*values), outs, loop[ufunc.nin :], strict=True):
        parts = cast_parts(parts, result_type)
        if out is None:
            results.append(from_memory(parts, axes) if shape else scalar(parts))
            continue
        out.store(cast_parts(parts, out.dtype), axes, mask)
        results.append(out)
    return results


@implements(method="operator")
def operate(name: str, *operands: Any, out: TracedArray | None = None) -> Any:
    ufunc, first, last = OPERATORS[name], operands[0], operands[-1]
    if name in ("eq", "ne") and (last is None or isinstance(last, str)):
        if isinstance(first, TracedScalar):
            return getattr(operator, name)(first.dtype.type(0), last)
        return call(np.logical_or if name == "ne" else np.logical_and, first, name == "ne")
    if name == "mul" and isinstance(first, list | tuple) != isinstance(last, list | tuple):
        sequence, count = (first, last) if isinstance(first, list | tuple) else (last, first)
        if isinstance(count, TracedScalar):
            return sequence * operator.index(count)
    if name == "pow" and isinstance(first, TracedArray) and not isinstance(first, TracedScalar):
        if isinstance(last, TracedFloat | TracedInt) and (formula := last.formula):
            fixed = context.tracing().script.decide(_shortcut, formula)
            last = last if fixed is None else fixed
        faster = _OPERATOR_POWERS.get((type(last), last)) if type(last) in (int, float) else None
        if faster is np.square or (faster and first.dtype.kind in "fc"):
            ufunc, operands = faster, (first,)
    return call(ufunc, *operands) if out is None else call(ufunc, *operands, out=out)
