"""On a real cluster of processes, on loopback."""

import os
import signal
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
from distributed import Client, Event, LocalCluster, get_worker

import canela

RANDOM = np.random.default_rng(11)
X = RANDOM.normal(size=(3000, 64))
WEIGHTS = RANDOM.normal(size=(64, 512))
CHUNKS = ((700, 1, 299, 400, 350, 250, 601, 399), 64)


def scores(x):
    return np.tanh((x - x.mean(0)) / x.std(0) @ WEIGHTS).sum(0)


@pytest.fixture
def client(tmp_path_factory):
    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
        "local_directory": str(tmp_path_factory.mktemp("dask")),
        "env": {"CANELA_NUM_THREADS": "4"},
    }
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def test_weights_arrive_and_stages_compile_once_on_each_worker(client):
    def compilations():
        from canela.frontends.dask.worker import COMPILED

        return COMPILED.compilations

    def fetched(dask_worker):
        return [key for entry in dask_worker.transfer_incoming_log for key in entry["keys"]]

    got = canela.jit(scores)(da.from_array(X, CHUNKS)).compute()
    np.testing.assert_allclose(got, scores(X), rtol=1e-10, atol=1e-10)
    # Three passes over eight chunks of different sizes.
    assert 3 <= sum(client.run(compilations).values()) <= 6
    assert max(client.run(compilations).values()) == 3
    for keys in client.run(fetched).values():
        assert sum(str(key).startswith("canela-given") for key in keys) <= 1


def test_kernels_start_no_threads_beside_the_workers_own(client):
    def native_threads():
        import threading

        return len(list(Path("/proc/self/task").iterdir())) - threading.active_count()

    x = da.from_array(X, (1500, 64))
    client.run(lambda: bool(__import__("canela.frontends.dask.worker")))
    before = client.run(native_threads)
    canela.jit(lambda x: np.exp(x @ WEIGHTS).sum())(x).compute()
    assert client.run(native_threads) == before


def test_the_answer_survives_a_worker_that_is_killed_mid_run(client):
    def held_once(chunk, block_id):
        if block_id[0] == 6 and not Event("reached").is_set():
            get_worker().is_victim = True
            Event("reached").set()
            Event("never").wait(60)
        return chunk

    x = da.from_array(X, CHUNKS).map_blocks(held_once, meta=np.empty((0, 0)))
    future = client.compute(canela.jit(scores)(x))
    assert Event("reached").wait(60)
    marked = client.run(lambda dask_worker: hasattr(dask_worker, "is_victim") and os.getpid())
    (victim,) = filter(None, marked.values())
    os.kill(victim, signal.SIGKILL)
    np.testing.assert_allclose(future.result(120), scores(X), rtol=1e-10, atol=1e-10)
