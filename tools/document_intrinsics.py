"""Writes docs/intrinsics.md from the catalogue.

python tools/document_intrinsics.py
"""

from pathlib import Path

import numpy as np

from canela.catalogue import CATALOGUE
from canela.types import dtypes

TARGET = Path(__file__).parents[1] / "docs/intrinsics.md"

INTRODUCTION = """\
<!-- Written by tools/document_intrinsics.py from src/canela/catalogue; do not edit. -->

# Scalar functions

Each function is written once, in Canela's IR, as vector code with no call into a math library.
Those under `np.` have NumPy's meaning and promotion. Those under `canela.intrinsics.` have no NumPy
name, and the rest are the parts from which other functions are built.

- `T` is any of the listed types. Floats are float16, bfloat16, float32 and float64; integers are
  the eight of 8 to 64 bits. The half types compute in float32 and round back.
- An error bound is for floats, and holds over the whole domain, subnormals included. NaN,
  infinities and signed zeros are NumPy's. "Exact" is bit for bit, except for the payload of a NaN
  and for which zero a minimum or maximum returns.
- Integers wrap. Division and remainder by 0 give 0. A shift by a negative count, or by the width or
  more, gives 0, or -1 for a negative value under `right_shift`.
- A cast equals `astype`. A float becomes an integer [as on x86-64](numerics.md).
- A few inputs take a slower scalar path: `sin`, `cos` and `tan` past 2^17 (float32) or 2^40
  (float64), float remainders whose quotient is past 2^23 or 2^52, and integer exponents past 63.
  `gcd` and `lcm` are always scalar, and so is a float64 `fma` on a CPU with only SSE2.

| function | prototype | T | error | derivative | notes |
| --- | --- | --- | --- | --- | --- |
"""

INTERNAL = {"frexp_mantissa", "frexp_exponent", "multiply_high"}
GROUPS = {"all": dtypes.ALL, "floats": dtypes.FLOATS, "integers": dtypes.INTEGERS}


def public_name(name):
    if name in INTERNAL:
        return name
    return f"np.{name}" if hasattr(np, name) else f"canela.intrinsics.{name}"


def type_list(types):
    names = []
    for group, members in GROUPS.items():
        if set(members) <= set(types):
            names.append(group)
            types = [dtype for dtype in types if dtype not in members]
    return ", ".join([*names, *map(str, types)])


def row(entry):
    columns = list(zip(*((*p.arguments, p.result) for p in entry.prototypes), strict=True))
    varying = max(columns, key=lambda column: len(set(column)))
    *arguments, result = ("T" if column == varying else str(column[0]) for column in columns)
    own = entry.expansion.__module__.startswith("canela.catalogue")
    cells = [
        f"`{public_name(entry.name)}`",
        f"`({', '.join(arguments)}) -> {result}`",
        type_list(varying),
        f"{entry.ulps} ULP" if entry.ulps else "exact",
        "yes" if entry.derivative else "",
        entry.expansion.__doc__ or "" if own else "",
    ]
    return f"| {' | '.join(cells)} |\n"


def generate():
    return INTRODUCTION + "".join(row(CATALOGUE[name]) for name in sorted(CATALOGUE))


if __name__ == "__main__":
    TARGET.write_text(generate(), encoding="utf-8")
