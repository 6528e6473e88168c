"""What this machine offers, for front ends that show or set it."""

from dataclasses import dataclass

from canela.hardware import microkernels
from canela.hardware.machine import EXPORTED, host, runnable
from canela.targets.cpu.runtime.library import get_threads, set_threads

__all__ = ["Processor", "get_threads", "processor", "set_threads"]


@dataclass(frozen=True, slots=True)
class Processor:
    architecture: str
    instruction_set: str
    """The one that code is generated for."""
    features: list[str]
    microkernels: list[str]
    runs: list[str]
    exports: list[str]
    threads: int


def processor() -> Processor:
    machine = host()
    runs = [each.name for each in runnable()]
    features = sorted(machine.features)
    narrow = [str(kernel) for kernel in microkernels.available(machine) if kernel.terms > 1]
    return Processor(
        machine.architecture, machine.name, features, narrow, runs, [*EXPORTED], get_threads()
    )
