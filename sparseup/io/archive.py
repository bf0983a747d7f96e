"""Read and write ZIP archives of images. Members stay in memory, and their names are never used as paths."""

import contextlib
import copy
import errno
import operator
import os
import struct
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import BinaryIO, Self

from sparseup.errors import InputError
from sparseup.io import archive_names, formats, sidecars

MAX_MEMBERS = 100_000
MAX_UNPACKED_BYTES = 1 << 30
"""Limit for one image. An archive may unpack to this, or to `MAX_COMPRESSION_RATIO` times its size if greater."""
MAX_COMPRESSION_RATIO = 20

_ENCRYPTED_FLAG = 1
_ZIP64_FIELD = 0x0001
_DEFLATE64 = 9
_READ_SIZES = {
    zipfile.ZIP_STORED: 1 << 20,
    zipfile.ZIP_DEFLATED: 1 << 20,
    _DEFLATE64: 2048,
    zipfile.ZIP_BZIP2: 64,
    zipfile.ZIP_LZMA: 4096,
    **({zipfile.ZIP_ZSTANDARD: 2048} if hasattr(zipfile, "ZIP_ZSTANDARD") else {}),
}
"""Compressed bytes to read at once, for each supported method. Only Deflate's decoder limits its output: 64 bytes
of bzip2 can yield 90 MB, and a megabyte of LZMA several gigabytes."""
_METHOD_NAMES = {1: "Shrink", 6: "Implode", 93: "Zstandard", 95: "XZ", 96: "WinZip JPEG", 98: "PPMd"}
_UNCOMPRESSED_EXTENSIONS = (".bmp", ".tga", ".pbm", ".pgm", ".ppm", ".pnm", ".pam", ".dds")
"""Image formats that benefit from Deflate."""


@dataclass(frozen=True, eq=False)
class Member:
    info: zipfile.ZipInfo
    name: str
    """As `archive_names.get_name` returns it."""
    index: int
    """Its position in the central directory."""


class ComicArchive:
    """An open archive. Its members may be read from several threads."""

    def __init__(self, stream: BinaryIO, name: str) -> None:
        self.name = name
        with self._wrap_zip_errors(""):
            if (header := stream.read(6)).startswith((b"Rar!", b"7z\xbc\xaf")):
                format_name = "RAR" if header.startswith(b"Rar!") else "7-Zip"
                raise InputError(
                    f"{name}: is a {format_name} archive with a ZIP extension. Repack it as a ZIP."
                )
            size = stream.seek(0, os.SEEK_END)
            self._zip = zipfile.ZipFile(stream)
        self.comment = self._zip.comment
        self.members = [
            Member(info, archive_names.get_name(info), index)
            for index, info in enumerate(self._zip.infolist())
        ]
        self._check_members(size)
        self._by_folded_name = {archive_names.fold_name(member.name): member for member in self.members}
        self.pages = list(filter(self._is_page, self.members))
        if any(page.info.file_size > MAX_UNPACKED_BYTES for page in self.pages):
            raise InputError(
                f"{name}: has an image that unpacks to more than the limit, {MAX_UNPACKED_BYTES:,} bytes."
            )
        if not self.pages:
            raise InputError(f"{name}: contains no images in a format that sparseup reads.")

    def _check_members(self, archive_size: int) -> None:
        if len(self.members) > MAX_MEMBERS:
            raise InputError(
                f"{self.name}: has {len(self.members):,} members, and the limit is {MAX_MEMBERS:,}."
            )
        unpacked_size = sum(member.info.file_size for member in self.members)
        if unpacked_size > (limit := max(MAX_UNPACKED_BYTES, MAX_COMPRESSION_RATIO * archive_size)):
            raise InputError(
                f"{self.name}: unpacks to {unpacked_size:,} bytes, and the limit for its size is {limit:,}."
            )
        for member in self.members:
            if member.info.flag_bits & _ENCRYPTED_FLAG:
                raise InputError(f"{self.name}: is encrypted. Repack it without a password.")
            if (method := member.info.compress_type) not in _READ_SIZES:
                raise InputError(
                    f"{self.name}: {member.name}: is compressed with {_METHOD_NAMES.get(method, f'method {method}')}, "
                    "which is not supported. Repack the archive with Deflate."
                )

    def _is_page(self, member: Member) -> bool:
        """Apply the rules of a directory search. Links and hidden files, such as AppleDouble files, are no pages."""

        def read_header() -> bytes:
            header = b""
            for chunk in self.iter_chunks(member):
                if len(header := header + chunk) >= formats.SIGNATURE_BYTES:
                    break
            return header

        basename = archive_names.get_basename(member.name)
        is_link = member.info.create_system == 3 and member.info.external_attr >> 28 == 0xA
        if is_link or not basename or basename.startswith("."):
            return False
        return formats.is_image_file(basename.replace("\\", "_"), read_header)

    def get_member(self, name: str) -> Member | None:
        """Look up `name` in any letter case."""
        return self._by_folded_name.get(archive_names.fold_name(name))

    def find_sidecars(self, page: Member) -> list[sidecars.SidecarFile]:
        def locate_member(name: str) -> str | None:
            return member.name if (member := self.get_member(name)) else None

        return sidecars.find_sidecars(page.name, locate_member)

    def open_page(self, page: Member) -> sidecars.ImageBuffer:
        """Read `page` and its sidecars."""

        def read_sidecar(name: str) -> bytes | None:
            member = self.get_member(name)
            return self.read_member(member) if member and member.info.file_size < sidecars.MAX_BYTES else None

        page_sidecars = sidecars.read_sidecars(self.find_sidecars(page), read_sidecar)
        return sidecars.ImageBuffer(self.read_member(page), f"{self.name}: {page.name}", page_sidecars)

    def read_member(self, member: Member) -> bytes:
        return b"".join(self.iter_chunks(member))

    def iter_chunks(self, member: Member) -> Iterator[bytes]:
        read_size = _READ_SIZES[member.info.compress_type]
        with self._wrap_zip_errors(f" {member.name}:"):
            if member.info.compress_type == _DEFLATE64:
                yield from self._inflate_deflate64(member, read_size)
                return
            with self._zip.open(member.info) as stream:
                assert isinstance(stream, zipfile.ZipExtFile)
                stream.MIN_READ_SIZE = min(read_size, stream.MIN_READ_SIZE)
                while chunk := stream.read1(read_size):
                    yield chunk

    def _inflate_deflate64(self, member: Member, read_size: int) -> Iterator[bytes]:
        """Decompress what zipfile cannot, by having it read the compressed bytes as a stored member."""
        try:
            from inflate64 import Inflater
        except ImportError:
            raise InputError(
                f"{self.name}: is compressed with Deflate64, which needs an extra. "
                "In sparseup's directory: pip install '.[deflate64]'"
            ) from None
        raw_info = copy.copy(member.info)
        raw_info.compress_type, raw_info.file_size = zipfile.ZIP_STORED, raw_info.compress_size
        del raw_info.CRC
        inflater, size, checksum = Inflater(), 0, 0
        with self._zip.open(raw_info) as stream:
            while (
                size <= member.info.file_size and not inflater.eof and (compressed := stream.read(read_size))
            ):
                chunk = inflater.inflate(compressed)
                size, checksum = size + len(chunk), zlib.crc32(chunk, checksum)
                yield chunk
        if (size, checksum) != (member.info.file_size, member.info.CRC):
            raise zipfile.BadZipFile("wrong size or CRC-32")

    @contextlib.contextmanager
    def _wrap_zip_errors(self, location: str) -> Iterator[None]:
        try:
            yield
        except (InputError, MemoryError):
            raise
        except Exception as error:  # zipfile and each decompressor raise their own types.
            cause = str(error).rstrip(".") or type(error).__name__
            if isinstance(error, NotImplementedError):
                raise InputError(
                    f"{self.name}:{location} uses an unsupported ZIP feature ({cause})."
                ) from error
            if isinstance(error, OSError) and error.errno not in (
                None,
                errno.EINVAL,
            ):  # Not a corrupt offset.
                raise InputError.from_os_error(self.name, error) from error
            raise InputError(
                f"{self.name}:{location} is corrupt, truncated or not a ZIP ({cause})."
            ) from error


class _RawNameZipInfo(zipfile.ZipInfo):
    """Preserves a name's bytes. zipfile would decode Shift JIS or GBK as code page 437, and store that as UTF-8."""

    raw_name: bytes
    utf8_flag: int
    source_index: int

    def _encodeFilenameFlags(self) -> tuple[bytes, int]:
        return self.raw_name, self.flag_bits & ~archive_names.UTF8_FLAG | self.utf8_flag


class ArchiveWriter:
    """Writes members in any order, and lists them in the order of the source members that they derive from.

    With `strip`, comments and extra fields (owners, precise timestamps) are dropped.
    """

    def __init__(self, stream: BinaryIO, comment: bytes, strip: bool) -> None:
        self._zip, self._strip = zipfile.ZipFile(stream, "w"), strip
        self._zip.comment = b"" if strip else comment

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._zip.filelist.sort(key=operator.attrgetter("source_index"))
        with contextlib.suppress(
            *([Exception] if error_type else [])
        ):  # A second error would mask the first.
            self._zip.close()

    def add_member(self, source: Member, name: str, size: int, chunks: Iterable[bytes]) -> None:
        """Write `size` bytes with the attributes of `source`. `name` is its name, with any suffix replaced."""
        # zipfile warns of a duplicate name, which an archive may have. Only `raw_name` is written.
        info = _RawNameZipInfo(str(len(self._zip.filelist)), source.info.date_time)
        info.raw_name, info.utf8_flag, unicode_path = archive_names.encode_name(source.info, name)
        info.source_index, info.file_size, info.create_system = source.index, size, source.info.create_system
        info.internal_attr, info.external_attr = source.info.internal_attr, source.info.external_attr
        is_compressed_image = formats.get_format_by_path(name) and not name.lower().endswith(
            _UNCOMPRESSED_EXTENSIONS
        )
        if source.info.compress_type != zipfile.ZIP_STORED and not is_compressed_image:
            info.compress_type = zipfile.ZIP_DEFLATED
        fields = {}
        if not self._strip:
            info.comment, fields = source.info.comment, dict(archive_names.iter_extra_fields(source.info))
        for field_id in (_ZIP64_FIELD, archive_names.UNICODE_PATH_FIELD):
            fields.pop(field_id, None)
        if unicode_path:
            fields[archive_names.UNICODE_PATH_FIELD] = unicode_path
        info.extra = b"".join(
            struct.pack("<HH", field_id, len(data)) + data for field_id, data in fields.items()
        )
        with self._zip.open(info, "w") as stream:
            stream.writelines(chunks)
