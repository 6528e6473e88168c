"""Textbook algorithms, written as people write them for Numba."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Program:
    function: Callable
    build: Callable
    """A generator and a size to the arguments."""
    small: int
    """The size for tests, beside plain Python."""
    large: int
    independent: str = ""
    """The counter of a loop that Numba's `prange` can take."""

    def arguments(self, size):
        return list(self.build(np.random.default_rng(0), size))


def collector(programs):
    """A decorator that enters a function in `programs`, and leaves it as it is."""

    def program(build, small, large, independent=""):
        def enter(function):
            programs[function.__name__] = Program(function, build, small, large, independent)
            return function

        return enter

    return program
