"""Runs a function plainly and jitted, each on its own copy of the arguments, and compares all."""

import copy
import dataclasses
import warnings
from collections import deque

import numpy as np

import canela


def described(value):
    """Equal for two values of the same types, structure and bits, with all NaNs alike."""
    if isinstance(value, np.ndarray | np.generic):
        return type(value), value.dtype, value.shape, repr(value.tolist())
    if isinstance(value, dict):
        return type(value), [(described(key), described(each)) for key, each in value.items()]
    if isinstance(value, list | tuple | deque):
        return type(value), [*map(described, value)]
    if isinstance(value, set):
        return set, sorted(map(repr, value))
    if isinstance(value, BaseException):
        return next(c for c in type(value).__mro__ if not c.__name__.startswith(("_", "UFunc")))
    if dataclasses.is_dataclass(value):
        return type(value), described(vars(value))
    return type(value), repr(value)


def outcome(function, *arguments):
    """The result, or the error. A refusal is raised."""
    try:
        return function(*arguments)
    except canela.CanelaError:
        raise
    except (Exception, SystemExit, KeyboardInterrupt) as error:
        return error


def assert_twins(function, *calls, jitted=None):
    """An object that several calls are given is the same in each. Returns the jitted function."""
    jitted = jitted or canela.jit(function)
    for plain, other in zip(copy.deepcopy(calls), copy.deepcopy(calls), strict=True):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)
            want, got = outcome(function, *plain), outcome(jitted, *other)
        assert described(got) == described(want), f"{got!r} for {want!r}"
        assert described(other) == described(plain)
    return jitted
