"""What runs on a worker: compiles each stage for this CPU on first use, and runs it on chunks."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import numpy as np

from canela.errors import CanelaError
from canela.frontends.dask.shipping import Recipe
from canela.frontends.dask.tasks import TaskGraph
from canela.pipeline import Program, compile_graph, unthreaded_target
from canela.types.dtypes import Array
from canela.version import __version__

_KEPT_RECIPES = 8


class _Compiled:
    def __init__(self) -> None:
        self.compilations = 0
        self._recipes: OrderedDict[str, tuple[list[TaskGraph], dict[int, Program]]] = OrderedDict()
        self._lock = threading.Lock()

    def stage(self, recipe: Recipe, number: int) -> tuple[TaskGraph, Program]:
        with self._lock:
            if recipe.token not in self._recipes:
                if recipe.version != __version__:
                    raise CanelaError(
                        f"this worker has Canela {__version__}, and the client {recipe.version}.",
                        "Install the same version on both.",
                    )
                self._recipes[recipe.token] = recipe.unpack(), {}
                if len(self._recipes) > _KEPT_RECIPES:
                    self._recipes.popitem(last=False)
            self._recipes.move_to_end(recipe.token)
            tasks, programs = self._recipes[recipe.token]
            if number not in programs:
                program = compile_graph(tasks[number].graph, unthreaded_target(recipe.target))
                _ = program.entry
                programs[number] = program
                self.compilations += 1
            return tasks[number], programs[number]


COMPILED = _Compiled()


def run(
    recipe: Recipe, given: Sequence[Array], number: int, place: Sequence[int], *chunks: Any
) -> tuple[Array, ...]:
    """One task of a stage. Dask gives a task one core, so its kernels start no threads."""
    task, program = COMPILED.stage(recipe, number)
    operands = *chunks, *(given[k] for k in task.arguments)
    arrays = [np.require(np.asarray(x), None, ["C", "A"]) for x in operands]
    results = program.entry(*place, *arrays)
    if results is None:
        found = ", ".join(f"{x.dtype}{list(x.shape)}" for x in arrays[: len(chunks)])
        raise CanelaError(
            f"a chunk does not have the type or shape that its Dask array declares: got {found}.",
            "Correct the `dtype=` or `chunks=` with which that array was made.",
        )
    return results


def result(outputs: Sequence[Array], position: int, folded: int) -> Array:
    """One output of a task, with an axis of length 1 for each that is still to be folded."""
    return outputs[position][(..., *[np.newaxis] * folded)]
