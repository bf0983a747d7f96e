"""JPEG 2000 writer. Lossy coding targets a PSNR relative to the range of the data."""

import math
from typing import BinaryIO, NamedTuple

import imagecodecs
import numpy as np

from sparseup.image.types import ImageData, Layout, Page, Strips, assemble
from sparseup.io.codec import is_lossless
from sparseup.io.codecs.common.isobmff import pack_box_header
from sparseup.io.codecs.jpeg2000 import boxes
from sparseup.runtime.thread_pool import ThreadPool

_DEFAULT_QUALITY = 95
_MIN_LOSSY_ERROR = 0.5
"""In levels, RMS. The 9/7 wavelet with OpenJPEG's quantiser cannot reach less, so the 5/3 wavelet is used."""
_SAFE_CHROMA_FRACTION = 0.625
"""Colour differences up to this fraction of the range cannot overflow OpenJPEG's two guard bits."""


class Storage(NamedTuple):
    coded_size: int
    """The bytes of the input's codestream."""
    has_colour_transform: bool
    psnr: float | None = None
    """The input's estimated PSNR in dB, or the default target if that is higher."""


def compute_target_psnr(page: Page, quality: int | None) -> float:
    """Return the PSNR for `quality`, relative to the bit depth. 95 gives 46 dB of the data's range, as in JPEG."""
    return 22.25 + (quality or _DEFAULT_QUALITY) / 4 - 20 * math.log10(page.range_fraction)


def encode(
    pixels: np.ndarray, layout: Layout, psnr: float | None, use_colour_transform: bool, thread_count: int
) -> bytes:
    """Return a codestream for `pixels` (height, width, channel). A `psnr` of None is lossless."""
    return bytes(
        imagecodecs.jpeg2k_encode(
            pixels,
            None if psnr is None else round(psnr),
            codecformat="j2k",
            planar=False,
            bitspersample=layout.bits,
            reversible=psnr is None,
            mct=use_colour_transform,
            numthreads=thread_count,
        )
    )


def _encode_image(image: ImageData[Strips], quality: int | None, pool: ThreadPool) -> bytes:
    (page,) = image.pages
    layout, pixels = page.layout, assemble(page, next(image.frames)[0])
    psnr = (isinstance(page.storage, Storage) and page.storage.psnr) or compute_target_psnr(page, quality)
    is_rgb = layout.colour == "rgb"
    if not is_lossless(image, quality) and 2**layout.depth / 10 ** (psnr / 20) >= _MIN_LOSSY_ERROR:
        return encode(pixels, layout, psnr, is_rgb, pool.thread_count)
    data = encode(pixels, layout, None, is_rgb, pool.thread_count)
    # The reversible colour transform adds a bit, which OpenJPEG does not reserve: hard colour edges can overflow.
    if is_rgb and _compute_max_chroma(pixels) > _SAFE_CHROMA_FRACTION * 2**layout.depth:
        decoded = imagecodecs.jpeg2k_decode(data, planar=False, numthreads=pool.thread_count)
        if not np.array_equal(decoded, pixels):
            return encode(pixels, layout, None, False, pool.thread_count)
    return data


def _compute_max_chroma(pixels: np.ndarray) -> int:
    """Return the maximum of |R - G| and |B - G|."""
    blocks = np.array_split(pixels, -(-len(pixels) // 64))
    return max(int(np.abs(block[..., 0:3:2].astype(np.int64) - block[..., 1:2]).max()) for block in blocks)


def write_codestream(
    stream: BinaryIO, image: ImageData[Strips], quality: int | None, pool: ThreadPool
) -> None:
    stream.write(_encode_image(image, quality, pool))


def write(stream: BinaryIO, image: ImageData[Strips], quality: int | None, pool: ThreadPool) -> None:
    data = _encode_image(image, quality, pool)
    stream.writelines([boxes.pack_headers(image.pages[0]), pack_box_header(b"jp2c", len(data)), data])
