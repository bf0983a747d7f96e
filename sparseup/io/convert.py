"""Convert an image to what the output format supports. This precedes upscaling, where it is cheapest."""

from dataclasses import replace
from fractions import Fraction
from itertools import islice
from typing import Any

import numpy as np

from sparseup.errors import OutputError
from sparseup.image import nodata
from sparseup.image.metadata import imagej, ome
from sparseup.image.metadata.container import EMPTY_METADATA, HdrLuminance, Metadata
from sparseup.image.metadata.exif import Exif
from sparseup.image.metadata.tags import Tag
from sparseup.image.types import ImageData, Page, format_dropped_notices, map_frames, map_unique_pages, peek
from sparseup.io import quality
from sparseup.io.codec import Capability
from sparseup.io.formats import Format
from sparseup.io.options import OutputOptions
from sparseup.io.pixel_conversion import PixelConversion
from sparseup.io.reading import apply_orientation

_MAX_CLAMPED_DELAY, _CLAMPED_DELAY = Fraction(1, 100), Fraction(1, 10)
"""In seconds. Browsers replace a frame delay of at most the first value with the second."""

_METADATA_FIELDS: tuple[tuple[str, Capability, str, Any], ...] = (
    ("exif", Capability.EXIF, "EXIF", Exif()),
    ("xmp", Capability.XMP, "XMP", b""),
    ("iptc", Capability.IPTC, "IPTC", b""),
    ("comment", Capability.COMMENT, "comment", b""),
    ("text", Capability.TEXT, "text", ()),
    ("geotiff_fields", Capability.GEOREFERENCE, "GeoTIFF", {}),
    ("imagej_fields", Capability.MICROSCOPY, "ImageJ's labels and colours", {}),
    ("hdr_luminance", Capability.HDR_LUMINANCE, "HDR brightness", HdrLuminance()),
    ("gain_map", Capability.GAIN_MAP, "HDR gain map", None),
)
"""For each field of `Metadata`: its name, the capability that it requires, its label, and its empty value."""


def convert_image(
    image: ImageData[np.ndarray], source: Format, target: Format, options: OutputOptions
) -> ImageData[np.ndarray]:
    """Return `image` converted to what `target` supports, with a notice for each loss."""
    image = quality.measure_input(image, source, target, options.quality)
    image.notices.extend(quality.list_quality_notices(image, target, options.quality))
    is_same_format, capabilities, first_page = source is target, target.codec.capabilities, image.pages[0]
    is_plain = not (first_page.layout.palette or first_page.packed) and first_page.metadata is EMPTY_METADATA
    if is_same_format and is_plain and len(image.pages) == 1 and image.loop_count is None:
        return image  # Fast path for large batches of icons.
    if options.strip or not is_same_format:
        image = apply_orientation(image)
    image = _convert_frames(image, target)
    if (
        image.loop_count is not None and not is_same_format
    ):  # Other viewers clamp short delays differently for each format.
        frames = (
            (pixels, delay if delay > _MAX_CLAMPED_DELAY else _CLAMPED_DELAY)
            for pixels, delay in image.frames
        )
        image = replace(image, frames=frames)
    has_nodata = first_page.layout.nodata_value is not None
    if not is_same_format and len(image.pages) == 1 and (has_nodata or first_page.layout.dtype.kind == "f"):
        pixels, image = peek(image)
        has_nodata = nodata.find_nodata_mask(pixels, first_page.layout.nodata_value) is not None

    is_animated = image.loop_count is not None

    def plan_page(page: Page) -> tuple[Page, PixelConversion]:
        metadata = page.metadata.strip() if options.strip else page.metadata
        image.notices.extend(format_dropped_notices(metadata.list_dropped_items()))
        conversion = PixelConversion(
            replace(page, metadata=metadata) if options.strip else page, target, image.notices
        )
        conversion.plan_steps(options, is_same_format, has_nodata)
        metadata = _convert_metadata(conversion.metadata, target, image.notices)
        packed = None
        if page.discrete and not conversion.steps and Capability.PALETTE in capabilities:
            packed = page.packed
        elif not page.discrete and _is_bilevel(page) and not is_animated:
            packed = target.codec.bilevel_depth if conversion.layout.channel_count == 1 else None
        storage = page.storage if is_same_format else None
        return replace(
            page,
            layout=conversion.layout,
            metadata=metadata,
            from_instrument=page.is_scientific,
            packed=packed,
            storage=storage,
        ), conversion

    pages, conversions = zip(*map_unique_pages(plan_page, image.pages), strict=True)
    return replace(image, pages=pages, frames=map_frames(image, (item.apply for item in conversions)))


def _is_bilevel(page: Page) -> bool:
    """Return whether `page` is a 1-bit document. Its edges need few grey levels, and 8 bits would bloat the file."""
    layout = page.layout
    return page.packed == 1 and not (layout.palette or page.is_scientific or layout.nodata_value is not None)


def _convert_frames(image: ImageData[np.ndarray], target: Format) -> ImageData[np.ndarray]:
    capabilities = target.codec.capabilities
    if image.poster and Capability.POSTER not in capabilities:
        image = replace(image, pages=image.pages[1:], frames=islice(image.frames, 1, None), poster=False)
        image.notices.extend(format_dropped_notices(["the poster frame of its animation"]))
    count = len(image.pages)
    if image.loop_count is None:
        if count > 1 and Capability.PAGES not in capabilities:
            raise OutputError(f"has {count} pages, and {target.name} supports one. Write TIFF instead.")
        return image
    if count > 1 and Capability.ANIMATION in capabilities:
        if (limit := target.codec.max_loop_count) and image.loop_count > limit:
            image.notices.append(f"Its loop count is reduced to {limit:,}, the maximum of {target.name}.")
            return replace(image, loop_count=limit)
        return image
    if count > 1:
        if Capability.PAGES not in capabilities:
            raise OutputError(f"has {count} frames, and {target.name} supports one. Write PNG or WebP.")
        image.notices.append("Its frames become pages, without their timing.")
    return replace(image, loop_count=None)


def _convert_metadata(before: Metadata, target: Format, notices: list[str]) -> Metadata:
    if before.text or before.comment:
        from sparseup.io.user_comment import move_text_to_exif

        before = move_text_to_exif(before, target.codec)
    codec, after, dropped_labels = target.codec, before, []
    if unsupported := {
        name: empty
        for name, capability, _, empty in _METADATA_FIELDS
        if getattr(before, name) and capability not in codec.capabilities
    }:
        after = replace(before, **unsupported)
    text = after.exif.description
    if (
        text
        and Capability.MICROSCOPY not in codec.capabilities
        and (ome.is_ome_description(text) or imagej.is_imagej_description(text))
    ):
        before, after = (
            replace(item, exif=item.exif.remove_tags(Tag.DESCRIPTION)) for item in (before, after)
        )
        dropped_labels.append("the microscopy description")
    if (
        Capability.DENSITY not in codec.capabilities
        and (density := before.effective_density)
        and density.is_informative
    ):
        dropped_labels.append("resolution")
    after = codec.restrict_metadata(after) if codec.restrict_metadata else after
    if after is not before:
        dropped_labels += [
            label for name, _, label, _ in _METADATA_FIELDS if getattr(before, name) != getattr(after, name)
        ]
    notices += [f"{target.name} cannot store some of its metadata: {label}." for label in dropped_labels]
    return after
