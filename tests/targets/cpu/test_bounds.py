"""Whole-vector loads stay inside arrays that lie against pages which cannot be read."""

from tests.targets.cpu.runtime.processes import run_script


def test_strided_reads_stop_at_both_ends_of_an_array():
    script = """
        import ctypes, mmap, canela

        page = mmap.PAGESIZE
        memory = np.frombuffer(mmap.mmap(-1, 3 * page), np.uint8)
        memory[:] = np.random.default_rng(0).integers(0, 256, 3 * page)
        for start in (0, 2 * page):
            address = ctypes.c_void_p(memory.ctypes.data + start)
            assert ctypes.CDLL(None).mprotect(address, page, 0) == 0

        def picked(x, count):
            ends = [x[start::k][:count] for k in range(1, 6) for start in (0, k - 1 - k * count)]
            return [y.astype(kind) * 3 for y in ends for kind in (x.dtype, np.float32, np.int64)]

        for dtype in (np.uint8, np.int16):
            x = memory[page : 2 * page].view(dtype)
            for count in (128, 147):
                pairs = zip(canela.jit(picked)(x, count), picked(x, count), strict=True)
                print(all(np.array_equal(*pair) for pair in pairs))
    """
    assert run_script(script) == ["True"] * 4
