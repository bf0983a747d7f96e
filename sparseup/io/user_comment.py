"""Storing PNG text and comments in the EXIF UserComment, for formats that have no other field for them."""

from collections.abc import Iterator
from dataclasses import replace

from sparseup.image.metadata import ifd
from sparseup.image.metadata.container import Chunk, Metadata
from sparseup.image.metadata.exif import Exif
from sparseup.image.metadata.ifd import Field
from sparseup.image.metadata.tags import Tag
from sparseup.io.codec import Capability, Codec
from sparseup.io.codecs.png.chunks import decode_text

_ASCII, _UNICODE = b"ASCII\0\0\0", b"UNICODE\0"
_PROMPT_KEYWORD = "parameters"
"""Stable Diffusion front ends read this chunk's value from the user comment, so it is stored without its keyword."""
_MAX_CHUNKS = 100


def move_text_to_exif(metadata: Metadata, codec: Codec) -> Metadata:
    """Append to the user comment each text that `codec` cannot store otherwise, if EXIF then still fits."""
    if Capability.EXIF not in codec.capabilities:
        return metadata
    for text, chunk in _iter_texts(metadata, codec):
        exif = _append_comment(metadata.exif, text)
        if codec.restrict_metadata and codec.restrict_metadata(Metadata(exif=exif)).exif != exif:
            continue
        remaining = tuple(item for item in metadata.text if item != chunk)
        metadata = replace(metadata, exif=exif, text=remaining, comment=metadata.comment if chunk else b"")
    return metadata


def _iter_texts(metadata: Metadata, codec: Codec) -> Iterator[tuple[str, Chunk | None]]:
    """Yield each text with its PNG chunk, which is None for the comment."""
    if Capability.TEXT not in codec.capabilities:
        texts = sorted(decode_text(metadata.text[:_MAX_CHUNKS]), key=lambda item: item[1] != _PROMPT_KEYWORD)
        for chunk, keyword, value in texts:
            yield value if keyword == _PROMPT_KEYWORD else f"{keyword}: {value}", chunk
    if metadata.comment and Capability.COMMENT not in codec.capabilities:
        comment = metadata.comment.rstrip(b"\0")
        is_utf8 = comment.decode(errors="ignore").encode() == comment
        yield comment.decode("utf-8" if is_utf8 else "latin-1"), None


def _append_comment(exif: Exif, text: str) -> Exif:
    exif = exif or Exif(order=">")  # Many readers assume big-endian UTF-16, whatever the byte order.
    utf16 = "utf-16-be" if exif.order == ">" else "utf-16-le"
    fields = exif.fields[Tag.EXIF].values if Tag.EXIF in exif.fields else {}
    old = ifd.get_bytes(fields, Tag.USER_COMMENT)
    old_text = old[8:].decode(utf16 if old.startswith(_UNICODE) else "utf-8", "replace").strip("\0 ")
    text = f"{old_text}\n{text}" if old_text else text
    value = _ASCII + text.encode() if text.isascii() else _UNICODE + text.encode(utf16)
    return exif.replace_fields(
        {Tag.EXIF: Field(ifd.LONG, {**fields, Tag.USER_COMMENT: Field(ifd.UNDEFINED, value)})}
    )
