"""Nearest-neighbour upscaling, for pixel art and class maps, whose values must not be interpolated."""

from collections.abc import Callable, Iterator

import numpy as np

from sparseup.runtime.thread_pool import ThreadPool

_STRIP_BYTES = 4 << 20


def get_nearest_indices(span: range, input_size: int, output_size: int) -> np.ndarray:
    """Return, for each output index in `span`, the index of the input pixel that contains its centre."""
    return (2 * np.arange(span.start, span.stop) + 1) * input_size // (2 * output_size)


class NearestUpscaleJob:
    """Has the interface of `UpscaleJob`."""

    def __init__(self, pixels: np.ndarray, size: tuple[int, int], notices: tuple[str, ...]) -> None:
        self._pixels, (self.height, self.width), self.notices = pixels, size, notices
        self._columns = get_nearest_indices(range(self.width), pixels.shape[1], self.width)

    def _compute_rows(self, span: range) -> np.ndarray:
        rows = get_nearest_indices(span, len(self._pixels), self.height)
        return self._pixels[rows[0] : rows[-1] + 1].take(self._columns, axis=1).take(rows - rows[0], axis=0)

    def compute_pixels(
        self, pool: ThreadPool, report_pixels: Callable[[int], None] = lambda count: None
    ) -> np.ndarray:
        report_pixels(self.height * self.width)
        return self._compute_rows(range(self.height))

    def compute_window(self, rows: range, columns: range) -> np.ndarray:
        return self._compute_rows(rows)[:, columns.start : columns.stop]

    def compute_strips(
        self, pool: ThreadPool, thread_budget: int, report_pixels: Callable[[int], None]
    ) -> Iterator[np.ndarray]:
        row_count = max(1, _STRIP_BYTES // (self.width * self._pixels[0, 0].nbytes))
        spans = (range(self.height)[top : top + row_count] for top in range(0, self.height, row_count))
        for strip in pool.map(self._compute_rows, spans):
            report_pixels(len(strip) * self.width)
            yield strip
