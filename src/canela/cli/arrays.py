"""Reads inputs from .npy and .npz files, never unpickling, and writes outputs to them."""

import io
import os
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from tokenize import TokenError
from types import SimpleNamespace

import numpy as np

from canela.errors import CanelaError
from canela.files import replacing
from canela.types.dtypes import BFLOAT16, Array, DType

_MAGIC = b"\x93NUMPY", b"PK"
_DAMAGE = ValueError, EOFError, zipfile.BadZipFile, zlib.error, TokenError


def parse(option: str, names: Sequence[str]) -> tuple[str | None, Path]:
    """`FILE` or `NAME=FILE`, where either may itself hold a `=`."""
    name = max((name for name in names if option.startswith(f"{name}=")), key=len, default=None)
    if name is None and "=" in option and not os.path.exists(option):
        name = option.partition("=")[0]
    return name, Path(option if name is None else option[len(name) + 1 :]).expanduser()


def read_inputs(options: Sequence[str], types: Mapping[str, DType]) -> dict[str, Array]:
    """`types` has those of the inputs that the model needs."""
    inputs: dict[str, Array] = {}
    for option in options:
        for name, array in _named(*parse(option, [*types]), [*types]).items():
            if name in inputs:
                raise CanelaError(f"input {name!r} is given twice.")
            # The .npy format has no bfloat16, and NumPy saves it as two raw bytes.
            raw = name in types and types[name] == BFLOAT16 and array.dtype == np.dtype("V2")
            inputs[name] = array.view(BFLOAT16) if raw else array
    return inputs


def _named(name: str | None, path: Path, needed: Sequence[str]) -> dict[str, Array]:
    arrays = _load(path)
    if name is not None:
        if name not in arrays and len(arrays) != 1:
            raise CanelaError(f"{path} has no array {name!r}, but {[*arrays]}.")
        return {name: arrays[name] if name in arrays else arrays.popitem()[1]}
    if [*arrays] != ["arr_0"] or "arr_0" in needed:
        return arrays
    if len(needed) != 1:
        raise CanelaError(
            f"the array in {path} has no name, and the model takes {[*needed]}.",
            f"Write --input NAME={path}.",
        )
    return {needed[0]: arrays["arr_0"]}


def _load(path: Path) -> dict[str, Array]:
    """An array with no name gets the one that `np.savez` would give it."""
    with path.open("rb") as opened:
        # NumPy's readers seek, which a pipe cannot.
        file = opened if opened.seekable() else io.BytesIO(opened.read())
        if not file.read(len(_MAGIC[0])).startswith(_MAGIC):
            raise CanelaError(f"{path} is not a .npy or .npz file.", "Save it with np.savez.")
        file.seek(0)
        try:
            loaded = np.load(file, allow_pickle=False)
            arrays = {"arr_0": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
        except _DAMAGE as error:
            if "allow_pickle" in str(error):
                raise CanelaError(
                    f"{path} holds pickled objects, which are never loaded.",
                    "Save arrays of numbers, as in np.savez(file, **inputs).",
                ) from None
            raise CanelaError(f"{path} is damaged: {error}") from None
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray):
            raise CanelaError(f"{path} holds {name!r}, which is not an array.")
    return arrays


def holds_one(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def write_outputs(path: Path, arrays: Mapping[str, Array]) -> None:
    with replacing(path) as partial, partial.open("wb") as file:
        if holds_one(path):
            (array,) = arrays.values()
            # Given a real file, NumPy asks for its position, which a pipe does not have.
            np.save(SimpleNamespace(write=file.write), array, allow_pickle=False)
            return
        # `np.savez` cannot take the names of its own parameters.
        with zipfile.ZipFile(file, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)
