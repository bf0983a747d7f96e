"""PNG's chunks, and the metadata in them."""

import contextlib
import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from zlib_ng import zlib_ng

from sparseup.image.metadata.container import EMPTY_METADATA, Chunk, Cicp, Metadata
from sparseup.image.metadata.exif import Density, Exif
from sparseup.io.codec import CorruptFileError
from sparseup.io.codecs.common import compression

SIGNATURE = b"\x89PNG\r\n\x1a\n"
COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}
"""The IHDR colour type for each channel count."""

INDEXED = 3

_COLOUR_CHUNKS = (b"gAMA", b"cHRM", b"sRGB", b"cICP")
_TEXT_CHUNKS = (b"tEXt", b"zTXt", b"iTXt")
_STORAGE_CHUNKS = (b"sBIT", b"hIST", b"sPLT", b"iDOT", b"orNT", b"PLTE", b"tRNS", b"bKGD", b"acTL", b"fcTL")
"""Chunks that describe only the input's storage, or that are misplaced."""
_CHUNK_NAMES = {b"caBX": "content credentials (C2PA)", b"gmAP": "gain map", b"gdAT": "gain map"}
_CONTENT, _DISPLAY = struct.Struct(">2I"), struct.Struct(">8H2I")

_XMP, _COMMENT = b"XML:com.adobe.xmp", b"Comment"
_STALE_KEYWORDS = re.compile(
    rb"Thumb::|(?:exif:)?thumbnail:"
    rb"|(?:exif|tiff):(?:\w*Image(?:Width|Length)|Pixel.Dimension|\w*Resolution|Orientation)"
)
"""Text keywords under which ImageMagick and thumbnailers store the input's size."""


class Storage(NamedTuple):
    background: tuple[float, ...] = ()
    """The colour that bKGD suggests, as red, green and blue in 0..1."""


def pack_chunk(name: bytes, *parts: bytes | memoryview) -> bytes:
    checksum = zlib_ng.crc32(name)
    for part in parts:
        checksum = zlib_ng.crc32(part, checksum)
    return b"".join([struct.pack(">I4s", sum(map(len, parts)), name), *parts, struct.pack(">I", checksum)])


class _Inflater:
    """Inflates the metadata chunks of one file, within one budget for all of them."""

    def __init__(self, chunks: Sequence[Chunk]) -> None:
        self._budget = compression.compute_metadata_budget(sum(len(data) for _, data in chunks))

    def inflate(self, data: bytes) -> bytes:
        stream, content = zlib_ng.decompressobj(), b""
        with contextlib.suppress(Exception):  # zlib-ng's error leaves `eof` false.
            content = stream.decompress(data, self._budget + 1)
        if not stream.eof:
            is_too_long, self._budget = len(content) > self._budget, self._budget // 2
            raise OverflowError if is_too_long else CorruptFileError("invalid zlib stream")
        self._budget = max(0, self._budget - len(content))
        return content


def parse_metadata(chunks: Sequence[Chunk]) -> Metadata:
    """Parse the ancillary `chunks`. A corrupt one is skipped, as viewers do."""
    metadata, text, dropped, inflater = EMPTY_METADATA, [], [], _Inflater(chunks)
    for name, data in chunks:
        try:
            if name in _TEXT_CHUNKS and data.startswith(b"Raw profile type 8bim"):
                dropped.append("Photoshop settings")
            elif updated := (_add_text if name in _TEXT_CHUNKS else _add_chunk)(
                metadata, name, data, inflater
            ):
                metadata = updated
            elif name in (*_TEXT_CHUNKS, b"tIME"):
                text.append((name, data))
            elif name not in _STORAGE_CHUNKS:
                dropped.append(_CHUNK_NAMES.get(name, f"PNG's {name.decode()} chunk"))
        except OverflowError:
            dropped.append("compressed metadata that exceeds the size limit")
        except (ValueError, IndexError, struct.error):
            dropped.append("corrupt metadata")
    return replace(metadata, text=tuple(text), dropped=tuple(dropped)) if text or dropped else metadata


def _add_chunk(metadata: Metadata, name: bytes, data: bytes, inflater: _Inflater) -> Metadata | None:
    """Return `metadata` with this chunk added, or None if the chunk type is unknown."""
    if name == b"iCCP":
        return replace(metadata, icc=inflater.inflate(data.partition(b"\0")[2][1:]))
    if name == b"eXIf":
        return replace(metadata, exif=Exif.parse(data))
    if name == b"pHYs":
        x, y, metric = struct.unpack(">IIB", data)
        return replace(
            metadata, density=Density.from_metres(x, y) if metric else Density.from_header(x, y, 1)
        )
    if name in (b"cLLI", b"cLLi"):
        return replace(metadata, hdr_luminance=metadata.hdr_luminance._replace(content=_CONTENT.unpack(data)))
    if name in (b"mDCV", b"mDCv"):
        return replace(metadata, hdr_luminance=metadata.hdr_luminance._replace(display=_DISPLAY.unpack(data)))
    if name not in _COLOUR_CHUNKS:
        return None
    if name == b"cICP":
        metadata = replace(metadata, cicp=Cicp(data[0], data[1]))  # The chunk stays too, for its range flag.
    return replace(metadata, colour_chunks=tuple({**dict(metadata.colour_chunks), name: data}.items()))


def _add_text(metadata: Metadata, name: bytes, data: bytes, inflater: _Inflater) -> Metadata | None:
    """Return `metadata` with the XMP, EXIF or comment in this chunk added, or None for other text."""
    keyword = data.partition(b"\0")[0]
    read_value = partial(_read_text_value, name, data, inflater)

    def read_raw_profile() -> bytes:
        return bytes.fromhex(read_value().split(b"\n", 3)[3].decode())

    if keyword in (_XMP, b"Raw profile type xmp"):
        return replace(metadata, xmp=read_value() if keyword == _XMP else read_raw_profile())
    if keyword in (b"Raw profile type exif", b"Raw profile type APP1"):
        return replace(metadata, exif=metadata.exif or Exif.parse(read_raw_profile()))
    if keyword == _COMMENT and not metadata.comment:
        return replace(
            metadata, comment=read_value() if name == b"iTXt" else read_value().decode("latin-1").encode()
        )
    return metadata if _STALE_KEYWORDS.match(keyword) else None


def _read_text_value(name: bytes, data: bytes, inflater: _Inflater) -> bytes:
    """Return the text of a chunk: UTF-8 for iTXt, and otherwise Latin-1."""
    body = data.partition(b"\0")[2]
    if name == b"iTXt":
        text = body[2:].split(b"\0", 2)[2]
        return inflater.inflate(text) if body[0] else text
    return inflater.inflate(body[1:]) if name == b"zTXt" else body


def decode_text(chunks: Sequence[Chunk]) -> Iterator[tuple[Chunk, str, str]]:
    """Yield each readable text chunk with its keyword and its value. Hex-coded binary profiles are skipped."""
    inflater = _Inflater(chunks)
    for name, data in chunks:
        if name in _TEXT_CHUNKS and not data.startswith(b"Raw profile type"):
            with contextlib.suppress(ValueError, IndexError, OverflowError):
                value = _read_text_value(name, data, inflater).decode(
                    "utf-8" if name == b"iTXt" else "latin-1"
                )
                yield (name, data), data.partition(b"\0")[0].decode("latin-1"), value


def pack_metadata(metadata: Metadata) -> Iterator[bytes]:
    if metadata.cicp and b"cICP" not in dict(metadata.colour_chunks):
        yield pack_chunk(b"cICP", bytes([*metadata.cicp, 0, 1]))
    if metadata.icc:
        yield pack_chunk(b"iCCP", b"ICC profile\0\0", zlib_ng.compress(metadata.icc))
    if content := metadata.hdr_luminance.content:
        yield pack_chunk(b"cLLI", _CONTENT.pack(*content))
    if display := metadata.hdr_luminance.display:
        yield pack_chunk(b"mDCV", _DISPLAY.pack(*display))
    for name, data in (*metadata.colour_chunks, *metadata.text):
        yield pack_chunk(name, data)
    if density := metadata.effective_density:
        yield pack_chunk(b"pHYs", struct.pack(">IIB", *density.to_pixels_per_metre(), density.unit != 1))
    if metadata.exif:
        yield pack_chunk(b"eXIf", metadata.exif.to_bytes())
    if metadata.xmp:
        yield pack_chunk(b"iTXt", _XMP, bytes(5), metadata.xmp)
    if comment := metadata.comment.replace(b"\0", b""):
        if not comment.isascii() and comment.decode(errors="ignore").encode() == comment:
            yield pack_chunk(b"iTXt", _COMMENT, bytes(5), comment)
        else:
            yield pack_chunk(b"tEXt", _COMMENT, b"\0", comment)
