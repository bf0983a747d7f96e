"""PNG and APNG reader at full bit depth. libpng decodes each frame, and frames are composited here."""

import contextlib
import logging
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from typing import BinaryIO

import imagecodecs
import numpy as np
from zlib_ng import zlib_ng

from sparseup.image import colour, palette
from sparseup.image.types import NO_DELAY, ImageData, Layout, Page, format_dropped_notices
from sparseup.io.codec import CorruptFileError
from sparseup.io.codecs.common import animation, trailer
from sparseup.io.codecs.common.animation import Disposal, Placement
from sparseup.io.codecs.png.chunks import INDEXED, SIGNATURE, Storage, pack_chunk, parse_metadata
from sparseup.io.stream_reader import StreamReader

_CHANNELS = {0: 1, 2: 3, INDEXED: 3, 4: 2, 6: 4}
_HEADERS = (b"IHDR", b"PLTE", b"tRNS", b"acTL", b"bKGD", b"CgBI")
_END = pack_chunk(b"IEND")


@dataclass
class _Frame:
    placement: Placement | None
    chunks: list[bytes | memoryview] = field(default_factory=list)
    """The frame's data as complete IDAT chunks."""


def read(stream: BinaryIO) -> ImageData[np.ndarray]:
    headers: dict[bytes, bytes] = {}
    frames, ancillary, trailing_names = [_Frame(None)], [], []
    for name, raw_chunk in _iter_chunks(memoryview(stream.read())):
        if name == b"IDAT":
            frames[-1].chunks.append(raw_chunk)
        elif name == b"IEND":
            trailing_names = trailer.describe(raw_chunk[12:], SIGNATURE)
        elif name == b"fdAT" and b"acTL" in headers:
            frames[-1].chunks.append(pack_chunk(b"IDAT", _verify_crc(raw_chunk)[4:]))
        elif name == b"fcTL" and b"acTL" in headers:
            frames.append(_Frame(_parse_placement(_verify_crc(raw_chunk))))
        elif name in _HEADERS and not (frames[0].chunks or frames[-1].chunks):
            headers[name] = bytes(_verify_crc(raw_chunk) if name in (b"IHDR", b"PLTE") else raw_chunk[8:-4])
        else:
            ancillary.append((name, bytes(raw_chunk[8:-4])))
    frames = [frame for frame in frames if frame.chunks]
    placements = [frame.placement for frame in frames if frame.placement]
    if len(placements) < (declared := int.from_bytes(headers.get(b"acTL", b"")[:4])):
        raise CorruptFileError(f"it has {len(placements)} of its {declared} frames")
    page = _build_page(headers, placements if len(frames) > 1 else [], ancillary)
    if len(frames) == 1 or not placements:
        decoded = ((_decode(headers, frame, page), NO_DELAY) for frame in frames[:1])
        return ImageData([page] * len(frames[:1]), decoded, notices=format_dropped_notices(trailing_names))
    plays, poster = int.from_bytes(headers[b"acTL"][4:8]), frames[0].placement is None
    return ImageData(
        [page] * len(frames),
        _decode_animation(headers, frames, page),
        plays,
        poster,
        notices=format_dropped_notices(trailing_names),
    )


def find_end(reader: StreamReader) -> int | None:
    position = len(SIGNATURE)
    while len(head := reader.peek(8, position)) == 8 and head[4:].isalpha():
        position += 12 + int.from_bytes(head[:4])
        if head[4:] == b"IEND":
            return position
    return position if head == SIGNATURE else None


def _iter_chunks(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    """Yield each chunk's type and raw bytes. Those of IEND extend to the end of the file.

    In a truncated file, libpng and the frame count detect whether pixels are missing.
    """
    position = len(SIGNATURE)
    while position + 8 <= len(data):
        length, name = struct.unpack_from(">I4s", data, position)
        raw_chunk = data[position : None if name == b"IEND" else position + length + 12]
        if len(raw_chunk) < length + 12:
            if name in (b"IDAT", b"fdAT"):
                yield name, memoryview(pack_chunk(name, raw_chunk[8 : 8 + length]))
            return
        if not name.isalpha():
            return
        yield name, raw_chunk
        position += len(raw_chunk)


def _verify_crc(raw_chunk: memoryview) -> memoryview:
    """Verify the CRC of a chunk that the pixels depend on, and return its payload."""
    if zlib_ng.crc32(raw_chunk[4:-4]) != int.from_bytes(raw_chunk[-4:]):
        raise CorruptFileError(f"wrong checksum in {bytes(raw_chunk[4:8]).decode()}")
    return raw_chunk[8:-4]


def _parse_placement(control: memoryview) -> Placement:
    width, height, left, top, ticks, ticks_per_second, disposal, blend = struct.unpack(">4x4I2H2B", control)
    delay = Fraction(ticks, ticks_per_second or 100)
    return Placement(top, left, height, width, bool(blend), list(Disposal)[disposal], delay)


def _build_page(
    headers: dict[bytes, bytes], placements: list[Placement], ancillary: list[tuple[bytes, bytes]]
) -> Page:
    width, height, depth, colour_type = struct.unpack_from(">IIBB", headers[b"IHDR"])
    channel_count = _CHANNELS[colour_type]
    if channel_count % 2 == 0 or not headers.get(b"tRNS"):
        headers.pop(b"tRNS", None)
    if not all(
        Placement(0, 0, height, width, *placement[4:]).covers(*placement[:4]) for placement in placements
    ):
        raise CorruptFileError("a frame lies outside the canvas")
    key = headers.get(b"tRNS", b"")
    # An exposed canvas is transparent for every colour type.
    exposes_canvas = animation.exposes_canvas(
        [placement._replace(blends=False) for placement in placements], height, width
    )
    channel_count += channel_count % 2 and (exposes_canvas or bool(key))
    layout = Layout.from_channel_count(channel_count, np.uint16 if depth == 16 else np.uint8)
    blends = any(placement.blends for placement in placements)
    if (
        colour_type == INDEXED
        and not (exposes_canvas and 0 not in key)
        and not (blends and set(key) - {0, 255})
    ):
        layout = Layout.from_palette(palette.from_colours(headers[b"PLTE"], key))
    keyed = (
        len(key) == 2 * layout.colour_channel_count
        and colour_type != INDEXED
        and not placements
        and depth >= 8
    )
    storage = Storage(_parse_background(headers, depth, colour_type))
    key_colour = struct.unpack(f">{layout.colour_channel_count}H", key) if keyed else ()
    packed = depth if depth < 8 and layout.channel_count == 1 else None
    return Page(
        height, width, layout, parse_metadata(ancillary), packed=packed, key=key_colour, storage=storage
    )


def _parse_background(headers: dict[bytes, bytes], depth: int, colour_type: int) -> tuple[float, ...]:
    declared = headers.get(b"bKGD", b"")
    if colour_type == INDEXED:
        return tuple(value / 255 for value in headers[b"PLTE"][3 * declared[0] :][:3]) if declared else ()
    values = struct.unpack_from(f">{len(declared) // 2}H", declared)
    return tuple(min(value / (2**depth - 1), 1) for value in (values * 3)[:3])


def _decode(headers: dict[bytes, bytes], frame: _Frame, page: Page) -> np.ndarray:
    """Decode `frame` as a standalone PNG, without ancillary chunks that libpng might reject."""
    header, layout = bytearray(headers[b"IHDR"]), page.layout
    if frame.placement:
        struct.pack_into(">II", header, 0, frame.placement.width, frame.placement.height)
    names = [name for name in (b"PLTE", b"tRNS") if name in headers]
    if layout.palette:  # Indices are decoded as if they were grey.
        header[9], names = 0, []
    start = [
        SIGNATURE,
        pack_chunk(b"IHDR", bytes(header)),
        *(pack_chunk(name, headers[name]) for name in names),
    ]
    if b"CgBI" in headers:
        frame.chunks[:] = [_wrap_raw_deflate(frame.chunks, page)]
    with _suppress_interlace_warning() if header[12] else contextlib.nullcontext():
        try:
            pixels = imagecodecs.png_decode(b"".join([*start, *frame.chunks, _END]))
        except imagecodecs.PngError as error:  # libpng supports every valid variant.
            raise CorruptFileError(error) from error
    frame.chunks.clear()
    pixels = pixels[..., None] if pixels.ndim == 2 else pixels
    if b"CgBI" in headers and layout.colour == "rgb":  # Apple's variant stores premultiplied BGRA.
        pixels[..., :3] = pixels[..., 2::-1]
        pixels = colour.unpremultiply_alpha(pixels, layout) if pixels.shape[2] == 4 else pixels
    if layout.palette and page.packed:
        pixels >>= 8 - page.packed
    if pixels.shape[2] < layout.channel_count:
        pixels = np.dstack([pixels, np.full(pixels.shape[:2], layout.peak, pixels.dtype)])
    return pixels


def _wrap_raw_deflate(chunks: list[bytes | memoryview], page: Page) -> bytes:
    """Return one standard IDAT chunk for the `chunks` of an iOS (CgBI) file, which have no zlib framing."""
    max_size = page.nbytes + 4 * page.height + 64  # With the filter bytes of all interlace passes.
    data = b"".join(_verify_crc(memoryview(chunk)) for chunk in chunks)
    return pack_chunk(b"IDAT", zlib_ng.compress(zlib_ng.decompressobj(-15).decompress(data, max_size), 0))


@contextlib.contextmanager
def _suppress_interlace_warning() -> Iterator[None]:
    """Filter libpng's harmless warning about interlaced files."""

    def should_log(record: logging.LogRecord) -> bool:
        return "Interlace handling" not in record.getMessage()

    logging.getLogger("imagecodecs").addFilter(should_log)
    try:
        yield
    finally:
        logging.getLogger("imagecodecs").removeFilter(should_log)


def _decode_animation(
    headers: dict[bytes, bytes], frames: list[_Frame], page: Page
) -> Iterator[tuple[np.ndarray, Fraction]]:
    if frames[0].placement is None:
        yield _decode(headers, frames[0], page), NO_DELAY
    yield from animation.composite_frames(
        page, ((_decode(headers, frame, page), frame.placement) for frame in frames if frame.placement)
    )
