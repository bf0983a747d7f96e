"""ComicInfo.xml, the metadata of a comic archive, which lists each page's size in pixels and in bytes."""

import codecs
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from sparseup.image.metadata import xml_editing

FILE_NAME = "comicinfo.xml"
"""Readers ignore its letter case."""
MAX_BYTES = 16 << 20


class PageInfo(NamedTuple):
    name: str
    source_byte_count: int
    byte_count: int
    width: int
    height: int


def update_page_sizes(xml: bytes, pages: Iterable[PageInfo]) -> bytes:
    """Return `xml` with the ImageWidth, ImageHeight and ImageSize of each Page element set to those of `pages`.

    A Page's Image attribute indexes the pages in natural order of name. Programs differ in how they sort, so an
    ImageSize that is the size of exactly one source page takes precedence.
    """
    ordered = sorted(pages, key=lambda page: _get_natural_sort_key(page.name))
    by_source_size = defaultdict[float | None, list[PageInfo]](list)
    for page in ordered:
        by_source_size[page.source_byte_count].append(page)

    def update_element(element: bytes) -> bytes:
        matches = by_source_size[xml_editing.get_number(element, "ImageSize")]
        if len(matches) != 1:
            index = xml_editing.get_number(element, "Image")
            if index is None or not 0 <= index < len(ordered):
                return element
            matches = [ordered[int(index)]]
        (page,) = matches
        for name, value in (
            ("ImageWidth", page.width),
            ("ImageHeight", page.height),
            ("ImageSize", page.byte_count),
        ):
            element = xml_editing.assign(element, name, value)
        return element

    for byte_order_mark, encoding in ((codecs.BOM_UTF16_LE, "utf-16-le"), (codecs.BOM_UTF16_BE, "utf-16-be")):
        if xml.startswith(byte_order_mark):
            utf8 = xml.decode(encoding, "replace").encode()
            return xml_editing.edit_elements(utf8, "Page", update_element).decode().encode(encoding)
    return xml_editing.edit_elements(xml, "Page", update_element)


def _get_natural_sort_key(name: str) -> list[str | tuple[int, str]]:
    """Order runs of digits by their value, so that 2.jpg precedes 10.jpg."""
    parts = re.split(r"0*([0-9]+)", name.casefold())
    return [(len(part), part) if index % 2 else part for index, part in enumerate(parts)]
