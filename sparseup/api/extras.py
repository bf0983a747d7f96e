"""Dispatch to the input types that need an optional dependency: video files and PDFs."""

import importlib
from dataclasses import replace
from typing import BinaryIO

from sparseup.api.container_types import PDF, VIDEO_FILE, ContainerType
from sparseup.api.result import Result
from sparseup.api.targets import Target
from sparseup.api.upscaler import Upscaler
from sparseup.errors import InputError, wrap_os_errors
from sparseup.io import formats
from sparseup.io.stream_reader import StreamReader
from sparseup.io.video import containers
from sparseup.options import list_ignored_options
from sparseup.runtime.atomic import create_spool_file

_COPY_BYTES = 1 << 20


def require_extra(container_type: ContainerType, name: str) -> None:
    """Raise InputError, with the command to install it, if the library for the file `name` is missing."""
    module, extra = ("pikepdf", "pdf") if container_type is PDF else ("av", "video")
    try:
        importlib.import_module(module)
    except ImportError:
        raise InputError(
            f"{name}: {container_type.description} needs an extra. "
            f"In sparseup's source directory: pip install '.[{extra}]'"
        ) from None


def upscale_seekable(
    upscaler: Upscaler, container_type: ContainerType, stream: BinaryIO, name: str, target: Target
) -> Result:
    require_extra(container_type, name)
    if container_type is PDF:
        from sparseup.api.pdf import upscale_pdf

        result = upscale_pdf(upscaler, stream, name, target)
    else:
        from sparseup.api.video_file import upscale_video_file

        result = upscale_video_file(upscaler, stream, name, target)
    options = ("format", "video_codec", "background") if container_type is PDF else ("format",)
    notices = list_ignored_options(upscaler.settings, container_type.description, *options)
    return replace(result, notices=(*result.notices, *notices))


def detect_type(reader: StreamReader) -> ContainerType | None:
    """Return the type of a stream that is a PDF or a video file. It waits for no more than an image has."""
    if reader.peek(5) == b"%PDF-":
        return PDF
    if formats.detect_format(reader.peek(formats.SIGNATURE_BYTES)) not in (None, formats.TGA):
        return None
    return VIDEO_FILE if containers.detect_demuxer(reader.peek(containers.HEADER_BYTES)) else None


def upscale_piped(
    upscaler: Upscaler, container_type: ContainerType, reader: StreamReader, target: Target
) -> Result:
    """Both types have their index at the end, so the stream is first copied to a temporary file."""
    container_type.check_extension(target.name)
    require_extra(container_type, reader.name)
    with create_spool_file() as spool:
        with wrap_os_errors(InputError, reader.name):
            while chunk := reader.read(_COPY_BYTES):
                spool.write(chunk)
        return upscale_seekable(upscaler, container_type, spool, reader.name, target)
