"""Comparison of video frames by thumbnails: scene cuts, fades and static content."""

from functools import cached_property

import numpy as np

_SAMPLE_SIDE, _BLOCK_SIDE = 48, 4
"""A thumbnail has at most this many point samples along a side, and averages them in blocks of this side."""
MIN_CONTRAST = 8
"""In levels. A frame with a smaller range of values is blank."""
MIN_CUT_CHANGE, MAX_CUT_CORRELATION = 8, 0.5
"""At a cut, the block means change by at least this many levels on average, and correlate less than this."""
MAX_STATIC_FRACTION = 0.25
"""A frame is static if at most this fraction of its textured samples changes, as when a subtitle appears."""


class Thumbnail:
    """Point samples of the middle colour channel of a frame, in 255ths of `value_span`."""

    def __init__(self, colours: np.ndarray, value_span: float) -> None:
        y_step, x_step = (-(-side // _SAMPLE_SIDE) for side in colours.shape[:2])
        self._values, self._gain = colours[::y_step, ::x_step, colours.shape[2] // 2].copy(), 255 / value_span

    @cached_property
    def samples(self) -> np.ndarray:
        return np.nan_to_num(self._values.astype(float), posinf=0, neginf=0).clip(-1e30, 1e30) * self._gain

    @cached_property
    def blocks(self) -> np.ndarray:
        """Block means, which noise and motion change less than they change the samples."""
        side = min(_BLOCK_SIDE, *self.samples.shape)
        row_count, column_count = (length // side for length in self.samples.shape)
        cropped = self.samples[: row_count * side, : column_count * side]
        return cropped.reshape(row_count, side, column_count, side).mean((1, 3))

    @cached_property
    def contrast(self) -> float:
        return float(np.ptp(self.samples))

    @property
    def is_blank(self) -> bool:
        return self.contrast < MIN_CONTRAST

    def measure_change(self, previous: "Thumbnail") -> float:
        """Return the mean absolute difference, in levels."""
        return float(np.abs(self.samples - previous.samples).mean())

    def is_cut_from(self, previous: "Thumbnail") -> bool:
        """Whether the frames are unrelated. A fade or a pan changes the values, but keeps them correlated."""
        if np.abs(self.blocks - previous.blocks).mean() < MIN_CUT_CHANGE:
            return False
        first, second = (each.blocks - each.blocks.mean() for each in (self, previous))
        norm = np.sqrt((first * first).sum() * (second * second).sum())
        return bool((first * second).sum() <= MAX_CUT_CORRELATION * norm)

    def is_static_since(self, previous: "Thumbnail") -> bool:
        changed_count = np.count_nonzero(np.abs(self.samples - previous.samples) > 1)
        return bool(
            changed_count <= MAX_STATIC_FRACTION * np.count_nonzero(np.abs(np.diff(self.samples)) > 1)
        )
