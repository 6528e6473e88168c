import numpy as np
import pytest

from canela import pipeline
from tests.targets.gpu.emulation.emulator import EMULATED


@pytest.fixture
def target(request, monkeypatch):
    """The name of a target. For as long as the test lasts, "emulated" is one."""
    if request.param == "emulated":
        find = pipeline.find_target
        monkeypatch.setattr(
            pipeline, "find_target", lambda name: EMULATED if name == "emulated" else find(name)
        )
    with np.errstate(all="ignore"):
        yield request.param
