"""The driver's instruction set. A table is a sequence of these, in 64-bit words.

An operand names a register unless it is described otherwise; constants are registers too. A block
takes two: its address, and the same again if the run owns the memory.
"""

from enum import IntEnum


class Op(IntEnum):
    """An instruction is its code, its length in words, and the operands listed here."""

    RETURN = 0
    MULTIPLY_ADD = 1
    """result, a, b, c. Saturates, so that a size which overflows cannot be allocated."""
    DIVIDE = 2
    """result, dividend, divisor."""
    MINIMUM = 3
    MAXIMUM = 4
    """result, a, b."""
    BIND = 5
    """The fields of `Binding`."""
    GUARD = 6
    """a, b, message or null. The values do not fit unless a >= b."""
    SEPARATE = 7
    """No operands. The values do not fit if one that is written overlaps another."""
    LAUNCH = 8
    """kernel, units, work, scratch bytes, then the arguments, each as two registers to add."""
    CALL = 9
    """function, result (the status, then whether it is 0), count, unused, then arguments."""
    REQUIRE = 10
    """condition, the check's number itself, 1 for a warning, unused, then arguments."""
    READ = 11
    """result, block, offset, the bytes themselves (1 or 8)."""
    JUMP = 12
    """condition, the distance in words. Jumps if the condition is 0."""
    SWAP = 13
    """block, block."""
    ALLOCATE = 14
    """block, bytes. Keeps what the block holds, if that is borrowed or large enough."""
    RELEASE = 15
    """block."""
    OUTPUT = 16
    """block, the value's position itself, then the sizes. Hands an owned block to the caller."""
    SERIAL = 17
    """kernel, three unused, then the arguments. The kernel gets the run and `serve` after those."""
    HOST = 18
    """function, closure, count, unused, then arguments. As CALL, but the function also gets the
    context and the closure, and returns the run's status."""


class Request(IntEnum):
    """What a serial kernel asks of the driver, with the words listed here. It gets a status."""

    POLL = 0
    """None. It has done enough work for the host to hear of it."""
    RESERVE = 1
    """The address of a block, the bytes."""
    RENEW = 2
    """Likewise, but borrowed memory is not kept."""
    LAUNCH = 3
    """kernel, units, work, scratch bytes, then the arguments."""
    WARN = 4
    FAIL = 5
    """The check's number, the count of details, then those."""
    SPREAD = 6
    """The fields of `Passes`, then the arguments. The answer may be `DECLINED`."""


DECLINED = -1
"""The kernel is to run the passes itself."""
ABANDONED = -2
"""The status of passes that have met a failure which is not theirs to report."""
FUEL = 1 << 19
"""A serial kernel's operations between polls: under 60 ms if each were to miss the caches."""
MOST_PRIVATE_BLOCKS = 16


ARGUMENTS_START = 6
"""The word of an instruction at which its arguments start."""


class Role(IntEnum):
    READ = 0
    WRITTEN = 1
    OUTPUT = 2
    """Written too; the run allocates it if its data are null."""
    LATE_OUTPUT = 3
    """Its size is found during the run, so its data must be null."""


ZERO = 0
DISCARD = 1
ARGUMENTS = 2
"""Holds the address at which arguments are gathered."""
SCRATCH = 3
REGISTERS = 5
"""Holds the address of the first register."""
THREADS = 6
"""The most threads that this program may use, or 0 if it has no limit of its own."""
FIXED_REGISTERS = 7
