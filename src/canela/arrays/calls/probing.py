"""Finds the types of a pure function's results by calling it on small examples.

The examples have the arguments' types and layouts, and sizes that compare as theirs do. A result's
size is then the simplest formula in the arguments' sizes that fits all the examples. The running
call checks the real result, so a wrong guess is a rare outcome and never a wrong answer.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cmp_to_key, partial
from itertools import combinations
from typing import Any, TypeAlias

import numpy as np

from canela.arrays import folding
from canela.arrays.calls import calling
from canela.arrays.calls.calling import Expected
from canela.arrays.calls.passing import leaves, mapped
from canela.arrays.values import context, layout
from canela.arrays.values.array import TracedArray, TracedScalar
from canela.arrays.values.evaluation import concrete, is_evaluable, known
from canela.arrays.values.numbers import PYTHON_NUMBERS, ReadBool, TracedInt, TracedNumber
from canela.arrays.values.operands import checked_dtype
from canela.arrays.values.traced import is_traced
from canela.errors import CanelaError
from canela.graph import builder
from canela.types import sizes
from canela.types.dtypes import Array, DType
from canela.types.sizes import Size

Example: TypeAlias = Callable[[tuple[int, ...], DType], Array]
_Scale: TypeAlias = dict[Size, int]
"""The size that an example has in place of each of the arguments'."""

_KEPT = 8
"""A size up to this is the same in the examples, as options often depend on it."""
_STEPS = (2, 7)
"""In each example, how far apart the other sizes are."""
_NEAR = (0, 1, -1, 2, -2)


def well_conditioned(shape: tuple[int, ...], dtype: DType) -> Array:
    """Symmetric positive definite if square. A vector of integers is a valid index, or pivot."""
    if len(shape) < 2:
        place = np.arange(int(np.prod(shape))).reshape(shape)
        if dtype.kind in "biu":
            return np.asarray((place == 0) & (shape != (1,))).astype(dtype)
        return np.asarray(1 / (1 + place) ** 2).astype(dtype)
    rows, columns = np.indices(shape[-2:])
    matrix = np.where(rows == columns, 3 + rows % 5, 0.25 ** abs(rows - columns))
    return np.broadcast_to(np.floor(matrix) if dtype.kind in "biu" else matrix, shape).astype(dtype)


def call(
    name: str,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    *,
    unsized: Collection[tuple[int, int]] = (),
    example: Example = well_conditioned,
) -> Any:
    """`function(*args, **kwargs)`, which is pure: now if the arguments are constants, else later.

    The results' types and nesting may not depend on the arrays' contents, nor may their sizes,
    except for the `unsized` ones. Each of those is (position among the results, axis).
    """
    traced = [x for x in leaves((args, dict(kwargs))) if is_traced(x)]
    if not (calling.is_possible() or all(map(is_evaluable, traced))):
        raise calling.needs_python(name)
    if not calling.is_possible() or all(known(x) is not None for x in traced):
        return folding.fold(name, function, args, kwargs)
    args, kwargs = mapped(_settled, (tuple(args), dict(kwargs)))
    found = expected(name, function, args, kwargs, unsized, example)
    return calling.call(name, function, args, kwargs, found)


def _settled(value: Any) -> Any:
    """Python's ints and bools are options, on which the results' types may depend."""
    is_option = isinstance(value, TracedInt | ReadBool) and is_evaluable(value)
    return concrete(value) if is_option else value


def expected(
    name: str,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    unsized: Collection[tuple[int, int]] = (),
    example: Example = well_conditioned,
) -> Any:
    """The results as `calling.call` wants them described."""
    arrays = [x for x in leaves((args, kwargs)) if isinstance(x, TracedArray)]
    own = list(dict.fromkeys(size for x in arrays for size in x.sizes))
    attempt = partial(_attempt, function, (args, kwargs), example)
    small = [attempt(scale) for scale in _scales(own)]
    probes = [x for x in small if x.error is None]
    is_hinted = all(builder.hint(size) is not None for size in own)
    if all(x.error is None for x in small[: len(_STEPS)]):
        found = _described(name, probes, unsized)
        wanted = (x for x in leaves(found) if isinstance(x, Expected))
        if not is_hinted or sum(x.shape.count(None) for x in wanted) <= len(unsized):
            return found
    whole = attempt({size: builder.specialise(size) for size in own}) if is_hinted else small[0]
    if whole.error is None:
        return _described(name, [whole] if is_hinted else probes, unsized)
    # Such an error may be the examples' fault, where another comes from the shapes or options.
    is_numerical = isinstance(whole.error, np.linalg.LinAlgError) or "NaN" in str(whole.error)
    if not is_hinted or is_numerical:
        raise folding.not_compiled(name, f" for these arguments ({whole.error})")
    raise whole.error


@dataclass(frozen=True, slots=True)
class _Probe:
    scale: _Scale
    result: Any = None
    error: Exception | None = None


def _attempt(function: Callable[..., Any], given: Any, example: Example, scale: _Scale) -> _Probe:
    args, kwargs = mapped(partial(_stand_in, example, scale), given)
    token = context.ACTIVE.set(None)
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            return _Probe(scale, function(*args, **kwargs))
    except CanelaError:
        raise
    except Exception as error:
        return _Probe(scale, error=error.with_traceback(None))
    finally:
        context.ACTIVE.reset(token)


def _stand_in(example: Example, scale: _Scale, value: Any) -> Any:
    if isinstance(value, TracedNumber):
        return value.formula.value if value.formula else value.kind(1)
    if not isinstance(value, TracedArray):
        return value
    if not value.ndim and (constant := known(value)) is not None:
        return constant
    array = example(tuple(scale[size] for size in value.sizes), value.dtype)
    array = array.transpose(value.order).astype(value.declared_dtype, "C")
    array = array.transpose(layout.inverse(value.order))
    return array[()] if isinstance(value, TracedScalar) else array


def _compared(a: Size, b: Size) -> int:
    return 0 if builder.same(a, b) else 1 if builder.at_least(a, b) else -1


def _scales(own: Sequence[Size]) -> Iterator[_Scale]:
    """Sizes that depend on data are taken to be equal, and large; in a last example, small."""
    hinted = sorted((x for x in own if builder.hint(x) is not None), key=cmp_to_key(_compared))
    others = [size for size in own if size not in hinted]
    for step in _STEPS:
        scale: _Scale = {}
        last = 1
        for before, size in zip([None, *hinted], hinted, strict=False):
            if isinstance(size, int) and size <= _KEPT:
                last = size
            elif before is None or _compared(before, size):
                last = _after(last, size, hinted, step)
            scale[size] = last
        yield scale | dict.fromkeys(others, max(last, _KEPT) + 2 * step)
    if others:
        yield scale | dict.fromkeys(others, 1)


def _after(last: int, size: Size, ascending: Sequence[Size], step: int) -> int:
    """A symbolic size that is tiny, or below one that is kept, has no room to vary in."""
    later = ascending[ascending.index(size) :]
    if not builder.at_least(size, 2) or any(isinstance(x, int) and x <= _KEPT for x in later):
        return builder.specialise(size)
    return max(last, _KEPT) + step


def _described(name: str, probes: Sequence[_Probe], unsized: Collection[tuple[int, int]]) -> Any:
    columns = enumerate(zip(*(leaves(probe.result) for probe in probes), strict=True))

    def describe(first: Any) -> Any:
        position, values = next(columns)
        if first is None or isinstance(first, str):
            return first
        if type(first) in PYTHON_NUMBERS:
            return Expected((), np.dtype(type(first)), form=type(first))
        if isinstance(first, np.generic):
            return Expected((), checked_dtype(first.dtype), form=np.generic)
        if type(first) is not np.ndarray:
            raise folding.not_compiled(name, f", as it returns a {type(first).__name__}")
        shape = tuple(
            None if (position, axis) in unsized else _formula(probes, found)
            for axis, found in enumerate(zip(*(x.shape for x in values), strict=True))
        )
        return Expected(shape, checked_dtype(first.dtype), layout.order_of(first))

    return mapped(describe, probes[0].result)


def _formula(probes: Sequence[_Probe], found: Sequence[int]) -> Size | None:
    """The size that is `found` in each probe."""
    if len(set(found)) == 1:
        return found[0]
    own = {size: [probe.scale[size] for probe in probes] for size in probes[0].scale}
    candidates = [(size + k, [n + k for n in each]) for k in _NEAR for size, each in own.items()]
    for (a, first), (b, second) in combinations(own.items(), 2):
        candidates.append((sizes.minimum(a, b), list(map(min, first, second))))
    return next((size for size, values in candidates if values == list(found)), None)
