"""The file formats and their signatures. Each format's module in codecs/ declares its capabilities."""

from __future__ import annotations

import functools
import importlib
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sparseup.errors import OptionError, OutputError

if TYPE_CHECKING:
    from sparseup.io.codec import Codec


@dataclass(frozen=True, eq=False)
class Format:
    name: str
    codec_path: str
    """"module" or "module:attribute" in codecs/. The attribute defaults to CODEC."""
    extension_list: str
    signature: bytes
    """A regular expression that matches the start of a file."""

    @functools.cached_property
    def extensions(self) -> tuple[str, ...]:
        return tuple("." + suffix for suffix in self.extension_list.split())

    @functools.cached_property
    def pattern(self) -> re.Pattern[bytes]:
        return re.compile(self.signature, re.DOTALL)

    @functools.cached_property
    def codec(self) -> Codec:
        """The format's codec, imported on first use."""
        module, _, name = self.codec_path.partition(":")
        return getattr(importlib.import_module(f"sparseup.io.codecs.{module}"), name or "CODEC")

    @property
    def supports_streaming(self) -> bool:
        return self.codec.is_streaming

    def check_sizes(self, sizes: list[tuple[int, int]]) -> None:
        """Raise OutputError unless the format supports pages of these (height, width) `sizes`."""
        side, pixel_count = max(map(max, sizes)), max(height * width for height, width in sizes)
        for size, limit, qualifier in (
            (side, self.codec.max_side, " a side"),
            (pixel_count, self.codec.max_pixels, ""),
        ):
            if limit and size > limit:
                advice = f"Write {'PNG or ' if side <= PNG.codec.max_side else ''}TIFF instead."
                raise OutputError(
                    f"{self.name} supports at most {limit:,} pixels{qualifier}, and this would be {size:,}. {advice}"
                )


FORMATS = (
    PNG := Format("PNG", "png", "png apng", rb"\x89PNG\r\n\x1a\n"),
    JPEG := Format("JPEG", "jpeg", "jpg jpeg jpe jfif mpo pjpeg pjp jpg_large", rb"\xff\xd8\xff"),
    TIFF := Format("TIFF", "tiff", "tif tiff", rb"II[*+]\0|MM\0[*+]"),
    WEBP := Format("WebP", "webp", "webp", rb"RIFF....WEBP"),
    Format("AVIF", "avif", "avif avifs", rb"....ftyp(?:....)*?avi[fs]"),
    Format("HEIC", "heic", "heic heif hif", rb"....ftyp(?:....)*?(?:hei[cxms]|hev[cx]|mif1)"),
    Format("JPEG XL", "jxl", "jxl", rb"\xff\x0a|\0\0\0\x0cJXL \r\n\x87\n"),
    Format("GIF", "gif", "gif", rb"GIF8[79]a"),
    BMP := Format("BMP", "bmp", "bmp", rb"BM.{13}\0\0\0"),
    Format("DDS", "dds", "dds", rb"DDS \x7c"),
    Format("QOI", "qoi", "qoi", rb"qoif"),
    Format("JPEG 2000", "jpeg2000", "jp2 jpf jpx", rb"\0\0\0\x0cjP  \r\n\x87\n"),
    Format("J2K", "jpeg2000:BARE", "j2k j2c jpc", rb"\xff\x4f\xff\x51"),
    Format("PBM", "pnm:PBM", "pbm", rb"P[14]\s+[#\d]"),
    Format("PGM", "pnm:PGM", "pgm", rb"P[25]\s+[#\d]"),
    Format("PPM", "pnm:PPM", "ppm", rb"P[36]\s+[#\d]"),
    Format("PAM", "pnm:PAM", "pam", rb"P7\n"),
    Format("PNM", "pnm", "pnm", rb"P[1-6]#"),
    # TGA has no signature, but few other files start with a colour map type, an image type and a depth.
    TGA := Format("TGA", "tga", "tga", rb".[\0\1][\1-\3\x09-\x0b].{13}[\1\x08\x0f\x10\x18\x20].."),
)
EXTENSIONS = {extension: format for format in FORMATS for extension in format.extensions}
NAMES = " or ".join(
    ", ".join(f.extensions[0][1:] for f in FORMATS if ":" not in f.codec_path).rsplit(", ", 1)
)

SIGNATURE_BYTES = 64
"""Number of leading bytes that `detect_format` needs."""

RAW = "camera raw"
_UNSUPPORTED_FORMATS = {
    RAW: "3fr arw cr2 cr3 crw dcr dng erf iiq kdc mef mos mrw nef nrw orf pef raf raw rw2 rwl sr2 srf srw x3f",
    "Photoshop": "psd psb",
    "GIMP": "xcf",
    "Krita": "kra",
    "OpenRaster": "ora",
    "OpenEXR": "exr",
    "Radiance": "hdr",
    "PFM": "pfm",
    "icon": "ico cur icns",
    "SVG": "svg svgz",
    "PCX": "pcx",
    "SGI": "sgi rgb",
    "X11": "xbm xpm",
    "JPEG XR": "jxr wdp",
    "KTX": "ktx ktx2",
    "DPX": "dpx cin",
    "DICOM": "dcm",
    "FITS": "fits fit fts",
    "microscope": "czi lif lsm nd2 ndpi oib svs vsi",
}
"""Image formats that sparseup does not read, with their extensions."""
_UNSUPPORTED_EXTENSIONS = {
    "." + suffix: format_name
    for format_name, extension_list in _UNSUPPORTED_FORMATS.items()
    for suffix in extension_list.split()
}


def normalise_extension(name: str) -> str:
    """Return the extension that `--format name` gives to files."""
    return "." + str(name).lower().removeprefix(".")


def get_format_by_name(name: str) -> Format:
    if normalise_extension(name) not in EXTENSIONS:
        raise OptionError(f"--format takes {NAMES}, not {name!r}.")
    return EXTENSIONS[normalise_extension(name)]


def get_format_by_path(path: str | os.PathLike[str]) -> Format | None:
    return EXTENSIONS.get(os.path.splitext(path)[1].lower())


def select_output_format(target: str | os.PathLike[str], option: str | None) -> Format | None:
    """Return the format that `target`'s extension or `--format` requests, or None to keep the input's."""
    path_format, option_format = get_format_by_path(target), get_format_by_name(option) if option else None
    if path_format and option_format and path_format is not option_format:
        raise OptionError(
            f"{os.fspath(target)}: is named as {path_format.name}, but --format asks for {option_format.name}."
        )
    return path_format or option_format


def check_target_extension(target: str, option: str | None, source: str) -> None:
    """Raise OptionError if `target` implies no format, unless it has the extension of `source`."""
    if (
        not select_output_format(target, option)
        and os.path.splitext(target)[1] != os.path.splitext(source)[1]
    ):
        raise OptionError(f"{target}: must end in {NAMES}, or in / for a directory. See also --format.")


def get_unsupported_format_name(path: str | os.PathLike[str]) -> str | None:
    """Return the name of the unsupported image format that the extension of `path` implies, if any."""
    return _UNSUPPORTED_EXTENSIONS.get(os.path.splitext(path)[1].lower())


def is_image_file(name: str, read_header: Callable[[], bytes]) -> bool:
    """Decide by extension, so that corrupt images are reported and raw files are not; without one, by signature."""
    if extension := os.path.splitext(name)[1].lower():
        return extension in EXTENSIONS
    return detect_format(read_header()[:SIGNATURE_BYTES]) not in (None, TGA)


def detect_format(header: bytes) -> Format | None:
    """Return the format of a file that starts with the bytes `header`."""
    if header[4:8] == b"ftyp":  # Only this box lists brands.
        header = header[: int.from_bytes(header[:4])]
    for format in FORMATS:
        if format.pattern.match(header):
            return format
    return None
