"""Open an image file of any format, and apply its EXIF orientation."""

import contextlib
import io
import os
import struct
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import BinaryIO

import numpy as np

from sparseup.errors import InputError
from sparseup.image import palette
from sparseup.image.types import ImageData, Layout, Page, map_frames, map_unique_pages
from sparseup.io import formats, sidecars
from sparseup.io.codec import CorruptFileError, UnsupportedVariantError
from sparseup.io.formats import Format
from sparseup.io.options import MAX_PIXELS

File = str | os.PathLike[str] | BinaryIO

_SINGLE_READ_BYTES = 1 << 16
"""A smaller file is read in one call, because each call releases the GIL to another thread."""


@dataclass(frozen=True)
class Still:
    """One page or frame of a file."""

    pixels: np.ndarray
    """(height, width, channel), upright and C-contiguous."""
    layout: Layout
    compression: int
    """As `Page.compression`."""
    is_scientific: bool = False
    """Whether the page is scientific data."""


def read_stills(source: File, max_pixels: int = MAX_PIXELS) -> Generator[Still, None, None]:
    """Yield each page of a file, decoded lazily. For an animation, yield only the first frame."""
    with open_image(source, max_pixels) as (_format, image):
        pages = image.pages if image.loop_count is None else image.pages[:1]
        for page, (pixels, _) in zip(pages, image.frames, strict=False):
            layout = page.layout
            # A microscopy palette is only a display LUT.
            if layout.palette and not page.metadata.calibrated:
                pixels, layout = palette.expand(pixels, layout), palette.get_expanded_layout(layout)
            yield Still(
                np.ascontiguousarray(pixels),
                replace(layout, palette=b""),
                page.compression,
                page.is_scientific,
            )


def read_still(source: File, max_pixels: int = MAX_PIXELS) -> Still:
    with contextlib.closing(read_stills(source, max_pixels)) as stills:
        return next(stills)


def get_source_name(source: File) -> str:
    if isinstance(source, sidecars.ImageBuffer):
        return source.name
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "-"


@contextlib.contextmanager
def open_image(source: File, max_pixels: int) -> Iterator[tuple[Format, ImageData[np.ndarray]]]:
    """Read the headers now, and each frame lazily. Either may raise InputError.

    Maps and microscopy images are not rotated, because their software ignores the orientation tag.
    """
    name = get_source_name(source)
    with contextlib.ExitStack() as stack:
        with _wrap_read_errors(name):
            stream = (
                stack.enter_context(open(name, "rb")) if isinstance(source, str | os.PathLike) else source
            )
            is_path = stream is not source
            header = stream.read(_SINGLE_READ_BYTES)
            if is_path and len(header) < _SINGLE_READ_BYTES:
                stream = io.BytesIO(header)
            elif not (is_path and stream.seekable()):
                stream = io.BytesIO(header + stream.read())
            stream.seek(0)
            format = _identify_format(header[: formats.SIGNATURE_BYTES], name)
        with _wrap_read_errors(name, format):
            raw_image = format.codec.read(stream)
            if not raw_image.pages or not all(page.height > 0 and page.width > 0 for page in raw_image.pages):
                raise InputError("has no pixels.")
            pixel_count = sum(page.height * page.width for page in raw_image.pages)
            if pixel_count > max_pixels:
                raise InputError(
                    f"has {pixel_count:,} pixels, and the limit is {max_pixels:,}. See --max-pixels."
                )
            image = replace(raw_image, frames=_validate_frames(raw_image, name, format))
            if is_path:
                image = sidecars.attach_sidecars(image, sidecars.read_sidecars(sidecars.find_sidecars(name)))
            elif isinstance(source, sidecars.ImageBuffer):
                image = sidecars.attach_sidecars(image, source.sidecars)
            if not image.pages[0].from_instrument:
                image = apply_orientation(image)
        yield format, image


def _identify_format(header: bytes, name: str) -> Format:
    format = formats.detect_format(header)
    # Most raw files are TIFF inside, with a preview as the main image.
    unsupported_name = (
        formats.get_unsupported_format_name(name) if format in (None, formats.TGA, formats.TIFF) else None
    )
    if header and unsupported_name == formats.RAW and (format or not name.lower().endswith(".raw")):
        raise InputError("is a camera's raw file. Develop it first.")
    if header and unsupported_name and format is not formats.TIFF:
        raise InputError(
            f"is in a format that is not read ({unsupported_name}). Save it as TIFF or PNG first."
        )
    if format is None:
        raise InputError(f"is not a {formats.NAMES} image." if header else "is empty.")
    return format


@contextlib.contextmanager
def _wrap_read_errors(name: str, format: Format | None = None) -> Iterator[None]:
    """Convert any exception to an InputError that names the file. Only a codec can diagnose corruption."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    except MemoryError:
        raise
    except Exception as error:
        if format is None or (isinstance(error, OSError) and error.errno):
            raise InputError.from_os_error(name, error) from error
        cause = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        if isinstance(error, CorruptFileError):
            raise InputError(f"{name}: is a corrupt or truncated {format.name} file ({cause}).") from error
        if isinstance(error, UnsupportedVariantError):
            raise InputError(f"{name}: is an unsupported variant of {format.name} ({cause}).") from error
        if isinstance(error, struct.error | LookupError | StopIteration):  # Their own text names no cause.
            cause = "a header is incomplete or has an unknown value"
        raise InputError(f"{name}: cannot be decoded as {format.name} ({cause}).") from error


def _validate_frames(
    raw_image: ImageData[np.ndarray], name: str, format: Format
) -> Iterator[tuple[np.ndarray, Fraction]]:
    for page in raw_image.pages:
        with _wrap_read_errors(name, format):
            pixels, delay = next(raw_image.frames)
            pixels = pixels[..., None] if pixels.ndim == 2 else pixels
            if (*pixels.shape, pixels.dtype) != (*page.size, page.layout.channel_count, page.layout.dtype):
                raise ValueError("the decoded pixels do not match the header")
        yield pixels, delay


def apply_orientation(image: ImageData[np.ndarray]) -> ImageData[np.ndarray]:
    """Return `image` rotated and flipped by its EXIF orientation."""
    orientations = [page.metadata.exif.orientation for page in image.pages]
    if set(orientations) == {1}:
        return image
    transforms = (partial(_orient_pixels, orientation) for orientation in orientations)
    return replace(
        image, pages=map_unique_pages(_orient_page, image.pages), frames=map_frames(image, transforms)
    )


def _orient_page(page: Page) -> Page:
    height, width = page.size[:: -1 if page.metadata.exif.orientation > 4 else 1]
    return replace(page, height=height, width=width, metadata=page.metadata.apply_orientation(page.size))


def _orient_pixels(orientation: int, pixels: np.ndarray) -> np.ndarray:
    pixels = pixels.swapaxes(0, 1) if orientation > 4 else pixels
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
