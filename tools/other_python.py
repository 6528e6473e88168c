"""Runs the tracer's core tests on other releases of Python, which have other bytecode.

    python tools/other_python.py 3.12 3.15

The interpreters come from conda-forge, and are kept under `.venv/pythons`.
"""

import asyncio
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import rattler

ROOT = Path(__file__).parent.parent
PROJECT = ROOT / "pyproject.toml"
TESTS = ("tests/capture", "tests/api/test_control.py", "--ignore=tests/capture/test_foreign.py")
"""Not those of other libraries' arrays, which a new Python gets late."""


async def install_python(release: str, prefix: Path) -> None:
    records = await rattler.solve(
        ["conda-forge"],
        [f"python {release}.*", "pip"],
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, show_progress=False)


def interpreter(release: str) -> Path:
    """A Python of this release, with Canela's dependencies and pytest."""
    prefix = ROOT / ".venv" / "pythons" / release
    python, stamp = prefix / "bin" / "python", prefix / ".installed"
    if not stamp.exists():
        asyncio.run(install_python(release, prefix))
    if not stamp.exists() or stamp.stat().st_mtime < PROJECT.stat().st_mtime:
        needs = tomllib.loads(PROJECT.read_text())["project"]["dependencies"]
        install = [python, "-m", "pip", "install", "--quiet", "pytest", "pytest-xdist", *needs]
        subprocess.run(install, check=True)
        stamp.touch()
    return python


def run_tests(release: str) -> int:
    if release == "{}.{}".format(*sys.version_info):
        print(f"Python {release} runs the whole suite.")
        return 0
    print(f"Python {release}:", flush=True)
    command = [interpreter(release), "-m", "pytest", "-q", "-n", "auto", "-m", "not full", *TESTS]
    environment = os.environ | {"PYTHONPATH": str(ROOT / "src")}
    return subprocess.run(command, cwd=ROOT, env=environment).returncode


if __name__ == "__main__":
    sys.exit(max(map(run_tests, sys.argv[1:])))
