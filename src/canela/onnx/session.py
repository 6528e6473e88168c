"""A model behind the interface of ONNX Runtime's `InferenceSession`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from canela.errors import CanelaError
from canela.frontends.onnx.errors import InputError
from canela.frontends.onnx.interface import Declared, Output
from canela.frontends.onnx.model import Model, Source
from canela.onnx.options import SessionOptions, chosen_provider
from canela.types.dtypes import Array

_TYPE_NAMES = {"float32": "float", "float64": "double"}


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """The options may be Canela's or ONNX Runtime's own."""

    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **tuning: Any,
    ) -> None:
        self._provider, target = chosen_provider(providers)
        self._options = SessionOptions() if sess_options is None else sess_options
        self.model = Model(path_or_bytes, target, self._options.intra_op_num_threads or None)

    def __getstate__(self) -> dict[str, Any]:
        """ONNX Runtime's options cannot be pickled."""
        return vars(self) | {"_options": SessionOptions(self._options.intra_op_num_threads)}

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Array]:
        """The named outputs, or all of them."""
        if run_options is not None and run_options.terminate:
            raise CanelaError("The run was not started, as its options say to terminate.")
        names = self.model.outputs
        for name in output_names or ():
            if name not in names:
                given = ", ".join(map(repr, names))
                raise InputError(f"there is no output {name!r}; the model gives {given}")
        results = self.model(**input_feed)
        return [results[name] for name in output_names or names]

    def get_inputs(self) -> list[NodeArg]:
        return [_argument(x) for x in self.model.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [_argument(x) for x in self.model.outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        interface = self.model.interface
        return [_argument(x) for x in interface.inputs if x.name in interface.optional]

    def get_modelmeta(self) -> ModelMetadata:
        fields = dict(self.model.interface.metadata)
        fields["custom_metadata_map"] = dict(fields["custom_metadata_map"])
        return ModelMetadata(**fields)

    def get_providers(self) -> list[str]:
        return [self._provider]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {self._provider: {}}

    def get_session_options(self) -> Any:
        return self._options


def _argument(value: Declared | Output) -> NodeArg:
    name = "undefined" if value.dtype is None else value.dtype.name
    return NodeArg(value.name, f"tensor({_TYPE_NAMES.get(name, name)})", list(value.shape or ()))
