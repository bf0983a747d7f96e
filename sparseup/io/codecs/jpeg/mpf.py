"""The index of the Multi-Picture Format (CIPA DC-007), which locates the images that follow the first."""

import struct
from typing import NamedTuple

from sparseup.image.metadata import ifd
from sparseup.image.metadata.ifd import Field

SIGNATURE = b"MPF\0"
_VERSION, _IMAGE_COUNT, _ENTRIES = 0xB000, 0xB001, 0xB002
_ENTRY_FORMAT, _ENTRY_SIZE = "3I4x", 16
_PRIMARY_IMAGE, _THUMBNAIL_CLASS = 0x030000, 1


class Entry(NamedTuple):
    attributes: int
    size: int
    offset: int
    """From the start of the index, or 0 for the first image."""

    @property
    def is_thumbnail(self) -> bool:
        return self.attributes >> 16 & 0xFF == _THUMBNAIL_CLASS


def parse(index: bytes) -> list[Entry]:
    """Return the entries of `index`, the APP2 payload after the signature."""
    fields, order = ifd.parse(index)
    table = ifd.get_bytes(fields, _ENTRIES)
    table = table[: len(table) - len(table) % _ENTRY_SIZE]
    return [Entry(*values) for values in struct.iter_unpack(order + _ENTRY_FORMAT, table)]


def pack(primary_size: int, index_offset: int, secondary_size: int) -> bytes:
    """Return the index for two adjacent images. `index_offset` is its own position in the file."""
    entries = Entry(_PRIMARY_IMAGE, primary_size, 0), Entry(0, secondary_size, primary_size - index_offset)
    fields = {
        _VERSION: Field(ifd.UNDEFINED, b"0100"),
        _IMAGE_COUNT: Field(ifd.LONG, (len(entries),)),
        _ENTRIES: Field(
            ifd.UNDEFINED, b"".join(struct.pack(">" + _ENTRY_FORMAT, *entry) for entry in entries)
        ),
    }
    dialect = ifd.Dialect(">")
    return dialect.pack_header(8) + dialect.pack(fields, 8)
