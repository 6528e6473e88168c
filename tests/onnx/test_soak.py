"""Four threads, mixed shapes and bad requests. The benchmark checks each answer and each error."""

import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import canela
from benchmarks import soak


@pytest.mark.parametrize("count", [3000, pytest.param(20_000, marks=pytest.mark.full)])
def test_a_service_stays_right_and_its_memory_flat(count):
    model = soak.encoder()
    # In a process of its own, whose memory owes nothing to the tests before.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        outcome = process.submit(soak.soak, "Canela", model, *soak.requests(model), count).result()
    assert outcome.programs == 1
    assert outcome.refused > count // 40
    assert outcome.growth < 8


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
def test_a_child_that_is_forked_during_a_first_call_can_serve(tmp_path, monkeypatch):
    monkeypatch.setenv("CANELA_CACHE_DIR", str(tmp_path))
    data = soak.encoder()
    model, request = canela.onnx.load(data), soak.requests(data)[0][5]

    def serve():
        assert np.abs(model(**request.feed)["y"] - request.answer).max() < 1e-4

    (thread := threading.Thread(target=serve)).start()
    (child := multiprocessing.get_context("fork").Process(target=serve, daemon=True)).start()
    thread.join()
    child.join(60)
    assert child.exitcode == 0
