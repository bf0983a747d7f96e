"""Luma computation."""

import numpy as np

from sparseup.kernels.colour import BLUE, GREEN, RED

LUMA_WEIGHTS = np.array([RED, GREEN, BLUE], np.float32)


def compute_luma(pixels: np.ndarray) -> np.ndarray:
    """Return the full-range luma of float RGB `pixels`, with shape (height, width, 1)."""
    return (pixels @ LUMA_WEIGHTS)[..., None]
