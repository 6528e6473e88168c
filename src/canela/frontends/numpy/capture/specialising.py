"""Traces one call and compiles it into a specialisation."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from types import TracebackType
from typing import Any

from canela.errors import CanelaError, Location, TracingError
from canela.frontends.numpy.capture import calls, results
from canela.frontends.numpy.capture.history import History
from canela.frontends.numpy.capture.kinds import is_own
from canela.frontends.numpy.capture.recorder import Recorder
from canela.frontends.numpy.capture.script import Script
from canela.frontends.numpy.trace import Boundary, Retrace, Trace


@dataclass(frozen=True, slots=True)
class Capture:
    """A traced call. With an `error`, it holds what the function did before it raised that."""

    boundary: Boundary | None
    script: Script
    inputs: list[str]
    error: Exception | None


def capture(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    history: History,
    new_trace: Callable[[Trace | None], Trace] = Trace,
) -> Capture:
    previous, symbolic_ints = None, True
    while True:
        with new_trace(previous) as trace:
            recorder = Recorder(trace, history, symbolic_ints)
            try:
                captured = _trace(recorder, function, args, kwargs)
            except Retrace:
                previous = trace
                continue
            except CanelaError as refusal:
                refusal.location = refusal.location or definition(function)
                captured = Capture(None, recorder.script, [], refusal)
        if captured.error is None or not recorder.lifted_an_int:
            return captured
        # Tracing has no effects, so if a symbolic int was in the way it can simply start again.
        previous, symbolic_ints = None, False


def entry_arguments(
    captured: Capture, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, ...]:
    """What the captured call would hand to its program. Nothing is run."""
    assert captured.boundary is not None
    seen: list[tuple[Any, ...]] = []
    call = captured.boundary.bind(lambda *values: seen.append(values))
    (dispatch,) = captured.script.link(call, captured.inputs, lambda *_: None)
    dispatch(*args, **kwargs)
    if not seen:
        raise TracingError(
            "what the function reads changed while it was traced.",
            "Pass the values that another thread is changing as arguments.",
        )
    return seen[0]


def _trace(
    recorder: Recorder, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Capture:
    result, error = None, None
    with recorder.recording():
        seen = _read_arguments(recorder, function, args, kwargs)
        try:
            result = calls.call(recorder, calls.adopt(recorder, function), *seen)
        except Exception as raised:
            error = raised
        if recorder.refusal is not None:
            raise recorder.refusal
        if isinstance(error, CanelaError):
            raise error
        outputs = results.conclude(recorder, result, definition(function))
    if error is not None and not recorder.trace.has_effects and len(recorder.script.epilogue) == 1:
        return Capture(None, recorder.script, [], error)
    return Capture(recorder.trace.finish(outputs), recorder.script, recorder.inputs, error)


def _read_arguments(
    recorder: Recorder, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    script, code = recorder.script, _code(function)
    names = code.co_varnames[inspect.ismethod(function) : code.co_argcount] if code else ()
    positional = tuple(
        recorder.read(args[i], variable, names[i] if i < len(names) else f"args[{i}]")
        for i, variable in enumerate(script.unpack("args", len(args)))
    )
    if len(kwargs) > 1:
        # Their order shows in a ** parameter.
        script.require(f"[*kwargs] == {script.constant([*kwargs])}")
    else:
        script.require("len(kwargs) == 1" if kwargs else "not kwargs")
    return positional, {
        name: recorder.read(value, f"kwargs[{script.constant(name)}]", name)
        for name, value in kwargs.items()
    }


def _code(function: Any) -> Any:
    return getattr(inspect.unwrap(function), "__code__", None)


def definition(function: Any) -> Location | None:
    code = _code(function)
    if code is None or is_own(inspect.unwrap(function)):
        return None
    return Location(code.co_filename, code.co_firstlineno)


def without_hooks(error: Exception) -> Exception:
    """`error`, with a traceback that goes from each of the user's frames straight to the next."""
    entries, entry = [], error.__traceback__
    while entry is not None:
        if not str(entry.tb_frame.f_globals.get("__name__")).startswith(__package__):
            entries.append(entry)
        entry = entry.tb_next
    kept = None
    for entry in reversed(entries):
        kept = TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return error.with_traceback(kept)
