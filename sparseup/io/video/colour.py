"""The colour tags of the output stream, as code points of ITU-T H.273, and its HDR10 metadata."""

import struct
from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple

import av
from av.video.reformatter import ColorRange, Colorspace

from sparseup.io.video import planes

_RGB, _BT709, _UNSPECIFIED, _BT470BG, _SMPTE170M, _SRGB = 0, 1, 2, 5, 6, 13
JPEG_MATRIX = _BT470BG
_SD_PRIMARIES = {576: _BT470BG, 480: _SMPTE170M, 486: _SMPTE170M}
"""The primaries that players assume for untagged video, by its height. They take all others for BT.709."""
_CONVERSION_MATRICES = {
    _BT709: Colorspace.ITU709,
    4: Colorspace.FCC,
    _BT470BG: Colorspace.ITU601,
    _SMPTE170M: Colorspace.ITU601,
    7: Colorspace.SMPTE240M,
    9: Colorspace.BT2020,
}
_CHROMA_LEFT, _CHROMA_CENTRE = 1, 2


class ColourTags(NamedTuple):
    matrix: int
    primaries: int
    transfer: int
    range: int
    chroma_location: int

    @property
    def cosited(self) -> tuple[bool, bool]:
        """Vertically and horizontally: whether chroma lies on the first luma sample. The default is MPEG-2's."""
        location = self.chroma_location or _CHROMA_LEFT
        return location in (3, 4), location % 2 == 1


def _is_standard_definition(width: int, height: int) -> bool:
    """The rule by which players choose BT.601 over BT.709 for untagged video."""
    return width < 1280 and height <= 576


def read_colour_tags(image: av.VideoFrame) -> ColourTags:
    is_full_range = image.format.name.startswith("yuvj") or planes.is_rgb(image.format)
    colour_range = ColorRange.JPEG if is_full_range else image.color_range
    return ColourTags(
        image.colorspace, image.color_primaries, image.color_trc, colour_range, image.chroma_location
    )


def select_colour_tags(image: av.VideoFrame, format: av.VideoFormat, width: int, height: int) -> ColourTags:
    """Return tags under which a `width` x `height` output in `format` has the colours of the input `image`."""
    tags = read_colour_tags(image)
    if planes.is_rgb(format):
        return tags._replace(matrix=_RGB, range=ColorRange.JPEG, chroma_location=0)
    if planes.is_rgb(image.format):
        return ColourTags(
            _BT709,
            _BT709 if tags.primaries == _UNSPECIFIED else tags.primaries,
            _SRGB if tags.transfer == _UNSPECIFIED else tags.transfer,
            ColorRange.JPEG if format.name.startswith("yuvj") else ColorRange.MPEG,
            _CHROMA_CENTRE if format.name.startswith("yuvj") else _CHROMA_LEFT,
        )
    if format.name.startswith("yuvj"):
        tags = tags._replace(range=ColorRange.JPEG)
    if _is_standard_definition(image.width, image.height):
        matrix, primaries = _BT470BG if image.height == 576 else _SMPTE170M, _SD_PRIMARIES.get(image.height)
    elif _is_standard_definition(width, height):
        matrix, primaries = _BT709, _BT709
    else:
        return tags
    if primaries and tags.primaries == _UNSPECIFIED and tags.matrix in (_UNSPECIFIED, _BT470BG, _SMPTE170M):
        tags = tags._replace(primaries=primaries)
    if tags.matrix == _UNSPECIFIED:
        # Encoders write the matrix only together with the range.
        tags = tags._replace(matrix=matrix, range=tags.range or ColorRange.MPEG)
    return tags


def select_conversion_matrices(image: av.VideoFrame, output: ColourTags) -> tuple[Colorspace, Colorspace]:
    """Return the matrices of the input `image` and of the output, for a change of pixel format."""
    assumed = Colorspace.ITU601 if _is_standard_definition(image.width, image.height) else Colorspace.ITU709
    source = _CONVERSION_MATRICES.get(image.colorspace, assumed)
    return source, _CONVERSION_MATRICES.get(output.matrix, source)


def lacks_tags(expected: ColourTags, image: av.VideoFrame) -> bool:
    """Whether the decoded output `image` has lost a tag of `expected` that differs from what players assume."""
    assumed_matrices = (
        (_BT470BG, _SMPTE170M) if _is_standard_definition(image.width, image.height) else (_BT709,)
    )
    actual = read_colour_tags(image)
    return (
        (
            actual.matrix == _UNSPECIFIED
            and not planes.is_rgb(image.format)
            and expected.matrix not in (_UNSPECIFIED, *assumed_matrices)
        )
        or (
            actual.primaries == _UNSPECIFIED
            and expected.primaries not in (_UNSPECIFIED, _BT709, *assumed_matrices)
        )
        or (
            actual.transfer == _UNSPECIFIED
            and expected.transfer not in (_UNSPECIFIED, _BT709, _SMPTE170M, _SRGB)
        )
        or (expected.range == ColorRange.JPEG != actual.range and len(image.format.components) > 2)
    )


HDR_PARAMETER_OPTIONS = {"libx264": "x264-params", "libx265": "x265-params", "libsvtav1": "svtav1-params"}
"""For each encoder that can write HDR10 metadata, the option that takes it."""


def format_hdr_parameters(encoder_name: str, side_data: Mapping[str, bytes]) -> list[str]:
    """Return the encoder's `key=value` parameters for the mastering display and the content light level."""
    is_av1, parameters = encoder_name == "libsvtav1", []
    if data := side_data.get("MASTERING_DISPLAY_METADATA"):
        # AVMasteringDisplayMetadata: x and y of red, green, blue and white, then the luminance range.
        values = [Fraction(top, bottom or 1) for top, bottom in struct.iter_unpack("2i", data[:80])]
        denominators = [50_000] * 8 + [10_000] * 2
        numbers = [
            f"{float(value):.5f}" if is_av1 else round(value * denominator)
            for value, denominator in zip(values, denominators, strict=True)
        ]
        key = "master-display" if encoder_name == "libx265" else "mastering-display"
        parameters.append(key + "=G({2},{3})B({4},{5})R({0},{1})WP({6},{7})L({9},{8})".format(*numbers))
    if data := side_data.get("CONTENT_LIGHT_LEVEL"):
        key = {"libx264": "cll", "libx265": "max-cll", "libsvtav1": "content-light"}[encoder_name]
        parameters.append(key + "={},{}".format(*struct.unpack_from("2I", data)))
    return parameters
