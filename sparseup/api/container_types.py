"""Inputs that contain several images, and validation of the names of their results."""

import os
from collections.abc import Collection, Iterable
from typing import NamedTuple

from sparseup.api.targets import STREAM_NAME
from sparseup.errors import OptionError
from sparseup.io import formats
from sparseup.io.video import containers


class ContainerType(NamedTuple):
    description: str
    extensions: tuple[str, ...]
    input_only_extensions: tuple[str, ...] = ()
    """The default name of such a file's result has the first of `extensions`."""

    def matches_path(self, path: str) -> bool:
        return path.lower().endswith(self.extensions + self.input_only_extensions)

    def check_extension(self, target: str) -> None:
        """Raise OptionError if `target` has the extension of another file type."""
        if target != STREAM_NAME and os.path.splitext(target)[1].lower() not in ("", *self.extensions):
            extensions = " or ".join(", ".join(self.extensions).rsplit(", ", 1))
            raise OptionError(f"{target}: must end in {extensions}, since the input is {self.description}.")

    def get_output_name(self, name: str) -> str:
        """Return `name` with an extension that can be written."""
        stem, extension = os.path.splitext(name)
        return stem + self.extensions[0] if extension.lower() in self.input_only_extensions else name


COMIC_ARCHIVE = ContainerType("a comic archive", (".cbz", ".zip"))
VIDEO = ContainerType("YUV4MPEG2 video", (".y4m",))
VIDEO_FILE = ContainerType("a video", tuple(containers.MUXERS), containers.TRANSPORT_STREAM_EXTENSIONS)
PDF = ContainerType("a PDF", (".pdf",))


def get_container_type(path: str) -> ContainerType | None:
    return next((each for each in (COMIC_ARCHIVE, VIDEO, VIDEO_FILE, PDF) if each.matches_path(path)), None)


def select_extra_type(source: str, target: str) -> ContainerType | None:
    """Return `VIDEO_FILE` or `PDF` if the file `source` is processed as one. A GIF is a video if `target` is."""
    is_gif_to_video = source.lower().endswith(".gif") and VIDEO_FILE.matches_path(target)
    container = VIDEO_FILE if is_gif_to_video else get_container_type(source)
    return container if container in (VIDEO_FILE, PDF) else None


def list_searched_extensions(include: Collection[str]) -> tuple[str, ...]:
    """Return the extensions besides those of images that are inputs in a directory. A .zip may be anything."""
    video = (*VIDEO.extensions, *VIDEO_FILE.extensions, *VIDEO_FILE.input_only_extensions)
    return (".cbz", *(video if "video" in include else ()), *(PDF.extensions if "pdf" in include else ()))


def describe_not_included(paths: Iterable[str]) -> str:
    """Return a sentence about the videos and PDFs among the ignored `paths`, or ""."""
    names = {VIDEO: "video", VIDEO_FILE: "video", PDF: "pdf"}
    types = {names[each] for each in map(get_container_type, paths) if each in names}
    return (
        f" Videos and PDFs in a directory need --include {','.join(sorted(types, reverse=True))}."
        if types
        else ""
    )


def check_target_name(source: str, target: str, format: str | None) -> None:
    """Raise OptionError if the extension of `target` conflicts with `source` or with `format`."""
    if container := select_extra_type(source, target) or get_container_type(source):
        container.check_extension(target)
    elif not get_container_type(target):
        formats.check_target_extension(target, format, source)
    elif source != STREAM_NAME and os.path.isfile(source):  # A pipe's type is detected when it is read.
        check_image_name(target)


def check_image_name(target: str) -> None:
    if container := get_container_type(target):
        raise OptionError(f"{target}: is named as {container.description}, and the input is not one.")
