"""Finding where a TIFF file ends. The format declares no length, so it is the last byte that any IFD refers to."""

import struct
from collections.abc import Callable

from sparseup.image.metadata.tags import Tag
from sparseup.io import formats
from sparseup.io.stream_reader import StreamReader

_TYPE_SIZES = {
    1: 1,
    2: 1,
    3: 2,
    4: 4,
    5: 8,
    6: 1,
    7: 1,
    8: 2,
    9: 4,
    10: 8,
    11: 4,
    12: 8,
    13: 4,
    16: 8,
    17: 8,
    18: 8,
}
_INTEGER_CODES = {1: "B", 2: "H", 4: "I", 8: "Q"}
_IFD_POINTERS = (Tag.SUB_IFDS, Tag.EXIF, Tag.GPS, Tag.INTEROPERABILITY)
_BYTE_COUNT_TAGS: dict[int, int] = {
    Tag.STRIP_OFFSETS: Tag.STRIP_BYTE_COUNTS,
    Tag.TILE_OFFSETS: Tag.TILE_BYTE_COUNTS,
    Tag.JPEG_OFFSET: Tag.JPEG_LENGTH,
}
_NUMERIC_TAGS = {*_IFD_POINTERS, *_BYTE_COUNT_TAGS, *_BYTE_COUNT_TAGS.values()}


def find_end(reader: StreamReader) -> int | None:
    """Return the start of the next TIFF file. Writers may leave unreferenced bytes before it."""
    return reader.find(formats.TIFF.pattern, find_referenced_end(reader.peek), 4)


def find_referenced_end(read_at: Callable[[int, int], bytes]) -> int:
    """Return the end of the last IFD, value, strip or tile. `read_at(count, offset)` reads from the file."""
    head = read_at(16, 0)
    order, is_bigtiff = "<" if head.startswith(b"II") else ">", b"+" in head[2:4]
    count_format, entry, word = (
        struct.Struct(order + code) for code in (("Q", "HHQ8s", "Q") if is_bigtiff else ("H", "HHI4s", "I"))
    )
    pending, visited, end = [*word.unpack_from(head, word.size)], {0}, 0
    while pending:
        if (offset := pending.pop()) in visited:
            continue
        visited.add(offset)
        (entry_count,) = count_format.unpack(read_at(count_format.size, offset))
        table = read_at(min(entry_count, 0xFFFF) * entry.size + word.size, offset + count_format.size)
        ends, numbers = [offset + count_format.size + len(table)], {}
        for tag, field_type, count, data in entry.iter_unpack(table[: -word.size]):
            item_size = _TYPE_SIZES.get(field_type, 0)
            start = word.unpack(data)[0] if count * item_size > word.size else None
            ends += [] if start is None else [start + count * item_size]
            if tag in _NUMERIC_TAGS and item_size:
                data = data if start is None else read_at(count * item_size, start)
                numbers[tag] = struct.unpack_from(f"{order}{count}{_INTEGER_CODES[item_size]}", data)
        for offsets_tag, counts_tag in _BYTE_COUNT_TAGS.items():
            ends += map(sum, zip(numbers.get(offsets_tag, ()), numbers.get(counts_tag, ()), strict=False))
        end = max(end, *ends)
        pending += [
            *word.unpack(table[-word.size :]),
            *(n for tag in _IFD_POINTERS for n in numbers.get(tag, ())),
        ]
    return end
