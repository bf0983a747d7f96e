"""Conversion of pixels in any layout to opaque 8-bit sRGB."""

from dataclasses import replace

import numpy as np

from sparseup.image import colour, nodata, palette
from sparseup.image.types import Page

_CHEQUER_SIDE, _CHEQUER_LEVELS = 8, np.array([255, 204])


def measure_display_range(pixels: np.ndarray, page: Page) -> tuple[float, float]:
    """Return the values to show as black and white: the extremes of scientific data, or else the layout's range."""
    layout = page.layout
    if layout.palette or layout.dtype == np.uint8 or not page.is_scientific:
        return 0, 255 if layout.palette else layout.peak
    values = pixels[..., : layout.colour_channel_count]
    mask = nodata.find_nodata_mask(values, layout.nodata_value)
    values = values if mask is None else values[~mask]
    low, high = (float(values.min()), float(values.max())) if values.size else (0, 0)
    return low, high if high > low else low + 1


def convert_for_display(pixels: np.ndarray, page: Page, display_range: tuple[float, float]) -> np.ndarray:
    """Return (height, width, 3) sRGB, with transparency over a chequerboard. Of several bands, the first is shown."""
    layout, (low, high) = page.layout, display_range
    if layout.palette:
        pixels, layout = palette.expand(pixels, layout), palette.get_expanded_layout(layout)
    opacity = (
        1 if layout.alpha is None else np.nan_to_num(pixels[..., layout.alpha, None] / layout.peak).clip(0, 1)
    )
    values = (pixels[..., : layout.colour_channel_count].astype(float) - low) / (high - low)
    if layout.premultiplied:
        values /= np.maximum(opacity, 1e-6)
    levels = np.rint(np.nan_to_num(values).clip(0, 1) * 255).astype(np.uint8)
    if layout.colour == "negative":
        levels, layout = 255 - levels, replace(layout, colour="grey")
    metadata = colour.convert_to_icc_metadata(page.metadata, layout.colour == "grey") or page.metadata
    levels = colour.to_srgb(levels, replace(layout, dtype=np.dtype(np.uint8), bits=None), metadata.icc)
    backdrop = _CHEQUER_LEVELS[(np.indices(pixels.shape[:2]) // _CHEQUER_SIDE).sum(0) % 2, None]
    composite = np.rint(levels * opacity + backdrop * (1 - opacity)).astype(np.uint8)
    return composite.repeat(3 // composite.shape[2], 2)
