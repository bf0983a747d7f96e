"""Upscaling of a video file. Decoding, upscaling and encoding overlap, with a bounded number of frames in memory."""

import contextlib
from collections.abc import Iterator
from typing import BinaryIO

import av
import numpy as np
from av.video.reformatter import ColorRange

from sparseup.api.planar_video import PlanarFormat, PlanarUpscaler
from sparseup.api.result import Result
from sparseup.api.targets import Target
from sparseup.api.upscaler import Upscaler
from sparseup.errors import OutputError
from sparseup.io.video import colour, containers, encoding, planes
from sparseup.io.video.reading import Frame, VideoReader
from sparseup.io.video.writing import VideoWriter


def upscale_video_file(upscaler: Upscaler, stream: BinaryIO, name: str, target: Target) -> Result:
    """Upscale the largest video stream of the seekable `stream`, and copy everything else."""
    settings, thread_count = upscaler.settings, upscaler.thread_budget
    with contextlib.closing(VideoReader(stream, name, settings.max_pixels, thread_count)) as reader:
        muxer = containers.select_muxer(target.name, reader.header)
        encodings = encoding.list_encodings(reader, muxer, settings.video_codec)
        format = planes.select_working_format(reader.first_image.format, reader.uses_alpha)
        try:
            video = PlanarUpscaler(
                upscaler,
                _describe_frames(reader, format, encodings),
                encoding.is_transposed(reader.first_image),
                is_encoded=True,
            )
        except OutputError as error:
            raise OutputError(f"{name}: {error}") from None
        geometry = encoding.Geometry(video.output.width, video.output.height, video.pixel_aspect_factor)
        selected = encoding.select_encoding(reader, muxer, encodings, geometry)

        def allocate_planes(frame: Frame) -> list[np.ndarray]:
            frame.image = av.VideoFrame(geometry.width, geometry.height, format.name)
            return planes.get_planes(frame.image)

        def track_progress(frames: Iterator[tuple[Frame, list[np.ndarray]]]) -> Iterator[Frame]:
            progress = 0.0
            for frame, _ in frames:
                yield frame
                upscaler.report_progress(frame.progress - progress)
                progress = frame.progress
            upscaler.report_progress(1 - progress)

        decoded = ((frame, planes.get_planes(frame.image)) for frame in reader.read_frames(format))
        with (
            target.open() as file,
            contextlib.closing(video.upscale_frames(decoded, allocate_planes)) as frames,
        ):
            writer = VideoWriter(file, muxer, reader, settings)
            frame_count = writer.write(track_progress(frames), selected, geometry, thread_count)
        video.notices.update(dict.fromkeys([*reader.notices, *writer.notices]))
        return video.build_result(name, target, frame_count)


def _describe_frames(
    reader: VideoReader, format: av.VideoFormat, encodings: list[encoding.Encoding]
) -> PlanarFormat:
    """Return the layout of the frames of `reader` in the working `format`."""
    image, is_rgb = reader.first_image, planes.is_rgb(format)
    tags = colour.read_colour_tags(image)
    # RGB frames are subsampled by the encoder, so the output's sides must suit that.
    subsampled_format = encodings[0].format if is_rgb else format
    return PlanarFormat(
        image.height,
        image.width,
        planes.get_bit_depth(format),
        plane_count=1 if is_rgb else len(format.components),
        subsampling=planes.get_subsampling(subsampled_format),
        cosited=tags.cosited,
        full_range=tags.range == ColorRange.JPEG or len(format.components) == 1,
        channel_count=len(format.components) if is_rgb else 1,
    )
