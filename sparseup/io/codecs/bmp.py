"""BMP. Pillow decodes it. The writer is ours, because Pillow's header declares neither alpha nor an ICC profile."""

import os
import struct
from dataclasses import replace
from typing import BinaryIO

import numpy as np
from PIL.BmpImagePlugin import BmpImageFile

from sparseup.image.metadata.container import Metadata
from sparseup.image.metadata.exif import Density
from sparseup.image.types import ImageData, Strips, format_dropped_notices
from sparseup.io.codec import BASIC_CHANNELS, Capability, Codec, CorruptFileError, UnsupportedVariantError
from sparseup.io.codecs.common import pillow, trailer
from sparseup.io.codecs.common.samples import pack_samples
from sparseup.io.formats import BMP
from sparseup.io.stream_reader import StreamReader
from sparseup.runtime.thread_pool import ThreadPool

_FILE_HEADER_SIZE, _INFO_HEADER_SIZE, _V5_HEADER_SIZE = 14, 40, 124
_EMBEDDED, _LINKED, _SRGB = b"DEBM", b"KNIL", b"BGRs"
_SIGNATURE, _SIGNATURE_LENGTH = BMP.pattern, 18
_RLE_METHODS = (1, 2)
_CHANNEL_ORDERS = {1: [0], 2: [0, 0, 0, 1], 3: [2, 1, 0], 4: [2, 1, 0, 3]}


def read(stream: BinaryIO) -> ImageData[np.ndarray]:
    try:
        pillow_image = BmpImageFile(stream)
    except OSError as error:
        if str(error).startswith("Unsupported"):
            raise UnsupportedVariantError(str(error).removeprefix("Unsupported BMP ")) from error
        raise
    file_size = stream.seek(0, os.SEEK_END)
    stream.seek(_FILE_HEADER_SIZE)
    header, icc = stream.read(_V5_HEADER_SIZE), b""
    if header[0] == _V5_HEADER_SIZE and header[56:60] == _EMBEDDED:
        offset, length = struct.unpack_from("<II", header, 112)
        stream.seek(_FILE_HEADER_SIZE + offset)
        icc = stream.read(min(length, 1 << 26))
    density = (
        Density.from_metres(*struct.unpack_from("<II", header, 24))
        if header[0] >= _INFO_HEADER_SIZE
        else None
    )
    depth, method = (
        struct.unpack_from("<HI", header, 14) if header[0] >= _INFO_HEADER_SIZE else (header[10], 0)
    )
    if pillow_image.width * pillow_image.height * depth > 8 * file_size * (
        4096 if method in _RLE_METHODS else 1
    ):
        raise CorruptFileError(
            f"{file_size:,} bytes are too few for {pillow_image.width}x{pillow_image.height} pixels"
        )
    calibrated = header[0] >= 108 and (
        header[56:60] == _LINKED or (not any(header[56:60]) and any(header[60:96]))
    )
    metadata = Metadata(
        icc=icc, density=density, dropped=("BMP's linked or calibrated colour space",) * calibrated
    )
    stream.seek(2)
    stream.seek(int.from_bytes(stream.read(4), "little") or file_size)
    has_next_file = _SIGNATURE.match(stream.read(_SIGNATURE_LENGTH))
    image = pillow.read_still_image(pillow_image, metadata, unused_alpha=(0,))  # As browsers do.
    if has_next_file:
        image.notices.extend(format_dropped_notices([trailer.FURTHER_IMAGES]))
    if image.pages[0].layout.palette and depth in (1, 4):
        image = replace(image, pages=[replace(image.pages[0], packed=depth)])
    return image


def find_end(reader: StreamReader) -> int | None:
    """Writers often declare a wrong file size, so it is trusted only if another BMP starts there."""
    size = int.from_bytes(reader.peek(4, 2), "little")
    return size if size and _SIGNATURE.match(reader.peek(_SIGNATURE_LENGTH, size)) else None


def write(stream: BinaryIO, image: ImageData[Strips], quality: int | None, pool: ThreadPool) -> None:
    (page,) = image.pages
    order, icc, density = (
        _CHANNEL_ORDERS[page.layout.channel_count],
        page.metadata.icc,
        page.metadata.effective_density,
    )
    packed = page.packed if page.packed in (1, 4) else None
    depth, alpha = packed or 8 * len(order), len(order) == 4
    stride = (page.width * depth + 31) // 32 * 4
    palette = np.linspace(0, 0xFFFFFF, 1 << depth if depth <= 8 else 0).round().astype("<u4")
    if page.layout.palette:
        palette = (page.layout.entries[: 1 << depth, :3] @ np.array([1 << 16, 1 << 8, 1])).astype("<u4")
    header_size = _V5_HEADER_SIZE if alpha or icc else _INFO_HEADER_SIZE
    start = _FILE_HEADER_SIZE + header_size + palette.nbytes
    end = start + stride * page.height
    header = struct.pack(
        "<IiiHHIIiiII4I4s48xIIII",
        *(header_size, page.width, page.height, 1, depth, 3 if alpha else 0, end - start),
        *(density.to_pixels_per_metre() if density and density.unit != 1 else (0, 0)),
        *(len(palette), 0),
        *((0xFF0000, 0xFF00, 0xFF, 0xFF000000) if alpha else (0, 0, 0, 0)),
        *((_EMBEDDED, 4, end - _FILE_HEADER_SIZE, len(icc), 0) if icc else (_SRGB, 4, 0, 0, 0)),
    )
    stream.write(
        b"BM" + struct.pack("<I4xI", end + len(icc), start) + header[:header_size] + palette.tobytes()
    )
    position = end  # Rows are stored bottom-up.
    for strip in next(image.frames)[0]:
        rows = np.zeros((len(strip), stride), np.uint8)
        if packed:
            strip = pack_samples(strip, packed, bool(page.layout.palette))[..., None]
        for index, channel in enumerate(order):
            rows[::-1, index : strip.shape[1] * len(order) : len(order)] = strip[..., channel]
        position = stream.seek(position - rows.nbytes)
        stream.write(rows.data)
    stream.seek(end)
    stream.write(icc)


_CAPABILITIES = BASIC_CHANNELS | Capability.PALETTE | Capability.ICC | Capability.DENSITY
CODEC = Codec(
    read,
    write,
    find_end,
    _CAPABILITIES,
    max_side=2**31 - 1,
    max_pixels=10**9,
    is_streaming=True,
    bilevel_depth=4,
)
