"""`scipy.fft`: Canela's own transforms where `np.fft` has the like, and else calls of SciPy."""

import inspect
from functools import partial
from typing import Any

import numpy as np

from canela.arrays.calls import probing
from canela.arrays.functions.parameters import array_of
from canela.arrays.registry import FUNCTIONS, implements_scipy, scipy_function
from canela.arrays.values.operands import result_type
from canela.graph import builder
from canela.types.dtypes import FLOAT32

_SHARED = "fft ifft rfft irfft hfft ihfft fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn"
_OTHERS = "hfft2 ihfft2 hfftn ihfftn dct idct dst idst dctn idctn dstn idstn fht ifht"
_FREQUENCIES = "fftfreq rfftfreq fftshift ifftshift"


def _has_own_form(x: Any, options: dict[str, Any]) -> bool:
    """SciPy has rules and errors of its own for all that is unusual."""
    if options.get("plan") is not None or options.get("workers") == 0 or not x.ndim:
        return False
    if not all(builder.hint(size) is not None and builder.at_least(size, 2) for size in x.sizes):
        return False
    axes, lengths = options.get("axes"), options.get("s")
    if lengths is not None and not (
        isinstance(lengths, tuple | list) and 0 < len(lengths) <= x.ndim
    ):
        return False
    if axes is None:
        return True
    if not (
        isinstance(axes, tuple | list) and all(axis in range(-x.ndim, x.ndim) for axis in axes)
    ):
        return False
    return 0 < len(axes) == len({axis % x.ndim for axis in axes})


def _transform(name: str, /, *args: Any, **kwargs: Any) -> Any:
    function = scipy_function(f"scipy.fft.{name}")
    bound = inspect.signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    if "overwrite_x" in bound.arguments:
        bound.arguments["overwrite_x"] = False
    x, options = array_of(bound.args[0]), bound.arguments
    if name not in _SHARED.split() or not _has_own_form(x, options):
        return probing.call(f"scipy.fft.{name}", function, (x, *bound.args[1:]), bound.kwargs)
    shared = {word: options[word] for word in ("n", "s", "axis", "axes", "norm") if word in options}
    given = x.astype(result_type(result_type(x, 1.0), FLOAT32), copy=False)
    return FUNCTIONS[getattr(np.fft, name)](given, **shared).copy("C")


def _as_numpys(name: str, /, *args: Any, xp: Any = None, **kwargs: Any) -> Any:
    return FUNCTIONS[getattr(np.fft, name)](*args, **kwargs)


for _name in f"{_SHARED} {_OTHERS}".split():
    implements_scipy(f"scipy.fft.{_name}", partial(_transform, _name))
for _name in _FREQUENCIES.split():
    implements_scipy(f"scipy.fft.{_name}", partial(_as_numpys, _name))
