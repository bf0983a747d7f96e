"""PSNR and SSIM, computed as in the super-resolution literature."""

import math

import numpy as np

from sparseup.image import resample
from sparseup.image.luma import compute_luma
from sparseup.kernels import ssim as kernels

MAX_PSNR = 100.0
"""The PSNR in dB of identical images, which keeps means finite."""


def extract_scoring_plane(pixels: np.ndarray, border: int, white: float = 255) -> np.ndarray:
    """Return unrounded studio-range luma on a 0..255 scale, without `border` pixels. Greyscale is used as is."""
    inner = pixels[border : pixels.shape[0] - border, border : pixels.shape[1] - border]
    if inner.shape[2] == 1:
        return inner[..., 0] * np.float64(255 / white)
    return 16 + compute_luma(inner.astype(np.float32))[..., 0] * np.float64(219 / white)


def compute_psnr(plane: np.ndarray, ground_truth: np.ndarray) -> float:
    error = np.mean(np.square(plane - ground_truth))
    return min(10 * math.log10(255**2 / error), MAX_PSNR) if error else MAX_PSNR


def compute_ssim(plane: np.ndarray, ground_truth: np.ndarray) -> float:
    """Compute the mean SSIM of Wang et al., with an 11x11 Gaussian window of sigma 1.5 and no padding."""
    rows, columns = (
        resample.compute_gaussian_taps(size, 1.5, 5).slice_outputs(5, size - 5) for size in plane.shape
    )
    # Centre the values: variances are differences of squares, which lose precision in float32.
    offset, moments = float(ground_truth.mean()), np.empty((*plane.shape, 4), np.float32)
    kernels.compute_moments(plane.ravel(), ground_truth.ravel(), offset, moments.reshape(-1, 4))
    averages = resample.apply(moments, rows, columns).reshape(-1, 4)
    kernels.compute_mean_index(averages, offset, (0.01 * 255) ** 2, (0.03 * 255) ** 2, index := np.empty(1))
    return index.item()
