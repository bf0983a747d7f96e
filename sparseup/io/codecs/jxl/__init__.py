"""JPEG XL still images. imagecodecs exposes only the pixels, so headers and boxes are handled here."""

import contextlib
from dataclasses import replace
from functools import partial
from typing import Any, BinaryIO

import imagecodecs
import numpy as np

from sparseup.image import colour
from sparseup.image.metadata.container import Cicp, HdrLuminance, Metadata
from sparseup.image.metadata.exif import Exif
from sparseup.image.palette import scale_to_8_bits
from sparseup.image.types import (
    ImageData,
    Layout,
    Page,
    Strips,
    assemble,
    decode_lazily,
    format_dropped_notices,
)
from sparseup.io.codec import (
    BASIC_CHANNELS,
    PHOTO_METADATA,
    Capability,
    Codec,
    CorruptFileError,
    is_lossless,
    select_lossy_quality,
)
from sparseup.io.codecs.common import compression, isobmff, trailer
from sparseup.io.codecs.common.isobmff import iter_boxes, pack_box
from sparseup.io.codecs.jxl import header as headers
from sparseup.io.codecs.jxl.bits import Reader
from sparseup.io.codecs.jxl.frames import find_codestream_end
from sparseup.io.stream_reader import StreamReader
from sparseup.runtime.thread_pool import ThreadPool

_START = b"\xff\x0a"
_KNOWN_BOXES = (b"JXL ", b"ftyp", b"jxll", b"jxli", b"jxlc", b"jxlp", b"jbrd", b"Exif", b"xml ")
_BOX_NAMES = {b"jumb": "content credentials (C2PA)", b"jhgm": "gain map"}
_WIDE_GAMUT = Cicp(9, 13)
_DEFAULT_QUALITY = 95
_EFFORT = 3
"""Higher efforts are several times slower, and save little."""


def read(stream: BinaryIO) -> ImageData[np.ndarray]:
    data = stream.read()
    end = None
    with contextlib.suppress(CorruptFileError):  # libjxl decides whether the pixels can be decoded.
        end = find_end(StreamReader.from_bytes(data))
    boxes, dropped = (
        ({b"jxlc": data}, []) if data.startswith(_START) else _parse_boxes(memoryview(data)[:end])
    )
    codestream = boxes[b"jxlc"]
    header = headers.parse(codestream)
    if end and end > len(data):
        raise CorruptFileError("unexpected end of file")
    depth = header.depth
    dtype = np.dtype(
        f"f{2 if depth <= 16 else 4}" if header.floats else np.uint8 if depth <= 8 else np.uint16
    )
    bits = depth if 8 < depth < 16 and not header.floats else None
    layout = Layout.from_channel_count((1 if header.grey else 3) + len(header.extras), dtype, bits)
    layout = replace(layout, extras=("premultiplied",)) if header.premultiplied else layout
    exif, hdr = boxes.get(b"Exif", b""), header.cicp and header.cicp.is_hdr
    metadata = Metadata(
        icc=header.icc,
        cicp=header.cicp,
        hdr_luminance=HdrLuminance((round(header.peak * 10_000), 0) if hdr and header.peak else ()),
        exif=Exif.parse(exif[4 + int.from_bytes(exif[:4]) :]).replace_orientation(header.orientation),
        xmp=boxes.get(b"xml ", b""),
        dropped=tuple(dropped),
    )
    # The first frame header starts with all_default, frame_type and encoding (1 for modular).
    lossless = not header.xyb and Reader(codestream, 8 * header.length).read(4) & 0b1001 == 0b1000
    strength = 0 if lossless else compression.UNKNOWN
    if b"jbrd" in boxes:
        with contextlib.suppress(RuntimeError, ValueError):
            strength = compression.from_jpeg_data(bytes(imagecodecs.jpegxl_decode_jpeg(data, numthreads=1)))
    page = Page(header.height, header.width, layout, metadata, strength)
    frames = decode_lazily(partial(_decode, codestream, header, layout))
    return ImageData([page], frames, lossless=lossless, notices=trailer.build_notices(data, end, data[:2]))


def find_end(reader: StreamReader) -> int | None:
    if reader.peek(2) == _START:
        return find_codestream_end(reader, 0)
    return isobmff.find_end(reader, find_codestream_end)


def _parse_boxes(file: memoryview) -> tuple[dict[bytes, bytes], list[str]]:
    """Return the first payload of each known box type, with the codestream as jxlc, and names for the others."""
    boxes, parts, dropped = {}, [], []
    for name, content in iter_boxes(file):
        box_type = bytes(content[:4]) if name == b"brob" else name
        if name in (b"jxlc", b"jxlp"):
            parts.append(content[4:] if name == b"jxlp" else content)
        elif box_type not in _KNOWN_BOXES:
            dropped.append(_BOX_NAMES.get(box_type, "private boxes"))
        elif box_type in boxes:
            dropped.append("repeated metadata boxes")
        elif name == b"brob" and box_type in (b"Exif", b"xml "):
            try:
                budget = compression.compute_metadata_budget(len(content))
                boxes[box_type] = bytes(imagecodecs.brotli_decode(bytes(content[4:]), out=budget))
            except imagecodecs.BrotliError:  # It does not tell the two causes apart.
                boxes[box_type] = b""
                dropped.append("compressed metadata that is invalid or exceeds the size limit")
        else:
            boxes[box_type] = bytes(content)
    return {**boxes, b"jxlc": b"".join(parts)}, dropped


def _decode(codestream: bytes, header: headers.Header, layout: Layout) -> np.ndarray:
    if not (header.xyb and header.embedded):
        pixels = imagecodecs.jpegxl_decode(codestream, keeporientation=True)
        return pixels if header.depth >= 8 else scale_to_8_bits(pixels, header.depth)
    # libjxl cannot convert to an ICC profile, and would return linear sRGB, which clips the gamut and quantises
    # shadows.
    wide = np.atleast_3d(
        imagecodecs.jpegxl_decode(
            headers.set_xyb_output(codestream, header, _WIDE_GAMUT), keeporientation=True
        )
    )
    wide_profile = colour.build_icc_profile(
        colour.D65, colour.PRIMARIES[_WIDE_GAMUT.primaries], None, header.grey
    )
    wide[..., : layout.colour_channel_count] = colour.convert_between_profiles(
        wide[..., : layout.colour_channel_count], wide_profile, header.icc
    )
    scaled = wide * np.float32(layout.peak / 0xFFFF)
    return (scaled if header.floats else np.rint(scaled)).astype(layout.dtype)


def write(stream: BinaryIO, image: ImageData[Strips], quality: int | None, pool: ThreadPool) -> None:
    (page,) = image.pages
    metadata, layout = page.metadata, page.layout
    pixels, cicp = assemble(page, next(image.frames)[0]), metadata.cicp
    if layout.premultiplied:
        pixels = colour.unpremultiply_alpha(pixels, layout)
    lossy_quality = select_lossy_quality(image, quality, _DEFAULT_QUALITY)
    lossless = is_lossless(image, quality) or lossy_quality == 100
    if cicp and not (cicp.primaries in headers.PRIMARIES and cicp.transfer in headers.TRANSFERS):
        if not (converted := colour.convert_to_icc_metadata(metadata, layout.colour == "grey")):
            image.notices.extend(
                format_dropped_notices(["its colour space, so its colours will look different"])
            )
        metadata, cicp = converted or metadata, None
    if metadata.icc and metadata.icc[16:20] != (b"GRAY" if layout.colour == "grey" else b"RGB "):
        image.notices.extend(format_dropped_notices(["a colour profile that does not fit its channels"]))
        metadata = replace(metadata, icc=b"")
    options: dict[str, Any] = {
        "effort": _EFFORT,
        "planar": False,
        "usecontainer": False,
        "numthreads": pool.thread_count,
    }
    # The lossy encoder treats all input as 8-bit sRGB. Transcoding from JPEG keeps values in any colour space.
    if not lossless and layout.depth == 8 and not (cicp or metadata.icc):
        codestream = imagecodecs.jpegxl_encode(
            pixels, distance=0.1 + 0.09 * (100 - lossy_quality), lossless=False, **options
        )
    else:
        if not lossless and layout.depth == 8 and layout.alpha is None and max(page.size) <= 65_500:
            jpeg = imagecodecs.jpeg8_encode(pixels, lossy_quality, subsampling="444")
            codestream = imagecodecs.jpegxl_encode_jpeg(jpeg, numthreads=pool.thread_count)
        else:
            image.notices.extend(
                ["JPEG XL of this bit depth or colour space is written losslessly."] * (not lossless)
            )
            codestream = imagecodecs.jpegxl_encode(
                pixels, lossless=True, bitspersample=layout.bits, **options
            )
        codestream = headers.set_colour_encoding(
            _extract_codestream(codestream),
            cicp,
            b"" if cicp else metadata.icc,
            _get_peak_luminance(metadata),
        )
    exif = metadata.build_exif_with_density().reset_orientation().to_bytes()
    # Large or high-bit-depth images need level 10, which only the container can declare.
    level = [pack_box(b"jxll", b"\x0a")] * (
        layout.depth > 12 or max(page.size) > 2**18 or page.height * page.width > 2**28
    )
    boxes = [
        *level,
        *[pack_box(b"Exif", bytes(4), exif)] * bool(exif),
        *[pack_box(b"xml ", metadata.xmp)] * bool(metadata.xmp),
    ]
    codestream = _extract_codestream(codestream)
    if boxes:
        start = pack_box(b"JXL ", b"\r\n\x87\n") + pack_box(b"ftyp", b"jxl \0\0\0\0jxl ")
        stream.writelines([start, *boxes, isobmff.pack_box_header(b"jxlc", len(codestream))])
    stream.write(codestream)


def _extract_codestream(data: bytes | bytearray) -> bytes:
    return bytes(data) if data.startswith(_START) else _parse_boxes(memoryview(data))[0][b"jxlc"]


def _get_peak_luminance(metadata: Metadata) -> float | None:
    if not (metadata.cicp and metadata.cicp.is_hdr):
        return None
    declared = metadata.hdr_luminance.content[0] / 10_000 if metadata.hdr_luminance.content else 0
    return min(declared, 10_000) or (10_000 if metadata.cicp.transfer == 16 else 1000)


def _restrict_metadata(metadata: Metadata) -> Metadata:
    """JPEG XL stores only the maximum luminance."""
    content = metadata.hdr_luminance.content
    return replace(metadata, hdr_luminance=HdrLuminance((content[0], 0) if content else ()))


CODEC = Codec(
    read,
    write,
    find_end,
    BASIC_CHANNELS | PHOTO_METADATA | Capability.CICP | Capability.HDR_LUMINANCE,
    2**30,
    depths=(8, 16),
    compression="either",
    restrict_metadata=_restrict_metadata,
)
