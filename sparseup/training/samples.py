"""Random pairs of low-resolution and high-resolution patches, for every trainer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sparseup.data import degradation_ops, degrade
from sparseup.data.dataset import Original
from sparseup.image import resample
from sparseup.image.luma import compute_luma
from sparseup.image.value_range import get_white_level
from sparseup.kernels.samples import copy_crop
from sparseup.restoration.diagnosis import Diagnosis
from sparseup.restoration.estimator import Estimator

_CELL_SIZE = 32
_MARGIN = 3
"""Low-resolution pixels that are computed around a patch and then dropped, so that the downscale sees real context."""
_SOFTENED_FRACTION = 0.2
"""Real images are softer than training tiles, so this fraction of the originals is first upscaled a little."""
_GREY_FRACTION = 0.08
_CATEGORY_WEIGHTS, _ART_CATEGORY_WEIGHTS = (0.76, 0.11, 0.13), (1e-6, 0.55, 0.45)
"""Of photographs, paintings and flat drawings. By their detail alone, paintings would seldom be sampled."""
_FLAT_DETAIL, _FLAT_FRACTION = 3 / 255, 0.6
_MIN_SIDE = 48


@dataclass(frozen=True)
class Pair:
    """Float32 patches in 0..1. `low_res` has a border around the pixels that `high_res` covers."""

    low_res: np.ndarray
    high_res: np.ndarray


@dataclass(frozen=True)
class TrainingImage:
    """A square that was degraded as one image, so that it can be diagnosed as a user's image would be."""

    low_res: np.ndarray
    high_res: np.ndarray
    header_compression: int
    true_diagnosis: Diagnosis
    has_sharp_subject: bool = False
    has_kept_noise: bool = False

    def sample_cells(self) -> np.ndarray:
        """Return the estimator's input."""
        gain = 255 // get_white_level(self.low_res.dtype)
        cells = Estimator.sample_cells(
            self.low_res, lambda part: degradation_ops.convert_dtype(part * gain, np.uint8, (0, 255))
        )
        assert cells is not None
        return cells

    def adjust_diagnosis(self, estimate: Diagnosis) -> Diagnosis:
        """Return the diagnosis that a coder is trained with, given the estimator's.

        A sharp subject stands for one that the estimator's sample missed, and kept noise for `--denoise 0`.
        """
        if self.has_sharp_subject:
            true_diagnosis = Diagnosis.from_vector(self.true_diagnosis.to_vector())
            estimate = replace(true_diagnosis, drawn=estimate.drawn, detail=estimate.detail / 4)
        if self.has_kept_noise:
            return replace(estimate, noise=0.0, grain=0.0, colour_noise=0.0, compression=0.0)
        return replace(estimate, compression=max(estimate.compression, float(self.header_compression)))

    def sample_corners(self, rng: np.random.Generator, count: int, size: int) -> list[np.ndarray]:
        """Return the (top, left) of `count` patches of `size` low-resolution pixels, weighted by detail."""
        detail = _measure_detail(self.low_res, _CELL_SIZE // 2)
        cells = rng.choice(detail.size, count, p=(detail / detail.sum(dtype=float)).ravel())
        centres = (np.column_stack(np.divmod(cells, detail.shape[1])) + rng.random((count, 2))) * (
            _CELL_SIZE // 2
        )
        return [_get_corner(centre, size, self.low_res) for centre in centres]

    def sample_patches(self, rng: np.random.Generator, count: int, size: int, border: int) -> list[Pair]:
        """Return RGB patches in random orientations."""
        return [
            _extract_pair(self.low_res, self.high_res, corner, int(rng.integers(8)), size, border, 3)
            for corner in self.sample_corners(rng, count, size)
        ]


class Sampler:
    """Samples patches and images, with a probability that rises with their detail."""

    def __init__(self, originals: Sequence[Original], mixture: Sequence[degrade.Degradation]) -> None:
        self._originals, self._mixture = originals, mixture
        self._details = [_measure_detail(original.high_res, _CELL_SIZE) for original in originals]
        self._detail_cdf = _compute_cdf(self._details, originals, _CATEGORY_WEIGHTS)
        self._cells = np.concatenate(
            [
                np.insert(np.argwhere(np.ones_like(detail)), 0, index, 1)
                for index, detail in enumerate(self._details)
            ]
        )

    @cached_property
    def _flat_cdf(self) -> np.ndarray:
        """Noise is most visible in flat regions, which sampling by detail would seldom select."""
        weights = [
            detail if original.drawn == 1 else 1 / np.sqrt(detail + _FLAT_DETAIL)
            for detail, original in zip(self._details, self._originals, strict=True)
        ]
        return _compute_cdf(weights, self._originals, _CATEGORY_WEIGHTS)

    @cached_property
    def _art_cdf(self) -> np.ndarray:
        return _compute_cdf(
            [np.sqrt(detail) for detail in self._details], self._originals, _ART_CATEGORY_WEIGHTS
        )

    def sample_patch(
        self, rng: np.random.Generator, scale: int, size: int, border: int, channel_count: int
    ) -> Pair:
        """Return a patch of `size` low-resolution pixels a side. With `channel_count` 1, it is luma."""
        degradation, original, centre = self._sample_location(rng, prefer_flat=False)
        if original.low_res is not None:
            corner = _get_corner(centre / scale, size, original.low_res)
            orientation = int(rng.integers(8))
            return _extract_pair(
                original.low_res, original.high_res, corner, orientation, size, border, channel_count
            )
        margin = max(_MARGIN, border + 2)
        high_res = _sample_square(original, centre, (size + 2 * margin) * scale, margin * scale, rng)
        degraded = degradation.apply(high_res, scale, rng)
        return Pair(
            _convert_to_float(_trim_margin(degraded.pixels, margin - border), channel_count),
            _convert_to_float(_trim_margin(degraded.high_res, margin * scale), channel_count),
        )

    def sample_image(self, rng: np.random.Generator, scale: int, side: int) -> TrainingImage:
        """Return an image of `side` low-resolution pixels, or as many as the original has."""
        degradation, original, centre = self._sample_location(rng, prefer_flat=rng.random() < _FLAT_FRACTION)
        if original.low_res is not None:
            side = min(side, max(_MIN_SIDE, min(original.low_res.shape[:2])))
            top, left = _get_corner(centre / scale, side, original.low_res)
            low_res = _extract_square(original.low_res, top, left, 0, side)
            high_res = _extract_square(original.high_res, top * scale, left * scale, 0, side * scale)
            return TrainingImage(low_res, high_res, original.compression, Diagnosis())
        side = min(side, max(_MIN_SIDE, min(original.high_res.shape[:2]) // scale))
        high_res = _sample_square(original, centre, side * scale, 0, rng)
        low_res, header_compression, diagnosis, high_res, *flags = degradation.apply(
            high_res, scale, rng, keep_sharpening=True
        )
        if "content" not in degradation.names:
            diagnosis = replace(diagnosis, drawn=original.drawn)
        return TrainingImage(low_res, high_res, header_compression, diagnosis, *flags)

    def _sample_location(
        self, rng: np.random.Generator, prefer_flat: bool
    ) -> tuple[degrade.Degradation, Original, np.ndarray]:
        """Return a degradation, an original that suits it, and a (y, x) in that original."""
        # Real pairs have no mixture.
        degradation = (
            degrade.choose_degradation(self._mixture, rng) if self._mixture else degrade.Degradation()
        )
        if rng.random() < degradation.sample_value("art", rng):
            cdf = self._art_cdf
        else:
            cdf = self._flat_cdf if prefer_flat and "noise" in degradation.values else self._detail_cdf
        index, *cell = self._cells[np.searchsorted(cdf, rng.uniform(0, cdf[-1]))]
        return degradation, self._originals[index], (np.array(cell) + rng.random(2)) * _CELL_SIZE


def _compute_cdf(
    weights: list[np.ndarray], originals: Sequence[Original], category_weights: Sequence[float]
) -> np.ndarray:
    """Return the cumulative weight of the cells of all originals, with each category scaled to its total weight."""
    cell_weights = np.concatenate([each.ravel() for each in weights], dtype=float)
    categories = np.repeat(
        [(each.drawn > 0) + (each.drawn == 1) for each in originals], [each.size for each in weights]
    )
    cell_weights *= np.array(category_weights)[categories] / np.bincount(categories, cell_weights)[categories]
    return np.cumsum(cell_weights)


def _sample_square(
    original: Original, centre: np.ndarray, side: int, margin: int, rng: np.random.Generator
) -> np.ndarray:
    """Return a crop of `original` in a random orientation. Its `margin` may lie outside the image."""
    is_softened = rng.random() < _SOFTENED_FRACTION and original.drawn < 1
    source_side = round(side / rng.uniform(1.1, 1.6)) if is_softened else side
    top, left = _get_corner(centre, source_side - 2 * margin, original.high_res) - margin
    square = _extract_square(original.high_res, top, left, int(rng.integers(8)), source_side)
    if source_side != side:
        square = resample.resize(square, side, side, "lanczos")
    return square[..., 1:2].copy() if rng.random() < _GREY_FRACTION and square.shape[2] == 3 else square


def _extract_pair(
    low_res: np.ndarray,
    high_res: np.ndarray,
    corner: np.ndarray,
    orientation: int,
    size: int,
    border: int,
    channel_count: int,
) -> Pair:
    scale, (top, left) = len(high_res) // len(low_res), corner
    low_res = _extract_square(low_res, top - border, left - border, orientation, size + 2 * border)
    high_res = _extract_square(high_res, top * scale, left * scale, orientation, size * scale)
    return Pair(_convert_to_float(low_res, channel_count), _convert_to_float(high_res, channel_count))


def _measure_detail(pixels: np.ndarray, cell_size: int) -> np.ndarray:
    """Return the mean absolute Laplacian of each cell, in 0..1."""
    plane = _convert_to_float(pixels[..., pixels.shape[2] // 2, None], 1)[..., 0]
    laplacian = np.abs(
        4 * plane[1:-1, 1:-1] - plane[:-2, 1:-1] - plane[2:, 1:-1] - plane[1:-1, :-2] - plane[1:-1, 2:]
    )
    for axis in range(2):
        laplacian = np.add.reduceat(laplacian, np.arange(0, laplacian.shape[axis], cell_size), axis)
    return laplacian / cell_size**2 + 1e-3


def _get_corner(centre: np.ndarray, size: int, pixels: np.ndarray) -> np.ndarray:
    return np.maximum(np.minimum(centre - size / 2, np.array(pixels.shape[:2]) - size), 0).astype(int)


def _extract_square(pixels: np.ndarray, top: int, left: int, orientation: int, size: int) -> np.ndarray:
    out = np.empty((size, size, pixels.shape[2]), pixels.dtype)
    copy_crop(pixels, top, left, orientation, out)
    return out


def _trim_margin(pixels: np.ndarray, margin: int) -> np.ndarray:
    return pixels[margin : len(pixels) - margin, margin : len(pixels) - margin]


def _convert_to_float(pixels: np.ndarray, channel_count: int) -> np.ndarray:
    values = np.multiply(pixels, 1 / 255, dtype=np.float32) if pixels.dtype == np.uint8 else pixels
    if values.shape[2] == channel_count:
        return values
    return compute_luma(values) if channel_count == 1 else values.repeat(3, 2)
