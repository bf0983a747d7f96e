"""JPEG marker segments, and decoding that distinguishes lost pixels from harmless libjpeg warnings."""

import itertools
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sparseup.io.codec import CorruptFileError
from sparseup.io.stream_reader import StreamReader

START, END = b"\xff\xd8", b"\xff\xd9"
BASELINE, START_OF_IMAGE, END_OF_IMAGE, SCAN, TABLES, RESTART_INTERVAL = 0xC0, 0xD8, 0xD9, 0xDA, 0xDB, 0xDD
JFIF, APP1, APP2, JUMBF, PHOTOSHOP, ADOBE, COMMENT = 0xE0, 0xE1, 0xE2, 0xEB, 0xED, 0xEE, 0xFE
ICC_SIGNATURE, XMP_SIGNATURE = b"ICC_PROFILE\0", b"http://ns.adobe.com/xap/1.0/\0"
FRAMES = {*range(0xC0, 0xD0)} - {0xC4, 0xC8, 0xCC}

_MARKER_LENGTHS = {START_OF_IMAGE: 0, END_OF_IMAGE: 2}
"""For the markers that end an image: their bytes before `Segment.end`."""
_MARKER = re.compile(rb"\xff[^\0\1\xd0-\xd7\xff]")
_CORRUPTION_WARNING = re.compile(r"premature end|bad (huffman|arithmetic) code|instead of RST", re.IGNORECASE)


class Segment(NamedTuple):
    marker: int
    content: bytes
    end: int
    """The offset of its end in the stream. The entropy-coded data of a scan start there."""


def iter_segments(source: bytes | bytearray | StreamReader) -> Iterator[Segment]:
    """Yield the segments of one image, skipping stray bytes between them.

    The last is EOI, or the SOI of a following image, whose `end` is its start. A truncated stream has neither.
    """
    reader = source if isinstance(source, StreamReader) else StreamReader.from_bytes(source)
    position, has_scan = 2, False
    while (start := reader.find(_MARKER, position, 2)) is not None:
        marker, position = reader.buffer[start + 1], start + 2
        if marker == END_OF_IMAGE or (marker == START_OF_IMAGE and has_scan):
            yield Segment(marker, b"", position if marker == END_OF_IMAGE else start)
            return
        if marker != START_OF_IMAGE:
            position += max(2, int.from_bytes(reader.peek(2, position)))
            if not reader.wait_for_bytes(position):
                return
            has_scan |= marker == SCAN
            yield Segment(marker, reader.peek(position - start - 4, start + 4), position)


def strip_metadata(data: bytes, segments: list[Segment]) -> bytes:
    """Rebuild the image `data` from its `segments` with only what decoding needs: no metadata or stray bytes."""
    parts: list[bytes | memoryview] = [START]
    for (marker, content, end), following in itertools.zip_longest(segments, segments[1:]):
        if marker == JFIF and content.startswith(b"JFIF\0"):
            parts.append(pack_segment(JFIF, b"JFIF\0\1\1\0\0\1\0\1\0\0"))
        elif marker == ADOBE or (marker < JFIF and marker not in _MARKER_LENGTHS):
            parts.append(pack_segment(marker, content))
        if marker == SCAN:
            stop = following and following.end - len(following.content) - _MARKER_LENGTHS.get(
                following.marker, 4
            )
            parts.append(memoryview(data)[end:stop])
    return b"".join([*parts, END])


def pack_segment(marker: int, content: bytes) -> bytes:
    return struct.pack(">BBH", 0xFF, marker, len(content) + 2) + content


def decode_strictly(data: bytes, colour_space: str, smallest: bool = False) -> np.ndarray | str:
    """Return the pixels, or the reason why another decoder is needed. Raise CorruptFileError if pixels are missing.

    `smallest` decodes at 1/8 scale. simplejpeg is the only binding that reports libjpeg's warnings, but it has no
    wheel for the newest Python.
    """
    try:
        import simplejpeg

        return simplejpeg.decode_jpeg(data, colour_space, min_height=int(smallest), min_width=int(smallest))
    except (ImportError, ValueError) as error:
        if _CORRUPTION_WARNING.search(str(error)):
            raise CorruptFileError(str(error)) from error
        return str(error)
