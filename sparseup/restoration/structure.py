"""A test of whether an image contains anything that its estimated noise or its own fine texture does not explain."""

import math
from collections.abc import Callable

import numpy as np

from sparseup.restoration.diagnosis import Diagnosis

_BLOCK_SIDE = 8
_MAX_SAMPLE_SIDE = 512
"""Larger images are subsampled to about this geometric mean of their sides."""
_SHARP_GRAIN = 0.6
"""The sigma over which the texture of a sharp image is correlated, in pixels."""
_QUANTILE = 0.998
_GAUSSIAN_QUANTILE = 3.09 * math.sqrt(1.25)
"""That quantile of the absolute Laplacian of independent standard normal values."""


def measure_structure_ratio(
    pixels: np.ndarray, diagnosis: Diagnosis, to_uint8: Callable[[np.ndarray], np.ndarray]
) -> float:
    """Return the contrast of the strongest coarse features, over what `diagnosis.noise` alone would give.

    If no noise is diagnosed, the texture of the median block takes its role.

    The features are the Laplacian of block means, which ignores gradients of illumination. Pure noise gives about
    1. `pixels` is (height, width, channel), and `to_uint8` converts a stack of such arrays to grey or RGB.
    """
    stride = math.ceil(math.sqrt(pixels.shape[0] * pixels.shape[1]) / _MAX_SAMPLE_SIDE)
    sample = to_uint8(pixels[None, ::stride, ::stride])[0]
    row_count, column_count = len(sample) // _BLOCK_SIDE, sample.shape[1] // _BLOCK_SIDE
    if min(row_count, column_count) < 3:
        return math.inf
    green = sample[: row_count * _BLOCK_SIDE, : column_count * _BLOCK_SIDE, sample.shape[2] // 2]
    row_sums = green.reshape(row_count, _BLOCK_SIDE, -1).sum(1, np.int32)
    sums = row_sums.reshape(row_count, column_count, _BLOCK_SIDE).sum(2)
    laplacian = 4 * sums[1:-1, 1:-1] - sums[:-2, 1:-1] - sums[2:, 1:-1] - sums[1:-1, :-2] - sums[1:-1, 2:]
    index = int(_QUANTILE * laplacian.size)
    contrast = int(np.partition(np.abs(laplacian), index, axis=None)[index]) / (4 * _BLOCK_SIDE**2)
    noise, grain = diagnosis.noise, diagnosis.grain
    if not noise:
        squares = np.square(green, dtype=np.int32).reshape(row_count, _BLOCK_SIDE, -1).sum(1)
        variances = (
            _BLOCK_SIDE**2 * squares.reshape(row_count, column_count, _BLOCK_SIDE).sum(2) - sums * sums
        )
        noise, grain = (
            math.sqrt(np.median(variances)) / _BLOCK_SIDE**2,
            math.hypot(diagnosis.blur, _SHARP_GRAIN),
        )
    correlation_length = max(1, 2 * math.sqrt(math.pi) * grain / stride)
    return contrast / (_GAUSSIAN_QUANTILE * noise * correlation_length / _BLOCK_SIDE) if noise else math.inf
