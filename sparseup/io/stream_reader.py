"""Buffered reading from a pipe, which never blocks for more bytes than the caller needs."""

import io
import re
from typing import BinaryIO, Self, cast

from sparseup.errors import InputError

_MIN_READ_SIZE, _MAX_READ_SIZE = 1 << 16, 1 << 24


class StreamReader:
    """A binary stream with unlimited look-ahead. `buffer` contains the bytes received but not yet consumed."""

    def __init__(self, stream: BinaryIO, name: str) -> None:
        self.name, self.buffer = name, bytearray()
        self._stream, self._at_eof = stream, False

    @classmethod
    def from_bytes(cls, data: bytes | bytearray | memoryview) -> Self:
        """Wrap a complete file without copying it. Only the methods that consume nothing may be used."""
        reader = cls(io.BytesIO(), "")
        reader.buffer, reader._at_eof = cast(bytearray, data), True
        return reader

    def wait_for_bytes(self, count: int) -> bool:
        """Block until `count` bytes are buffered. Return False if the stream ends first."""
        while len(self.buffer) < count and not self._at_eof:
            self._fill_buffer(min(count - len(self.buffer), _MAX_READ_SIZE))
        return len(self.buffer) >= count

    def peek(self, count: int, start: int = 0) -> bytes:
        """Return up to `count` bytes at offset `start`, without consuming them."""
        self.wait_for_bytes(start + count)
        return bytes(self.buffer[start : start + count])

    def read(self, count: int) -> bytearray:
        """Consume and return `count` bytes, or fewer at the end of the stream."""
        self.wait_for_bytes(count)
        data = self.buffer[:count]
        del self.buffer[:count]
        return data

    def read_all(self) -> bytearray:
        """Consume and return everything up to the end of the stream."""
        while not self._at_eof:
            self._fill_buffer(_MAX_READ_SIZE)
        data, self.buffer = self.buffer, bytearray()
        return data

    def find(
        self, pattern: re.Pattern[bytes], start: int, max_match_length: int, limit: int | None = None
    ) -> int | None:
        """Return the offset of the first match of `pattern` at or after `start`.

        A match spans at most `max_match_length` bytes. Return None at the end of the stream, or once `limit`
        bytes are buffered.
        """
        while not (match := pattern.search(self.buffer, start)):
            if self._at_eof or (limit and len(self.buffer) >= limit):
                return None
            start = max(start, len(self.buffer) - max_match_length + 1)
            self._fill_buffer(1)
        return match.start()

    def _fill_buffer(self, size: int) -> None:
        try:
            if hasattr(self._stream, "read1"):  # Unlike `read`, it returns the bytes that are available.
                data = self._stream.read1(max(size, _MIN_READ_SIZE))
            else:
                data = self._stream.read(max(size, _MIN_READ_SIZE))
        except (OSError, ValueError) as error:
            raise InputError.from_os_error(self.name, error) from error
        self.buffer += data or b""
        self._at_eof = not data
