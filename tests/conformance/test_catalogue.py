"""Every prototype and cast of the catalogue, in one program for each type."""

from collections import defaultdict

import numpy as np

import canela
from benchmarks import ulp
from canela.catalogue import CATALOGUE
from canela.graph import ops
from canela.types import dtypes
from tests.catalogue.native import differences
from tests.catalogue.test_casts import expected, hard_values
from tests.catalogue.test_exact_entries import EITHER_ZERO, NAMES, cases
from tests.catalogue.test_math_functions import assert_within_bound
from tests.conformance.targets import on_every_target
from tests.graphs import run

SIGNATURES = defaultdict(list)
for types in NAMES:
    SIGNATURES[types[-1] if types[0] == dtypes.BOOL else types[0]].append(types)

MIXED = [dtypes.FLOAT32, *(dtype for dtype in dtypes.ALL if dtype != dtypes.FLOAT32)]


@on_every_target(MIXED, emulated=3, sycl=13)
def test_exact_entries_and_casts_equal_their_references(target, case):
    calls = [(name, cases(types)[0]) for types in SIGNATURES[case] for name in NAMES[types]]
    wanted = [result for types in SIGNATURES[case] for result in cases(types)[1]]
    source = hard_values(case)
    arrays = {id(x): x for _, operands in calls for x in operands}

    def program(x, *inputs):
        nodes = dict(zip(arrays, inputs, strict=True))
        applied = [ops.apply(name, *(nodes[id(a)] for a in operands)) for name, operands in calls]
        return applied + [ops.cast(x, dtype) for dtype in dtypes.ALL]

    found = run(program, source, *arrays.values(), target=target)
    calls += [(dtype.name, [source]) for dtype in dtypes.ALL]
    wanted += [expected(source, dtype) for dtype in dtypes.ALL]
    wrong = []
    for (name, operands), got, want in zip(calls, found, wanted, strict=True):
        wrong += differences(name, got, want, operands, signed_zeros=name not in EITHER_ZERO)
    assert wrong == []


@on_every_target(dtypes.FLOATS[2:] + dtypes.HALVES, emulated=2, sycl=4)
def test_math_functions_are_within_their_bounds(target, case):
    count = 300 if case == dtypes.FLOAT64 else 5000
    operands = {name: ulp.math_operands(name, case, count) for name in ulp.MATH}

    def program(*inputs):
        nodes = iter(inputs)
        return [ops.apply(name, *(next(nodes) for _ in operands[name])) for name in ulp.MATH]

    found = run(program, *(x for arrays in operands.values() for x in arrays), target=target)
    for name, got in zip(ulp.MATH, found, strict=True):
        assert CATALOGUE[name].ulps <= 2
        assert_within_bound(name, got, operands[name])


@on_every_target(sycl=1)
def test_nothing_is_contracted_flushed_or_approximated(target):
    def program(a, b, c, d):
        return [(x * y - x * y, x * y + x, x / y, x / 3, np.sqrt(x)) for x, y in ((a, b), (c, d))]

    arrays = [x for dtype in dtypes.FLOATS[2:] for x in ulp.operands([dtype] * 2, 4000)]
    found = canela.jit(program, target=target)(*arrays)
    for got, want in zip(found, program(*arrays), strict=True):
        for k in range(len(want)):
            assert differences(f"result {k}", got[k], want[k], [want[k]]) == []


@on_every_target(dtypes.FLOATS[2:], sycl=2)
def test_comparisons_with_zero_and_infinity_combine(target, case):
    tests = (np.less, np.less_equal, np.equal, np.not_equal, np.greater, np.greater_equal)
    pairs = [(test, bound) for test in tests for bound in (np.inf, -np.inf)]

    def program(*copies):
        return [
            np.where((x < 0) & test(x, bound) | (x > 0) & test(bound, x), x, 2)
            for x, (test, bound) in zip(copies, pairs, strict=True)
        ]

    copies = [np.tile(ulp.special_values(case), 8) for _ in pairs]
    np.testing.assert_array_equal(canela.jit(program, target=target)(*copies), program(*copies))


@on_every_target(sycl=1)
def test_random_bits_are_those_of_the_cpu(target):
    """The CPU's are checked against Philox's published answers."""

    def draw(seed):
        floats = (canela.random.normal, canela.random.uniform)
        drawn = [f(seed, (7, 143), dtype=dtype) for f in floats for dtype in dtypes.FLOATS]
        return [*drawn, canela.random.integers(seed, 1001, -5, 2**40)]

    seed = np.array(2**40 + 3)
    found, wanted = (canela.jit(draw, target=name)(seed) for name in (target, "cpu"))
    assert [x.tobytes() for x in found] == [x.tobytes() for x in wanted]
