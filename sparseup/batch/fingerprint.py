"""Fingerprints of sources and results. A file and its sidecars have one fingerprint."""

import contextlib
import hashlib
import io
import os
import time
from collections.abc import Iterable, Mapping
from typing import BinaryIO, NamedTuple

from sparseup.errors import InputError, wrap_os_errors
from sparseup.io import sidecars

_MTIME_RESOLUTION_NS = 2 * 10**9
"""The coarsest timestamp resolution of any file system (FAT)."""
_WITH_SIDECARS = "+"
"""Suffix of the digest of a source that has sidecars."""


class Fingerprint(NamedTuple):
    """Identifies a file's content. While `stat_key` is unchanged, `digest` need not be recomputed."""

    stat_key: str
    digest: str

    @property
    def has_sidecars(self) -> bool:
        """For a source. The fingerprint of its result then covers the result's sidecars."""
        return self.digest.endswith(_WITH_SIDECARS)


def fingerprint_source(path: str) -> Fingerprint:
    """Raises InputError."""
    paths = [path, *sidecars.find_paths(path)]
    with wrap_os_errors(InputError, path):
        stat_key = get_source_stat_key(paths)
        if not os.path.isfile(path):  # A pipe can be read only once, so give it a unique digest.
            return Fingerprint("", os.urandom(8).hex())
        return Fingerprint(stat_key, _hash_files(paths) + _WITH_SIDECARS * (len(paths) > 1))


def fingerprint_result(path: str, with_sidecars: bool) -> Fingerprint:
    """Raises InputError."""
    paths = [path, *(sidecars.find_paths(path) if with_sidecars else ())]
    with wrap_os_errors(InputError, path):
        return Fingerprint(get_result_stat_key(os.stat(path), len(paths) - 1), _hash_files(paths))


def fingerprint_uncommitted_result(
    path: str, stream: BinaryIO, sidecar_files: Mapping[str, bytes]
) -> Fingerprint:
    """Return what `fingerprint_result` will, once `stream` and `sidecar_files` are renamed to their paths."""
    paths = (
        sidecars.find_paths(path, lambda name: name if name in sidecar_files else None)
        if sidecar_files
        else []
    )
    digest = _hash_streams([stream, *(io.BytesIO(sidecar_files[name]) for name in paths)])
    return Fingerprint(get_result_stat_key(os.fstat(stream.fileno()), len(paths)), digest)


def get_result_stat_key(status: os.stat_result, sidecar_count: int = 0) -> str:
    """The count reveals a deleted sidecar. An edited one is kept in any case."""
    return f"{status.st_size} {status.st_mtime_ns}" + (f" +{sidecar_count}" if sidecar_count else "")


def get_source_stat_key(paths: list[str]) -> str:
    """Return size, mtime and ctime of `paths`, or "" if one is so recent that an edit could keep its timestamps."""
    statuses, threshold_ns = [os.stat(path) for path in paths], time.time_ns() - _MTIME_RESOLUTION_NS
    if any(
        threshold_ns < timestamp < threshold_ns + 2 * _MTIME_RESOLUTION_NS
        for status in statuses
        for timestamp in (status.st_mtime_ns, status.st_ctime_ns)
    ):
        return ""
    return " ".join(f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}" for status in statuses)


def _hash_files(paths: list[str]) -> str:
    with contextlib.ExitStack() as stack:
        return _hash_streams(stack.enter_context(open(path, "rb", 0)) for path in paths)


def _hash_streams(streams: Iterable[BinaryIO]) -> str:
    digest = hashlib.sha256()
    for stream in streams:
        stream.seek(0)
        while chunk := stream.read(1 << 16):
            digest.update(chunk)
    return digest.hexdigest()[:16]
