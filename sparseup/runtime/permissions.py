"""Create files and directories with no more permissions than their sources have."""

import contextlib
import os
import stat
import sys
from collections.abc import Iterable


def get_creation_mode(status: os.stat_result | None) -> int:
    """Return the mode for a new file. On Windows a mode could only make it read-only, so it is ignored."""
    return 0o666 if status is None or sys.platform == "win32" else status.st_mode & 0o666


def copy_group(file: int | str, reference: os.stat_result) -> None:
    """Give `file` the group of `reference`. If chown fails, keep only the bits that group and others share."""
    if sys.platform == "win32" or not (reference.st_mode >> 3 ^ reference.st_mode) & 0o7:
        return
    with contextlib.suppress(OSError):  # CIFS and FAT have neither owners nor modes to change.
        status = os.stat(file)
        if status.st_gid != reference.st_gid:
            try:
                os.chown(file, -1, reference.st_gid)
            except OSError:
                common_bits = status.st_mode >> 3 & status.st_mode & 0o7
                os.chmod(file, stat.S_IMODE(status.st_mode) & ~0o077 | common_bits << 3 | common_bits)


def make_directories(directory: str, references: Iterable[str] = ()) -> None:
    """Create `directory` and its parents, with no permission that `references` and their parents lack."""
    missing = []
    directory, references = (
        os.path.abspath(directory),
        {os.path.abspath(reference) for reference in references},
    )
    while not os.path.isdir(directory) and directory != os.path.dirname(directory):
        missing.append((directory, references))
        directory, references = os.path.dirname(directory), set(map(os.path.dirname, references))
    for directory, references in reversed(missing):
        reference_stats = [os.stat(reference) for reference in references if os.path.isdir(reference)]
        mode = 0o777
        for reference in reference_stats:
            mode &= reference.st_mode | 0o700
        try:
            os.mkdir(directory, mode)
        except FileExistsError:
            if not os.path.isdir(directory):  # Otherwise another thread or process created it first.
                raise
        else:
            for reference in reference_stats:
                copy_group(directory, reference)
