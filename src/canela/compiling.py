"""The lock under which Canela loads its parts, traces and compiles.

A child that is forked in the middle of that would find modules half imported, and locks held for
ever by a thread that it lacks. So `fork` waits for this lock.
"""

import os
import threading
from typing import Any

COMPILING = threading.RLock()


def _hold_across_fork(lock: Any) -> None:
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )


def let_fork_wait_for(inner: Any) -> None:
    """For a lock taken under `COMPILING`. The last handler to be registered runs first."""
    _hold_across_fork(inner)
    _hold_across_fork(COMPILING)


_hold_across_fork(COMPILING)
