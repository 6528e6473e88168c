"""The examples run as a user runs them. Those of intrinsics check their own results."""

import re
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def output_of(capsys, monkeypatch):
    def run(name):
        monkeypatch.setattr(sys, "argv", [name])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize(
    ("form", "expected"),
    [("expansion", "at 0: 0.5"), ("pointer", "15. 20. 15."), ("external", "4. 6. 4.")],
)
def test_each_form_of_intrinsic_runs(output_of, form, expected):
    assert expected in output_of(f"intrinsic_{form}.py")


def test_the_digits_network_reaches_97_percent(output_of):
    (accuracy,) = re.findall(r"held-out accuracy: ([\d.]+)%", output_of("train_digits.py"))
    assert float(accuracy) >= 97
