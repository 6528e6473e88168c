"""Makes the recording copy of a function from outside the trace."""

from types import FunctionType
from typing import Any

from canela.capture.bytecode import rewriting
from canela.capture.recorder import Recorder, Source


def rebuilt(
    recorder: Recorder, function: FunctionType, positional: int, keywords: dict[str, Any]
) -> FunctionType:
    """A recording copy of an outside function, for a call with these arguments.

    A function is known by its code, so that a closure or lambda made afresh for each call of the
    jitted function shares one specialisation.
    """
    source = recorder.source(function) or recorder.pin(function, function.__name__)
    script, code, variable = recorder.script, function.__code__, source.expression
    script.require(f"{variable}.__code__ is {script.constant(code)}")
    pinned = variable == script.known_constant(function)
    if not pinned:
        script.require(f"{variable}.__globals__ is {script.constant(function.__globals__)}")
    for i, cell in enumerate(function.__closure__ or ()):
        fetch = script.constant(cell) if pinned else f"{variable}.__closure__[{i}]"
        known = recorder.sources.setdefault(id(cell), Source(cell, fetch, code.co_freevars[i]))
        if known.expression != fetch:
            script.require(f"{fetch} is {known.expression}")

    copy = FunctionType(
        rewriting.rewritten(code), function.__globals__, None, None, function.__closure__
    )
    names = code.co_varnames[: code.co_argcount]
    defaults = list(function.__defaults__ or ())
    for i in range(-min(len(defaults), len(names) - positional), 0):
        if names[i] not in keywords or len(names) + i < code.co_posonlyargcount:
            defaults[i] = recorder.read(defaults[i], f"{variable}.__defaults__[{i}]", names[i])
    copy.__defaults__ = tuple(defaults)
    copy.__kwdefaults__ = {
        name: recorder.read(value, f"{variable}.__kwdefaults__[{script.constant(name)}]", name)
        for name, value in (function.__kwdefaults__ or {}).items()
        if name not in keywords
    }
    return copy
