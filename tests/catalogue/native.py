"""Compiles element-wise programs for the tests, and compares their results."""

import numpy as np

from canela.graph import ops
from canela.graph.builder import Builder
from canela.pipeline import compile_graph
from canela.types import dtypes


def compiled(build, *arrays):
    """`build` takes a node for each array, and returns a list of nodes."""
    with Builder() as builder:
        inputs = [ops.parameter(f"x{k}", x.shape, x.dtype) for k, x in enumerate(arrays)]
        graph = builder.finish(build(*inputs))
    return compile_graph(graph)


def run(build, *arrays):
    return compiled(build, *arrays).entry(*arrays)


def apply(name, *arrays):
    return run(lambda *inputs: [ops.apply(name, *inputs)], *arrays)[0]


def every_value(dtype):
    """Of a type of one or two bytes."""
    return np.arange(1 << dtypes.bits(dtype)).astype(dtypes.unsigned(dtype)).view(dtype)


def differences(label, found, wanted, arrays, signed_zeros=True):
    """A line on the first element whose bits differ, in a list. All NaNs count as one value."""
    assert found.dtype == wanted.dtype, label
    pattern = dtypes.unsigned(found.dtype)
    same = (found.view(pattern) == wanted.view(pattern)) | ((found != found) & (wanted != wanted))
    wrong = np.flatnonzero(~(same if signed_zeros else same | (found == wanted)))
    return [f"{label}{[x[i] for x in arrays]} is {found[i]}, not {wanted[i]}" for i in wrong[:1]]
