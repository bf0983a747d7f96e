"""Frame compositing for GIF and APNG: blending and disposal on a persistent canvas."""

import enum
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sparseup.image.types import Page


class Disposal(enum.Enum):
    LEAVE = enum.auto()
    CLEAR = enum.auto()
    RESTORE = enum.auto()


class Placement(NamedTuple):
    top: int
    left: int
    height: int
    width: int
    blends: bool
    """Whether the frame is alpha-blended over the canvas. Otherwise it replaces its rectangle."""
    disposal: Disposal
    delay: Fraction

    def covers(self, top: int, left: int, height: int, width: int) -> bool:
        return (
            self.top <= top <= self.top + self.height - height
            and self.left <= left <= self.left + self.width - width
        )


def exposes_canvas(placements: Sequence[Placement], height: int, width: int) -> bool:
    """Return whether any frame may expose the initial, transparent canvas of this size."""
    canvas_box = (0, 0, height, width)
    for index, (previous, current) in enumerate(pairwise([None, *placements])):
        if previous is None or (index == 1 and previous.disposal is Disposal.RESTORE):
            exposed = canvas_box
        elif previous.disposal is Disposal.CLEAR:
            exposed = previous[:4]
        else:
            continue
        if current and (
            current.blends or current.disposal is Disposal.RESTORE or not current.covers(*exposed)
        ):
            return True
    return False


def composite_frames(
    page: Page, subframes: Iterable[tuple[np.ndarray, Placement]]
) -> Iterator[tuple[np.ndarray, Fraction]]:
    """Yield each composited frame (height, width, channel) and its delay in seconds.

    A subframe may have alpha that `page` lacks, and may extend past the canvas. Palette alpha must be binary.
    """
    layout = page.layout
    transparent_value = int(layout.entries[:, 3].argmin()) if layout.palette else 0
    canvas = np.full((*page.size, layout.channel_count), transparent_value, layout.dtype)
    for pixels, placement in subframes:
        window = np.s_[
            placement.top : placement.top + placement.height,
            placement.left : placement.left + placement.width,
        ]
        frame, backdrop = canvas.copy(), canvas[window]
        pixels = pixels[: len(backdrop), : backdrop.shape[1]]
        if placement.blends and layout.palette:
            pixels = np.where(np.isin(pixels, np.flatnonzero(layout.entries[:, 3] == 0)), backdrop, pixels)
        elif placement.blends and pixels.shape[2] % 2 == 0:
            pixels = _blend_over(pixels, backdrop, layout.peak)
        frame[window] = pixels[..., : layout.channel_count]
        yield frame, placement.delay
        if placement.disposal is not Disposal.RESTORE:
            canvas[window] = transparent_value if placement.disposal is Disposal.CLEAR else frame[window]


def _blend_over(source: np.ndarray, backdrop: np.ndarray, peak: int) -> np.ndarray:
    """Porter-Duff "over" for straight alpha in the last channel, with values in 0..`peak`."""
    alpha = source[..., -1:]
    if ((alpha == 0) | (alpha == peak)).all():
        return np.where(alpha, source[..., : backdrop.shape[2]], backdrop)
    source_weight = alpha / np.float32(peak)
    backdrop_weight = backdrop[..., -1:] / np.float32(peak) * (1 - source_weight)
    colours = (source[..., :-1] * source_weight + backdrop[..., :-1] * backdrop_weight) / np.maximum(
        source_weight + backdrop_weight, 1e-9
    )
    return np.rint(np.dstack([colours, (source_weight + backdrop_weight) * peak]))
