"""Code for CPUs that the tests may not run on: AArch64 under an emulator, and AVX-512."""

import subprocess
from functools import partial

import numpy as np
import pytest
import scipy.signal

import canela
from benchmarks import ulp
from benchmarks.workloads import WORKLOADS
from canela.catalogue import CATALOGUE
from canela.exporting.writing import NamedGraph, write_export
from canela.graph import ops
from canela.graph.builder import Builder
from canela.hardware.machine import MACHINES
from canela.types import dtypes
from tests.catalogue.native import differences
from tests.exporting.hosts import Hosted, hosted

EITHER_ZERO = {"minimum", "maximum", "fmin", "fmax"}
SHAPES = {
    "bias_gelu": [(37, 203), (203,)],
    "swiglu": [(37, 203)] * 2,
    "softmax": [(3, 29, 131)],
    "residual_layer_norm": [(37, 203), (37, 203), (203,), (203,)],
    "rms_norm": [(37, 203), (203,)],
    "rotary": [(2, 3, 19, 64), (19, 32), (19, 32)],
    "log_sum_exp": [(5, 9001)],
    "adam": [(50_003,)] * 4,
    "standardize_columns": [(1003, 21)],
    "haversine": [(5003,)] * 4,
    "heat_step": [(61, 131)],
    "nearest_centroid": [(503, 16), (64, 16)],
}


def arguments(name):
    rng, dtype = np.random.default_rng(0), float if name in ("haversine", "heat_step") else "f4"
    return [rng.standard_normal(shape).astype(dtype) for shape in SHAPES[name]]


def assert_close(found, wanted, dtype):
    """`wanted` was computed in float64."""
    assert found.dtype == (dtype if wanted.dtype.kind == "f" else wanted.dtype)
    tolerance = 32 * np.finfo(dtype).eps * np.abs(wanted).max()
    np.testing.assert_allclose(found, wanted, rtol=0, atol=tolerance)


@pytest.mark.parametrize("name", WORKLOADS)
def test_the_benchmark_kernels_run_on_aarch64(name, tmp_path):
    function, arrays = partial(WORKLOADS[name][0], np), arguments(name)
    found = hosted(function, arrays, tmp_path, cpu="aarch64")(*arrays)
    wanted = function(*(x.astype(float) for x in arrays))
    for a, b in zip(found, wanted if isinstance(wanted, tuple) else [wanted], strict=True):
        assert_close(a, b, arrays[0].dtype)


def products(a, b, image, kernel):
    return a @ b, a.astype(float) @ b[:, 0], canela.nn.conv2d(image, kernel)


def product_arguments():
    shapes = (67, 131), (131, 53), (1, 5, 13, 17), (11, 5, 3, 3)
    return [np.random.default_rng(0).standard_normal(shape, np.float32) for shape in shapes]


def test_products_and_convolutions_run_on_aarch64(tmp_path):
    arrays = product_arguments()
    matrix, vector, planes = hosted(products, arrays, tmp_path, cpu="aarch64")(*arrays)
    a, b, image, kernel = (x.astype(float) for x in arrays)
    assert_close(matrix, a @ b, np.float32)
    assert_close(vector, a @ b[:, 0], np.float64)
    wanted = np.stack([scipy.signal.correlate(image[0], k, "valid") for k in kernel], axis=1)
    assert_close(planes, wanted, np.float32)


def test_the_same_kernels_compile_for_avx512(tmp_path):
    def everything(cases, factors):
        return [WORKLOADS[name][0](np, *cases[name]) for name in cases], products(*factors)

    cases = {name: arguments(name) for name in WORKLOADS}
    exported = canela.export(everything, (cases, product_arguments()), tmp_path, cpu="avx512")
    assert "%zmm" in subprocess.check_output(["objdump", "-d", exported.object], text=True)


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
@np.errstate(all="ignore")
def test_the_whole_catalogue_runs_on_aarch64(dtype, tmp_path):
    calls = [
        (entry, prototype.arguments)
        for entry in CATALOGUE.values()
        for prototype in entry.prototypes
        if prototype.arguments[entry.name == "where"] == dtype
    ]
    operands = {types: ulp.operands(types, 101) for _, types in calls}
    operands = {types: [x[:: len(x) // 500 | 1] for x in each] for types, each in operands.items()}
    with Builder() as builder:
        nodes = {
            types: [ops.parameter(f"x{j}_{k}", x.shape, x.dtype) for k, x in enumerate(arrays)]
            for j, (types, arrays) in enumerate(operands.items())
        }
        graph = builder.finish([ops.apply(entry, *nodes[types]) for entry, types in calls])
    named = NamedGraph(graph, ["x"] * len(graph.inputs), [entry.name for entry, _ in calls], {})
    program = Hosted(write_export(named, tmp_path, "program", MACHINES["neon"], shared=False))
    results, wrong = program(*(x for arrays in operands.values() for x in arrays)), []
    for (entry, types), found in zip(calls, results, strict=True):
        name, arrays = entry.name, operands[types]
        if entry.ulps and dtypes.is_float(found.dtype):
            errors = ulp.errors(name, found, arrays, ulp.true_values(name, arrays))
            wrong += [f"{name} is {errors.max()} ULP off"] * bool(errors.max() > entry.ulps)
        else:
            wanted = entry.reference(*arrays)
            wrong += differences(name, found, wanted, arrays, name not in EITHER_ZERO)
    assert wrong == []
