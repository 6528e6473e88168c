"""A `str` that holds the values of arrays, and so exists only when the program runs.

It can be joined to other text, shown, returned and stored. Any other use is refused.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NoReturn

from canela.arrays.values import context
from canela.arrays.values.traced import Traced
from canela.errors import TracingError


class Text(Traced):
    """Stands for `function(*arguments)`. Its arrays are copies that nothing writes to."""

    __slots__ = ("arguments", "function")

    def __init__(self, function: Callable[..., str], *arguments: Any) -> None:
        self.function, self.arguments = function, arguments

    def __repr__(self) -> str:
        return "<traced str>"

    def refuse(self, *_: object) -> NoReturn:
        raise TracingError(
            "formatting needs the value of an array, which is not known while compiling.",
            "Use such text only to print, log, warn or return it.",
            context.here(),
        )

    def operate(self, name: str, *operands: Any) -> Any:
        if name == "add" and all(isinstance(x, str | Text) for x in operands):
            return Text(operator.add, *operands)
        return self.refuse()

    def __getattr__(self, name: str) -> Any:
        if name == "parts" or hasattr(str, name):
            self.refuse()
        raise AttributeError(f"'str' object has no attribute {name!r}")

    __len__ = __iter__ = __getitem__ = __contains__ = __hash__ = refuse
    __bool__ = __str__ = __format__ = __int__ = __float__ = __index__ = refuse
