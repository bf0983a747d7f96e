"""The content of a preview, independent of its output format."""

from typing import NamedTuple

import numpy as np


class Panel(NamedTuple):
    label: str
    """The options that produced it."""
    description: str
    """The restoration that was applied, in words."""
    pixels: np.ndarray
    """8-bit sRGB of shape (height, width, 3). All panels of a preview have the same shape."""


class Preview(NamedTuple):
    name: str
    """The input's file name, without its directory."""
    caption: str
    panels: list[Panel]
    """The magnified input, the Lanczos baseline, and then the variants."""
