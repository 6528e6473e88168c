import ast

import mpmath as mp
import pytest

from canela.catalogue.coefficients import LOG
from canela.types.dtypes import FLOAT32
from tools import document_intrinsics, fit_coefficients


def test_the_reference_page_is_current():
    page = document_intrinsics.TARGET.read_text(encoding="utf-8")
    assert page == document_intrinsics.generate(), "run tools/document_intrinsics.py"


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
