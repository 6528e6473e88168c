import numpy as np
import pytest

from canela.graph import library
from canela.graph.nodes import Contract
from tests.graph.interpreted import build, run

CASES = {
    "ij,jk->ik": [(2, 3), (3, 4)],
    "ba,ac": [(2, 3), (3, 4)],
    "ii": [(3, 3)],
    "iij->ji": [(3, 3, 2)],
    "i,i": [(5,), (5,)],
    "i,j": [(2,), (3,)],
    ",i->i": [(), (3,)],
    "...ij,...jk": [(5, 1, 2, 3), (4, 3, 2)],
    "i...j,j->...i": [(2, 3, 4, 5), (5,)],
    "bhqd,bhkd->bqhk": [(2, 3, 4, 5), (2, 3, 6, 5)],
    "ij,jk,kl,l->i": [(2, 3), (3, 4), (4, 5), (5,)],
    "ij,ij->j": [(1, 3), (4, 3)],
    "abc,cbd,e->d": [(2, 3, 4), (4, 3, 5), (2,)],
    "ab,bc->ca": [(2, 0), (0, 3)],
    "aB": [(2, 3)],
}


@pytest.mark.parametrize("dtype", [np.int8, np.float64, np.bool_])
@pytest.mark.parametrize("subscripts", CASES)
def test_einsum_matches_numpy(subscripts, dtype):
    rng = np.random.default_rng(0)
    arrays = [rng.integers(-1, 3, shape).astype(dtype) for shape in CASES[subscripts]]
    for symbolic in (False, True):
        (found,) = run(lambda *x: library.einsum(subscripts, x), *arrays, symbolic=symbolic)
        np.testing.assert_array_equal(found, np.einsum(subscripts, *arrays), strict=True)


def test_a_chain_is_contracted_from_its_thin_end():
    arrays = [np.zeros((9, 9)), np.zeros((9, 9)), np.zeros(9)]
    graph = build(lambda *x: library.einsum("ij,jk,k->i", x), arrays)
    assert [node.size for node in graph.nodes if isinstance(node.op, Contract)] == [9, 9]


@pytest.mark.parametrize(
    "subscripts", ["ij,jk", "i", "ijk", "ii", "ij->k", "ij->ii", "i1", "...->"]
)
def test_bad_subscripts_raise_as_in_numpy(subscripts):
    x = np.zeros((2, 3))
    for call in (np.einsum, lambda text, x: run(lambda x: library.einsum(text, [x]), x)):
        with pytest.raises(ValueError):
            call(subscripts, x)
