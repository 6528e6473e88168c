"""How many threads this process should use."""

import math
import os
from pathlib import Path, PurePosixPath

from canela.errors import CanelaError
from canela.targets.cpu.runtime.core.processors import MOST_THREADS

SETTING = "CANELA_NUM_THREADS"


def default_threads() -> int:
    """The setting or, without it, the processors that affinity and the cgroup's quota allow."""
    text = os.environ.get(SETTING, "").strip()
    if text:
        if not (text.isdecimal() and len(text) < 10 and 1 <= int(text) <= MOST_THREADS):
            raise CanelaError(
                f"{SETTING} is {text!r}.",
                f"Set it to a whole number from 1 to {MOST_THREADS}, or unset it to use all cores.",
            )
        return int(text)
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(allowed or 1, cgroup_quota(), MOST_THREADS))


def cgroup_quota(root: Path = Path("/")) -> float:
    """The least quota, in processors, of this process's cgroup and its ancestors."""
    groups = {PurePosixPath("/")}
    for line in _read(root / "proc/self/cgroup").splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if path.startswith("/") and (not controllers or "cpu" in controllers.split(",")):
            groups |= {PurePosixPath(path), *PurePosixPath(path).parents}
    quotas = [math.inf]
    for group in groups:
        unified, legacy = (root / f"sys/fs/cgroup{tree}{group}" for tree in ("", "/cpu"))
        for files in (
            [unified / "cpu.max"],
            [legacy / "cpu.cfs_quota_us", legacy / "cpu.cfs_period_us"],
        ):
            words = [word for file in files for word in _read(file).split()]
            if len(words) == 2 and all(word.isdecimal() and int(word) for word in words):
                quotas.append(int(words[0]) / int(words[1]))
    return min(quotas)


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
