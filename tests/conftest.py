import os
import signal
import tempfile

import pytest

# Set before Canela is imported, and inherited by every process that a test starts.
_CACHE = tempfile.TemporaryDirectory(prefix="canela-tests-")
os.environ["CANELA_CACHE_DIR"] = _CACHE.name
os.environ["CANELA_STRICT"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# PyTorch is a reference, and on several threads its first result is sometimes less accurate.
os.environ["OMP_NUM_THREADS"] = "1"
# A job that a script starts in the background ignores Ctrl-C, which some tests send.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        from canela import DeviceError
        from canela.targets.cuda.calls import gpus

        try:
            gpus()
        except DeviceError as error:
            (pytest.fail if os.environ.get("CANELA_REQUIRE_GPU") else pytest.skip)(error.problem)


@pytest.fixture
def lenient(monkeypatch):
    """The default setting, under which what cannot be compiled runs in Python."""
    monkeypatch.delenv("CANELA_STRICT")
