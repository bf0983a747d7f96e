"""Upscaling of YUV4MPEG2 video, frame by frame as it arrives."""

import contextlib
import math
import os

from sparseup.api.planar_video import PlanarFormat, PlanarUpscaler
from sparseup.api.result import Result
from sparseup.api.targets import Target
from sparseup.api.upscaler import Upscaler
from sparseup.errors import InputError, OptionError
from sparseup.io import y4m
from sparseup.io.stream_reader import StreamReader
from sparseup.options import list_ignored_options


def upscale_video(upscaler: Upscaler, reader: StreamReader, target: Target) -> Result:
    if upscaler.settings.format:
        raise OptionError("Video stays YUV4MPEG2, so --format does not apply to it.")
    header = y4m.read_header(reader, upscaler.settings.max_pixels)
    source = PlanarFormat(
        header.height,
        header.width,
        header.bits,
        header.planes,
        header.subsampling,
        header.cosited,
        header.full_range,
    )
    video = PlanarUpscaler(upscaler, source)
    video.notices |= dict.fromkeys(
        list_ignored_options(upscaler.settings, "YUV4MPEG2", "quality", "video_codec")
    )
    output_header = header.resize(video.output.height, video.output.width, video.pixel_aspect_factor)
    frame_count, file_size = 0, os.path.getsize(reader.name) if os.path.isfile(reader.name) else math.inf
    with (
        target.open_unbuffered() as stream,
        contextlib.closing(video.upscale_frames(y4m.read_frames(reader, header))) as frames,
    ):
        for frame_header, planes in frames:
            stream.write(frame_header if frame_count else output_header.to_bytes() + frame_header)
            for plane in planes:
                stream.write(plane.reshape(-1).data)
            stream.flush()
            frame_count += 1
            upscaler.report_progress(header.frame_bytes / file_size)
        if not frame_count:
            raise InputError(f"{reader.name}: has no frames.")
    return video.build_result(reader.name, target, frame_count)
