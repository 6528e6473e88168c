"""The thread pool, behind `parallel_launch`.

Each worker has a mailbox. The caller posts to it, runs its own task, and takes back what a worker
has not yet started. So it waits only for work in progress, and a busy machine slows it little.
"""

from typing import Annotated

from canela.targets.cpu.runtime.core.processors import MOST_THREADS, default_threads
from canela.targets.cpu.runtime.native.language import (
    address,
    address_of,
    atomic_load,
    atomic_store,
    call,
    compare_and_swap,
    int32,
    libc,
    pause,
    stack,
    static,
    view,
)
from canela.types.abi import Int32, Pointer, Struct, Width

SPIN_NANOSECONDS = 300_000
"""Bridges the gap between kernels, and between calls from a Python loop."""
SPINS_PER_CHECK = 64
CLOCK_REALTIME = 0
"""The one clock that has the same number on every system."""
IDLE, POSTED, RUNNING = range(3)


class Time(Struct):
    seconds: int
    nanoseconds: int


class Worker(Struct):
    mailbox: int
    asleep: int
    index: int
    thread: int
    mutex: Annotated[int, Width(96)]
    condition: Annotated[int, Width(128)]


class Team(Struct):
    """Serves one launch at a time."""

    threads: int
    taken: int
    started: int
    callback: int
    data: int
    tasks: int
    members: int
    watching_forks: int


TEAM = static(Team)
WORKERS = static(Worker, MOST_THREADS)
"""The first stands for the caller, and is not used."""


def canela_set_threads(count: Int32) -> None:
    TEAM[0].threads = min(count, MOST_THREADS)


def canela_get_threads() -> Int32:
    if TEAM[0].threads < 1:
        TEAM[0].threads = default_threads()
    return max(TEAM[0].threads, 1)


def now() -> int:
    time = stack(Time)
    libc.clock_gettime(CLOCK_REALTIME, time)
    return time.seconds * 1_000_000_000 + time.nanoseconds


def spin_until(worker: Worker, state: int) -> bool:
    for _ in range(SPINS_PER_CHECK):
        if atomic_load(worker.mailbox) == state:
            return True
        pause()
    return False


def run_tasks(callback: int, data: int, task: int, tasks: int, step: int) -> None:
    while task < tasks:
        call(callback, task, tasks, data)
        task += step


def serve(worker: Worker) -> int:
    team = TEAM[0]
    since = now()
    while True:
        if spin_until(worker, POSTED):
            if compare_and_swap(worker.mailbox, POSTED, RUNNING):
                run_tasks(team.callback, team.data, worker.index, team.tasks, team.members)
                atomic_store(worker.mailbox, IDLE)
            since = now()
            continue
        waited = now() - since
        if waited < 0 or waited > SPIN_NANOSECONDS:
            libc.pthread_mutex_lock(address_of(worker.mutex))
            atomic_store(worker.asleep, 1)
            # One wait only: a worker that wakes too late for one launch spins for the next.
            if atomic_load(worker.mailbox) != POSTED:
                libc.pthread_cond_wait(address_of(worker.condition), address_of(worker.mutex))
            atomic_store(worker.asleep, 0)
            libc.pthread_mutex_unlock(address_of(worker.mutex))
            since = now()


def post(team: Team, index: int) -> None:
    worker = WORKERS[index]
    atomic_store(worker.mailbox, POSTED)
    if index == team.started + 1:
        worker.index = index
        worker.asleep = 0
        libc.pthread_mutex_init(address_of(worker.mutex), 0)
        libc.pthread_cond_init(address_of(worker.condition), 0)
        # If the system refuses a thread, the caller takes its task back like any other.
        if not int32(libc.pthread_create(address_of(worker.thread), 0, serve, worker)):
            team.started = index
    elif index <= team.started and compare_and_swap(worker.asleep, 1, 0):
        libc.pthread_mutex_lock(address_of(worker.mutex))
        libc.pthread_mutex_unlock(address_of(worker.mutex))
        libc.pthread_cond_signal(address_of(worker.condition))


def canela_parallel_launch(callback: int, data: int, tasks: Int32) -> None:
    team = TEAM[0]
    on_fork(address_of(team.watching_forks), address(forget_workers))
    if tasks == 0:
        tasks = canela_get_threads()
    members = min(tasks, canela_get_threads())
    if members < 2 or not compare_and_swap(team.taken, 0, 1):
        run_tasks(callback, data, 0, tasks, 1)
        return
    team.callback = callback
    team.data = data
    team.tasks = tasks
    team.members = members
    for index in range(1, members):
        post(team, index)
    run_tasks(callback, data, 0, tasks, members)
    for index in range(1, members):
        if compare_and_swap(WORKERS[index].mailbox, POSTED, IDLE):
            run_tasks(callback, data, index, tasks, members)
    for index in range(1, members):
        while not spin_until(WORKERS[index], IDLE):
            libc.sched_yield()
    atomic_store(team.taken, 0)


def on_fork(registered: int, handler: int) -> None:
    """Has each forked child call `handler`. `registered` is the address of a word that tells."""
    done = view(Pointer[int], registered)
    if not done[0] and compare_and_swap(done[0], 0, 1):
        # The last argument is for glibc's `__register_atfork`, which stands in under the JIT.
        libc.pthread_atfork(0, 0, handler, 0)


def forget_workers() -> None:
    """After `fork`, which copies none of them."""
    TEAM[0].taken = 0
    TEAM[0].started = 0
