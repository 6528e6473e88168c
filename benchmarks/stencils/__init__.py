"""Pipelines of stencils, as plain NumPy, and in Halide under each automatic scheduler."""

from functools import partial

import numpy as np

from benchmarks.race import normal
from benchmarks.stencils import programs

SCHEDULERS = ("Mullapudi2016", "Adams2019", "Li2018")


def _bytes(shape):
    return lambda: [np.random.default_rng(0).integers(0, 256, shape, np.uint8)]


def workloads(image=(3000, 4000), field=(260, 260, 160), cube=(256, 256, 256)):
    inner = (field[0] - 4, field[1] - 4, field[2])
    builders = {
        "blur": normal(image),
        "unsharp": normal(image),
        "corners": normal(image),
        "pyramid": normal(image),
        "opening": _bytes(image),
        "diffusion": normal(field, inner),
        "heat_2d": normal(image),
        "heat_3d": normal(cube),
    }
    return {name: (getattr(programs, name), build) for name, build in builders.items()}


def on_canela(function, arrays):
    import canela

    return partial(canela.jit(function), *arrays)


def on_halide(scheduler, function, arrays):
    from benchmarks.stencils import in_halide

    return in_halide.scheduled(getattr(in_halide, function.__name__), arrays, scheduler)


WORKLOADS = workloads()
ENGINES = {
    "Canela": on_canela,
    "NumPy": lambda function, arrays: partial(function, *arrays),
    **{name: partial(on_halide, name) for name in SCHEDULERS},
}
