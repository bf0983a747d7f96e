"""Opening and saving a PDF, and refusal of those that cannot be rewritten."""

import contextlib
import hashlib
import math
import os
from collections.abc import Iterator
from typing import BinaryIO

import pikepdf
from pikepdf import Dictionary, Name, Pdf, Stream

from sparseup.errors import InputError
from sparseup.io.codecs.common import jpeg_stream
from sparseup.io.pdf.rasters import MAX_PIXEL_BYTES, UndecodableImageError, read_filters, read_size

_TRAILER_SEARCH_BYTES = 1 << 16
"""Some programs pad a file after its %%EOF marker."""
_METADATA_MARKERS = (0xE1, 0xED, 0xFE)
"""The JPEG segments for EXIF and XMP, for IPTC, and for comments."""


@contextlib.contextmanager
def open_document(stream: BinaryIO, name: str) -> Iterator[Pdf]:
    """Open the seekable `stream`. pikepdf's errors become InputError, also those that the block raises."""
    stream.seek(0)
    if b"%PDF-" not in (header := stream.read(1024)):
        raise InputError(f"{name}: {'is not a PDF' if header else 'is empty'}.")
    # qpdf would recover the pages that are present, and silently omit the others.
    stream.seek(max(0, stream.seek(0, os.SEEK_END) - _TRAILER_SEARCH_BYTES))
    _, marker, remainder = stream.read().rpartition(b"%%EOF")
    if not marker or b" obj" in remainder:
        raise InputError(f"{name}: is truncated.")
    stream.seek(0)
    try:
        with pikepdf.open(stream, conversion_mode="implicit") as pdf:
            if pdf.is_encrypted:
                raise pikepdf.PasswordError
            if not pdf.pages or len(pdf.pages) < pdf.Root.Pages.get("/Count", 0):
                raise InputError(f"{name}: is a corrupt PDF (pages are missing).")
            if _is_signed(pdf):
                raise InputError(
                    f"{name}: is digitally signed, and any change would invalidate the signature."
                )
            yield pdf
    except pikepdf.PasswordError:
        raise InputError(f"{name}: is encrypted. Decrypt it first, as with qpdf --decrypt.") from None
    except (pikepdf.PikepdfError, UndecodableImageError) as error:
        cause = " ".join(str(error).rpartition(": ")[2].split())
        raise InputError(f"{name}: is a corrupt PDF ({cause}).") from error


def _is_signed(pdf: Pdf) -> bool:
    """A signature dictionary has a /ByteRange. An empty signature field has no such dictionary."""
    permissions = pdf.Root.get("/Perms")
    dictionaries = [each for each in pdf.objects if isinstance(each, Dictionary)]
    candidates = [*dictionaries, *(each.get("/V") for each in dictionaries)]
    candidates += permissions.values() if isinstance(permissions, Dictionary) else []
    return any(isinstance(each, Dictionary) and "/ByteRange" in each for each in candidates)


def hash_page_contents(pdf: Pdf) -> list[bytes]:
    """Return a digest of each page's drawing operations, which include its text."""
    return [
        hashlib.blake2b(pikepdf.unparse_content_stream(pikepdf.parse_content_stream(page))).digest()
        for page in pdf.pages
    ]


def has_metadata(pdf: Pdf) -> bool:
    return "/Info" in pdf.trailer or any(
        isinstance(each, Dictionary | Stream) and "/Metadata" in each for each in pdf.objects
    )


def strip_metadata(pdf: Pdf, max_pixels: int) -> None:
    """Remove the document information, all XMP packets, applications' private data, and the EXIF of JPEG images."""
    if "/Info" in pdf.trailer:
        del pdf.trailer["/Info"]
    for each in pdf.objects:
        if isinstance(each, Dictionary | Stream):
            for key in {"/Metadata", "/PieceInfo"}.intersection(each.keys()):
                del each[key]
        if isinstance(each, Stream) and (filters := read_filters(each)).codec == "/DCTDecode":
            data = filters.read_encoded(each, MAX_PIXEL_BYTES * min(max_pixels, math.prod(read_size(each))))
            for segment in reversed(list(jpeg_stream.iter_segments(data))):
                if segment.marker in _METADATA_MARKERS:
                    data = data[: segment.end - len(segment.content) - 4] + data[segment.end :]
                elif segment.marker == jpeg_stream.END_OF_IMAGE:
                    data = data[: segment.end]
            each.write(data, filter=Name.DCTDecode, decode_parms=filters.parameters or None)


def save_document(pdf: Pdf, stream: BinaryIO) -> None:
    """Write `pdf` without changing its metadata, and without re-encoding the streams that are compressed."""
    pdf.save(
        stream,
        fix_metadata_version=False,
        stream_decode_level=pikepdf.StreamDecodeLevel.none,
        linearize=pdf.is_linearized,
        deterministic_id=True,
    )
