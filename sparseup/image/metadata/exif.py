"""EXIF parsing, correction after geometric transforms, and serialisation."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from sparseup.image.metadata import ifd, tags
from sparseup.image.metadata.ifd import Dialect, Directory, Field
from sparseup.image.metadata.tags import Tag
from sparseup.image.metadata.transform import Transform

PREFIX = b"Exif\0\0"
DENSITY = (Tag.X_RESOLUTION, Tag.Y_RESOLUTION, Tag.RESOLUTION_UNIT)

_EXCLUDED_TAGS = tags.STORAGE | tags.parse_tag_names(
    "XMP PHOTOSHOP ICC RELATED_IMAGE_WIDTH RELATED_IMAGE_LENGTH"
)
"""Storage tags, tags that duplicate other `Metadata` fields, and tags that describe a preview."""
_TRANSPOSED_TAGS: dict[int, int] = {
    Tag.X_RESOLUTION: Tag.Y_RESOLUTION,
    Tag.FOCAL_PLANE_X_RESOLUTION: Tag.FOCAL_PLANE_Y_RESOLUTION,
}
_TRANSPOSED_TAGS |= {second: first for first, second in _TRANSPOSED_TAGS.items()}
_RELOCATABLE_MAKER_NOTE_PREFIXES = (
    b"Nikon\0\2",
    b"Apple iOS",
    b"FUJIFILM",
    b"OLYMPUS\0",
    b"OM SYSTEM",
    b"PENTAX \0",
    b"HDRP",
)
"""Prefixes of the maker notes whose internal offsets are relative to the start of the note."""


class Density(NamedTuple):
    """Pixels per unit of length. `unit` is TIFF's ResolutionUnit: 1 for none, 2 for inches, 3 for centimetres."""

    x: float
    y: float
    unit: int = 2

    @classmethod
    def from_header(cls, x: float, y: float, unit: float) -> "Density | None":
        return cls(x, y, int(unit)) if 0 < x < 2**32 and 0 < y < 2**32 and unit in (1, 2, 3) else None

    @classmethod
    def from_metres(cls, x: int, y: int) -> "Density | None":
        """Convert pixels per metre to DPI, rounding to an integer that is within one pixel per metre."""
        x_dpi, y_dpi = (
            round(dots) if abs(dots - round(dots)) < 0.0254 else dots for dots in (x * 0.0254, y * 0.0254)
        )
        return cls.from_header(x_dpi, y_dpi, 2)

    @property
    def is_informative(self) -> bool:
        """Whether it has a physical unit or a non-square pixel aspect ratio."""
        return self.unit != 1 or self.x != self.y

    def to_pixels_per_metre(self) -> tuple[int, int]:
        factor = {1: 1, 2: 1 / 0.0254, 3: 100}[self.unit]
        x, y = (min(max(1, round(value * factor)), 2**31 - 1) for value in (self.x, self.y))
        return x, y

    def to_fields(self) -> dict[int, Field]:
        unit = Field(ifd.SHORT, (self.unit,))
        return dict(
            zip(DENSITY, (ifd.encode_rational(self.x), ifd.encode_rational(self.y), unit), strict=True)
        )


@dataclass(frozen=True)
class Exif:
    """IFD0 and its sub-IFDs. The thumbnail IFD is never read, and so never copied."""

    fields: Directory = field(default_factory=dict)
    order: str = "<"

    @classmethod
    def parse(cls, data: bytes | None) -> Self:
        fields, order = ifd.parse((data or b"").removeprefix(PREFIX).removeprefix(PREFIX))
        return cls(fields, order).remove_tags(*_EXCLUDED_TAGS) if fields else cls()

    def __bool__(self) -> bool:
        return bool(self.fields)

    @property
    def orientation(self) -> int:
        value = ifd.get_number(self.fields, Tag.ORIENTATION, 1)
        return int(value) if value in range(1, 9) else 1

    @property
    def density(self) -> Density | None:
        x, y = (ifd.get_number(self.fields, tag) for tag in DENSITY[:2])
        return Density.from_header(x, y, ifd.get_number(self.fields, Tag.RESOLUTION_UNIT, 2))

    @property
    def description(self) -> bytes:
        return ifd.get_bytes(self.fields, Tag.DESCRIPTION)

    @property
    def unrelocatable_maker_note(self) -> Field | None:
        """The maker note, if it may contain offsets relative to the EXIF block, and so must keep its offset."""
        exif_ifd = self.fields[Tag.EXIF].values if Tag.EXIF in self.fields else {}
        text = ifd.get_bytes(exif_ifd, Tag.MAKER_NOTE)
        note = (
            exif_ifd[Tag.MAKER_NOTE]
            if text and not text.startswith(_RELOCATABLE_MAKER_NOTE_PREFIXES)
            else None
        )
        return note if note and note.offset else None

    def list_dropped_items(self) -> list[str]:
        """List what `apply_transform` drops: a maker note whose offset is too high to preserve."""
        note = self.unrelocatable_maker_note
        return ["maker note"] if note and not 8 <= (note.offset or 0) < 0x10000 else []

    def replace_fields(self, fields: Directory) -> Self:
        return replace(self, fields={**self.fields, **fields})

    def remove_tags(self, *excluded_tags: int) -> Self:
        return replace(self, fields=_remove_tags(self.fields, set(excluded_tags)))

    def replace_density(self, density: Density | None) -> Self:
        return self.replace_fields(density.to_fields()) if density else self

    def replace_description(self, text: bytes) -> Self:
        return self.replace_fields({Tag.DESCRIPTION: Field(ifd.ASCII, text)})

    def replace_orientation(self, orientation: int) -> Self:
        """Set the Orientation tag, for formats in which the container's own orientation is authoritative."""
        if orientation == self.orientation:
            return self
        return self.replace_fields({Tag.ORIENTATION: Field(ifd.SHORT, (orientation,))})

    def reset_orientation(self) -> Self:
        return self.replace_orientation(1)

    def apply_transform(self, transform: Transform) -> Self:
        """Correct all tags for `transform`, except the orientation and the density, which `dpi` controls."""
        x, y, (height, width) = transform.x, transform.y, transform.new_size
        sizes: dict[int, int] = {Tag.IMAGE_WIDTH: width, Tag.IMAGE_LENGTH: height}
        sizes |= {Tag.PIXEL_X_DIMENSION: width, Tag.PIXEL_Y_DIMENSION: height}
        axes = {int(Tag.FOCAL_PLANE_X_RESOLUTION): x, Tag.FOCAL_PLANE_Y_RESOLUTION: y}

        def correct_field(tag: int, entry: Field) -> Field:
            if tag in sizes:
                return Field(ifd.LONG, (sizes[tag],))
            if tag in axes and 0 < entry.get_number() < 2**32:
                return ifd.encode_rational(entry.get_number() * axes[tag].stretch)
            if tag in (Tag.SUBJECT_AREA, Tag.SUBJECT_LOCATION) and entry.field_type == ifd.SHORT:
                return Field(ifd.SHORT, _transform_subject_area(entry.values, transform))
            if tag == Tag.EXIF and isinstance(entry.values, dict):
                return Field(ifd.LONG, correct_directory(entry.values))
            return entry

        def correct_directory(fields: Directory) -> Directory:
            swaps = _TRANSPOSED_TAGS if transform.transposed else {}
            return {swaps.get(tag, tag): correct_field(tag, entry) for tag, entry in fields.items()}

        return replace(
            self,
            fields=correct_directory(
                (self.remove_tags(Tag.MAKER_NOTE) if self.list_dropped_items() else self).fields
            ),
        )

    def to_bytes(self) -> bytes:
        """Serialise without `PREFIX`. The result is empty if there are no fields."""
        if not self:
            return b""
        dialect, note = (
            Dialect(self.order),
            None if self.list_dropped_items() else self.unrelocatable_maker_note,
        )
        start = bytes((note.offset or 8) - 8) + note.values if note else b""
        start += bytes(len(start) % 2)
        main = dialect.pack(self.fields, 8 + len(start), note.values if note else None)
        return dialect.pack_header(8 + len(start)) + start + main


def _transform_subject_area(values: tuple[int, ...], transform: Transform) -> tuple[int, ...]:
    """Transform a SubjectArea: a point, optionally followed by a diameter, or by a width and a height."""
    if len(values) not in (2, 3, 4):
        return values
    x, y = transform.x, transform.y
    size = [value * axis.stretch for value, axis in zip(values[2:], (x, y), strict=False)]
    mapped = (
        *transform.order_axes(x.map_position(values[0]), y.map_position(values[1])),
        *size[:: -1 if transform.transposed else 1],
    )
    return tuple(min(max(round(value), 0), 0xFFFF) for value in mapped)


def _remove_tags(fields: Directory, excluded_tags: set[int]) -> dict[int, Field]:
    return {
        tag: Field(entry.field_type, _remove_tags(entry.values, excluded_tags))
        if isinstance(entry.values, dict)
        else entry
        for tag, entry in fields.items()
        if tag not in excluded_tags
    }
