"""The library's `progress` callback."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from sparseup.errors import OptionError
from sparseup.runtime.thread_pool import PoolClosed

ProgressCallback = Callable[[float], object]


@dataclass(frozen=True, kw_only=True)
class ProgressKeyword:
    """Declares the keyword for type checkers. It is not a setting, since settings are sent to other processes."""

    progress: ProgressCallback | None = None


@contextlib.contextmanager
def track_progress(callback: ProgressCallback | None, total: float = 1) -> Iterator[Callable[[float], None]]:
    """Yield a thread-safe function that adds to the completed part of `total`.

    `callback` receives increasing fractions, one call at a time, and exactly 1.0 only when the block succeeds. An
    exception from it cancels the work, and is raised again from the block.
    """
    if callback is None:
        yield lambda amount: None
        return
    if not callable(callback):
        raise OptionError(f"progress takes a function of one fraction, not {callback!r:.40}.")
    lock, completed, reported = threading.Lock(), 0.0, 0.0
    errors: list[Exception] = []

    def advance(amount: float) -> None:
        nonlocal completed, reported
        with lock:
            completed += amount / total
            if not errors and reported < completed < 1 - 1e-9:
                try:
                    callback(reported := completed)
                except Exception as error:
                    errors.append(error)
        if errors:
            raise PoolClosed  # Unlike an Exception, it is not reported as the failure of one file.

    try:
        yield advance
    except PoolClosed:
        if not errors:
            raise
    if errors:
        raise errors[0]
    callback(1.0)
