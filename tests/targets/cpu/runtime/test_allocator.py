import sys

import pytest

from canela.targets.cpu.runtime.core.allocator import IDLE_FLOOR_BYTES, IDLE_LIMIT_BYTES
from tests.targets.cpu.runtime.plans import fill, linked, program, tensor
from tests.targets.cpu.runtime.processes import run_script


def test_a_large_output_is_reused_only_once_its_last_view_dies():
    y = tensor(100_000)
    entry = linked(program([], [fill(y, 1)], [y]))
    view = entry()[0][:5]
    address = view.ctypes.data
    others = [entry()[0] for _ in range(4)]
    assert address not in [other.ctypes.data for other in others]
    assert len({other.ctypes.data % 4096 for other in others}) > 1
    del view
    assert entry()[0].ctypes.data == address


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_resident_size_is_flat_and_bounded():
    script = """
        def resident():
            return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE")

        def growth(action):
            before = resident()
            action()
            print(resident() - before)

        def repeated():
            for _ in range(10_000):
                entry(x[:1000]), entry(x[:5000]), entry(x[::2])

        def failing():
            for _ in range(10_000):
                try:
                    refusing(x[:1000])
                except ValueError:
                    pass

        def varying():
            for size in range(0, 500_000, 1000):
                entry(x[:size])

        def hoarding():
            [entry(x) for _ in range(12)]

        entry, x, plan = linked(increment(n)), np.arange(5_000_000), increment(n)
        steps = (*plan.steps, Require(0, Failure(ValueError, str, None), (n,)), *plan.steps)
        refusing = linked(program(plan.parameters, steps, plan.outputs))
        for action in (repeated, failing, varying, hoarding):
            growth(action)
    """
    repeated, failing, varying, hoarding = map(int, run_script(script))
    assert repeated < 1 << 20
    assert failing < 1 << 20
    assert varying < 1.5 * IDLE_FLOOR_BYTES
    assert hoarding < IDLE_LIMIT_BYTES
