"""Photoshop image resources in JPEG and TIFF. Only the IPTC record is known to remain valid after resizing."""

import struct

SIGNATURE = b"Photoshop 3.0\0"

_IPTC = 0x0404
_PATHS = range(2000, 3000)
_REDUNDANT_RESOURCES = {0x03ED, 0x0409, 0x040C, 0x040F, 0x0422, 0x0424, 0x0425}
"""The resolution, thumbnails, copies of the profile, EXIF and XMP, and a digest of IPTC."""


def parse(data: bytes) -> tuple[bytes, list[str]]:
    """Return the IPTC record, and the names of the dropped resources."""
    iptc, dropped, position = b"", [], 0
    while data[position : position + 4] == b"8BIM" and position + 12 <= len(data):
        code, name_length = struct.unpack_from(">HB", data, position + 4)
        position += 6 + (name_length + 2) // 2 * 2
        size = int.from_bytes(data[position : position + 4])
        if code == _IPTC:
            iptc = data[position + 4 : position + 4 + size]
        elif code not in _REDUNDANT_RESOURCES:
            dropped.append("Photoshop paths" if code in _PATHS else "Photoshop settings")
        position += 4 + size + size % 2
    return iptc, dropped


def pack(iptc: bytes) -> bytes:
    return b"8BIM" + struct.pack(">H2xI", _IPTC, len(iptc)) + iptc + bytes(len(iptc) % 2)
