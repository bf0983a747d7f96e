"""Conversion between Pillow images and pages."""

import contextlib
from collections.abc import Container, Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any, BinaryIO

import numpy as np
from PIL import Image

from sparseup.errors import InputError
from sparseup.image.metadata.container import Metadata
from sparseup.image.metadata.exif import Density, Exif
from sparseup.image.types import ImageData, Layout, Page, Strips, convert_delays_to_ticks, decode_lazily, peek
from sparseup.io.codecs.common import compression

_UINT8 = np.dtype(np.uint8)
LAYOUTS = {
    "L": Layout("grey", _UINT8),
    "LA": Layout("grey", _UINT8, ("alpha",)),
    "La": Layout("grey", _UINT8, ("premultiplied",)),
    "RGB": Layout("rgb", _UINT8),
    "RGBA": Layout("rgb", _UINT8, ("alpha",)),
    "RGBa": Layout("rgb", _UINT8, ("premultiplied",)),
    "CMYK": Layout("cmyk", _UINT8),
}
_MODES = {(layout.colour, layout.extras): mode for mode, layout in LAYOUTS.items()}


def get_expanded_mode(image: Image.Image) -> str:
    """Return the mode that represents `image` without a palette, 1-bit samples or a colour key."""
    if image.mode in ("P", "PA", "RGB"):
        return "RGBA" if image.has_transparency_data else "RGB"
    if image.mode in ("1", "L"):
        return "LA" if image.has_transparency_data else "L"
    return image.mode


def read_metadata(image: Image.Image) -> Metadata:
    info = image.info
    xmp, comment = (
        value.encode() if isinstance(value, str) else value for value in map(info.get, ("xmp", "comment"))
    )
    return Metadata(
        icc=info.get("icc_profile") or b"",
        density=Density.from_header(float(info["dpi"][0]), float(info["dpi"][1]), 2)
        if "dpi" in info
        else None,
        exif=Exif.parse(info.get("exif")),
        xmp=xmp or b"",
        comment=comment or b"",
    )


def estimate_compression(image: Image.Image) -> int:
    """Return the compression strength of an image opened from a JPEG file, or else 0."""
    tables = getattr(image, "quantization", None)
    return compression.from_jpeg_table(tables[min(tables)]) if tables else 0


def get_mode(layout: Layout) -> str:
    return _MODES[layout.colour, layout.extras]


def read_page(image: Image.Image) -> Page:
    return Page(image.height, image.width, LAYOUTS[get_expanded_mode(image)], read_metadata(image))


def read_still_image(
    pillow_image: Image.Image, metadata: Metadata, unused_alpha: Container[int]
) -> ImageData[np.ndarray]:
    """Wrap one frame, keeping its palette. Constant alpha with a value in `unused_alpha` is dropped."""
    if pillow_image.mode == "P" and pillow_image.palette:
        probe = Image.new("P", (1, 1))  # `getpalette` on the image would decode the pixels.
        probe.putpalette(pillow_image.palette.copy())
        entries = np.array(probe.getpalette("RGBA"), np.uint8).reshape(-1, 4)
        if entries[0, 3] in unused_alpha and not np.ptp(entries[:, 3]):
            entries[:, 3] = 255
        page = Page(pillow_image.height, pillow_image.width, Layout.from_palette(entries.tobytes()), metadata)
        return ImageData([page], decode_lazily(lambda: np.asarray(pillow_image)))
    page = replace(read_page(pillow_image), metadata=metadata, packed=1 if pillow_image.mode == "1" else None)
    image = ImageData([page], decode_frames(pillow_image))
    if unused_alpha and page.layout.alpha:
        pixels, image = peek(image)
        if pixels[0, 0, -1] in unused_alpha and not np.ptp(pixels[..., -1]):
            page = replace(page, layout=replace(page.layout, extras=()))
            return ImageData([page], decode_lazily(lambda: pixels[..., :-1]))
    return image


@contextlib.contextmanager
def wrap_size_errors() -> Iterator[None]:
    """Raise InputError for Pillow's global pixel limit, which only the host program may change."""
    try:
        yield
    except Image.DecompressionBombError as error:
        raise InputError(f"is too large ({str(error).rstrip('.')}).") from error


def decode_frames(image: Image.Image, frame_count: int = 1) -> Iterator[tuple[np.ndarray, Fraction]]:
    mode = get_expanded_mode(image)
    for index in range(frame_count):
        with wrap_size_errors():
            image.seek(index)
            pixels = np.asarray(image if image.mode == mode else image.convert(mode))
        delay = Fraction(round(image.info.get("duration", 0)), 1000)
        if index == frame_count - 1:
            image.close()  # Frees Pillow's copy before the work starts.
        yield pixels, delay


def to_pillow(pixels: np.ndarray, layout: Layout) -> Image.Image:
    mode = get_mode(layout)
    return Image.frombuffer(mode, pixels.shape[1::-1], np.ascontiguousarray(pixels), "raw", mode, 0, 1)


def assemble_image(page: Page, strips: Strips) -> Image.Image:
    image = Image.new(get_mode(page.layout), (page.width, page.height), None)
    top = 0
    for strip in strips:
        image.paste(to_pillow(strip, page.layout), (0, top))
        top += len(strip)
    return image


def build_metadata_options(metadata: Metadata) -> dict[str, bytes]:
    """Return `Image.save` options for formats that store the density only in EXIF."""
    return {
        "icc_profile": metadata.icc,
        "exif": metadata.build_exif_with_density().to_bytes(),
        "xmp": metadata.xmp,
    }


def save_frames(stream: BinaryIO, format: str, image: ImageData[Strips], options: Mapping[str, Any]) -> None:
    page = image.pages[0]
    pillow_images, delays = zip(
        *(
            (assemble_image(page, strips), delay)
            for strips, delay in convert_delays_to_ticks(image.frames, 1000)
        ),
        strict=True,
    )
    options = {
        "append_images": pillow_images[1:],
        "duration": delays,
        **build_metadata_options(page.metadata),
        **options,
    }
    pillow_images[0].save(stream, format, save_all=True, **options)
