"""Georeferencing sidecars (world files, .prj, .aux.xml, RPC): find a source's, and name a result's.

The functions take the means to look up and read a file as arguments, so they serve directories and archives alike.
"""

import functools
import io
import os
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sparseup.image.metadata import xml_editing
from sparseup.image.metadata.container import Metadata
from sparseup.image.metadata.georeference import Sidecar, SidecarType
from sparseup.image.types import ImageData, Page, map_frames, map_unique_pages

DROPPED_NOTICE = "Dropped: sidecar files, which cannot be written to a stream."
MAX_BYTES = 64 << 20

_AUXILIARY_SUFFIX = ".aux.xml"


class SidecarFile(NamedTuple):
    sidecar_type: SidecarType | None
    """None for a format that cannot be rescaled."""
    suffix: str
    """What follows the image's stem."""
    path: str


class ImageBuffer(io.BytesIO):
    """An image file in memory, with its name for messages and what `read_sidecars` returned for it."""

    def __init__(self, content: bytes, name: str, sidecars: list[Sidecar | None]) -> None:
        super().__init__(content)
        self.name, self.sidecars = name, sidecars


def locate_file(path: str) -> str | None:
    """Return `path` if it is a regular file. For a missing file, `os.access` is the faster test."""
    return path if os.access(path, os.F_OK) and os.path.isfile(path) else None


def find_sidecars(path: str, locate: Callable[[str], str | None] = locate_file) -> list[SidecarFile]:
    """Return the sidecars of the image `path`. `locate` maps a candidate to the path of that file, or to None."""
    stem, extension = os.path.splitext(path)

    def find_first(sidecar_type: SidecarType | None, *suffixes: str) -> list[SidecarFile]:
        for suffix in _list_spellings(suffixes):
            if located := locate(stem + suffix):
                return [SidecarFile(sidecar_type, located[-len(suffix) :], located)]
        return []

    lower = extension.lower()
    world_suffixes = [_get_world_file_suffix(lower), *([lower + "w"] if lower else []), ".wld"]
    matches = find_first(
        "world", *(map(str.upper, world_suffixes) if extension.isupper() else world_suffixes)
    )
    matches += find_first("auxiliary", extension + _AUXILIARY_SUFFIX)
    if matches or lower in (".tif", ".tiff", ".jp2"):
        matches += find_first("projection", ".prj") + find_first("rpc", ".RPB", "_RPC.TXT")
        matches += find_first(None, ".tab", extension + ".msk")
    return matches


@functools.lru_cache(maxsize=256)
def _list_spellings(suffixes: tuple[str, ...]) -> tuple[str, ...]:
    """Return `suffixes` as given, then in other letter cases. Probing these is cheaper than listing a directory."""
    spellings = (spell(suffix) for spell in (str, str.upper, str.lower, str.title) for suffix in suffixes)
    return tuple(dict.fromkeys(spellings))


def find_paths(path: str | os.PathLike[str], locate: Callable[[str], str | None] = locate_file) -> list[str]:
    return [file.path for file in find_sidecars(os.fspath(path), locate)]


def _read_file(path: str) -> bytes | None:
    if os.path.getsize(path) >= MAX_BYTES:
        return None
    with open(path, "rb") as stream:
        return stream.read()


def read_sidecars(
    files: list[SidecarFile], read: Callable[[str], bytes | None] = _read_file
) -> list[Sidecar | None]:
    """Return each of `files`, or None if it must be dropped. `read` returns None for `MAX_BYTES` or more."""
    sidecars: list[Sidecar | None] = []
    for sidecar_type, suffix, path in files:
        if sidecar_type and (content := read(path)) is not None:
            is_format_specific = sidecar_type == "world" and suffix.lower() != ".wld"
            sidecars.append(Sidecar(sidecar_type, "" if is_format_specific else suffix, content))
        else:
            sidecars.append(None)
    return sidecars


def attach_sidecars(image: ImageData[np.ndarray], sidecars: list[Sidecar | None]) -> ImageData[np.ndarray]:
    """Return `image` with the result of `read_sidecars` in its metadata."""
    if not sidecars:
        return image
    readable, nodata_value = tuple(filter(None, sidecars)), None
    for sidecar in readable:
        if sidecar.sidecar_type == "auxiliary":
            nodata_value = xml_editing.get_number(sidecar.content, "NoDataValue")

    first = image.pages[0]
    if len(set(first.key)) == 1:  # GDAL stores a nodata value as PNG's transparent colour.
        page, nodata_value = replace(first, layout=replace(first.layout, extras=()), key=()), first.key[0]
        image = replace(image, pages=[page], frames=map_frames(image, [lambda pixels: pixels[..., :-1]]))

    def attach_to_page(page: Page) -> Page:
        dropped = page.metadata.dropped + ("sidecar file",) * (None in sidecars)
        metadata = replace(page.metadata, sidecars=readable, dropped=dropped)
        layout = page.layout.replace_nodata_value(nodata_value)
        return replace(page, layout=layout, metadata=metadata, from_instrument=True)

    return replace(image, pages=map_unique_pages(attach_to_page, image.pages))


def build_output_files(target: str, metadata: Metadata) -> dict[str, bytes]:
    """Return the path and content of each sidecar of the result `target`."""
    stem, extension = os.path.splitext(target)
    files = {}
    for sidecar_type, suffix, content in metadata.sidecars:
        if sidecar_type == "auxiliary":
            suffix = extension + _AUXILIARY_SUFFIX
        files[stem + (suffix or _get_world_file_suffix(extension.lower()))] = content
    return files


def _get_world_file_suffix(extension: str) -> str:
    return extension[:2] + extension[-1] + "w" if extension else ".wld"
