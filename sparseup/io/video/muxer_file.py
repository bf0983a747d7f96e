"""The file objects that FFmpeg's muxer writes to and reads back."""

import io
from collections.abc import Callable
from typing import BinaryIO, TypeVar

T = TypeVar("T")


class MuxerFile(io.RawIOBase):
    """Defers the first OSError to `raise_if_failed`. PyAV prints a traceback for each further one in a callback."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._error: OSError | None = None
        self._is_discarding = False

    def discard(self) -> None:
        """Ignore all further calls, so that closing the muxer does not rewrite a file that is abandoned."""
        self._is_discarding = True

    def raise_if_failed(self) -> None:
        if self._error:
            raise self._error

    def _call(self, operation: Callable[[], T], default: T) -> T:
        if not self._is_discarding:
            try:
                return operation()
            except OSError as error:
                self._error, self._is_discarding = error, True
        return default

    def write(self, data: bytes) -> int:  # type: ignore[override]
        return self._call(lambda: self._file.write(data), len(data))

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._call(lambda: self._file.seek(offset, whence), offset)

    def read_at(self, offset: int, size: int) -> bytes:
        """Read without moving the write position."""

        def read() -> bytes:
            write_position = self._file.tell()
            self._file.seek(offset)
            data = self._file.read(size)
            self._file.seek(write_position)
            return data

        return self._call(read, b"")

    def writable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


class MuxerFileReader(io.RawIOBase):
    """To move the index to the front, FFmpeg opens the MP4 that it is writing a second time."""

    def __init__(self, file: MuxerFile) -> None:
        self._file, self._position = file, 0

    def read(self, size: int = -1) -> bytes:
        data = self._file.read_at(self._position, size)
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (self._position if whence == io.SEEK_CUR else 0)
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True
