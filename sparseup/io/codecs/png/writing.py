"""Streaming PNG and APNG writer. Worker threads filter, compress and checksum blocks of rows."""

import itertools
import struct
from collections.abc import Iterator
from fractions import Fraction
from typing import BinaryIO

import numpy as np
from zlib_ng import zlib_ng

from sparseup.image.types import ImageData, Page, Strips, join, regroup_strips
from sparseup.io.codecs.common.deflate import BLOCK_BYTES, deflate, get_scratch_array
from sparseup.io.codecs.common.samples import pack_samples
from sparseup.io.codecs.png.chunks import COLOUR_TYPES, INDEXED, SIGNATURE, Storage, pack_chunk, pack_metadata
from sparseup.runtime.thread_pool import ThreadPool

_ZLIB_HEADER = b"\x78\x9c"
_ADLER_MODULUS = 65521
_FILTER_UP = 2
_END = pack_chunk(b"IEND")
_Block = tuple[list[np.ndarray], np.ndarray | None, bytes, bool]
"""A block's strips, the row above it, its APNG sequence number, and whether it is the last block."""


def write(stream: BinaryIO, image: ImageData[Strips], quality: int | None, pool: ThreadPool) -> None:
    page = image.pages[0]
    storage = page.storage if isinstance(page.storage, Storage) else Storage()
    key = b"".join(value.to_bytes(2) for value in page.key) if page.discrete and page.storage else b""
    channel_count = page.layout.channel_count - bool(key)
    colour_type = INDEXED if page.layout.palette else COLOUR_TYPES[channel_count]
    header = struct.pack(">IIBB3x", page.width, page.height, page.packed or page.layout.depth, colour_type)
    start = [SIGNATURE, pack_chunk(b"IHDR", header), *pack_metadata(page.metadata)]
    stream.write(b"".join([*start, *_pack_colour_chunks(page, key, storage.background)]))
    if image.loop_count is not None:
        stream.write(
            pack_chunk(b"acTL", struct.pack(">II", len(image.pages) - image.poster, image.loop_count))
        )
    sequence = (number.to_bytes(4) for number in itertools.count())
    for index, (strips, delay) in enumerate(image.frames):
        if image.loop_count is not None and index >= image.poster:
            control = struct.pack(">II8xHH2x", page.width, page.height, *_to_delay_fraction(delay))
            stream.write(pack_chunk(b"fcTL", next(sequence), control))
        stream.writelines(_pack_data_chunks(page, channel_count, strips, sequence if index else None, pool))
    stream.write(_END)


def _pack_colour_chunks(page: Page, key: bytes, background: tuple[float, ...]) -> Iterator[bytes]:
    layout = page.layout
    if layout.palette:
        entries = layout.entries[: 1 << (page.packed or 8)]
        yield pack_chunk(b"PLTE", entries[:, :3].tobytes())
        key = entries[:, 3].tobytes().rstrip(b"\xff")
    elif layout.nodata_value is not None:
        key = int(layout.nodata_value).to_bytes(2) * layout.colour_channel_count
    if key:
        yield pack_chunk(b"tRNS", key)
    if len(background) == 3 and layout.palette:
        yield pack_chunk(b"bKGD", bytes([np.abs(entries[:, :3] / 255 - background).sum(1).argmin()]))
    elif len(background) == 3:
        peak = 2**page.packed - 1 if page.packed else layout.peak
        yield pack_chunk(
            b"bKGD", *(round(value * peak).to_bytes(2) for value in background[: layout.colour_channel_count])
        )


def _to_delay_fraction(delay: Fraction) -> tuple[int, int]:
    """Return `delay` in seconds as a 16-bit numerator and denominator."""
    if max(delay.numerator, delay.denominator) > 0xFFFF:
        delay = delay.limit_denominator(max(1, int(0xFFFF / max(delay, Fraction(1)))))
    return min(delay.numerator, 0xFFFF), delay.denominator


def _to_scanlines(pixels: np.ndarray, page: Page, channel_count: int) -> np.ndarray:
    """Return `pixels` as unfiltered scanlines (row, byte)."""
    if page.packed:
        return pack_samples(pixels, page.packed, bool(page.layout.palette))
    pixels = np.ascontiguousarray(pixels[..., :channel_count], pixels.dtype.newbyteorder(">"))
    return pixels.view(np.uint8).reshape(len(pixels), -1)


def _filter_scanlines(rows: np.ndarray, above: np.ndarray, page: Page, channel_count: int) -> np.ndarray:
    residuals = get_scratch_array((len(rows), 1 + rows.shape[1]), np.uint8)
    if (
        page.discrete or page.packed
    ):  # Labels and packed samples do not benefit from prediction, but a repeated row filters to zeros.
        repeats = np.append((rows[0] == above).all(), (rows[1:] == rows[:-1]).all(axis=1))
        residuals[:, 0], residuals[:, 1:] = 0, rows
        residuals[repeats], residuals[repeats, 0] = 0, _FILTER_UP
    else:
        from sparseup.kernels.png import filter_rows  # Here, so that reading a PNG does not import Numba.

        filter_rows(rows, above, channel_count * page.layout.dtype.itemsize, residuals)
    return residuals


def _pack_data_chunks(
    page: Page, channel_count: int, strips: Strips, sequence: Iterator[bytes] | None, pool: ThreadPool
) -> Iterator[bytes]:
    """Yield one zlib stream as IDAT chunks, or as fdAT chunks numbered by `sequence`."""
    name, block_rows = b"fdAT" if sequence else b"IDAT", max(1, BLOCK_BYTES // page.row_bytes)

    def iter_blocks() -> Iterator[_Block]:
        above = None
        for top, parts in zip(itertools.count(0, block_rows), regroup_strips(strips, block_rows)):
            yield parts, above, next(sequence) if sequence else b"", top + block_rows >= page.height
            above = parts[-1][-1:].copy()

    def encode(block: _Block) -> tuple[bytes, int, int]:
        parts, above, number, last = block
        rows = _to_scanlines(join(parts), page, channel_count)
        previous_row = (
            np.zeros(rows.shape[1], np.uint8)
            if above is None
            else _to_scanlines(above, page, channel_count)[0]
        )
        residuals = _filter_scanlines(rows, previous_row, page, channel_count)
        if above is None and last:
            return pack_chunk(name, number, deflate(residuals, wrapped=True)), 0, 0
        data = deflate(residuals, wrapped=False, last=last)
        return (
            pack_chunk(name, number, _ZLIB_HEADER * (above is None), data),
            zlib_ng.adler32(residuals.data),
            residuals.size,
        )

    if page.height <= block_rows:
        (only,) = iter_blocks()
        yield encode(only)[0]
        return
    low, high = 1, 0
    for data, checksum, length in pool.map(encode, iter_blocks()):
        # Adler-32 is a running sum and a sum of running sums, so those of the blocks can be joined.
        high = (high + (checksum >> 16) + length * (low - 1)) % _ADLER_MODULUS
        low = (low + (checksum & 0xFFFF) - 1) % _ADLER_MODULUS
        yield data
    yield pack_chunk(name, next(sequence) if sequence else b"", struct.pack(">HH", high, low))
