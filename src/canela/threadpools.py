"""Lets `threadpoolctl` read and limit Canela's threads, as it does those of BLAS and OpenMP."""

from collections.abc import Callable

import threadpoolctl

from canela.version import __version__


def register_with_threadpoolctl(get: Callable[[], int], set_to: Callable[[int], None]) -> None:
    class Controller(threadpoolctl.LibController):  # type: ignore[misc]
        user_api = internal_api = "canela"
        # It looks for a loaded library. Ours is no file, and takes its threads from the C library.
        filename_prefixes = ("libc.so", "libc-2.", "ld-musl", "libsystem_c.", "ucrtbase")

        def get_num_threads(self) -> int:
            return get()

        def set_num_threads(self, count: int) -> None:
            set_to(max(count, 1))

        def get_version(self) -> str:
            return __version__

    threadpoolctl.register(Controller)
