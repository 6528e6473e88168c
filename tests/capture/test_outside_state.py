"""Whatever a function reads from outside, a change to it shows in the next call."""

import collections
import functools
import os
import sys
from dataclasses import dataclass
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest

import canela

X = np.arange(1.0, 6.0)


def module(source, **variables):
    made = ModuleType("users_module")
    vars(made).update(
        np=np, functools=functools, collections=collections, canela=canela, **variables
    )
    exec(source, vars(made))
    return made


def follows(function, *changes):
    """Checks the jitted function against the plain one, at first and after each change."""
    jitted, answers = canela.jit(function), []
    for change in (lambda: None, *changes):
        change()
        answers.append(function(X))
        np.testing.assert_array_equal(jitted(X), answers[-1], strict=True)
        assert len(answers) == 1 or not np.array_equal(*answers[-2:]), "the change did nothing"
    return jitted


CLASSES = """
class Base:
    gain = 2
    def scale(self): return self.gain * K
class Child(Base):
    __slots__ = ("slot",)
    def __init__(self): self.slot = 1
    def scale(self): return super().scale() + self.slot
    @property
    def prop(self): return K + self.slot
    def __call__(self, x): return x * K
    def __getitem__(self, i): return K + i
    def __rmul__(self, x): return x * K
    def __len__(self): return K
    def __iter__(self): yield K
    def __enter__(self): return K
    def __exit__(self, *raised): pass
    def __float__(self): return K + 0.5
    __array_ufunc__ = None
class Lazy:
    def __getattr__(self, name): return table[name]
class Field:
    def __get__(self, instance, owner): return K
class Described:
    field = Field()
def helper(x, by=2, *, plus=0): return x * by + plus + K
K, table, rows = 3, {"a": 1}, [1, [2, 3]]
child, lazy, described, w = Child(), Lazy(), Described(), np.ones(5)
bound, part = child.scale, functools.partial(helper, plus=1)
tally, long = collections.defaultdict(int, a=1), list(range(100))
generic, jitted = functools.singledispatch(helper), canela.jit(helper)
jitted.factor = 2
import threading, typing, weakref
local, reference, members = threading.local(), weakref.ref(child), frozenset([child])
class Box(typing.Generic[typing.AnyStr]):
    def __init__(self): self.value = K
def order(a, b): return K * (a - b)
"""

CASES = {
    "x * K": ["K = 4", "K = 2.5", "K = True", "K = np.float32(3)", "K = w * 7"],
    "x * w": ["w[:] = 2", "w = np.arange(5)", "w = np.full((2, 5), 3.0)"],
    "helper(x)": [
        "K = 5",
        "helper.__defaults__ = (7,)",
        "helper.__kwdefaults__['plus'] = 9",
        "helper.__code__ = (lambda x, by, *, plus: x - by).__code__",
        "helper = np.negative",
    ],
    "x * child.scale()": [
        "child.slot = 5",
        "Base.gain = 3",
        "Child.gain = 4",
        "child.gain = 6",
        "Base.scale = lambda self: 0",
        "child.scale = lambda: 11",
    ],
    "x * child.prop": ["K = 4", "child.slot = 9", "Child.prop = 1"],
    "x * bound()": ["child.slot = 4", "bound = Child().scale"],
    "part(x)": ["K = 0", "part.keywords['plus'] = 5"],
    "child(x) + child[1] + x * child + len(child) + sum(child) + float(child)": ["K = 8"],
    "x * Child().scale()": ["K = 1", "Base.gain = 7"],
    "x * lazy.a": ["table['a'] = 2", "lazy.a = 5"],
    "x * described.field": ["K = 4"],
    "x * getattr(child, 'late', 1)": ["child.late = 2", "del child.late"],
    "x * rows[1][-1]": ["rows[1][1] = 5", "rows[1].append(6)", "rows[1] = (8,)"],
    "x * len(rows)": ["rows.append(0)", "rows.append(0)", "rows.append(0)", "rows.clear()"],
    "x * table.get('b', 0)": ["table['b'] = 3", "del table['b']"],
    "x * ('b' in table)": ["table['b'] = 0"],
    "x * sum(v * len(k) for k, v in table.items())": ["table['a'] = 2", "table['bb'] = 5"],
    "x * tally['a']": ["tally['a'] = 3", "tally = {'a': 9}"],
    "x * np.array(rows[1]).sum()": ["rows[1][0] = 7", "rows[1].pop()"],
    "x * np.array(long)[-1]": ["long[-1] = 7", "long[-1] = 7.5", "long.append(1)"],
    "np.stack([x, *map(helper, [x])])": ["K = 9"],
    "x * max(rows[1], key=lambda v: v * K)": ["K = -1", "rows[1][0] = 0"],
    "x * (rows[1] is table.get('b'))": ["table['b'] = rows[1]", "table['b'] = [2, 3]"],
    "generic(x)": ["K = 4", "generic.register(np.ndarray, lambda x: -x)"],
    "x * jitted.factor": ["jitted.factor = 3"],
    "x * sum([0.1] * 9, table['a'] / 7)": ["table['a'] = 0.25"],
    "x * getattr(local, 'n', 1)": ["local.n = 2", "local.n = 3", "del local.n"],
    "x * reference().slot": ["child.slot = 2"],
    "x * sum(each.slot for each in members)": ["child.slot = 2"],
    "x * Box[int]().value": ["K = 2"],
    "x * sorted([2, 3], key=functools.cmp_to_key(order))[0]": ["K = -1"],
    "x * abs(-2)": ["abs = lambda v: 5", "del abs"],
    "x * len(f'{rows}')": ["rows[1][0] = 1000"],
}


@pytest.mark.parametrize("expression", CASES)
def test_a_change_outside_is_seen(expression):
    user = module(f"{CLASSES}\ndef function(x): return {expression}")
    follows(user.function, *(functools.partial(exec, c, vars(user)) for c in CASES[expression]))


def test_a_rebound_cell_is_seen():
    scale = 2

    def rebind(value):
        nonlocal scale
        scale = value

    follows(lambda x: x * scale, lambda: rebind(3), lambda: rebind(X))


def test_helpers_in_other_modules_and_local_imports_are_followed(monkeypatch):
    other = module("K = 2\ndef helper(x): return x * K")
    monkeypatch.setitem(sys.modules, "users_module", other)

    def function(x):
        import users_module
        from users_module import helper

        return helper(x) + users_module.K

    follows(
        function,
        lambda: setattr(other, "K", 3),
        lambda: setattr(other, "helper", np.negative),
        lambda: sys.modules.update(users_module=module("K = 9\nhelper = abs")),
    )


def test_the_environment_is_read_on_each_call(monkeypatch):
    follows(
        lambda x: x * int(os.environ.get("USERS_SCALE", "1")),
        lambda: monkeypatch.setenv("USERS_SCALE", "4"),
    )


def test_a_memoised_helper_keeps_its_memory():
    scale = [2]
    table = functools.lru_cache(lambda n: np.arange(n) * scale[0])

    def forget():
        scale[0] = 3
        table.cache_clear()

    follows(lambda x: x * table(len(x)), forget)


def test_state_that_is_not_read_causes_no_compilation():
    state = {"scale": 2.0, "note": "a", "text": np.array(["unread"])}
    jitted = canela.jit(lambda x: x * state["scale"])
    for step in range(5):
        state.update({"scale": step / 2, "note": str(step), step: None})
        np.testing.assert_array_equal(jitted(X), X * step / 2)
    assert jitted.compilations == 1


def test_fresh_objects_and_closures_share_a_specialisation():
    @dataclass
    class Layer:
        weights: np.ndarray
        finish: object

    jitted = canela.jit(lambda layer, x: layer.finish(x * layer.weights))
    for shift in (1.0, 2.0, 3.0):
        layer = Layer(X + shift, lambda y, shift=shift: y - shift)
        np.testing.assert_array_equal(jitted(layer, X), X * (X + shift) - shift)
    assert jitted.compilations == 1


def test_one_array_reached_by_two_routes_is_one_array():
    holder = SimpleNamespace(array=np.ones(4))

    def function(x):
        x += 1
        return holder.array * 2, x is holder.array

    jitted = canela.jit(function)
    for argument, value, same in [(np.ones(4), 2, False), (holder.array, 4, True)] * 2:
        holder.array[:] = 1
        doubled, identical = jitted(argument)
        assert (doubled.tolist(), identical) == ([value] * 4, same)


def test_names_and_keys_never_become_code():
    hostile = "x'] or 1/0 #\n"
    holder, table = SimpleNamespace(**{hostile: 2, "class": 3, "ﬁ": 4, "fi": 0}), {hostile: 5}

    def function(x, **options):
        found = [getattr(holder, name) for name in (hostile, "class", "ﬁ")]
        return {hostile: x * sum(found) * table[hostile] * options[hostile]}

    np.testing.assert_array_equal(canela.jit(function)(X, **{hostile: 2})[hostile], X * 90)


def test_a_method_that_native_code_would_call_unseen_is_refused():
    class Number:
        def __repr__(self):
            return "number"

    with pytest.raises(canela.UnsupportedError, match="__repr__"):
        canela.jit(lambda x: x * len(str([Number()])))(X)
