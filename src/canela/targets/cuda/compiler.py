"""Compiles CUDA C++ with NVRTC, which needs no driver and no device."""

from functools import cache
from typing import TextIO

from cuda.bindings import nvrtc
from cuda.pathfinder import DynamicLibNotFoundError

from canela.errors import DeviceError, how_to_install
from canela.targets.gpu.building import build_failure
from canela.targets.interface import Cached

DEFAULT_ARCHITECTURE = "sm_80"

_OPTIONS = {
    "std": "c++17",
    "device_as_default_execution_space": True,
    "fma": False,
    "ftz": False,
    "prec_div": True,
    "prec_sqrt": True,
    "no_cache": True,  # Its own cache would start the driver.
}


@cache
def version() -> str:
    try:
        _, major, minor = nvrtc.nvrtcVersion()
    except DynamicLibNotFoundError:
        raise DeviceError(
            "the CUDA target needs NVRTC, which was not found.",
            how_to_install("cuda"),
        ) from None
    return f"{major}.{minor}"


def require_architecture(architecture: str, owner: str) -> None:
    """`architecture` is sm_ and a number. `owner` says whose it is."""
    compiler, number = f"NVRTC {version()}", int(architecture.removeprefix("sm_"))
    _, known = nvrtc.nvrtcGetSupportedArchs()
    if number < min(known):
        raise DeviceError(
            f"{owner} is {architecture}, which is too old: {compiler} starts at sm_{min(known)}.",
            'Use a newer GPU, or target="cpu".',
        )
    if number not in known:
        raise DeviceError(
            f"{owner} is {architecture}, which {compiler} does not know.",
            f"It knows {', '.join(f'sm_{each}' for each in known)}. "
            "For a newer one: pip install --upgrade nvidia-cuda-nvrtc",
        )


def cached_cubin(source: str, architecture: str, cached: Cached) -> bytes:
    key = [source, architecture, version(), repr(_OPTIONS)]
    return cached(key, lambda: compile_cubin(source, architecture))


def compile_cubin(source: str, architecture: str, log: TextIO | None = None) -> bytes:
    """`log` receives the assembler's account of each kernel's registers and spills."""
    # This import is slow, and a process that finds its code in the cache does not need it.
    from cuda.core import Program, ProgramOptions
    from cuda.core._utils.cuda_utils import NVRTCError

    verbose = {"ptxas_options": "-v"} if log else {}
    options = ProgramOptions(name="canela.cu", arch=architecture, **_OPTIONS, **verbose)
    try:
        return bytes(Program(source, "c++", options).compile("cubin", logs=log).code)
    except NVRTCError as error:
        raise build_failure("NVRTC", str(error), source, ".cu") from None
