"""The stage that adds removed noise back to a restored image (`--keep-grain`)."""

import math

import numpy as np

from sparseup.image import resample
from sparseup.image.resample import Taps
from sparseup.pipeline.stages import Stage


class GrainStage(Stage):
    """restored + fraction * lanczos(source - downscale(gaussian(restored, blur))), with `blur` in source pixels.

    The residual is what the model removed from `source`. Interpolating it keeps its amplitude, where the model
    would sharpen it.
    """

    def __init__(self, source: Stage, restored: Stage, fraction: float, blur: float) -> None:
        super().__init__(restored.height, restored.width, source.channel_count, source.dtype, source.wrap)
        self._source, self._restored, self._fraction = source, restored, np.float32(fraction)
        self._scale = scale = restored.height // source.height
        self._upscale_taps = resample.compute_taps(1, scale, "lanczos")
        first, (weights,) = resample.compute_taps(scale, 1, "cubic")
        radius = math.ceil(3 * blur * scale)
        if radius:
            weights = np.convolve(weights, resample.compute_gaussian_taps(1, blur * scale, radius).weights[0])
        self._downscale_offset, self._downscale_weights = int(first[0]) - radius, weights

    def fill_window(self, rows: range, columns: range, out: np.ndarray) -> None:
        (y_source, y_restored, y_downscale, y_upscale), (x_source, x_restored, x_downscale, x_upscale) = map(
            self._plan_axis, (rows, columns)
        )
        restored = self._restored.read_window(y_restored, x_restored)
        residual = self._source.read_window(y_source, x_source) - resample.apply(
            restored, y_downscale, x_downscale, np.float32
        )
        result = resample.apply(residual * self._fraction, y_upscale, x_upscale)
        top, left = rows.start - y_restored.start, columns.start - x_restored.start
        result += restored[top : top + len(rows), left : left + len(columns)]
        out[:] = np.rint(result).clip(0, 255) if self.dtype == np.uint8 else result

    def _plan_axis(self, span: range) -> tuple[range, range, Taps, Taps]:
        """Return the spans of `source` and `restored` that `span` needs, and the taps to downscale and upscale."""
        indices, phases = np.divmod(np.array(span), self._scale)
        first, weights = indices + self._upscale_taps.first[phases], self._upscale_taps.weights[phases]
        source_span = range(int(first[0]), int(first[-1]) + weights.shape[1])
        starts = np.arange(len(source_span)) * self._scale
        start = source_span.start * self._scale + self._downscale_offset
        restored_span = range(start, start + int(starts[-1]) + len(self._downscale_weights))
        downscale = Taps(starts, np.tile(self._downscale_weights, (len(starts), 1)))
        return source_span, restored_span, downscale, Taps(first - first[0], weights)
