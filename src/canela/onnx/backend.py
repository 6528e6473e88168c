"""Canela behind the `onnx.backend.base` interface."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from canela.errors import UnsupportedError
from canela.frontends.onnx.errors import InputError
from canela.frontends.onnx.model import Model

_TARGETS = {"CPU": "cpu"}


class Prepared(base.BackendRep):
    def __init__(self, model: Model) -> None:
        self.model = model
        self._outputs = base.namedtupledict("Outputs", model.outputs)

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        """The inputs are a mapping by name, a sequence in the model's order, or one array."""
        if not isinstance(inputs, Mapping):
            given = [inputs] if isinstance(inputs, np.ndarray | np.generic) else list(inputs)
            names = [declared.name for declared in self.model.inputs]
            if len(given) != len(names):
                raise InputError(f"{len(given)} inputs were given, but the model takes {names}")
            inputs = dict(zip(names, given, strict=True))
        results = self.model(**inputs)
        return self._outputs(*(results[name] for name in self.model.outputs))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] in _TARGETS

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **_: Any) -> bool:
        try:
            cls.prepare(model, device)
        except UnsupportedError:
            return False
        return True

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **_: Any) -> Prepared:
        if not cls.supports_device(device):
            raise UnsupportedError(f"the device {device!r} is not one of {', '.join(_TARGETS)}")
        return Prepared(Model(model, _TARGETS[device.partition(":")[0]]))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        arrays = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        opset = options.get("opset_version", onnx.defs.onnx_opset_version())
        model = helper.make_model(
            helper.make_graph([node], "node", declared, outputs),
            opset_imports=[helper.make_opsetid("", opset)],
        )
        return cls.prepare(model, device).run(arrays)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
