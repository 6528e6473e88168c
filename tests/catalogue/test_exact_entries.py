"""Every prototype whose result is defined to the bit, against its reference."""

from collections import defaultdict
from functools import cache

import numpy as np
import pytest

from benchmarks import ulp
from canela.catalogue import CATALOGUE
from canela.errors import PrototypeError
from canela.graph import ops
from canela.types import dtypes
from tests.catalogue.native import apply, differences, every_value, run

EITHER_ZERO = {"minimum", "maximum", "fmin", "fmax"}

NAMES = defaultdict(list)
for entry in CATALOGUE.values():
    for prototype in entry.prototypes:
        if not (entry.ulps and dtypes.is_float(prototype.result)):
            NAMES[prototype.arguments].append(entry.name)


@cache
def cases(types):
    arrays = ulp.operands(types, 3001)
    if len(types) == 1 and types[0] != dtypes.BOOL and types[0].itemsize <= 2:
        arrays = [every_value(types[0])]
    elif len(types) == 3 and types[0] != dtypes.BOOL:
        a, b, c = arrays = [x[::5].copy() for x in arrays]
        # Where the sum cancels, a product that was rounded first shows.
        c[-200:] = -a[-200:] * b[-200:]
    elif types[1:] == (dtypes.INT64,) and dtypes.is_float(types[0]):
        arrays[1][-2000:] %= 2200
        arrays[1][-2000:] -= 1100
    return arrays, [CATALOGUE[name].reference(*arrays) for name in NAMES[types]]


@pytest.mark.usefixtures("each_machine")
@pytest.mark.parametrize("types", NAMES, ids=lambda types: "-".join(map(str, types)))
def test_entries_equal_their_references(types):
    arrays, expected = cases(types)
    results = run(lambda *inputs: [ops.apply(name, *inputs) for name in NAMES[types]], *arrays)
    wrong = []
    for name, found, wanted in zip(NAMES[types], results, expected, strict=True):
        wrong += differences(name, found, wanted, arrays, signed_zeros=name not in EITHER_ZERO)
    assert wrong == []


INTEGER_SHORTCUTS = ["floor_divide", "remainder", "fmod", "power", "left_shift", "right_shift"]
FLOAT_SHORTCUTS = ["divide", "remainder", *sorted(EITHER_ZERO)]


@pytest.mark.parametrize("dtype", dtypes.NUMBERS, ids=str)
def test_a_constant_operand_changes_no_result(dtype):
    if dtypes.is_float(dtype):
        names, values = FLOAT_SHORTCUTS, np.array([0, -0.25, 3, np.inf, np.nan]).astype(dtype)
    else:
        width = dtypes.bits(dtype)
        names = [*INTEGER_SHORTCUTS, "logical_right_shift"]
        values = np.array([0, 1, -1, 7, -7, -4, width, -(1 << width - 1)]).astype(dtype)
    calls = [(name, value) for name in names for value in values]
    (x,) = ulp.operands([dtype], 500)
    results = run(lambda x: [ops.apply(name, x, ops.constant(value)) for name, value in calls], x)
    wrong = []
    for (name, value), found in zip(calls, results, strict=True):
        arrays = [x, np.full_like(x, value)]
        wanted = CATALOGUE[name].reference(*arrays)
        wrong += differences(name, found, wanted, arrays, signed_zeros=name not in EITHER_ZERO)
    assert wrong == []


@pytest.mark.parametrize(
    ("name", "dtype", "arguments", "wanted"),
    [
        ("power", "int64", (2, 5), 32),
        ("power", "int32", (3, 17), 3**17),
        ("power", "int64", (3, 39), 3**39),
        ("clz", "int32", (0,), 32),
        ("popc", "int8", (-1,), 8),
        ("bitwise_count", "int8", (-1,), 1),
        ("left_shift", "int32", (1, 32), 0),
        ("right_shift", "int32", (-5, 40), -1),
        ("logical_right_shift", "int8", (-1, 1), 127),
        ("remainder", "int32", (7, 0), 0),
        ("remainder", "int64", (-(2**63), -1), 0),
        ("floor_divide", "int64", (-(2**63), -1), -(2**63)),
        ("remainder", "float32", (-4, 2), 0.0),
        ("round_away", "float32", (-2.5,), -3.0),
        ("maximum", "float32", (np.nan, 1), np.nan),
    ],
)
def test_cases_that_c_leaves_undefined_or_gets_wrong(name, dtype, arguments, wanted):
    arrays = [np.full(19, argument, dtype) for argument in arguments]
    found = apply(name, *arrays)
    assert differences(name, found, np.full_like(found, wanted), arrays) == []


def test_a_call_that_fits_no_prototype_lists_them():
    with pytest.raises(PrototypeError, match=r"(?s)exp does not take \(int32\).*exp\(float64\)"):
        apply("exp", np.zeros(3, np.int32))
