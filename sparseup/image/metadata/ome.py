"""OME-XML, which describes the pages of a microscopy TIFF and the files that contain them."""

import re
from collections.abc import Sequence

from sparseup.errors import OutputError
from sparseup.image.metadata import xml_editing
from sparseup.image.metadata.transform import Transform

_PREFIX = r"(?:\w+:)?"
_REGIONS, _UUID = _PREFIX + "ROI(?:Ref)?", _PREFIX + "UUID"
_NON_XML_CHARACTERS = re.compile("[\\0-\x1f\ud800-\udfff\ufffe\uffff]")
"""Those that an XML attribute cannot contain literally. Surrogates stand for bytes that are not UTF-8."""
_EXTENSION = re.compile(r"(\.ome)?\.\w+$|$", re.IGNORECASE)


def is_ome_description(text: bytes) -> bool:
    return b"OME" in text and xml_editing.has_name(text, _PREFIX + "OME")


def _is_binary_only(text: bytes) -> bool:
    """Return whether `text` only references a companion file, which would still refer to the input."""
    return xml_editing.has_name(text, _PREFIX + "BinaryOnly")


def list_dropped_items(text: bytes) -> list[str]:
    if _is_binary_only(text):
        return ["link to its OME companion file"]
    return ["regions of interest"] * xml_editing.has_name(text, _REGIONS)


def apply_transform(text: bytes, transforms: Sequence[Transform]) -> bytes:
    """Apply to each series the transform that matches its size, or else `transforms[0]`."""
    if _is_binary_only(text):
        return b"\0"
    by_size: dict[tuple[float | None, ...], Transform] = {item.old_size: item for item in transforms}

    def transform_series(element: bytes) -> bytes:
        head, closing, rest = element.partition(b">")
        transform = by_size.get(
            (xml_editing.get_number(head, "SizeY"), xml_editing.get_number(head, "SizeX")), transforms[0]
        )
        for name, axis in (("X", transform.x), ("Y", transform.y)):
            head = xml_editing.multiply(
                head, "Size" + name, axis.new_length / axis.old_length, as_integer=True
            )
            head = xml_editing.multiply(head, "PhysicalSize" + name, 1 / axis.stretch)
        return xml_editing.assign(head, "BigEndian", "false") + closing + rest

    return xml_editing.edit_elements(xml_editing.remove(text, _REGIONS), _PREFIX + "Pixels", transform_series)


def rename_file_references(text: bytes, name: str | None, factor: float) -> bytes:
    """Rewrite the file names and UUIDs for an output called `name`, or for a stream if `name` is None.

    The other files of a multi-file set are assumed to be renamed with the same suffix. New UUIDs are derived from
    the old ones and `factor`, so that the outputs of a set agree and differ from the inputs.
    """
    import html
    import uuid

    def parse_uuid_element(element: bytes) -> tuple[str, bytes]:
        quoted = re.search(rb"""FileName\s*=\s*("[^"]*"|'[^']*')""", element)
        file = html.unescape(quoted[1][1:-1].decode(errors="replace")) if quoted else ""
        return file, element.partition(b">")[2].partition(b"<")[0].strip()

    def derive_uuid(old_uuid: bytes) -> bytes:
        return uuid.uuid5(uuid.NAMESPACE_URL, f"{old_uuid!r} {factor:.9g}").urn.encode()

    files = dict(
        parse_uuid_element(text[start:end]) for start, end in xml_editing.find_element_spans(text, _UUID)
    )
    own_uuid = xml_editing.get_value(text, "UUID")
    old_name = next(
        (file for file, identifier in files.items() if identifier == own_uuid), next(iter(files), "")
    )
    if name and _NON_XML_CHARACTERS.search(name):
        if len(files) > 1:
            raise OutputError(
                f"is one of a set of OME-TIFF files, whose XML cannot refer to the name {name!r}."
            )
        name = None
    old_stem, new_stem = (_EXTENSION.sub("", item, count=1) for item in (old_name, name or ""))
    if len(files) > 1 and not (name and new_stem.startswith(old_stem)):
        raise OutputError(
            f"is one of a set of OME-TIFF files, so its result's name must start with {old_stem}."
        )

    def rewrite_link(element: bytes) -> bytes:
        file, identifier = parse_uuid_element(element)
        if name is None:
            return b""  # Planes without a link are in the same file.
        file = (
            name
            if file == old_name
            else _EXTENSION.sub(lambda end: new_stem[len(old_stem) :] + end[0], file, count=1)
        )
        tag = re.split(rb"[\s/>]", element[1:], maxsplit=1)[0]
        escaped = html.escape(file).encode(errors="replace")
        return b'<%s FileName="%s">%s</%s>' % (tag, escaped, derive_uuid(identifier), tag)

    text = re.sub(rb"""(\sUUID\s*=\s*["'])([^"'<]*)""", lambda match: match[1] + derive_uuid(match[2]), text)
    return xml_editing.edit_elements(text, _UUID, rewrite_link)
