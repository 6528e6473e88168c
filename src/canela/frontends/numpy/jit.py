"""`canela.jit`: keeps a function's specialisations, and finds or compiles the one for each call."""

import os
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial, reduce, update_wrapper, wraps
from types import FunctionType
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar, overload

from canela.errors import TracingError, UnsupportedError
from canela.frontends.chunked import ChunkedArrayError
from canela.frontends.numpy import registry, resident
from canela.frontends.numpy.capture import specialising
from canela.frontends.numpy.capture.calls import Transparent, recorded
from canela.frontends.numpy.capture.history import History
from canela.frontends.numpy.capture.kinds import ABSENT, name_of
from canela.frontends.numpy.context import active, locate
from canela.runtime.pipeline import Program, compile_graph

if TYPE_CHECKING:
    from canela.runtime.explanation import Explanation

__all__ = ["Jitted", "eager", "jit", "recorded"]

MOST_SPECIALISATIONS = 64
_ATTEMPTS = 3
_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")
_compiling = threading.RLock()


def _reset_after_fork() -> None:
    # The thread that held the lock does not exist in the child.
    global _compiling
    _compiling = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)


@dataclass(frozen=True, slots=True, eq=False)
class _Specialisation:
    program: Program
    first: Callable[..., Any]
    """Runs the call if it fits, and otherwise looks further."""
    probe: Callable[..., Any]
    """Runs the call if it fits, and otherwise returns ABSENT."""


class Jitted(Transparent, Generic[_Parameters, _Result]):
    """A function that is compiled for the arguments and outside state that each call meets."""

    # With __call__ as a slot, a call goes straight to the dispatcher that fitted last.
    __slots__ = ("__call__",)
    __call__: Callable[_Parameters, _Result]

    def __init__(self, function: Callable[_Parameters, _Result], target: str = "cpu") -> None:
        if isinstance(function, Jitted):
            function = function.function
        update_wrapper(self, function, updated=("__dict__",) * isinstance(function, FunctionType))
        self.function, self.target = function, target
        self.compilations = 0
        """How many times the function has been traced and compiled."""
        self._history = History()
        self._specialisations: tuple[_Specialisation, ...] = ()
        self.__call__ = lambda *args, **kwargs: self._miss(args, kwargs)

    def compile(self, /, *args: Any, **kwargs: Any) -> Program:
        """The program for these arguments. Nothing is run, and nothing outside is changed."""
        if self._is_on_device(args, kwargs):
            return resident.inspect(self._mirrored.compile, args, kwargs)
        with _compiling:
            return self._keep(self._capture(args, kwargs)).program

    def explain(self, /, *args: Any, profile: bool = False, **kwargs: Any) -> "Explanation":
        """What fused, what did not and why, by source line; with `profile`, each kernel's time.

        Nothing outside is changed: a profile runs on copies of the arrays that would be written.
        """
        from canela.runtime.explanation import explain

        if self._is_on_device(args, kwargs):
            return resident.inspect(partial(self._mirrored.explain, profile=profile), args, kwargs)
        with _compiling:
            captured = self._capture(args, kwargs)
            program = self._keep(captured).program
        arguments = specialising.entry_arguments(captured, args, kwargs) if profile else None
        return explain(program, name_of(self.function), arguments)

    def _capture(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> specialising.Capture:
        captured = specialising.capture(self.function, args, kwargs, self._history)
        if captured.error is not None:
            raise specialising.without_hooks(captured.error)
        return captured

    def _miss(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if active() is not None:
            return recorded(self.function)(*args, **kwargs)
        if self._is_on_device(args, kwargs):
            return resident.call(self._mirrored, args, kwargs)
        compiled = 0
        while True:
            known = self._specialisations
            for specialisation in known:
                if (result := specialisation.probe(*args, **kwargs)) is not ABSENT:
                    self._prefer(specialisation, known)
                    return result
            if compiled == _ATTEMPTS:
                raise TracingError(
                    f"What `{name_of(self.function)}` reads keeps changing while it is compiled.",
                    "Pass the values that another thread is changing as arguments.",
                )
            try:
                with _compiling:
                    # Another thread may have compiled it while this one waited.
                    if set(self._specialisations) <= set(known):
                        self._compile_for_call(args, kwargs)
                        compiled += 1
            except ChunkedArrayError:
                break
        from canela.frontends.dask.calls import call_function

        return call_function(self.function, args, kwargs, self.target)

    def _is_on_device(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        return str(self.target).startswith("cuda") and resident.has_device_arrays(args, kwargs)

    @cached_property
    def _mirrored(self) -> "_Mirrored":
        return _Mirrored(self.function, self.target)

    def _prefer(self, chosen: _Specialisation, known: tuple[_Specialisation, ...]) -> None:
        self.__call__ = chosen.first
        # Only the older half needs moving up to be safe from eviction.
        if chosen in known[MOST_SPECIALISATIONS // 2 :] and _compiling.acquire(blocking=False):
            others = (each for each in self._specialisations if each is not chosen)
            self._specialisations = (chosen, *others)[:MOST_SPECIALISATIONS]
            _compiling.release()

    def _compile_for_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        captured = specialising.capture(self.function, args, kwargs, self._history)
        if captured.error is None:
            self._keep(captured)
            return
        if captured.boundary is not None:
            # As in NumPy, what the function did before its error has happened.
            self._link(captured).probe(*args, **kwargs)
        raise specialising.without_hooks(captured.error)

    def _link(self, captured: specialising.Capture) -> _Specialisation:
        assert captured.boundary is not None
        program = compile_graph(captured.boundary.graph, self.target)
        call = captured.boundary.bind(program.entry)
        dispatchers = captured.script.link(call, captured.inputs, self._miss, lambda *_: ABSENT)
        return _Specialisation(program, *dispatchers)

    def _keep(self, captured: specialising.Capture) -> _Specialisation:
        specialisation = self._link(captured)
        self._specialisations = (specialisation, *self._specialisations)[:MOST_SPECIALISATIONS]
        self.compilations += 1
        return specialisation

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None or not isinstance(self.function, FunctionType):
            return self
        return _Method(self, instance)

    def __repr__(self) -> str:
        return f"<jitted {name_of(self.function)}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        name, module = getattr(self, "__qualname__", ""), sys.modules.get(self.__module__)
        found: Any = reduce(lambda owner, part: getattr(owner, part, None), name.split("."), module)
        if found is not self:
            return Jitted, (self.function, self.target)
        return name if self.__module__ != "__main__" else (Jitted, (self._twin, self.target))

    @cached_property
    def _twin(self) -> Any:
        """The function under a name that leads to it, as its own now leads to this object.

        So pickle can refer to a function of the main script, while cloudpickle sends its code.
        """
        function: Any = self.function
        twin = FunctionType(
            function.__code__,
            function.__globals__,
            None,
            function.__defaults__,
            function.__closure__,
        )
        update_wrapper(twin, function)
        del twin.__wrapped__  # type: ignore[attr-defined]
        twin.__kwdefaults__ = function.__kwdefaults__
        twin.__qualname__ += "._twin"
        return twin


class _Mirrored(Jitted[..., Any]):
    """The specialisations of a function for the mirrors of device arrays."""

    def _is_on_device(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        return False

    def _link(self, captured: specialising.Capture) -> _Specialisation:
        if captured.script.has_effects:
            raise UnsupportedError(
                f"`{name_of(self.function)}` is given device arrays, and changes Python state "
                "outside itself.",
                "Return the new values, or write them into arrays that are arguments.",
            )
        return super()._link(captured)


class _Method(partial[Any]):
    """A jitted function bound to an instance."""

    func: Jitted[..., Any]

    def compile(self, /, *args: Any, **kwargs: Any) -> Program:
        return self.func.compile(*self.args, *args, **kwargs)

    def explain(self, /, *args: Any, **kwargs: Any) -> "Explanation":
        return self.func.explain(*self.args, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return self.args[0] if name == "__self__" else getattr(self.func, name)


@overload
def jit(
    function: Callable[_Parameters, _Result], *, target: str = "cpu"
) -> Jitted[_Parameters, _Result]: ...
@overload
def jit(
    *, target: str = "cpu"
) -> Callable[[Callable[_Parameters, _Result]], Jitted[_Parameters, _Result]]: ...
def jit(function: Any = ABSENT, *, target: str = "cpu") -> Any:
    """Compiles a NumPy function. Use it as `@jit`, `@jit(target=...)` or `jit(function)`."""
    if function is ABSENT:
        return partial(jit, target=target)
    if isinstance(function, staticmethod | classmethod):
        return type(function)(jit(function.__func__, target=target))
    if not callable(function):
        cure = (
            f" For a target, write jit(target={function!r})." if isinstance(function, str) else ""
        )
        raise TypeError(f"canela.jit needs a callable, not a {type(function).__name__}.{cure}")
    registry.load()  # Now, while the user's module loads, rather than in the first call.
    return Jitted(function, target)


def eager(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Lets one of Canela's array functions be called outside a trace too, by compiling itself."""
    jitted = Jitted(function)

    @wraps(function)
    def run(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        if active() is None:
            return jitted(*args, **kwargs)
        locate()
        return function(*args, **kwargs)

    return run
