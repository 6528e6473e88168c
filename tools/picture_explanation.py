"""Remakes docs/images/explain.png, from a fresh profile of a classifier. Needs Chromium."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import canela

PICTURE = Path(__file__).parents[1] / "docs" / "images" / "explain.png"


def chromium(page, *options):
    """Runs headless Chromium on a file, with a profile of its own, and returns what it printed."""
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if browser is None:
        raise FileNotFoundError("there is no chromium on PATH")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", *quiet, *options]
    if os.geteuid() == 0:
        flags.append("--no-sandbox")  # It does not start as root otherwise.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = [browser, *flags, f"--user-data-dir={profile}", page.as_uri()]
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120)


@canela.jit
def classify(x, weights, bias):
    centred = x - x.mean(axis=0)
    scores = centred @ weights + bias
    e = np.exp(scores - scores.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def main():
    random = np.random.default_rng(0)
    arrays = [random.standard_normal(s, np.float32) / 16 for s in ((8192, 512), (512, 128), 128)]
    PICTURE.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        page = Path(folder, "page.html")
        classify.explain(*arrays, profile=True).save(page)
        chromium(page, "--window-size=1200,940", "--hide-scrollbars", f"--screenshot={PICTURE}")


if __name__ == "__main__":
    main()
