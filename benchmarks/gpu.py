"""The twelve kernels on a CUDA device beside `torch.compile`, with their arrays kept on the device.

python -m benchmarks.gpu [-k REGEX] [--scale N] [--target cuda|cuda:generated]

It needs a build of PyTorch with CUDA.
"""

import statistics
import time
from functools import partial

import numpy as np
import torch

import canela
from benchmarks import race, report
from benchmarks.workloads import WORKLOADS

_CALLS = 20
"""Queued between two waits, so that the host's share of a call overlaps the device's."""


def scaled(arrays, scale):
    """The arrays that have the first one's batch axis are repeated along it."""
    first = arrays[0]
    return [
        np.concatenate([x] * scale) if (x.ndim, len(x)) == (first.ndim, len(first)) else x
        for x in arrays
    ]


def seconds(call, duration):
    times, end = [], time.perf_counter() + duration
    while time.perf_counter() < end or len(times) < 5:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(_CALLS):
            call()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / _CALLS)
    return statistics.median(times)


def copy_bandwidth(options):
    source = torch.empty(options.scale << 25, dtype=torch.uint8).cuda()
    copy = partial(torch.empty_like(source).copy_, source)
    return 2 * source.nbytes / seconds(copy, options.seconds)


def on_host(result):
    return [x.cpu().numpy() for x in (result if isinstance(result, tuple) else [result])]


def main():
    parser = race.parser(__doc__, ["Canela", "PyTorch", "Inductor"])
    parser.add_argument("--scale", type=int, default=16, help="times the CPU benchmark's size")
    parser.add_argument("--target", default="cuda")
    options = parser.parse_args()
    limit, times, shares = copy_bandwidth(options), {}, {}
    print(f"{torch.cuda.get_device_name()} copies {limit / 1e9:.0f} GB/s")
    for name in race.selected("benchmarks.workloads", options):
        function, build = WORKLOADS[name]
        tensors = [torch.from_numpy(x).cuda() for x in scaled(build(), options.scale)]
        engines = {
            "Canela": canela.jit(partial(function, np), target=options.target),
            "PyTorch": partial(function, torch),
            "Inductor": partial(torch.compile(function, dynamic=False), torch),
        }
        expected, times[name] = on_host(function(torch, *tensors)), {}
        for engine in dict.fromkeys(["Canela", *options.engines]):
            call = partial(engines[engine], *tensors)
            race.check(name, engine, on_host(call()), expected)
            times[name][engine] = seconds(call, options.seconds)
        moved = sum(x.nbytes for x in [*tensors, *expected])
        shares[name] = f"{moved / times[name]['Canela'] / limit:.0%}"
    report.table("The twelve kernels on CUDA", times, ["Inductor"], columns={"of a copy": shares})


if __name__ == "__main__":
    main()
