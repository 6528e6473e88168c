"""The vocabulary of native code, beyond `Struct` and `Pointer`.

A native function is annotated Python with assignments, `if`, `while`, `for` over `range`, `match`
on constants, and calls. An `int` is 64 bits and wraps; `//` and `%` truncate, as in C; `min`, `max`
and conditional expressions evaluate both operands. A variable keeps the type of its first value.
A global name stands for a constant, a `static`, a type or a function, and bytes for a C string.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from canela.types.abi import Pointer

_Type = TypeVar("_Type")


@dataclass(frozen=True, eq=False)
class Static:
    element: Any
    count: int


def static(element: type[_Type], count: int = 1) -> Pointer[_Type]:
    """Global memory that starts as zeros."""
    return cast(Pointer[_Type], Static(element, count))


class Library:
    """Each attribute is the C function of that name, over 64-bit integers and pointers."""

    def __getattr__(self, name: str) -> Callable[..., int]:
        raise AttributeError(f"only native code calls {name}")


libc = Library()


def _untranslated() -> Exception:
    return NotImplementedError("native code is translated, and never run as Python")


def view(kind: type[_Type], pointer: object) -> _Type:
    """The struct or `Pointer` at an address."""
    raise _untranslated()


def address(pointer: object) -> int:
    """A struct, `Pointer`, string or function as an integer."""
    raise _untranslated()


def address_of(place: int) -> int:
    """Where a field or element lies."""
    raise _untranslated()


def stack(element: type[_Type]) -> _Type:
    """An uninitialised struct that lasts until the function returns."""
    raise _untranslated()


def size_of(element: type) -> int:
    raise _untranslated()


def int32(value: int) -> int:
    """The result of a C function that returns only 32 bits."""
    raise _untranslated()


def call(function: int, *arguments: object) -> int:
    """Calls the C function at an address."""
    raise _untranslated()


def saturating_add(a: int, b: int) -> int:
    raise _untranslated()


def saturating_multiply(a: int, b: int) -> int:
    raise _untranslated()


def pause() -> None:
    """Tells the processor that this is a spin loop."""
    raise _untranslated()


def atomic_load(place: int) -> int:
    """Like all the atomic operations, sequentially consistent, on a 64-bit field or element."""
    raise _untranslated()


def atomic_store(place: int, value: int) -> None:
    raise _untranslated()


def atomic_add(place: int, value: int) -> int:
    """Returns what was there before."""
    raise _untranslated()


def compare_and_swap(place: int, expected: int, value: int) -> bool:
    raise _untranslated()
