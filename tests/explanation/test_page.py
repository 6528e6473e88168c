"""The page, as Chromium has it once its script has run."""

import re
from html.parser import HTMLParser

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import canela
from tools.picture_explanation import chromium

X = np.ones((2048, 512), np.float32)
ODD = '</script><b id="injected">&amp;'


class Parsed(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(source)

    def handle_starttag(self, name, attributes):
        self.tags.append({"tag": name, **dict(attributes)})

    def handle_data(self, data):
        self.text += data

    def having(self, name):
        return [tag for tag in self.tags if name in tag.get("class", "").split()]


def opened(explanation, folder):
    explanation.save(folder / "page.html")
    done = chromium(folder / "page.html", "--dump-dom", "--enable-logging=stderr")
    assert ":CONSOLE" not in done.stderr
    return Parsed(done.stdout)


def centre(x, scale):
    centred = x - x.mean(0)
    return np.exp(centred) * scale if "</pre><b id='injected'>" else None


def test_the_page_has_the_graph_source_code_cuts_and_times(tmp_path):
    explanation = canela.jit(centre).explain(X, np.float64(2), profile=True)
    page, kernels = opened(explanation, tmp_path), explanation.program.kernels
    assert len(page.having("launch")) == len(kernels) > 1
    for wanted in ("centred = x - x.mean(0)", "cut: ", "Promoted to float64", "GFLOP/s", "</pre>"):
        assert wanted in page.text
    for kernel in kernels:
        assert page.text.count(f"define void @{kernel.name}(") == 1
    (shown,) = [panel for panel in page.having("kernel") if "hidden" not in panel]
    slowest = max(explanation.profile.kernels, key=lambda timing: timing.seconds)
    assert shown["id"] == f"kernel{slowest.kernel}"
    assert not any("src" in tag or tag.get("href", "#")[0] != "#" for tag in page.tags)
    assert not re.search(r"url\(|@import", page.text)
    assert all(tag.get("id") != "injected" for tag in page.tags)


def test_names_from_a_model_stay_text(tmp_path):
    x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, [4]) for n in (ODD, "y"))
    graph = helper.make_graph([helper.make_node("Relu", [ODD], ["y"], name=ODD)], ODD, [x], [y])
    onnx.save(helper.make_model(graph), tmp_path / "<i>.onnx")
    explanation = canela.onnx.load(tmp_path / "<i>.onnx").explain(**{ODD: X[0, :4]})
    page = opened(explanation, tmp_path)
    assert ODD in page.text and "<i>.onnx" in page.text
    assert all(tag.get("id") != "injected" and tag["tag"] != "i" for tag in page.tags)


def test_every_operand_is_joined_to_its_operation():
    def f(x, y):
        a = x + y
        return np.sqrt(a) * a

    page = Parsed(canela.jit(f).explain(X, X + 1).html())
    marks = [tag["tag"] for tag in page.tags if tag["tag"] in ("path", "circle", "rect")]
    assert sorted(marks) == ["circle"] * 2 + ["path"] * 5 + ["rect"] * 3


def test_branches_loops_and_checks_are_drawn():
    def f(x, i):
        x = canela.while_loop(lambda x: x.sum() < 99, lambda x: x * 2, x[i])
        return canela.cond(x[0] < 0, lambda: np.exp(x), lambda: x + 1)

    html = canela.jit(f).explain(X[0], np.arange(3)).html()
    assert all(f'"name">{name}<' in html for name in ("check", "loop", "branch", "exp"))


@pytest.mark.parametrize("profile", [False, True])
def test_a_program_of_no_kernels_has_a_page(profile):
    assert "0 kernels" in canela.jit(lambda x: x).explain(X, profile=profile).html()


def test_a_notebook_gets_the_page_in_a_sandboxed_frame():
    explanation = canela.jit(centre).explain(X, 2.0)
    (frame,) = Parsed(explanation._repr_html_()).tags
    assert (frame["sandbox"], frame["srcdoc"]) == ("allow-scripts", explanation.html())


def test_a_failed_save_leaves_nothing_behind(tmp_path):
    (tmp_path / "taken").mkdir()
    with pytest.raises(IsADirectoryError):
        canela.jit(centre).explain(X, 2.0).save(tmp_path / "taken")
    assert [path.name for path in tmp_path.iterdir()] == ["taken"]
