"""WebP, still or animated."""

import struct
from collections.abc import Iterator
from dataclasses import replace
from typing import BinaryIO

import numpy as np
from PIL.WebPImagePlugin import WebPImageFile

from sparseup.image.types import ImageData, Strips, format_dropped_notices
from sparseup.io.codec import PHOTO_METADATA, Capability, Codec, is_lossless, select_lossy_quality
from sparseup.io.codecs.common import compression, pillow, quantisers, trailer
from sparseup.io.stream_reader import StreamReader
from sparseup.runtime.thread_pool import ThreadPool

_DEFAULT_QUALITY = 95
_KNOWN_CHUNKS = {b"VP8X", b"VP8 ", b"VP8L", b"ALPH", b"ANIM", b"ICCP", b"EXIF", b"XMP "}


def read(stream: BinaryIO) -> ImageData[np.ndarray]:
    with pillow.wrap_size_errors():
        pillow_image = WebPImageFile(stream)
    stream.seek(0)
    file = memoryview(stream.read())
    end = find_end(StreamReader.from_bytes(file))
    chunks = list(_iter_chunks(file[12:end]))
    lossy_frames = [data for name, data in chunks if name == b"VP8 "]
    # Use the median for all frames, so that restoration does not flicker.
    strengths = sorted(
        compression.from_vp8(quantisers.parse_vp8_quantiser(bytes(data[:256]))) for data in lossy_frames[:15]
    ) or [0]
    unknown = sorted({name for name, _ in chunks} - _KNOWN_CHUNKS)
    dropped = tuple(
        "content credentials (C2PA)" if name == b"C2PA" else "private WebP chunks" for name in unknown
    )
    page = pillow.read_page(pillow_image)
    page = replace(
        page, metadata=replace(page.metadata, dropped=dropped), compression=strengths[len(strengths) // 2]
    )
    frame_count, notices = (
        pillow_image.n_frames,
        format_dropped_notices(trailer.describe(file[end:], b"WEBP")),
    )
    plays = pillow_image.info["loop"] if frame_count > 1 else None
    return ImageData(
        [page] * frame_count,
        pillow.decode_frames(pillow_image, frame_count),
        plays,
        lossless=not lossy_frames,
        notices=notices,
    )


def find_end(reader: StreamReader) -> int:
    return 8 + int.from_bytes(reader.peek(4, 4), "little")


def _iter_chunks(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    while len(data) >= 8:
        name, length = struct.unpack_from("<4sI", data)
        if name == b"ANMF":
            data = data[24:]  # A frame's chunks follow its 16-byte header.
        else:
            yield name, data[8 : 8 + length]
            data = data[8 + length + length % 2 :]


def write(stream: BinaryIO, image: ImageData[Strips], quality: int | None, pool: ThreadPool) -> None:
    lossy_quality = select_lossy_quality(image, quality, _DEFAULT_QUALITY)
    if is_lossless(image, quality) or lossy_quality == 100:
        # In lossless mode, quality and method set the effort. Higher values are far slower and save a few
        # percent.
        options = {"lossless": True, "quality": 25, "method": 1}
    else:
        options = {"quality": lossy_quality, "method": 3}
    pillow.save_frames(stream, "WEBP", image, {"exact": True, "loop": image.loop_count or 0, **options})


CODEC = Codec(
    read,
    write,
    find_end,
    Capability.RGB | Capability.ALPHA | Capability.ANIMATION | PHOTO_METADATA,
    max_side=16_383,
    max_loop_count=65_535,
    compression="either",
)
