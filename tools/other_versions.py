"""Runs a sample of the tests on the lowest and the newest dependencies that Canela allows.

    python tools/other_versions.py lowest newest

The lowest are exactly the bounds in pyproject.toml. PyTorch and the GPU runtimes are left out, for
their size. The environments are kept under `.venv/versions`.
"""

import asyncio
import os
import subprocess
import sys
import tomllib
from pathlib import Path

from other_python import PROJECT, ROOT, install_python

PYTHONS = {"lowest": "3.11", "newest": "3.13"}
"""Newer releases of NumPy need a newer Python."""
EXTRAS = ("cli", "onnx", "dask")
TOOLS = ("pytest", "pytest-xdist", "hypothesis", "mpmath", "onnxruntime", "scipy")
TESTS = (
    "arrays/functions/test_cases.py",
    "arrays/test_boundary.py",
    "arrays/test_installed.py",
    "arrays/test_ufuncs.py",
    "cli",
    "exporting/test_models.py",
    "frontends/dask/test_calls.py",
    "frontends/onnx/test_files.py",
    "frontends/onnx/test_model.py",
)


def requirements(end: str) -> list[str]:
    project = tomllib.loads(PROJECT.read_text())["project"]
    optional = [need for extra in EXTRAS for need in project["optional-dependencies"][extra]]
    needs = [need for need in project["dependencies"] + optional if not need.startswith("canela")]
    return [need.replace(">=", "==") for need in needs] if end == "lowest" else needs


def interpreter(end: str) -> Path:
    prefix = ROOT / ".venv" / "versions" / end
    python = prefix / "bin" / "python"
    if not python.exists():
        asyncio.run(install_python(PYTHONS[end], prefix))
    install = [python, "-m", "pip", "install", "--quiet", "--upgrade", *requirements(end), *TOOLS]
    subprocess.run(install, check=True)
    return python


def run_tests(end: str) -> int:
    print(f"The {end} versions:", flush=True)
    paths = [f"tests/{path}" for path in TESTS]
    command = [interpreter(end), "-m", "pytest", "-q", "-n", "auto", "-m", "not full", *paths]
    environment = os.environ | {"PYTHONPATH": str(ROOT / "src")}
    return subprocess.run(command, cwd=ROOT, env=environment).returncode


if __name__ == "__main__":
    sys.exit(max(map(run_tests, sys.argv[1:])))
