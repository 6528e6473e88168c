"""As much of CuPy as Canela uses, on the simulated devices. Its work has a stream of its own."""

import ctypes
import sys
from types import ModuleType, SimpleNamespace

import numpy as np

from canela.types import abi
from tests.targets.cuda.simulation import driver

STREAM = 77
_FIELDS = abi.layout(abi.DLTensor).fields
_contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _moved(capsule, kind, number):
    """Changes the device that a capsule names, and returns the one that it named."""
    address = _contents(capsule, b"dltensor") + _FIELDS["device_type"][0]
    device = (ctypes.c_int32 * 2).from_address(address)
    before, device[:] = tuple(device), (kind, number)
    return before


class ndarray:
    __module__ = "cupy"

    def __init__(self, memory, ordinal):
        self.memory, self.ordinal, self.dtype = memory, ordinal, memory.dtype

    def __dlpack_device__(self):
        return 2, self.ordinal

    def __dlpack__(self, *, stream):
        assert stream == -1, "only a consumer that orders the streams itself is simulated"
        _moved(capsule := self.memory.__dlpack__(), 2, self.ordinal)
        return capsule

    def __getitem__(self, key):
        return ndarray(self.memory[key], self.ordinal)

    @property
    def T(self):
        return ndarray(self.memory.T, self.ordinal)

    def set(self, values):
        driver.STREAMS[STREAM].queue(lambda: np.copyto(self.memory, values))

    def get_later(self):
        """Like a kernel, the copy knows the address and does not keep the array alive."""
        result, source = np.empty_like(self.memory, order="C"), self.memory.ctypes.data
        assert self.memory.flags.c_contiguous
        driver.STREAMS[STREAM].queue(
            lambda: ctypes.memmove(result.ctypes.data, source, result.nbytes)
        )
        return result

    def get(self):
        driver.STREAMS[STREAM].run()
        return self.memory.copy()


def asarray(values, ordinal=0):
    address = driver.allocate(ordinal, values.nbytes + 1)
    memory = driver.array(address, (values.size,), (1,), values.dtype).reshape(values.shape)
    (result := ndarray(memory, ordinal)).set(values.copy())
    return result


def from_dlpack(exporter):
    capsule = exporter.__dlpack__(stream=STREAM, max_version=(1, 0), copy=None)
    kind, ordinal = _moved(capsule, 1, 0)
    assert (kind, ordinal) == exporter.__dlpack_device__() and kind == 2
    memory = np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: capsule))
    driver.require_memory(memory.ctypes.data, memory.itemsize * bool(memory.size), ordinal)
    # NumPy takes a capsule without a version to be read-only. CuPy does not.
    interface = memory.__array_interface__ | {"data": (memory.ctypes.data, False)}
    return ndarray(np.asarray(SimpleNamespace(__array_interface__=interface, base=memory)), ordinal)


def install():
    sys.modules["cupy"] = module = ModuleType("cupy")
    module.from_dlpack = from_dlpack
    module.flip = lambda x, axes: ndarray(np.flip(x.memory, axes), x.ordinal)
    module.cuda = SimpleNamespace(get_current_stream=lambda ordinal: SimpleNamespace(ptr=STREAM))
