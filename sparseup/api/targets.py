"""Destinations of a result: a file, a stream, or a temporary buffer."""

import contextlib
import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from sparseup.errors import OutputError, wrap_os_errors
from sparseup.image.metadata.container import Metadata
from sparseup.io import sidecars
from sparseup.runtime import permissions
from sparseup.runtime.atomic import ExistsError, atomic_write, check_target, create_spool_file, sync_file
from sparseup.runtime.paths import InputFiles

if TYPE_CHECKING:
    from sparseup.runtime.syncer import Syncer

STREAM_NAME = "-"
"""The name of a stream."""
CommitHook = Callable[[BinaryIO, Mapping[str, bytes]], None]
"""Receives the complete result, and the path and content of each of its sidecars."""


class Target(ABC):
    name: str

    @abstractmethod
    def open(self) -> contextlib.AbstractContextManager[BinaryIO]:
        """Open a seekable stream, whose content is committed only if the block raises no exception."""

    def add_sidecars(self, metadata: Metadata) -> list[str]:
        """Before `open`: schedule the sidecar files of `metadata` for writing. Returns notices."""
        return [sidecars.DROPPED_NOTICE] if metadata.sidecars else []

    def open_unbuffered(self) -> contextlib.AbstractContextManager[BinaryIO]:
        """Open a stream for complete frames. For a pipe, each flush delivers them to the reader."""
        return self.open()


@dataclass
class FileTarget(Target):
    name: str
    overwrite: bool
    source: str | None = None
    """The input's path. A new output directory gets no wider permissions than the input's."""
    source_stat: os.stat_result | None = None
    """The input's stat result, whose permissions and mtime are copied."""
    before_commit: CommitHook | None = None
    """Called when the result and its sidecars are synced, before any is renamed. If it raises, none is."""
    removable_sidecars: Collection[str] = ()
    """Sidecars of the result that this one replaces. Those that this one does not have are removed."""
    syncer: "Syncer | None" = None
    _sidecar_files: dict[str, bytes] = field(default_factory=dict)

    def add_sidecars(self, metadata: Metadata) -> list[str]:
        self._sidecar_files = sidecars.build_output_files(self.name, metadata)
        for path in self._list_unwritten_sidecars():
            check_target(path, overwrite=self.overwrite, inputs=sidecars.find_paths(self.source or ""))
        if not (self.overwrite or self._sidecar_files):
            return []
        known = InputFiles([*self._sidecar_files, *self.removable_sidecars])
        names = ", ".join(
            os.path.basename(path) for path in sidecars.find_paths(self.name) if path not in known
        )
        return [f"The sidecar {names} beside its result is not from this run. Remove it."] if names else []

    def _list_unwritten_sidecars(self) -> list[str]:
        """An identical sidecar may exist from a killed run, or belong to another image too."""
        return [path for path, content in self._sidecar_files.items() if not _has_content(path, content)]

    def _write_sidecars(self, stream: BinaryIO) -> None:
        with contextlib.ExitStack() as stack:
            for path in self._list_unwritten_sidecars():
                sidecar = stack.enter_context(
                    atomic_write(
                        path, overwrite=self.overwrite, source_stat=self.source_stat, owner=self.name
                    )
                )
                sidecar.write(self._sidecar_files[path])
                sync_file(sidecar)
            if self.before_commit:
                self.before_commit(stream, self._sidecar_files)

    def _commit_sidecars(self, stream: BinaryIO) -> None:
        """Runs just before the result is renamed, so that the result never exists without its sidecars."""
        try:
            self._write_sidecars(stream)
        except ExistsError:  # Another image with this stem may just have written an identical one.
            self._write_sidecars(stream)
        for path in self.removable_sidecars:
            if path not in InputFiles([*self._sidecar_files, *sidecars.find_paths(self.source or "")]):
                Path(path).unlink(missing_ok=True)

    def open(self) -> contextlib.AbstractContextManager[BinaryIO]:
        output_directory = os.path.dirname(self.name)
        if output_directory and not os.path.isdir(output_directory):
            with wrap_os_errors(OutputError, self.name):
                permissions.make_directories(
                    output_directory, [os.path.dirname(self.source)] if self.source else []
                )
        return atomic_write(
            self.name,
            overwrite=self.overwrite,
            source_stat=self.source_stat,
            before_rename=self._commit_sidecars,
            syncer=self.syncer,
        )


class StreamTarget(Target):
    name = STREAM_NAME

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream

    @contextlib.contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """Spool the result: encoders seek, and a failure must not write a partial image to a pipe."""
        with self.open_unbuffered() as stream, create_spool_file() as spooled:
            yield spooled
            copy_stream(spooled, stream)

    @contextlib.contextmanager
    def open_unbuffered(self) -> Iterator[BinaryIO]:
        with wrap_os_errors(OutputError, "The output"):
            yield self._stream


class SpooledTarget(Target):
    """Buffers a result in `content`, until it can be written in order."""

    name = STREAM_NAME
    content: BinaryIO

    @contextlib.contextmanager
    def open(self) -> Iterator[BinaryIO]:
        with wrap_os_errors(OutputError, "The output"), contextlib.ExitStack() as stack:
            self.content = stack.enter_context(create_spool_file())
            yield self.content
            stack.pop_all()


class MemberTarget(SpooledTarget):
    """Buffers a named result and its sidecars, such as a page of an archive."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.sidecar_files: dict[str, bytes] = {}

    def add_sidecars(self, metadata: Metadata) -> list[str]:
        self.sidecar_files = sidecars.build_output_files(self.name, metadata)
        return []


def _has_content(path: str, content: bytes) -> bool:
    with contextlib.suppress(OSError):
        return (
            os.path.isfile(path)
            and os.path.getsize(path) == len(content)
            and Path(path).read_bytes() == content
        )
    return False


def copy_stream(content: BinaryIO, stream: BinaryIO) -> None:
    content.seek(0)
    shutil.copyfileobj(content, stream, 1 << 20)
    stream.flush()
