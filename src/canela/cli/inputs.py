"""Opens the model that a command names, and makes up the inputs that it was not given."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

import canela
from canela.cli.arrays import parse, read_inputs
from canela.cli.messages import explained
from canela.cli.system import set_threads
from canela.errors import CanelaError, LimitError
from canela.types import dtypes
from canela.types.dtypes import Array

if TYPE_CHECKING:
    from canela.frontends.onnx.interface import Declared
    from canela.onnx import Model


def open_model(
    path: Path, options: Sequence[str], target: str = "cpu", threads: int | None = None
) -> tuple[Model, dict[str, Array]]:
    """The model, and the inputs that the `--input` options give."""
    if threads is not None:
        set_threads(threads)
    model: Model = canela.onnx.load(path, target)
    return model, read_inputs(options, {x.name: x.dtype for x in model.inputs})


def protect(output: Path | None, model: Model, options: Sequence[str]) -> None:
    """Refuses, before the long work, an output that has no folder or that the command reads."""
    if output is None:
        return
    if not output.parent.is_dir():
        raise CanelaError(f"there is no folder {output.parent} for {output.name}.")
    names = [x.name for x in model.inputs]
    sources = [*model.files, *(parse(option, names)[1] for option in options)]
    if output.exists() and any(map(output.samefile, sources)):
        raise CanelaError(f"{output} is also read by this command.", "Choose another output.")


def dynamic_axes(declared: Declared) -> dict[int, str]:
    """The label of each. One that the model does not name is called `INPUT:AXIS`."""
    return {
        axis: size or f"{declared.name}:{axis}"
        for axis, size in enumerate(declared.shape or ())
        if not isinstance(size, int)
    }


def require_labels(model: Model, labels: Sequence[str]) -> None:
    known = [*{label: None for x in model.inputs for label in dynamic_axes(x).values()}]
    for label in labels:
        if label not in known:
            raise CanelaError(f"the model has no dynamic size {label!r}; it has {known or 'none'}.")


def known_sizes(model: Model, given: Mapping[str, Array], options: Sequence[str]) -> dict[str, int]:
    """By label, from the `--size` options and the inputs that are given."""
    sizes = {}
    for option in options:
        label, _, count = option.rpartition("=")
        if not label or not count.isdecimal():
            raise CanelaError(f"--size is {option!r}.", "Write it as in --size batch=8.")
        sizes[label] = int(count)
    require_labels(model, [*sizes])
    chosen = dict(sizes)
    for x in model.inputs:
        for axis, label in dynamic_axes(x).items():
            if x.name in given and axis < given[x.name].ndim:
                sizes[label] = size = given[x.name].shape[axis]
                if chosen.get(label, size) != size:
                    raise CanelaError(f"input {x.name!r} has {label}={size}, unlike --size.")
    return sizes


@contextmanager
def completing(
    model: Model, given: Mapping[str, Array], sizes: Mapping[str, int], default: int
) -> Iterator[dict[str, Array]]:
    """Yields all inputs. If the model fails on them, the error says what was made up."""
    absent = [x for x in model.inputs if x.name not in given]
    labels = {label: None for x in absent for label in dynamic_axes(x).values()}
    guessed = [label for label in labels if label not in sizes]
    try:
        yield _completed(model, given, sizes, default)
    except (ValueError, IndexError, LimitError) as error:
        if not absent or isinstance(error, canela.onnx.InputError):
            raise
        if guessed:
            options = " ".join(f"--size {shlex.quote(f'{label}=N')}" for label in guessed)
            values = ", ".join(f"{label}={default}" for label in guessed)
            cure = f"Canela made up {values}. Choose sizes with {options}, or pass --input."
        else:
            cure = f"Canela made up the values of {[x.name for x in absent]}. Pass --input."
        raise CanelaError(f"{explained(error).rstrip('.')}.", cure) from error


def _completed(
    model: Model, given: Mapping[str, Array], sizes: Mapping[str, int], default: int
) -> dict[str, Array]:
    """Floats are drawn from 0 to 1. Anything else is all ones, which suits masks and indices."""
    inputs, generator = dict(given), np.random.default_rng(0)
    for x in model.inputs:
        if x.name in given:
            continue
        if x.shape is None:
            raise CanelaError(f"the model gives no shape for {x.name!r}.", "Pass it with --input.")
        labels = dynamic_axes(x)
        shape = [
            size if isinstance(size, int) else sizes.get(labels[axis], default)
            for axis, size in enumerate(x.shape)
        ]
        values = generator.random(shape, np.float32) if dtypes.is_float(x.dtype) else np.ones(shape)
        inputs[x.name] = np.asarray(values, x.dtype)
    return inputs
