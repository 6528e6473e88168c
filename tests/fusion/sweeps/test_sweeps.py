"""Sweeps against NumPy, with a cache so small that small arrays get them.

For a long run from fresh seeds, set CANELA_TEST_PROGRAMS.
"""

import os
from copy import copy
from dataclasses import dataclass, replace
from random import Random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import canela
from benchmarks import stencils
from canela.ir.loops import For
from canela.targets.cpu import target as cpu
from canela.targets.cpu.runtime import library
from canela.types import sizes
from tests.fusion.sweeps.random_stencils import Program

LONG_RUN = int(os.environ.get("CANELA_TEST_PROGRAMS", "0"))


@dataclass(frozen=True)
class Eager(cpu.Cpu):
    """Every sweep goes to the threads. `backwards` does each one's units singly, from the last."""

    backwards: bool = False

    def schedule(self, group, name):
        kernel, storages = super().schedule(group, name)
        if group.sweep and self.backwards:
            low, high, turn = map(sizes.symbol, ("low", "high", "turn"))
            unit = low + high - 1 - turn
            body = (For(kernel.end, unit + 1, unit + 2, kernel.body),)
            body = (For(turn, low, high, (For(kernel.begin, unit, unit + 1, body),)),)
            kernel = replace(kernel, begin=low, end=high, body=body)
        return replace(kernel, work=1 << 40) if group.sweep else kernel, storages


@pytest.fixture
def jit(monkeypatch):
    def compiled(function, cache_bytes=4096, backwards=False):
        backend = Eager(cache_bytes=cache_bytes, backwards=backwards)
        monkeypatch.setattr(cpu, "select", lambda *_: backend)
        return canela.jit(function)

    yield compiled
    library.set_threads(None)


def assert_as_plain(jitted, function, *arguments):
    """On one thread and on several."""
    theirs = [copy(x) for x in arguments]
    expected = function(*theirs)
    for threads in (1, 3):
        library.set_threads(threads)
        ours = [copy(x) for x in arguments]
        assert_array_equal(jitted(*ours), expected, strict=True)
        for got, want in zip(ours, theirs, strict=True):
            assert_array_equal(got, want)


def sweeps(jitted, *arguments):
    return [group.sweep for _, group in jitted.compile(*arguments).launches if group.sweep]


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


@pytest.mark.parametrize(
    "number",
    [
        pytest.param(k, marks=[pytest.mark.full] * (not LONG_RUN and k >= 16))
        for k in range(LONG_RUN or 150)
    ],
)
def test_random_stencils_agree_with_numpy(jit, number):
    seed = Random().getrandbits(32) if LONG_RUN else number
    program = Program(seed)
    print(f"Program({seed}) is:", program.text, sep="\n")
    function = program.function()
    jitted = jit(function, Random(seed).choice([2048, 3072, 4096]), backwards=seed % 2 == 0)
    # New sizes become symbols, and the last call reuses that program.
    for growth in (0, 1, 14) if seed % 3 == 0 else (0,):
        assert_as_plain(jitted, function, *program.arguments(growth))
    for steps in (22, 9, 0) if "range(steps)" in program.text else ():
        assert_as_plain(jitted, function, *program.arguments()[:3], steps)


@pytest.mark.parametrize("name", ["blur", "corners", "pyramid", "opening", "diffusion"])
def test_a_pipeline_is_one_kernel(jit, name):
    function, build = stencils.workloads((512, 264), (36, 44, 40))[name]
    jitted = jit(function, 16384)
    assert_as_plain(jitted, function, *build())
    ((_, group),) = jitted.compile(*build()).launches
    assert group.sweep.rings


def around(u):
    return 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


def in_place(u, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] = around(u)
    return u


def swapping(u, steps):
    v = u.copy()
    for _ in range(steps):
        v[1:-1, 1:-1] = around(u)
        u, v = v, u
    return u


def leapfrog(u, steps):
    old, new = u.copy(), np.zeros_like(u)
    for _ in range(steps):
        new[1:-1, 1:-1] = around(u) - old[1:-1, 1:-1]
        old, u, new = u, new, old
    return u


def periodic(u, steps):
    for _ in range(steps):
        u = 0.25 * (np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1))
    return u


def driven(u, steps):
    v = np.zeros_like(u)
    for t in range(steps):
        u[0] = t
        v[1:] -= 0.5 * (u[1:] - u[:-1])
        u[:-1] -= 0.5 * (v[1:] - v[:-1])
    return u


@pytest.mark.parametrize("function", [in_place, swapping, leapfrog, periodic, driven])
def test_a_loop_is_tiled_across_its_passes(jit, function):
    jitted, u = jit(function, 16384, backwards=True), noise(256, 128)
    for steps in (-1, 1, 2, 23):
        assert_as_plain(jitted, function, u, steps)
    (sweep,) = sweeps(jitted, u, 23)
    assert sweep.passes.period * sweep.passes.repeats > 1
    assert "passes at once" in str(jitted.explain(u, 23))


@pytest.mark.parametrize("function", [swapping, stencils.programs.blur])
def test_a_sweep_of_symbolic_size_serves_the_smallest_arrays(jit, function):
    jitted, steps = jit(function, 1 << 16), [19] * (function is swapping)
    for shape in [(90, 70), (91, 1500), (3, 3), (5, 40_000), (4, 9), (300, 5), (35, 64)]:
        assert_as_plain(jitted, function, noise(*shape), *steps)
    assert sweeps(jitted, noise(91, 1500), *steps)


def test_what_fits_the_cache_is_not_swept():
    assert not sweeps(canela.jit(stencils.programs.blur), noise(100, 100))


@pytest.mark.parametrize("rows", [139, 141])
def test_rolls_may_add_up_to_half_the_way_round(jit, rows):
    def drifting(u):
        for _ in range(8):
            v = np.roll(u, 10, 0)
            u = v / 3 + v / 5 + np.roll(u, 11, 0) / 7
        return u

    assert_as_plain(jit(drifting), drifting, noise(rows, 64))
