"""GIF reader with browser semantics. Pillow decodes each frame's indices, which are composited here."""

import struct
from dataclasses import dataclass, field
from fractions import Fraction
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import Image

from sparseup.image import palette
from sparseup.image.metadata.container import Metadata
from sparseup.image.metadata.exif import Density
from sparseup.image.types import ImageData, Layout, Page, format_dropped_notices
from sparseup.io.codec import CorruptFileError
from sparseup.io.codecs.common import animation, trailer
from sparseup.io.codecs.common.animation import Disposal, Placement
from sparseup.io.codecs.gif import blocks
from sparseup.io.stream_reader import StreamReader

_DISPOSALS = {blocks.CLEAR: Disposal.CLEAR, blocks.RESTORE: Disposal.RESTORE, 4: Disposal.RESTORE}
_GREY_TABLE = bytes(value for value in range(256) for _ in range(3))
_MAX_LZW_MATCH = 4096


class _Frame(NamedTuple):
    placement: Placement
    palette: bytes
    interlaced: bool
    coded: bytes
    """The LZW minimum code size, followed by the data sub-blocks."""


@dataclass
class _Content:
    frames: list[_Frame] = field(default_factory=list)
    applications: dict[bytes, bytes] = field(default_factory=dict)
    comments: list[bytes] = field(default_factory=list)
    trailing_data: bytes | None = None
    """The bytes after the trailer, or None if there is no trailer."""


def read(stream: BinaryIO) -> ImageData[np.ndarray]:
    data = stream.read()
    width, height, flags, aspect = struct.unpack_from("<6xHHBxB", data)
    content = _parse(data, flags)
    frames, applications = content.frames, content.applications
    loop = next((applications.pop(name) for name in blocks.LOOPS if name in applications), None)
    if not frames or (content.trailing_data is None and (loop or frames[1:] or frames[0].placement.delay)):
        raise CorruptFileError("unexpected end of file")
    first, placements = frames[0].placement, [frame.placement for frame in frames]
    height, width = max(height, first.top + first.height), max(width, first.left + first.width)
    frame_area = max(
        (placement.top + placement.height) * (placement.left + placement.width) for placement in placements
    )
    if height * width > max(100 * frame_area, 1 << 22):
        raise CorruptFileError(
            f"canvas {width}x{height} exceeds 100 times the frame area of {frame_area} pixels"
        )
    exposes_canvas = animation.exposes_canvas(placements, height, width)
    layout = Layout.from_channel_count(4 if exposes_canvas else 3, np.uint8)
    if len({frame.palette for frame in frames}) == 1 and (first.blends or not exposes_canvas):
        layout = Layout.from_palette(frames[0].palette)
    metadata = Metadata(
        icc=applications.pop(blocks.ICC, b""),
        density=Density(64, aspect + 15, 1) if aspect else None,
        xmp=applications.pop(blocks.XMP, b""),
        comment=b"\n".join(content.comments),
        dropped=("private GIF extensions",) * bool(applications),
    )
    page = Page(height, width, layout, metadata, storage=blocks.STORAGE)
    # GIF stores the number of repetitions after the first play.
    repeats = int.from_bytes(loop[1:3], "little") if loop else None
    plays = None if len(frames) == 1 else 1 if repeats is None else repeats and repeats + 1
    composited = animation.composite_frames(
        page, ((_decode(frame, layout), frame.placement) for frame in frames)
    )
    return ImageData(
        [page] * len(frames),
        composited,
        plays,
        notices=format_dropped_notices(trailer.describe(content.trailing_data or b"", b"GIF8")),
    )


def find_end(reader: StreamReader) -> int | None:
    position = 13 + _get_table_size(reader.peek(1, 10)[0])
    while (introducer := reader.peek(1, position)[0]) != blocks.TRAILER:
        if introducer not in (blocks.IMAGE, blocks.EXTENSION):  # A stray byte.
            position += 1
            continue
        position += 11 + _get_table_size(reader.peek(1, position + 9)[0]) if introducer == blocks.IMAGE else 2
        while length := reader.peek(1, position)[0]:
            position += 1 + length
        position += 1
    return position + 1


def _get_table_size(flags: int) -> int:
    return 6 << (flags & 7) if flags & 0x80 else 0


def _read_colour_table(data: bytes, position: int, flags: int) -> bytes:
    return data[position : position + _get_table_size(flags)]


def _parse(data: bytes, flags: int) -> _Content:
    global_table = _read_colour_table(data, 13, flags)
    content, position, control = _Content(), 13 + len(global_table), bytes(4)
    try:
        while position < len(data) and content.trailing_data is None:
            introducer, start = data[position], position + 1
            if introducer == blocks.IMAGE:
                local_table = _read_colour_table(data, start + 9, data[start + 8])
                _, position = blocks.split_sub_blocks(data, start + 10 + len(local_table))
                coded = data[start + 9 + len(local_table) : position]
                content.frames.append(
                    _parse_frame(
                        data[start : start + 9], control, local_table or global_table or _GREY_TABLE, coded
                    )
                )
                control = bytes(4)
            elif introducer == blocks.EXTENSION:
                sub_blocks, position = blocks.split_sub_blocks(data, start + 1)
                if data[start] == blocks.CONTROL:
                    control = b"".join(sub_blocks).ljust(4, b"\0")
                elif data[start] == blocks.COMMENT:
                    content.comments.append(b"".join(sub_blocks))
                elif sub_blocks[:1] == [blocks.XMP]:
                    content.applications[blocks.XMP] = data[start + 13 : position].partition(
                        blocks.XMP_END[:2]
                    )[0]
                elif sub_blocks:
                    content.applications[sub_blocks[0]] = b"".join(sub_blocks[1:])
            elif introducer == blocks.TRAILER:
                content.trailing_data = data[start:]
            else:  # A stray byte.
                position = start
    except IndexError:
        raise CorruptFileError("unexpected end of file") from None
    return content


def _parse_frame(descriptor: bytes, control: bytes, colour_table: bytes, coded: bytes) -> _Frame:
    left, top, width, height, flags = struct.unpack("<4HB", descriptor)
    if height * width > _MAX_LZW_MATCH * len(coded):
        raise CorruptFileError(f"{len(coded):,} bytes are too few for {width}x{height} pixels")
    control_flags, ticks, key = struct.unpack_from("<BHB", control)
    disposal, keyed = _DISPOSALS.get(control_flags >> 2 & 7, Disposal.LEAVE), bool(control_flags & 1)
    placement = Placement(top, left, height, width, keyed, disposal, Fraction(ticks, 100))
    entries = palette.from_colours(
        colour_table.ljust(3 * (key + 1) * keyed, b"\0"), (b"\xff" * key + b"\0") * keyed
    )
    return _Frame(placement, entries, bool(flags & 0x40), coded)


def _decode(frame: _Frame, layout: Layout) -> np.ndarray:
    size = frame.placement.width, frame.placement.height
    image = Image.frombytes("L", size, frame.coded[1:], "gif", frame.coded[0], frame.interlaced, -1)
    indices = np.asarray(image).reshape(*size[::-1], 1)
    if layout.palette:
        return indices
    colours = palette.expand(indices, Layout.from_palette(frame.palette))
    return (
        colours
        if colours.shape[2] >= layout.channel_count
        else np.dstack([colours, np.full_like(indices, 255)])
    )
