"""Separable interpolation filters, with centre-aligned sampling and edge replication."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Filter(NamedTuple):
    radius: float
    kernel_function: Callable[[np.ndarray], np.ndarray]
    antialiased: bool = True
    """Whether the support is widened when downscaling."""


def _evaluate_cubic(x: np.ndarray, a: float = -0.5) -> np.ndarray:
    x = np.abs(x)
    return np.where(x < 1, ((a + 2) * x - (a + 3)) * x * x + 1, a * (((x - 5) * x + 8) * x - 4))


FILTERS = {
    "cubic": Filter(2, _evaluate_cubic),
    "lanczos": Filter(3, lambda x: np.sinc(x) * np.sinc(x / 3)),
    "bilinear": Filter(1, lambda x: 1 - np.abs(x)),
    "hamming": Filter(1, lambda x: np.sinc(x) * (0.54 + 0.46 * np.cos(np.pi * x))),
    "box": Filter(0.5, np.ones_like),
    "nearest": Filter(0.5, np.ones_like, antialiased=False),
    # The bicubic filter of OpenCV and PyTorch.
    "aliased": Filter(2, functools.partial(_evaluate_cubic, a=-0.75), antialiased=False),
}


class Taps(NamedTuple):
    """Output i is the sum over j of weights[i, j] * source[first[i] + j]."""

    first: np.ndarray
    weights: np.ndarray

    def slice_outputs(self, start: int, stop: int, origin: int = 0) -> "Taps":
        """Select outputs start..stop, for an input array that begins at source index `origin`."""
        return Taps(self.first[start:stop] - origin, self.weights[start:stop])


@functools.lru_cache(maxsize=64)
def compute_taps(input_size: int, output_size: int, kernel: str = "cubic") -> Taps:
    """Compute taps that resample `input_size` pixels to `output_size`. Outputs of equal phase have equal weights."""
    if (repeats := math.gcd(input_size, output_size)) > 1:
        first, weights = compute_taps(input_size // repeats, output_size // repeats, kernel)
        return Taps(
            np.add.outer(np.arange(0, input_size, input_size // repeats), first).ravel(),
            np.tile(weights, (repeats, 1)),
        )
    return compute_taps_at(
        (np.arange(output_size) + 0.5) * input_size / output_size - 0.5, input_size / output_size, kernel
    )


def compute_taps_at(centres: np.ndarray, step: float, kernel: str = "cubic") -> Taps:
    """Compute taps that sample at `centres`, which are in source pixels and `step` apart."""
    radius, kernel_function, antialiased = FILTERS[kernel]
    stretch = max(step, 1) if antialiased else 1
    first = np.floor(centres - radius * stretch).astype(np.int64) + 1
    distances = (first[:, None] + np.arange(np.ceil(2 * radius * stretch)) - centres[:, None]) / stretch
    weights = np.where(distances <= radius, kernel_function(distances), 0)
    return Taps(first, (weights / weights.sum(1, keepdims=True)).astype(np.float32))


def compute_convolution_taps(size: int, weights: np.ndarray) -> Taps:
    """Compute taps for a centred, size-preserving convolution with `weights` of odd length."""
    return Taps(np.arange(size) - len(weights) // 2, np.tile(np.float32(weights), (size, 1)))


def compute_gaussian_taps(size: int, sigma: float, radius: int) -> Taps:
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return compute_convolution_taps(size, weights / weights.sum())


def resample(
    pixels: np.ndarray, rows: Taps, columns: Taps, out: np.ndarray, addend: np.ndarray | None = None
) -> None:
    """Resample `pixels` into `out`, without rescaling values.

    Both are (height, width, channel), of uint8, uint16 or float32. The float32 plane `addend` is added to every
    channel before rounding.
    """
    from sparseup.kernels import resample as kernels

    if not pixels[0].flags.c_contiguous:
        pixels = np.ascontiguousarray(pixels)
    kernels.resample(pixels, rows, columns, out, *(() if addend is None else (addend,)))


def apply(pixels: np.ndarray, rows: Taps, columns: Taps, dtype: np.dtype | type | None = None) -> np.ndarray:
    """Return the result of `resample` as a new array."""
    out = np.empty((len(rows.first), len(columns.first), pixels.shape[2]), dtype or pixels.dtype)
    resample(pixels, rows, columns, out)
    return out


def resize(pixels: np.ndarray, height: int, width: int, kernel: str = "cubic") -> np.ndarray:
    return apply(
        pixels, compute_taps(pixels.shape[0], height, kernel), compute_taps(pixels.shape[1], width, kernel)
    )


def downscale(pixels: np.ndarray, scale: int, kernel: str = "cubic") -> np.ndarray:
    """Downscale as MATLAB's imresize does: vertically first, rounding integers half up after each pass.

    Height and width must be multiples of `scale`.
    """
    for axis in range(2):
        filters = [compute_taps(size, size, "nearest") for size in pixels.shape[:2]]
        filters[axis] = compute_taps(pixels.shape[axis], pixels.shape[axis] // scale, kernel)
        pixels = apply(pixels, filters[0], filters[1])
    return pixels
