"""The metadata in JPEG's application segments."""

import re
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from sparseup.image.metadata import photoshop, xml_editing, xmp
from sparseup.image.metadata.container import GainMap, Metadata
from sparseup.image.metadata.exif import PREFIX, Density, Exif
from sparseup.image.metadata.tags import Tag
from sparseup.image.types import Page
from sparseup.io.codecs.common import trailer
from sparseup.io.codecs.common.jpeg_stream import (
    ADOBE,
    APP1,
    APP2,
    COMMENT,
    ICC_SIGNATURE,
    JFIF,
    JUMBF,
    PHOTOSHOP,
    START,
    XMP_SIGNATURE,
    Segment,
)
from sparseup.io.codecs.jpeg import mpf
from sparseup.io.codecs.jpeg.gain_map import ISO_SIGNATURE, ISO_VERSION, EncodedGainMap

_MAX_PAYLOAD = 65_400
"""The capacity of one segment, less its signature and any density added to EXIF."""
_JFIF, _EXTENSION = b"JFIF\0", b"http://ns.adobe.com/xmp/extension/\0"
_KNOWN_SIGNATURES = {
    JFIF: (_JFIF, b"JFXX\0"),  # The second is a thumbnail.
    APP1: (PREFIX[:-1], XMP_SIGNATURE, _EXTENSION),
    APP2: (ICC_SIGNATURE, mpf.SIGNATURE, ISO_SIGNATURE),
    PHOTOSHOP: (photoshop.SIGNATURE,),
    ADOBE: (b"Adobe",),
    COMMENT: (b"",),
}

_EXTENSION_POINTER = (
    b'<rdf:Description rdf:about="" xmlns:xmpNote="http://ns.adobe.com/xmp/note/" '
    b'xmpNote:HasExtendedXMP="%s"/>'
)


def parse(segments: Iterable[Segment], trailing_data: bytes, gain_map: bytes) -> tuple[Metadata, list[str]]:
    """Return the metadata, and names for the contents of `trailing_data`, the bytes after EOI but the `gain_map`."""
    payloads, dropped = defaultdict(list), []
    for marker, content, _ in segments:
        signature = next(
            (start for start in _KNOWN_SIGNATURES.get(marker, ()) if content.startswith(start)), None
        )
        if signature is not None:
            payloads[signature].append(content[len(signature) :])
        elif marker == JUMBF and content.startswith(b"JP"):
            dropped.append("content credentials (C2PA)")
        elif marker >= JFIF and content.strip(b"\0"):
            dropped.append("private JPEG segments")
    packet = (payloads[XMP_SIGNATURE] or [b""])[0]
    if payloads[_EXTENSION]:
        try:
            packet = xmp.merge_extended_packet(
                packet, b"".join(part[40:] for part in sorted(payloads[_EXTENSION]))
            )
        except ValueError:
            dropped.append("corrupt metadata")
    icc, is_icc_complete = (
        sorted(payloads[ICC_SIGNATURE]),
        all(part[1:2] == bytes([len(payloads[ICC_SIGNATURE]) % 256]) for part in payloads[ICC_SIGNATURE]),
    )
    iptc, dropped_resources = photoshop.parse(b"".join(payloads[photoshop.SIGNATURE]))
    metadata = Metadata(
        icc=b"".join(part[2:] for part in icc) if is_icc_complete else b"",
        density=_parse_density(payloads[_JFIF][0]) if payloads[_JFIF] else None,
        exif=Exif.parse(b"".join(part[1:] for part in payloads[PREFIX[:-1]])),
        xmp=packet,
        iptc=iptc,
        gain_map=GainMap(gain_map) if gain_map else None,
        comment=b"\n".join(payloads[b""]),
        dropped=(*dropped, *dropped_resources, *["corrupt metadata"] * (not is_icc_complete)),
    )
    return metadata, _describe_trailing_data(payloads[mpf.SIGNATURE], trailing_data, bool(gain_map))


def _parse_density(jfif: bytes) -> Density | None:
    unit, x, y = struct.unpack_from(">2xBHH", jfif.ljust(7, b"\0"))
    return None if (unit, x, y) == (0, 1, 1) else Density.from_header(x, y, unit + 1)


def _describe_trailing_data(indices: list[bytes], trailing_data: bytes, has_gain_map: bool) -> list[str]:
    names = trailer.describe(trailing_data, START + b"\xff")
    entries = mpf.parse(indices[0])[1:] if indices and names else []
    if len(entries) <= has_gain_map:
        return names
    videos = [name for name in names if name == trailer.VIDEO]
    has_other_images = sum(not entry.is_thumbnail for entry in entries) > has_gain_map
    return videos + [trailer.FURTHER_IMAGES] * has_other_images


def restrict_metadata(metadata: Metadata) -> Metadata:
    """Remove metadata that exceeds one segment and cannot be split over several."""
    for exif in (metadata.exif, metadata.exif.remove_tags(Tag.MAKER_NOTE), Exif()):
        if len(exif.to_bytes()) <= _MAX_PAYLOAD:
            break
    packet = metadata.xmp
    spans = (
        list(xml_editing.find_element_spans(packet, "rdf:Description")) if len(packet) > _MAX_PAYLOAD else []
    )
    envelope = packet[: spans[0][0]] + b" ".join(packet[spans[-1][1] :].split()) if spans else packet
    can_split = len(envelope) <= _MAX_PAYLOAD - 200 * bool(spans)
    return replace(
        metadata,
        exif=exif,
        xmp=metadata.xmp if can_split else b"",
        iptc=metadata.iptc if len(metadata.iptc) <= _MAX_PAYLOAD else b"",
        comment=metadata.comment if len(metadata.comment) <= _MAX_PAYLOAD else b"",
    )


def build_segments(page: Page, gain_map: EncodedGainMap | None) -> Iterator[tuple[int, bytes]]:
    metadata, exif = page.metadata, page.metadata.exif
    if page.layout.colour == "cmyk":  # JFIF is for grey and YCbCr only.
        exif = metadata.build_exif_with_density()
    else:
        density = metadata.density or metadata.effective_density or Density(1, 1, 1)
        if not 1 <= min(density[:2]) <= max(density[:2]) <= 0xFFFF:  # Only EXIF can store it.
            density, exif = Density(1, 1, 1), metadata.build_exif_with_density()
        x, y = round(density.x), round(density.y)
        yield JFIF, _JFIF + b"\1\1" + struct.pack(">BHH2x", density.unit - 1, x, y)
    if exif:
        yield APP1, PREFIX + exif.to_bytes()
    packet = gain_map.add_directory(metadata.xmp) if gain_map else metadata.xmp
    yield from ((APP1, part) for part in _split_xmp(packet))
    if gain_map and gain_map.has_iso_metadata:
        yield APP2, ISO_VERSION
    starts = range(0, len(metadata.icc), _MAX_PAYLOAD)
    for number, start in enumerate(starts, 1):
        yield APP2, ICC_SIGNATURE + bytes([number, len(starts)]) + metadata.icc[start : start + _MAX_PAYLOAD]
    if metadata.iptc:
        yield PHOTOSHOP, photoshop.SIGNATURE + photoshop.pack(metadata.iptc)
    if metadata.comment:
        yield COMMENT, metadata.comment


def _split_xmp(packet: bytes) -> Iterator[bytes]:
    """Yield APP1 payloads. Descriptions that do not fit the standard packet move to Extended XMP."""
    if len(packet) <= _MAX_PAYLOAD:
        yield from [XMP_SIGNATURE + packet] if packet else []
        return
    import hashlib

    spans = list(xml_editing.find_element_spans(packet, "rdf:Description"))
    head, tail = packet[: spans[0][0]], packet[spans[-1][1] :]
    tail = b" ".join(tail.split())  # Without the padding.
    capacity, kept, moved = _MAX_PAYLOAD - len(head) - len(tail) - 200, [], []
    for start, end in spans:
        if end - start <= capacity:
            kept.append(packet[start:end])
            capacity -= end - start
        else:
            moved.append(packet[start:end])
    extension = re.sub(rb"<\?xpacket[^<>]*>", b"", b"".join([head, *moved, tail])).strip()
    digest = hashlib.md5(extension, usedforsecurity=False).hexdigest().upper().encode()
    yield b"".join([XMP_SIGNATURE, head, _EXTENSION_POINTER % digest if moved else b"", *kept, tail])
    for start in range(0, len(extension) if moved else 0, _MAX_PAYLOAD):
        yield (
            _EXTENSION
            + digest
            + struct.pack(">II", len(extension), start)
            + extension[start : start + _MAX_PAYLOAD]
        )
