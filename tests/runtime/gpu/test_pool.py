from itertools import permutations
from unittest.mock import Mock

import pytest

from canela.runtime.gpu.pool import Pool
from tests.runtime.gpu.doubles import PythonDevice


def test_a_block_is_reused_for_a_similar_size():
    pool = Pool(PythonDevice())
    pool.give(first := pool.take(100_000))
    assert 100_000 <= first.capacity <= 112_500
    assert pool.take(100_001) == first


@pytest.mark.parametrize("addresses", [*permutations((512, 1024, 1536))])
def test_blocks_come_again_in_their_first_order_wherever_they_lie(addresses):
    pool = Pool(Mock(**{"allocate.side_effect": addresses}))
    leases = [pool.take(512) for _ in range(3)]
    for released in permutations(leases):
        for lease in released:
            pool.give(lease)
        assert tuple(pool.take(512).address for _ in range(3)) == addresses


def test_idle_blocks_make_room_and_a_failure_costs_nothing():
    pool = Pool(PythonDevice(capacity=4096))
    pool.give(pool.take(3072))
    held = pool.take(2048)
    with pytest.raises(MemoryError):
        pool.take(3072)
    pool.abandon(held, reuse=True)
    assert pool.take(4096).capacity == 4096


def test_idle_memory_is_bounded():
    pool = Pool(device := PythonDevice())
    for megabytes in (8, 10, 12, 14, 16, 18, 20):
        pool.give(pool.take(megabytes << 20))
    assert sorted(size >> 20 for _, size in device.blocks.values()) == [16, 18, 20]
