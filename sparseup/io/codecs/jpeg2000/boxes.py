"""The boxes of a JP2 file: colour space, channel definitions and metadata. ITU-T T.800, annex I."""

import struct
from dataclasses import replace

import numpy as np

from sparseup.image.metadata import geotiff, ifd
from sparseup.image.metadata.container import Metadata
from sparseup.image.metadata.exif import Density, Exif
from sparseup.image.metadata.ifd import Field
from sparseup.image.metadata.tags import Tag
from sparseup.image.types import Colour, Extra, Layout, Page
from sparseup.io.codec import UnsupportedVariantError
from sparseup.io.codecs.common import trailer
from sparseup.io.codecs.common.isobmff import find, find_first, iter_boxes, pack_box

_PREAMBLE = pack_box(b"jP  ", b"\r\n\x87\n") + pack_box(b"ftyp", b"jp2 \0\0\0\0jp2 ")
_XMP_UUID = bytes.fromhex("be7acfcb97a942e89c71999491e3afac")
_GEOTIFF_UUID = bytes.fromhex("b14bf8bd083d4b43a5ae8cd7d5a6ce03")
_IPTC_UUID = bytes.fromhex("33c7a4d2b81d4723a0baf1a3e097ad38")
_EXIF_UUID = b"JpgTiffExif->JP2"
_KNOWN_BOXES = {b"jP  ", b"ftyp", b"rreq", b"jp2h", b"jp2c", b"uuid", b"free"}
_ENUMERATED, _ICC_METHODS = 1, (2, 3)
_COLOUR_SPACES: dict[Colour, int] = {"cmyk": 12, "rgb": 16, "grey": 17}
_UNSUPPORTED_SPACES = {0: "inverted bilevel", 1: "YCbCr", 3: "YCbCr", 4: "YCbCr", 9: "PhotoYCC", 11: "CMY"}
_UNSUPPORTED_SPACES |= {13: "YCCK", 14: "CIELab", 19: "CIEJab", 20: "e-sRGB", 21: "ROMM-RGB"}
_UNSUPPORTED_SPACES |= {22: "YPbPr", 23: "YPbPr", 24: "e-sYCC"}
_CHANNEL_TYPES: dict[Extra, int] = {"alpha": 1, "premultiplied": 2}


def _read_colour_space(file: memoryview) -> int:
    """Return the enumerated colour space, or the one with the same channels as the ICC profile."""
    colour_box = find_first(file, b"jp2h", b"colr")
    if colour_box and colour_box[0] == _ENUMERATED:
        return int.from_bytes(colour_box[3:7])
    names: dict[bytes, Colour] = {b"CMYK": "cmyk", b"GRAY": "grey"}
    return _COLOUR_SPACES[names.get(bytes(colour_box[19:23]), "rgb")]


def read_layout(file: memoryview, channel_count: int, dtype: np.dtype) -> Layout:
    """Return the layout of the decoded pixels. `file` is empty for a bare codestream."""
    if not file:
        return Layout.from_channel_count(channel_count, dtype)
    space = _read_colour_space(file)
    if space in _UNSUPPORTED_SPACES and (space == 0 or channel_count >= 3):
        raise UnsupportedVariantError(f"the {_UNSUPPORTED_SPACES[space]} colour space")
    colour: Colour = "grey" if channel_count < 3 or space == _COLOUR_SPACES["grey"] else "rgb"
    layout = Layout("cmyk" if channel_count > 3 and space == _COLOUR_SPACES["cmyk"] else colour, dtype)
    definitions = struct.iter_unpack(">3H", find_first(file, b"jp2h", b"cdef")[2:])
    types = {index: channel_type for index, channel_type, _ in definitions}
    indices = list(range(layout.colour_channel_count, channel_count))
    if len(indices) == 1 and types.get(indices[0]) == 0:  # OpenJPEG moves the colour channels to the front.
        indices = [next((index for index, channel_type in types.items() if channel_type), indices[0])]
    extras = {channel_type: extra for extra, channel_type in _CHANNEL_TYPES.items()}
    return replace(layout, extras=tuple(extras.get(types.get(index, 0), "band") for index in indices))


def read_metadata(file: memoryview) -> Metadata:
    payloads = {bytes(content[:16]): bytes(content[16:]) for content in find(file, b"uuid")}
    colour_box, fields = find_first(file, b"jp2h", b"colr"), ifd.parse(payloads.pop(_GEOTIFF_UUID, b""))[0]
    metadata = Metadata(
        icc=bytes(colour_box[3:]) if colour_box and colour_box[0] in _ICC_METHODS else b"",
        density=_read_density(find_first(file, b"jp2h", b"res ")),
        exif=Exif.parse(payloads.pop(_EXIF_UUID, b"")),
        xmp=payloads.pop(_XMP_UUID, b""),
        iptc=payloads.pop(_IPTC_UUID, b""),
        geotiff_fields={tag: field for tag, field in fields.items() if tag in geotiff.TAGS},
    )
    names = [name for name, _ in iter_boxes(file)]
    unknown = sorted({*names} - _KNOWN_BOXES | {b"uuid" for _ in payloads})
    dropped = ["GML" if name == b"asoc" else "private boxes" for name in unknown]
    return replace(metadata, dropped=(*dropped, *[trailer.FURTHER_IMAGES] * (names.count(b"jp2c") > 1)))


def _read_density(resolution: memoryview) -> Density | None:
    if not (values := find_first(resolution, b"resc") or find_first(resolution, b"resd")):
        return None
    y, y_denominator, x, x_denominator, y_exponent, x_exponent = struct.unpack(">4H2b", values)
    if not (x_denominator and y_denominator):
        return None
    return Density.from_metres(
        round(x / x_denominator * 10.0**x_exponent), round(y / y_denominator * 10.0**y_exponent)
    )


def remove_icc_profile(file: memoryview) -> bytes:
    """Return a minimal JP2 `file` with an enumerated colour space. imagecodecs would apply an ICC profile."""
    header = [pack_box(*box) for box in iter_boxes(find_first(file, b"jp2h")) if box.name != b"colr"]
    header.insert(1, _pack_enumerated_space(_read_colour_space(file)))
    return _PREAMBLE + pack_box(b"jp2h", *header) + pack_box(b"jp2c", find_first(file, b"jp2c"))


def _pack_enumerated_space(space: int) -> bytes:
    return pack_box(b"colr", struct.pack(">B2xI", _ENUMERATED, space))


def pack_headers(page: Page) -> bytes:
    """Return all boxes that precede the codestream."""
    metadata = page.metadata
    payloads = {
        _EXIF_UUID: metadata.exif.to_bytes(),
        _XMP_UUID: metadata.xmp,
        _IPTC_UUID: metadata.iptc,
        _GEOTIFF_UUID: _pack_geotiff(metadata),
    }
    uuid_boxes = (pack_box(b"uuid", uuid, payload) for uuid, payload in payloads.items() if payload)
    return b"".join([_PREAMBLE, _pack_image_header(page), *uuid_boxes])


def _pack_image_header(page: Page) -> bytes:
    layout, icc, density = page.layout, page.metadata.icc, page.metadata.effective_density
    precision = layout.depth - 1 + 128 * (layout.dtype.kind == "i")
    boxes = [
        pack_box(b"ihdr", struct.pack(">IIHBB2x", *page.size, layout.channel_count, precision, 7)),
        pack_box(b"colr", b"\2\0\0", icc) if icc else _pack_enumerated_space(_COLOUR_SPACES[layout.colour]),
    ]
    if layout.alpha is not None:
        roles = [(0, index + 1) for index in range(layout.colour_channel_count)]
        roles += [
            (0xFFFF, 0xFFFF) if extra == "band" else (_CHANNEL_TYPES[extra], 0) for extra in layout.extras
        ]
        definitions = (struct.pack(">3H", index, *role) for index, role in enumerate(roles))
        boxes.append(pack_box(b"cdef", len(roles).to_bytes(2), *definitions))
    if density and density.is_informative:
        (x, x_exponent), (y, y_exponent) = (
            (value, len(str(value // 0x10000).lstrip("0"))) for value in density.to_pixels_per_metre()
        )
        values = y // 10**y_exponent, 1, x // 10**x_exponent, 1, y_exponent, x_exponent
        boxes.append(pack_box(b"res ", pack_box(b"resc", struct.pack(">4H2b", *values))))
    return pack_box(b"jp2h", *boxes)


def _pack_geotiff(metadata: Metadata) -> bytes:
    """GeoJP2 stores the GeoTIFF fields in a TIFF of one pixel."""
    if not metadata.geotiff_fields:
        return b""
    values: dict[int, int] = {Tag.BITS_PER_SAMPLE: 8, Tag.STRIP_OFFSETS: 8}
    values |= dict.fromkeys((Tag.IMAGE_WIDTH, Tag.IMAGE_LENGTH, Tag.PHOTOMETRIC, Tag.STRIP_BYTE_COUNTS), 1)
    fields, dialect = {tag: Field(ifd.SHORT, (value,)) for tag, value in values.items()}, ifd.Dialect()
    return dialect.pack_header(10) + bytes(2) + dialect.pack({**fields, **metadata.geotiff_fields}, 10)
