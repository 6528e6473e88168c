"""Builds small models from ONNX's text syntax, and compares them with ONNX Runtime."""

import os

import numpy as np
import onnx

import canela

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def parse(text, opset=18, **initialisers):
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]> {text}'
    )
    for name, array in initialisers.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def agrees(proto, *calls):
    """Runs each dict of inputs through one loaded model, which is returned."""
    import onnxruntime

    model = canela.onnx.load(proto)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    for inputs in calls:
        for got, want in zip(model(**inputs).values(), session.run(None, inputs), strict=True):
            assert (got.shape, got.dtype) == (want.shape, want.dtype)
            if want.dtype.kind == "f":
                np.testing.assert_allclose(got, want, 0, 1e-5 * np.abs(want).max(initial=0))
            else:
                np.testing.assert_array_equal(got, want)
    return model
