"""Image file directories (IFDs): the tagged fields of TIFF and EXIF.

Fields keep their types and bytes, which no library guarantees for a round trip with sub-IFDs.
"""

import io
import os
import struct
from collections.abc import Container, Mapping
from typing import Any, BinaryIO, NamedTuple

from sparseup.image.metadata.tags import Tag

BYTE, ASCII, SHORT, LONG, RATIONAL, UNDEFINED, DOUBLE, LONG8 = 1, 2, 3, 4, 5, 7, 12, 16

_CODES = {1: "s", 2: "s", 3: "H", 4: "I", 5: "II", 6: "s", 7: "s", 8: "h", 9: "i", 10: "ii", 11: "f", 12: "d"}
_CODES |= {13: "I", 16: "Q", 17: "q", 18: "Q", 129: "s"}
_CHILDREN: dict[int | None, tuple[int, ...]] = {None: (Tag.EXIF, Tag.GPS), Tag.EXIF: (Tag.INTEROPERABILITY,)}


class Field(NamedTuple):
    field_type: int
    values: Any
    """Bytes for the one-byte types, a `Directory` for a sub-IFD pointer, and otherwise a tuple of numbers."""
    offset: int | None = None
    """The file offset of the values, if they are not inline in the entry."""

    def get_number(self) -> float:
        """Return the first value, or 0 if it is not numeric."""
        if not isinstance(self.values, tuple) or not self.values:
            return 0
        if len(_CODES[self.field_type]) == 2:
            return self.values[0] / self.values[1] if self.values[1] else 0
        return self.values[0]


Directory = Mapping[int, Field]


def get_number(fields: Directory, tag: int, default: float = 0) -> float:
    return fields[tag].get_number() if tag in fields else default


def get_bytes(fields: Directory, tag: int) -> bytes:
    """Return the bytes of field `tag`, or b"" if it is absent or numeric."""
    values = fields[tag].values if tag in fields else b""
    return values if isinstance(values, bytes) else b""


def parse(data: bytes) -> tuple[dict[int, Field], str]:
    """Return IFD0 of a classic TIFF in memory, and its byte order. The IFD is empty if `data` is not a TIFF."""
    if len(data) < 8 or data[:2] not in (b"II", b"MM"):
        return {}, "<"
    dialect = Dialect("<" if data.startswith(b"II") else ">")
    return dialect.read(io.BytesIO(data), dialect.word.unpack(data[4:8])[0]), dialect.order


def encode_rational(value: float) -> Field:
    """Encode `value` as a RATIONAL of two 32-bit integers, with a power of ten as the denominator."""
    denominator = 1
    while abs(value * denominator - round(value * denominator)) > 1e-7 and max(value, 1) * denominator < 4e8:
        denominator *= 10
    return Field(RATIONAL, (min(round(value * denominator), 2**32 - 1), denominator))


class Dialect(NamedTuple):
    """A byte order, "<" or ">", and whether offsets take eight bytes, as in BigTIFF."""

    order: str = "<"
    is_bigtiff: bool = False

    @property
    def word(self) -> struct.Struct:
        return struct.Struct(self.order + ("Q" if self.is_bigtiff else "I"))

    @property
    def _count(self) -> struct.Struct:
        return struct.Struct(self.order + ("Q" if self.is_bigtiff else "H"))

    @property
    def _entry(self) -> struct.Struct:
        return struct.Struct(self.order + ("HHQ8s" if self.is_bigtiff else "HHI4s"))

    def pack_header(self, first_ifd_offset: int) -> bytes:
        version = (
            struct.pack(self.order + "3H", 43, 8, 0) if self.is_bigtiff else struct.pack(self.order + "H", 42)
        )
        return (b"II" if self.order == "<" else b"MM") + version + self.word.pack(first_ifd_offset)

    def read(
        self,
        stream: BinaryIO,
        offset: int,
        requested_tags: Container[int] | None = None,
        parent: int | None = None,
    ) -> dict[int, Field]:
        """Read the IFD at `offset` with its sub-IFDs, skipping corrupt fields."""
        end = budget = stream.seek(0, os.SEEK_END)
        if not 8 <= offset <= end - self._count.size:
            return {}
        stream.seek(offset)
        (count,) = self._count.unpack(stream.read(self._count.size))
        table = stream.read(min(count, 0xFFFF, (end - stream.tell()) // self._entry.size) * self._entry.size)
        fields = {}
        for tag, field_type, count, data in self._entry.iter_unpack(table):
            if field_type not in _CODES or (requested_tags is not None and tag not in requested_tags):
                continue
            code, start = _CODES[field_type], None
            size = count * struct.calcsize("<" + code)
            if size > len(data):
                (start,) = self.word.unpack(data)
                if start + size > end or size > budget:
                    continue
                budget -= size  # Limit the total size of overlapping fields to the file size.
                stream.seek(start)
                data = stream.read(size)
            values = struct.unpack(f"{self.order}{count * len(code)}{code[0]}", data[:size])
            field = Field(field_type, values[0] if code == "s" else values, start)
            if tag in _CHILDREN.get(parent, ()):
                if children := self.read(stream, int(field.get_number()), parent=tag):
                    fields[tag] = Field(LONG, children)
            else:
                fields[tag] = field
        return fields

    def get_next_ifd_offset(self, entry_count: int) -> int:
        """Return the offset of the next-IFD pointer within an IFD of `entry_count` entries."""
        return self._count.size + entry_count * self._entry.size

    def pack(self, fields: Directory, offset: int, external_values: bytes | None = None) -> bytes:
        """Serialise an IFD and its values for writing at the even `offset`.

        `external_values` is referenced but not included: the caller writes it at its original offset.
        """
        table, heap = bytearray(self._count.pack(len(fields))), bytearray()
        heap_start = offset + self.get_next_ifd_offset(len(fields)) + self.word.size
        for tag, (field_type, values, original_offset) in sorted(fields.items()):
            value_offset = heap_start + len(heap)
            if isinstance(values, Mapping):
                heap += self.pack(values, value_offset, external_values)
                field_type, values = LONG8 if self.is_bigtiff else LONG, (value_offset,)
            code = _CODES[field_type]
            data = values if code == "s" else struct.pack(f"{self.order}{len(values)}{code[0]}", *values)
            if values is external_values:
                data = self.word.pack(original_offset)
            elif len(data) > self.word.size:
                heap += data + bytes(len(data) % 2)
                data = self.word.pack(value_offset)
            table += self._entry.pack(tag, field_type, len(values) // len(code), data)
        return bytes(table + self.word.pack(0) + heap)
