"""Textbook loops beside Numba and NumPy, from the same text.

python -m benchmarks.loops [-k REGEX]

Canela checks every index, and Numba none. Each call starts by copying the arguments. Plain Python
is too slow to time on the scalar programs; the tests compare with it at small sizes.
"""

import warnings
from functools import partial
from types import FunctionType

from benchmarks import race, report
from benchmarks.programs import on_canela, on_numpy
from benchmarks.textbook import scalar, slices

WORKLOADS = {
    name: (program.function, partial(program.arguments, program.large))
    for name, program in (scalar.PROGRAMS | slices.PROGRAMS).items()
}


def on_numba(function, arguments):
    """Numba needs its decorator on each helper too."""
    import numba

    warnings.simplefilter("ignore")
    scope = dict(function.__globals__)
    for name, value in function.__globals__.items():
        if isinstance(value, FunctionType) and value.__module__ == function.__module__:
            scope[name] = numba.njit(FunctionType(value.__code__, scope))
    return on_numpy(scope[function.__name__], arguments)


def on_slices(function, arguments):
    return on_numpy(function, arguments) if function.__name__ in slices.PROGRAMS else None


ENGINES = {"Canela": on_canela, "Numba": on_numba, "NumPy": on_slices}


def main():
    options, first_calls = race.parser(__doc__, list(ENGINES)).parse_args(), {}
    times = race.race("benchmarks.loops", options, first_calls)
    for title, group in (("Scalar loops", scalar), ("Loops over slices", slices)):
        if rows := {name: row for name, row in times.items() if name in group.PROGRAMS}:
            report.table(title, rows, ["Numba"], ["NumPy"])
    report.table("First calls", first_calls, ["Numba"])


if __name__ == "__main__":
    main()
