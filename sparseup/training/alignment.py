"""Validation of `--low-res` pairs, by cross-correlation of each low-resolution image with its downscaled original.

A model that is trained on shifted pairs learns the shift, and scores well on held-out pairs that have it too.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sparseup.data.dataset import Original, PairError
from sparseup.image import resample
from sparseup.image.value_range import get_white_level

_MAX_SIDE = 640
"""Only the centre of a larger image is correlated. In low-resolution pixels."""
_PASS_BAND_SIGMA = 1.0
"""Both images are filtered with the gradient of a Gaussian of this sigma, which removes shading and most noise."""
_MIN_DETAIL = 0.25 / 255
"""The RMS gradient below which an original has nothing to register."""
_MIN_CORRELATION, _CHANCE_CORRELATION = 0.4, 0.1
"""A pair is unrelated if its correlation is below the first with the peak off centre, or below the second."""
_MAX_MEDIAN_OFFSET = 0.75
"""In pixels of the original. Point sampling at x2 is off by 0.5, and a crop that is one pixel out by 1."""


class Registration(NamedTuple):
    name: str
    offset: tuple[float, float]
    """(y, x) displacement of the low-resolution content, in pixels of the original."""
    correlation: float
    """The normalised cross-correlation at `offset`, -1..1."""
    is_aligned: bool
    """Whether the offset is below about half a low-resolution pixel."""


def register_pair(pair: Original) -> Registration:
    """Find the subpixel offset at which `pair.low_res` best matches the downscaled `pair.high_res`."""
    assert pair.low_res is not None and pair.scale is not None
    scale, size = pair.scale, np.minimum(pair.low_res.shape[:2], _MAX_SIDE)
    start = (pair.low_res.shape[:2] - size) // 2
    high_res, low_res = (
        pixels[tuple(map(slice, start * factor, (start + size) * factor))].mean(2, np.float32, keepdims=True)
        / get_white_level(pixels.dtype)
        for pixels, factor in ((pair.high_res, scale), (pair.low_res, 1))
    )
    expected, actual = map(_compute_band_spectrum, (resample.resize(high_res, *size), low_res))
    norms = [np.linalg.norm(spectrum) for spectrum in (expected, actual)]
    if norms[0] < _MIN_DETAIL * size.prod():
        return Registration(pair.name, (0, 0), 1, True)
    cross_spectrum = actual * expected.conj() / (norms[0] * norms[1] + 1e-20)
    peak = np.array(np.unravel_index(np.fft.ifft2(cross_spectrum).real.argmax(), size))
    offset, correlation = _find_maximum(cross_spectrum, (peak + size // 2) % size - size // 2, 1.5)
    # Along stripes and long edges, noise determines the peak. So an offset counts only if it is clearly better.
    near_peak = correlation - 0.002 - 0.05 * (1 - correlation)
    is_centred, is_within_limit = (
        _find_maximum(cross_spectrum, np.zeros(2), radius / scale)[1] >= near_peak
        for radius in (0, max(_MAX_MEDIAN_OFFSET, scale / 2 - 0.25))
    )
    y, x = (0, 0) if is_centred else offset * scale
    return Registration(
        pair.name, (y, x), correlation, is_within_limit and correlation >= _CHANCE_CORRELATION
    )


def check_registrations(registrations: Sequence[Registration]) -> None:
    """Raise PairError for a pair that is not aligned, or if the median offset exceeds `_MAX_MEDIAN_OFFSET`.

    Pairs from a camera have small independent offsets, which average out in training. A common offset does not.
    """
    misaligned = [each for each in registrations if not each.is_aligned]
    for name, _, correlation, _ in misaligned:
        if correlation < _MIN_CORRELATION:
            raise PairError(
                f"{name} does not match its low-resolution image: "
                f"their correlation is at most {correlation:.2f}, at any offset."
            )
    median = np.median([each.offset for each in registrations], 0)
    if np.abs(median).max() > _MAX_MEDIAN_OFFSET:
        misaligned.append(min(registrations, key=lambda each: np.abs(each.offset - median).max()))
    if misaligned:
        name, (y, x), *_ = misaligned[0]
        raise PairError(
            f"{name} and its low-resolution image are misaligned: the latter is offset by "
            f"x={x:+z.1f}, y={y:+z.1f} pixels of the original. Align or remove such pairs."
        )


def _find_maximum(cross_spectrum: np.ndarray, centre: np.ndarray, radius: float) -> tuple[np.ndarray, float]:
    """Return the position and value of the highest correlation within `radius` of `centre`, by an upsampled DFT."""
    positions = centre[:, None] + np.linspace(-radius, radius, 49)
    rows, columns = (
        np.exp(2j * np.pi * np.outer(axis_positions, np.fft.fftfreq(length)))
        for axis_positions, length in zip(positions, cross_spectrum.shape, strict=True)
    )
    surface = (rows @ cross_spectrum @ columns.T).real
    return positions[(0, 1), np.unravel_index(surface.argmax(), surface.shape)], float(surface.max())


def _compute_band_spectrum(pixels: np.ndarray) -> np.ndarray:
    """Return the spectrum of a Hann-windowed plane, times the magnitude response of a Gaussian's gradient."""
    plane = pixels[..., 0]
    frequency = 2 * np.pi * np.hypot(*np.ix_(*map(np.fft.fftfreq, plane.shape)))
    window = np.outer(*map(np.hanning, plane.shape))
    spectrum = np.fft.fft2((plane - plane.mean()) * window)
    return spectrum * frequency * np.exp(-0.5 * (_PASS_BAND_SIGMA * frequency) ** 2)
