"""The marker segments of a JPEG 2000 codestream. Names follow ITU-T T.800, annex A."""

import re
import struct
from collections import Counter
from typing import NamedTuple

from sparseup.io.codec import CorruptFileError
from sparseup.io.stream_reader import StreamReader

START = b"\xff\x4f"
_COD, _SOT, _SOD, _EOC = b"\xff\x52", b"\xff\x90", b"\xff\x93", b"\xff\xd9"
_SIZ = struct.Struct(">8x8IH")


class Component(NamedTuple):
    precision: int
    """The bit depth minus 1, plus 128 for signed values."""
    x_step: int
    y_step: int


class Codestream(NamedTuple):
    height: int
    width: int
    components: list[Component]
    has_colour_transform: bool
    is_reversible: bool
    """Whether it uses the 5/3 wavelet. It is still lossy if the encoder discarded coding passes."""
    end: int


def parse(reader: StreamReader, start: int) -> Codestream:
    """Parse the codestream at offset `start`. Raise CorruptFileError if tiles or tile-parts are missing."""
    if not reader.wait_for_bytes(start + _SIZ.size):
        raise CorruptFileError("unexpected end of file")
    right, bottom, left, top, tile_width, tile_height, tile_left, tile_top, component_count = _SIZ.unpack(
        reader.peek(_SIZ.size, start)
    )
    if not (tile_width and tile_height and component_count):
        raise CorruptFileError("a tile size or component count of 0")
    table = reader.peek(3 * component_count, start + _SIZ.size)
    components = [Component(*values) for values in struct.iter_unpack("3B", table)]
    coding_style = reader.peek(14, _find_marker(reader, start + 2, _COD))
    tile_count = -(-(right - tile_left) // tile_width) * -(-(bottom - tile_top) // tile_height)
    end = _skip_tiles(reader, _find_marker(reader, start + 2, _SOT), tile_count)
    return Codestream(
        bottom - top, right - left, components, coding_style[8] == 1, coding_style[13] == 1, end
    )


def _find_marker(reader: StreamReader, position: int, marker: bytes) -> int:
    while (head := reader.peek(4, position))[:2] != marker:
        if len(head) < 4 or head[0] != 0xFF:
            raise CorruptFileError(f"marker {marker.hex()} is missing")
        position += 2 + int.from_bytes(head[2:])
    return position


def _skip_tiles(reader: StreamReader, position: int, tile_count: int) -> int:
    """Return the end of the codestream. OpenJPEG would fill missing tiles with a constant, without an error."""
    part_counts: Counter[int] = Counter()
    declared_counts: dict[int, int] = {}
    while reader.peek(2, position) == _SOT:
        tile_index, length, _, declared_count = struct.unpack(">4xHIBB", reader.peek(12, position))
        part_counts[tile_index] += 1
        declared_counts[tile_index] = max(declared_count, declared_counts.get(tile_index, 0))
        end = (
            position + length
            if length
            else reader.find(re.compile(_EOC), _find_marker(reader, position, _SOD), 2)
        )
        if end is None or not reader.wait_for_bytes(end):
            raise CorruptFileError("unexpected end of file")
        position = end
    complete_count = sum(count >= declared_counts[index] for index, count in part_counts.items())
    if complete_count < tile_count:
        raise CorruptFileError(f"it has {complete_count:,} of its {tile_count:,} tiles")
    if reader.peek(2, position) == _EOC:
        return position + 2
    if not all(declared_counts.values()):
        raise CorruptFileError("unexpected end of file")
    return position
