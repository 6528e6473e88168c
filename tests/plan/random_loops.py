"""Random graphs of nested loops and branches that update, swap, grow and lend their arrays."""

import random
from dataclasses import dataclass, replace

import numpy as np

from canela.graph import ops
from canela.types import sizes
from canela.types.dtypes import INT64


@dataclass(frozen=True)
class State:
    places: tuple
    """Each with its latest value."""
    arrays: tuple
    """Vectors of the places' size."""
    numbers: tuple
    ragged: object

    def flat(self):
        return [*(place for place, _ in self.places), *self.arrays, *self.numbers, self.ragged]

    def like(self, nodes):
        a, b = len(self.places), len(self.places) + len(self.arrays)
        return State((*((x, x) for x in nodes[:a]),), (*nodes[a:b],), (*nodes[b:-1],), nodes[-1])

    @property
    def vectors(self):
        return [*(value for _, value in self.places), *self.arrays]

    def with_vector(self, k, value):
        if k >= len(self.places):
            return replace(self, arrays=_with(self.arrays, k - len(self.places), value))
        ops.write(self.places[k][0], value)
        return replace(self, places=_with(self.places, k, (self.places[k][0], value)))


def _with(items, k, item):
    return (*items[:k], item, *items[k + 1 :])


class Program:
    """Its arithmetic is on int64, so that every order of evaluation gives the same bits."""

    def __init__(self, seed):
        self.seed = seed
        size = random.Random(seed).choice([2, 3, 5, 17, 40, 300])
        generator = np.random.default_rng(seed)
        self.arguments = [generator.integers(-9, 10, size) for _ in range(3)]

    def __call__(self, x, y, z):
        self.random, self.size = random.Random(self.seed), x.shape[0]
        second = ops.new_place(y + 1) if self.random.random() < 0.3 else y
        places = ((x, x), (second, second))[: self.random.randrange(3)]
        numbers = ops.constant(1, INT64), ops.view(z, (), (0,))
        start = State(places, (z, x * 2, y), numbers, ops.slice_axis(z, 0, 0, 1))
        state = self.loop(self.block(start, [], [start], 3), [], [start], 0)
        results = self.block(state, [], [], 1)
        kept = [*results.vectors, *results.numbers, results.ragged]
        return self.random.sample(kept, self.random.randrange(1, len(kept)))

    def index(self, state, counters):
        if counters and self.random.random() < 0.5:
            return ops.position(self.random.choice(counters) % self.size, self.size, 0)
        limit = ops.size_value(self.size * self.random.choice([1] * 30 + [2]))
        wrapped = ops.apply("remainder", self.random.choice(state.numbers), limit)
        return ops.position(wrapped - self.random.randrange(2), self.size, 0)

    def vector(self, state, earlier):
        older = earlier and self.random.random() < 0.2
        return self.random.choice((self.random.choice(earlier) if older else state).vectors)

    def run(self, x, start, count):
        return ops.slice_axis(x, 0, start, count)

    def number(self, state, counters, earlier):
        x = self.vector(state, earlier)
        match self.random.randrange(6):
            case 0 if counters:
                return ops.size_value(self.random.choice(counters))
            case 1:
                return ops.reduce("add", self.run(x, 0, self.index(state, counters)))
            case 2:
                return ops.reduce("add", state.ragged)
            case 3:
                return self.random.choice(self.random.choice([*earlier, state]).numbers) + 1
        return ops.view(x, (), (self.index(state, counters),))

    def block(self, state, counters, earlier, depth):
        for _ in range(self.random.randrange(1, 5)):
            kinds = [self.statement] * 3 + [self.loop, self.branch] * (depth < 3)
            earlier = [*earlier, state]
            state = self.random.choice(kinds)(state, counters, earlier, depth)
        return state

    def statement(self, state, counters, earlier, depth):
        k, number = self.random.randrange(len(state.vectors)), self.number(state, counters, earlier)
        target, other = state.vectors[k], self.vector(state, earlier)
        match self.random.randrange(11):
            case 0 | 1:
                index = (self.index(state, counters),)
                return state.with_vector(k, ops.update(target, number, index))
            case 2:
                start = self.index(state, counters)
                value = self.run(other, 0, self.size - start) + number
                index = ops.slice_index(value.shape, [start], [1])
                return state.with_vector(k, ops.update(target, value, index))
            case 3:
                return state.with_vector(
                    k, self.random.choice([other, ops.flip(other, 0) - target])
                )
            case 4:
                places = ops.apply("remainder", other, ops.size_value(self.size))
                return state.with_vector(k, ops.scatter(target, other, [places], "add"))
            case 5:
                arrays = self.random.sample(state.arrays, len(state.arrays))
                return replace(state, places=state.places[::-1], arrays=(*arrays,))
            case 6:
                longer = ops.concatenate([ops.reshape(number, (1,)), state.ragged], 0)
                return replace(state, ragged=self.run(longer, 0, sizes.minimum(longer.size, 50)))
            case 7:
                return replace(state, ragged=self.run(other, 0, self.index(state, counters)))
        return replace(state, numbers=(state.numbers[1], state.numbers[0] * 3 + number))

    def truth(self, state, counters, earlier):
        return ops.apply("remainder", self.number(state, counters, earlier), 3) > 0

    def loop(self, state, counters, earlier, depth):
        exits, count = self.random.random() < 0.4, self.random.randrange(5)
        if self.random.random() < 0.4:
            count = sizes.minimum(self.index(state, counters), 5) - 1

        def body(counter, *nodes):
            inner = [*counters, counter]
            done = self.block(state.like(nodes[: len(nodes) - exits]), inner, earlier, depth + 1)
            return [*done.flat(), *([self.truth(done, inner, earlier)] if exits else [])]

        start, ragged = [*state.flat(), *[ops.constant(True)] * exits], len(state.flat()) - 1
        going = ragged + 1 if exits else None
        final = ops.loop(count, body, start, going, len(state.places), [(ragged, 0)])
        return state.like(final[: ragged + 1])

    def branch(self, state, counters, earlier, depth):
        def arm(*places):
            inner = replace(state, places=tuple((x, x) for x in places))
            is_empty = self.random.random() < 0.3
            return (inner if is_empty else self.block(inner, counters, earlier, depth + 1)).flat()

        lent = [place for place, _ in state.places]
        truth = self.truth(state, counters, earlier)
        return state.like(ops.cond(truth, arm, arm, lent=lent, ragged=True))
