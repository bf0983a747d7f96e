"""TGA."""

import io
import re
import struct
from dataclasses import replace
from functools import partial
from typing import BinaryIO

import numpy as np
from PIL.TgaImagePlugin import TgaImageFile

from sparseup.image import colour
from sparseup.image.metadata.container import Metadata
from sparseup.image.types import ImageData, Strips, map_frames
from sparseup.io import formats
from sparseup.io.codec import BASIC_CHANNELS, Capability, Codec, CorruptFileError
from sparseup.io.codecs.common import pillow, trailer
from sparseup.io.stream_reader import StreamReader
from sparseup.runtime.thread_pool import ThreadPool

_MAX_COMMENT_LENGTH = 255
_SIGNATURE = b"TRUEVISION-XFILE.\0"


_HEADER, _FOOTER = struct.Struct("<BBB2xHB4xHHBB"), struct.Struct("<2I18s")
_ALPHA_TYPE_OFFSET, _PREMULTIPLIED = 494, b"\4"
"""The Attributes Type field of the extension area, and its value for premultiplied alpha."""


def read(stream: BinaryIO) -> ImageData[np.ndarray]:
    data = stream.read()
    pillow_image = TgaImageFile(io.BytesIO(data))
    end = find_end(StreamReader.from_bytes(data))
    extension_offset, developer_offset, signature = _FOOTER.unpack(
        data[:end][-_FOOTER.size :].rjust(_FOOTER.size)
    )
    if signature != _SIGNATURE:
        extension_offset = developer_offset = 0
    dropped = ("TGA's extension area",) * bool(extension_offset or developer_offset)
    metadata = Metadata(comment=pillow_image.info.get("id_section", b""), dropped=dropped)
    # Many writers store alpha without declaring it, so undeclared alpha counts if it varies.
    image = pillow.read_still_image(pillow_image, metadata, unused_alpha=() if data[17] & 15 else range(256))
    image.notices.extend(trailer.build_notices(data, end, data[:3]))
    layout, alpha_type = image.pages[0].layout, data[extension_offset + _ALPHA_TYPE_OFFSET :][:1]
    if extension_offset and layout.alpha and alpha_type == _PREMULTIPLIED:
        return replace(image, frames=map_frames(image, [partial(colour.unpremultiply_alpha, layout=layout)]))
    return image


def find_end(reader: StreamReader) -> int:
    """Return the end of the footer, or of the pixels if another image or no footer follows them."""
    end = _find_pixel_end(reader)
    # The footer of a truncated file would otherwise be decoded as pixels.
    window_start = max(0, end - len(_SIGNATURE))
    if not reader.wait_for_bytes(end) or _SIGNATURE in reader.peek(
        end - window_start + _FOOTER.size - 1, window_start
    ):
        raise CorruptFileError("the data end before the last pixel")
    if formats.detect_format(reader.peek(_FOOTER.size, end)):
        return end
    start = reader.find(re.compile(re.escape(_SIGNATURE)), end, len(_SIGNATURE))
    return end if start is None else start + len(_SIGNATURE)


def _find_pixel_end(reader: StreamReader) -> int:
    id_length, has_palette, image_type, entry_count, entry_bits, width, height, bits, _ = _HEADER.unpack(
        reader.peek(_HEADER.size)
    )
    position = _HEADER.size + id_length + has_palette * entry_count * -(-entry_bits // 8)
    if not image_type & 8:
        return position + height * (-(-width // 8) if bits == 1 else width * -(-bits // 8))
    remaining, pixel_size, data = width * height, -(-bits // 8), reader.buffer
    while remaining > 0:
        if position >= len(data) and not reader.wait_for_bytes(position + 1):
            return position + 1
        count = data[position] % 128 + 1
        position += 1 + pixel_size * (1 if data[position] > 127 else count)
        remaining -= count
    return position


def write(stream: BinaryIO, image: ImageData[Strips], quality: int | None, pool: ThreadPool) -> None:
    page = image.pages[0]
    pillow_image = pillow.assemble_image(page, next(image.frames)[0])
    if page.layout.palette:
        pillow_image.putpalette(page.layout.entries[:, :3].tobytes())
    output = io.BytesIO()  # With a real file, Pillow writes to the descriptor and misses a full disk.
    pillow_image.save(output, "TGA", rle=True, id_section=page.metadata.comment)
    stream.write(output.getbuffer())


def _restrict_metadata(metadata: Metadata) -> Metadata:
    return replace(metadata, comment=b"") if len(metadata.comment) > _MAX_COMMENT_LENGTH else metadata


CODEC = Codec(
    read,
    write,
    find_end,
    BASIC_CHANNELS | Capability.PALETTE | Capability.COMMENT,
    max_side=65_535,
    restrict_metadata=_restrict_metadata,
)
