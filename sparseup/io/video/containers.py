"""Video container formats: their extensions, their signatures, and detection of truncated files."""

import os
import re
from typing import BinaryIO

MUXERS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska", ".webm": "webm", ".avi": "avi"}
"""FFmpeg's muxer for each output extension."""
TRANSPORT_STREAM_EXTENSIONS = (".ts", ".mts", ".m2ts")
"""MPEG-TS is read, but not written."""
HEADER_BYTES = 1024
"""The number of leading bytes that `detect_demuxer` needs."""

_TS_PACKET_SIZES = (188, 192, 204)
_TS_PAYLOAD_BYTES = 188
_SIGNATURES = {
    "mov": rb"....(?:ftyp|moov|mdat|wide|free|skip|pnot|styp)",
    "matroska": rb"\x1a\x45\xdf\xa3",
    "avi": rb"RIFF....AVI ",
    "gif": rb"GIF8[79]a",
    # A recording may start in the middle of a packet.
    "mpegts": rb".{0,203}?(?:(?:G.{187}){3}|(?:G.{191}){3}|(?:G.{203}){3})G",
}
_EBML_TOP_LEVEL_ID = 0x10000000
"""Matroska's segment and its direct children have IDs of four bytes, so at least this value."""


def detect_demuxer(header: bytes) -> str | None:
    """Return FFmpeg's demuxer for a file that starts with `header`.

    FFmpeg's own probing also accepts playlists, which would make it open other files and URLs.
    """
    return next((name for name, pattern in _SIGNATURES.items() if re.match(pattern, header, re.DOTALL)), None)


def select_muxer(target_name: str, header: bytes) -> str:
    """Return the muxer for the extension of `target_name`, or else that of the input that starts with `header`."""
    if muxer := MUXERS.get(os.path.splitext(target_name)[1].lower()):
        return muxer
    match detect_demuxer(header):
        case "matroska":
            return "webm" if b"webm" in header[:64] else "matroska"
        case "avi":
            return "avi"
    return "mov" if header[4:12] == b"ftypqt  " else "mp4"


def is_truncated(stream: BinaryIO, demuxer: str) -> bool:
    """Whether the file ends inside one of its own structures. FFmpeg reports that as a normal end of file."""
    size = stream.seek(0, os.SEEK_END)

    def read_at(offset: int, count: int) -> bytes:
        stream.seek(max(0, offset))
        return stream.read(count)

    if demuxer == "mpegts":
        return not any(
            all(read_at(last - index * stride, 1) == b"G" for index in range(3))
            for stride in _TS_PACKET_SIZES
            for last in (size - _TS_PAYLOAD_BYTES, size - stride)
        )
    if demuxer == "gif":
        return b";" not in read_at(size - 16, 16)
    parse_header = {"mov": _parse_box, "avi": _parse_riff_chunk, "matroska": _parse_ebml_element}[demuxer]
    offset = 0
    while offset < size:
        length, is_essential = parse_header(read_at(offset, 16))
        if offset + length > size:
            return is_essential  # Anything else is a vendor's trailer.
        if not length:
            break
        offset += length
    return False


def _parse_box(header: bytes) -> tuple[int, bool]:
    """Return the offset of the next ISOBMFF box (0 if there is none), and whether this one is media or an index."""
    length = int.from_bytes(header[:4])
    return int.from_bytes(header[8:16]) if length == 1 else length, header[4:8] in (b"mdat", b"moov", b"moof")


def _parse_riff_chunk(header: bytes) -> tuple[int, bool]:
    length = int.from_bytes(header[4:8], "little")
    is_streamed = length == 0xFFFFFFFF  # It was written to a pipe, so its length is unknown.
    return (8 + length, True) if header.startswith(b"RIFF") and not is_streamed else (0, False)


def _parse_ebml_element(header: bytes) -> tuple[int, bool]:
    """Live recordings have segments and clusters of unknown size, whose children follow the header directly."""
    id_bytes = 9 - header[0].bit_length()
    if id_bytes > 4 or id_bytes >= len(header) or not header[id_bytes]:
        return 0, False
    size_bytes = 9 - header[id_bytes].bit_length()
    element_id, unknown_size = int.from_bytes(header[:id_bytes]), (1 << 7 * size_bytes) - 1
    size = int.from_bytes(header[id_bytes : id_bytes + size_bytes]) & unknown_size
    is_essential = element_id >= _EBML_TOP_LEVEL_ID or header[0] in (0xA0, 0xA3)  # BlockGroup, SimpleBlock
    return id_bytes + size_bytes + (0 if size == unknown_size else size), is_essential
