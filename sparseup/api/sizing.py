"""The crop and the result size that the settings give a page, with notices for the user."""

from typing import NamedTuple

from sparseup.image.metadata.container import Metadata
from sparseup.settings import Settings

_DOWNSCALE_NOTICE = "It exceeds the requested size, so it is downscaled. See --larger."
COPY_NOTICE = "It already has the requested size or exceeds it, so its pixels are unchanged."
_CROP_NOTICE = (
    "--fill crops {:.0%} of it away. --fit keeps all of it, and --fit with --pad also fills the box."
)
_MAX_SILENT_CROP_FRACTION = 0.25
_STRETCH_NOTICE = (
    "--width with --height stretches it. --fit keeps its shape, and so does --fill, by cropping."
)


class Sizing(NamedTuple):
    crop: tuple[int, int, int, int]
    """The top, left, height and width of the region that is upscaled."""
    size: tuple[int, int]
    """The height and width to which the region is resampled."""
    notices: list[str]
    padded_size: tuple[int, int]
    """The height and width of the result. It is `size` without `--pad`."""
    is_copy: bool = False
    """Whether `--larger copy` applies."""


def compute_sizing(
    height: int,
    width: int,
    settings: Settings,
    metadata: Metadata | None = None,
    subsampling: tuple[int, int] = (1, 1),
    is_encoded: bool = False,
) -> Sizing:
    """`subsampling` is that of a video's chroma, vertically and horizontally.

    Raw video keeps an integer scale exactly, even with an odd side. A video that `is_encoded` cannot.
    """
    shape = height, width, _get_pixel_aspect_ratio(metadata, settings) if metadata else 1
    crop, size = settings.compute_crop(*shape), settings.compute_output_size(*shape)
    if settings.larger == "copy" and size[0] <= crop[2] and size[1] <= crop[3]:
        return Sizing((0, 0, height, width), (height, width), [COPY_NOTICE], (height, width), is_copy=True)
    if subsampling != (1, 1) and not settings.fill and (is_encoded or size[0] % height or size[1] % width):
        # Encoders require complete chroma samples. Rounding down keeps a side within the box of `fit`.
        height_out, width_out = (
            side if given else max(step, side // step * step)
            for side, step, given in zip(size, subsampling, (settings.height, settings.width), strict=True)
        )
        size = height_out, width_out
    is_downscale = size[0] < crop[2] and size[1] < crop[3]
    notices = [_DOWNSCALE_NOTICE] * is_downscale + [_STRETCH_NOTICE] * settings.changes_aspect_ratio(*shape)
    if (crop_fraction := 1 - crop[2] * crop[3] / (height * width)) > _MAX_SILENT_CROP_FRACTION:
        notices.append(_CROP_NOTICE.format(crop_fraction))
    box = settings.get_box(*shape)
    return Sizing(crop, size, notices, (box.height, box.width) if settings.pad else size)


def _get_pixel_aspect_ratio(metadata: Metadata, settings: Settings) -> float:
    """Return a pixel's width over its height (as in a fax) if the result cannot store it, and otherwise 1."""
    if isinstance(settings.dpi, str) and not settings.strip:
        return 1
    density = None if metadata.calibrated else metadata.effective_density
    aspect = density.y / density.x if density and density.x and density.y else 1
    # Smaller ratios are rounding, and larger ones are invalid metadata.
    return aspect if 1.015 < max(aspect, 1 / aspect) <= 8 else 1
