"""What a writer needs to know about the input to bound its error, and notices about `--quality`."""

from dataclasses import replace

import numpy as np

from sparseup.image.types import ImageData, Layout, peek
from sparseup.image.value_range import measure_value_range
from sparseup.io.codec import Codec, is_lossless
from sparseup.io.formats import Format

_SAMPLE_SIDE = 256
"""The value range is measured on a grid of at least this many rows and columns. Missed peaks only raise quality."""


def measure_input(
    image: ImageData[np.ndarray], source: Format, target: Format, quality: int | None
) -> ImageData[np.ndarray]:
    """Return a still `image` with `range_fraction` and `lossless` set, if writing `target` may lose precision."""
    page, codec = image.pages[0], target.codec
    if len(image.pages) > 1 or page.layout.palette:
        return image
    can_probe = source.codec.probe and codec.compression == "either" and quality is None and not page.discrete
    is_lossy = _is_lossy(image, codec, quality)
    if can_probe or is_lossy or (source is not target and page.layout.depth > max(codec.depths)):
        pixels, image = peek(image)
        image = replace(
            image, pages=[replace(page, range_fraction=_measure_range_fraction(pixels, page.layout))]
        )
    return source.codec.probe(image, source is target) if source.codec.probe and can_probe else image


def _is_lossy(image: ImageData[np.ndarray], codec: Codec, quality: int | None) -> bool:
    return codec.compression == "lossy" or (codec.compression == "either" and not is_lossless(image, quality))


def _measure_range_fraction(pixels: np.ndarray, layout: Layout) -> float:
    """Return the span of the widest colour channel, or of the narrowest band, as a fraction of the depth's range."""
    sample = pixels[:: max(1, len(pixels) // _SAMPLE_SIDE), :: max(1, pixels.shape[1] // _SAMPLE_SIDE)]
    planes = [
        sample[..., index : index + 1] for index in range(layout.channel_count) if index != layout.alpha
    ]
    if layout.depth == 8:
        spans = [float(plane.max()) - float(plane.min()) for plane in planes]
    else:  # Without hot pixels.
        spans = [
            measure_value_range(np.nan_to_num(plane)).span for plane in planes if (plane != plane[0, 0]).any()
        ]
    spans = [span for span in spans if span > 0]
    full_range = 1 if layout.dtype.kind == "f" else 2**layout.depth - 1
    return min((min if "band" in layout.extras else max)(spans, default=full_range) / full_range, 1)


def list_quality_notices(image: ImageData[np.ndarray], target: Format, quality: int | None) -> list[str]:
    """Return notices if `target` cannot honour `quality`, or would change the values of discrete pages."""
    codec, page, notices = target.codec, image.pages[0], []
    if quality and codec.compression == "lossless":
        notices.append(f"--quality has no effect on {target.name}.")

    if page.discrete and _is_lossy(image, codec, quality):
        notices.append(
            f"Lossy {target.name} adds new values to its pixel art or class map. Write PNG to avoid that."
        )
    return notices
