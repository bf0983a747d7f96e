"""Pull-based processing stages. Each computes any window of its output from a window of the previous stage.

Pixel values do not depend on the window, so tiles need no blending and no intermediate image is stored.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sparseup.image.value_range import ValueRange, get_white_level
from sparseup.kernels import chroma_denoise
from sparseup.kernels.channels import copy_pixels


class Wrap(NamedTuple):
    """The axes along which an image is periodic."""

    vertical: bool = False
    horizontal: bool = False


NO_WRAP = Wrap()


class Stage(ABC):
    """A lazily computed uint8 or float32 image. Its edges are replicated, except along the axes of `wrap`."""

    def __init__(self, height: int, width: int, channel_count: int, dtype: np.dtype, wrap: Wrap) -> None:
        self.height, self.width, self.channel_count = height, width, channel_count
        self.dtype, self.wrap = dtype, wrap

    @abstractmethod
    def fill_window(self, rows: range, columns: range, out: np.ndarray) -> None:
        """Compute `rows` x `columns`, which are in bounds unless they wrap. `out` may be a view of a wider array."""

    def allocate_window(self, height: int, width: int) -> np.ndarray:
        return np.empty((height, width, self.channel_count), self.dtype)

    def read_window(self, rows: range, columns: range) -> np.ndarray:
        """Return a C-contiguous window. It must overlap the image, and may extend past its edges."""
        out = self.allocate_window(len(rows), len(columns))
        top, bottom = _clip_span(rows, self.height, self.wrap.vertical)
        left, right = _clip_span(columns, self.width, self.wrap.horizontal)
        self.fill_window(rows[top:bottom], columns[left:right], out[top:bottom, left:right])
        if left:
            out[top:bottom, :left] = out[top:bottom, left : left + 1].repeat(left, axis=1)
        if right < len(columns):
            out[top:bottom, right:] = out[top:bottom, right - 1 : right].repeat(len(columns) - right, axis=1)
        out[:top] = out[top]
        out[bottom:] = out[bottom - 1]
        return out


def _clip_span(span: range, size: int, wraps: bool) -> tuple[int, int]:
    """Return the start and stop, relative to `span`, of its part within an axis of `size` pixels."""
    return (0, len(span)) if wraps else (max(0, -span.start), min(span.stop, size) - span.start)


class ArrayStage(Stage):
    """An array in memory. Types other than uint8 are normalised to float32 by `value_range`."""

    def __init__(self, pixels: np.ndarray, wrap: Wrap, value_range: ValueRange) -> None:
        dtype = np.dtype(np.uint8 if pixels.dtype == np.uint8 else np.float32)
        super().__init__(pixels.shape[0], pixels.shape[1], pixels.shape[2], dtype, wrap)
        self._pixels, self._range = pixels, value_range

    def fill_window(self, rows: range, columns: range, out: np.ndarray) -> None:
        if min(rows.start, columns.start) >= 0 and rows.stop <= self.height and columns.stop <= self.width:
            window = self._pixels[rows.start : rows.stop, columns.start : columns.stop]
        else:
            window = self._pixels[np.ix_(np.array(rows) % self.height, np.array(columns) % self.width)]
        copy_pixels(window if self.dtype == np.uint8 else self._range.to_model(window), out)


class ChromaDenoiseStage(Stage):
    """RGB `source` without low-frequency chroma noise below `threshold`, in 8-bit levels."""

    def __init__(self, source: Stage, threshold: float) -> None:
        super().__init__(source.height, source.width, source.channel_count, source.dtype, source.wrap)
        self._source, self._threshold = source, threshold * get_white_level(source.dtype) / 255

    def fill_window(self, rows: range, columns: range, out: np.ndarray) -> None:
        radius, tile_width = chroma_denoise.RADIUS, chroma_denoise.get_required_width(len(columns))
        tile = self._source.read_window(
            range(rows.start - radius, rows.stop + radius),
            range(columns.start - radius, columns.start - radius + tile_width),
        )
        chroma_denoise.denoise_chroma(tile, self._threshold, out)


class ResampleStage(Stage):
    """`source` resampled to the height and width `size` with the interpolation filter `kernel`.

    `extents` has, for each axis, the start and length of the interval of `source` that the result shows.
    """

    def __init__(
        self, source: Stage, size: tuple[int, int], kernel: str, extents: Sequence[tuple[float, float]]
    ) -> None:
        from sparseup.image.resample import compute_taps, compute_taps_at, resample

        super().__init__(*size, source.channel_count, source.dtype, source.wrap)
        self._source, self._resample = source, resample
        self._taps = [
            compute_taps(source_side, side, kernel)
            if (start, length) == (0, source_side)
            else compute_taps_at(start + (np.arange(side) + 0.5) * length / side - 0.5, length / side, kernel)
            for source_side, side, (start, length) in zip(
                (source.height, source.width), size, extents, strict=True
            )
        ]

    def fill_window(self, rows: range, columns: range, out: np.ndarray) -> None:
        source_spans, windows = [], []
        sizes = self._source.height, self._source.width
        for taps, span, size, wraps in zip(self._taps, (rows, columns), sizes, self.wrap, strict=True):
            start, stop = int(taps.first[span.start]), int(taps.first[span.stop - 1]) + taps.weights.shape[1]
            if not wraps:  # The filter replicates the edges itself.
                start, stop = max(start, 0), min(stop, size)
            source_spans.append(range(start, stop))
            windows.append(taps.slice_outputs(span.start, span.stop, start))
        result = self.allocate_window(len(rows), len(columns))
        self._resample(
            self._source.read_window(source_spans[0], source_spans[1]), windows[0], windows[1], result
        )
        out[:] = result
