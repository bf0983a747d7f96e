"""Atomic file writes: write a temporary file, sync it, then rename it to the target."""

import contextlib
import errno
import os
import stat
import sys
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, BinaryIO, cast

from sparseup.errors import OutputError, wrap_os_errors
from sparseup.runtime import locks, permissions
from sparseup.runtime.paths import WINDOWS, InputFiles, is_reserved

if TYPE_CHECKING:
    from sparseup.runtime.syncer import Syncer

SPOOL_MEMORY_BYTES = 1 << 26
"""Bytes that a spool file buffers in memory before it moves to disk."""
_TEMP_PREFIX, _TEMP_SUFFIX = ".sparseup-", ".partial"
_UNSUPPORTED_ERRNOS = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.ENOTTY)
"""The file system lacks the requested type of sync."""
_pending_writes: dict[str, BinaryIO | None] = {}
_aborted = False


class ExistsError(OutputError):
    """The target is a regular file, which `overwrite` would replace."""


@contextlib.contextmanager
def atomic_write(
    path: str | os.PathLike[str],
    *,
    overwrite: bool = True,
    source_stat: os.stat_result | None = None,
    before_rename: Callable[[BinaryIO], None] | None = None,
    syncer: "Syncer | None" = None,
    owner: str | None = None,
) -> Iterator[BinaryIO]:
    """Yield a seekable stream whose content becomes the file `path` if the block raises no exception.

    A symbolic link is followed. The file gets no permission that the replaced file or `source_stat` lacks, and
    takes the timestamps of `source_stat`. `before_rename` is called with the complete, synced stream. With a
    `syncer`, the sync and the rename are deferred to it. For a sidecar, `owner` is the path of its image:
    `remove_stale_temp_files` then covers it under that name. Any OSError becomes an OutputError.
    """
    with wrap_os_errors(OutputError, path), contextlib.ExitStack() as stack:
        replaced_stat = check_target(path, overwrite=overwrite)
        target = os.fspath(path) if replaced_stat is None else os.path.realpath(path)
        mode = permissions.get_creation_mode(source_stat) & permissions.get_creation_mode(replaced_stat)
        temp_path, stream = stack.enter_context(
            _create_temp_file(target, os.path.basename(owner or target), mode)
        )
        if replaced_stat is not None:
            with contextlib.suppress(OSError):  # Restore the bits that the umask cleared. CIFS refuses chmod.
                os.chmod(temp_path, mode)
        for reference_stat in filter(None, (replaced_stat, source_stat)):
            permissions.copy_group(stream.fileno(), reference_stat)
        yield stream
        stream.flush()
        if source_stat is not None:
            with contextlib.suppress(OSError):
                os.utime(temp_path, ns=(source_stat.st_atime_ns, source_stat.st_mtime_ns))

        def commit() -> None:
            check_target(path, overwrite=overwrite)
            if before_rename:
                before_rename(stream)
                check_target(path, overwrite=overwrite)  # The hook may have waited for a lock.
            if (
                WINDOWS
            ):  # Windows cannot rename an open file. Elsewhere, closing would release the lock early.
                stream.close()
            _rename_file(temp_path, target)

        if syncer:
            syncer.add(os.fspath(path), lambda: sync_file(stream), commit, stack)
        else:
            sync_file(stream)
            commit()


@contextlib.contextmanager
def _create_temp_file(target: str, name: str, mode: int) -> Iterator[tuple[str, BinaryIO]]:
    """Create a hidden file in the directory of `target`. It is locked while open, and removed on error."""
    directory = os.path.dirname(target)
    while True:
        temp_path = os.path.join(directory, _get_temp_prefix(name) + os.urandom(6).hex() + _TEMP_SUFFIX)
        _pending_writes[temp_path] = None
        try:
            if _aborted:
                raise InterruptedError("the process is exiting")
            with open(temp_path, "x+b", opener=lambda path, flags: os.open(path, flags, mode)) as stream:
                _pending_writes[temp_path] = stream
                # Retry if another process removed the file as stale between its creation and the lock.
                if locks.try_lock(stream.fileno()) and os.access(temp_path, os.F_OK):
                    yield temp_path, stream
                    return
        except BaseException:
            _remove_file(temp_path)
            raise
        finally:
            del _pending_writes[temp_path]


def sync_file(stream: BinaryIO) -> None:
    """Flush `stream` to disk, so that a power failure cannot leave a renamed file without its content."""
    stream.flush()
    if sys.platform == "darwin":  # There, fsync leaves the data in the drive's cache.
        import fcntl

        try:
            fcntl.fcntl(stream.fileno(), fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            if error.errno not in _UNSUPPORTED_ERRNOS:
                raise
    try:
        os.fsync(stream.fileno())
    except OSError as error:
        if error.errno not in _UNSUPPORTED_ERRNOS:
            raise


def _rename_file(temp_path: str, target: str) -> None:
    # On Windows the rename fails while a virus scanner or a thumbnailer has either file open.
    for retry_delay in (0.01, 0.05, 0.2, 0.5, 1) if WINDOWS else ():
        with contextlib.suppress(PermissionError):
            return os.replace(temp_path, target)
        time.sleep(retry_delay)
    os.replace(temp_path, target)


def create_spool_file() -> BinaryIO:
    """Return an anonymous seekable stream, kept in memory up to `SPOOL_MEMORY_BYTES`."""
    import tempfile

    try:
        tempfile.gettempdir()
        max_size = SPOOL_MEMORY_BYTES
    except FileNotFoundError:  # No writable temporary directory, as in a read-only container: never spill.
        max_size = 0
    return cast(BinaryIO, tempfile.SpooledTemporaryFile(max_size))


def check_target(
    path: str | os.PathLike[str],
    *,
    overwrite: bool,
    inputs: InputFiles | Iterable[str | os.PathLike[str]] = (),
) -> os.stat_result | None:
    """Return the stat of the file that writing `path` would replace, or None if there is no such file.

    Raises OutputError if `path` is invalid, is one of `inputs`, or exists and `overwrite` is false.
    """
    name = os.fspath(path)
    if "\0" in name or is_reserved(name):
        raise OutputError(f"{name}: is not a name that this system allows for a file.")
    try:
        status = os.stat(name)
    except OSError:
        if not os.path.islink(name):
            return None
        raise OutputError(f"{name}: is a broken symbolic link.") from None
    if inputs and name in (inputs if isinstance(inputs, InputFiles) else InputFiles(inputs)):
        raise OutputError(f"{name}: is an input, and inputs are never overwritten.")
    if not stat.S_ISREG(status.st_mode):
        raise OutputError(f"{name}: exists, and is not a regular file.")
    if not overwrite:
        raise ExistsError(f"{name}: exists. Use --overwrite to replace it.")
    return status


def abort_pending_writes() -> None:
    """Remove the temporary files of all threads and make later writes fail. Call it just before exiting."""
    global _aborted
    _aborted = True
    # A thread may be about to create its file, so retry the paths that do not exist yet.
    remaining, deadline = set(_pending_writes), time.monotonic() + 0.2
    while remaining and time.monotonic() < deadline:
        for temp_path in list(remaining):
            if WINDOWS and (stream := _pending_writes.get(temp_path)):
                # Windows cannot remove an open file. dup2 closes it and keeps the writer's descriptor valid.
                with contextlib.suppress(OSError, ValueError), open(os.devnull, "wb") as null_device:
                    os.dup2(null_device.fileno(), stream.fileno())
            if _remove_file(temp_path) or temp_path not in _pending_writes:
                remaining.remove(temp_path)
        time.sleep(0.005 * bool(remaining))


def remove_stale_temp_files(directory: str, names: Iterable[str]) -> None:
    """Remove the temporary files that killed processes left for the targets `names`. Locked ones are kept."""
    try:
        temp_names = [name for name in os.listdir(directory or os.curdir) if name.startswith(_TEMP_PREFIX)]
    except OSError:
        return
    temp_names = [name for name in temp_names if name.endswith(_TEMP_SUFFIX)]
    prefixes = tuple(map(_get_temp_prefix, names)) if temp_names else ()
    for path in (os.path.join(directory, name) for name in temp_names if name.startswith(prefixes)):
        if WINDOWS:
            _remove_file(path)
        elif os.path.isfile(path):
            # NFS can lock only a file that is open for writing.
            with (
                contextlib.suppress(OSError),
                open(path, "r+b" if os.access(path, os.W_OK) else "rb") as stream,
            ):
                if locks.try_lock(stream.fileno()):
                    _remove_file(path)


def _get_temp_prefix(name: str) -> str:
    # Use a checksum of the name, because the name may already have the file system's maximum length.
    return f"{_TEMP_PREFIX}{zlib.crc32(os.fsencode(name)):08x}-"


def _remove_file(path: str) -> bool:
    try:
        os.unlink(path)
    except OSError:
        return False
    return True
