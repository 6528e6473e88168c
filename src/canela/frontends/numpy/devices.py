"""Calls on PyTorch's and CuPy's device arrays, which are traced and run through their mirrors."""

from collections.abc import Callable
from typing import Any

import numpy as np

from canela.capture.kinds import ATOMS, name_of
from canela.capture.specialising import Capture
from canela.errors import UnsupportedError
from canela.frontends.numpy.containers import flatten
from canela.runtime.gpu.mirrors import Mirrors, active, is_on_device


def has_device_arrays(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    try:
        return any(map(is_on_device, flatten((args, kwargs))[0]))
    except RecursionError:
        return False  # A container that holds itself is the tracer's business.


def require_no_effects(captured: Capture, function: Callable[..., Any]) -> None:
    if captured.has_effects:
        raise UnsupportedError(
            f"`{name_of(function)}` is given device arrays, and changes outside state.",
            "Return the new values, or write them into arrays that are arguments.",
        )


def _mirrored(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Mirrors, Any, Any]:
    """The arguments again, with a mirror in place of each device array."""
    leaves, rebuild = flatten((args, kwargs))
    mirrors = Mirrors([leaf for leaf in leaves if is_on_device(leaf)])
    args, kwargs = rebuild(map(mirrors.mirror, leaves))
    return mirrors, args, kwargs


def inspect(method: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """For a method that only looks at the arguments' layout."""
    _, args, kwargs = _mirrored(args, kwargs)
    return method(*args, **kwargs)


def call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`function` must store nothing outside itself, as a mirror means nothing after the call."""
    mirrors, args, kwargs = _mirrored(args, kwargs)
    token = active.set(mirrors)
    try:
        leaves, rebuild = flatten(function(*args, **kwargs))
    finally:
        active.reset(token)
    for leaf in leaves:
        if type(leaf) not in ATOMS and not isinstance(leaf, np.ndarray | np.generic | np.dtype):
            raise UnsupportedError(
                f"a function that is given device arrays returns a {type(leaf).__name__}.",
                "Return arrays and numbers, in tuples, lists, dicts or dataclasses.",
            )
    distinct = {id(leaf): leaf for leaf in leaves if isinstance(leaf, np.ndarray)}
    exported = {key: mirrors.export(array) for key, array in distinct.items()}
    return rebuild(exported.get(id(leaf), leaf) for leaf in leaves)
