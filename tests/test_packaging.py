"""Canela as a user installs it: away from the checkout, with no compiler on the path."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PROGRAM = """
import shutil, canela, numpy as np

def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)

assert not shutil.which("cc") and "site-packages" in canela.__file__
x = np.random.default_rng(0).standard_normal((300, 1000), np.float32)
np.testing.assert_allclose(canela.jit(softmax)(x), softmax(x), rtol=1e-6)
assert len(canela.jit(softmax).compile(x).kernels) == 1
"""


@pytest.mark.full
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_a_softmax_as_one_kernel(source, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    python = tmp_path / "venv" / "bin" / "python"
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run(
            [python, "-m", "pip", "wheel", "--no-deps", ROOT, "-w", tmp_path], check=True
        )
        (requirement,) = tmp_path.glob("*.whl")
    subprocess.run([python, "-m", "pip", "install", requirement], check=True)
    environment = os.environ | {"PATH": str(python.parent), "PYTHONPATH": ""}
    subprocess.run([python, "-c", PROGRAM], cwd=tmp_path, env=environment, check=True)
