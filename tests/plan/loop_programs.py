"""Loops and branches, each built as a graph and written in plain NumPy."""

import numpy as np

from canela.graph import ops
from canela.types import sizes
from canela.types.dtypes import FLOAT64, INT64
from tests.graphs import sample


def at(x, *index):
    return ops.view(
        x,
        (),
        tuple(ops.position(i, n, k) for k, (i, n) in enumerate(zip(index, x.shape, strict=True))),
    )


def put(x, index, value):
    return ops.update(
        x,
        value,
        tuple(ops.position(i, n, k) for k, (i, n) in enumerate(zip(index, x.shape, strict=True))),
    )


def run_of(x, count, *starts, axis=-1):
    """`count` elements along one axis."""
    index = list(starts)
    index[axis] += sizes.axes((count,))[0]
    return ops.view(x, (count,), tuple(index))


def dot(a, b):
    return ops.reshape(ops.matmul(ops.expand_dims(a, [0]), ops.expand_dims(b, [1])), ())


def real(*shape, seed=0):
    return sample(*shape, dtype=np.float64, seed=seed)


def lower_solve(a, b):
    def row(i, x):
        return [put(x, [i], (at(b, i) - dot(run_of(a, i, i, 0), run_of(x, i, 0))) / at(a, i, i))]

    return ops.loop(b.shape[0], row, [ops.full(b.shape, 0, b.dtype)])


def plain_lower_solve(a, b):
    x = np.zeros_like(b)
    for i in range(len(b)):
        x[i] = (b[i] - a[i, :i] @ x[:i]) / a[i, i]
    return [x]


def first_crossing(x, level):
    def step(i, _going, total, _found):
        total = total + at(x, i)
        return [total <= level, total, ops.size_value(i)]

    start = [ops.constant(True), ops.constant(0.0), ops.constant(-1, INT64)]
    return ops.loop(x.shape[0], step, start, going=0)[1:]


def plain_first_crossing(x, level):
    total = 0.0
    for i, value in enumerate(x):
        if (total := total + value) > level:
            return [total, i]
    return [total, len(x) - 1]


def insertion_sort(argument):
    def insert(i, x):
        key = at(x, i + 1)

        def shift(k, x, _going, _hole):
            def move(x):
                ops.write(x, put(x, [i + 1 - k], at(x, i - k)))
                return [x, ops.constant(True), ops.size_value(i - k)]

            def stop(x):
                return [x, ops.constant(False), ops.size_value(i + 1 - k)]

            return ops.cond(at(x, i - k) > key, move, stop, lent=[x])

        x, _, hole = ops.loop(i + 1, shift, [x, ops.constant(True), ops.size_value(0)], 1, lent=1)
        ops.write(x, put(x, [hole], key))
        return [x]

    ops.loop(argument.shape[0] - 1, insert, [argument], lent=1)
    return []


def plain_insertion_sort(x):
    x.sort()
    return []


def edit_distance(a, b):
    (m,), (n,) = a.shape, b.shape

    def row(i, before, now):
        def cell(j, now):
            cost = ops.cast(ops.apply("not_equal", at(a, i), at(b, j)), INT64)
            gap = ops.apply("minimum", at(before, j + 1), at(now, j)) + 1
            return [put(now, [j + 1], ops.apply("minimum", gap, at(before, j) + cost))]

        return [*ops.loop(n, cell, [put(now, [0], ops.size_value(i + 1))]), before]

    last, _ = ops.loop(m, row, [ops.iota((n + 1,), 0), ops.full((n + 1,), 0, INT64)])
    return [last]


def plain_edit_distance(a, b):
    before = np.arange(len(b) + 1)
    for i, x in enumerate(a):
        now = np.full_like(before, i + 1)
        for j, y in enumerate(b):
            now[j + 1] = min(before[j + 1] + 1, now[j] + 1, before[j] + (x != y))
        before = now
    return [before]


def sparse_product(starts, columns, values, x):
    def row(i, y):
        first, last = (ops.bind(at(starts, i + k), None) for k in (0, 1))

        def term(k, total):
            return [total + at(values, first + k) * at(x, at(columns, first + k))]

        return [put(y, [i], *ops.loop(last - first, term, [ops.constant(0.0)]))]

    rows = starts.shape[0] - 1
    return ops.loop(rows, row, [ops.full((rows,), 0, FLOAT64)])


def plain_sparse_product(starts, columns, values, x):
    rows = (range(starts[i], starts[i + 1]) for i in range(len(starts) - 1))
    return [np.array([sum(values[k] * x[columns[k]] for k in row) for row in rows], float)]


def smoothed(u, v):
    count = u.shape[0] - 2
    mean = (run_of(u, count, 0) + run_of(u, count, 2)) * 0.5
    return ops.update(v, mean, ops.slice_index((count,), [1], [1]))


def swapped_arguments(u, v, steps):
    def step(_, u, v):
        ops.write(v, smoothed(u, v))
        return [v, u]

    return ops.loop(ops.bind(steps, None), step, [u, v], lent=2)[:1]


def plain_swapped_arguments(u, v, steps):
    for _ in range(steps):
        v[1:-1] = (u[:-2] + u[2:]) * 0.5
        u, v = v, u
    return [u]


def swapped_with_a_local(argument):
    def outer(_, u):
        def step(_, u, v):
            ops.write(v, smoothed(u, v))
            return [v, u]

        return ops.loop(3, step, [u, ops.new_place(u * 2.0)], lent=2)[:1]

    return ops.loop(3, outer, [argument], lent=1)


def plain_swapped_with_a_local(u):
    for _ in range(3):
        (u,) = plain_swapped_arguments(u, u * 2, 3)
    return [u]


def growing(x):
    def step(i, kept):
        value = ops.reshape(at(x, i), (1,))
        longer = lambda: [ops.concatenate([kept, value, value], 0)]  # noqa: E731
        return ops.cond(at(x, i) > 0.0, longer, lambda: [kept], ragged=True)

    return ops.loop(x.shape[0], step, [ops.full((0,), 0, x.dtype)], varying=[(0, 0)])


def plain_growing(x):
    return [np.repeat(x[x > 0], 2)]


def particle(position, velocity):
    def step(_, p, v):
        pull = p / ops.apply("sqrt", ops.reduce("add", p * p))
        return [p + v * 0.01, v - pull * 0.01]

    return ops.loop(50, step, [position, velocity])


def plain_particle(p, v):
    for _ in range(50):
        p, v = p + v * 0.01, v - p / np.sqrt((p * p).sum()) * 0.01
    return [p, v]


def eliminate(argument):
    n = argument.shape[0]

    def column(k, a):
        pivot, count = at(a, k, k), n - k

        def row(r, a):
            i = k + 1 + r
            new = run_of(a, count, i, k) - run_of(a, count, k, k) * (at(a, i, k) / pivot)
            return [ops.update(a, new, (i, k + sizes.axes((count,))[0]))]

        return ops.loop(n - k - 1, row, [a])

    return ops.loop(n, column, [argument])


def plain_eliminate(a):
    a = a.copy()
    for k in range(len(a)):
        for i in range(k + 1, len(a)):
            a[i, k:] -= a[k, k:] * (a[i, k] / a[k, k])
    return [a]


def collatz(start):
    def step(n, count):
        even = ops.apply("equal", ops.apply("remainder", n, 2), 0)
        one, three = ops.constant(1, INT64), ops.constant(3, INT64)
        (n,) = ops.cond(
            even,
            lambda: [ops.apply("floor_divide", n, 2)],
            lambda: [ops.exactly("add", ops.exactly("multiply", n, three), one)],
        )
        return [n, count + 1]

    return ops.while_loop(lambda n, _: n > 1, step, [start, ops.constant(0, INT64)])[1:]


def plain_collatz(n):
    n, count = int(n), 0
    while n > 1:
        n, count = 3 * n + 1 if n % 2 else n // 2, count + 1
    return [count]


def _system(n):
    return real(n, n) + 10 * n * np.eye(n)


_STARTS = np.array([0, 2, 2, 5, 6])
CASES = {
    lower_solve: [(_system(n), real(n)) for n in (2, 70)],
    first_crossing: [(np.abs(real(40)), np.array(level)) for level in (-1.0, 9.0, 1e9)],
    insertion_sort: [(real(n),) for n in (1, 2, 50)],
    edit_distance: [(sample(7, dtype=np.int8) % 3, sample(n, dtype=np.int8) % 3) for n in (4, 600)],
    sparse_product: [(_STARTS, np.array([0, -1, 2, 1, -3, 0]), real(6), real(3))],
    swapped_arguments: [(real(9), real(9, seed=1), np.array(steps)) for steps in (-1, 3, 4)]
    + [(real(200_000), real(200_000, seed=1), np.array(3))],
    swapped_with_a_local: [(real(n),) for n in (5, 90)],
    growing: [(real(30),), (-np.ones(3),)],
    particle: [(real(n), real(n, seed=1)) for n in (3, 700)],
    eliminate: [(_system(n),) for n in (3, 40)],
    collatz: [(np.array(n),) for n in (1, 27)],
}


def plain(function):
    return globals()[f"plain_{function.__name__}"]
