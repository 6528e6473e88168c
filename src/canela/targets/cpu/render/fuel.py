"""How much a serial kernel's loops count as done, so that it polls the host often enough."""

from canela.ir import loops
from canela.ir.loops import Assign, Body, If, Invoke, Kernel, Repeat
from canela.ir.serial import Let, Put
from canela.plan.serial.passes import effects
from canela.targets.cpu.runtime.core.instructions import FUEL
from canela.types import sizes

_FEW_PASSES = 64


def is_leaf(loop: Repeat) -> bool:
    calls = any(isinstance(x, Invoke) and not x.inline for x in loops.walk(loop.body))
    return effects.is_leaf(loop.body) and not calls


def is_short(loop: Repeat) -> bool:
    """Whether it can leave polling to the loops around it."""
    most = loop.count if loop.counter.high is None else loop.counter.high + 1
    return most is not None and sizes.nonnegative(_FEW_PASSES - most) and is_leaf(loop)


def weight(body: Body) -> int:
    """Roughly the operations that nothing inside the body charges for."""
    total = 1
    for statement in body:
        match statement:
            case Repeat(count=count, body=inner) if is_short(statement):
                total += (count if isinstance(count, int) else _FEW_PASSES) * weight(inner)
            case If(_, then, otherwise, False):
                total += max(weight(then), weight(otherwise))
            case Invoke(kernel=Kernel(work=int(work)), inline=True):
                total += work
            case Assign() | Let() | Put():
                total += 1 + sum(1 for _ in effects.parts_of(statement)) // 4
    return min(max(total, 1), FUEL // 2)
