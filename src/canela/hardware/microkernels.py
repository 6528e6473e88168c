"""The instructions that multiply narrow types, and which of them serves a product on a machine.

Each takes two words of 32 bits in every lane, multiplies their fields pair by pair, and adds the
products to the lane's total. The integer ones are exact, and wrap only as an int32 sum does.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from canela.hardware.machine import Machine
from canela.types.dtypes import BFLOAT16, FLOAT32, INT8, INT16, INT32, UINT8, DType

WORD_BYTES = 4


@dataclass(frozen=True, slots=True)
class Microkernel:
    instruction: str | None
    """None is the portable form, which takes the fields apart."""
    feature: str | None
    left: DType
    right: DType
    total: DType
    most_bits: int = 32
    """With more than this in use in a field on the right, the instruction could saturate."""

    @property
    def terms(self) -> int:
        """The products that it adds in each lane."""
        return WORD_BYTES // self.left.itemsize

    def __str__(self) -> str:
        right = f"uint{self.most_bits}" if self.most_bits < 8 else self.right
        return f"{self.left} x {right} ({self.instruction or 'portable'})"


MICROKERNELS = (
    Microkernel("vpdpbusd", "avx512vnni", UINT8, INT8, INT32),
    Microkernel("vpdpbusd", "avx512vnni", INT8, UINT8, INT32),
    Microkernel("vpdpbusd", "avxvnni", UINT8, INT8, INT32),
    Microkernel("vpdpbusd", "avxvnni", INT8, UINT8, INT32),
    Microkernel("sdot", "dotprod", INT8, INT8, INT32),
    Microkernel("pmaddubsw", "avx2", INT8, UINT8, INT32, most_bits=7),
    Microkernel("pmaddwd", "sse2", INT16, INT16, INT32),
    Microkernel(None, None, INT16, INT16, INT32),
    Microkernel("vdpbf16ps", "avx512bf16", BFLOAT16, BFLOAT16, FLOAT32),
    Microkernel(None, None, FLOAT32, FLOAT32, FLOAT32),
)
"""The best come first."""


def available(machine: Machine) -> Iterator[Microkernel]:
    return (k for k in MICROKERNELS if k.feature is None or k.feature in machine.features)


def for_integers(machine: Machine, bits: int = 8, signed_left: bool = False) -> Microkernel:
    """For bytes on the left, and so many bits on the right."""
    return next(
        kernel
        for kernel in available(machine)
        if kernel.total == INT32 and bits <= kernel.most_bits
        if kernel.left.kind == "i" or not signed_left
    )


def for_floats(machine: Machine, dtype: DType) -> Microkernel | None:
    return next((kernel for kernel in available(machine) if kernel.left == dtype), None)
