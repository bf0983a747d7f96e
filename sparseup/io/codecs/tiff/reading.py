"""TIFF reader: every page, in its own dtype and with all its bands."""

import contextlib
import math
import os
import re
import struct
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from typing import Any, BinaryIO

import numpy as np
import tifffile

from sparseup.errors import InputError
from sparseup.image.metadata import geotiff, ifd, imagej, ome, photoshop, tags
from sparseup.image.metadata.container import Metadata
from sparseup.image.metadata.exif import DENSITY, Exif
from sparseup.image.metadata.tags import Tag
from sparseup.image.palette import scale_to_8_bits
from sparseup.image.types import NO_DELAY, Colour, Extra, ImageData, Layout, Page, format_dropped_notices
from sparseup.io import formats
from sparseup.io.codec import CorruptFileError, UnsupportedVariantError
from sparseup.io.codecs.common import compression, jpeg_stream, trailer
from sparseup.io.codecs.tiff.extent import find_referenced_end
from sparseup.io.codecs.tiff.samples import EXTRAS, PALETTE, PHOTOMETRIC, YCBCR, Storage, flip_lab_signs

_JPEG = (tifffile.COMPRESSION.OJPEG, tifffile.COMPRESSION.JPEG)
_SENSOR = (tifffile.PHOTOMETRIC.CFA, tifffile.PHOTOMETRIC.LINEAR_RAW)
_COLOURS: dict[int, Colour] = {PALETTE: "grey", YCBCR: "rgb"}
_COLOURS |= {code: colour for colour, code in PHOTOMETRIC.items()}

_DESCRIPTIVE_TAGS = tags.parse_tag_names(
    """DOCUMENT_NAME DESCRIPTION MAKE MODEL ORIENTATION PAGE_NAME PAGE_NUMBER TRANSFER_FUNCTION SOFTWARE DATE_TIME
    ARTIST HOST_COMPUTER WHITE_POINT PRIMARY_CHROMATICITIES RATING RATING_PERCENT COPYRIGHT XP_TITLE XP_COMMENT
    XP_AUTHOR XP_KEYWORDS XP_SUBJECT X_RESOLUTION Y_RESOLUTION RESOLUTION_UNIT X_POSITION Y_POSITION EXIF GPS"""
)
"""Tags that are copied to the result. Unknown tags are not, because they may contain offsets or sizes."""
_READ_TAGS = (
    _DESCRIPTIVE_TAGS | geotiff.TAGS | imagej.TAGS | tags.parse_tag_names("XMP IPTC ICC PHOTOSHOP COLOR_MAP")
)
_KNOWN_TAGS = _READ_TAGS | tags.STORAGE | tags.parse_tag_names("IMAGE_WIDTH IMAGE_LENGTH YCBCR_POSITIONING")
_TAG_NAMES: dict[int, str] = {
    Tag.PHOTOSHOP_LAYERS: "Photoshop layers",
    Tag.C2PA: "content credentials (C2PA)",
}


def read(stream: BinaryIO) -> ImageData[np.ndarray]:
    is_canon_raw = stream.read(11)[8:] == b"CR\2"
    stream.seek(0)
    file = tifffile.TiffFile(stream, name="", is_ome=False, is_lsm=False, is_ndpi=False, is_scanimage=False)
    dialect = ifd.Dialect(file.byteorder, file.is_bigtiff)
    directories = _list_directories(file, stream, dialect)
    if is_canon_raw or file.is_dng or any(page.photometric in _SENSOR for page in directories):
        raise InputError("is a camera's raw file. Develop it first.")
    declared = re.search(r"^images=(\d+)|\"truncated\": true", directories[0].description, re.MULTILINE)
    if declared and len(directories) == 1 and declared[1] != "1" and (file.is_imagej or file.is_shaped):
        raise InputError(
            "is a stack stored without its pages' headers. Save it as an ordinary multi-page TIFF."
        )

    full_resolution = [page for page in directories if not (page.is_reduced or page.is_mask)] or directories[
        :1
    ]
    masks = [page for page in directories if page.is_mask and not page.is_reduced]
    mask = (
        masks[0]
        if len(full_resolution) == len(masks) == 1 and masks[0].shape == full_resolution[0].shaped[2:4]
        else None
    )
    file_size = stream.seek(0, os.SEEK_END)
    for page in (*full_resolution, *masks):
        _check_segments(page, file_size)
    first = full_resolution[0].description.encode()
    is_microscopy = imagej.is_imagej_description(first) or ome.is_ome_description(first)
    pages = [_read_page(page, stream, dialect, is_microscopy) for page in full_resolution]
    if imagej.is_imagej_description(first) and full_resolution[0].compression == tifffile.COMPRESSION.NONE:
        pages = [replace(page, storage=Storage(contiguous=True)) for page in pages]
    layout = pages[0].layout
    if mask is not None and layout.alpha is None:
        pages[0] = replace(pages[0], layout=replace(layout, extras=(*layout.extras, "mask")), packed=None)
    lossless = all(page.compression not in _JPEG for page in full_resolution)
    unsupported = ["masks"] * (bool(masks) and "mask" not in pages[0].layout.extras)
    unsupported += [trailer.FURTHER_IMAGES] * _has_next_file(stream, file_size)
    return ImageData(
        pages,
        _decode_frames(full_resolution, pages, mask),
        lossless=lossless,
        notices=format_dropped_notices(unsupported),
    )


def _has_next_file(stream: BinaryIO, file_size: int) -> bool:
    """Return whether another image file is concatenated to this one."""

    def read_at(count: int, offset: int) -> bytes:
        stream.seek(min(offset, file_size))
        return stream.read(min(count, file_size))

    try:
        tail = read_at(4096, find_referenced_end(read_at))
    except struct.error:  # A corrupt metadata IFD, which costs no pixels.
        return False
    return bool(formats.TIFF.pattern.search(tail) or formats.detect_format(tail[: formats.SIGNATURE_BYTES]))


def _list_directories(file: Any, stream: BinaryIO, dialect: ifd.Dialect) -> list[Any]:
    directories = list(file.pages)
    # tifffile stops at a broken link between pages without raising.
    stream.seek(file.pages.next_page_offset or 0)
    if not directories or dialect.word.unpack(stream.read(dialect.word.size))[0] not in (
        0,
        *(p.offset for p in directories),
    ):
        raise CorruptFileError("a page is missing")
    # If the first page is a preview, the full-resolution image may be in its SubIFDs.
    return directories + list(directories[0].pages or ()) if directories[0].is_reduced else directories


def _check_segments(page: Any, file_size: int) -> None:
    """Raise CorruptFileError for missing strips or tiles, which tifffile would fill with zeros."""
    if min(len(page.dataoffsets), len(page.databytecounts)) < math.prod(page.chunked):
        raise CorruptFileError("some strips or tiles are missing")
    # Some writers overstate the size of the last uncompressed strip. The decoder detects real truncation.
    sizes = np.minimum(page.databytecounts, 1 if page.compression == tifffile.COMPRESSION.NONE else file_size)
    if any(start + size > file_size for start, size in zip(page.dataoffsets, sizes.tolist(), strict=False)):
        raise CorruptFileError("unexpected end of file")


def _read_page(page: Any, stream: BinaryIO, dialect: ifd.Dialect, is_microscopy: bool) -> Page:
    fields = dialect.read(stream, page.offset, _READ_TAGS)

    def get_bytes(tag: int) -> bytes:
        values = fields[tag].values if tag in fields else b""
        # Photoshop declares its IPTC bytes to be 32-bit numbers.
        return values if isinstance(values, bytes) else struct.pack(f"{dialect.order}{len(values)}I", *values)

    exif = Exif({tag: field for tag, field in fields.items() if tag in _DESCRIPTIVE_TAGS}, dialect.order)
    iptc, dropped = photoshop.parse(get_bytes(Tag.PHOTOSHOP))
    stack, unsupported = imagej.extract_private_fields(fields, dialect.order)
    if Tag.COLOR_MAP in fields and page.photometric != PALETTE:  # ImageJ's look-up table for 16-bit values.
        stack = {**stack, Tag.COLOR_MAP: fields[Tag.COLOR_MAP]}
    dropped += unsupported + [
        _TAG_NAMES.get(tag.code, "unknown TIFF tags") for tag in page.tags if tag.code not in _KNOWN_TAGS
    ]
    metadata = Metadata(
        icc=get_bytes(Tag.ICC),
        density=exif.density,
        exif=exif.remove_tags(*DENSITY),
        xmp=get_bytes(Tag.XMP),
        iptc=get_bytes(Tag.IPTC) or iptc,
        geotiff_fields={tag: field for tag, field in fields.items() if tag in geotiff.TAGS},
        imagej_fields=stack,
        calibrated=is_microscopy,
        dropped=tuple(dropped),
    )
    if any(ifd.get_bytes(fields, tag) for tag in geotiff.GEOREFERENCING_TAGS):
        raise CorruptFileError("its GeoTIFF transformation tags are not numeric")
    layout, packed = _read_layout(page), page.bitspersample if page.bitspersample in (1, 2, 4) else None
    with contextlib.suppress(ValueError):
        scale = 255 // (2**packed - 1) if packed and not layout.palette else 1
        layout = layout.replace_nodata_value(float(get_bytes(Tag.GDAL_NO_DATA).rstrip(b"\0")) * scale)
    return Page(
        page.imagelength,
        page.imagewidth,
        layout,
        metadata,
        _estimate_compression(page, stream),
        from_instrument=is_microscopy or bool(metadata.geotiff_fields),
        packed=packed if layout.channel_count == 1 else None,
        storage=Storage(page.planarconfig == 2, (page.tilelength, page.tilewidth) if page.is_tiled else None),
    )


def _read_layout(page: Any) -> Layout:
    if (
        page.photometric not in _COLOURS
        or page.dtype is None
        or page.dtype.kind == "c"
        or page.imagedepth > 1
    ):
        raise UnsupportedVariantError(
            f"{getattr(page.photometric, 'name', page.photometric)} pixels of type {page.dtype}"
        )
    is_sub_byte = not isinstance(page.bitspersample, int) or page.bitspersample < 8
    layout = Layout(
        _COLOURS[page.photometric], np.dtype(np.uint8) if is_sub_byte else page.dtype.newbyteorder("=")
    )
    if page.photometric == YCBCR and page.compression not in _JPEG and page.subsampling != (1, 1):
        raise UnsupportedVariantError("subsampled YCbCr without JPEG compression")
    if page.photometric == PALETTE:
        if layout.dtype.kind != "u" or layout.depth > 16:
            raise UnsupportedVariantError(f"a palette for {layout.dtype}")
        # Some programs store 8-bit colours where 16 bits belong.
        colours = (page.colormap.T >> (8 if page.colormap.max() > 255 else 0))[: layout.peak + 1]
        layout = replace(layout, palette=np.uint8(np.c_[colours, np.full(len(colours), 255)]).tobytes())
    if layout.colour == "negative" and is_sub_byte:
        layout = replace(layout, colour="grey")
    if (
        not is_sub_byte
        and layout.dtype.kind == "u"
        and page.bitspersample < layout.depth
        and not layout.palette
    ):
        layout = replace(layout, bits=page.bitspersample)
    extra_count = page.samplesperpixel - layout.colour_channel_count
    extras: list[Extra] = [EXTRAS[code] if code < len(EXTRAS) else "band" for code in page.extrasamples]
    if not extras and extra_count == 1 and layout.colour == "rgb":
        extras = ["alpha"]  # Old writers stored RGBA without ExtraSamples.
    return replace(layout, extras=tuple(extras[i] if i < len(extras) else "band" for i in range(extra_count)))


def _estimate_compression(page: Any, stream: BinaryIO) -> int:
    if page.compression not in _JPEG:
        return 0
    stream.seek(page.dataoffsets[0])
    return compression.from_jpeg_data(page.jpegtables or page.jpegheader or stream.read(4096))


def _decode_frames(
    directories: list[Any], pages: list[Page], mask: Any
) -> Iterator[tuple[np.ndarray, Fraction]]:
    for source, page in zip(directories, pages, strict=True):
        if source.compression == tifffile.COMPRESSION.JPEG:
            _check_jpeg(source)
        planes, _, height, width, samples = source.shaped
        try:
            pixels = source.asarray(maxworkers=1).reshape(planes, height, width, samples)
        except ValueError as error:
            if source.dataoffsets[-1] + source.databytecounts[-1] > source.parent.filehandle.size:
                raise CorruptFileError("unexpected end of file") from error
            raise
        pixels = _convert_samples(
            pixels[0] if planes == 1 else np.moveaxis(pixels[..., 0], 0, 2), source, page.layout
        )
        if "mask" in page.layout.extras:
            pixels = np.dstack(
                [pixels, (mask.asarray(maxworkers=1) > 0) * pixels.dtype.type(page.layout.peak)]
            )
        yield pixels, NO_DELAY


def _check_jpeg(page: Any) -> None:
    """Raise CorruptFileError for corrupt JPEG segments, which tifffile's decoder ignores. Decodes at 1/8 scale."""
    space = "CMYK" if page.samplesperpixel == 4 else "GRAY"
    for data, _ in page.parent.filehandle.read_segments(page.dataoffsets, page.databytecounts):
        if data:
            jpeg_stream.decode_strictly(
                page.jpegtables[:-2] + data[2:] if page.jpegtables else data, space, True
            )


def _convert_samples(pixels: np.ndarray, page: Any, layout: Layout) -> np.ndarray:
    if layout.palette:
        return pixels.astype(layout.dtype, copy=False)
    if isinstance(page.bitspersample, int) and page.bitspersample < 8:
        greys = scale_to_8_bits(pixels.view(np.uint8), page.bitspersample)
        return ~greys if page.photometric == PHOTOMETRIC["negative"] else greys
    if page.photometric == YCBCR and page.compression not in _JPEG:  # The JPEG decoder converts by itself.
        from PIL import Image

        return np.asarray(Image.frombytes("YCbCr", pixels.shape[1::-1], pixels.tobytes()).convert("RGB"))
    return flip_lab_signs(pixels, layout) if layout.colour == "lab" else pixels
