"""Exports a small classifier, then builds and runs `main.c`, which calls it with no Python.

python examples/export/classify.py [FOLDER]
"""

import subprocess
import sys
from pathlib import Path

import numpy as np

import canela

CENTRES = np.float32([[0, 0], [4, 0], [0, 4]])


def classify(points):
    canela.check(np.isfinite(points), "a coordinate is not finite")
    distances = ((points[:, None] - CENTRES) ** 2).sum(-1)
    weights = np.exp(distances.min(-1, keepdims=True) - distances)
    return {"label": distances.argmin(-1), "confidence": 1 / weights.sum(-1)}


folder = Path(sys.argv[1] if len(sys.argv) > 1 else "out/classify").resolve()
exported = canela.export(classify, [np.zeros((3, 2), np.float32)], folder)
sources = [Path(__file__).with_name("main.c"), exported.object]
subprocess.run(
    ["cc", f"-I{folder}", *sources, "-lpthread", "-lm", "-o", folder / "main"], check=True
)
subprocess.run([folder / "main"], check=True)
