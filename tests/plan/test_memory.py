import random
from itertools import pairwise

import numpy as np
import pytest

from canela.plan.arena import pack
from canela.plan.memory import plan_memory
from canela.plan.steps import Address, Allocate, Block, Branch, Launch, Loop, Read, Release, Swap
from canela.types.dtypes import INT64
from canela.types.sizes import substitute, symbol
from tests.targets.cpu.runtime.plans import (
    FILL,
    MIX,
    add,
    at,
    fill,
    linked,
    parameter,
    program,
    tensor,
)

n, m = symbol("n"), symbol("m")


def chain(sizes):
    values = [tensor(size) for size in sizes]
    steps = [add(after, before, 1) for before, after in pairwise(values)]
    return program([parameter(n, m)], [fill(values[0], 0), *steps], values[-1:])


def arena_bytes(plan, values):
    return substitute(plan_memory(plan).steps[0].block.bytes, values)


@pytest.mark.parametrize(
    "size",
    [lambda k: 800, lambda k: n, lambda k: n - k % 50, lambda k: (n, m, n * m // 800)[k % 3]],
)
def test_a_long_chain_needs_room_for_two_links(size):
    assert arena_bytes(chain(map(size, range(2000))), {n: 800, m: 800}) == 2 * 6400


def test_a_chain_of_growing_blocks_stays_near_its_largest_two():
    assert arena_bytes(chain(range(1, 2000)), {}) <= 4 * 8 * 2000


def test_a_block_sized_by_data_lives_only_from_its_first_use_to_its_last():
    count = symbol("count")
    x, found, y = parameter(), tensor(count), tensor()
    steps = [Read(count, at(x), INT64), fill(y, 0), fill(found, 1), add(y, found, 0), fill(y, 2)]
    assert plan_memory(program([x], steps, [y])).steps == (
        Allocate(at(y).block),
        *steps[:2],
        Allocate(at(found).block),
        *steps[2:4],
        Release(at(found).block),
        steps[4],
    )


@pytest.mark.parametrize("seed", range(20))
def test_blocks_that_live_together_are_aligned_and_apart(seed):
    generator = random.Random(seed)
    lifetimes = {}
    for _ in range(80):
        size = generator.choice([1, 1, n, m, n * m, n + m]) * generator.randrange(40)
        start = generator.randrange(60)
        lifetimes[Block("block", size)] = start, start + generator.randrange(10)
    offsets, total = pack(lifetimes)
    values = {n: generator.randrange(30), m: generator.randrange(30)}
    for time in range(70):
        live = [block for block, (start, end) in lifetimes.items() if start <= time <= end]
        end = 0
        for start, size in sorted(
            (substitute(offsets[block], values), substitute(block.bytes, values)) for block in live
        ):
            assert start >= end and start % 64 == 0
            end = start + size
        assert end <= substitute(total, values)


class RandomPlan:
    """Nested branches and loops over blocks whose sizes are fixed, symbolic or read."""

    def __init__(self, seed):
        self.generator, self.symbols = random.Random(seed), 0
        x, y = parameter(n), tensor(4)
        steps, values = self.sequence([x], 0)
        gathered = [x]
        for value in values[-4:]:
            gathered.append(tensor(4))
            steps += [self.mix(gathered[-1], value)]
        outputs = [*gathered[1:], y]
        self.plan = program([x], [*steps, self.mix(y, x)], outputs)

    def mix(self, target, source):
        arguments = at(target), *target.shape, at(source), *source.shape
        return Launch(MIX, (*arguments, self.generator.randrange(100)), 1, 1)

    def read(self, steps, source):
        self.symbols += 1
        cell, value = tensor(1), symbol(f"read{self.symbols}")
        steps += self.mix(cell, source), Read(value, at(cell), INT64)
        return value

    def sequence(self, outer, depth):
        steps, values, choose = [], list(outer), self.generator.choice
        for _ in range(self.generator.randrange(2, 7)):
            kind = choose(["plain", "plain", "read", "branch", "loop"][: 3 if depth == 2 else 5])
            result = tensor(choose([1, 8, 9, 30, n, 2 * n + 1, choose(values).shape[0]]))
            if kind == "read":
                result = tensor(self.read(steps, choose(values)) % 20)
            if kind == "branch":
                condition, arms = self.read(steps, choose(values)) % 2, []
                for _ in range(2):
                    arm, inner = self.sequence(values, depth + 1)
                    arms.append((*arm, self.mix(result, inner[-1])))
                steps.append(Branch(condition, *arms))
            else:
                steps.append(self.mix(result, choose(values)))
            values.append(result)
            if kind == "loop":
                values.append(self.loop(steps, values, depth))
        return steps, values

    def loop(self, steps, values, depth):
        """Carries the newest value. What the test computed last is used afterwards too."""
        self.symbols += 1
        state, left, passes = values[-1], tensor(1), symbol(f"passes{self.symbols}")
        spare = tensor(*state.shape)
        test, tested = self.sequence(values, 2)
        body, inner = self.sequence(tested, depth + 1)
        body += self.mix(spare, inner[-1]), Swap(at(state).block, at(spare).block)
        test.append(Read(passes, at(left), INT64))
        steps.append(fill(left, self.generator.randrange(4)))
        steps.append(Loop(tuple(test), passes, (*body, fill(left, passes - 1))))
        return tested[-1]


def interpret(steps, memory, symbols):
    """Runs a plan that has no memory plan: each block is a list of its own."""

    def value(size):
        return size.block if isinstance(size, Address) else substitute(size, symbols)

    for step in steps:
        match step:
            case Launch(kernel=kernel, arguments=(target, content)) if kernel == FILL:
                memory[target.block] = [value(content)]
            case Launch():
                target, count, source, _, salt = map(value, step.arguments)
                totals = np.arange(count) + salt
                for element in memory[source]:
                    totals = (totals * 31 + element) & 0xFFFFFF
                memory[target] = totals.tolist()
            case Read():
                (symbols[step.symbol],) = memory[step.address.block]
            case Swap(first=first, second=second):
                memory[first], memory[second] = memory[second], memory[first]
            case Branch():
                interpret(step.then if value(step.condition) else step.otherwise, memory, symbols)
            case Loop():
                interpret(step.test, memory, symbols)
                while value(step.condition):
                    interpret(step.body + step.test, memory, symbols)


@pytest.mark.parametrize("seed", range(60))
def test_planned_memory_gives_what_separate_blocks_give(seed):
    plan = RandomPlan(seed).plan
    entry = linked(plan)
    for x in (np.arange(3), np.arange(17)):
        memory = {plan.parameters[0].block: x.tolist()}
        interpret(plan.steps, memory, {n: len(x)})
        assert [y.tolist() for y in entry(x)] == [memory[at(y).block] for y in plan.outputs]
