"""QOI."""

import re
import struct
from functools import partial
from typing import BinaryIO

import imagecodecs
import numpy as np

from sparseup.image.types import (
    ImageData,
    Layout,
    Page,
    Strips,
    assemble,
    decode_lazily,
)
from sparseup.io.codec import Capability, Codec, CorruptFileError
from sparseup.io.codecs.common import trailer
from sparseup.io.stream_reader import StreamReader
from sparseup.runtime.thread_pool import ThreadPool

_END_MARKER = bytes(7) + b"\1"
_MAX_RUN_LENGTH = 62
_COLOUR_SPACE_OFFSET = 13
"""Offset of the header byte that declares linear values. It does not affect decoding."""


def read(stream: BinaryIO) -> ImageData[np.ndarray]:
    data = stream.read()
    width, height, channels, linear = struct.unpack_from(">4xIIBB", data)
    end = find_end(StreamReader.from_bytes(data)) or 0
    if end < len(_END_MARKER) or height * width > _MAX_RUN_LENGTH * end:
        raise CorruptFileError("unexpected end of file")
    page = Page(height, width, Layout.from_channel_count(channels, np.uint8), storage=linear)
    frames = decode_lazily(partial(_decode, memoryview(data)[: end - len(_END_MARKER)]))
    return ImageData([page], frames, notices=trailer.build_notices(data, end, b"qoif"))


def find_end(reader: StreamReader) -> int | None:
    start = reader.find(re.compile(re.escape(_END_MARKER)), _COLOUR_SPACE_OFFSET + 1, len(_END_MARKER))
    return start and start + len(_END_MARKER)


def _decode(data: memoryview) -> np.ndarray:
    """Decode `data`, a file without its end marker, and raise CorruptFileError if it has too few pixels.

    The decoder silently repeats the last pixel when the data run out. So it runs twice, with different opcodes
    appended: the last pixel differs only if they were reached.
    """
    last_pixel = imagecodecs.qoi_decode(b"".join([data, b"\xfe" * 8, _END_MARKER]))[-1, -1].copy()
    pixels = imagecodecs.qoi_decode(b"".join([data, b"\xff" * 10, _END_MARKER]))
    if (pixels[-1, -1] != last_pixel).any():
        raise CorruptFileError("the data end before the last pixel")
    return pixels


def write(stream: BinaryIO, image: ImageData[Strips], quality: int | None, pool: ThreadPool) -> None:
    (page,) = image.pages
    pixels = assemble(page, next(image.frames)[0])
    if page.layout.colour == "grey":
        pixels = np.ascontiguousarray(pixels[..., [0, 0, *range(page.layout.channel_count)]])
    data = memoryview(imagecodecs.qoi_encode(pixels))
    stream.writelines(
        [data[:_COLOUR_SPACE_OFFSET], bytes([page.storage == 1]), data[_COLOUR_SPACE_OFFSET + 1 :]]
    )


CODEC = Codec(
    read, write, find_end, Capability.RGB | Capability.ALPHA, max_side=2**31 - 1, max_pixels=399_000_000
)
