"""Runs a script in a process of its own, for what would disturb the process of the tests."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

_PRELUDE = """
import os, signal, threading, time
import numpy as np
from canela.plan.steps import *
from canela.types.sizes import symbol
from tests.targets.cpu.runtime.plans import *
n = symbol("n")
"""


def run_script(script, **environment):
    result = subprocess.run(
        [sys.executable, "-c", _PRELUDE + textwrap.dedent(script)],
        cwd=Path(__file__).parents[4],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.split()
