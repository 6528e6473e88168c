from collections import OrderedDict, defaultdict, namedtuple
from dataclasses import dataclass
from types import SimpleNamespace

import pytest

from canela.frontends.numpy.containers import flatten

Point = namedtuple("Point", "x y")


@dataclass(frozen=True)
class Doubled:
    value: int

    def __post_init__(self):
        object.__setattr__(self, "value", 2 * self.value)


def nested(a, b, c, d, e):
    return [Point(a, None), {"k": (b, [c])}, OrderedDict(z=d), SimpleNamespace(s=e)]


def test_a_tree_is_rebuilt_around_new_leaves():
    leaves, rebuild = flatten(nested(1, 2, 3, 4, 5))
    assert leaves == [1, 2, 3, 4, 5]
    rebuilt = rebuild("abcde")
    assert rebuilt == nested(*"abcde")
    assert list(map(type, rebuilt)) == [Point, dict, OrderedDict, SimpleNamespace]


def test_a_dataclass_is_not_initialised_a_second_time():
    leaves, rebuild = flatten(Doubled(3))
    assert rebuild(leaves).value == 6


def test_a_defaultdict_keeps_its_factory():
    leaves, rebuild = flatten(defaultdict(list, a=1))
    assert rebuild(leaves)["new"] == []


def test_structures_are_equal_only_with_the_same_types_and_keys():
    assert flatten({"a": [1]})[1] == flatten({"a": [2]})[1]
    assert flatten({"a": [1]})[1] != flatten({"a": (1,)})[1]
    assert flatten({"a": [1]})[1] != flatten({"b": [1]})[1]


def test_the_wrong_number_of_leaves_is_refused():
    with pytest.raises(ValueError, match="expected 2 leaves, got 1"):
        flatten((1, 2))[1]([1])
