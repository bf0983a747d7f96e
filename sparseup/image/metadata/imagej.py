"""ImageJ's TIFF metadata: the stack description, slice labels, lookup tables and display ranges."""

import contextlib
import re
import struct

import numpy as np

from sparseup.image.metadata import ifd, tags, xml_editing
from sparseup.image.metadata.ifd import Directory, Field
from sparseup.image.metadata.tags import Tag
from sparseup.image.metadata.transform import Transform

TAGS = tags.parse_tag_names("IMAGEJ_BYTE_COUNTS IMAGEJ_METADATA")

_MAGIC = b"IJIJ"
_VALUE_SIZES = {b"info": 2, b"labl": 2, b"prop": 2, b"rang": 8, b"luts": 1}
"""Bytes per value for each entry type that remains valid after a transform."""
_LABELS = {b"roi ": "regions of interest", b"over": "regions of interest"}


def is_imagej_description(text: bytes) -> bool:
    return text.startswith((b"ImageJ=", b"SCIFIO="))


def apply_transform(text: bytes, transform: Transform) -> bytes:
    axes = {b"x": transform.x, b"y": transform.y}

    def map_origin(match: re.Match[bytes]) -> bytes:
        return match[1] + b"origin=" + xml_editing.apply_to_number(match[2], axes[match[1]].map_position)

    return re.sub(rb"(?m)^([xy])origin=([-+\d.eE]+)", map_origin, text)


def extract_private_fields(fields: Directory, order: str) -> tuple[Directory, list[str]]:
    """Return ImageJ's private fields converted to little-endian, and the names of the dropped entries."""
    if not fields.keys() >= TAGS:
        return {}, []
    with contextlib.suppress(ValueError, TypeError, LookupError, struct.error):
        data, counts = fields[Tag.IMAGEJ_METADATA].values, fields[Tag.IMAGEJ_BYTE_COUNTS].values
        ends = np.cumsum(counts).tolist()
        header, *entries = (data[end - count : end] for count, end in zip(counts, ends, strict=True))
        header_parts, kept, dropped, entry_index = [_MAGIC[::-1]], [], [], 0
        for code, count in struct.iter_unpack(order + "II", header[4:]):
            entry_type = code.to_bytes(4)
            if entry_type in _VALUE_SIZES:
                header_parts.append(struct.pack("<II", code, count))
                for entry in entries[entry_index : entry_index + count]:
                    values = np.frombuffer(entry, f"{order}u{_VALUE_SIZES[entry_type]}")
                    kept.append(values.astype(f"<u{_VALUE_SIZES[entry_type]}").tobytes())
            else:
                dropped.append(_LABELS.get(entry_type, "ImageJ's plots and extensions"))
            entry_index += count
        parts = [b"".join(header_parts), *kept]
        result: Directory = {
            Tag.IMAGEJ_BYTE_COUNTS: Field(ifd.LONG, tuple(map(len, parts))),
            Tag.IMAGEJ_METADATA: Field(ifd.BYTE, b"".join(parts)),
        }
        return result if kept else {}, dropped
    return {}, ["corrupt metadata"]
