"""Canela against ONNX Runtime on whole models: latency, load to first result, and peak memory.

    python -m benchmarks.export_models
    python -m benchmarks.models [NAME...] [--threads N]

Every measurement has a process of its own. The runtimes take turns, and a figure is the best of
three rounds. The clock starts once the runtime's package is imported, and the time that took is
shown apart. A ratio above 1 in the `speed` column favours Canela; in the others, a ratio below 1
does.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict, astuple, dataclass
from pathlib import Path

import numpy as np

from benchmarks.export_models import FOLDER, MODELS, Inputs

TOLERANCE = 1e-4
ROUNDS = 3
Runner = Callable[[Inputs], list[np.ndarray]]


@dataclass(frozen=True)
class Measurement:
    imports: float
    first: float
    latency: float
    peak: float
    """Resident memory, in MiB."""


def canela_loader(threads: int) -> Callable[[Path], Runner]:
    os.environ["CANELA_NUM_THREADS"] = str(threads)
    import canela.onnx

    def load(path: Path) -> Runner:
        model = canela.onnx.load(path)
        return lambda inputs: list(model(**inputs).values())

    return load


def onnxruntime_loader(threads: int) -> Callable[[Path], Runner]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    def load(path: Path) -> Runner:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        return lambda inputs: session.run(None, inputs)

    return load


LOADERS = {"canela": canela_loader, "onnxruntime": onnxruntime_loader}


def peak_memory() -> float:
    """Unlike `ru_maxrss`, this does not inherit the parent's peak."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024


def measure(runtime: str, path: Path, threads: int, seconds: float, results: Path) -> Measurement:
    inputs = dict(np.load(path.with_suffix(".npz")))
    start = time.perf_counter()
    load = LOADERS[runtime](threads)
    imported = time.perf_counter()
    run = load(path)
    outputs = run(inputs)
    first = time.perf_counter() - imported
    np.savez(results, *outputs)
    del outputs
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        before = time.perf_counter()
        run(inputs)
        times.append(time.perf_counter() - before)
    return Measurement(imported - start, first, statistics.median(times), peak_memory())


def in_process(runtime: str, path: Path, scratch: Path, options: argparse.Namespace) -> Measurement:
    command = [sys.executable, "-m", "benchmarks.models", path.stem, "--folder", str(path.parent)]
    command += ["--threads", str(options.threads), "--seconds", str(options.seconds)]
    command += ["--child", runtime, str(scratch / f"{runtime}.npz")]
    environment = os.environ | {"CANELA_CACHE_DIR": str(scratch / "cache")}
    output = subprocess.check_output(command, env=environment, cwd=Path(__file__).parents[1])
    return Measurement(**json.loads(output))


def relative_error(scratch: Path) -> float:
    ours, theirs = (np.load(scratch / f"{runtime}.npz") for runtime in LOADERS)
    if [(k, ours[k].shape) for k in ours] != [(k, theirs[k].shape) for k in theirs]:
        return float("inf")
    errors = [np.abs(ours[k] - theirs[k]).max() / np.abs(theirs[k]).max() for k in theirs]
    return float(np.max(errors))


def best(runs: list[Measurement]) -> Measurement:
    return Measurement(*map(min, zip(*map(astuple, runs), strict=True)))


def compare(path: Path, options: argparse.Namespace) -> float:
    """Prints the model's row, and returns Canela's speed as a multiple of ONNX Runtime's."""
    with path.open("rb") as file:  # Neither side pays for the disk.
        while file.read(1 << 24):
            pass
    runs: dict[str, list[Measurement]] = {"peer": [], "cold": [], "warm": []}
    errors = []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as folder:
            scratch = Path(folder)
            runs["peer"].append(in_process("onnxruntime", path, scratch, options))
            for cache in ("cold", "warm"):
                runs[cache].append(in_process("canela", path, scratch, options))
                errors.append(relative_error(scratch))
    if not np.max(errors) <= TOLERANCE:
        sys.exit(f"{path.stem}: the results differ by {np.max(errors):.1e} of the largest")
    peer, cold, warm = map(best, runs.values())
    peak, speed = max(cold.peak, warm.peak), peer.latency / warm.latency
    cells = [
        path.stem,
        f"{warm.latency * 1e3:.1f} / {peer.latency * 1e3:.1f}",
        f"{speed:.2f}",
        f"{cold.first:.2f} / {peer.first:.2f} ({cold.first / peer.first:.1f})",
        f"{warm.first:.2f} / {peer.first:.2f} ({warm.first / peer.first:.1f})",
        f"{warm.imports:.2f} / {peer.imports:.2f}",
        f"{peak:.0f} / {peer.peak:.0f} ({peak / peer.peak:.2f})",
        f"{max(errors):.0e}",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)
    return speed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="by default, all those exported")
    parser.add_argument("--folder", type=Path, default=FOLDER)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--seconds", type=float, default=1.5, help="to time each process for")
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    paths = [options.folder.resolve() / f"{name}.onnx" for name in options.names or MODELS]
    found = [path for path in paths if path.exists()]
    if not found or (options.names and found != paths):
        parser.error(f"models are missing from {options.folder}; run benchmarks.export_models")
    if options.child:
        runtime, results = options.child
        measured = measure(runtime, found[0], options.threads, options.seconds, Path(results))
        print(json.dumps(asdict(measured)))
        return
    print(f"Canela / ONNX Runtime, on {options.threads} threads\n")
    print("| model | latency, ms | speed | cold load, s | warm load, s | import, s | MiB | error |")
    print("| --- " * 8 + "|")
    speeds = [compare(path, options) for path in found]
    print(f"\nGeometric mean of the speeds: {statistics.geometric_mean(speeds):.2f}")


if __name__ == "__main__":
    main()
