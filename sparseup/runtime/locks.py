"""Inter-process file locks, released when the file is closed or the owning process dies."""

import contextlib
import sys
from collections.abc import Iterator

if sys.platform == "win32":
    import msvcrt
    import os
    import time

    _LOCK_OFFSET = 2**31 - 2
    """Windows locks are mandatory, so the locked byte lies past any content."""

    @contextlib.contextmanager
    def lock_file(descriptor: int, shared: bool = False) -> Iterator[None]:
        """Block until the lock is acquired. msvcrt has only exclusive locks. The file position is not preserved."""

        def set_lock(mode: int) -> None:
            os.lseek(descriptor, _LOCK_OFFSET, os.SEEK_SET)
            msvcrt.locking(descriptor, mode, 1)

        for _ in range(5000):  # Poll, because LK_LOCK retries only once a second.
            try:
                set_lock(msvcrt.LK_NBLCK)
                break
            except PermissionError:
                time.sleep(0.002)
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                set_lock(msvcrt.LK_UNLCK)

    def try_lock(descriptor: int) -> bool:
        """Always succeed: Windows already prevents the removal of an open file."""
        return True

else:
    import fcntl

    @contextlib.contextmanager
    def lock_file(descriptor: int, shared: bool = False) -> Iterator[None]:
        """Block until the lock is acquired: a `shared` one for reading, or an exclusive one."""
        with contextlib.suppress(OSError):  # Some network file systems do not support locks.
            fcntl.flock(descriptor, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_UN)

    def try_lock(descriptor: int) -> bool:
        """Lock the file until it is closed, without blocking. Return False if it is already locked."""
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return not isinstance(error, BlockingIOError)
        return True
