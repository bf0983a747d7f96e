"""Path normalisation and file identity across operating systems and file systems."""

import os
import re
import stat
import sys
import unicodedata
from collections.abc import Iterable
from functools import cached_property

WINDOWS = sys.platform == "win32"
FileIdentity = tuple[int, int] | str

_EXTENDED_PREFIX = "\\\\?\\"
_MAX_PLAIN_LENGTH = 200
"""Windows limits paths to 259 characters, and a temporary file's name must fit as well."""


def get_file_identity(path: str | os.PathLike[str] | int) -> FileIdentity | None:
    """Return a key shared by all links to a file or descriptor, or None if the file does not exist."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    if status.st_ino:
        return status.st_dev, status.st_ino
    # WebDAV and sshfs report inode 0 for every file, and their servers may be case-insensitive.
    return None if isinstance(path, int) else fold_name(os.path.realpath(path))


class InputFiles:
    """A set of files that must not be overwritten. Their identities are computed on first look-up."""

    def __init__(self, paths: Iterable[str | os.PathLike[str] | int]) -> None:
        self._paths = paths

    @cached_property
    def _identities(self) -> set[FileIdentity | None]:
        return set(map(get_file_identity, self._paths)) - {None}

    def __contains__(self, path: str | os.PathLike[str]) -> bool:
        return get_file_identity(path) in self._identities


def fold_name(name: str) -> str:
    """Return a key that is equal for names that case- or normalisation-insensitive file systems confuse."""
    return unicodedata.normalize("NFC", name).casefold()


def to_extended_path(path: str) -> str:
    """Return `path`, in extended-length form if it is too long for Windows."""
    if (
        not WINDOWS
        or path.startswith(_EXTENDED_PREFIX)
        or len(absolute_path := os.path.abspath(path)) < _MAX_PLAIN_LENGTH
    ):
        return path
    return _EXTENDED_PREFIX + (
        "UNC" + absolute_path[1:] if absolute_path.startswith("\\\\") else absolute_path
    )


def normalise_path(path: str) -> str:
    """Return the absolute, case-normalised `path`, without any extended-length prefix."""
    if WINDOWS:
        path = path.replace(_EXTENDED_PREFIX + "UNC", "\\").removeprefix(_EXTENDED_PREFIX)
    return os.path.normcase(os.path.abspath(path))


def is_reserved(path: str) -> bool:
    """Whether `path` is a device name, an alternate data stream or an invalid name on Windows."""
    if not WINDOWS:
        return False
    name = os.path.splitdrive(path)[1]
    return bool(re.search(r'[<>:"|?*\x01-\x1f]', name)) or os.path.abspath(path).startswith("\\\\.\\")


def is_hidden(entry: os.DirEntry[str]) -> bool:
    if sys.platform == "win32":
        attributes = entry.stat(follow_symlinks=False).st_file_attributes
        return entry.name.startswith(".") or bool(attributes & stat.FILE_ATTRIBUTE_HIDDEN)
    return entry.name.startswith(".")


def is_link(entry: os.DirEntry[str]) -> bool:
    """Whether `entry` is a symbolic link or a Windows junction."""
    if sys.platform == "win32":
        return entry.stat(follow_symlinks=False).st_reparse_tag in (
            stat.IO_REPARSE_TAG_SYMLINK,
            stat.IO_REPARSE_TAG_MOUNT_POINT,
        )
    return entry.is_symlink()


def set_hidden_attribute(path: str) -> None:
    """Hide a dotfile on Windows, where the leading dot does not."""
    if sys.platform == "win32":
        import ctypes

        ctypes.windll.kernel32.SetFileAttributesW(path, stat.FILE_ATTRIBUTE_HIDDEN)
