import os
import subprocess
import sys

import pytest

# Workers start at the first launch that needs them, so their number shows what was used.
PRELUDE = """
import os, numpy as np, canela
def started(run):
    before = len(os.listdir("/proc/self/task"))
    run()
    return len(os.listdir("/proc/self/task")) - before
x = np.ones(1 << 20, np.float32)
"""
POOLS_AND_MODELS = """
import threadpoolctl
from tests.frontends.onnx.models import parse
with threadpoolctl.threadpool_limits(1):
    assert canela.get_threads() == 1
assert canela.get_threads() == 4
proto = parse("g (float[n] x) => (float[n] y) { y = Exp(x) }")
for threads, more in ((1, 0), (2, 1), (None, 2)):
    model = canela.onnx.load(proto, threads=threads)
    model.prepare(x=x)
    assert started(lambda: model(x=x)) == more, threads
"""
TORCH = """
import torch
from canela.frontends.torch.backend import canela as backend
torch.set_num_threads(1)
f, t = torch.compile(torch.exp, backend=backend, mode="reduce-overhead"), torch.from_numpy(x)
f(t)
for threads, more in ((1, 0), (3, 2)):
    torch.set_num_threads(threads)
    canela.set_threads(1)
    f(t)  # PyTorch compiles again, and may start threads of its own.
    canela.set_threads(4)
    assert started(lambda: f(t)) == more, threads
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc")
@pytest.mark.parametrize(
    "script", [POOLS_AND_MODELS, pytest.param(TORCH, marks=pytest.mark.full)], ids=["onnx", "torch"]
)
def test_limits_are_honoured(script, request):
    environment = os.environ | {"CANELA_NUM_THREADS": "4"}
    command = [sys.executable, "-c", PRELUDE + script]
    subprocess.run(command, env=environment, cwd=request.config.rootpath, check=True)
