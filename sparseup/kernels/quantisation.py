"""Round filters (..., rows, columns, inputs, outputs) to integers, with a quantisation scale for each output."""

import numpy as np


def quantise_zero_sum_filters(filters: np.ndarray, max_integer: int = 2**14) -> tuple[np.ndarray, np.ndarray]:
    """Quantise zero-sum filters to int16 filters that still sum to zero. Return them and their scales."""
    quantised, scales = quantise(filters, np.int16, max_integer, 0)
    centre = len(quantised) // 2
    quantised[centre, centre] -= quantised.sum((0, 1))
    return quantised, scales


def quantise_filters(
    filters: np.ndarray, max_input: int, max_integer: int = 2**15 - 1
) -> tuple[np.ndarray, np.ndarray]:
    """Quantise to int16, so that sums over inputs up to `max_input` fit in int32. Return the filters and scales."""
    return quantise(filters, np.int16, max_integer, np.abs(filters).sum((0, 1, 2)) * max_input / 2**30)


def quantise(
    filters: np.ndarray, dtype: type, max_integer: int, min_scale: np.ndarray | float
) -> tuple[np.ndarray, np.ndarray]:
    """Return filters of `dtype` within ±`max_integer`, and their scales, which are at least `min_scale`."""
    scales = np.maximum(np.abs(filters).max((-4, -3, -2)) / max_integer, np.maximum(min_scale, 1e-30))
    return np.rint(filters / scales[..., None, None, None, :]).astype(dtype), scales
