"""Netpbm: PBM, PGM, PPM and PAM. ASCII and binary variants are read; binary variants are written."""

import re
from dataclasses import replace
from functools import partial
from typing import BinaryIO, NamedTuple

import numpy as np

from sparseup.image.metadata.container import Metadata
from sparseup.image.types import ImageData, Layout, Page, Strips, decode_lazily
from sparseup.io.codec import BASIC_CHANNELS, Capability, Codec, CorruptFileError, UnsupportedVariantError
from sparseup.io.codecs.common import trailer
from sparseup.io.stream_reader import StreamReader
from sparseup.runtime.thread_pool import ThreadPool

_NUMBER = rb"(?:\s|#[^\r\n]*+)++(\d{1,10})"
_COMMENT = rb"# ?([^\r\n]*)"
_NEXT_MAGIC_NUMBER = re.compile(rb"(?<=\n)P[1-7]\s")
_MAX_STREAMED_HEADER = 1 << 16
_TUPLE_TYPES = {1: b"GRAYSCALE", 2: b"GRAYSCALE_ALPHA", 3: b"RGB", 4: b"RGB_ALPHA"}


class _Header(NamedTuple):
    variant: int
    """The digit of the magic number."""
    height: int
    width: int
    channel_count: int
    max_value: int
    text: bytes

    @property
    def body_size(self) -> int:
        """The bytes of the samples: exact for the binary variants, and a lower bound for ASCII."""
        if self.variant == 4:
            return -(-self.width // 8) * self.height
        sample_size = 2 if self.variant > 4 and self.max_value > 255 else 1
        return self.height * self.width * self.channel_count * sample_size


def _parse_header(reader: StreamReader) -> _Header:
    variant = int(reader.peek(1, 1))
    number_count = 2 if variant in (1, 4) else 3
    pattern = rb"(?s)P7\n.*?\nENDHDR\n" if variant == 7 else rb"P\d" + _NUMBER * number_count + rb"\s"
    while not (match := re.match(pattern, reader.buffer)):
        if len(reader.buffer) >= _MAX_STREAMED_HEADER or not reader.wait_for_bytes(len(reader.buffer) + 1):
            raise CorruptFileError("its header is incomplete")
    text = bytes(match[0])
    if variant == 7:
        fields = dict(re.findall(rb"(?m)^(\w+)[ \t]+(\S+)", text))
        height, width, channel_count, max_value = (
            int(fields[name]) for name in (b"HEIGHT", b"WIDTH", b"DEPTH", b"MAXVAL")
        )
    else:
        width, height, max_value, *_ = *map(int, match.groups()), 1
        channel_count = 3 if variant in (3, 6) else 1
    return _Header(variant, height, width, channel_count, max_value, text)


def find_end(reader: StreamReader) -> int | None:
    header = _parse_header(reader)
    end = len(header.text) + header.body_size
    return end if header.variant > 3 else reader.find(_NEXT_MAGIC_NUMBER, end, 4)


def read(stream: BinaryIO) -> ImageData[np.ndarray]:
    data = stream.read()
    reader = StreamReader.from_bytes(data)
    variant, height, width, channel_count, max_value, text = header = _parse_header(reader)
    if not (0 < max_value <= 0xFFFF and channel_count):
        raise CorruptFileError(f"{channel_count} channels with MAXVAL {max_value}")
    if channel_count > 4 or b"TUPLTYPE CMYK" in text:
        raise UnsupportedVariantError(f"{channel_count} channels that are not grey, RGB or alpha")
    bits = max_value.bit_length() if 255 < max_value < 0xFFFF and max_value & max_value + 1 == 0 else None
    layout = Layout.from_channel_count(channel_count, np.uint16 if max_value > 255 else np.uint8, bits)
    metadata = Metadata(comment=b"\n".join(re.findall(_COMMENT, text)))
    packed = 1 if (max_value, channel_count) == (1, 1) else None
    page = Page(height, width, layout, metadata, packed=packed, storage=max_value)
    end = find_end(reader)
    body = memoryview(data)[len(text) : end]
    if len(body) < header.body_size:
        raise CorruptFileError("unexpected end of file")
    frames = decode_lazily(partial(_decode, body, variant, max_value, page))
    return ImageData([page], frames, notices=trailer.build_notices(data, end, data[:2]))


def _decode(body: memoryview, variant: int, max_value: int, page: Page) -> np.ndarray:
    layout, count = page.layout, page.height * page.width * page.layout.channel_count
    values: np.ndarray
    if variant == 4:
        rows = np.frombuffer(body, np.uint8, -(-page.width // 8) * page.height).reshape(page.height, -1)
        values = np.unpackbits(rows, axis=1, count=page.width)
    elif variant == 1:
        values = np.frombuffer(re.sub(_COMMENT + rb"|\s+", b"", body), np.uint8, count) - ord("0")
    elif variant < 4:
        values = np.fromstring(re.sub(_COMMENT, b"", body).decode(), np.uint32, sep=" ")[:count]
        if len(values) < count:
            raise CorruptFileError("unexpected end of file")
    else:
        values = np.frombuffer(body, layout.dtype.newbyteorder(">"), count)
    values = 1 - values if variant in (1, 4) else values
    if max_value != layout.peak:  # Rounded so that `write` can recover the original values.
        values = (
            np.rint(np.arange(max_value + 1) * (layout.peak / max_value))
            .astype(layout.dtype)
            .take(values, mode="clip")
        )
    return values.astype(layout.dtype).reshape(*page.size, layout.channel_count)


def write(
    stream: BinaryIO, image: ImageData[Strips], quality: int | None, pool: ThreadPool, variant: int = 0
) -> None:
    """`variant` is the digit of the magic number, or 0 for the first variant that can store the image."""
    (page,) = image.pages
    layout = page.layout
    variant = variant or (
        4 if page.storage == 1 and layout.channel_count == 1 else 5 if layout.channel_count == 1 else 6
    )
    max_value = page.storage if page.discrete and isinstance(page.storage, int) else layout.peak
    comments = b"".join(b"# %s\n" % line for line in page.metadata.comment.splitlines())
    if variant == 7:
        fields = page.width, page.height, layout.channel_count, max_value, _TUPLE_TYPES[layout.channel_count]
        size = b"WIDTH %d\nHEIGHT %d\nDEPTH %d\nMAXVAL %d\nTUPLTYPE %s\nENDHDR\n" % fields
    else:
        size = b"%d %d\n" % (page.width, page.height) + (b"" if variant == 4 else b"%d\n" % max_value)
    stream.write(b"P%d\n" % variant + comments + size)
    if variant == 4 and page.storage != 1:
        image.notices.append("PBM has only black and white, so greys are rounded.")
    for strip in next(image.frames)[0]:
        if variant == 4:
            strip = np.packbits(strip[..., 0] <= layout.peak // 2, axis=1)
        elif max_value != layout.peak:
            strip = np.rint(strip * (max_value / layout.peak)).astype(layout.dtype)
        strip = strip.repeat(3, axis=2) if variant == 6 and layout.channel_count == 1 else strip
        stream.write(np.ascontiguousarray(strip, strip.dtype.newbyteorder(">")).data)


CODEC = Codec(
    read,
    write,
    find_end,
    Capability.RGB | Capability.GREY | Capability.COMMENT,
    2**31 - 1,
    depths=(8, 16),
    is_streaming=True,
)
PBM = replace(CODEC, write=partial(write, variant=4), capabilities=Capability.GREY | Capability.COMMENT)
PGM = replace(PBM, write=partial(write, variant=5))
PPM = replace(CODEC, write=partial(write, variant=6))
PAM = replace(CODEC, write=partial(write, variant=7), capabilities=BASIC_CHANNELS | Capability.COMMENT)
