"""Selection of the input region that a preview shows."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sparseup.image.types import Layout

_MAX_SAMPLES_PER_SIDE = 256
_CENTRE_SIGMA = 0.25
"""Of the Gaussian weight that favours the centre, as a fraction of each side."""


class Region(NamedTuple):
    """A rectangle of input pixels."""

    rows: range
    columns: range

    def crop(self, pixels: np.ndarray) -> np.ndarray:
        return pixels[self.rows.start : self.rows.stop, self.columns.start : self.columns.stop]


def centre_region(bounds: Region, size: tuple[int, int], centre: tuple[int, int]) -> Region:
    """Return the region of (height, width) `size` around the (y, x) `centre`, shifted and cut to fit `bounds`."""
    spans = []
    for bound, side, position in zip(bounds, size, centre, strict=True):
        offset = max(0, min(position - side // 2 - bound.start, len(bound) - side))
        spans.append(bound[offset : offset + side])
    return Region(*spans)


def find_detailed_region(pixels: np.ndarray, layout: Layout, bounds: Region, size: tuple[int, int]) -> Region:
    """Return the region of `size` within `bounds` with the highest mean gradient, weighted towards the centre."""
    pixels = bounds.crop(pixels)
    rows, columns = (np.arange(0, side, 1 + side // _MAX_SAMPLES_PER_SIDE) for side in pixels.shape[:2])

    def sample(y_offset: int, x_offset: int) -> np.ndarray:
        samples = pixels[np.ix_(np.maximum(rows - y_offset, 0), np.maximum(columns - x_offset, 0))].astype(
            float
        )
        values = samples[..., layout.colour_channel_count // 2]
        return values if layout.alpha is None else values * samples[..., layout.alpha]

    with np.errstate(invalid="ignore", over="ignore"):
        centre = sample(0, 0)
        scores = (
            np.nan_to_num(np.abs(centre - sample(2, 0)) + np.abs(centre - sample(0, 2)), posinf=0) + 1e-12
        )
    positions = []
    for indices, side, bound in zip((rows, columns), size, bounds, strict=True):
        count = int(np.count_nonzero(indices < side))
        positions.append(sliding_window_view(indices + 0.5, count).mean(-1))
        weights = np.exp(-0.5 * ((positions[-1] / len(bound) - 0.5) / _CENTRE_SIGMA) ** 2)
        scores = (
            sliding_window_view(scores, count, axis=0).mean(-1).T * weights
        )  # Transposed for the other axis.
    y_index, x_index = np.unravel_index(scores.argmax(), scores.shape)
    y, x = int(positions[0][y_index]), int(positions[1][x_index])
    return centre_region(bounds, size, (bounds.rows.start + y, bounds.columns.start + x))
