"""Build the pages of a result, with their metadata updated for the new geometry."""

import math
from collections.abc import Sequence
from dataclasses import replace
from operator import itemgetter

import numpy as np

from sparseup.image.metadata import ome
from sparseup.image.metadata.container import Dpi
from sparseup.image.metadata.transform import Size, Transform
from sparseup.image.types import ImageData, Page, format_dropped_notices, map_frames


def crop_pages(
    image: ImageData[np.ndarray], boxes: Sequence[tuple[int, int, int, int]]
) -> ImageData[np.ndarray]:
    """Crop each page to its box: (top, left, height, width)."""
    crops = [Transform.crop(page.size, *box) for page, box in zip(image.pages, boxes, strict=True)]
    slicers = (
        itemgetter(np.s_[top : top + height, left : left + width]) for top, left, height, width in boxes
    )
    return replace(image, pages=_transform_pages(image, crops, "scale"), frames=map_frames(image, slicers))


def resize_pages(
    image: ImageData[np.ndarray], sizes: Sequence[Size], dpi: Dpi, name: str | None
) -> list[Page]:
    """Return the pages at `sizes`, for a file called `name`, or for a stream if `name` is None."""
    resizes = [Transform.resize(page.size, size) for page, size in zip(image.pages, sizes, strict=True)]
    first, *rest = _transform_pages(image, resizes, dpi)
    exif = first.metadata.exif
    if ome.is_ome_description(exif.description):
        exif = exif.replace_description(
            ome.rename_file_references(
                exif.description, name, math.prod(sizes[0]) / math.prod(resizes[0].old_size)
            )
        )
        first = replace(first, metadata=replace(first.metadata, exif=exif))
    return [first, *rest]


def _transform_pages(image: ImageData[np.ndarray], transforms: list[Transform], dpi: Dpi) -> list[Page]:
    distinct = list(dict.fromkeys(transforms))
    cache: dict[tuple[int, Transform], Page] = {}  # The frames of an animation share one page.
    for page, transform in zip(image.pages, transforms, strict=True):
        if (id(page), transform) not in cache:
            metadata = page.metadata.apply_transform(transform, dpi, distinct)
            image.notices.extend(format_dropped_notices(metadata.dropped))
            height, width = transform.new_size
            # Downscaling turns a bilevel image's dither and fine print into shades of grey.
            is_downscaled = min(transform.x.stretch, transform.y.stretch) < 1
            packed = None if is_downscaled and not page.discrete else page.packed
            cache[id(page), transform] = replace(
                page, height=height, width=width, metadata=metadata, packed=packed
            )
    return [cache[id(page), transform] for page, transform in zip(image.pages, transforms, strict=True)]
