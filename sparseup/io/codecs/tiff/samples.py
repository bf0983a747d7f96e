"""TIFF's sample interpretation tags, for the reader and the writer."""

from typing import NamedTuple

import numpy as np

from sparseup.image.types import Colour, Extra, Layout

PALETTE, MASK, YCBCR = 3, 4, 6
"""More photometric interpretations."""
PHOTOMETRIC: dict[Colour, int] = {"negative": 0, "grey": 1, "rgb": 2, "cmyk": 5, "lab": 8}
EXTRAS: tuple[Extra, ...] = ("band", "premultiplied", "alpha")
"""In the order of the values of ExtraSamples."""


class Storage(NamedTuple):
    planar: bool = False
    """Whether each channel is stored as a separate plane."""
    tile: tuple[int, int] | None = None
    contiguous: bool = False
    """Whether all pages are stored contiguously and uncompressed, which ImageJ needs for labels and memory
    mapping.
    """


def flip_lab_signs(pixels: np.ndarray, layout: Layout) -> np.ndarray:
    """Convert between TIFF's signed a* and b* and offset binary, which is continuous at neutral."""
    signs = np.zeros(pixels.shape[2], layout.dtype)
    signs[1:3] = 1 << (layout.depth - 1)
    return pixels ^ signs
