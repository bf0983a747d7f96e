"""The stage that hides outliers, such as hot pixels, from the model. They are interpolated instead."""

import numpy as np

from sparseup.image.outliers import MARGIN, find_outliers, has_outliers, replace_outliers
from sparseup.image.value_range import ValueRange
from sparseup.pipeline.stages import Stage

_RADIUS = 8
"""The radius around an outlier within which the result is interpolated, in result pixels."""


class OutlierReplacementStage(Stage):
    """`source` with each outlier replaced by the mean of its inlier neighbours, or clipped if it has none."""

    def __init__(self, source: Stage, value_range: ValueRange) -> None:
        super().__init__(source.height, source.width, source.channel_count, source.dtype, source.wrap)
        self._source = source
        minimum, maximum = (
            (end - value_range.low) / value_range.span for end in value_range.extremes or (0, 0)
        )
        # Lanczos rings by a fifth of an outlier's height, which may be many times the range.
        self._bounds = (
            minimum if minimum > -MARGIN else -np.inf,
            maximum if maximum < 1 + MARGIN else np.inf,
        )

    def fill_window(self, rows: range, columns: range, out: np.ndarray) -> None:
        values = self._source.read_window(
            range(rows.start - 1, rows.stop + 1), range(columns.start - 1, columns.stop + 1)
        )
        out[:] = replace_outliers(values)

    def reinsert_outliers(
        self, result: np.ndarray, rows: range, columns: range, height: int, width: int
    ) -> None:
        """Interpolate the outliers into `result`, a window of this image upscaled to `height` x `width`."""
        from sparseup.image.resample import Taps, apply, compute_taps

        source_spans, filters, supports = [], [], []
        for span, input_size, output_size in ((rows, self.height, height), (columns, self.width, width)):
            first, weights = compute_taps(input_size, output_size, "lanczos").slice_outputs(
                span.start, span.stop
            )
            source_spans.append(range(int(first[0]), int(first[-1]) + weights.shape[1]))
            centres = (np.array(span) + 0.5) * input_size / output_size - 0.5
            distances = np.abs(first[:, None] + np.arange(weights.shape[1]) - centres[:, None])
            filters.append(Taps(first - first[0], weights))
            supports.append(
                Taps(
                    first - first[0],
                    (distances < max(_RADIUS * input_size / output_size, 0.501)).astype(np.float32),
                )
            )
        values = self._source.read_window(source_spans[0], source_spans[1])
        if has_outliers(values):
            affected = apply(find_outliers(values).astype(np.float32), supports[0], supports[1]) > 0.5
            np.copyto(result, apply(values, filters[0], filters[1]).clip(*self._bounds), where=affected)
