"""Splitting a stream of concatenated image files. Each codec finds the end of its own files."""

import contextlib
import struct

from sparseup.io import formats
from sparseup.io.formats import Format
from sparseup.io.stream_reader import StreamReader

_PADDING = b"\0\t\n\r \xff"
_MAX_SIGNATURE_LENGTH = 20
"""The bytes that identify any format but AVIF and HEIC. A live stream must not block for more."""


def is_at_image(reader: StreamReader) -> bool:
    """Return whether an image file starts at the current position."""
    return _detect_format(reader) is not None


def read_image(reader: StreamReader) -> bytearray:
    """Consume one image file. If its end is unknown, consume the rest, and let its decoder report the cause."""
    end = None
    if format := _detect_format(reader):
        with contextlib.suppress(ValueError, LookupError, struct.error, RecursionError):
            end = format.codec.find_end(reader)
    return reader.read(end) if end else reader.read_all()


def skip_padding(reader: StreamReader) -> bool:
    """Consume the padding that cameras and scripts write between images. Return False at the end of the stream."""
    while reader.wait_for_bytes(1):
        head = reader.buffer[:4096]
        padding_length = len(head) - len(head.lstrip(_PADDING))
        # Several signatures start with bytes that are also padding.
        if not padding_length or is_at_image(reader):
            return True
        reader.read(max(1, padding_length - _MAX_SIGNATURE_LENGTH))
    return False


def _detect_format(reader: StreamReader) -> Format | None:
    while True:
        head = bytes(reader.buffer[: formats.SIGNATURE_BYTES])
        if head[4:8] == b"ftyp":
            return formats.detect_format(reader.peek(formats.SIGNATURE_BYTES))
        format = formats.detect_format(head)
        if format or len(head) >= _MAX_SIGNATURE_LENGTH or not reader.wait_for_bytes(len(head) + 1):
            return format
