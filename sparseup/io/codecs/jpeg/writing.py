"""Parallel JPEG writer. Row blocks are encoded as separate JPEGs and joined with restart markers.

This is valid because each block resets the DC predictors, as a restart does, and uses the standard Huffman
tables.
"""

from typing import BinaryIO

import imagecodecs
import numpy as np

from sparseup.image.types import ImageData, Strips, format_dropped_notices, join, regroup_strips
from sparseup.io.codec import select_lossy_quality
from sparseup.io.codecs.common.jpeg_stream import (
    ADOBE,
    APP2,
    BASELINE,
    END,
    JFIF,
    RESTART_INTERVAL,
    SCAN,
    START,
    Segment,
    iter_segments,
    pack_segment,
)
from sparseup.io.codecs.jpeg import gain_map, metadata, mpf
from sparseup.io.codecs.jpeg.reading import SPACES, Storage
from sparseup.runtime.thread_pool import ThreadPool

_MCUS_PER_TASK = 8192
"""The approximate number of 8x8 MCUs that one task encodes."""
_RESTART = 0xD0
_DEFAULT_QUALITY = 95


def write(stream: BinaryIO, image: ImageData[Strips], quality: int | None, pool: ThreadPool) -> None:
    (page,) = image.pages
    space = SPACES[page.layout.colour]
    mcu_columns = -(-page.width // 8)
    mcu_rows = max(1, _MCUS_PER_TASK // mcu_columns)
    omitted_markers = (JFIF, ADOBE) if page.storage == Storage(has_adobe_segment=False) else (JFIF,)

    quality = select_lossy_quality(image, quality, _DEFAULT_QUALITY)
    encoded_gain_map, file_start, index_offset = None, stream.tell(), 0
    if page.metadata.gain_map:
        try:
            encoded_gain_map = gain_map.encode(page.metadata.gain_map, page.size)
        except (OSError, SyntaxError):
            image.notices.extend(format_dropped_notices(["a corrupt HDR gain map"]))

    def encode(parts: list[np.ndarray]) -> tuple[list[Segment], memoryview]:
        block = (
            ~join(parts) if space == "CMYK" else join(parts)
        )  # Adobe's inversion, which all decoders expect.
        stored_space = "YCbCr" if space == "RGB" else space
        data = imagecodecs.jpeg8_encode(
            block,
            quality,
            colorspace=space,
            outcolorspace=stored_space,
            subsampling="444",
            optimize=False,
        )
        headers = []
        for header in iter_segments(data):
            headers.append(header)
            if header.marker == SCAN:
                break
        return headers, memoryview(data)[headers[-1].end : -len(END)]

    for index, (headers, coded) in enumerate(
        pool.map(encode, regroup_strips(next(image.frames)[0], 8 * mcu_rows))
    ):
        if index == 0:
            stream.write(START)
            stream.writelines(
                pack_segment(*entry) for entry in metadata.build_segments(page, encoded_gain_map)
            )
            if encoded_gain_map:  # The index is completed below, when the sizes are known.
                index_offset = stream.tell() + 4 + len(mpf.SIGNATURE)
                stream.write(pack_segment(APP2, mpf.SIGNATURE + mpf.pack(0, 0, 0)))
            stream.write(pack_segment(RESTART_INTERVAL, (mcu_columns * mcu_rows).to_bytes(2)))
            for marker, content, _ in headers:
                if marker == BASELINE:
                    content = content[:1] + page.height.to_bytes(2) + content[3:]
                if marker not in omitted_markers:
                    stream.write(pack_segment(marker, content))
        else:
            stream.write(bytes([0xFF, _RESTART + (index - 1) % 8]))
        stream.write(coded)
    stream.write(END)
    if encoded_gain_map:
        primary_end = stream.tell()
        stream.seek(index_offset)
        stream.write(
            mpf.pack(primary_end - file_start, index_offset - file_start, len(encoded_gain_map.jpeg))
        )
        stream.seek(primary_end)
        stream.write(encoded_gain_map.jpeg)
