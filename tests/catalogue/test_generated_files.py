import ast

import mpmath as mp
import pytest

from canela.catalogue.coefficients import LOG
from canela.types.dtypes import FLOAT32
from tools import document_intrinsics, document_numpy, fit_coefficients


@pytest.mark.parametrize("tool", [document_intrinsics, document_numpy])
def test_a_reference_page_is_current(tool):
    assert tool.TARGET.read_text(encoding="utf-8") == tool.generate(), f"run {tool.__file__}"


def layout(source):
    """The names and lengths of the tables, as solvers may differ in a fit's last digits."""
    tables = [n for n in ast.parse(source).body if isinstance(getattr(n, "value", None), ast.Dict)]
    return {n.targets[0].id: [len(value.elts) for value in n.value.values] for n in tables}


def test_the_coefficients_come_from_the_listed_fits():
    wanted = {}
    for problem in fit_coefficients.FITS:
        wanted.setdefault(problem.name, []).extend(problem.terms.values())
    assert layout(fit_coefficients.TARGET.read_text()) == wanted


def test_a_fit_gives_the_committed_coefficients():
    (problem,) = (problem for problem in fit_coefficients.FITS if problem.name == "LOG")
    with mp.workdps(fit_coefficients.DIGITS):
        fitted, _ = fit_coefficients.fit(problem, "FLOAT32")
    assert list(map(float, fitted)) == pytest.approx(LOG[FLOAT32], rel=1e-6)
