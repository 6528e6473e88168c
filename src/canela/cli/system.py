"""What this machine offers, for front ends that show or set it."""

from dataclasses import dataclass

from canela.hardware.machine import MACHINES, host, runnable
from canela.targets.cpu.runtime.library import get_threads, set_threads

__all__ = ["Processor", "get_threads", "processor", "set_threads"]


@dataclass(frozen=True, slots=True)
class Processor:
    architecture: str
    instruction_set: str
    """The one that code is generated for."""
    features: list[str]
    runs: list[str]
    exports: list[str]
    threads: int


def processor() -> Processor:
    machine = host()
    runs = [each.name for each in runnable()]
    features = sorted(machine.features)
    return Processor(machine.architecture, machine.name, features, runs, [*MACHINES], get_threads())
