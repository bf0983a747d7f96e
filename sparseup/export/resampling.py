"""Interpolation of RGB tensors by integer factors, as convolutions with the taps of `image.resample`."""

import math

import numpy as np

from sparseup.export.graph import Tensor
from sparseup.image import resample


def upscale_padded(padded: Tensor, scale: int, kernel: str) -> Tensor:
    """Upscale the image within `padded`, which extends it by the radius of `kernel` on each side."""
    radius = int(resample.FILTERS[kernel].radius)
    lines = np.zeros((2 * radius + 1, scale))
    for phase, (first, weights) in enumerate(zip(*resample.compute_taps(1, scale, kernel), strict=True)):
        lines[first + radius : first + 3 * radius, phase] = weights
    filters = np.einsum("iy,jx,cd->ijcyxd", lines, lines, np.eye(3)).reshape(len(lines), len(lines), 3, -1)
    return padded.convolve(filters).shuffle_pixels(scale)


def downscale(pixels: Tensor, factor: int, blur: float = 0, padding: int = 0) -> Tensor:
    """Antialiased bicubic downscaling, after a Gaussian blur of sigma `blur`.

    The result extends `padding` pixels outside the image. Both arguments are in output pixels.
    """
    first, (weights,) = resample.compute_taps(factor, 1, "cubic")
    margin, radius = -int(first[0]), math.ceil(3 * blur * factor)
    weights = weights[: factor + 2 * margin]  # For an odd factor, the last tap is zero.
    if radius:
        weights = np.convolve(weights, resample.compute_gaussian_taps(1, blur * factor, radius).weights[0])
    filters = np.einsum("i,cd->icd", weights, np.eye(3))
    padded = pixels.pad_edges(margin + radius + padding * factor)
    return padded.convolve(filters[:, None], strides=(factor, 1)).convolve(filters[None], strides=(1, factor))
