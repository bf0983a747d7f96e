"""Outliers: normalised values outside 0..1, such as hot pixels and small objects far brighter than the rest."""

import itertools

import numpy as np

MARGIN = 0.01
"""Rounding tolerance around the normalised range."""


def has_outliers(values: np.ndarray) -> bool:
    return bool(values.min() < -MARGIN or values.max() > 1 + MARGIN)


def find_outliers(values: np.ndarray) -> np.ndarray:
    """Return a (height, width, 1) mask of the pixels that have a channel outside 0..1."""
    return (np.abs(values - np.float32(0.5)) > 0.5 + MARGIN).any(axis=2, keepdims=True)


def replace_outliers(padded: np.ndarray) -> np.ndarray:
    """Return float32 `padded` without its one-pixel border, and each outlier replaced by its inlier neighbours' mean.

    An outlier that has no such neighbour is clipped.
    """
    if not has_outliers(padded):
        return padded[1:-1, 1:-1]
    result, outliers = padded[1:-1, 1:-1].copy(), find_outliers(padded)
    y, x, _ = np.nonzero(outliers[1:-1, 1:-1])
    total, count = np.zeros((len(y), padded.shape[2]), np.float32), np.zeros((len(y), 1), np.float32)
    for dy, dx in itertools.product(range(3), repeat=2):
        inliers = ~outliers[y + dy, x + dx]
        total += np.where(inliers, padded[y + dy, x + dx], 0)
        count += inliers
    result[y, x] = np.where(count, total / np.maximum(count, 1), result[y, x].clip(0, 1))
    return result
