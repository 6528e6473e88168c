import numpy as np
import pytest

from canela.hardware.machine import runnable


@pytest.fixture(params=[machine.name for machine in runnable()])
def each_machine(request, monkeypatch):
    monkeypatch.setenv("CANELA_CPU_FEATURES", request.param)


@pytest.fixture(autouse=True)
def quiet_floating_point():
    with np.errstate(all="ignore"):
        yield
