"""Names of ZIP members. They are UTF-8, or bytes in an undeclared legacy encoding such as Shift JIS or GBK.

A legacy name may have a UTF-8 duplicate in Info-ZIP's Unicode Path extra field (APPNOTE.TXT, section 4.6.9).
"""

import os
import re
import struct
import zlib
from collections.abc import Iterator
from zipfile import ZipInfo

UTF8_FLAG = 1 << 11
UNICODE_PATH_FIELD = 0x7075

_SEPARATOR = re.compile(r"/|(?<![\udc80-\udcff])\\")
"""After a non-ASCII byte of a legacy name, 0x5C may be the second byte of a character."""


def iter_extra_fields(member: ZipInfo) -> Iterator[tuple[int, bytes]]:
    """Yield the ID and the data of each extra field."""
    offset = 0
    while offset + 4 <= len(member.extra):
        field_id, size = struct.unpack_from("<HH", member.extra, offset)
        yield field_id, member.extra[offset + 4 : offset + 4 + size]
        offset += 4 + size


def get_name(member: ZipInfo) -> str:
    """Return the member's Unicode name. If it has none, non-ASCII bytes become surrogate escapes."""
    name = _get_unicode_path(member) or _get_raw_name(member)
    try:
        return name.decode()
    except UnicodeDecodeError:
        return name.decode("ascii", "surrogateescape")


def get_basename(name: str) -> str:
    return _SEPARATOR.split(name)[-1]


def fold_name(name: str) -> str:
    """Return a key that is equal for names that collide on a case-insensitive file system."""
    if not re.search("[\udc80-\udcff]", name):
        return name.casefold()
    stem, dot, extension = name.rpartition(".")  # An ASCII letter in the stem may be half of a character.
    return stem + dot + extension.casefold()


def encode_name(member: ZipInfo, name: str) -> tuple[bytes, int, bytes]:
    """Encode `name`, which is the name of `member` with any suffix replaced, as `member` encodes its own.

    Returns the raw name, `UTF8_FLAG` or 0, and the data of the Unicode Path field or b"".
    """
    encoded, raw_name = name.encode(errors="surrogateescape"), _get_raw_name(member)
    if not (unicode_path := _get_unicode_path(member)):
        return encoded, member.flag_bits & UTF8_FLAG, b""
    prefix_length = len(os.path.commonprefix([unicode_path, encoded]))  # noqa: RUF071
    old_suffix, new_suffix = unicode_path[prefix_length:], encoded[prefix_length:]
    if not (raw_name.endswith(old_suffix) and new_suffix.isascii()):
        return encoded, UTF8_FLAG, b""
    raw_name = raw_name.removesuffix(old_suffix) + new_suffix
    return raw_name, member.flag_bits & UTF8_FLAG, _pack_unicode_path_header(raw_name) + encoded


def _get_raw_name(member: ZipInfo) -> bytes:
    return member.orig_filename.encode("utf-8" if member.flag_bits & UTF8_FLAG else "cp437")


def _get_unicode_path(member: ZipInfo) -> bytes:
    """Return b"" if the field is missing, or stale because its checksum is not that of the raw name."""
    data = dict(iter_extra_fields(member)).get(UNICODE_PATH_FIELD, b"")
    return data[5:] if data.startswith(_pack_unicode_path_header(_get_raw_name(member))) else b""


def _pack_unicode_path_header(raw_name: bytes) -> bytes:
    return struct.pack("<BI", 1, zlib.crc32(raw_name))
