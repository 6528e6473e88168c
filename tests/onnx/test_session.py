import pickle

import numpy as np
import onnx
import onnxruntime
import pytest

import canela
from canela.onnx import InferenceSession, InputError
from tests.frontends.onnx.models import normal, parse


@pytest.fixture(scope="module")
def data():
    proto = parse(
        """g (float[n, 3] x, int64[?, 1] k, float[3] w) => (float[n, 3] y, double[?, 1] z) {
            y = Mul(x, w)  z = Cast<to=11>(k) }""",
        w=normal(3),
    )
    proto.producer_name, proto.doc_string, proto.model_version = "a test", "two outputs", 7
    onnx.helper.set_model_props(proto, {"character": "a\né"})
    return proto.SerializeToString()


def test_a_session_answers_as_onnx_runtimes_does(data):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    providers = [("CPUExecutionProvider", {})]
    theirs = onnxruntime.InferenceSession(data, options, providers)
    ours = pickle.loads(pickle.dumps(InferenceSession(data, options, providers)))
    for method in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        mine, wanted = (
            [(x.name, x.type, x.shape) for x in getattr(s, method)()] for s in (ours, theirs)
        )
        assert mine == wanted
    for name, value in vars(ours.get_modelmeta()).items():
        assert value == getattr(theirs.get_modelmeta(), name), name
    assert ours.get_providers() == theirs.get_providers()
    feed = {"x": normal(2, 3), "k": [[1], [2], [3]]}
    for names in (None, [], ["z"], ["z", "y"]):
        for got, want in zip(ours.run(names, feed), theirs.run(names, feed), strict=True):
            np.testing.assert_array_equal(got, want, strict=True)


def test_wrong_arguments_are_named(data):
    with pytest.warns(UserWarning, match="'CoreMLExecutionProvider' is not available"):
        session = InferenceSession(data, providers=["CoreMLExecutionProvider"])
    with pytest.raises(InputError, match="no output 'q'; the model gives 'y', 'z'"):
        session.run(["q"], {})
    with pytest.raises(InputError, match="input 'x' is missing"):
        session.run(None, {})
    with pytest.raises(TypeError, match="a path, bytes or a ModelProto, not a int"):
        InferenceSession(3)
    with pytest.raises(canela.CanelaError, match="threads is -1"):
        InferenceSession(data, canela.onnx.SessionOptions(-1))
