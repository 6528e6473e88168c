"""`np.fft`. A transform's length decides its steps, so each length compiles once."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from canela.arrays.functions.creation import require_cpu, zeros
from canela.arrays.functions.parameters import array_of, axes_of, axis_of, count_of
from canela.arrays.functions.ranges import positions
from canela.arrays.operators.ufuncs import deliver
from canela.arrays.registry import implements
from canela.arrays.values.array import fresh
from canela.arrays.values.operands import resolve_order, result_type, to_shape
from canela.arrays.values.storage import part_type
from canela.graph import builder
from canela.graph.library import fourier
from canela.graph.library.butterflies import Complex
from canela.types.dtypes import FLOAT32

_FORWARDS, _BACKWARDS = -1, 1


def _fitted(rows: Any, length: int) -> Any:
    """Cut, or filled with zeros, along the last axis."""
    missing = length - builder.specialise(rows.sizes[-1])
    rows = rows[..., :length]
    if missing <= 0:
        return rows
    return np.concatenate([rows, zeros((*rows.sizes[:-1], missing), rows.dtype)], -1)


def _complex(rows: Any, length: int, sign: int) -> Any:
    z = fourier.transform(Complex.of(*_fitted(rows, length).parts), sign)
    return fresh([z.real, z.imaginary])


def _from_real(rows: Any, length: int, sign: int) -> Any:
    if rows.dtype.kind == "c":
        raise TypeError("the input of a real Fourier transform cannot be complex")
    z = fourier.transform_real(_fitted(rows, length).node, sign)
    return fresh([z.real, z.imaginary])


def _to_real(rows: Any, length: int, sign: int) -> Any:
    half = Complex.of(*_fitted(rows, length // 2 + 1).parts)
    return fresh(fourier.transform_to_real(half, length, sign))


def _factor(norm: str | None, length: int, is_inverse: bool, dtype: np.dtype[Any]) -> float:
    """NumPy rounds it to the input's type, even where the result is wider."""
    if norm not in (None, "backward", "ortho", "forward"):
        raise ValueError(f'Invalid norm value {norm}; should be "backward", "ortho" or "forward".')
    if norm == "ortho":
        return float(np.reciprocal(np.sqrt(length, dtype=dtype)))
    return float(np.reciprocal(length, dtype=dtype)) if is_inverse != (norm == "forward") else 1


def _along(
    kind: Callable[[Any, int, int], Any],
    sign: int,
    a: Any,
    n: Any = None,
    axis: Any = -1,
    norm: str | None = None,
    out: Any = None,
) -> Any:
    x = array_of(a)
    axis = axis_of(axis, x.ndim)
    if n is None:
        n = 2 * (x.shape[axis] - 1) if kind is _to_real else x.shape[axis]
    if (length := range(n).stop) < 1:
        raise ValueError(f"Invalid number of FFT data points ({length}) specified.")
    dtype = result_type(x, 1.0)
    rows = np.moveaxis(x.astype(result_type(dtype, FLOAT32)), axis, -1)
    result = np.moveaxis(kind(rows, length, sign), -1, axis)
    factor = _factor(norm, length, sign == _BACKWARDS, part_type(dtype))
    result = fresh(
        [part if factor == 1 else part * factor for part in result.parts], resolve_order(x)
    )
    return deliver(result.astype(part_type(dtype)) if kind is _to_real else result, out)


def _over(
    kind: Callable[[Any, int, int], Any],
    sign: int,
    a: Any,
    s: Any = None,
    axes: Any = None,
    norm: str | None = None,
    out: Any = None,
) -> Any:
    """`kind` is for the last of the axes; the others are complex."""
    x, given = array_of(a), None if s is None else [*map(builder.specialise, to_shape(s))]
    if axes is None:
        axes = range(-(x.ndim if given is None else len(given)), 0)
    if given is not None and len(given) != len(axes):
        raise ValueError("Shape and axes have different lengths.")
    lengths = [None] * len(axes) if given is None else given
    steps = [
        (kind if k == len(axes) - 1 else _complex, x.shape[axis] if n == -1 else n, axis)
        for k, (n, axis) in enumerate(zip(lengths, axes, strict=True))
    ]
    for step, length, axis in steps if kind is _to_real else steps[::-1]:
        x = _along(step, sign, x, length, axis, norm)
    return deliver(x, out)


def _register(kind: Callable[[Any, int, int], Any], sign: int, *functions: Any) -> None:
    line, plane, space = functions
    implements(line)(partial(_along, kind, sign))
    implements(space)(partial(_over, kind, sign))

    @implements(plane)
    def over_two(
        a: Any, s: Any = None, axes: Any = (-2, -1), norm: str | None = None, out: Any = None
    ) -> Any:
        return _over(kind, sign, a, s, axes, norm, out)


_register(_complex, _FORWARDS, np.fft.fft, np.fft.fft2, np.fft.fftn)
_register(_complex, _BACKWARDS, np.fft.ifft, np.fft.ifft2, np.fft.ifftn)
_register(_from_real, _FORWARDS, np.fft.rfft, np.fft.rfft2, np.fft.rfftn)
_register(_to_real, _BACKWARDS, np.fft.irfft, np.fft.irfft2, np.fft.irfftn)
implements(np.fft.hfft)(partial(_along, _to_real, _FORWARDS))
implements(np.fft.ihfft)(partial(_along, _from_real, _BACKWARDS))


def _shifted(direction: int, x: Any, axes: Any = None) -> Any:
    x = array_of(x)
    axes = axes_of(axes, x.ndim)
    return np.roll(x, [direction * (x.shape[axis] // 2) for axis in axes], axes)


implements(np.fft.fftshift)(partial(_shifted, 1))
implements(np.fft.ifftshift)(partial(_shifted, -1))


@implements(np.fft.fftfreq)
def _frequencies(n: Any, d: Any = 1.0, device: Any = None) -> Any:
    require_cpu(device)
    index = positions(count_of(n))
    return np.where(2 * index < n, index, index - n) * (1.0 / (n * d))


@implements(np.fft.rfftfreq)
def _real_frequencies(n: Any, d: Any = 1.0, device: Any = None) -> Any:
    require_cpu(device)
    return positions(count_of(n) // 2 + 1) * (1.0 / (n * d))
