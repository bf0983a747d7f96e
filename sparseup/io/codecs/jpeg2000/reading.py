"""JPEG 2000 reader, and the estimate of a file's quality, which its headers do not declare."""

import io
from dataclasses import replace
from functools import partial
from typing import BinaryIO

import imagecodecs
import numpy as np

from sparseup.image.palette import scale_to_8_bits
from sparseup.image.types import ImageData, Page, decode_lazily, peek
from sparseup.io.codec import UnsupportedVariantError
from sparseup.io.codecs.common import compression, isobmff, trailer
from sparseup.io.codecs.jpeg2000 import boxes, codestream
from sparseup.io.codecs.jpeg2000.writing import Storage, compute_target_psnr, encode
from sparseup.io.stream_reader import StreamReader

_NATIVE_SUBSAMPLINGS = ([(1, 1), (2, 1), (2, 1)], [(1, 1), (2, 2), (2, 2)])
"""4:2:2 and 4:2:0, which imagecodecs converts to RGB at any depth."""
_MAX_LOSSLESS_RATIO = 3
"""Up to this compression ratio, a reversible file is treated as lossless without a trial."""
_SIZE_MARGIN, _HEADER_MARGIN = 1.2, 128
"""A lossless file is never smaller than its re-encoding by this factor and these bytes."""
_PSNR_STEPS = (24, 12, 6, 3)


def read(stream: BinaryIO) -> ImageData[np.ndarray]:
    data = stream.read()
    end, is_bare = find_end(StreamReader.from_bytes(data)), data.startswith(codestream.START)
    file = memoryview(b"" if is_bare else data)[:end]
    coded = memoryview(data) if is_bare else isobmff.find_first(file, b"jp2c")
    header = codestream.parse(StreamReader.from_bytes(coded), 0)
    precisions = [component.precision for component in header.components]
    if palette := isobmff.find_first(file, b"jp2h", b"pclr"):
        precisions = list(palette[3 : 3 + palette[2]])
    if len(set(precisions)) > 1:
        raise UnsupportedVariantError("components of different bit depths")
    depth, is_signed = precisions[0] % 128 + 1, precisions[0] > 127
    dtype = np.dtype(f"{'i' if is_signed else 'u'}{1 if depth <= 8 else 2 if depth <= 16 else 4}")
    bits = depth if depth > 8 and depth != 8 * dtype.itemsize and not is_signed else None
    layout = replace(boxes.read_layout(file, len(precisions), dtype), bits=bits)
    steps = [component[1:] for component in header.components]
    is_subsampled = set(steps) != {(1, 1)}
    needs_pillow = is_subsampled and steps not in _NATIVE_SUBSAMPLINGS
    if needs_pillow and (depth != 8 or is_signed or len(steps) > 4):
        raise UnsupportedVariantError(f"{len(steps)} components of {depth} bits with subsampling {steps[:4]}")
    metadata = boxes.read_metadata(file)
    page = Page(
        header.height,
        header.width,
        layout,
        metadata,
        0 if header.is_reversible else compression.UNKNOWN,
        from_instrument=bool(metadata.geotiff_fields),
        # A trial encoding of other samples than the coded ones would prove nothing.
        storage=None
        if palette or is_subsampled or depth < 8
        else Storage(header.end, header.has_colour_transform),
    )
    frames = decode_lazily(
        partial(_decode, boxes.remove_icc_profile(file) if file else data, depth, needs_pillow)
    )
    notices = trailer.build_notices(data, end, data[:8] if file else data[:4])
    return ImageData([page], frames, lossless=header.is_reversible, notices=notices)


def find_end(reader: StreamReader) -> int | None:
    if reader.peek(2) == codestream.START:
        return codestream.parse(reader, 0).end
    return isobmff.find_end(reader, lambda reader, start: codestream.parse(reader, start).end)


def _decode(data: bytes, depth: int, needs_pillow: bool) -> np.ndarray:
    if needs_pillow:
        from PIL.Jpeg2KImagePlugin import Jpeg2KImageFile

        return np.asarray(Jpeg2KImageFile(io.BytesIO(data)))
    pixels = imagecodecs.jpeg2k_decode(data, planar=False)
    return pixels if depth >= 8 or pixels.dtype.kind == "i" else scale_to_8_bits(pixels, depth)


def probe(image: ImageData[np.ndarray], keeps_format: bool) -> ImageData[np.ndarray]:
    """Estimate the quality of `image` by comparing its coded size with trial encodings of its pixels.

    A reversible file is lossy if lossless coding needs more bytes than it has. If `keeps_format`, the result's
    target PSNR is raised to the highest at which the pixels still fit the input's size.
    """
    (page,) = image.pages
    if not isinstance(storage := page.storage, Storage):
        return image
    raw_size = page.height * page.width * page.layout.channel_count * page.layout.depth / 8
    if image.lossless and raw_size <= _MAX_LOSSLESS_RATIO * storage.coded_size:
        return image
    pixels, image = peek(image)

    def measure_size(psnr: float | None) -> int:
        return len(encode(pixels, page.layout, psnr, storage.has_colour_transform, thread_count=1))

    if image.lossless and measure_size(None) <= _SIZE_MARGIN * storage.coded_size + _HEADER_MARGIN:
        return image
    psnr = compute_target_psnr(page, None)
    if keeps_format and measure_size(psnr + _PSNR_STEPS[-1]) <= storage.coded_size:
        for step in _PSNR_STEPS:  # Bisection.
            psnr += step if measure_size(psnr + step) <= storage.coded_size else 0
    return replace(image, pages=[replace(page, storage=storage._replace(psnr=psnr))], lossless=False)
