"""HEIC, through the optional pillow-heif. It is never registered as a Pillow plugin, which is global state."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from typing import Any, BinaryIO

import numpy as np

from sparseup.errors import InputError
from sparseup.image import colour
from sparseup.image.metadata import xmp
from sparseup.image.metadata.container import HdrLuminance, Metadata
from sparseup.image.metadata.exif import PREFIX, Exif
from sparseup.image.types import NO_DELAY, ImageData, Layout, Page, Strips, assemble, format_dropped_notices
from sparseup.io.codec import BASIC_CHANNELS, PHOTO_METADATA, Capability, Codec, select_lossy_quality
from sparseup.io.codecs.common import compression, isobmff, pillow, quantisers, trailer
from sparseup.io.stream_reader import StreamReader
from sparseup.runtime.thread_pool import ThreadPool

try:
    import pillow_heif
except ImportError:
    raise InputError("HEIC needs an extra. In sparseup's source directory: pip install '.[heif]'") from None

_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_MAX_UNTILED_SIDE = 4096
"""Larger images are tiled, because the hardware HEVC decoders of phones accept no larger frames."""
_DEFAULT_QUALITY = 65
"""About the PSNR of JPEG at quality 95."""
_MAX_EFFECTIVE_QUALITY, _LOSSLESS = 98, -1
"""x265's finest quantiser is too coarse for data of a very narrow range, which is coded without quantisation."""


def read(stream: BinaryIO) -> ImageData[np.ndarray]:
    data = stream.read()
    file = pillow_heif.open_heif(data, convert_hdr_to_8bit=False, hdr_to_16bit=False)
    heif_images = sorted(file, key=lambda heif_image: not heif_image.info["primary"])
    items, strength = isobmff.Items(memoryview(data)), compression.UNKNOWN
    with contextlib.suppress(ValueError, LookupError):
        strength = _estimate_compression(items)
    pages = [_read_page(heif_image, strength, items.read_luminance()) for heif_image in heif_images]
    sequence = ["its sequence of frames"] * bool(isobmff.find_first(memoryview(data), b"moov"))
    notices = format_dropped_notices(items.name_unsupported() + sequence)
    notices += trailer.build_notices(data, isobmff.find_end(StreamReader.from_bytes(data)), b"ftyp")
    return ImageData(pages, _decode_frames(heif_images), lossless=False, notices=notices)


def _estimate_compression(items: isobmff.Items) -> int:
    coded_items = items.get_coded_items()
    item = coded_items[len(coded_items) // 2]
    nal_units, remaining = [], items.get_properties(item, b"hvcC")[0][23:]
    while remaining:  # Arrays of parameter sets.
        count, remaining = int.from_bytes(remaining[1:3]), remaining[3:]
        for _ in range(count):
            end = 2 + int.from_bytes(remaining[:2])
            nal_units.append(bytes(remaining[2:end]))
            remaining = remaining[end:]
    remaining = items.get_data(item)
    while len(remaining) > 4 and len(nal_units) < 32:
        nal_units.append(bytes(remaining[4:68]))
        remaining = remaining[4 + int.from_bytes(remaining[:4]) :]
    return compression.from_hevc(quantisers.parse_hevc_quantiser(nal_units))


def _read_page(heif_image: Any, strength: int, brightness: HdrLuminance) -> Page:
    info, depth = heif_image.info, heif_image.info["bit_depth"]
    channels = 1 if heif_image.mode.startswith("I") else len(heif_image.mode.partition(";")[0])
    layout = (
        Layout.from_channel_count(channels, np.uint8)
        if depth == 8
        else Layout.from_channel_count(channels, np.uint16, depth)
    )
    if heif_image.premultiplied_alpha:
        layout = replace(layout, extras=("premultiplied",))
    profile = info.get("nclx_profile")
    metadata = Metadata(
        icc=info.get("icc_profile") or b"",
        cicp=profile
        and isobmff.normalise_cicp(profile["color_primaries"], profile["transfer_characteristics"]),
        hdr_luminance=brightness,
        exif=Exif.parse(info.get("exif")),
        xmp=info.get("xmp") or b"",
    )
    # libheif applies the container's rotation. The EXIF orientation only duplicates it.
    stored_size = heif_image.size if metadata.exif.orientation > 4 else heif_image.size[::-1]
    return Page(
        heif_image.size[1], heif_image.size[0], layout, metadata.apply_orientation(stored_size), strength
    )


def _decode_frames(heif_images: list[Any]) -> Iterator[tuple[np.ndarray, Fraction]]:
    while heif_images:
        yield np.asarray(heif_images.pop(0)), NO_DELAY


def write(stream: BinaryIO, image: ImageData[Strips], quality: int | None, pool: ThreadPool) -> None:
    file = pillow_heif.HeifFile()
    for page, (strips, _) in zip(image.pages, image.frames, strict=True):
        mode = _MODES[page.layout.channel_count] + (f";{page.layout.depth}" if page.layout.bits else "")
        pixels = assemble(page, strips)
        if page.layout.premultiplied:
            pixels = colour.unpremultiply_alpha(pixels, page.layout)
        heif_image = file.add_frombytes(mode, (page.width, page.height), pixels.tobytes())
        # The encoder would add a rotation for an orientation in EXIF or XMP.
        metadata = replace(
            page.metadata,
            exif=page.metadata.exif.reset_orientation(),
            xmp=xmp.reset_orientation(page.metadata.xmp),
        )
        options = pillow.build_metadata_options(metadata)
        options["exif"] = options["exif"] and PREFIX + options["exif"]
        heif_image.info |= {key: value for key, value in options.items() if value} | _build_light_level_info(
            metadata.hdr_luminance
        )
        if max(page.height, page.width) > _MAX_UNTILED_SIDE:
            heif_image.info["tile_size"] = 1024
        if cicp := page.metadata.cicp:
            heif_image.info["nclx_profile"] = {
                "color_primaries": cicp.primaries,
                "transfer_characteristics": cicp.transfer,
                "matrix_coefficients": 6,
                "full_range_flag": 1,
            }
    selected_quality = select_lossy_quality(image, quality, _DEFAULT_QUALITY)
    quality = (
        _LOSSLESS if quality is None and selected_quality >= _MAX_EFFECTIVE_QUALITY else selected_quality
    )
    file.save(stream, quality=quality, enc_params={"preset": "superfast"})


def _build_light_level_info(brightness: HdrLuminance) -> dict[str, dict[str, Any]]:
    (content, display), info = isobmff.to_light_levels(brightness), {}
    if content:
        names: tuple[str, ...] = "max_content_light_level", "max_pic_average_light_level"
        info["content_light_level"] = dict(zip(names, content, strict=True))
    if display:
        names = (
            "white_point_x",
            "white_point_y",
            "max_display_mastering_luminance",
            "min_display_mastering_luminance",
        )
        primaries: dict[str, Any] = {
            "display_primaries_x": display[0:6:2],
            "display_primaries_y": display[1:6:2],
        }
        info["mastering_display_colour_volume"] = primaries | dict(zip(names, display[6:], strict=True))
    return info


CODEC = Codec(
    read,
    write,
    isobmff.find_end,
    BASIC_CHANNELS | PHOTO_METADATA | Capability.PAGES | Capability.CICP | Capability.HDR_LUMINANCE,
    max_side=16_384,
    depths=(8, 10, 12),
    compression="lossy",
    restrict_metadata=isobmff.select_colour_space,
)
