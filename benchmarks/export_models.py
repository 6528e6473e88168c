"""Writes NAME.onnx and NAME.npz (example inputs, by input name) for each benchmark model.

    python -m benchmarks.export_models [NAME...]

The weights come from Hugging Face. Files that exist are kept. It needs torch, transformers and
onnxscript.
"""

import argparse
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

FOLDER = Path(__file__).parents[1] / "out" / "models"
OPSET = 18
Inputs = dict[str, np.ndarray]


@dataclass(frozen=True)
class Published:
    """An ONNX file that is downloaded as it is."""

    repository: str
    filename: str

    def write(self, path: Path, inputs: Inputs) -> None:
        from huggingface_hub import hf_hub_download

        shutil.copyfile(hf_hub_download(self.repository, self.filename), path)


@dataclass(frozen=True)
class Exported:
    """A transformers model, or one part of it, exported with static shapes and one output."""

    repository: str
    loader: str
    output: str
    part: str = ""
    options: dict[str, Any] = field(default_factory=dict)

    def module(self) -> Any:
        import torch
        import transformers

        whole = getattr(transformers, self.loader).from_pretrained(self.repository)
        recipe = self

        class Selected(torch.nn.Module):
            def __init__(self) -> None:
                super().__init__()
                self.model = whole.get_submodule(recipe.part)

            def forward(self, **inputs: Any) -> Any:
                return self.model(**inputs, **recipe.options)[recipe.output]

        return Selected().eval()

    def write(self, path: Path, inputs: Inputs) -> None:
        import torch

        torch.onnx.export(
            self.module(),
            f=path,
            kwargs={name: torch.from_numpy(array) for name, array in inputs.items()},
            input_names=list(inputs),
            output_names=[self.output],
            opset_version=OPSET,
            external_data=False,
            verbose=False,
        )


def text(vocabulary: int, padding: int = 0, length: int = 128) -> Inputs:
    """Random tokens. With padding, a mishandled mask changes the result."""
    mask = (np.arange(length) < length - padding).astype(np.int64)[None]
    tokens = np.random.default_rng(0).integers(1000, vocabulary, (1, length))
    return {"input_ids": tokens * mask, "attention_mask": mask}


def noise(name: str, *shape: int) -> Inputs:
    return {name: np.random.default_rng(0).standard_normal(shape, np.float32)}


MODELS: dict[str, tuple[Published | Exported, Callable[[], Inputs]]] = {
    "minilm": (
        Published("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
        lambda: text(30522, padding=8) | {"token_type_ids": np.zeros((1, 128), np.int64)},
    ),
    "resnet50": (
        Exported("microsoft/resnet-50", "AutoModelForImageClassification", "logits"),
        lambda: noise("pixel_values", 1, 3, 224, 224),
    ),
    "distilgpt2": (
        Exported(
            "distilbert/distilgpt2", "AutoModelForCausalLM", "logits", options={"use_cache": False}
        ),
        lambda: text(50257),
    ),
    "vit": (
        Exported("google/vit-base-patch16-224", "AutoModelForImageClassification", "logits"),
        lambda: noise("pixel_values", 1, 3, 224, 224),
    ),
    "whisper_encoder": (
        Exported("openai/whisper-tiny", "AutoModel", "last_hidden_state", "encoder"),
        lambda: noise("input_features", 1, 80, 3000),
    ),
    "wav2vec2": (
        Exported("facebook/wav2vec2-base-960h", "AutoModelForCTC", "logits"),
        lambda: noise("input_values", 1, 32000),
    ),
}


def export(name: str, folder: Path = FOLDER) -> None:
    source, make_inputs = MODELS[name]
    model, inputs = folder / f"{name}.onnx", make_inputs()
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(model.with_suffix(".npz"), **inputs)
    if not model.exists():
        # An interrupted run must leave nothing that looks finished.
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            partial = Path(scratch, model.name)
            source.write(partial, inputs)
            partial.replace(model)
    print(model, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(MODELS)}")
    parser.add_argument("--folder", type=Path, default=FOLDER)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(MODELS):
        parser.error(f"no model is named {', '.join(sorted(unknown))}")
    for name in arguments.names or MODELS:
        export(name, arguments.folder)


if __name__ == "__main__":
    main()
