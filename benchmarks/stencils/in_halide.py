"""The same pipelines in Halide, whose first coordinate is NumPy's last.

Each takes buffers, and gives the result's function and its shape as NumPy has it. Sizes are fixed
when it compiles, as they are for Canela. Halide writes to the same output in every call.
"""

import os
from functools import reduce
from pathlib import Path

import halide as hl
import numpy as np

from benchmarks.stencils.programs import BINOMIAL, LEVELS, STEPS_2D, STEPS_3D, WINDOW

x, y, z = hl.Var("x"), hl.Var("y"), hl.Var("z")
f32 = hl.f32
_OPTIONS = {("Adams2019", "heat_3d"): {"beam_size": "1"}}
"""With its usual beam, that search alone would take longer than all the others."""


def _stage(value, *coordinates):
    function = hl.Func()
    function[coordinates or (x, y)] = value
    return function


def _shape(buffer):
    return tuple(buffer.dim(k).extent() for k in reversed(range(buffer.dimensions())))


def _less(buffer, margin):
    return tuple(n - margin for n in _shape(buffer))


def _total(terms):
    return reduce(lambda a, b: a + b, terms)


def blur(image):
    across = _stage((image[x, y] + image[x + 1, y] + image[x + 2, y]) / 3)
    return _stage((across[x, y] + across[x, y + 1] + across[x, y + 2]) / 3), _less(image, 2)


def _smoothed(image, shape, step=1):
    source = _stage(image[x, y])
    padded = hl.BoundaryConditions.repeat_edge(source, [(0, n) for n in shape[::-1]])
    down = _stage(_total(f32(w) * padded[x, step * y + k - 2] for k, w in enumerate(BINOMIAL)))
    return _stage(_total(f32(w) * down[step * x + k - 2, y] for k, w in enumerate(BINOMIAL)))


def unsharp(image):
    smooth = _smoothed(image, _shape(image))
    return _stage(image[x, y] + f32(1.5) * (image[x, y] - smooth[x, y])), _shape(image)


def _box(value):
    source = _stage(value)
    across = _stage(source[x, y] + source[x + 1, y] + source[x + 2, y])
    return _stage(across[x, y] + across[x, y + 1] + across[x, y + 2])[x, y]


def corners(image):
    across, down = _stage(image[x + 2, y] - image[x, y]), _stage(image[x, y + 2] - image[x, y])
    gx = _stage((across[x, y] + 2 * across[x, y + 1] + across[x, y + 2]) * f32(0.125))[x, y]
    gy = _stage((down[x, y] + 2 * down[x + 1, y] + down[x + 2, y]) * f32(0.125))[x, y]
    xx, yy, xy = _box(gx * gx), _box(gy * gy), _box(gx * gy)
    return _stage(xx * yy - xy * xy - f32(0.04) * (xx + yy) * (xx + yy)), _less(image, 4)


def pyramid(image):
    levels, shape = [image], _shape(image)
    for k in range(LEVELS):
        levels.append(_smoothed(levels[-1], [n >> k for n in shape], 2))
    result = levels[-1]
    for k in reversed(range(LEVELS)):
        detail = levels[k][x, y] - levels[k + 1][x // 2, y // 2]
        result = _stage(result[x // 2, y // 2] + f32(1.25) * detail)
    return result, shape


def _extreme(pick, image):
    down = _stage(reduce(pick, (image[x, y + k] for k in range(WINDOW))))
    return _stage(reduce(pick, (down[x + k, y] for k in range(WINDOW))))


def opening(image):
    return _extreme(hl.max, _extreme(hl.min, image)), _less(image, 2 * WINDOW - 2)


def diffusion(field, coefficient):
    u = _stage(field[x, y + 2, z + 2], x, y, z)
    around = u[x, y, z + 1] + u[x, y, z - 1] + u[x, y + 1, z] + u[x, y - 1, z]
    lap = _stage(4 * u[x, y, z] - around, x, y, z)

    def limited(*ahead):
        flux = lap[ahead] - lap[x, y, z]
        return _stage(hl.select(flux * (u[ahead] - u[x, y, z]) > 0, f32(0), flux), x, y, z)

    north, east = limited(x, y, z + 1), limited(x, y + 1, z)
    change = north[x, y, z] - north[x, y, z - 1] + east[x, y, z] - east[x, y - 1, z]
    return _stage(u[x, y, z] - coefficient[x, y, z] * change, x, y, z), _shape(coefficient)


def _stepped(start, steps, update):
    """A stage for each step, which keeps the borders as they are."""
    here, extents = (x, y, z)[: start.dimensions()], _shape(start)[::-1]
    tests = ((p > 0) & (p < n - 1) for p, n in zip(here, extents, strict=True))
    inside = reduce(lambda a, b: a & b, tests)
    u = hl.BoundaryConditions.repeat_edge(start)
    for _ in range(steps):
        around = _total(
            u[(*here[:k], here[k] + side, *here[k + 1 :])]
            for k in reversed(range(len(here)))
            for side in (-1, 1)
        )
        u = _stage(hl.select(inside, hl.likely(update(u[here], around)), u[here]), *here)
    return u, _shape(start)


def heat_2d(start):
    return _stepped(start, STEPS_2D, lambda u, around: f32(0.2) * (u + around))


def heat_3d(start):
    return _stepped(start, STEPS_3D, lambda u, around: u + f32(0.125) * (around - 6 * u))


def scheduled(define, arrays, scheduler):
    """A call of the pipeline, as that scheduler would have it on this machine's cores."""
    (plugin,) = Path(hl.__file__).parent.rglob(f"*autoschedule_{scheduler.lower()}.*")
    hl.load_plugin(str(plugin))
    cores = str(len(os.sched_getaffinity(0)))
    os.environ["HL_NUM_THREADS"] = cores
    function, shape = define(*map(hl.Buffer, arrays))
    function.set_estimates([(0, n) for n in shape[::-1]])
    for coordinate, extent in zip(function.args(), shape[::-1], strict=True):
        function.bound(coordinate, 0, extent)
    pipeline, target = hl.Pipeline(function), hl.get_jit_target_from_environment()
    options = {"parallelism": cores, **_OPTIONS.get((scheduler, define.__name__), {})}
    pipeline.apply_autoscheduler(target, hl.AutoschedulerParams(scheduler, options))
    compiled, result = pipeline.compile_to_callable([], target), np.empty(shape, arrays[0].dtype)

    def call():
        compiled(result)
        return result

    return call
