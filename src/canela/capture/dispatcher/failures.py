"""What a call does when its program fails a check, or is interrupted.

In Python the effects before an error have happened, and a handler may see it. A program can do
neither. So where it matters, a failed call that has written nothing is made again in Python, and
one that has written replays the effects up to its error.
"""

import dis
import sys
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import starmap
from types import CodeType, FrameType
from typing import Any

from canela.capture.dispatcher.effects import Effect
from canela.capture.kinds import is_rewritten
from canela.errors import Location, RareOutcomeError, UnsupportedError
from canela.graph.nodes import Check, Extern, Graph, Loop, Node, Write, bodies

RERUN = -1
_MOVE_THE_HANDLER = "Move the `try` or `with` outside the compiled function."
_LANDED: ContextVar[int | None] = ContextVar("landed", default=None)
_FAILED_AT: ContextVar[Location | None] = ContextVar("failed at", default=None)
_POSTPONED: ContextVar[BaseException | None] = ContextVar("postponed", default=None)


class EarlyWriteError(UnsupportedError):
    """A write comes before a check whose failure only Python can handle."""


@dataclass(frozen=True, slots=True)
class Recovery:
    reruns: bool = False
    replayed: int = 0
    """The most effects that some failure replays."""
    interrupted: int = 0
    """How many effects an interruption replays."""
    finishes: bool = False
    """Whether an interruption waits for the end, so that writes and effects stay in step."""


def is_under_try() -> bool:
    """Whether any of the user's functions that are being traced is in the body of a `try`."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if is_rewritten(frame.f_code) and _is_tried(frame.f_code, frame.f_lasti):
            return True
        frame = frame.f_back
    return False


def _is_tried(code: CodeType, offset: int | None) -> bool:
    handlers = _handlers(code, id(code))
    while offset is not None:
        covering = (target for span, target in handlers if offset in span)
        if (offset := next(covering, None)) is not None and _starts_except(code, offset):
            return True
    return False


@lru_cache(1024)
def _handlers(code: CodeType, identity: int) -> list[tuple[range, int]]:
    entries = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    return [(range(entry.start, entry.end), entry.target) for entry in entries]


def _starts_except(code: CodeType, offset: int) -> bool:
    """Tells `except` and `finally` from `with`, and from the interpreter's own cleaning up."""
    first, second = (dis.opname[opcode] for opcode in code.co_code[offset : offset + 4 : 2])
    return first == "PUSH_EXC_INFO" and second != "WITH_EXCEPT_START"


def _within(node: Node) -> Iterator[Node]:
    yield node
    for graph in bodies(node):
        for inner in graph.nodes:
            yield from _within(inner)


def _is_irreversible(node: Node) -> bool:
    is_lasting = isinstance(node.op, Extern) and node.op.effect == "lasting"
    return is_lasting or isinstance(node.op, Write)


def plan(
    graph: Graph,
    positions: dict[Node, int],
    effects: Sequence[Effect],
    independent: int,
    handled: set[Check],
    can_rerun: bool,
    defers_writes: bool,
) -> Recovery:
    """Gives each check that needs it a note of what its failure must do.

    The first `independent` effects need no result of the program.
    """
    starts = [effect.position for effect in effects]
    recovery, has_written, has_looped = Recovery(), False, False
    for outer in graph.nodes:
        nodes, before = (
            list(_within(outer)),
            bisect_right(starts, positions.get(outer, len(positions))),
        )
        has_written |= any(map(_is_irreversible, nodes))
        if not has_looped and any(isinstance(node.op, Loop) for node in nodes):
            has_looped = True
            recovery = replace(recovery, interrupted=min(before, independent))
        for node in nodes:
            check = node.op
            if not isinstance(check, Check) or issubclass(check.error, Warning):
                continue
            is_rare = issubclass(check.error, RareOutcomeError)
            is_seen = check in handled and not is_rare
            if (is_rare or is_seen or before or defers_writes) and can_rerun and not has_written:
                landed, recovery = RERUN, replace(recovery, reruns=True)
            elif is_seen or before > independent:
                raise _refusal(node, is_seen, can_rerun)
            elif effects:
                landed, recovery = before, replace(recovery, replayed=before)
            else:
                continue
            node.op = replace(
                check, describe=partial(_noting, landed, node.location, check.describe)
            )
    replayed = max(recovery.replayed, recovery.interrupted)
    return replace(
        recovery, replayed=replayed, finishes=bool(effects) and has_written and not has_looped
    )


def _refusal(check: Node, is_seen: bool, can_rerun: bool) -> UnsupportedError:
    assert isinstance(check.op, Check)
    problem = f"this may raise {check.op.error.__name__} while the program runs, "
    if is_seen:
        problem += "and compiled code cannot hand that to the `try` or `with` around it."
        cure = _MOVE_THE_HANDLER
    else:
        problem += "after the function has stored a new array in an object from outside."
        cure = "Store it at the end of the function."
    return (EarlyWriteError if can_rerun else UnsupportedError)(problem, cure, check.location)


def caught(failure: Exception) -> UnsupportedError:
    """The refusal for a call in which Python's handler has taken the error of a failed check."""
    return UnsupportedError(
        f"this raised {type(failure).__name__} while the program ran, and compiled code cannot "
        "hand that to the `try` or `with` around it.",
        _MOVE_THE_HANDLER,
        _FAILED_AT.get(),
    )


def _noting(landed: int, at: Location | None, describe: Callable[..., str], *details: int) -> str:
    _LANDED.set(landed)
    _FAILED_AT.set(at)
    return describe(*details)


def landed(otherwise: int) -> int:
    """For the failure that is being handled: RERUN, or how many effects came before it."""
    noted = _LANDED.get()
    _LANDED.set(None)
    return otherwise if noted is None else noted


def finishing(entry: Callable[..., Any]) -> Callable[..., Any]:
    """Keeps the entry's results from a Ctrl-C that came while it ran. `resume` then raises that."""

    def run(*arguments: Any) -> Any:
        results: list[Any] = []
        try:
            # Python looks for signals when a call returns, before it stores the value.
            results.extend(starmap(entry, (arguments,)))
        except BaseException as interruption:
            if not results or results[0] is None:
                raise
            _POSTPONED.set(interruption)
        return results[0]

    return run


def resume() -> None:
    if (interruption := _POSTPONED.get()) is not None:
        _POSTPONED.set(None)
        raise interruption
