"""The manifest: a hidden file in each output directory that lists the source and the options of each result.

It is JSON Lines. Each entry is appended under a lock, just before its result is renamed into place. An entry includes
its result's digest, so it is harmless if that rename never happens, and a truncated line is ignored. Sources appear
only as hashes, because the directory may be published.
"""

import contextlib
import functools
import hashlib
import json
import os
import sys
import threading
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple, Self

from sparseup.batch.fingerprint import Fingerprint
from sparseup.errors import InputError, OutputError, wrap_os_errors
from sparseup.runtime import locks
from sparseup.runtime.paths import fold_name, normalise_path, set_hidden_attribute

FILE_NAME = ".sparseup-record"
_VERSION = 1
_OPEN_FLAGS = sum(getattr(os, flag, 0) for flag in ("O_BINARY", "O_NOFOLLOW", "O_NONBLOCK"))
_MAX_ENTRIES_PER_NAME = 2
"""Entries per name that compaction keeps. The result of the newest may never have been renamed."""


class ManifestEntry(NamedTuple):
    name: str
    origin: str
    """A hash of the source's path, relative to the output directory."""
    source: Fingerprint
    result: Fingerprint
    options: str
    model: str
    """A hash of the model's weights."""
    adopted: bool = False
    """Whether the result already existed without an entry, and passed validation."""


class Manifest:
    """The manifest of one directory. Thread-safe; `refresh` reads what other processes appended."""

    def __init__(self, directory: str) -> None:
        self._directory, self._path = directory, os.path.join(directory, FILE_NAME)
        self._entries: dict[str, list[ManifestEntry]] = {}
        self._read_offset, self._tail, self._entry_count = 0, b"", 0
        self._lock = threading.Lock()
        self._get_relative_directory = functools.lru_cache(maxsize=1024)(self._compute_relative_directory)

    def get_origin(self, source: str) -> str:
        """Hash the path of `source` relative to this directory, so that both may be moved together."""
        directory, name = os.path.split(source)
        return hashlib.sha256(
            os.fsencode(self._get_relative_directory(directory) + os.path.normcase(name))
        ).hexdigest()[:16]

    def _compute_relative_directory(self, directory: str) -> str:
        try:
            return os.path.relpath(normalise_path(directory), normalise_path(self._directory)) + "/"
        except ValueError:  # Another drive.
            return normalise_path(directory) + "/"

    def get_entries(self, name: str) -> list[ManifestEntry]:
        """Return the entries for `name` as of the last `refresh`, oldest first."""
        return self._entries.get(fold_name(name), [])

    def iter_latest_entries(self) -> Iterator[ManifestEntry]:
        return (entries[-1] for entries in self._entries.values())

    def refresh(self) -> Self:
        """Raises InputError if the file exists and cannot be read."""
        with (
            self._lock,
            wrap_os_errors(InputError, self._path),
            contextlib.suppress(FileNotFoundError, NotADirectoryError),
            self._open_file(os.O_RDONLY) as stream,
            # On SMB, locks are mandatory: reading fails with EACCES while a writer has its lock.
            locks.lock_file(stream.fileno(), shared=True),
        ):
            self._read_new_entries(stream)
        return self

    def add(self, entry: ManifestEntry, mode: int = 0o666) -> None:
        """Append `entry`. Raises OutputError unless all of it was written."""
        with wrap_os_errors(OutputError, self._path), self._open_locked(os.O_CREAT, mode | 0o600) as stream:
            if not stream.seek(0, os.SEEK_END):
                set_hidden_attribute(self._path)
            remaining = _encode_entry(entry)
            while remaining:  # On a full disk the first write is short, and the next one fails.
                remaining = remaining[stream.write(remaining) :]

    def compact(self) -> None:
        """Remove superseded entries, once they clearly outnumber the current ones."""
        if self._entry_count <= (_MAX_ENTRIES_PER_NAME + 1) * len(self._entries) + 100:
            return
        with self._lock, contextlib.suppress(OSError), self._open_locked() as stream:
            self._read_new_entries(stream)
            stream.seek(0)
            stream.write(
                b"".join(
                    _encode_entry(entry)
                    for entries in self._entries.values()
                    for entry in entries[-_MAX_ENTRIES_PER_NAME:]
                )
            )
            stream.truncate()

    @contextlib.contextmanager
    def _open_locked(self, flags: int = 0, mode: int = 0) -> Iterator[BinaryIO]:
        with self._open_file(os.O_RDWR | flags, mode) as stream, locks.lock_file(stream.fileno()):
            yield stream

    def _open_file(self, flags: int, mode: int = 0) -> BinaryIO:
        return open(os.open(self._path, flags | _OPEN_FLAGS, mode), "r+b" if flags else "rb", buffering=0)

    def _read_new_entries(self, stream: BinaryIO) -> None:
        stream.seek(self._read_offset - len(self._tail))
        text = stream.read()
        if not text.startswith(self._tail):  # The file was compacted or recreated.
            self._entries, self._read_offset, self._tail, self._entry_count = {}, 0, b"", 0
            return self._read_new_entries(stream)
        appended = text[len(self._tail) : text.rfind(b"]\n") + 2] if b"]\n" in text else b""
        for entry in filter(None, map(_decode_entry, filter(None, appended.split(b"\n")))):
            self._entries.setdefault(fold_name(entry.name), []).append(entry)
            self._entry_count += 1
        self._read_offset, self._tail = (
            self._read_offset + len(appended),
            (self._tail + appended[-200:])[-200:],
        )


class Manifests(dict[str, Manifest]):
    """Maps each directory to its manifest, which is read on first access."""

    def __missing__(self, directory: str) -> Manifest:
        manifest = Manifest(directory)
        with contextlib.suppress(
            InputError
        ):  # Each entry that depends on it refreshes it, and reports the error.
            manifest.refresh()
        return self.setdefault(directory, manifest)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Manifests, ()


def _encode_entry(entry: ManifestEntry) -> bytes:
    # The leading newline separates this entry from a truncated predecessor.
    fields = [
        _VERSION,
        entry.name,
        entry.origin,
        *entry.source,
        *entry.result,
        entry.options,
        entry.model,
        entry.adopted,
    ]
    return b"\n%s\n" % json.dumps(fields).encode()


def _decode_entry(text: bytes) -> ManifestEntry | None:
    try:
        version, *strings, adopted = json.loads(text)
        name, origin, *fingerprints, options, model = strings
        if version != _VERSION or set(map(type, strings)) != {str} or name != os.path.basename(name):
            return None
        source, result = Fingerprint(*fingerprints[:2]), Fingerprint(*fingerprints[2:])
        return ManifestEntry(
            name, origin, source, result, sys.intern(options), sys.intern(model), bool(adopted)
        )
    except (ValueError, TypeError, RecursionError):
        return None
