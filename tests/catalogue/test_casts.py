import math
import platform

import numpy as np
import pytest

from benchmarks import ulp
from canela.catalogue.casts import cast, cast_array
from canela.catalogue.saturation import saturation
from canela.graph import ops
from canela.ir import scalar
from canela.types import dtypes
from tests.catalogue.native import differences, every_value, run


def on_x86_64(value, dtype):
    if dtype == dtypes.UINT64 and value >= 2**63:
        return (on_x86_64(value - 2**63, dtypes.INT64) + 2**63) % 2**64
    limit = 2**31 if np.can_cast(dtype, np.int32) else 2**63
    whole = int(value) if abs(value) < limit else -limit
    low, _ = dtypes.limits(dtype)
    return (whole - low) % 2 ** dtypes.bits(dtype) + low


def expected(x, dtype):
    if not (dtypes.is_float(x.dtype) and dtypes.is_integer(dtype)):
        return x.astype(dtype)
    return np.array([on_x86_64(v, dtype) for v in x.astype(np.float64).tolist()], dtype)


def saturated(x, dtype):
    low, high = dtypes.limits(dtype)
    values = x.astype(np.float64).tolist()
    return np.array([0 if math.isnan(v) else int(min(max(v, low), high)) for v in values], dtype)


def with_neighbours(values, dtype):
    x = values.astype(dtype)
    return np.concatenate([x, np.nextafter(x, np.inf), np.nextafter(x, -np.inf)])


def hard_values(dtype):
    if dtype != dtypes.BOOL and dtype.itemsize <= 2:
        return every_value(dtype)[:: 1 if dtype.itemsize == 1 else 3].copy()
    (x,) = ulp.operands([dtype], 2000)
    if dtype == dtypes.BOOL:
        return x
    if dtypes.is_integer(dtype):
        # Beside ties of bfloat16 and float32, where rounding twice would show.
        places = np.arange(8, dtypes.bits(dtype), dtype=dtype)
        ties = [(1 << places) + (odd << places - gap) for odd in (1, 3) for gap in (8, 24)]
        near = np.add.outer(np.ravel(ties), np.arange(-1, 2).astype(dtype)).ravel()
        return np.concatenate([x, near, -near])
    limits = np.array([limit for t in dtypes.INTEGERS for limit in dtypes.limits(t)], np.float64)
    return np.concatenate([x, with_neighbours(limits, dtype)])


@pytest.mark.usefixtures("each_machine")
@pytest.mark.parametrize("source", dtypes.ALL, ids=str)
def test_casts_equal_astype_on_x86_64(source):
    x = hard_values(source)
    results = run(lambda x: [ops.cast(x, dtype) for dtype in dtypes.ALL], x)
    wrong = []
    for dtype, found in zip(dtypes.ALL, results, strict=True):
        wrong += differences(dtype, found, expected(x, dtype), [x])
        wrong += differences(dtype, cast_array(x, dtype), found, [x])
    assert wrong == []


@pytest.mark.skipif(platform.machine() != "x86_64", reason="NumPy is the reference only there")
@pytest.mark.parametrize("dtype", dtypes.INTEGERS, ids=str)
def test_the_rule_is_what_numpy_does_to_one_element(dtype):
    x = hard_values(dtypes.FLOAT64)
    assert [value.astype(dtype) for value in x] == cast_array(x, dtype).tolist()


@pytest.mark.parametrize("source", dtypes.FLOATS, ids=str)
def test_saturation_stops_at_the_ends(source):
    x = hard_values(source)
    results = run(lambda x: [ops.saturate(x, dtype) for dtype in dtypes.INTEGERS], x)
    for dtype, found in zip(dtypes.INTEGERS, results, strict=True):
        assert differences(dtype, found, saturated(x, dtype), [x]) == []
        assert differences(dtype, saturation(dtype).reference(x), found, [x]) == []


@pytest.mark.usefixtures("each_machine")
@pytest.mark.parametrize("half", dtypes.HALVES, ids=str)
@pytest.mark.parametrize("source", [dtypes.FLOAT32, dtypes.FLOAT64], ids=str)
def test_narrowing_is_right_on_and_beside_every_tie(source, half):
    grid = every_value(half).astype(np.float64)
    x = with_neighbours(np.append((grid[1:] + grid[:-1]) / 2, 65520), source)
    (found,) = run(lambda x: [ops.cast(x, half)], x)
    assert differences(half, found, x.astype(half), [x]) == []


@pytest.mark.parametrize("source", dtypes.ALL, ids=str)
def test_a_cast_of_a_constant_is_a_constant(source):
    x = ulp.special_values(source)
    for dtype in dtypes.FLOATS:
        folded = [scalar.constant_value(cast(scalar.constant(v, source), dtype)) for v in x]
        assert differences(dtype, np.array(folded, dtype), x.astype(dtype), [x]) == []
