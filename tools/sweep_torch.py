"""Compares the `torch.compile` back end with eager mode on PyTorch's own operator samples (OpInfo).

    python -m tools.sweep_torch out/opinfo.jsonl [--dtype int64] [--dynamic] [NAME ...]

Each operator's outcome is appended to the file, so a run that is stopped goes on where it was.
"""

import argparse
import json
import logging
import multiprocessing
import os
import random
import signal
import warnings
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from unittest import mock

import torch
from torch.testing._internal import common_methods_invocations as catalogue
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_unflatten

from canela.errors import FallbackWarning
from canela.frontends.torch.backend import canela

OPERATORS = {info.full_name: info for info in catalogue.op_db}
OUTCOMES = ("no sample", "untraced", "compiled", "run by PyTorch", "tracing differs", "differs")
"""From best to worst. "untraced" and "tracing differs" hold for the back end `aot_eager` too."""
UNSET = ("empty", "new_empty", "resize_")
"""How the names start of operators whose results hold no particular values."""
TOLERANCES = {torch.float64: 1e-8, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 5e-2}
CPU_SECONDS = 200
"""For one operator. Past that, it counts as differing."""


@dataclass(frozen=True)
class Settings:
    dtype: torch.dtype = torch.float32
    samples: int = 4
    seed: int = 0
    gradients: bool = True
    dynamic: bool = False
    in_place: bool = False
    values: str = "given"


def samples_of(info, settings):
    """A seeded choice of the samples that eager mode accepts."""
    variant = info.inplace_variant if settings.in_place else info.op
    if variant is None or not info.supports_dtype(settings.dtype, "cpu"):
        return []
    wanted = settings.gradients and not settings.in_place and info.supports_autograd
    wanted = wanted and settings.dtype in info.supported_backward_dtypes("cpu")
    torch.manual_seed(settings.seed)
    every = list(islice(iter(info.sample_inputs("cpu", settings.dtype, requires_grad=wanted)), 200))
    random.Random(settings.seed).shuffle(every)
    calls = ((variant, (_altered(x.input, settings.values), *x.args), x.kwargs) for x in every)
    return list(islice(filter(_is_accepted, calls), settings.samples))


def _altered(x, values):
    """Whole numbers meet at ties and kinks. The extremes take the place of half the elements."""
    if values == "given" or not torch.is_tensor(x) or not x.is_floating_point() or x.is_sparse:
        return x
    new = (x.detach() / 3).round()
    if values == "extreme":
        extremes = x.new_tensor([0.0, -0.0, 1, -1, 100, -100, torch.inf, -torch.inf, torch.nan])
        picked = extremes[torch.randint(len(extremes), x.shape)]
        new = torch.where(torch.rand(x.shape) < 0.5, picked, x.detach())
    return new.requires_grad_(x.requires_grad)


def _is_accepted(call):
    try:
        _observe([call], lambda function: function)
    except Exception:
        return False
    return True


def _copy(x):
    """With the same strides and storage offset."""
    if x.layout != torch.strided:
        return x.detach().clone().requires_grad_(x.requires_grad)
    place = x.untyped_storage().clone(), x.storage_offset(), x.shape, x.stride()
    return torch.empty(0, dtype=x.dtype).set_(*place).requires_grad_(x.requires_grad)


def _observe(calls, wrap):
    """The results, the arguments afterwards, and the gradients. All the calls share one graph."""
    leaves, structure = tree_flatten([call[1:] for call in calls])
    leaves = [_copy(x) if torch.is_tensor(x) else x for x in leaves]
    tensors, operator = [x for x in leaves if torch.is_tensor(x)], calls[0][0]
    arguments = tree_unflatten(leaves, structure)

    def function():
        return [operator(*operands, **options) for operands, options in arguments]

    torch.manual_seed(0)
    results = tree_leaves(wrap(function)())
    outputs = [x for x in results if torch.is_tensor(x) and x.requires_grad]
    inputs = [x for x in tensors if x.requires_grad]
    if not (outputs and inputs):
        return results, tensors, []
    generator = torch.Generator().manual_seed(0)
    noise = [torch.randn(x.shape, dtype=torch.complex64, generator=generator) for x in outputs]
    cotangents = [
        (z if x.is_complex() else z.real.contiguous()).to(x.dtype)
        for x, z in zip(outputs, noise, strict=True)
    ]
    gradients = torch.autograd.grad(outputs, inputs, cotangents, materialize_grads=True)
    return results, tensors, gradients


def _require_close(found, wanted, values):
    """The absolute tolerance is relative to the largest finite element, or to 1."""
    if not torch.is_tensor(wanted):
        assert found == wanted or not values, f"{found} is not {wanted}"
        return
    assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype), "another shape or type"
    if values:
        found, wanted = found.detach().to_dense(), wanted.detach().to_dense()
        relative = TOLERANCES.get(wanted.real.dtype, 0)
        largest = wanted.abs().nan_to_num(0, 0, 0).max() if relative and wanted.numel() else 0
        absolute = relative / 10 * max(1, float(largest))
        torch.testing.assert_close(found, wanted, rtol=relative, atol=absolute, equal_nan=True)


def _compare(name, calls, backend, settings):
    def wrap(function):
        torch._dynamo.reset()
        return torch.compile(function, backend=backend, fullgraph=True, dynamic=settings.dynamic)

    expected = _observe(calls, lambda function: function)
    draws = not torch.equal(torch.get_rng_state(), torch.manual_seed(0).get_state())
    actual = _observe(calls, wrap)
    try:
        _require_all_close(actual, expected, values=not draws and not name.startswith(UNSET))
    except AssertionError as error:
        try:
            _require_all_close(actual, _in_float64(calls, like=expected), values=True)
        except Exception:
            raise error from None


def _require_all_close(actual, expected, values):
    for part, *lists in zip(("result", "argument", "gradient"), actual, expected, strict=True):
        for position, (found, wanted) in enumerate(zip(*lists, strict=True)):
            try:
                _require_close(found, wanted, values)
            except AssertionError as error:
                raise AssertionError(f"{part} {position}: {error}") from None


def _in_float64(calls, like):
    """What eager mode gives without its own rounding errors, in the types that it gave."""

    def widened(x):
        wide = torch.is_tensor(x) and x.is_floating_point()
        return x.detach().double().requires_grad_(x.requires_grad) if wide else x

    precise = _observe(tree_map(widened, calls), lambda function: function)
    return tree_map(lambda x, model: x.to(model.dtype) if torch.is_tensor(x) else x, precise, like)


def _judge(name, calls, settings):
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            _compare(name, calls, canela, settings)
    except Exception as error:
        if len(calls) > 1:
            verdicts = [_judge(name, [call], settings) for call in calls]
            worst = max(verdicts, key=lambda verdict: OUTCOMES.index(verdict[0]))
            if any(outcome not in ("compiled", "run by PyTorch") for outcome, _ in verdicts):
                return worst
        return _blame(name, calls, settings, error)
    fallbacks = [x.message for x in caught if x.category is FallbackWarning]
    return ("run by PyTorch", str(fallbacks[0])) if fallbacks else ("compiled", "")


def _blame(name, calls, settings, error):
    def brief(x):
        return f"{x.dtype}{list(x.shape)}" if torch.is_tensor(x) else repr(x)

    shown = " ".join(map(brief, tree_leaves(calls[0][1]))) + f" {list(calls[0][2])}"
    detail = f"{type(error).__name__}: {str(error)[:400]} FOR {shown[:200]}"
    try:
        _compare(name, calls, "aot_eager", settings)
    except Exception:
        return "tracing differs" if isinstance(error, AssertionError) else "untraced", detail
    return "differs", detail


def judge(name, settings):
    """The worst outcome of the operator's samples, and the reason for it."""
    with (
        mock.patch.dict(os.environ, CANELA_STRICT="0"),
        mock.patch.object(catalogue, "wrapper_set_seed", _unseeded),
        warnings.catch_warnings(action="ignore"),
    ):
        calls = samples_of(OPERATORS[name], settings)
        return _judge(name, calls, settings) if calls else ("no sample", "")


def _unseeded(operator, *operands, **options):
    """OpInfo's own wrapper sets the seed, which Dynamo cannot trace."""
    return operator(*operands, **options)


def _recorded(path):
    lines = path.read_text().splitlines() if path.exists() else []
    return {name: verdict for name, *verdict in map(json.loads, lines)}


def _work(path, pending, settings):
    with path.open("a", buffering=1) as file:
        while (name := pending.get()) is not None:
            print(json.dumps([name, "differs", "the process died"]), file=file)
            signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
            print(json.dumps([name, *judge(name, settings)]), file=file)


def sweep(path, names, settings):
    """In a child process, so that a crash costs one operator."""
    context = multiprocessing.get_context("fork")
    pending = context.SimpleQueue()
    for name in [*names, None]:
        pending.put(name)
    while not pending.empty():
        worker = context.Process(target=_work, args=(path, pending, settings), daemon=True)
        worker.start()
        worker.join()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path", type=Path)
    parser.add_argument("names", nargs="*", help="operators to run, even if they are recorded")
    parser.add_argument("--dtype", type=lambda name: getattr(torch, name), default=torch.float32)
    parser.add_argument("--samples", type=int, default=Settings.samples)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-gradients", dest="gradients", action="store_false")
    parser.add_argument("--dynamic", action="store_true")
    parser.add_argument("--in-place", action="store_true")
    parser.add_argument("--values", choices=["given", "whole", "extreme"], default="given")
    options = vars(parser.parse_intermixed_args())
    path, names = options.pop("path"), options.pop("names")
    path.parent.mkdir(parents=True, exist_ok=True)
    logging.disable(logging.CRITICAL)
    torch.set_num_threads(1)
    sweep(path, names or sorted(OPERATORS.keys() - _recorded(path).keys()), Settings(**options))
    verdicts = _recorded(path)
    for name, (outcome, detail) in verdicts.items():
        if outcome.endswith("differs"):
            print(f"{name} ({outcome}): {' '.join(detail.split())}")
    print(dict(Counter(outcome for outcome, _ in verdicts.values())))


if __name__ == "__main__":
    main()
