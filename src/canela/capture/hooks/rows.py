"""Stands for some records of a structured array, until one of their fields is taken."""

from dataclasses import dataclass
from typing import Any, NoReturn

from canela.arrays.values.context import unsupported


def refuse_records(*_: Any, **__: Any) -> NoReturn:
    raise unsupported(
        "this uses whole records of a structured array, of which only fields are compiled.",
        'Work on its fields, as in a["x"].',
    )


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Rows:
    """`whole[key]`, of which only a field can be taken."""

    whole: Any
    key: Any
    copies: dict[str, Any] | None
    """Each field as it was, if the key makes a copy."""

    __eq__ = __ne__ = __bool__ = __repr__ = __array__ = __len__ = __iter__ = refuse_records
    __hash__ = object.__hash__

    @property
    def held(self) -> tuple[Any, ...]:
        return self.whole, self.key, *(self.copies or {}).values()
