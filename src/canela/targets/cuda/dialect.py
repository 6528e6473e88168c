"""CUDA C++. NVRTC's options are in `compiler`."""

from pathlib import Path

from canela.targets.gpu.render.dialect import Dialect

CUDA = Dialect(Path(__file__).with_suffix(".hpp"))
