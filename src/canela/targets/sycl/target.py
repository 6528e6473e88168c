"""The SYCL target, as the pipeline sees it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from canela.errors import DeviceError, UnsupportedError
from canela.hardware.architecture import CPU, GPU, Architecture
from canela.ir.loops import Kernel
from canela.plan.steps import Plan
from canela.runtime.gpu.device import Function
from canela.runtime.gpu.driver import Residence, link
from canela.targets.gpu.generator import Generator, types_used
from canela.targets.interface import Cached, Entry
from canela.targets.sycl.bridge import Traits
from canela.targets.sycl.device import SyclDevice, default_device, name_of
from canela.targets.sycl.dialect import SYCL
from canela.targets.sycl.sharing import HostMemory
from canela.types.dtypes import FLOAT16, FLOAT64

_BUILD_OPTIONS = (*SYCL.options, "--auto-pch")
"""With the last, a process parses the SYCL headers only once."""


@dataclass(frozen=True)
class Code:
    source: str
    kernels: Sequence[Kernel]

    def link(self, plan: Plan, cached: Cached) -> Entry:
        """Only a device can build the source, so that waits for the first call."""

        def load() -> tuple[SyclDevice, list[Function]]:
            device = default_device(cached)
            require_types(device.traits, self.kernels)
            return device, device.load(self.source, _BUILD_OPTIONS, self.kernels, cached)

        def residence() -> Residence | None:
            return HostMemory() if default_device(cached).shares_memory else None

        return link(plan, load, residence)


def require_types(traits: Traits, kernels: Sequence[Kernel]) -> None:
    used = types_used(kernels)
    for dtype, present in ((FLOAT64, traits.has_float64), (FLOAT16, traits.has_float16)):
        if dtype in used and not present:
            raise DeviceError(
                f"the program computes in {dtype}, which {name_of(traits)} does not have.",
                "Use float32 throughout, or choose the CPU: ONEAPI_DEVICE_SELECTOR=opencl:cpu.",
            )


@dataclass(frozen=True)
class Sycl(Generator):
    def render(self, kernels: Sequence[Kernel]) -> Code:
        return Code(self.source(kernels), kernels)


def architecture_of(traits: Traits) -> Architecture:
    preset = CPU if traits.is_cpu else GPU
    return replace(preset, block=min(preset.block, 1 << traits.largest_group.bit_length() - 1))


def select(options: Sequence[str], cached: Cached) -> Sycl:
    if options:
        raise UnsupportedError(
            "the SYCL target has no options.", "Choose a device with ONEAPI_DEVICE_SELECTOR."
        )
    try:
        return Sycl(architecture_of(default_device(cached).traits), SYCL)
    except DeviceError:
        # The source can still be read and explained. A call will say what is missing.
        return Sycl(GPU, SYCL)


def describe(cached: Cached) -> list[str]:
    device = default_device(cached)
    return [
        f"{name_of(traits)}, {traits.platform.decode()}, {traits.memory_bytes / 2**30:.0f} GiB"
        + " (chosen)" * (traits is device.traits)
        for traits in device.bridge.devices
    ]
