"""Draws source text from rules. In a rule, each {name} is drawn from the rules of that name."""

import contextlib
import itertools
import math
from dataclasses import dataclass
from textwrap import indent

import numpy as np

SENTINEL = float("2.5")


@dataclass(frozen=True)
class Grammar:
    leaves: dict
    branches: dict
    """The rules that count against the depth."""
    blocks: dict
    """For the name of an indented block, what it holds and at most how many."""
    branching: float

    def draw(self, name, random, depth):
        if name in self.blocks:
            kind, most = self.blocks[name]
            lines = (self.draw(kind, random, depth) for _ in range(random.randint(1, most)))
            return indent("\n".join(lines), "    ")
        branches = name in self.branches and depth > 0 and random.random() < self.branching
        rule = random.choice((self.branches if branches else self.leaves)[name])
        return rule.format_map(_Fields(lambda field: self.draw(field, random, depth - branches)))


class _Fields:
    def __init__(self, draw):
        self.draw = draw

    def __getitem__(self, name):
        return self.draw(name)


def defined(source):
    names = {module.__name__: module for module in (contextlib, itertools, math)}
    names |= {"np": np, "SENTINEL": SENTINEL}
    exec(compile(source, "<random program>", "exec"), names)
    return names["program"]
