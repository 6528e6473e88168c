"""Rewritten code means what the original means. Python itself is the reference."""

import abc
import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import itertools
import math
import operator
import string
import sys
import textwrap
import typing
from fractions import Fraction
from types import SimpleNamespace

import pytest

import canela
from canela.capture.bytecode import assembly

TABLE = {"a": [1, 2, 3], "b": (4, [5, 6]), "c": {"d": None}}
ROWS = [[3, 1], [2, 9], [1, 5]]
SETTINGS = SimpleNamespace(depth=2, name="n")
Pair = collections.namedtuple("Pair", "left right")


class Mode(enum.Enum):
    FAST = 1
    SLOW = 2


class Span(typing.NamedTuple):
    low: int
    high: int = 9

    def width(self):
        return self.high - self.low


@dataclasses.dataclass(frozen=True, order=True)
class Cell:
    row: int
    tags: list = dataclasses.field(default_factory=list)


class Shape(abc.ABC):
    sides = 0

    @abc.abstractmethod
    def area(self): ...

    @classmethod
    def unit(cls):
        return cls(1)

    @staticmethod
    def twice(n):
        return 2 * n

    def describe(self):
        return f"{type(self).__name__}/{self.sides}"


class Square(Shape):
    __match_args__ = ("size",)
    sides = 4

    def __init__(self, size):
        super().__init__()
        self.size = size

    def area(self):
        return self.size**2

    def describe(self):
        return super().describe() + "!"

    def __add__(self, other):
        return Square(self.size + other.size) if isinstance(other, Square) else NotImplemented

    def __radd__(self, other):
        return Square(self.size + other)

    def __neg__(self):
        return Square(-self.size)

    def __eq__(self, other):
        return isinstance(other, Square) and self.size == other.size

    def __bool__(self):
        return self.size > 0

    def __repr__(self):
        return f"Square({self.size})"


class Countdown:
    def __init__(self, n):
        self.n = n

    def __iter__(self):
        return self

    def __next__(self):
        if self.n == 0:
            raise StopIteration
        self.n -= 1
        return self.n


class Attributes(dict):
    __getattr__ = dict.__getitem__
    __setattr__ = dict.__setitem__


class Fault(Exception):
    def __init__(self, code):
        super().__init__(f"fault {code}")
        self.code = code


SQUARE, CELL, OPTIONS = Square(3), Cell(1, ["x"]), Attributes(rate=3)


@contextlib.contextmanager
def logged(log):
    log.append("in")
    try:
        yield len(log)
    finally:
        log.append("out")


def signature(a, b=2, /, c=3, *rest, d=4, **more):
    return a, b, c, rest, d, more


def calls():
    return signature(1), signature(1, 5, 6, 7, d=8, e=9), signature(*ROWS[0], **TABLE["c"])


def identity_and_type():
    rows = ROWS
    return (
        (rows is ROWS, rows[0] is not rows[1], TABLE["c"]["d"] is None, Mode.FAST is Mode(1)),
        (type(rows) is list, type(SQUARE) is Square, isinstance(SQUARE, Shape), callable(SQUARE)),
    )


def comprehensions():
    squares = {n: [n * m for m in range(n) if m % 2] for row in ROWS for n in row}
    return squares, {len(row) for row in ROWS}, list(a + b for a, b in ROWS)  # noqa: C400


def generators():
    def inner():
        received = yield 1
        yield from ROWS[received]
        return 7

    def outer():
        yield (yield from inner())

    stream = outer()
    return next(stream), stream.send(1), list(stream), list(Countdown(3)), 1 in Countdown(4)


def exceptions():
    log = []
    for attempt in (lambda: TABLE["z"], lambda: ROWS[7], lambda: SQUARE.nothing, lambda: 1 // 0):
        try:
            attempt()
        except (LookupError, AttributeError) as error:
            log.append(type(error))
        except ArithmeticError:
            continue
        finally:
            log.append("finally")
    try:
        raise Fault(3)
    except Fault as fault:
        return log, fault.code, str(fault)


def managers():
    log = []
    with logged(log) as first, logged(log) as second, contextlib.suppress(KeyError):
        log.append(TABLE["missing"])
    return first, second, log


def patterns():
    def kind(value):
        match value:
            case {"a": [first, *rest], **others}:
                return first, rest, sorted(others)
            case [[a, _], *_]:
                return a
            case Square(size) | Cell(row=size):
                return size
            case int(n) | str(n):
                return n
            case Mode.SLOW:
                return "slow"

    return [kind(each) for each in (TABLE, ROWS, SQUARE, CELL, 5, "s", Mode.SLOW, None)]


def closures():
    count = 0

    def bump(by=SETTINGS.depth):
        nonlocal count
        count += by

    bump(), bump(5)
    return count


def classes():
    made = Square.unit() + SQUARE
    return made, 1 + made, -made, sum([made, made]), made != SQUARE, made.describe(), made.twice(2)


def local_classes():
    base = 3

    @dataclasses.dataclass
    class Local:
        offset: int = base + SETTINGS.depth

        @property
        def doubled(self):
            return 2 * self.offset

    return Local().doubled, Local(1).doubled


def truth():
    return SQUARE and ROWS[0], Square(0) or "empty", not TABLE, 1 < len(ROWS) <= 3, any(ROWS)


def text():
    return (
        f"{SQUARE} {ROWS!r:>30} {SETTINGS.depth:03d} {Mode.FAST.name} {math.pi:.2f}",
        f"{SETTINGS.name} {TABLE['a'][1]} {SQUARE!r}",
        "-".join(str(row) for row in ROWS),
    )


def slices_and_unpacking():
    first, *rest = ROWS
    made = [*first, *rest[-1]]
    made[1:2] = ROWS[1]
    del made[0]
    return made, ROWS[::-1], ROWS[0] + ROWS[1], 2 * ROWS[2], {**TABLE["c"], "e": 1} | TABLE["c"]


def builtin_functions():
    return (
        (sorted(ROWS), sorted(ROWS, key=operator.itemgetter(1)), max(ROWS) is ROWS[0], min(3, 1)),
        (list(zip(*ROWS, strict=True)), dict(ROWS), list(map(sum, ROWS)), list(reversed(ROWS))),
        (list(itertools.chain.from_iterable(ROWS)), functools.reduce(operator.add, ROWS)),
        (list(itertools.accumulate(ROWS[0])), list(filter(None, ROWS)), math.prod(ROWS[1])),
        (
            ROWS.index([2, 9]),
            [1, 5] in ROWS,
            list(TABLE.items()),
            TABLE.get("z", 1),
            vars(SETTINGS),
        ),
        (getattr(SQUARE, "no", 0), hasattr(SQUARE, "area"), dict(enumerate(ROWS)), set(ROWS[0])),
    )


def records():
    moved = dataclasses.replace(CELL, row=5)
    return (
        (moved, moved > CELL, dataclasses.asdict(CELL), Cell(2), Span(1).width(), Mode.SLOW.value),
        (Pair(1, 2)._replace(left=3), Pair(1, 2)._asdict(), OPTIONS.rate, Attributes(a=1)),
    )


def copies():
    deep, shallow = copy.deepcopy(TABLE), copy.copy(CELL)
    deep["a"].append(4)
    return deep, shallow, shallow.tags is CELL.tags


def other_containers():
    groups = collections.defaultdict(list)
    for a, b in ROWS:
        groups[a % 2].append(b)
    window = collections.deque(ROWS[0], maxlen=2)
    window.append(7)
    return groups, window, collections.OrderedDict(TABLE), collections.Counter("aab")["a"]


def decorators():
    def shout(function):
        @functools.wraps(function)
        def wrapper(*args):
            return function(*args).upper()

        return wrapper

    @shout
    def word(n):
        return "ab" * n

    return word(2), word.__name__, functools.partial(signature, 1, d=0)(2)


def memoised():
    @functools.lru_cache(maxsize=100)
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    return fibonacci(40), repr(CELL), sys.float_info.epsilon, sys.version_info[0]


def local_imports():
    import os.path
    from math import floor

    return floor(2.5), os.path.basename("a/b")


def library_code():
    return textwrap.dedent("  a\n  b"), string.capwords("a b"), Fraction(1, 3) + Fraction(1, 6)


PROGRAMS = [
    *(calls, identity_and_type, comprehensions, generators, exceptions, managers, patterns),
    *(closures, classes, local_classes, truth, text, slices_and_unpacking, builtin_functions),
    *(records, copies, other_containers, decorators, memoised, local_imports, library_code),
]


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.__name__)
def test_python_keeps_its_meaning(program):
    jitted, expected = canela.jit(program), repr(program())
    assert [repr(jitted()), repr(jitted())] == [expected, expected]
    assert jitted.compilations == 1


def test_a_long_function_without_source_has_its_jumps_and_handlers_moved():
    body = "".join(f"            total += table[{i % 3}] * {i}\n" for i in range(400))
    namespace = {"table": [1, 2, 3]}
    exec(
        "def long(n):\n    total = 0\n    for i in range(n):\n        try:\n"
        f"{body}            table[i + 2]\n        except IndexError:\n            total = -total\n"
        "    return total",
        namespace,
    )
    assert canela.jit(namespace["long"])(2) == namespace["long"](2)


def test_a_later_release_of_python_is_refused(monkeypatch):
    monkeypatch.setattr(assembly, "VERSION", (3, 99))
    with pytest.raises(canela.UnsupportedError, match=r"bytecode of Python 3\.99"):
        canela.jit(lambda: 1)()
