"""JPEG reader. Segments are parsed here, and libjpeg receives only those needed for the pixels."""

import itertools
import re
import struct
from collections.abc import Iterator
from fractions import Fraction
from typing import BinaryIO, NamedTuple

import numpy as np

from sparseup.image.metadata.exif import PREFIX
from sparseup.image.types import NO_DELAY, ImageData, Layout, Page, format_dropped_notices
from sparseup.io.codec import CorruptFileError, UnsupportedVariantError
from sparseup.io.codecs.common import compression, jpeg_stream
from sparseup.io.codecs.common.jpeg_stream import (
    ADOBE,
    APP1,
    APP2,
    END_OF_IMAGE,
    FRAMES,
    SCAN,
    START,
    START_OF_IMAGE,
    XMP_SIGNATURE,
    Segment,
)
from sparseup.io.codecs.jpeg import gain_map, metadata, mpf
from sparseup.io.stream_reader import StreamReader

_UINT8 = np.dtype(np.uint8)
_LAYOUTS = {1: Layout("grey", _UINT8), 3: Layout("rgb", _UINT8), 4: Layout("cmyk", _UINT8)}
SPACES = {"grey": "GRAY", "rgb": "RGB", "cmyk": "CMYK"}
_ITEM_LENGTH = re.compile(rb"(?:Item:Length|MicroVideoOffset)(?:=[\"']|>)(\d{1,10})")
"""The lengths in XMP of the items that follow the image."""
_PROGRESSIVE, _ARITHMETIC = (0xC2, 0xCA), 0xC9


class Storage(NamedTuple):
    has_adobe_segment: bool = True
    """Whether a CMYK file has the Adobe segment. Decoders disagree on files without it, so the result must match."""


def read(stream: BinaryIO) -> ImageData[np.ndarray]:
    data = stream.read()
    segments = list(jpeg_stream.iter_segments(data))
    frame = next((segment for segment in segments if segment.marker in FRAMES), None)
    if frame is None:
        raise CorruptFileError("it has no frame header")
    depth, height, width, channel_count = struct.unpack_from(">BHHB", frame.content)
    if depth != 8 or channel_count not in _LAYOUTS:
        raise UnsupportedVariantError(f"{channel_count} channels of {depth} bits")
    has_eoi = segments[-1].marker == END_OF_IMAGE
    _check_scans(frame, [segment.content for segment in segments if segment.marker == SCAN], has_eoi)
    if frame.marker < _ARITHMETIC and height * width > 64 * 8 * len(data):  # Each block takes a bit at least.
        raise CorruptFileError(f"{len(data):,} bytes are too few for {width}x{height} pixels")
    is_delimited = segments[-1].marker in (START_OF_IMAGE, END_OF_IMAGE)
    trailing_data = data[segments[-1].end :] if is_delimited else b""
    gain_map_jpeg, trailing_data = gain_map.extract(trailing_data, height * width)
    page_metadata, trailing_names = metadata.parse(segments, trailing_data, gain_map_jpeg)
    storage = Storage(
        any(marker == ADOBE and content.startswith(b"Adobe") for marker, content, _ in segments)
    )
    page = Page(
        height,
        width,
        _LAYOUTS[channel_count],
        page_metadata,
        compression.from_jpeg_segments(segments),
        storage=storage,
    )
    notices = format_dropped_notices(trailing_names)
    # libjpeg reports only its first warning, which must not be about stray bytes or metadata.
    return ImageData(
        [page],
        _decode(jpeg_stream.strip_metadata(data, segments), page, has_eoi, notices),
        lossless=False,
        notices=notices,
    )


def _check_scans(frame: Segment, scans: list[bytes], has_eoi: bool) -> None:
    """Raise CorruptFileError if scans are missing, which libjpeg does not report."""
    started, finished = set(), set()
    for scan in scans:
        components, (first, last, shift) = scan[1:-3:2], scan[-3:]
        started |= set(components)
        if frame.marker not in _PROGRESSIVE:
            first, last, shift = 0, 63, 0
        finished |= set(itertools.product(components, range(first, last + 1))) if shift % 16 == 0 else set()
    expected = set(frame.content[6::3])
    # An encoder may omit the refinement scans, but then writes EOI. Arithmetic decoding cannot detect truncation.
    if len(started) < len(expected) or not (
        has_eoi or (len(finished) >= 64 * len(expected) and frame.marker < _ARITHMETIC)
    ):
        raise CorruptFileError("unexpected end of file")


def find_end(reader: StreamReader) -> int | None:
    """Return the end of the image, with the further images and the video that a phone declares as its parts."""
    parts, appended_size = [], 0
    for marker, content, end in jpeg_stream.iter_segments(reader):
        if marker == START_OF_IMAGE:
            return end
        if marker == END_OF_IMAGE:
            break
        if marker == APP2 and content.startswith(mpf.SIGNATURE):
            index = content.removeprefix(mpf.SIGNATURE)
            parts = sorted((end - len(index) + item.offset, item.size) for item in mpf.parse(index)[1:])
        elif marker == APP1 and content.startswith(XMP_SIGNATURE):
            appended_size = sum(map(int, _ITEM_LENGTH.findall(content)))
    else:
        return None
    declared_end = end + appended_size
    for offset, size in parts:  # An editor may have removed the parts and kept their index.
        if offset >= end and reader.peek(2, offset) == START:
            end = offset + size
    if declared_end > end and reader.wait_for_bytes(declared_end):
        head = reader.peek(64, end)
        # Depth maps and videos have no EXIF, so a JPEG with EXIF is the next image.
        return end if head.startswith(START) and PREFIX in head else declared_end
    return end


def _decode(
    data: bytes, page: Page, has_eoi: bool, notices: list[str]
) -> Iterator[tuple[np.ndarray, Fraction]]:
    space = SPACES[page.layout.colour]
    if isinstance(pixels := jpeg_stream.decode_strictly(data, space), str):
        if "extraneous" not in pixels and not has_eoi:
            raise CorruptFileError("unexpected end of file")
        if "extraneous" in pixels and not data[:-2].endswith((bytes(2), b"\xff\xff")):
            notices.append(
                "Its scan data contain stray bytes. Some cameras write those, but they can also mean corruption."
            )
        import imagecodecs  # It ignores warnings, and accepts any subsampling.

        pixels = imagecodecs.jpeg8_decode(data, outcolorspace=space)
    del data
    yield np.invert(pixels, out=pixels) if space == "CMYK" else pixels, NO_DELAY
