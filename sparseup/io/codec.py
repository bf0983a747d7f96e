"""The interface of a codec: a reader, a writer, and the format's capabilities and limits."""

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import BinaryIO, Literal

import numpy as np

from sparseup.image.metadata.container import Metadata
from sparseup.image.types import ImageData, Page, Strips
from sparseup.io.stream_reader import StreamReader
from sparseup.runtime.thread_pool import ThreadPool

_NARROW_RANGE = 0.25
"""Below this `Page.range_fraction`, lossy writers scale their default quantiser down with the range."""


class CorruptFileError(ValueError):
    """The file violates its format, or is truncated."""


class UnsupportedVariantError(ValueError):
    """The file may be valid, but uses a feature that is not decoded. The message names the feature."""


class Capability(enum.Flag):
    """Features that a format supports. Conversion removes the others, or represents them differently."""

    RGB = enum.auto()
    GREY = enum.auto()
    NEGATIVE = enum.auto()
    CMYK = enum.auto()
    LAB = enum.auto()
    PALETTE = enum.auto()
    PALETTE_ALPHA = enum.auto()
    ALPHA = enum.auto()
    BANDS = enum.auto()
    """Any extra channels, including premultiplied alpha and masks."""
    NUMERIC_DTYPES = enum.auto()
    """Floats, and signed or 32-bit integers."""
    NODATA = enum.auto()
    """A reserved pixel value that marks missing data."""

    ANIMATION = enum.auto()
    POSTER = enum.auto()
    PAGES = enum.auto()

    ICC = enum.auto()
    CICP = enum.auto()
    GAMMA = enum.auto()
    HDR_LUMINANCE = enum.auto()
    GAIN_MAP = enum.auto()
    DENSITY = enum.auto()
    EXIF = enum.auto()
    XMP = enum.auto()
    IPTC = enum.auto()
    COMMENT = enum.auto()
    TEXT = enum.auto()
    GEOREFERENCE = enum.auto()
    MICROSCOPY = enum.auto()
    """ImageJ and OME descriptions."""


BASIC_CHANNELS = Capability.RGB | Capability.GREY | Capability.ALPHA
PHOTO_METADATA = Capability.ICC | Capability.DENSITY | Capability.EXIF | Capability.XMP
"""The metadata that all photographic formats support."""

Reader = Callable[[BinaryIO], ImageData[np.ndarray]]
"""Parses the headers of a seekable stream. Frames are decoded lazily."""
Writer = Callable[[BinaryIO, ImageData[Strips], int | None, ThreadPool], None]
"""Encodes an image within the format's capabilities to a seekable stream. The integer is `--quality`, if given."""


EndFinder = Callable[[StreamReader], int | None]
"""Returns the length of the file at the start of a stream, without consuming or decoding it. None if unknown."""


@dataclass(frozen=True)
class Codec:
    """One file format's implementation. `write` must accept every bit depth that `read` returns."""

    read: Reader
    write: Writer
    find_end: EndFinder
    capabilities: Capability
    max_side: int
    depths: tuple[int, ...] = (8,)
    """The unsigned bit depths to which images from other formats are converted."""
    max_pixels: int | None = None
    max_loop_count: int | None = None
    """The limit on an animation's finite number of plays."""
    is_streaming: bool = False
    """Whether `write` encodes strip by strip, without buffering the complete result."""
    restrict_metadata: Callable[[Metadata], Metadata] | None = None
    """Removes metadata of a supported type that exceeds the format's limits."""
    check_page: Callable[[Page], None] | None = None
    """Raises OutputError for a result that the format's limits allow, but its readers reject."""
    bilevel_depth: int | None = None
    """The bits for the anti-aliased result of a 1-bit image, if the format has fewer than 8."""
    compression: Literal["lossless", "lossy", "either"] = "lossless"
    """The modes of `write`. `--quality` applies to all but "lossless"."""
    probe: Callable[[ImageData[np.ndarray], bool], ImageData[np.ndarray]] | None = None
    """Corrects `lossless` from the pixels, where headers cannot tell. The flag is whether the format is kept."""


def is_lossless(image: ImageData, quality: int | None) -> bool:
    """Return whether a writer that has both modes must use the lossless one, for `--quality` `quality`."""
    return image.lossless or image.pages[0].discrete if quality is None else quality == 100


def select_lossy_quality(image: ImageData, quality: int | None, default: int) -> int:
    """Return `quality`, or else `default`, raised for narrow-range data so that the error follows the range.

    The encoders' quantiser steps are roughly proportional to 100 minus the quality.
    """
    fraction = image.pages[0].range_fraction
    return quality or round(100 - (100 - default) * (fraction if fraction < _NARROW_RANGE else 1))
