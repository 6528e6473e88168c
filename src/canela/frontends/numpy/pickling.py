"""How a jitted function is pickled: by its name where that leads to it, and else by its parts."""

import sys
from functools import reduce, update_wrapper
from types import FunctionType
from typing import Any


def reduced(jitted: Any, *options: Any) -> str | tuple[Any, ...]:
    name, module = getattr(jitted, "__qualname__", ""), sys.modules.get(jitted.__module__)
    found: Any = reduce(lambda owner, part: getattr(owner, part, None), name.split("."), module)
    if found is not jitted:
        return type(jitted), (jitted.function, *options)
    return name if jitted.__module__ != "__main__" else (type(jitted), (jitted._twin, *options))


def twin(function: Any) -> FunctionType:
    """The function under a name that leads to it, as its own now leads to the jitted one.

    So pickle can refer to a function of the main script, while cloudpickle sends its code.
    """
    code, variables = function.__code__, function.__globals__
    copy = FunctionType(code, variables, None, function.__defaults__, function.__closure__)
    update_wrapper(copy, function)
    del copy.__wrapped__  # type: ignore[attr-defined]
    copy.__kwdefaults__ = function.__kwdefaults__
    copy.__qualname__ += "._twin"
    return copy
