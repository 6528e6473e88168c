"""The measurements of `canela bench`."""

import os
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from canela.explanation import Explanation
from canela.types.dtypes import Array

_FEWEST_RUNS = 3
_QUIET = 4
"""ONNX Runtime's level for logging only what is fatal."""


def latency(call: Callable[[], object], seconds: float) -> dict[str, Any]:
    """The first call, which is not counted, pays for page faults and for starting threads."""
    call()
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(times) < _FEWEST_RUNS:
        call()
        times.append((time.perf_counter() - start) * 1e3)
    return {"median_ms": statistics.median(times), "least_ms": min(times), "runs": len(times)}


def kernel_times(explanation: Explanation) -> list[dict[str, Any]]:
    """The slowest first."""
    timings = explanation.profile.kernels if explanation.profile else ()
    return [
        {
            "kernel": x.kernel,
            "title": explanation.title(x.kernel),
            "runs": x.runs,
            "ms": x.seconds * 1e3,
        }
        for x in sorted(timings, key=lambda x: -x.seconds)
    ]


def beside_onnxruntime(
    path: Path, inputs: Mapping[str, Array], ours: Sequence[Array], threads: int, seconds: float
) -> dict[str, Any]:
    """Its latency on the CPU and how far its results are from ours, or why there are none."""
    if find_spec("onnxruntime") is None:
        return {"skipped": "not installed: pip install onnxruntime"}
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, _QUIET
    # It would read the bytes of any other order as they lie.
    native = {name: x.astype(x.dtype.newbyteorder("="), "C") for name, x in inputs.items()}
    try:
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        theirs = session.run(None, native)
    except Exception as error:  # Its errors share no other base.
        return {"skipped": f"it cannot run this model: {' '.join(str(error).split())}"}
    difference = max(map(_difference, ours, theirs))
    measured = latency(lambda: session.run(None, native), seconds)
    return measured | {"difference": difference if np.isfinite(difference) else None}


def _difference(ours: Array, theirs: Array) -> float:
    """The largest, as a fraction of their largest finite magnitude."""
    if ours.shape != theirs.shape:
        return np.inf
    ours, theirs = ours.astype(float), theirs.astype(float)
    finite = np.isfinite(theirs) & np.isfinite(ours)
    if not np.array_equal(ours[~finite], theirs[~finite], equal_nan=True):
        return np.inf
    ours, theirs = ours[finite], theirs[finite]
    return float(np.abs(ours - theirs).max(initial=0) / (np.abs(theirs).max(initial=0) or 1))
