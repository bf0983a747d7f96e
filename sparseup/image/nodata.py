"""Nodata samples: NaN, infinities, floats of magnitude 1e30 or more, and a raster's declared nodata value."""

import numpy as np

_SENTINEL_MAGNITUDE = 1e30
"""Floats of at least this magnitude are nodata by convention, and would overflow in a model."""


def find_nodata_mask(pixels: np.ndarray, nodata_value: float | None) -> np.ndarray | None:
    """Return a boolean mask, shaped like `pixels`, of the nodata samples, or None if there are none."""
    mask = None
    if (
        pixels.dtype.kind == "f"
        and not -_SENTINEL_MAGNITUDE < float(pixels.min()) <= float(pixels.max()) < _SENTINEL_MAGNITUDE
    ):
        mask = ~(np.abs(pixels) < np.float64(_SENTINEL_MAGNITUDE))
    if nodata_value is not None:
        marked = pixels == _cast_nodata_value(nodata_value, pixels.dtype)
        mask = marked if mask is None else mask | marked
    return mask if mask is not None and mask.any() else None


def offset_nodata_collisions(pixels: np.ndarray, nodata_value: float, max_value: float) -> None:
    """Offset valid samples that equal `nodata_value` by the minimum step, in place, so that they stay valid."""
    marker, increments = _cast_nodata_value(nodata_value, pixels.dtype), nodata_value < max_value
    if pixels.dtype.kind != "f":
        pixels[pixels == marker] = int(nodata_value) + (1 if increments else -1)
    elif abs(nodata_value) < _SENTINEL_MAGNITUDE:
        # GDAL treats floats within a few ULPs of the nodata value as nodata.
        step = max(
            abs(nodata_value) * max(1e-6, float(np.finfo(pixels.dtype).eps)),
            float(np.finfo(pixels.dtype).tiny),
        )
        pixels[np.abs(pixels - marker) < step] = nodata_value + (step if increments else -step)


def _cast_nodata_value(nodata_value: float, dtype: np.dtype) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.array(nodata_value if dtype.kind == "f" else int(nodata_value), dtype)
