"""Batched fsync. On many disks one sync takes longer than upscaling an icon."""

import contextlib
import time
from collections.abc import Callable
from typing import NamedTuple, Self

from sparseup.errors import OutputError
from sparseup.runtime.thread_pool import Task, try_start_thread

_SLOW_SYNC_SECONDS = 0.001
"""After a slower sync, the remaining files are synced concurrently, so that they share a journal commit."""


class _PendingFile(NamedTuple):
    path: str
    sync: Callable[[], None]
    commit: Callable[[], None]
    stack: contextlib.ExitStack


class Syncer:
    """One thread's complete files that await sync and rename. Uncommitted ones are removed on exit."""

    def __init__(self) -> None:
        self._pending: list[_PendingFile] = []

    def add(
        self, path: str, sync: Callable[[], None], commit: Callable[[], None], stack: contextlib.ExitStack
    ) -> None:
        """Take ownership of the `stack` that keeps the temporary file of `path` open."""
        self._pending.append(_PendingFile(path, sync, commit, stack.pop_all()))

    def commit_all(self) -> set[str]:
        """Sync and rename each file. Return the paths of those that failed."""
        failed, is_slow = set(), False
        while self._pending:
            file, start = self._pending.pop(0), time.perf_counter()
            try:
                with file.stack:
                    file.sync()
                    if not is_slow and (is_slow := time.perf_counter() - start > _SLOW_SYNC_SECONDS):
                        self._pending = [
                            other._replace(sync=_start_sync(other.sync)) for other in self._pending
                        ]
                    file.commit()
            except (OSError, OutputError):
                failed.add(file.path)
        return failed

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for file in self._pending:
            with contextlib.suppress(OSError), file.stack:
                raise InterruptedError


def _start_sync(sync: Callable[[], None]) -> Callable[[], None]:
    """Run `sync` on a new thread, and return a function that waits for it. Return `sync` if no thread can start."""
    task = Task(sync)
    if not (thread := try_start_thread(task.run)):
        return sync

    def wait_for_sync() -> None:
        thread.join()
        task.get_result()

    return wait_for_sync
