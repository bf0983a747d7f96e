"""Single degradations of (height, width, channel) pixels, which are uint8, or float32 around 0..1."""

import io
import math
from collections.abc import Sequence

import numpy as np
from PIL import Image

from sparseup.image import resample
from sparseup.io.reading import read_still

LENSES = ("gaussian", "tailed", "oval", "disc")
ValueLimits = tuple[float, float]


def get_value_limits(pixels: np.ndarray) -> ValueLimits:
    """Return the values of black and white, widened to include any float pixel outside 0..1."""
    if pixels.dtype == np.uint8:
        return 0, 255
    return min(0, float(pixels.min())), max(1, float(pixels.max()))


def convert_dtype(pixels: np.ndarray, dtype: np.dtype | type, limits: ValueLimits) -> np.ndarray:
    """Round to uint8, or clip floats to `limits`. Values are not rescaled."""
    if dtype != np.uint8:
        return pixels.clip(*limits)
    return pixels if pixels.dtype == np.uint8 else np.clip(pixels + 0.5, 0, 255).astype(np.uint8)


def blur_and_downscale(
    pixels: np.ndarray, size: tuple[int, int], kernel: str, sigma: float, lens: str, rng: np.random.Generator
) -> np.ndarray:
    """Return float32 pixels of `size`, blurred by a point spread function about as wide as a Gaussian of `sigma`."""
    vertical_taps, horizontal_taps = (
        resample.compute_taps(pixels.shape[axis], size[axis], kernel) for axis in range(2)
    )
    if sigma < 0.05:
        return resample.apply(pixels, vertical_taps, horizontal_taps, np.float32)
    radius = math.ceil((3 if lens == "gaussian" else 5) * sigma)
    offsets = np.arange(-radius, radius + 1) / sigma
    squares = offsets**2 + offsets[:, None] ** 2
    if lens == "disc":
        psf = np.clip((1.9 - np.sqrt(squares)) * sigma + 0.5, 0, 1)
    elif lens == "oval":
        angle, stretch = rng.uniform(0, np.pi), rng.uniform(1, 1.5)
        rotated = (offsets + 1j * offsets[:, None]) * np.exp(1j * angle)
        psf = np.exp(-0.5 * ((rotated.real / stretch) ** 2 + (rotated.imag * stretch) ** 2))
    elif lens == "tailed":  # A narrow core with heavy tails, as in most real lenses.
        psf = np.exp(-squares / (2 * 0.75**2)) + rng.uniform(0.03, 0.1) * np.exp(-squares / (2 * 2**2))
    else:
        psf = np.exp(-0.5 * squares)
    # A low-rank approximation is a sum of separable filters, each of which merges with the downscale.
    columns, singular_values, rows = np.linalg.svd(psf)
    terms = np.flatnonzero(singular_values[:4] > 0.02 * singular_values[0])
    total = sum(singular_values[i] * columns[:, i].sum() * rows[i].sum() for i in terms)
    parts = [
        resample.apply(
            pixels,
            _compose_filters(columns[:, i] * singular_values[i] / total, vertical_taps),
            _compose_filters(rows[i], horizontal_taps),
            np.float32,
        )
        for i in terms
    ]
    return np.sum(parts, 0)


def _compose_filters(blur: np.ndarray, downscale: resample.Taps) -> resample.Taps:
    """Return one filter that applies `blur` and then `downscale`."""
    tap_count = downscale.weights.shape[1]
    shifted = np.zeros((tap_count, tap_count + len(blur) - 1), np.float32)
    for index, row in enumerate(shifted):
        row[index : index + len(blur)] = blur
    return resample.Taps(downscale.first - len(blur) // 2, downscale.weights @ shifted)


def apply_gaussian_blur(pixels: np.ndarray, sigma: float) -> np.ndarray:
    """Return float32 pixels."""
    rows, columns = (
        resample.compute_gaussian_taps(size, sigma, math.ceil(3 * sigma)) for size in pixels.shape[:2]
    )
    return resample.apply(pixels, rows, columns, np.float32)


def generate_noise(
    shape: tuple[int, ...], grain: float, colour: float, rng: np.random.Generator
) -> np.ndarray:
    """Return Gaussian noise of variance 1, correlated by a Gaussian of sigma `grain`.

    The fraction `colour` of the variance is independent between channels. At 0 the result has one channel.
    """
    margin = math.ceil(3 * grain) if grain >= 0.05 else 0
    height, width = shape[0] + 2 * margin, shape[1] + 2 * margin
    noise = np.float32(math.sqrt(1 - colour)) * rng.standard_normal((height, width, 1), np.float32)
    if colour:
        noise = noise + np.float32(math.sqrt(colour)) * rng.standard_normal(
            (height, width, shape[2]), np.float32
        )
    if not margin:
        return noise
    gain = np.square(resample.compute_gaussian_taps(1, grain, margin).weights).sum()
    return apply_gaussian_blur(noise, grain)[margin:-margin, margin:-margin] / gain


def apply_unsharp_mask(pixels: np.ndarray, amount: float, radius: float) -> np.ndarray:
    """Return float32 pixels + amount * (pixels - Gaussian blur of sigma `radius`)."""
    return pixels + np.float32(amount) * (pixels - apply_gaussian_blur(pixels, radius))


def convert_to_uint8(pixels: np.ndarray, limits: ValueLimits) -> np.ndarray:
    """Map `limits` to 0..255."""
    low, high = limits
    if pixels.dtype == np.uint8:
        return pixels
    return convert_dtype((pixels - low) * (255 / (high - low)), np.uint8, limits)


def convert_from_uint8(pixels: np.ndarray, dtype: np.dtype, limits: ValueLimits) -> np.ndarray:
    """Invert `convert_to_uint8`."""
    low, high = limits
    return pixels if dtype == np.uint8 else pixels * np.float32((high - low) / 255) + low


def compress_image(
    pixels: np.ndarray, codec: str, quality: float, subsample: bool = True, shift: Sequence[int] = (0, 0)
) -> tuple[np.ndarray, int]:
    """Encode and decode uint8 pixels with the block grid offset by `shift`. Also return the header's compression."""
    padded = np.pad(pixels, ((shift[0], 0), (shift[1], 0), (0, 0)), "symmetric") if any(shift) else pixels
    image, stream = Image.fromarray(padded.squeeze(2) if padded.shape[2] == 1 else padded), io.BytesIO()
    image.save(stream, codec, quality=round(quality), **({} if subsample else {"subsampling": 0}))
    still = read_still(io.BytesIO(stream.getvalue()))
    return np.array(still.pixels[shift[0] :, shift[1] :, : pixels.shape[2]]), still.compression
