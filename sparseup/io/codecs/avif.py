"""AVIF. Pillow's libavif binding supports animation and metadata; imagecodecs' supports 10 and 12 bits."""

import contextlib
import io
from dataclasses import replace
from functools import partial
from typing import BinaryIO

import imagecodecs
import numpy as np
from PIL.AvifImagePlugin import AvifImageFile

from sparseup.image.metadata.container import Cicp
from sparseup.image.metadata.tags import Tag
from sparseup.image.types import (
    ImageData,
    Layout,
    Page,
    Strips,
    assemble,
    decode_lazily,
    format_dropped_notices,
)
from sparseup.io import writing
from sparseup.io.codec import (
    BASIC_CHANNELS,
    PHOTO_METADATA,
    Capability,
    Codec,
    is_lossless,
    select_lossy_quality,
)
from sparseup.io.codecs.common import compression, isobmff, pillow, quantisers, trailer
from sparseup.io.stream_reader import StreamReader
from sparseup.runtime.thread_pool import ThreadPool

_ENCODER_SPEED = 8
_DEFAULT_QUALITY = 90


def read(stream: BinaryIO) -> ImageData[np.ndarray]:
    data = stream.read()
    pillow_image = AvifImageFile(io.BytesIO(data))
    file, frame_count = memoryview(data), pillow_image.n_frames
    items = isobmff.Items(file)
    page = pillow.read_page(pillow_image)
    strength, flags, lossless = compression.UNKNOWN, 0, False
    with contextlib.suppress(ValueError, LookupError):
        coded_items = items.get_coded_items()
        flags = items.get_properties(coded_items[len(coded_items) // 2], b"av1C")[0][2]
        quantiser_index = quantisers.parse_av1_quantiser(
            bytes(items.get_data(coded_items[len(coded_items) // 2])[:4096])
        )
        strength, lossless = compression.from_av1(quantiser_index), quantiser_index == 0
    metadata = replace(page.metadata, cicp=items.read_cicp(), hdr_luminance=items.read_luminance())
    page, is_high_depth = replace(page, compression=strength, metadata=metadata), flags & 0x40
    notices = format_dropped_notices(
        items.name_unsupported() + [trailer.FURTHER_IMAGES] * (items.count_images() > 1)
    )
    notices += trailer.build_notices(data, isobmff.find_end(StreamReader.from_bytes(data)), b"ftyp")
    if frame_count > 1 or not is_high_depth:
        notices += ["Its frames are reduced to 8 bits."] if is_high_depth else []
        plays = isobmff.read_loop_count(file) if frame_count > 1 else None
        image = ImageData(
            [page] * frame_count,
            pillow.decode_frames(pillow_image, frame_count),
            plays,
            lossless=lossless,
            notices=notices,
        )
    else:
        channels = (1 if flags & 0x10 else 3) + len(page.layout.extras)
        page = replace(
            page, layout=Layout.from_channel_count(channels, np.uint16, 12 if flags & 0x20 else 10)
        )
        frames = decode_lazily(partial(imagecodecs.avif_decode, data, 0))
        image = ImageData([page], frames, lossless=lossless, notices=notices)
    crop = items.read_crop(*page.size)
    return writing.crop_pages(image, [crop] * frame_count) if crop else image


def write(stream: BinaryIO, image: ImageData[Strips], quality: int | None, pool: ThreadPool) -> None:
    page = image.pages[0]
    # The orientation is already applied, and AVIF ignores the EXIF orientation.
    page = replace(
        page, metadata=replace(page.metadata, exif=page.metadata.exif.remove_tags(Tag.ORIENTATION))
    )
    if image.loop_count is not None and (quality == 100 or (page.discrete and quality is None)):
        image.notices.append(
            "Animated AVIF has no lossless mode, so values change slightly. Write PNG or WebP."
        )
    quality = 100 if is_lossless(image, quality) else select_lossy_quality(image, quality, _DEFAULT_QUALITY)
    encode = _encode_still if image.loop_count is None else _encode_frames
    # libaom's output is identical for all thread counts above one.
    file = memoryview(bytearray(encode(page, image, quality, min(max(2, pool.thread_count), 64))))
    isobmff.set_cicp(file, _select_cicp(page))
    if image.loop_count is not None and page.metadata.hdr_luminance:
        image.notices.append("AVIF cannot store some of its metadata: HDR brightness.")
    if image.loop_count:
        isobmff.set_loop_count(file, image.loop_count)
    stream.write(file)


def _select_cicp(page: Page) -> Cicp:
    """Return the CICP code points to declare. HEIF requires "unspecified" alongside an ICC profile."""
    unspecified = Cicp(isobmff.UNSPECIFIED, isobmff.UNSPECIFIED)
    return page.metadata.cicp or (unspecified if page.metadata.icc else Cicp(1, 13))


def _encode_still(page: Page, image: ImageData[Strips], quality: int, threads: int) -> bytes:
    pixels = assemble(page, next(image.frames)[0])
    lossless = quality == 100 and page.layout.colour == "rgb"
    encoded = imagecodecs.avif_encode(
        pixels,
        quality,
        speed=_ENCODER_SPEED,
        bitspersample=page.layout.depth,
        pixelformat="yuv444" if page.layout.colour == "rgb" else "yuv400",
        primaries=_select_cicp(page).primaries,
        transfer=_select_cicp(page).transfer,
        matrix=0 if lossless else 6,
        numthreads=threads,
    )
    return isobmff.Items(memoryview(encoded)).add_metadata(page.metadata)


def _encode_frames(page: Page, image: ImageData[Strips], quality: int, threads: int) -> bytes:
    output = io.BytesIO()
    if (peak := page.layout.peak) > 255:
        image.notices.append("Reduced to 8 bits for animated AVIF.")
        table = np.rint(np.arange(peak + 1) * (255 / peak)).astype(np.uint8)
        image = replace(image, frames=((map(table.take, strips), delay) for strips, delay in image.frames))
        page = replace(page, layout=replace(page.layout, dtype=table.dtype, bits=None))
    options = {"quality": quality, "speed": _ENCODER_SPEED, "subsampling": "4:4:4", "max_threads": threads}
    pillow.save_frames(output, "AVIF", replace(image, pages=[page]), options)
    return output.getvalue()


CODEC = Codec(
    read,
    write,
    isobmff.find_end,
    BASIC_CHANNELS | PHOTO_METADATA | Capability.ANIMATION | Capability.CICP | Capability.HDR_LUMINANCE,
    max_side=32_768,  # Both limits are those of libavif's decoder.
    max_pixels=16_384**2,
    depths=(8, 10, 12),
    compression="either",
    restrict_metadata=isobmff.select_colour_space,
)
