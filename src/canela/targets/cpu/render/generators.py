"""The plain calls of `graph.nodes` that have no address: they work on NumPy's `bitgen_t`.

That is a pointer to a state, and then `next_uint64`, `next_uint32` and `next_double` of that state.
"""

from collections.abc import Callable, Sequence

from canela.targets.cpu.render.writer import Value, Writer

_NEXT_WORD, _NEXT_DOUBLE = 1, 3
_REAL, _WORD, _IS_OWED = 5, 6, 7
"""The words after its own `bitgen_t` of a generator that gives one word again."""


def _pointer(out: Writer, address: Value) -> Value:
    return out.cast("inttoptr", address, "ptr")


def _next(out: Writer, bitgen: Value, slot: int, element: str) -> Value:
    function = out.load(out.advance(bitgen, "i64", slot), "ptr")
    return out.emit("next", f"call {element} {function.text}({out.load(bitgen, 'ptr')})", element)


def _exchange(out: Writer, address: Value, word: Value) -> Value:
    before = out.load(place := _pointer(out, address), "i64")
    out.store(word, place)
    return before


def _stand_in(outer: Writer, slot: int, element: str) -> Value:
    def define(name: str) -> str:
        out, own = Writer(outer.module), Value("%own", "ptr")
        if slot == _NEXT_WORD:
            flag = out.advance(own, "i64", _IS_OWED)
            with out.when(out.load(flag, "i1")):
                out.store(Value("false", "i1"), flag)
                out.line(f"ret {out.load(out.advance(own, 'i64', _WORD), 'i64')}")
                out.start(out.fresh("ended"))
        real = out.load(out.advance(own, "i64", _REAL), "ptr")
        return out.finish_private(name, [own], _next(out, real, slot, element))

    return Value(outer.module.define((_stand_in, slot), "replaying", define), "ptr")


def _replay(out: Writer, bitgen: Value, word: Value, function: Value) -> Value:
    own = out.slot("bitgen", f"[{_IS_OWED + 1} x i64]")
    fields = {0: own, _REAL: bitgen, _WORD: word, _IS_OWED: Value("true", "i1")}
    fields |= {k: _stand_in(out, k, x) for k, x in ((_NEXT_WORD, "i64"), (_NEXT_DOUBLE, "double"))}
    for position, value in fields.items():
        out.store(value, out.advance(own, "i64", position))
    return out.emit("draw", f"call double {_pointer(out, function).text}({own})", "double")


_SPELLED: dict[str, Callable[..., Value]] = {
    "exchange_word": _exchange,
    "next_uint64": lambda out, bitgen: _next(out, _pointer(out, bitgen), _NEXT_WORD, "i64"),
    "next_double": lambda out, bitgen: _next(out, _pointer(out, bitgen), _NEXT_DOUBLE, "double"),
    "replay_word": _replay,
}


def spell_out(out: Writer, name: str, arguments: Sequence[Value]) -> Value:
    return _SPELLED[name](out, *arguments)
