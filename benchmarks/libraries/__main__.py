"""Other packages' functions under `canela.jit`, beside the same call made plainly.

python -m benchmarks.libraries [-k REGEX] [--side N] [--seconds S] [--causes]

For each call: whether it gives the plain result under the default settings, whether it compiles
under `strict`, and its speed under the default settings, whether it compiled or not.
"""

import argparse
import importlib
import os
import re
import statistics
import time
import warnings
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

import canela
from benchmarks.libraries import calls, data
from benchmarks.report import markdown_row

ROUNDS = 3


@dataclass(frozen=True)
class Outcome:
    call: str
    is_right: bool
    refusal: str
    speed: float


def function_of(call):
    """A function that makes the call, and the names of its parameters."""
    names = dict.fromkeys(re.findall(r"(?<![\w.])[a-z_]+\b(?![=\"])", call))
    parameters = [name for name in names if name in data.ARRAYS]
    package, *path = re.match(r"[\w.]+", call)[0].split(".")
    for depth in range(len(path)):
        with suppress(ModuleNotFoundError):
            importlib.import_module(".".join([package, *path[:depth]]))
    scope = {package: importlib.import_module(package), "__name__": "caller"}
    return eval(f"lambda {', '.join(parameters)}: {call}", scope), parameters


def agree(got, want):
    if type(got) is not type(want):
        return False
    if isinstance(want, tuple | list):
        return len(got) == len(want) and all(map(agree, got, want))
    got, want = np.asarray(got), np.asarray(want)
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return False
    if want.dtype.kind not in "fc":
        return np.array_equal(got, want)
    tolerance = 1e-4 if want.real.itemsize < 8 else 1e-9
    scale = np.abs(want[np.isfinite(want)]).max(initial=0)
    return np.allclose(got, want, tolerance, tolerance * scale, equal_nan=True)


def median_time(function, arrays, seconds):
    times, end = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or not times:
        function(*arrays)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def measure(call, options):
    function, names = function_of(call)
    arrays = [data.array(name, options.side) for name in names]
    jitted, want, refusal = canela.jit(function), function(*arrays), ""
    os.environ["CANELA_STRICT"] = "1"
    try:
        jitted(*arrays)
    except Exception as error:
        refusal = str(error) or type(error).__name__
    del os.environ["CANELA_STRICT"]
    # A later call may take another way than the first.
    is_right = all(agree(jitted(*arrays), want) for _ in range(3))
    rounds = [
        [median_time(each, arrays, options.seconds) for each in (function, jitted)]
        for _ in range(ROUNDS if options.seconds else 1)
    ]
    plain, compiled = map(min, zip(*rounds, strict=True))
    return Outcome(call, is_right, refusal, plain / compiled)


def summary(label, outcomes):
    speeds = [x.speed for x in outcomes]
    counts = sum(x.is_right for x in outcomes), sum(not x.refusal for x in outcomes)
    figures = statistics.geometric_mean(speeds), min(speeds)
    losses = sum(speed < 0.9 for speed in speeds)
    return markdown_row(label, len(outcomes), *counts, *(f"{x:.2f}" for x in figures), losses)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("-k", default="", metavar="REGEX", help="only the calls that match")
    parser.add_argument("--side", type=int, default=512, help="of a matrix; a multiple of 8")
    parser.add_argument("--seconds", type=float, default=0.04, help="for each round")
    parser.add_argument("--causes", action="store_true", help="show why a call did not compile")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    groups = {"picked beforehand": calls.PICKED, "held out": calls.HELD_OUT}
    found = {label: [] for label in groups}
    print(markdown_row("call", "plain result", "compiles", "speed"), "|" + " --- |" * 4, sep="\n")
    for label, group in groups.items():
        for call in filter(re.compile(options.k).search, group):
            found[label].append(x := measure(call, options))
            verdicts = ("yes" if each else "NO" for each in (x.is_right, not x.refusal))
            print(markdown_row(f"`{call}`", *verdicts, f"{x.speed:.2f}"), flush=True)
            if options.causes and x.refusal:
                print(x.refusal)
    columns = ("plain result", "compile under `strict`", "geometric mean", "least", "under 0.9")
    print("", markdown_row("calls", "count", *columns), "|" + " --- |" * 7, sep="\n")
    print(*(summary(label, each) for label, each in found.items() if each), sep="\n")


if __name__ == "__main__":
    main()
