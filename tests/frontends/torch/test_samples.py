"""Some of PyTorch's own operator samples. Importing them changes settings, so a child runs them."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]


def outcomes(folder, names, prelude=""):
    """`names` is an expression, in which `OPERATORS` holds them all."""
    script = (
        f"{prelude}\n"
        "from pathlib import Path\n"
        "from tools.sweep_torch import OPERATORS, Settings, sweep\n"
        f"sweep(Path({str(folder / 'found')!r}), {names}, Settings(samples=2))"
    )
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True, capture_output=True)
    records = map(json.loads, (folder / "found").read_text().splitlines())
    return {name: (outcome, detail) for name, outcome, detail in records}


def test_a_few_operators_and_one_that_is_broken_on_purpose(tmp_path):
    expected = {
        "bucketize": "compiled",
        "polar": "compiled",
        "nn.functional.layer_norm": "compiled",
        "linalg.solve": "run by PyTorch",
        "tan": "differs",
    }
    prelude = "from canela.frontends.torch.operators import OPERATORS as t; t['tan'] = t['sin']"
    found = outcomes(tmp_path, list(expected), prelude)
    assert {name: outcome for name, (outcome, _) in found.items()} == expected, found


@pytest.mark.full
@pytest.mark.parametrize("first", [0, 8])
def test_every_eighth_operator(tmp_path, first):
    found = outcomes(tmp_path, f"sorted(OPERATORS)[{first}::16]")
    assert len(found) > 40
    assert not {name: detail for name, (outcome, detail) in found.items() if outcome == "differs"}
