"""The manual's Python blocks run as written, each page in a process and a folder of its own."""

import re
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from tests.frontends.onnx import models

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
MODEL = "g (float[n, 4] x) => (float[n, 3] y) { h = MatMul(x, w) y = Softmax(h) }"
"""The model.onnx that pages may load."""


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", [*filter(blocks, PAGES)], ids=lambda page: page.stem)
def test_the_code_of_a_page_runs(page, tmp_path):
    onnx.save(models.parse(MODEL, w=models.normal(4, 3)), tmp_path / "model.onnx")
    script = tmp_path / "page.py"
    script.write_text("\n".join(blocks(page)), encoding="utf-8")
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"), flags=re.S)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
