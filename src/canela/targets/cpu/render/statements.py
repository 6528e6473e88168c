"""Renders a kernel's statements. What a loop does not change is computed before it."""

from collections.abc import Hashable, Iterator

from canela.ir import loops, scalar
from canela.ir.loops import Assign, Body, For, If, Prefetch, Statement, Store, Vector, While
from canela.ir.scalar import Expr
from canela.targets.cpu.render import memory
from canela.targets.cpu.render.expressions import Evaluator, index_uses
from canela.targets.cpu.render.memory import Lanes
from canela.targets.cpu.render.writer import Value, integer, memory_type
from canela.types import dtypes, sizes
from canela.types.sizes import Size, Symbol

BEGIN, END = Value("%begin", "i64"), Value("%end", "i64")


def statements(at: Evaluator, body: Body) -> None:
    out = at.out
    for statement in body:
        match statement:
            case For():
                _for(at, statement)
            case Vector():
                _vector(at, statement)
            case While(condition, inner):
                at.forget(_changes(inner))
                with at.scope(), out.repeating(lambda: at.value(condition)):
                    statements(at, inner)
            case If(condition, then, otherwise):
                holds = at.value(condition)
                with out.when(holds), at.scope():
                    statements(at, then)
                if otherwise:
                    with out.when(out.binary("xor", holds, integer(1, "i1"))), at.scope():
                        statements(at, otherwise)
            case Assign(variable, expr):
                value = out.splat(at.value(expr), variable.lanes)
                if variable.lanes > 1 and not at.lanes.full:
                    value = out.select(at.lanes.mask(out), value, at.read(variable))
                out.line(f"store {value}, {at.variable(variable)}")
                at.forget({variable})
            case Store():
                _store(at, statement)
            case Prefetch(buffer, offset):
                hints = (integer(flag, "i32") for flag in (0, 2, 1))  # Read, second level, data.
                out.call("@llvm.prefetch.p0", [at.address(buffer, offset), *hints], "void")


def _store(at: Evaluator, store: Store) -> None:
    out, buffer = at.out, store.buffer
    values = [at.value(expr) for expr in store.values]
    if buffer.dtype == dtypes.BOOL:
        values = [out.cast("zext", value, "i8") for value in values]
    stride = at.stride(store.offset)
    if store.masks:
        _store_masked(at, store, values, stride)
    elif buffer in at.tags and at.counter is None and len(values) == 1:
        out.line(f"store {values[0]}, {at.element(buffer, store.offset)}")
    elif stride == 0 and all(value.lanes == 1 for value in values):
        for k, value in enumerate(values):
            out.store(
                value, out.advance(at.address(buffer, store.offset), memory_type(buffer.dtype), k)
            )
    else:
        values = [out.splat(value, at.lanes.count) for value in values]
        if stride is None:
            memory.scatter(out, at.pointers[buffer], values, at.offsets(store.offset), at.lanes)
        else:
            memory.store_strided(
                out, at.address(buffer, store.offset), values, stride, at.lanes, store.streaming
            )
    at.forget({buffer})


def _store_masked(
    at: Evaluator, store: Store, values: list[Value], stride: int | Value | None
) -> None:
    out, lanes = at.out, at.lanes
    masks = [at.value(expr) for expr in store.masks]
    if stride == 0 and all(x.lanes == 1 for x in (*values, *masks)):
        first = at.address(store.buffer, store.offset)
        for k, (value, mask) in enumerate(zip(values, masks, strict=True)):
            with out.when(mask):
                out.store(value, out.advance(first, value.element, k))
        return
    values = [out.splat(value, lanes.count) for value in values]
    active = {
        mask: out.splat(mask, lanes.count)
        if lanes.full
        else out.binary("and", mask, lanes.mask(out))
        for mask in dict.fromkeys(masks)
    }
    masks = [active[mask] for mask in masks]
    if stride is None:
        memory.scatter_masked(
            out, at.pointers[store.buffer], values, masks, at.offsets(store.offset)
        )
    else:
        memory.store_masked(out, at.address(store.buffer, store.offset), values, masks, stride)


def _changes(body: Body) -> set[Hashable]:
    changed: set[Hashable] = set()
    for statement in loops.walk(body):
        match statement:
            case For(counter=thing) | Vector(counter=thing) | Assign(thing) | Store(thing):
                changed.add(thing)
    return changed


def _certain(body: Body) -> Iterator[Expr]:
    """The expressions that are evaluated whenever the body runs."""
    for statement in body:
        yield from loops.expressions(statement)
        if isinstance(statement, For | Vector) and sizes.nonnegative(
            statement.stop - statement.start - 1
        ):
            yield from _certain(statement.body)


def _hoist(at: Evaluator, loop: For | Vector) -> None:
    changed = _changes((loop,))
    at.forget(changed)
    is_innermost = not at.tags and _repeats(loop) and not any(map(_repeats, loops.walk(loop.body)))
    for statement in loop.body if is_innermost else ():
        if isinstance(statement, Store | Prefetch):
            at.hoist_base(statement.buffer, statement.offset, changed)
    for part in list(scalar.postorder(_certain(loop.body), at.known)):
        if part.uses.isdisjoint(changed):
            at.value(part)
        elif part.op == "load":
            if is_innermost:
                at.hoist_base(part.attribute[0], part.attribute[1], changed)
            # LLVM does not hoist a division, which might trap.
            for atom in sizes.atoms_of(part.attribute[1]):
                if index_uses(atom).isdisjoint(changed) and at.stride(atom) == 0:
                    at.first(atom)


def _before(at: Evaluator, start: Size, stop: Size) -> Value | None:
    """The test `start < stop`, unless it always holds."""
    if sizes.nonnegative(stop - start - 1):
        return None
    return at.out.binary("icmp slt", at.first(start), at.first(stop))


def _repeats(statement: Statement) -> bool:
    if not isinstance(statement, For | Vector):
        return False
    count = statement.stop - statement.start
    step = statement.step if isinstance(statement, For) else 2 * statement.lanes - 1
    return not (isinstance(count, int) and isinstance(step, int) and count <= step)


def _passes(
    at: Evaluator, counter: Symbol, start: Size, stop: Size, step: Size, body: Body
) -> None:
    """A loop that is known to run at least once."""
    if sizes.nonnegative(start + step - stop):
        at.symbols[counter] = at.first(start)
        with at.scope():
            statements(at, body)
        return
    bounds = [at.first(size) for size in (start, stop, step)]
    with at.out.counting(counter.text, *bounds) as value, at.scope():
        # LLVM gains nothing by following the unit into every index, and takes long to do it.
        at.symbols[counter] = at.out.opaque(value) if bounds[0] is BEGIN else value
        statements(at, body)


def _for(at: Evaluator, loop: For) -> None:
    if not sizes.nonnegative(loop.start - loop.stop):
        with at.out.when(_before(at, loop.start, loop.stop)), at.scope():
            _hoist(at, loop)
            _passes(at, loop.counter, loop.start, loop.stop, loop.step, loop.body)


def _vector(at: Evaluator, loop: Vector) -> None:
    out, count, lanes = at.out, loop.stop - loop.start, loop.lanes
    if sizes.nonnegative(-count):
        return
    whole = loop.remainder == 0
    middle = loop.stop if whole else loop.start + count // lanes * lanes
    with out.when(_before(at, loop.start, loop.stop)), at.scope():
        _hoist(at, loop)
        outer = at.counter, at.lanes
        if middle != loop.start:
            with out.when(None if whole else _before(at, loop.start, middle)), at.scope():
                at.counter, at.lanes = loop.counter, Lanes(lanes, lanes)
                _passes(at, loop.counter, loop.start, middle, lanes, loop.body)
        if (left := loop.stop - middle) != 0:
            with out.when(_before(at, middle, loop.stop)), at.scope():
                known = left if isinstance(left, int) else loop.remainder
                at.counter, at.lanes = loop.counter, Lanes(lanes, known or at.first(left))
                at.forget(_changes(loop.body))
                _passes(at, loop.counter, middle, middle + 1, lanes, loop.body)
        at.counter, at.lanes = outer
