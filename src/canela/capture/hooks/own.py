"""Calls of Canela's own functions, which run as they are on values that were read beforehand."""

from typing import Any

import numpy as np

from canela.arrays.python import untagging
from canela.arrays.values.traced import forwarded
from canela.capture import faults
from canela.capture.dispatcher import shortcut
from canela.capture.hooks import exposure
from canela.capture.recorder import Recorder

_ARRAY_METHOD = forwarded("").__code__


def call_own(
    recorder: Recorder,
    function: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    original: Any = None,
) -> Any:
    """Runs one of Canela's functions as it is. It may stand in for the `original`."""
    given, start = (original, args, kwargs), len(recorder.trace.builder.nodes)
    if original is None:
        is_method = getattr(function, "__code__", None) is _ARRAY_METHOD
        original = np.ndarray if is_method else function
    expose = exposure.Exposure(recorder, records=True, callee=original)
    args = tuple(map(expose, args))
    kwargs = {name: expose(value) for name, value in kwargs.items()}
    if expose.met_tagged and original not in (min, max):
        function, args, kwargs = untagging.call, (function, original, args, kwargs), {}
    recorder.trace.operations += 1
    recorder.delegated += 1
    try:
        result = exposure.watched(recorder, function, args, kwargs, expose.met_user_object)
    except Exception as error:
        if (refusal := faults.as_refusal(error)) is not None:
            raise refusal from error
        raise
    finally:
        recorder.delegated -= 1
    result = recorder.received(result)
    if given[0] is not None:
        shortcut.note(recorder, *given, result, start)
    return result
