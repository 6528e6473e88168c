"""ONNX Runtime's options and providers, so that a program written for it needs no other change."""

import enum
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from canela.errors import UnsupportedError

_CPU = "CPUExecutionProvider"
_TARGETS = {_CPU: "cpu", "CUDAExecutionProvider": "cuda"}


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass
class SessionOptions:
    """Only the first has an effect. The others tune ONNX Runtime, and change no result."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: Any = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: Any = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    log_severity_level: int = -1
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entries[key]


@dataclass
class RunOptions:
    terminate: bool = False
    """While it is set, no run starts."""
    log_severity_level: int = -1


def get_available_providers() -> list[str]:
    return [name for name, target in reversed(_TARGETS.items()) if _is_usable(target)]


def chosen_provider(providers: Sequence[Any] | None) -> tuple[str, str]:
    """The first that can run here, and its target. Each is a name, or a name and its options."""
    if isinstance(providers, str):
        raise UnsupportedError(f"`providers` is a list of names, as in [{providers!r}].")
    for provider in providers or ():
        name = provider if isinstance(provider, str) else provider[0]
        if name in _TARGETS and _is_usable(_TARGETS[name]):
            return name, _TARGETS[name]
        warnings.warn(f"The provider {name!r} is not available, and is skipped.", stacklevel=3)
    return _CPU, "cpu"


def _is_usable(target: str) -> bool:
    if target == "cpu":
        return True
    from canela import pipeline

    return pipeline.has_device(target)
