"""The onnx package's own node tests: each passes, unless it is listed here."""

import re
import warnings

import numpy as np
import onnx
import pytest

import canela
from canela.frontends.onnx.tensors import ELEMENT_TYPES

SHARES = 10
REFUSED = re.compile(
    r"test_(adagrad|adam|(nesterov_)?momentum|ai_onnx_ml_tree_ensemble|dequantizepacked"
    r"|image_decoder|tfidfvectorizer)"
)
# docs/onnx.md says why the expected value is at fault in each.
DISPUTED = {
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    *(f"test_bernoulli{a}{b}" for a in ("", "_double", "_seed") for b in ("", "_expanded")),
    *(f"test_training_dropout{a}{b}" for a in ("", "_default") for b in ("", "_mask")),
    "test_dft_inverse",
    "test_dft_inverse_opset19",
}


@pytest.fixture(scope="module")
def cases():
    from onnx.backend.test.case.node import collect_testcases

    np.random.seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = collect_testcases(None)
    return sorted((case for case in found if is_plain(case.model)), key=lambda case: case.name)


def is_plain(model):
    values = [*model.graph.input, *model.graph.output]
    return all(value.type.tensor_type.elem_type in ELEMENT_TYPES for value in values)


def as_array(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value)


def matches(got, want, case):
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return False
    if want.dtype.kind in "biu":
        return np.array_equal(got, want)
    rtol = max(case.rtol, 2**-6) if want.dtype.name == "bfloat16" else case.rtol
    return np.allclose(got.astype(float), want.astype(float), rtol, case.atol, equal_nan=True)


def outcome(case):
    try:
        prepared = canela.onnx.backend.prepare(case.model)
        for inputs, expected in case.data_sets:
            results = prepared.run([as_array(x) for x in inputs])
            pairs = zip(results, map(as_array, expected), strict=True)
            if not all(matches(got, want, case) for got, want in pairs):
                return "wrong"
    except canela.UnsupportedError:
        return "refused"
    return "passed"


def allowed(name):
    if name in DISPUTED:
        return {"wrong", "passed"}
    return {"refused"} if REFUSED.match(name) else {"passed"}


@pytest.mark.parametrize(
    "share", [0, *(pytest.param(k, marks=pytest.mark.full) for k in range(1, SHARES))]
)
def test_node_cases_pass_unless_listed(cases, share):
    outcomes = {case.name: outcome(case) for case in cases[share::SHARES]}
    assert len(outcomes) >= 200
    assert {name: found for name, found in outcomes.items() if found not in allowed(name)} == {}
