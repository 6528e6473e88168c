"""Draws random Python programs, and sequences of calls for them.

They mix numbers read from arrays, `try`, tests of identity and type, containers and effects. All
their arithmetic is exact, so plain Python gives the very bits to expect.
"""

import math
from collections import deque
from dataclasses import dataclass, field
from textwrap import indent

import numpy as np

from tests.capture.grammar import SENTINEL, Grammar

FLOATS = [0.0, -0.0, 1.0, -3.0, 0.5, 7.25, 300.0, SENTINEL] * 3 + [1e300, math.inf, math.nan]
INTS = [0, 1, 2, -1, 3, 5, 200] * 4 + [2**31, 2**62, -(2**63)]
ERRORS = ["ZeroDivisionError", "IndexError", "KeyError", "ValueError", "ArithmeticError"]
ERRORS += ["Exception", "(LookupError, TypeError)"]


@dataclass
class State:
    w: np.ndarray
    n: int = 0
    t: float = 1.0
    log: list = field(default_factory=lambda: [1.5])
    table: dict = field(default_factory=lambda: {"p": 2})
    jobs: deque = field(default_factory=lambda: deque(range(1, 9)))


LEAVES = {
    "number": [
        *("u", "v", "u", "v", "a", "b", "s.n", "s.t", "len(x)", "0", "1", "2", "-3", "200"),
        *("0.0", "1.5", "x[{index}]", "k[{index}]", "x[{index}].item()", "int(k[{index}])"),
        *("x[{index}]", "k[{index}].item()", "x.max()", "sum(k.tolist())", "len(s.log)"),
        *("s.log[-1]", "s.table['p']", "x[k[0]]", "len(x[x > 0])", "bool(k[0])"),
    ],
    "array": ["x", "y", "s.w", "x[::-1]"],
    "test": [
        *("flag", "a is SENTINEL", "'q' in s.table", "b > 1", "a < 1", "len(x) > 2", "s.jobs"),
        *("s.table.get('q') is None", "y is x", "s.w is y", "s.n % 2"),
    ],
    "index": ["0", "1", "-1", "0", "1", "b"],
    "key": ["'p'", "'q'"],
    "operator": ["+", "-", "*", "+", "-", "*", "/", "//", "%"],
    "comparison": ["<", "<=", "==", "!=", ">"],
    "kind": ["int", "float", "np.floating", "np.generic", "(int, np.integer)"],
    "error": ERRORS,
    "name": ["u", "v"],
    "statement": [
        *("{name} = {number}", "{name} = {number}", "{name} {operator}= {number}"),
        *("y = {array}", "s.n += 1", "s.t = {number}", "s.w += {array}", "s.w = {array} * 2"),
        *("x[{index}] = {number}", "k[{index}] = {number}", "y *= {number}"),
        *("s.log.append({number})", "s.table[{key}] = {number}", "print({number}, {array})"),
        *("{name} = s.table.pop({key}, 4)", "{name} = s.table.setdefault({key}, {number})"),
        *("{name} = s.jobs.popleft()", "s.jobs.append({number})", "{name} = s.log.pop()"),
        "u, v = [{number}, {number}][::-1]",
    ],
}
BRANCHES = {
    "number": [
        *["({number} {operator} {number})"] * 5,
        *("max({number}, {number})", "min({number}, {number})", "abs({number})", "(-{number})"),
        *("float({number})", "int({number})", "math.floor({number})", "math.sqrt({number})"),
        *("round({number})", "({number} {comparison} {number})", "s.table.get({key}, {number})"),
        *("({number} if {test} else {number})", "(int({number}) ** 2)", "(int({number}) << 3)"),
    ],
    "array": ["({array} {operator} {number})", "({array} - {array})", "{array}.copy()"],
    "test": [
        *("not {test}", "({test} and {test})", "({test} or {test})"),
        *("isinstance({number}, {kind})", "hasattr({number}, 'dtype')", "u is None"),
        "{number} {comparison} {number}",
    ],
    "statement": [
        *("if {test}:\n{block}", "if {test}:\n{block}\nelse:\n{block}"),
        *["try:\n{block}\nexcept {error}:\n{block}"] * 2,
        *("try:\n{block}\nfinally:\n{block}", "with contextlib.suppress({error}):\n{block}"),
        *("for _ in range(2):\n{block}", "if {test}:\n    raise ValueError({number})"),
        "if {test}:\n    return {number}",
    ],
}
_GRAMMAR = Grammar(LEAVES, BRANCHES, blocks={"block": ("statement", 2)}, branching=0.4)


def draw_source(random):
    lines = [_GRAMMAR.draw("statement", random, depth=3) for _ in range(random.randint(2, 5))]
    body = "\n".join(["u, v, y = a, b, x * 2", *lines, "return u, v, y"])
    return "def program(s, x, k, a, b, flag):\n" + indent(body, "    ")


def draw_calls(random, count=4):
    """The arguments of some calls. Those of one size share their state."""
    reals, whole = random.choice("dddf"), random.choice("lllB")
    first, scalar = random.randint(2, 3), random.choice([float, float, np.float64])
    states, calls = {}, []
    for _ in range(count):
        size = first + (random.random() < 0.15)
        with np.errstate(over="ignore"):
            x = np.array(random.choices(FLOATS, k=size)).astype(reals)
        k = np.array(random.choices(INTS, k=size)).astype(whole)
        state = states.setdefault(size, State(np.arange(size, dtype=reals)))
        a, b = scalar(random.choice(FLOATS)), random.choice([0, 1, 1, 1, 2, 3])
        calls.append((state, x, k, a, b, random.random() < 0.8))
    return calls
