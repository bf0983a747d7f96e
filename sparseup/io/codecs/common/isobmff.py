"""ISOBMFF, the container of AVIF and HEIC: the boxes that their libraries do not expose.

JPEG XL and JP2 use the same box structure.
"""

import re
import struct
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from sparseup.image.metadata.container import Cicp, HdrLuminance, Metadata
from sparseup.io.codec import CorruptFileError
from sparseup.io.stream_reader import StreamReader

_FULL_BOX_HEADER_SIZES = {b"meta": 4, b"iref": 4}
_BOX_TYPE = re.compile(rb"[ -~]{4}")
_GROUP_NAMES = {b"ster": "the stereo pairing of its images (spatial photo)"}
UNSPECIFIED = 2
_PRIMARIES, _TRANSFERS = {1, *range(4, 13), 22}, {1, *range(4, 19)}
"""The code points that ITU-T H.273 defines."""
_INFINITE_DURATION = 2**64 - 1


class Box(NamedTuple):
    name: bytes
    content: memoryview


def iter_boxes(content: memoryview) -> Iterator[Box]:
    while len(content) >= 8:
        size, name = struct.unpack_from(">I4s", content)
        start = 16 if size == 1 else 8
        size = int.from_bytes(content[8:16]) if size == 1 else size or len(content)
        if size < start:
            return
        yield Box(name, content[start + _FULL_BOX_HEADER_SIZES.get(name, 0) : size])
        content = content[size:]


def find(content: memoryview, *path: bytes) -> Iterator[memoryview]:
    """Yield the payload of each box at `path`, as a view that is writable if `content` is."""
    for name, payload in iter_boxes(content):
        if name == path[0]:
            yield from find(payload, *path[1:]) if path[1:] else [payload]


def find_first(content: memoryview, *path: bytes) -> memoryview:
    """Return the payload of the first box at `path`, or an empty view."""
    return next(find(content, *path), memoryview(b""))


def find_end(
    reader: StreamReader, find_codestream_end: Callable[[StreamReader, int], int] | None = None
) -> int | None:
    """Return the end of the last top-level box before the next file.

    A box of size 0 has no declared end. If it is a codestream, `find_codestream_end(reader, start)` finds that.
    """
    position, has_brands = 0, False
    while _BOX_TYPE.fullmatch(name := reader.peek(4, position + 4)):
        if has_brands and name in (b"ftyp", b"jP  ", b"JXL "):
            break
        size, has_brands = int.from_bytes(reader.peek(4, position)), has_brands or name == b"ftyp"
        if size == 0 and find_codestream_end and name in (b"jp2c", b"jxlc"):
            return find_codestream_end(reader, position + 8)
        size = int.from_bytes(reader.peek(8, position + 8)) if size == 1 else size
        if size < 8:
            return None
        position += size
    return position


def pack_box(name: bytes, *parts: bytes | memoryview) -> bytes:
    content = bytes(_FULL_BOX_HEADER_SIZES.get(name, 0)) + b"".join(parts)
    return pack_box_header(name, len(content)) + content


def pack_box_header(name: bytes, payload_size: int) -> bytes:
    if payload_size + 8 < 2**32:
        return struct.pack(">I4s", payload_size + 8, name)
    return struct.pack(">I4sQ", 1, name, payload_size + 16)


class _Cursor:
    def __init__(self, content: memoryview) -> None:
        self.remaining = content

    def read_uint(self, size: int) -> int:
        if size > len(self.remaining):
            raise CorruptFileError("unexpected end of a box")
        value, self.remaining = int.from_bytes(self.remaining[:size]), self.remaining[size:]
        return value


class Items:
    """The image items in a file's `meta` box, and their properties."""

    def __init__(self, file: memoryview) -> None:
        self._file = file
        self._meta = find_first(file, b"meta")
        self.primary = int.from_bytes(find_first(self._meta, b"pitm")[4:])

    def get_coded_items(self) -> list[int]:
        """Return the IDs of the items with the primary image's coded data: its tiles, or itself."""
        id_size = 2 if self.primary < 0x10000 else 4
        for content in find(self._meta, b"iref", b"dimg"):
            cursor = _Cursor(content)
            if cursor.read_uint(id_size) == self.primary:
                return [cursor.read_uint(id_size) for _ in range(cursor.read_uint(2))]
        return [self.primary]

    def parse_associations(self) -> dict[int, list[int]]:
        """Return each item's 1-based property indices. Bit 15 marks an essential property."""
        content = find_first(self._meta, b"iprp", b"ipma")
        if not content:
            return {}
        cursor = _Cursor(content)
        version, is_16_bit = cursor.read_uint(1), cursor.read_uint(3) & 1
        result = {}
        for _ in range(cursor.read_uint(4)):
            item = cursor.read_uint(4 if version else 2)
            indices = [cursor.read_uint(1 + is_16_bit) for _ in range(cursor.read_uint(1))]
            result[item] = indices if is_16_bit else [(index & 128) << 8 | index & 127 for index in indices]
        return result

    def get_properties(self, item: int, name: bytes) -> list[memoryview]:
        indices = {index & 0x7FFF for index in self.parse_associations().get(item, ())}
        boxes = enumerate(iter_boxes(find_first(self._meta, b"iprp", b"ipco")), 1)
        return [child.content for index, child in boxes if index in indices and child.name == name]

    def parse_extents(self) -> dict[int, list[tuple[int, int]]]:
        """Return the (offset, length) extents of each item that is stored by file offset."""
        cursor = _Cursor(find_first(self._meta, b"iloc"))
        version = cursor.read_uint(4) >> 24
        (offset_size, length_size), (base_size, index_size) = (
            divmod(cursor.read_uint(1), 16) for _ in range(2)
        )
        result = {}
        for _ in range(cursor.read_uint(4 if version > 1 else 2)):
            item = cursor.read_uint(4 if version > 1 else 2)
            method = cursor.read_uint(2 if version else 0)
            cursor.read_uint(2)
            base, parts = cursor.read_uint(base_size), []
            for _ in range(min(cursor.read_uint(2), len(cursor.remaining) + 1)):
                cursor.read_uint(index_size if version else 0)
                parts.append((base + cursor.read_uint(offset_size), cursor.read_uint(length_size)))
            if method == 0:
                result[item] = parts
        return result

    def get_data(self, item: int) -> memoryview:
        """Return the first extent of `item`, which contains its bitstream headers."""
        start, length = self.parse_extents()[item][0]
        return self._file[start : start + length if length else None]

    def read_cicp(self) -> Cicp | None:
        for content in self.get_properties(self.primary, b"colr"):
            if content[:4] == b"nclx":
                return normalise_cicp(*struct.unpack_from(">HH", content, 4))
        return None

    def read_luminance(self) -> HdrLuminance:
        content, display = (
            next(iter(self.get_properties(self.primary, name)), None) for name in (b"clli", b"mdcv")
        )
        green_first = struct.unpack(">8H2I", display) if display else ()
        return HdrLuminance(
            tuple(10_000 * value for value in struct.unpack(">2H", content)) if content else (),
            green_first[4:6] + green_first[:4] + green_first[6:],
        )

    def read_crop(self, height: int, width: int) -> tuple[int, int, int, int] | None:
        """Return the clean aperture as (top, left, height, width), if it lies within `height` x `width`."""
        for content in self.get_properties(self.primary, b"clap"):
            terms = struct.unpack(">4IiIiI", content)
            if all(terms[1::2]):
                crop_width, crop_height, x, y = (
                    numerator / denominator
                    for numerator, denominator in zip(terms[::2], terms[1::2], strict=True)
                )
                top, left = int(y + (height - crop_height) / 2), int(x + (width - crop_width) / 2)
                if (
                    0 <= top <= height - int(crop_height) < height
                    and 0 <= left <= width - int(crop_width) < width
                ):
                    return top, left, int(crop_height), int(crop_width)
        return None

    def name_unsupported(self) -> list[str]:
        """Name the items and boxes that are not images, alpha, thumbnails, EXIF or XMP."""
        names = []
        for content in find(self._meta, b"iprp", b"ipco", b"auxC"):
            urn = bytes(content[4:]).partition(b"\0")[0]
            if not urn.endswith((b":alpha", b"auxid:1")):
                depth = urn.endswith((b":depth", b"auxid:2"))
                names.append(
                    "gain map" if b"gainmap" in urn else "depth map" if depth else "auxiliary images"
                )
        if any(content[:4] != content[4:] for content in self.get_properties(self.primary, b"pasp")):
            names.append("the shape of its pixels, which are not square")
        for _, entry in self._iter_item_infos():
            if entry[8:12] == b"tmap":
                names.append("gain map")
            elif entry[8:12] == b"uri " or (entry[8:12] == b"mime" and b"xml" not in bytes(entry)):
                names.append("private items")
        for name, _ in iter_boxes(find_first(self._meta, b"grpl")):
            if name != b"altr":  # Alternatives, such as a gain map, are named above.
                names.append(_GROUP_NAMES.get(name, "the grouping of its images"))
        top_level_names = {b"uuid": "content credentials or private boxes", b"mpvd": "motion video"}
        return names + [
            top_level_names[name] for name, _ in iter_boxes(self._file) if name in top_level_names
        ]

    def count_images(self) -> int:
        """Count the images that are not a tile, thumbnail or auxiliary image of another."""
        dependent_items = set()
        for name, content in iter_boxes(find_first(self._meta, b"iref")):
            source, _, *targets = struct.unpack(f">{len(content) // 2}H", content)
            dependent_items |= {*targets} - {self.primary} if name == b"dimg" else {source} - {self.primary}
        coded = (entry for _, entry in self._iter_item_infos() if entry[8:12] in (b"av01", b"hvc1", b"grid"))
        return len({int.from_bytes(entry[4:6]) for entry in coded} - dependent_items)

    def _iter_item_infos(self) -> Iterator[Box]:
        table = find_first(self._meta, b"iinf")
        return iter_boxes(table[8 if table and table[0] else 6 :])

    def add_metadata(self, metadata: Metadata) -> bytes:
        """Return the file with `metadata` added. It must be a still image from libavif without metadata."""
        exif, xmp = metadata.build_exif_with_density().to_bytes(), metadata.xmp
        associations, extents = self.parse_associations(), self.parse_extents()
        payloads = {
            item: b"".join(self._file[start : start + length] for start, length in item_extents)
            for item, item_extents in extents.items()
        }
        properties = [find_first(self._meta, b"iprp", b"ipco").tobytes()]
        for added in _pack_colour_boxes(metadata):
            properties.append(added)
            associations[self.primary].append(sum(1 for _ in iter_boxes(memoryview(b"".join(properties)))))
        entries, references = (
            [find_first(self._meta, b"iinf")[6:].tobytes()],
            [find_first(self._meta, b"iref").tobytes()],
        )
        for item_type, payload in (
            (b"Exif\0", exif and bytes(4) + exif),
            (b"mime\0application/rdf+xml\0", xmp),
        ):
            if payload:
                item = max(payloads) + 1
                payloads = {item: payload, **payloads}
                entries.append(pack_box(b"infe", struct.pack(">B3xHH", 2, item, 0), item_type))
                references.append(pack_box(b"cdsc", struct.pack(">3H", item, 1, self.primary)))
        links = [struct.pack(f">HB{len(n)}H", item, len(n), *n) for item, n in associations.items()]

        def pack_header(start: int) -> bytes:
            locations = []
            for item, payload in payloads.items():
                locations.append(struct.pack(">3H2I", item, 0, 1, start, len(payload)))
                start += len(payload)
            return pack_box(b"ftyp", find_first(self._file, b"ftyp")) + pack_box(
                b"meta",
                *(pack_box(name, find_first(self._meta, name)) for name in (b"hdlr", b"pitm")),
                pack_box(b"iloc", struct.pack(">4xBxH", 0x44, len(locations)), *sorted(locations)),
                pack_box(b"iinf", struct.pack(">4xH", len(payloads)), *entries),
                pack_box(b"iref", *references) if any(references) else b"",
                pack_box(
                    b"iprp",
                    pack_box(b"ipco", *properties),
                    pack_box(b"ipma", struct.pack(">2I", 1, len(links)), *links),
                ),
            )

        return pack_header(len(pack_header(0)) + 8) + pack_box(b"mdat", *payloads.values())


def to_light_levels(brightness: HdrLuminance) -> tuple[list[int], tuple[int, ...]]:
    """Return the fields of the clli box (integer cd/m²) and of the mdcv box (green primary first)."""
    content, display = brightness
    return [min(round(value / 10_000), 0xFFFF) for value in content], display[2:6] + display[:2] + display[6:]


def _pack_colour_boxes(metadata: Metadata) -> Iterator[bytes]:
    content, display = to_light_levels(metadata.hdr_luminance)
    if metadata.icc:
        yield pack_box(b"colr", b"prof", metadata.icc)
    if content:
        yield pack_box(b"clli", struct.pack(">2H", *content))
    if display:
        yield pack_box(b"mdcv", struct.pack(">8H2I", *display))


def select_colour_space(metadata: Metadata) -> Metadata:
    """Keep either the ICC profile or CICP, as HEIF requires. CICP is kept for HDR, which ICC cannot declare."""
    if not (metadata.icc and metadata.cicp):
        return metadata
    return replace(metadata, icc=b"") if metadata.cicp.is_hdr else replace(metadata, cicp=None)


def normalise_cicp(primaries: int, transfer: int) -> Cicp | None:
    """Return the declared code points, or None for sRGB. Unspecified and reserved values mean sRGB."""
    cicp = Cicp(primaries if primaries in _PRIMARIES else 1, transfer if transfer in _TRANSFERS else 13)
    return None if cicp == (1, 13) else cicp


def set_cicp(file: memoryview, cicp: Cicp) -> None:
    """Overwrite the primaries and transfer function in a `file` from libavif."""
    contents = list(find(file, b"meta", b"iprp", b"ipco", b"colr"))
    for descriptions in find(file, b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd"):
        contents += find(find_first(descriptions[8:], b"av01")[78:], b"colr")
    for content in contents:
        if content[:4] == b"nclx":
            content[4:8] = struct.pack(">HH", *cicp)


def read_loop_count(file: memoryview) -> int:
    """Return the loop count, 0 for infinite: the track's duration divided by that of its repeated edit."""
    track = find_first(file, b"moov", b"trak")
    header, edits = find_first(track, b"tkhd"), find_first(track, b"edts", b"elst")
    if not edits:
        return 0
    if not edits[3] & 1:
        return 1
    duration = header[28:36] if header[0] else header[20:24]
    edit_duration = int.from_bytes(edits[8:16] if edits[0] else edits[8:12])
    return (
        0
        if set(duration) == {0xFF} or not edit_duration
        else min(-(-int.from_bytes(duration) // edit_duration), 2**31 - 1)
    )


def set_loop_count(file: memoryview, count: int) -> None:
    """Set the loop count of a sequence from libavif, which has 64-bit durations and loops infinitely."""
    for track in find(file, b"moov", b"trak"):
        edits = find_first(track, b"edts", b"elst")
        duration = (int.from_bytes(edits[8:16]) * count or _INFINITE_DURATION).to_bytes(8)
        edits[3] = count != 1
        find_first(track, b"tkhd")[28:36] = find_first(file, b"moov", b"mvhd")[24:32] = duration
