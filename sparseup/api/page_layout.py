"""The sizes of an image file's result pages: their limits, their cropping, and the memory that they need."""

import math
import os
from collections.abc import Iterator, Sequence

import numpy as np

from sparseup import pipeline
from sparseup.api.sizing import compute_sizing
from sparseup.api.targets import STREAM_NAME
from sparseup.image.padding import pad_page
from sparseup.image.types import ImageData, Page, map_unique_pages
from sparseup.io import writing
from sparseup.io.codec import Capability
from sparseup.io.formats import WEBP, Format
from sparseup.options import list_ignored_options
from sparseup.settings import Settings


def check_output_sizes(sizes: list[tuple[int, int]], format: Format, settings: Settings) -> None:
    pipeline.check_result_size(sum(map(math.prod, sizes)), settings)
    format.check_sizes(sizes)


def estimate_peak_memory(pages: Sequence[Page], format: Format, settings: Settings) -> int:
    """Return the approximate bytes needed to upscale `pages`. Raises OutputError if the first result is too large."""
    sizes = map_unique_pages(
        lambda page: compute_sizing(*page.size, settings, page.metadata).padded_size, pages
    )
    check_output_sizes(sizes[:1], format, settings)
    # A palette may be expanded to four channels.
    pixel_bytes = [4 if page.layout.palette else page.row_bytes // page.width for page in pages]
    input_bytes = max(math.prod(page.size) * count for page, count in zip(pages, pixel_bytes, strict=True))
    result_bytes = sum(math.prod(size) * count for size, count in zip(sizes, pixel_bytes, strict=True))
    buffered = (
        min(result_bytes, 3 * pipeline.MAX_STRIP_BYTES) if format.supports_streaming else 2 * result_bytes
    )
    return 2 * input_bytes + buffered


def lay_out_pages(
    image: ImageData[np.ndarray],
    source_pages: Sequence[Page],
    format: Format,
    target_name: str,
    settings: Settings,
) -> tuple[ImageData[np.ndarray], list[Page]]:
    """Return the part of the converted `image` that is upscaled, and the pages of the result."""
    # The conversion may have dropped the resolution, which gives the pixel aspect ratio.
    pairs = zip(image.pages, source_pages, strict=False)
    sizings = [compute_sizing(*page.size, settings, source.metadata) for page, source in pairs]
    check_output_sizes([sizing.padded_size for sizing in sizings], format, settings)
    image.notices.extend(sizings[0].notices)
    if settings.fill:
        image = writing.crop_pages(image, [sizing.crop for sizing in sizings])
    file_name = None if target_name == STREAM_NAME else os.path.basename(target_name)
    dpi = "keep" if all(sizing.is_copy for sizing in sizings) else settings.dpi
    pages = writing.resize_pages(image, [sizing.size for sizing in sizings], dpi, file_name)
    image.notices.extend(_list_unapplied_options(pages, format, settings))
    if settings.pad:
        padded_sizes = {id(page): sizing.padded_size for page, sizing in zip(pages, sizings, strict=True)}
        background, notices = settings.background_rgb, image.notices
        pages = map_unique_pages(
            lambda page: pad_page(page, padded_sizes[id(page)], background, notices), pages
        )
    if format.codec.check_page:
        format.codec.check_page(pages[0])
    return image, pages


def is_unchanged_copy(pages: Sequence[Page], settings: Settings) -> bool:
    """Return whether `--larger copy` applies to all `pages`, and no other option needs them encoded again."""
    return (
        settings.larger == "copy"
        and not (settings.strip or settings.quality)
        and all(compute_sizing(*page.size, settings, page.metadata).is_copy for page in pages)
    )


def _list_unapplied_options(pages: list[Page], format: Format, settings: Settings) -> Iterator[str]:
    page = pages[0]
    yield from list_ignored_options(settings, "images", "video_codec")
    if not isinstance(settings.dpi, str) and page.metadata.calibrated:
        yield "Its pixel size is a calibration, which is scaled with it, so --dpi is not stored."
    elif not isinstance(settings.dpi, str) and Capability.DENSITY not in format.codec.capabilities:
        yield f"{format.name} has no resolution field, so --dpi is not stored."
    if settings.background is not None and not settings.pad and page.layout.alpha is not None:
        yield f"{format.name} keeps its transparency, so --background is not applied."
    if settings.alpha == "separate" and format is WEBP and len(pages) > 1 and page.layout.alpha is not None:
        yield "Animated WebP drops the colours of transparent pixels, even with --alpha separate. Write PNG."
