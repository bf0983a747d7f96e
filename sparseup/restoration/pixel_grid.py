"""Detection of a photograph that was already upscaled by pixel replication (nearest neighbour)."""

from typing import NamedTuple

import numpy as np

MIN_FACTOR, MAX_FACTOR = 1.45, 8
"""Larger blocks are more likely to be a heat map or a mosaic."""
MIN_CELL_COUNT = 16
"""Along each axis. Fewer equal runs can occur by design, as in a chart."""
_PROBE_ROW_COUNT = 8
_CHUNK_ROW_COUNT = 256
_MIN_DIFFERING_FRACTION, _MIN_TONE_COUNT = 0.5, 64
"""A continuous-tone image has this fraction of differing neighbours, and this many values in its middle channel."""


class GridAxis(NamedTuple):
    indices: np.ndarray
    """The index of one input pixel of each cell."""
    start: float
    length: float
    """The interval that the input covers, in cells. A cropped input covers its outer cells partly."""


class PixelGrid(NamedTuple):
    """The cells of equal pixels that an image consists of."""

    rows: GridAxis
    columns: GridAxis

    def extract_cells(self, pixels: np.ndarray) -> np.ndarray:
        """Return the image before its replication."""
        return pixels.take(self.rows.indices, 0).take(self.columns.indices, 1)

    def matches(self, pixels: np.ndarray) -> bool:
        """Whether `pixels`, of the same size, are constant within each cell too."""
        changes = zip(self, _find_changes(pixels), strict=True)
        return all(np.isin(positions, axis.indices).all() for axis, positions in changes)


def detect_pixel_grid(pixels: np.ndarray) -> PixelGrid | None:
    """Return the grid of (height, width, channel) `pixels`, if they are a replicated continuous-tone image."""
    height, width = pixels.shape[:2]
    if min(height, width) < MIN_CELL_COUNT * MIN_FACTOR:
        return None
    # A few rows reject nearly every other image: somewhere, two adjacent columns both start a new value.
    probe = pixels[height // (2 * _PROBE_ROW_COUNT) :: height // _PROBE_ROW_COUNT]
    changes = (probe[:, 1:] != probe[:, :-1]).any(0).any(1)
    if not changes.any() or (changes[2:] & changes[1:-1] & changes[:-2] & np.roll(changes, 1)[:-2]).any():
        return None
    row_changes, column_changes = _find_changes(pixels)
    rows, columns = _fit_axis(row_changes, height), _fit_axis(column_changes, width)
    if rows is None or columns is None:
        return None
    grid = PixelGrid(rows, columns)
    return grid if _is_continuous_tone(grid.extract_cells(pixels)) else None


def _find_changes(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the rows, and of the columns, that differ from the preceding one."""
    rows, columns = [], np.zeros(pixels.shape[1] - 1, bool)
    for top in range(0, len(pixels), _CHUNK_ROW_COUNT):
        chunk = pixels[top : top + _CHUNK_ROW_COUNT + 1]
        rows.append((chunk[1:] != chunk[:-1]).any((1, 2)))
        columns |= (chunk[:, 1:] != chunk[:, :-1]).any(0).any(1)
    return np.flatnonzero(np.concatenate(rows)) + 1, np.flatnonzero(columns) + 1


def _fit_axis(changes: np.ndarray, size: int) -> GridAxis | None:
    """Fit evenly spaced cells to the positions at which an axis of `size` pixels changes its value."""
    if len(changes) < MIN_CELL_COUNT - 1:
        return None
    period = int(np.gcd.reduce(np.diff(changes)))
    if 2 <= period <= MAX_FACTOR:
        cropped = -int(changes[0]) % period
        return GridAxis(np.arange(-cropped, size, period).clip(0), cropped / period, size / period)
    starts = np.append(0, changes)
    factor = size / len(starts)
    if MIN_FACTOR <= factor <= MAX_FACTOR and np.abs(starts - factor * np.arange(len(starts))).max() <= 1:
        return GridAxis(starts, 0, len(starts))
    return None


def _is_continuous_tone(cells: np.ndarray) -> bool:
    """Pixel art, barcodes and diagrams are mostly flat, or have few values."""
    sample = cells[:: 1 + len(cells) // 64]
    differing_fraction = (sample[:, 1:] != sample[:, :-1]).any(2).mean()
    tone_count = len(np.unique(sample[..., (cells.shape[2] - 1) // 2]))
    return bool(differing_fraction >= _MIN_DIFFERING_FRACTION and tone_count >= _MIN_TONE_COUNT)
