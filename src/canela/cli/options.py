"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, TypeAlias

from typer import Argument, Option

ModelFile: TypeAlias = Annotated[Path, Argument(metavar="MODEL.onnx", help="The model.")]
Inputs: TypeAlias = Annotated[
    list[str],
    Option(
        "--input",
        "-i",
        metavar="FILE",
        default_factory=list,
        show_default=False,
        help="A .npz file of inputs by name, or NAME=FILE.npy. It may be repeated.",
    ),
]
Sizes: TypeAlias = Annotated[
    list[str],
    Option(
        "--size",
        metavar="LABEL=N",
        default_factory=list,
        show_default=False,
        help="The value of one of the model's dynamic sizes. It may be repeated.",
    ),
]
Target: TypeAlias = Annotated[str, Option(help="cpu, cuda or sycl.")]
Threads: TypeAlias = Annotated[int | None, Option(help="The most CPU threads to use.")]
Json: TypeAlias = Annotated[bool, Option("--json", help="Print the result as JSON.")]
