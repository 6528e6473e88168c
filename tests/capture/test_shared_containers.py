"""Changes to containers are replayed as they were made, so threads can share them."""

import sys
import threading
from collections import OrderedDict, defaultdict, deque

import numpy as np
import pytest

import canela
from tests.capture.twins import assert_twins

X, JOBS = np.arange(3.0), 3000


@pytest.fixture
def hurried():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.parametrize(
    ("kind", "take"), [(deque, deque.popleft), (deque, deque.pop), (list, lambda x: x.pop(0))]
)
def test_each_job_is_taken_once(hurried, kind, take):
    jobs, done, finished = kind(range(JOBS)), np.zeros(2 * JOBS), threading.Event()

    @canela.jit
    def work():
        done[take(jobs)] += 1

    def consume():
        while jobs or not finished.is_set():
            try:
                work()
            except IndexError:
                finished.wait(0.01)

    threads = [threading.Thread(target=consume) for _ in range(4)]
    for thread in threads:
        thread.start()
    for job in range(JOBS, 2 * JOBS):
        jobs.append(job)
    finished.set()
    for thread in threads:
        thread.join()
    assert (done == 1).all()


def smooth(history, x):
    history.append(x.sum())
    return history[-1] - history[-2], len(history), history[0]


def recent(history, x):
    history.append(x * 2)
    return sum(history[-3:])


def slide(window, x):
    window.append(x[0])
    return window.popleft() + window[0]


@pytest.mark.parametrize(
    ("function", "container"),
    [
        (smooth, [np.float64(0)]),
        (smooth, deque([np.float64(0)], maxlen=4)),
        (recent, [X, X, X]),
        (slide, deque(X)),
        (lambda seen, x: seen.add(len(seen) * 0), set()),
        (lambda queue, x: queue.appendleft(x * 2), deque()),
    ],
)
def test_a_container_that_grows_needs_few_programs(function, container):
    jitted = assert_twins(function, *((container, X + k) for k in range(12)))
    assert jitted.compilations <= 5


def rearrange(table, items, x):
    table["new"] = table.pop("a", None)
    table.setdefault("list", []).append(x[0])
    table["a"] = table.popitem()[0]
    items.sort(reverse=True)
    items.insert(1, items.pop())
    items.remove(items[-1])
    items[1:2] = [5, 4]
    return list(table), items[:]


@pytest.mark.parametrize("kind", [dict, OrderedDict, lambda **items: defaultdict(list, items)])
def test_every_change_is_replayed_in_order(kind):
    table, items = kind(a=1, b=2), [1, 3, 2]
    assert_twins(rearrange, *((table, items, X + k) for k in range(4)))


def test_an_item_is_given_back_when_the_program_does_not_fit():
    def function(table, jobs, x):
        return (table.pop("a"), jobs.popleft(), x * 2) if x.ndim == 1 else x

    assert_twins(function, *(({"a": 1, "b": 2}, deque("xy"), x) for x in (X, X[None], X)))
