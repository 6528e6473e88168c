"""Every registered function against NumPy, with fixed sizes and then with symbolic ones."""

import ast
import contextlib
import re

import ml_dtypes
import numpy as np
import pytest

import canela
from canela.arrays import registry
from tests.arrays.agreement import assert_agrees
from tests.arrays.functions.cases import CASES
from tests.arrays.functions.operands import SIZES, builders, function_of

USUAL = [np.float64, np.int16, np.float32, np.complex128]
OTHERS = [np.bool_, np.uint8, np.int64, np.float16, np.complex64]


def runs():
    """The quick tests take the usual types in turn, and compile for one shape."""
    for position, case in enumerate(CASES):
        dtype = USUAL[position % len(USUAL)]
        yield pytest.param(case, dtype, SIZES[:1], id=f"{dtype.__name__}, one shape: {case}")
        for dtype in USUAL + OTHERS:
            name = f"{dtype.__name__}: {case}"
            yield pytest.param(case, dtype, SIZES, marks=pytest.mark.full, id=name)


@pytest.mark.parametrize(("case", "dtype", "sizes"), list(runs()))
def test_a_case_agrees_with_numpy(case, dtype, sizes):
    function, names = function_of(case.lstrip("!~ "))
    is_refused = case.startswith("~") and np.dtype(dtype).kind == "c"
    with pytest.raises(canela.CanelaError) if is_refused else contextlib.nullcontext():
        assert_agrees(function, *builders(names, dtype, sizes), ulps=16, in_norm=True)


@pytest.mark.filterwarnings("ignore")
def test_only_the_marked_cases_are_errors():
    """Or one faulty call would hide all the others on its line."""

    def fails(case):
        function, names = function_of(case.lstrip("!~ "))
        try:
            function(*builders(names, np.float64)[0]())
        except (ValueError, TypeError, IndexError, ZeroDivisionError):
            return True
        return False

    assert [case for case in CASES if fails(case) != case.startswith("!")] == []


def test_every_registered_function_has_a_case():
    registry.load()
    trees = [ast.parse(case.lstrip("~ ")) for case in CASES if not case.startswith("!")]
    attributes = [n for tree in trees for n in ast.walk(tree) if isinstance(n, ast.Attribute)]
    paths = set(map(ast.unparse, attributes))
    found = [eval(path) for path in paths if re.fullmatch(r"np[.\w]+", path)]
    found += [type(np.r_).__getitem__, type(np.mgrid).__getitem__]
    assert [f for f in registry.FUNCTIONS if not any(f is each for each in found)] == []
    assert set(registry.SCIPY) <= paths | {f"scipy.{path}" for path in paths}
    methods = {n.attr for n in attributes if not ast.unparse(n).startswith(("np.", "scipy."))}
    assert {
        name for name in registry.METHODS if name in dir(np.ndarray) and name[0] != "_"
    } <= methods


@pytest.mark.parametrize(
    "case",
    [
        "np.array(v, ndmax=1)",
        "np.matmul(m, p, axes=[(0, 1), (1, 0), (0, 1)])",
        "np.quantile(v, 0.5, method='inverted_cdf', weights=weights)",
        "np.histogram(v, 'auto')",
        "np.pad(v, 1, lambda *_: None)",
        "np.polyfit(v, w, 1, cov=True)",
        "np.r_['0,2', v, w]",
        "np.lib.stride_tricks.as_strided(v, (100,))",
        "np.lib.stride_tricks.as_strided(v, (2,), (3,))",
    ],
)
def test_what_is_not_compiled_is_refused_and_never_ignored(case):
    function, names = function_of(case)
    with pytest.raises(canela.UnsupportedError, match="not compile"):
        canela.jit(function)(*builders(names, np.float64)[0]())


@pytest.mark.parametrize("number", [0.5, 2])
def test_where_promotes_bfloat16_as_numpy_does(number):
    function, names = function_of(f"np.where(mask, m, {number})")
    assert_agrees(function, *builders(names, ml_dtypes.bfloat16))
