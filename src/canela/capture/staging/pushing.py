"""Turns a generator expression into a function that hands each item to another.

Its loops can then be native, which those of a generator cannot.
"""

import inspect
from functools import lru_cache
from itertools import pairwise
from types import CodeType
from typing import Any

from bytecode.instr import Instr, Label, TryBegin, TryEnd

from canela.capture.bytecode.assembly import (
    POP,
    VERSION,
    Item,
    constant,
    disassemble,
    jump_if,
    located,
    swap,
)
from canela.capture.staging.listing import Listing

_SINK = ".sink"


@lru_cache(1024)
def pushing(code: CodeType, identity: int) -> CodeType:
    """It takes the iterable and then the sink, and returns early if the sink gives True."""
    listing = disassemble(code)
    items: list[Any] = list(listing)
    converting = {
        before
        for before, item in pairwise(items)
        if isinstance(before, Label) and getattr(item, "name", "") == "CALL_INTRINSIC_1"
    }
    body: list[Item] = []
    skipped, onward = 0, Label()
    for item in items:
        if isinstance(item, TryBegin | TryEnd):
            # This handler only turns StopIteration into an error, as a generator must.
            begin = item if isinstance(item, TryBegin) else item.entry
            body += [item] * (begin.target not in converting)
        elif not isinstance(item, Instr):
            body.append(item)
        elif skipped:
            skipped -= 1
        elif item.name == "RETURN_GENERATOR":
            skipped = 1
        elif item.name == "YIELD_VALUE":
            call = [Instr("PRECALL", 0)] if VERSION < (3, 12) else []
            call = [Instr("LOAD_FAST", _SINK), swap(2), *call, Instr("CALL", 0)]
            leave = [constant(None), Instr("RETURN_VALUE")]
            body += located([*call, jump_if(False, onward), *leave, onward], item)
            skipped = 2
        else:
            body.append(
                Instr("RESUME", 0, location=item.location) if item.name == "RESUME" else item
            )
    end, analysed = body.index(onward) - 2, Listing(code, body)
    body[end:end] = [POP] * analysed.depths[analysed.labels[onward]]
    listing[:] = body
    listing.argnames, listing.argcount = [*listing.argnames, _SINK], 2
    listing.flags &= ~inspect.CO_GENERATOR
    return listing.to_code(stacksize=code.co_stacksize + 2, compute_exception_stack_depths=False)
