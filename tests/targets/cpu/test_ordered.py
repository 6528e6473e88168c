import numpy as np
import pytest

from canela.graph import ops
from tests.graphs import agree, run, sample


@pytest.mark.parametrize("shape", [(1,), (300,), (37, 45), (5, 1, 9)])
def test_scans_along_each_axis(shape):
    agree(lambda x: [ops.scan("add", x, axis) for axis in range(x.ndim)], sample(*shape))


def test_binary_search():
    ordered = np.sort(np.append(sample(76, dtype=np.int8), np.nan)).astype(np.float32)
    values = np.append(sample(130, dtype=np.int8, seed=1), np.nan).astype(np.float32)
    agree(lambda a, v: [ops.search(a, v, "left"), ops.search(a, v, "right")], ordered, values)


def test_gathers_and_scatters():
    def indexed(x, index, y):
        rows, columns = ops.indices_along(x.shape, index, 0), ops.indices_along(x.shape, index, 1)
        taken = ops.gather(x, columns)
        return (
            taken,
            ops.gather(x, rows),
            ops.scatter(x, y, rows, "add"),
            ops.scatter(x, taken * 2.0, columns),
        )

    agree(indexed, sample(37, 45), sample(70, dtype=np.int64) % 50 - 3, sample(70, 45))


@pytest.mark.parametrize("threshold", [-9.0, 0.5, 9.0])
def test_sizes_that_depend_on_data(threshold):
    def chosen(x):
        kept = ops.take(x, ops.nonzero(x > threshold), 0)
        return kept * 2.0, ops.reduce("add", kept), ops.sort(kept, 0)

    agree(chosen, sample(1003), tolerance=1e-6)


def test_an_index_out_of_range_raises_from_threads():
    index = np.zeros(300_000, np.int64)
    index[250_000] = 9
    with pytest.raises(IndexError, match="index 9 is out of bounds for axis 0 with size 9"):
        run(lambda x, i: ops.take(x, ops.checked_index(i, 9, 0), 0), sample(9), index)
