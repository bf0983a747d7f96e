"""Value ranges, which normalise high-bit-depth images to 0..1 for a model."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_MIN_SPIKE_FRACTION = 0.25
"""A row's extreme is an outlier if it exceeds those of both adjacent rows by this fraction of the span."""


def get_white_level(dtype: np.dtype) -> int:
    """Return the white level of a model input dtype: 255 for uint8, 1 for float32."""
    return 255 if dtype == np.uint8 else 1


class ValueRange(NamedTuple):
    low: float = 0.0
    span: float = 1.0
    limits: tuple[float, float] = (-math.inf, math.inf)
    """Minimum and maximum of the output values."""
    extremes: tuple[float, float] | None = None
    """Minimum and maximum of the input, if any value is outside low..low + span."""

    @classmethod
    def from_union(cls, ranges: Sequence["ValueRange"]) -> "ValueRange":
        """The smallest range that contains all of `ranges`."""
        if len(ranges) == 1:
            return ranges[0]
        low, high = min(item.low for item in ranges), max(item.low + item.span for item in ranges)
        extreme_values = [value for item in ranges for value in item.extremes or ()]
        floors, ceilings = zip(*(item.limits for item in ranges), strict=True)
        extremes = (min(low, *extreme_values), max(high, *extreme_values)) if extreme_values else None
        return cls(low, high - low, (min(floors), max(ceilings)), extremes)

    def to_model(self, pixels: np.ndarray) -> np.ndarray:
        """Normalise `pixels` to floats, mapping `low` to 0 and `low + span` to 1."""
        values = np.subtract(pixels, self.low, dtype=np.result_type(pixels.dtype, np.float32), order="C")
        values /= self.span
        return values

    def from_model(self, values: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """Invert `to_model`, returning floats that `dtype` can represent. `values` may be overwritten."""
        values = values.astype(np.result_type(dtype, np.float32), copy=False)
        values *= self.span
        values += self.low
        values.clip(*self.limits, out=values)
        return values if dtype.kind == "f" else np.rint(values, out=values)


def measure_value_range(pixels: np.ndarray, opacity: np.ndarray | None = None) -> ValueRange:
    """Measure the robust value range of the visible pixels of a high-bit-depth image.

    Outliers such as hot pixels are excluded: values further from the range of 90% of the rows than that range's
    span, and extremes that neither adjacent row comes near. The limits are inferred from the values: non-negative,
    at most 1 for floats, or within the integer bit depth in use.
    """
    dtype_info = np.finfo(pixels.dtype) if pixels.dtype.kind == "f" else np.iinfo(pixels.dtype)
    floor, ceiling = (
        float(dtype_info.min),
        min(float(dtype_info.max), math.nextafter(float(dtype_info.max) + 1, 0)),
    )
    visible = True if opacity is None else opacity > 0
    channels = [pixels[..., channel] for channel in range(pixels.shape[2])]
    if opacity is None and pixels.flags.c_contiguous:  # Several times as fast.
        channels = [pixels.reshape(len(pixels), -1)]
    lows = np.min(
        [channel.min(axis=1, where=visible, initial=dtype_info.max) for channel in channels], axis=0
    )
    highs = np.max(
        [channel.max(axis=1, where=visible, initial=dtype_info.min) for channel in channels], axis=0
    )
    row_extremes = lows[lows <= highs], highs[lows <= highs]
    lows, highs = np.sort(row_extremes[0]).tolist(), np.sort(row_extremes[1])[::-1].tolist()
    if not lows:
        return ValueRange(0.0, 1.0, (floor, ceiling))
    low, high = lows[len(lows) // 10], highs[len(highs) // 10]
    is_outlier_row = (row_extremes[0] < low) | (row_extremes[1] > high)
    if (
        low == high and (is_outlier_row[1:] & is_outlier_row[:-1]).any()
    ):  # An object on a constant background is content, not an outlier.
        low, high = lows[0], highs[0]
    lower_fence, upper_fence = 2 * low - high, 2 * high - low
    # A hot or dead pixel within the fences would still stretch the range, and so change every pixel of the result.
    min_jump = _MIN_SPIKE_FRACTION * (high - low)
    upper_fence = min(
        upper_fence, max(high, _find_sustained_maximum(row_extremes[1].astype(float), min_jump))
    )
    lower_fence = max(
        lower_fence, min(low, -_find_sustained_maximum(-row_extremes[0].astype(float), min_jump))
    )
    low, high = (
        next(value for value in lows if value >= lower_fence),
        next(value for value in highs if value <= upper_fence),
    )
    if lows[0] >= 0:
        floor = 0.0
        if pixels.dtype.kind != "f":
            ceiling = min(ceiling, 2 ** max(8, highs[0].bit_length()) - 1)
        elif highs[0] <= 1:
            ceiling = 1.0
    extremes = None if (low, high) == (lows[0], highs[0]) else (float(lows[0]), float(highs[0]))
    return ValueRange(float(low), float(high - low) or 1.0, (floor, ceiling), extremes)


def _find_sustained_maximum(row_maxima: np.ndarray, min_jump: float) -> float:
    """Return the largest of `row_maxima` that exceeds an adjacent one by at most `min_jump`."""
    padded = np.pad(row_maxima, 1, "reflect")
    return float(row_maxima[row_maxima - min_jump <= np.maximum(padded[:-2], padded[2:])].max())
