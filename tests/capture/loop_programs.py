"""Draws random programs of loops and branches on data, and sequences of calls for them.

Every `while` counts its passes, so each program ends. All arithmetic is exact.
"""

from dataclasses import dataclass
from textwrap import indent

import numpy as np

from tests.capture.grammar import Grammar

FLOATS = [0.0, -0.0, 1.0, -3.0, 0.5, 7.25, 2.0, -1.5, 4.0] * 8 + [np.inf, np.nan]


@dataclass
class Holder:
    w: np.ndarray
    n: int = 0
    t: float = 1.0


_LEAVES = {
    "number": [
        *("u", "v", "u", "v", "i", "j", "a", "b", "n", "0", "1", "2", "-3", "0.0", "1.5", "s.n"),
        *["{vector}[{index}]"] * 4,
        *("k[{index}]", "m[{index}, {index}]", "m[{index}][{index}]", "float(x[{index}])"),
        *("int(k[{index}])", "len(q)", "q[-1]", "len(z)", "k[{span}].sum()"),
        # Which of two zeros is the greater varies in NumPy too.
        *("t[0]", "s.t", "({vector}.max() + 0.0)"),
    ],
    "index": [*["i", "j"] * 5, "0", "-1", "i - 1", "n - 1 - i", "k[i]", "k[j]", "(i + j) % n", "b"],
    "span": [":i", "i:", "j:i", "i + 1:", ":k[i]", "::2", "i::-1", "1:-1"],
    "vector": ["x", "x", "y", "y", "p", "s.w", "m[i]", "m[:, j]", "x[::-1]"],
    "test": [
        *["{number} {comparison} {number}"] * 6,
        *("i % 2", "k[{index}]", "flag", "({vector} > {number}).any()", "0 < {number} < 3"),
    ],
    "operator": ["+", "-", "*"],
    "comparison": ["<", "<=", "==", "!=", ">", ">"],
    "name": ["u", "v"],
    "counter": ["i", "j"],
    "header": [
        *["for {counter} in range(n)"] * 5,
        *("for j in range(i)", "for j in range(i + 1, n)", "for {counter} in range(1, n, 2)"),
        *("for {counter} in range(n - 1, -1, -1)", "for {counter} in reversed(range(n))"),
        *("for j in range(k[i], k[-1])", "for j in range(0, n, k[0] + 1)", "for j in range(3)"),
        *("for {name} in {vector}", "for {counter}, {name} in enumerate({vector})"),
        *("for u, v in zip({vector}, k)", "for i, j in np.ndindex(m.shape)", "for p in m"),
        *("for i, j in itertools.product(range(n), range(2))", "for {counter} in k"),
    ],
    "statement": [
        *["{name} = {number}", "{name} {operator}= {number}"] * 3,
        *["{vector}[{index}] = {number}", "{vector}[{index}] += {number}"] * 2,
        *("m[{index}, {index}] = {number}", "k[{index}] = (i + 1) % n", "u, v = v, u"),
        *("{name} = max({name}, {number})", "x, y = y, x", "p = {vector}", "y = {array}"),
        *("{vector}[:] = {array}", "{vector}[{span}] {operator}= {number}", "y += {array}"),
        *("z = {vector}[{span}] * 2", "z = x[x > {number}]", "q.append({number})", "s.n += 1"),
        *("s.t = {number}", "t = ({number}, t[0])", "{name} = q.pop() if len(q) > 1 else 0"),
        *("x[i], x[j] = x[j], x[i]", "{name} = clamp({number}, {number})"),
    ],
    "array": ["{vector} {operator} {number}", "{vector} - {vector}", "{vector}.copy()"],
    "exit": ["break", "break", "continue", "return {number}", "raise ValueError(f'at {{u}}')"],
}
_LEAVES["step"] = [*_LEAVES["statement"], *["if {test}:\n    {exit}"] * 4]
_LOOPS = [
    *["{header}:\n{body}"] * 5,
    "{header}:\n{body}\nelse:\n{indented}",
    "while {test} and fuel > 0:\n    fuel -= 1\n{body}",
    "while True:\n    fuel -= 1\n    if fuel < 0:\n        break\n{body}",
]
_BRANCHES = {
    "number": [
        *["({number} {operator} {number})"] * 5,
        *("({number} / {number})", "({number} // 2)", "({number} % 3)", "abs({number})"),
        *("max({number}, {number})", "min({number}, {number})", "({number} or {number})"),
        *("({number} if {test} else {number})", "math.sqrt(abs({number}))", "int({number})"),
        *("sum(e * 2 for e in k[{span}])", "len([e for e in x if e > 0])", "find(x, {number})"),
    ],
    "test": ["not {test}", "({test} and {test})", "({test} or {test})"],
    "statement": [
        *_LOOPS,
        *("if {test}:\n{block}", "if {test}:\n{block}\nelse:\n{block}", "assert {test}, 'no'"),
    ],
    "step": [
        *_LOOPS[::2],
        *["if {test}:\n{body}", "if {test}:\n{body}\nelse:\n{body}"] * 2,
        "if {test}:\n{body}\nelif {test}:\n{body}\nelse:\n{body}",
    ],
}
_GRAMMAR = Grammar(
    _LEAVES | {"loop": _LOOPS},
    _BRANCHES,
    blocks={"block": ("statement", 2), "body": ("step", 3), "indented": ("statement", 1)},
    branching=0.3,
)
_OPENING = """\
n, i, j, fuel, q, t = len(x), 0, 1, 9, [1.5], (0, 1)
u, v, y, z = a, b, x * 2, x[:2].copy()
p = y"""
_HELPERS = """

def clamp(value, limit):
    if value > limit:
        return limit
    return value

def find(values, wanted):
    for position, value in enumerate(values):
        if value == wanted:
            return position
    return -1
"""


def draw_source(random):
    kinds = ["statement"] * random.randint(0, 1) + ["loop"] + ["statement"] * random.randint(0, 1)
    lines = [_GRAMMAR.draw(kind, random, depth=2) for kind in kinds]
    ending = "return " + ", ".join(random.sample("uvuvijxyzpqt", 3))
    body = "\n".join([_OPENING, *lines, ending])
    return "def program(s, x, k, m, a, b, flag):\n" + indent(body, "    ") + _HELPERS


def draw_calls(random, count=3):
    reals, whole = random.choice("dddf"), random.choice("llli")
    first, scalar, flag = random.randint(5, 6), random.choice([float, np.float64]), random.random()
    calls = []
    for _ in range(count):
        size = first + (random.random() < 0.2)
        x, w, *m = (np.array(random.choices(FLOATS, k=size), reals) for _ in range(size + 2))
        k = np.array(random.choices([*range(size)] * 20 + [-1, size], k=size), whole)
        calls.append((Holder(w), x, k, np.array(m), scalar(random.choice(FLOATS)), 1, flag < 0.8))
    return calls
