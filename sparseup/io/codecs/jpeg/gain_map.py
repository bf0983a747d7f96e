"""HDR gain maps in JPEG: Ultra HDR, ISO 21496-1 and Apple's variant.

A gain map is a second JPEG that viewers stretch over the primary image, so it is not upscaled. It is re-encoded
only for a crop, padding, a rotation, or a result smaller than itself.
"""

import io
import re
import struct
from typing import NamedTuple

import numpy as np

from sparseup.image.metadata import xml_editing
from sparseup.image.metadata.container import GainMap
from sparseup.image.metadata.transform import Size, Transform
from sparseup.io.codecs.common import jpeg_stream
from sparseup.io.codecs.common.jpeg_stream import APP1, APP2, ICC_SIGNATURE, START, XMP_SIGNATURE, Segment

ISO_SIGNATURE = b"urn:iso:std:iso:ts:21496:-1\0"
ISO_VERSION = ISO_SIGNATURE + bytes(4)
"""The APP2 payload with which a primary image announces an ISO gain map."""

_PREFIXES = "hdrgm|HDRGainMap|HDRToneMap|apdi"
"""The XMP namespaces of the gain map's parameters."""
_PARAMETERS = "hdrgm:GainMapMax|HDRGainMap:HDRGainMapVersion"
"""Properties that only the XMP of a gain map has, and not that of a primary image."""
_ATTRIBUTE = re.compile(
    rf"""\s(xmlns:(?:{_PREFIXES})|(?:{_PREFIXES}):\w+)\s*=\s*(?:"[^"]*"|'[^']*')""".encode()
)
_PACKET = (
    b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    b"%s</rdf:RDF></x:xmpmeta>"
)
_DIRECTORY = (
    b'<rdf:Description rdf:about="" xmlns:Container="http://ns.google.com/photos/1.0/container/" '
    b'xmlns:Item="http://ns.google.com/photos/1.0/container/item/" '
    b'xmlns:hdrgm="http://ns.adobe.com/hdr-gain-map/1.0/" hdrgm:Version="1.0"><Container:Directory><rdf:Seq>'
    b'<rdf:li rdf:parseType="Resource"><Container:Item Item:Semantic="Primary" Item:Mime="image/jpeg"/></rdf:li>'
    b'<rdf:li rdf:parseType="Resource">'
    b'<Container:Item Item:Semantic="GainMap" Item:Mime="image/jpeg" Item:Length="%d"/></rdf:li>'
    b"</rdf:Seq></Container:Directory></rdf:Description>"
)
_MAX_CANDIDATES = 8
_ORDINARY_PIXEL_COUNT = 1 << 24
"""A gain map may be this large beside any image: editors shrink the primary image and keep the gain map."""
_QUALITY = 97


class EncodedGainMap(NamedTuple):
    jpeg: bytes
    has_iso_metadata: bool
    has_ultra_hdr_xmp: bool

    def add_directory(self, packet: bytes) -> bytes:
        """Return the primary image's XMP `packet` with the container directory that Ultra HDR requires."""
        if not self.has_ultra_hdr_xmp:
            return packet
        description = _DIRECTORY % len(self.jpeg)
        packet, count = re.subn(
            rb"<rdf:RDF[^<>]*(?<!/)>", lambda match: match[0] + description, packet, count=1
        )
        return packet if count else _PACKET % description


def extract(trailing_data: bytes, primary_pixel_count: int) -> tuple[bytes, bytes]:
    """Return the gain map among the bytes that follow a primary image, or b"", and the remaining bytes."""
    start = 0
    for _ in range(_MAX_CANDIDATES):
        if (start := trailing_data.find(START + b"\xff", start)) < 0:
            break
        segments = list(jpeg_stream.iter_segments(trailing_data[start:]))
        end = start + (segments[-1].end if segments else 2)
        if any(map(_has_parameters, segments)) and segments[-1].marker == jpeg_stream.END_OF_IMAGE:
            height, width = _get_size(segments)
            if 0 < height * width <= max(4 * primary_pixel_count, _ORDINARY_PIXEL_COUNT):
                return trailing_data[start:end], trailing_data[:start] + trailing_data[end:]
        start = end
    return b"", trailing_data


def _has_parameters(segment: Segment) -> bool:
    if segment.marker == APP2:
        return segment.content.startswith(ISO_SIGNATURE) and len(segment.content) > len(ISO_VERSION)
    return segment.marker == APP1 and xml_editing.has_name(segment.content, _PARAMETERS)


def _get_size(segments: list[Segment]) -> Size:
    header = next((content for marker, content, _ in segments if marker in jpeg_stream.FRAMES), b"")
    return struct.unpack_from(">xHH", header.ljust(5, b"\0"))


def encode(gain_map: GainMap, primary_size: Size) -> EncodedGainMap:
    """Return `gain_map` for a result of `primary_size`, with its parameters and no other metadata.

    Raise OSError if its pixels are needed and cannot be decoded.
    """
    segments = list(jpeg_stream.iter_segments(gain_map.jpeg))
    jpeg = jpeg_stream.strip_metadata(gain_map.jpeg, segments)
    transforms = [transform for transform in gain_map.transforms if not _is_pure_resize(transform)]
    if transforms or np.greater(_get_size(segments), primary_size).any():
        jpeg = _transform_pixels(jpeg, transforms, primary_size)
    headers = b""
    for marker, content, _ in segments:
        if marker == APP2 and content.startswith((ISO_SIGNATURE, ICC_SIGNATURE)):
            headers += jpeg_stream.pack_segment(APP2, content)
        elif marker == APP1 and content.startswith(XMP_SIGNATURE):
            headers += jpeg_stream.pack_segment(APP1, XMP_SIGNATURE + _filter_xmp(content))
    return EncodedGainMap(
        START + headers + jpeg[2:], ISO_SIGNATURE in headers, b"hdrgm:GainMapMax" in headers
    )


def _filter_xmp(packet: bytes) -> bytes:
    """Return a packet with only the gain map's parameters. Some phones copy the photo's metadata into it."""
    names = rf"(?:{_PREFIXES}):\w+"
    elements = b"".join(packet[start:end] for start, end in xml_editing.find_element_spans(packet, names))
    outside = xml_editing.edit_elements(packet, names, lambda _: b"")
    attributes = b"".join({match[1]: match[0] for match in _ATTRIBUTE.finditer(outside)}.values())
    return _PACKET % (b'<rdf:Description rdf:about=""%s>%s</rdf:Description>' % (attributes, elements))


def _is_pure_resize(transform: Transform) -> bool:
    x, y, is_transposed = transform.to_relative()
    return not is_transposed and np.allclose([x.factor, y.factor, x.offset, y.offset], [1, 1, 0, 0])


def _transform_pixels(jpeg: bytes, transforms: list[Transform], max_size: Size) -> bytes:
    from PIL import Image, ImageOps
    from PIL.JpegImagePlugin import JpegImageFile

    image: Image.Image = JpegImageFile(io.BytesIO(jpeg))
    for transform in transforms:
        x, y, is_transposed = transform.to_relative()
        # The new image's rectangle, in fractional pixels of the gain map.
        (left, right), (top, bottom) = (
            np.sort((np.array([0, 1]) - axis.offset) / axis.factor) * length
            for axis, length in ((x, image.width), (y, image.height))
        )
        size = max(1, round(right - left)), max(1, round(bottom - top))
        # Padding gets the value 0, which is the minimum gain.
        image = image.transform(
            size, Image.Transform.EXTENT, (left, top, right, bottom), Image.Resampling.BICUBIC
        )
        image = ImageOps.mirror(image) if x.factor < 0 else image
        image = ImageOps.flip(image) if y.factor < 0 else image
        image = image.transpose(Image.Transpose.TRANSPOSE) if is_transposed else image
    if image.height > max_size[0] or image.width > max_size[1]:
        image = image.resize(max_size[::-1], Image.Resampling.BICUBIC)
    image.save(output := io.BytesIO(), "JPEG", quality=_QUALITY, subsampling="4:4:4")
    return output.getvalue()
