"""How many threads a host without Python should use. It follows the rule of `../processors.py`."""

from typing import Annotated

from canela.targets.cpu.runtime.native.language import address, int32, libc, size_of, stack, view
from canela.types.abi import Int8, Pointer, Struct, Width

MOST_THREADS = 1024
TEXT_BYTES = 4096
_SLASH = ord("/")


class Text(Struct):
    contents: Annotated[int, Width(TEXT_BYTES)]


class Word(Struct):
    value: int


def number_in(root: int, tree: int, group: int, name: int, position: int) -> int:
    """The first or second number in one of a cgroup's files, or 0."""
    text = stack(Text)
    libc.snprintf(text, TEXT_BYTES, b"%s/sys/fs/cgroup%s%s/%s", root, tree, group, name)
    file = libc.fopen(text, b"re")
    if not file:
        return 0
    found = libc.fgets(text, TEXT_BYTES, file)
    libc.fclose(file)
    if not found:
        return 0
    rest = stack(Word)
    first = libc.strtoll(text, rest, 10)
    return libc.strtoll(rest.value, 0, 10) if position else first


def whole_processors(quota: int, period: int) -> int:
    if quota <= 0 or period <= 0:
        return MOST_THREADS
    return (quota - 1) // period + 1


def quota_of(root: int, group: int) -> int:
    unified = whole_processors(
        number_in(root, address(b""), group, address(b"cpu.max"), 0),
        number_in(root, address(b""), group, address(b"cpu.max"), 1),
    )
    legacy = whole_processors(
        number_in(root, address(b"/cpu"), group, address(b"cpu.cfs_quota_us"), 0),
        number_in(root, address(b"/cpu"), group, address(b"cpu.cfs_period_us"), 0),
    )
    return min(unified, legacy)


def governs_processors(line: Text) -> int:
    """Whether a line of /proc/self/cgroup is of the unified tree or of the `cpu` controller."""
    alone = libc.strstr(line, b"::/") | libc.strstr(line, b":cpu:")
    return alone | libc.strstr(line, b":cpu,") | libc.strstr(line, b",cpu:")


def cgroup_processors(root: int) -> int:
    """The least quota of this process's cgroup and its ancestors, rounded up."""
    least = quota_of(root, address(b""))
    line = stack(Text)
    libc.snprintf(line, TEXT_BYTES, b"%s/proc/self/cgroup", root)
    file = libc.fopen(line, b"re")
    if not file:
        return least
    while libc.fgets(line, TEXT_BYTES, file):
        group = libc.strchr(line, _SLASH)
        if group and governs_processors(line):
            end = group + libc.strcspn(group, b"\n")
            while end > group:
                view(Pointer[Int8], end)[0] = 0
                least = min(least, quota_of(root, group))
                end = libc.strrchr(group, _SLASH)
    libc.fclose(file)
    return least


def allowed_processors() -> int:
    mask = stack(Text)
    if int32(libc.sched_getaffinity(0, size_of(Text), mask)):
        return 1
    count = 0
    for bit in range(8 * TEXT_BYTES):
        count += view(Pointer[int], mask)[bit >> 6] >> (bit & 63) & 1
    return count


def default_threads() -> int:
    """A setting that is not a number in range is ignored: there is nobody to tell."""
    setting = libc.getenv(b"CANELA_NUM_THREADS")
    if setting:
        rest = stack(Word)
        count = libc.strtoll(setting, rest, 10)
        if count >= 1 and count <= MOST_THREADS and not view(Pointer[Int8], rest.value)[0]:
            return count
    return min(allowed_processors(), cgroup_processors(address(b"")))
