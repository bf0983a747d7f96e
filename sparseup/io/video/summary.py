"""The properties by which an existing video file is recognised as the result of an input."""

import contextlib
from typing import BinaryIO, NamedTuple

import av
import numpy as np

from sparseup.io.video import metadata, planes
from sparseup.io.video.encoding import is_transposed
from sparseup.io.video.reading import VideoReader


class VideoSummary(NamedTuple):
    codec: str
    frame_count: int
    luma: np.ndarray
    """The mean of all frames as (height, width, 1) within 0..1, transposed if the video is displayed so."""
    subsampling: tuple[int, int]
    has_metadata: bool


def summarise_video(stream: BinaryIO, name: str, max_pixels: int) -> VideoSummary:
    with contextlib.closing(VideoReader(stream, name, max_pixels, 1)) as reader:
        image, frame_count = reader.first_image, 0
        luma = np.zeros((image.height, image.width, 1), np.float32)
        for frame in reader.read_frames(av.VideoFormat("gray")):
            luma += planes.get_planes(frame.image)[0]
            frame_count += 1
        rows, columns = planes.get_subsampling(image.format)
        if is_transposed(image):
            luma, rows, columns = luma.swapaxes(0, 1), columns, rows
        has_metadata = bool(metadata.select_tags(reader.container.metadata, strip=False))
        codec = reader.stream.cctx.codec.canonical_name
        return VideoSummary(codec, frame_count, luma / (255 * frame_count), (rows, columns), has_metadata)
