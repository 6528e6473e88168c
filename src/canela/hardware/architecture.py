"""What the schedules need to know of a kind of device. Every number is a power of two."""

from dataclasses import dataclass

from canela.types.dtypes import DType


@dataclass(frozen=True)
class Architecture:
    block: int
    """The most threads in a block."""
    least_block: int
    """The fewest that keep the device busy."""
    warp: int
    """The threads that likely run in step. It affects only speed."""
    access_bytes: int
    """What a thread should take of an array at once; 1 where the device vectorises by itself."""
    enough_threads: int
    """With fewer than this in a launch, each should be given less to do."""
    packet: int
    slots: int
    column_slots: int
    """These three fix the order of a float sum, as `summation` describes."""

    def lanes(self, dtype: DType) -> int:
        """The neighbouring elements that a thread takes in a pointwise kernel."""
        return min(max(self.access_bytes // dtype.itemsize, 1), 16)


GPU = Architecture(
    block=256,
    least_block=128,
    warp=32,
    access_bytes=16,
    enough_threads=1 << 15,
    packet=4,
    slots=256,
    column_slots=32,
)

CPU = Architecture(
    block=1024,
    least_block=16,
    warp=16,
    access_bytes=1,
    enough_threads=64,
    packet=1,
    slots=16,
    column_slots=1,
)
"""A processor that runs the threads of a block as the lanes of its vectors."""
