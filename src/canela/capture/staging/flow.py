"""The structure of a control-flow graph: its loops, its dominators and its live variables."""

import math
from collections.abc import Collection, Sequence
from typing import TypeAlias

Rank: TypeAlias = tuple[float, ...]
"""Orders nodes so that each follows all that lead to it, and a loop's nodes are neighbours."""


class Flow:
    """A graph on the nodes `range(len(successors))`, entered at 0.

    The `headers` count as the starts of loops, even if nothing leads back to them.
    """

    def __init__(self, successors: Sequence[Sequence[int]], headers: Collection[int] = ()) -> None:
        self.successors = successors
        self.order = _reverse_postorder(successors)
        self._position = {node: k for k, node in enumerate(self.order)}
        self.predecessors: list[list[int]] = [[] for _ in successors]
        for node in self.order:
            for successor in successors[node]:
                self.predecessors[successor].append(node)
        self._spans = _spans(self.order, self._dominators())
        self.loops: dict[int, set[int]] = {}
        """The nodes of each loop, by its header. An outer loop comes before an inner one."""
        for node in self.order:
            latches = [each for each in self.predecessors[node] if self.dominates(node, each)]
            if latches or node in headers:
                self.loops[node] = self.leading_to(latches, barrier=node) | {node}

    def _dominators(self) -> dict[int, int]:
        """The nearest one of each node: Cooper, Harvey and Kennedy's iteration."""
        nearest, position = {0: 0}, self._position

        def common(a: int, b: int) -> int:
            while a != b:
                a, b = (nearest[a], b) if position[a] > position[b] else (a, nearest[b])
            return a

        changed = True
        while changed:
            changed = False
            for node in self.order[1:]:
                found, *others = (each for each in self.predecessors[node] if each in nearest)
                for other in others:
                    found = common(found, other)
                changed |= nearest.get(node) != found
                nearest[node] = found
        return nearest

    def dominates(self, first: int, second: int) -> bool:
        """Whether every path to `second` goes through `first`."""
        return self._spans[second].start in self._spans[first]

    def is_entered_once(self, node: int) -> bool:
        """Whether only one edge leads to the node, other than those that close its own loop."""
        return sum(not self.dominates(node, each) for each in self.predecessors[node]) == 1

    def leading_to(self, goals: Collection[int], barrier: int | None = None) -> set[int]:
        """The nodes from which a goal can be reached without going through `barrier`."""
        found, pending = set(goals), list(goals)
        while pending:
            if (node := pending.pop()) != barrier:
                pending += (each for each in self.predecessors[node] if each not in found)
                found.update(self.predecessors[node])
        return found

    def levels(self, header: int) -> int:
        """How deep the nest is that begins with this loop."""
        inner = [members for start, members in self.loops.items() if start in self.loops[header]]
        starts = self.loops.keys() & self.loops[header]
        return max(sum(start in members for members in inner) for start in starts)

    def exits(self) -> set[int]:
        """The nodes that follow a loop directly."""
        return {
            successor
            for members in self.loops.values()
            for node in members
            for successor in self.successors[node]
            if successor not in members
        }

    def rank(self, node: int, again: bool = False) -> Rank:
        """With `again`, that of a header which is reached from inside its loop."""
        around = [self._position[start] for start, members in self.loops.items() if node in members]
        return (*around, math.inf if again else self._position[node])

    def live(self, uses: Sequence[int], definitions: Sequence[int]) -> list[int]:
        """For each node, the variables that may be read before they are next set. Sets are bits."""
        live = [0] * len(uses)
        changed = True
        while changed:
            changed = False
            for node in reversed(self.order):
                after = 0
                for successor in self.successors[node]:
                    after |= live[successor]
                before = uses[node] | (after & ~definitions[node])
                changed |= before != live[node]
                live[node] = before
        return live


def _reverse_postorder(successors: Sequence[Sequence[int]]) -> list[int]:
    finished, seen, path = [], {0}, [(0, reversed(successors[0]))]
    while path:
        node, remaining = path[-1]
        if (following := next((each for each in remaining if each not in seen), None)) is None:
            finished.append(node)
            path.pop()
        else:
            seen.add(following)
            path.append((following, reversed(successors[following])))
    return finished[::-1]


def _spans(order: Sequence[int], parents: dict[int, int]) -> dict[int, range]:
    """Numbers the nodes of a tree so that those below each one have a range of their own."""
    counts = dict.fromkeys(order, 1)
    for node in reversed(order[1:]):
        counts[parents[node]] += counts[node]
    spans, free = {0: range(counts[0])}, {0: 1}
    for node in order[1:]:
        start = free[parents[node]]
        spans[node] = range(start, start + counts[node])
        free[parents[node]], free[node] = start + counts[node], start + 1
    return spans
