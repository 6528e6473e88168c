"""Finds the SYCL runtime that pip installed, and builds and loads the bridge to it."""

import ctypes
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from canela.errors import DeviceError, how_to_install
from canela.targets.gpu.building import build_failure
from canela.targets.interface import Cached

RUNTIME_VERSION = "2026.2.1"
"""The runtime's source compiler is experimental, so the `sycl` extra pins this version."""

_INSTALL = f"{how_to_install('sycl')} (for Linux on x86-64)."
_COMPILERS = ("c++", "g++", "clang++")
_FLAGS = ("-std=c++17", "-shared", "-fPIC", "-O1", "-w")
_DRIVER_LIST = "OCL_ICD_FILENAMES"


class Traits(ctypes.Structure):
    """As in bridge.cpp."""

    _fields_ = (
        *((name, ctypes.c_char * 256) for name in ("name", "platform", "driver")),
        *((name, ctypes.c_int64) for name in ("is_gpu", "is_cpu", "is_usable", "reaches_host")),
        *((name, ctypes.c_int64) for name in ("has_float64", "has_float16")),
        *((name, ctypes.c_int64) for name in ("largest_group", "memory_bytes", "sub_group_sizes")),
    )


@dataclass(frozen=True)
class Bridge:
    library: ctypes.CDLL
    devices: tuple[Traits, ...]

    def attempt(self, name: str, *arguments: Any) -> str | None:
        """Calls a function of bridge.cpp, with each int as 64 bits. Gives its error, if any."""
        function = getattr(self.library, f"canela_{name}")
        function.restype = ctypes.c_char_p
        error = function(*[ctypes.c_int64(x) if type(x) is int else x for x in arguments])
        return None if error is None else error.decode(errors="replace")

    def call(self, name: str, *arguments: Any) -> None:
        if (error := self.attempt(name, *arguments)) is not None:
            raise DeviceError(f"the SYCL runtime failed to {name}: {error}")


def load_bridge(cached: Cached) -> Bridge:
    runtime = _installed("intel-sycl-rt", "libsycl.so")
    processor_driver = _installed("intel-opencl-rt", "libintelocl.so")
    source = Path(__file__).with_suffix(".cpp").read_text()
    image = cached([source, RUNTIME_VERSION, *_FLAGS], lambda: _compile(source, runtime))
    # The descriptor stays open: the loader knows a library by its path, so no other may take it.
    with open(os.memfd_create("canela-sycl-bridge"), "wb", closefd=False) as file:
        file.write(image)
        path = f"/proc/self/fd/{file.fileno()}"
    with _offering(processor_driver):
        try:
            ctypes.CDLL(str(runtime))
            bridge = Bridge(ctypes.CDLL(path), ())
        except OSError as error:
            raise DeviceError(f"the SYCL runtime could not be loaded: {error}", _INSTALL) from None
        bridge.call("count", ctypes.byref(count := ctypes.c_int64()))
    devices = tuple(Traits() for _ in range(count.value))
    for number, traits in enumerate(devices):
        bridge.call("describe", number, ctypes.byref(traits))
    return Bridge(bridge.library, devices)


def _installed(package: str, name: str) -> Path:
    try:
        distribution = metadata.distribution(package)
    except metadata.PackageNotFoundError:
        raise DeviceError(f"the SYCL target needs the package {package}.", _INSTALL) from None
    if distribution.version != RUNTIME_VERSION:
        raise DeviceError(
            f"the SYCL target needs {package} {RUNTIME_VERSION}, not {distribution.version}.",
            _INSTALL,
        )
    for file in distribution.files or ():
        if file.name == name:
            return Path(file.locate()).resolve()
    raise DeviceError(f"the package {package} lacks {name}.", _INSTALL)


def _compiler() -> list[str]:
    chosen = shlex.split(os.environ.get("CXX", ""))
    for command in [chosen] if chosen else ([name] for name in _COMPILERS):
        if shutil.which(command[0]):
            return command
    raise DeviceError(
        "the SYCL target needs a C++ compiler once, to build its bridge to the runtime, and "
        f"found none (it tried {chosen[0] if chosen else ', '.join(_COMPILERS)}).",
        "Install g++, or set CXX to a compiler.",
    )


def _compile(source: str, runtime: Path) -> bytes:
    compiler, headers = _compiler(), runtime.parent.parent / "include"
    with tempfile.TemporaryDirectory(prefix="canela-") as folder:
        unit, output = Path(folder, "bridge.cpp"), Path(folder, "bridge.so")
        unit.write_text(source)
        command = [*compiler, *_FLAGS, f"-I{headers}", str(unit), str(runtime), "-o", str(output)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise build_failure(compiler[0], done.stderr, source, ".cpp")
        return output.read_bytes()


@contextmanager
def _offering(driver: Path) -> Iterator[None]:
    """OpenCL reads its list of extra drivers once, when the runtime first looks for devices."""
    before = os.environ.get(_DRIVER_LIST)
    os.environ[_DRIVER_LIST] = os.pathsep.join(filter(None, [before, str(driver)]))
    try:
        yield
    finally:
        if before is None:
            del os.environ[_DRIVER_LIST]
        else:
            os.environ[_DRIVER_LIST] = before
