"""The estimate of one frame's degradations, from its pixels and its header."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from sparseup.image import nodata
from sparseup.image.outliers import replace_outliers
from sparseup.image.types import Page
from sparseup.image.value_range import measure_value_range
from sparseup.restoration.diagnosis import CLEAN, Diagnosis
from sparseup.restoration.plan import TINY_IMAGE_DIAGNOSIS, apply_structure_rule
from sparseup.restoration.structure import measure_structure_ratio

if TYPE_CHECKING:
    from sparseup.restoration.estimator import Estimator


def estimate_degradations(
    estimator: "Estimator | None", pixels: np.ndarray, page: Page, keep_texture: bool = True
) -> Diagnosis:
    """Estimate from (height, width, channel) `pixels`. `compression` is at least what the header declares.

    With `keep_texture`, an image that consists only of its noise, or of one smooth texture, is considered clean.
    """
    estimate, to_uint8 = CLEAN, partial(convert_to_uint8, page=page)
    if estimator:
        cells = estimator.sample_cells(pixels, to_uint8)
        estimate = TINY_IMAGE_DIAGNOSIS if cells is None else estimator(cells, page.compression)
    if keep_texture and (estimate.noise or estimate.blur):
        estimate = apply_structure_rule(estimate, measure_structure_ratio(pixels, estimate, to_uint8))
    return replace(estimate, compression=max(estimate.compression, float(page.compression)))


def convert_to_uint8(cells: np.ndarray, page: Page) -> np.ndarray:
    """Return the colours of (cell, height, width, channel) as the model sees them, composited over grey."""
    layout = page.layout
    colours = cells[..., : layout.model_channel_count]
    if cells.dtype == np.uint8 and (layout.alpha is None or cells[..., layout.alpha].min() == 255):
        return colours
    values = colours.astype(np.float32 if cells.dtype == np.uint16 else float, order="C")
    if cells.dtype != np.uint8:
        rows = values.reshape(-1, *values.shape[2:])
        if (nodata_mask := nodata.find_nodata_mask(rows, layout.nodata_value)) is not None:
            rows[nodata_mask] = 0 if nodata_mask.all() else np.median(rows[~nodata_mask])
        value_range = page.ranges[0] if page.ranges else measure_value_range(rows)
        normalised = value_range.to_model(rows).astype(np.float32)
        if value_range.extremes:
            normalised = replace_outliers(np.pad(normalised, ((1, 1), (1, 1), (0, 0)), "edge"))
        values = normalised.reshape(values.shape) * 255
    if layout.alpha is not None and not layout.premultiplied:
        opacity = np.nan_to_num(cells[..., layout.alpha, None] / layout.peak).clip(0, 1)
        values = 128 + (values - 128) * opacity
    return np.rint(values).clip(0, 255).astype(np.uint8)
