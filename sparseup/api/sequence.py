"""Upscaling of an image sequence: concatenated image files in a stream, each written as soon as it is done."""

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import BinaryIO

from sparseup.api.frames import SequencePosition
from sparseup.api.result import Result
from sparseup.api.targets import STREAM_NAME, SpooledTarget, Target, copy_stream
from sparseup.api.upscaler import Upscaler
from sparseup.errors import InputError
from sparseup.io import sequence
from sparseup.io.formats import Format
from sparseup.io.stream_reader import StreamReader
from sparseup.restoration.frame_planner import FramePlanner

_MAX_NOTICES = 20


def upscale_sequence(
    upscaler: Upscaler, reader: StreamReader, target: Target, format: Format | None
) -> Result:
    """Upscale one or more images from `reader`. The first is written without waiting for a second to arrive."""
    planner = FramePlanner(upscaler.model, upscaler.settings)
    first_position, spooled = SequencePosition(planner), SpooledTarget()
    first = replace(upscaler, position=first_position).upscale_bytes(
        sequence.read_image(reader), reader.name, spooled, format
    )
    image_count, notices = 1, dict.fromkeys(first.notices)
    frame_upscaler = replace(upscaler, thread_budget=1, report_progress=lambda fraction: None)

    def read_remaining() -> Iterator[tuple[int, bytearray, SequencePosition]]:
        position = first_position
        for number in itertools.count(2):
            position = SequencePosition(planner, position)
            yield number, sequence.read_image(reader), position
            if not sequence.skip_padding(reader):
                return
            if not sequence.is_at_image(reader):
                raise InputError(f"{reader.name}: the data that follows image {number} is not an image.")

    def upscale_image(image: tuple[int, bytearray, SequencePosition]) -> tuple[Result, BinaryIO]:
        number, content, position = image
        with contextlib.closing(position):
            name, spooled = f"{reader.name}: image {number}", SpooledTarget()
            result = replace(frame_upscaler, position=position).upscale_bytes(content, name, spooled, format)
        return result, spooled.content

    with spooled.content, target.open_unbuffered() as stream:
        copy_stream(spooled.content, stream)
        if not sequence.skip_padding(reader):
            return first
        if not sequence.is_at_image(reader):
            return replace(first, notices=(*notices, _discard_trailer(reader)))
        with contextlib.closing(upscaler.pool.map_streaming(upscale_image, read_remaining())) as results:
            for result, content in results:
                with content:
                    copy_stream(content, stream)
                image_count += 1
                if len(notices) < _MAX_NOTICES:
                    notices |= dict.fromkeys(result.notices)
    if target.name != STREAM_NAME:
        notices[f"Its {image_count:,} images are concatenated, and a viewer will show only the first."] = None
    return replace(first, frames=image_count, notices=tuple(notices))


def _discard_trailer(reader: StreamReader) -> str:
    """Drain `reader`, so that the writing process gets no SIGPIPE, and return a notice of the size discarded."""
    byte_count = sum(map(len, iter(lambda: reader.read(1 << 20), b"")))
    return f"The {byte_count:,} bytes after the end of the image are dropped."
