"""A loaded model: checks each call's inputs, and compiles a program when none fits them."""

import itertools
import os
import secrets
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np
import onnx

from canela import pipeline
from canela.arrays.boundary.chunked import is_chunked
from canela.compiling import COMPILING
from canela.errors import CanelaError, LimitError, Location, UnsupportedError, VerificationError
from canela.explanation import Explanation, explain
from canela.frontends.onnx import files
from canela.frontends.onnx.angles import complete_angles
from canela.frontends.onnx.assumptions import Assumptions, Guesses, WrongGuess
from canela.frontends.onnx.batch_norm import fold_batch_norms
from canela.frontends.onnx.description import Declared, describe
from canela.frontends.onnx.errors import InputError
from canela.frontends.onnx.known import ValuesNeeded
from canela.frontends.onnx.operators.draws import EntropyNeeded
from canela.frontends.onnx.tensors import WeightFiles
from canela.frontends.onnx.translate import require_supported, translate
from canela.graph import builder, ops
from canela.graph.nodes import Graph, Node
from canela.passes.constants import fold_constants
from canela.passes.siblings import merge_sibling_products
from canela.recall import Recalled, recall
from canela.types import sizes
from canela.types.dtypes import UINT64, Array
from canela.types.sizes import Shape, Size, Symbol

_KEPT_VALUES = 64
_FAILURES = WrongGuess, ValueError, IndexError
_Runnable: TypeAlias = pipeline.Program | Recalled
_Compiled = TypeVar("_Compiled", bound=_Runnable)


class Model:
    """Call it with the inputs by keyword. It returns a dict of arrays by output name."""

    inputs: tuple[Declared, ...]
    """Those that a call must give."""
    outputs: tuple[str, ...]
    compilations: int

    def __init__(self, source: str | os.PathLike[str] | onnx.ModelProto, target: str) -> None:
        self._target, self._target_name = pipeline.find_target(target), target
        path = None if isinstance(source, onnx.ModelProto) else Path(source)
        self._name = "the model" if path is None else str(path)
        self._storage = WeightFiles(path)
        with self._naming_the_file():
            proto, initialisers = (source, {}) if path is None else files.read(path, self._storage)
            assert isinstance(proto, onnx.ModelProto)
            described = describe(proto, self._storage, initialisers)
            require_supported(described)
        self._storage.release_pages()
        self._description = fold_batch_norms(described)
        self._declared = {declared.name: declared for declared in described.inputs}
        self.inputs = tuple(
            x for x in described.inputs if x.name not in described.body.initialisers
        )
        self.outputs = described.body.outputs
        self.compilations = 0
        self._required = tuple(declared.name for declared in self.inputs)
        self._by_value: tuple[str, ...] = ()
        self._first_shapes: dict[str, tuple[int, ...]] = {}
        # By the guesses, the optional inputs given and the values of those that carry shapes.
        self._programs: dict[Hashable, list[_Runnable]] = {}
        self._recent: list[_Runnable] = []
        self._may_guess = False  # Whether a run that fails may succeed on other assumptions.
        self._entropy: int | None = None
        self._draws = itertools.count()

    def __call__(self, /, **inputs: Any) -> dict[str, Array]:
        for file in self._storage.in_use:
            file.require_unchanged()
        failure = None
        if self._recent and len(inputs) == len(self._required):
            arguments = [inputs.get(name) for name in self._required]
            if all(type(x) is np.ndarray for x in arguments):
                try:
                    for program in self._recent:
                        if (found := program.entry(*arguments)) is not None:
                            return dict(zip(self.outputs, found, strict=True))
                except _FAILURES as error:
                    failure = error
        if any(map(is_chunked, inputs.values())):
            return self._lazily(inputs)
        results, _ = self._settled(self._checked(inputs), next(self._draws), failure)
        return dict(zip(self.outputs, results, strict=True))

    def _settled(
        self, arrays: Mapping[str, Array], draw: int, failure: Exception | None = None
    ) -> tuple[Sequence[Array], Guesses]:
        """The results, and what their program assumes. `failure` is that of a first try."""
        guesses, fault = Guesses(), None
        while True:
            if failure is not None:
                fault = fault or (None if isinstance(failure, WrongGuess) else failure)
                if not self._may_guess or (following := guesses.after(failure)) is None:
                    raise fault or failure
                guesses = following
            try:
                return self._run(arrays, guesses, draw), guesses
            except _FAILURES as error:
                failure = error

    def _run(self, arrays: Mapping[str, Array], guesses: Guesses, draw: int) -> Sequence[Array]:
        for program in self._candidates(arrays, guesses):
            if (results := program.entry(*arrays.values(), *self._hidden(draw))) is not None:
                return results
        raise VerificationError(f"{self._name}: the program compiled for these inputs refused them")

    def compile(self, /, **inputs: Any) -> pipeline.Program:
        """Compiles for these inputs without running."""
        for file in self._storage.in_use:
            file.require_unchanged()
        with COMPILING:
            return self._compile(self._checked(inputs), Guesses(), pipeline.compile_graph)

    def explain(self, /, profile: Any = False, **inputs: Any) -> Explanation:
        """What fused, what did not and why, by node; with `profile=True`, each kernel's time."""
        if not isinstance(profile, bool):  # The model has an input of that name.
            inputs["profile"], profile = profile, False
        program, arrays = self.compile(**inputs), self._checked(inputs)
        draw = next(self._draws)
        if self._may_guess and (guesses := self._settled(arrays, draw)[1]) != Guesses():
            with COMPILING:
                program = self._compile(arrays, guesses, pipeline.compile_graph)
        labels = {f"input{position}": name for position, name in enumerate(arrays)}
        arguments = [*arrays.values(), *self._hidden(draw)] if profile else None
        return explain(program, Path(self._name).name, arguments, labels)

    @property
    def files(self) -> tuple[Path, ...]:
        """The model's own file and those of its external data."""
        return self._storage.paths

    @property
    def stem(self) -> str:
        return Path(self._name).stem

    def graph(
        self, inputs: Mapping[str, Any], shapes: Mapping[str, Shape], hints: dict[Symbol, int]
    ) -> tuple[Graph, list[str]]:
        """One graph for all inputs of these types and shapes, and the names of its own inputs."""
        for file in self._storage.in_use:
            file.require_unchanged()
        arrays = self._checked(inputs)
        with COMPILING, self._naming_the_file():
            graph = self._optimised(self._translate(arrays, Guesses(), (shapes, hints)))
            for name in filter(arrays.__contains__, self._by_value):
                raise UnsupportedError(
                    f"the values of input {name!r} decide a shape or an axis.",
                    "Make it an initialiser of the model.",
                )
            return graph, [*arrays, *["entropy"] * (self._entropy is not None)]

    def _lazily(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        from canela.frontends.dask.calls import call_model

        def translated(stand_ins: Mapping[str, Any]) -> tuple[Graph, list[Array]]:
            arrays = self._checked(stand_ins)
            graph, _ = self.graph(arrays, {name: x.shape for name, x in arrays.items()}, {})
            return graph, [*arrays.values(), *self._hidden(next(self._draws))]

        results = call_model(translated, inputs, self._target_name)
        return dict(zip(self.outputs, results, strict=True))

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except CanelaError as error:
            within = f": {error.location}" if error.location else ""
            error.location = Location(f"{self._name}{within}")
            raise

    def _checked(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        """The inputs as aligned arrays in C order, in the model's order."""
        takes = f"{self._name} takes {', '.join(map(repr, self._required)) or 'no inputs'}"
        for name in inputs:
            if name not in self._declared:
                raise InputError(f"there is no input {name!r}; {takes}")
        for name in self._required:
            if name not in inputs:
                raise InputError(f"input {name!r} is missing; {takes}")
        return {n: _fitted(x, inputs[n]) for n, x in self._declared.items() if n in inputs}

    def _hidden(self, draw: int) -> list[Array]:
        if self._entropy is None:
            return []
        return [np.array([[self._entropy, draw]], UINT64)]

    def _key(self, arrays: Mapping[str, Array], guesses: Guesses) -> Hashable:
        carried = [(name, arrays[name]) for name in self._by_value if name in arrays]
        return guesses, tuple(arrays), tuple((name, x.shape, x.tobytes()) for name, x in carried)

    def _untried(
        self, arrays: Mapping[str, Array], guesses: Guesses, tried: list[_Runnable]
    ) -> list[_Runnable]:
        kept = self._programs.get(self._key(arrays, guesses), [])
        return [program for program in kept if not any(program is other for other in tried)]

    def _candidates(self, arrays: Mapping[str, Array], guesses: Guesses) -> Iterator[_Runnable]:
        """The programs that may fit and, once all have refused, a new one."""
        tried: list[_Runnable] = []
        while True:
            new = None
            if not (untried := self._untried(arrays, guesses, tried)):
                with COMPILING:
                    # Another thread may have compiled it while this one waited.
                    if not (untried := self._untried(arrays, guesses, tried)):
                        new = self._compile(arrays, guesses, recall)
                        _ = new.entry  # Linking reads the weights that it packs.
                        self._storage.release_pages()
            if new is not None:
                yield new
                return
            yield from untried
            tried += untried

    def _compile(
        self, arrays: Mapping[str, Array], guesses: Guesses, build: Callable[..., _Compiled]
    ) -> _Compiled:
        with self._naming_the_file():
            graph = self._optimised(self._translate(arrays, guesses))
            program = build(graph, self._target)
        self._storage.release_pages()
        self.compilations += 1
        self._first_shapes = {name: x.shape for name, x in arrays.items()} | self._first_shapes
        if len(self._programs) > _KEPT_VALUES:
            del self._programs[next(iter(self._programs))]
        programs = self._programs.setdefault(self._key(arrays, guesses), [])
        programs.append(program)
        plain = not self._by_value and self._entropy is None and guesses == Guesses()
        if plain and tuple(arrays) == self._required:
            self._recent = programs
        return program

    def _optimised(self, graph: Graph) -> Graph:
        graph = fold_constants(complete_angles(graph), self._storage.release_pages)
        return merge_sibling_products(graph, self._storage.release_pages)

    def _translate(
        self,
        arrays: Mapping[str, Array],
        guesses: Guesses,
        chosen: tuple[Mapping[str, Shape], dict[Symbol, int]] | None = None,
    ) -> Graph:
        while True:
            shapes, hints = chosen or self._shapes(arrays)
            with builder.Builder(hints) as graph:
                parameters = {
                    name: ops.parameter(f"input{position}", shapes[name], x.dtype)
                    for position, (name, x) in enumerate(arrays.items())
                }
                values = {n: ops.constant(arrays[n].copy()) for n in self._by_value if n in arrays}
                entropy = (
                    None if self._entropy is None else ops.parameter("entropy", (1, 2), UINT64)
                )
                assumptions = Assumptions(guesses)
                try:
                    outputs = translate(
                        self._description, parameters | values, entropy, assumptions
                    )
                except EntropyNeeded:
                    self._entropy = secrets.randbits(64)
                    self._programs, self._recent = {}, []
                    continue
                except ValuesNeeded as needed:
                    self._by_value += tuple(n for n, x in parameters.items() if x in needed.inputs)
                    continue
                except CanelaError as error:
                    if chosen is not None or not assumptions.asked:
                        raise
                    # The fault is real only if the run finds that the assumptions hold.
                    graph.location = Location(f"{self._name}: {error.location}")
                    ops.check(ops.constant(False), type(error), error.problem.__str__)
                    outputs = [ops.constant(False)] * len(self.outputs)
                finally:
                    self._may_guess |= assumptions.met_data_sizes or assumptions.asked > 0
                if chosen is None:  # Otherwise it runs in chunks, or on another machine.
                    for name, output in zip(self.outputs, outputs, strict=True):
                        _require_room(name, output)
                return graph.finish(outputs)

    def _shapes(self, arrays: Mapping[str, Array]) -> tuple[dict[str, Shape], dict[Symbol, int]]:
        """The first shapes are taken as they are. Once one changes, all the dynamic axes become
        symbolic together, which bounds the number of compilations."""
        changed = any(x.shape != self._first_shapes.get(n, x.shape) for n, x in arrays.items())
        symbols: dict[tuple[Hashable, int], Symbol] = {}

        def size_of(name: str, axis: int, size: int) -> Size:
            shape = self._declared[name].shape
            label = None if shape is None else shape[axis]
            if not changed or size < 2 or isinstance(label, int) or name in self._by_value:
                return size
            key = (label or (name, axis), size)
            return symbols.setdefault(key, sizes.symbol(f"n{len(symbols)}", 2))

        shapes = {
            name: tuple(size_of(name, axis, size) for axis, size in enumerate(x.shape))
            for name, x in arrays.items()
        }
        return shapes, {symbol: size for (_, size), symbol in symbols.items()}


def _fitted(declared: Declared, value: Any) -> Array:
    what, dtype = f"input {declared.name!r}", declared.dtype
    # The first test spares plain arrays the import of np.ma.
    if type(value) is not np.ndarray and isinstance(value, np.ma.MaskedArray):
        raise InputError(f"{what} is a masked array, whose mask would be lost; use .filled()")
    try:
        array = np.asarray(value)
        if type(value) in (list, tuple, bool, int, float):
            untyped = array.size == 0 or array.dtype.kind == "i" or array.dtype.kind == dtype.kind
            array = np.asarray(value, dtype) if untyped and dtype.kind != "b" else array
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"{what} is not an array of {dtype}: {error}") from None
    if array.dtype != dtype and array.dtype.newbyteorder() != dtype:
        raise InputError(f"{what} is {array.dtype}, but the model takes {dtype}")
    if declared.shape is not None:
        wanted = list(declared.shape)
        if array.ndim != len(wanted):
            raise InputError(
                f"{what} has rank {array.ndim}, but the model takes rank {len(wanted)}: {wanted}"
            )
        if any(isinstance(n, int) and n != m for n, m in zip(wanted, array.shape, strict=True)):
            raise InputError(f"{what} has shape {list(array.shape)}, but the model takes {wanted}")
    return np.require(array, dtype, ["C", "A"])


def _require_room(name: str, output: Node) -> None:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if (builder.hint(output.size) or 0) * output.dtype.itemsize > memory:
        shape = ops.show_shape(output.shape)
        raise LimitError(f"output {name!r} of shape {shape} is larger than this machine's memory")
