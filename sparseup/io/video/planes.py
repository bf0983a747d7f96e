"""Pixel formats that the pipeline takes directly, and NumPy views of a frame's planes."""

import av
import numpy as np
from av.codec import find_best_pix_fmt_of_list

_DEPTH_SUFFIXES = ("", "9le", "10le", "12le", "14le", "16le")
_PLANAR_FORMATS = [
    name
    for prefix in (
        "gray",
        *(f"yuv{variant}{sampling}p" for variant in ("", "j", "a") for sampling in (420, 422, 444, 440, 411)),
    )
    for suffix in _DEPTH_SUFFIXES
    if (name := prefix + suffix) in av.video.format.names
]


def get_bit_depth(format: av.VideoFormat) -> int:
    return max(component.bits for component in format.components)


def has_alpha(format: av.VideoFormat) -> bool:
    return len(format.components) in (2, 4)


def is_rgb(format: av.VideoFormat) -> bool:
    return format.is_rgb or format.has_palette


def get_subsampling(format: av.VideoFormat) -> tuple[int, int]:
    """Return the number of luma rows and columns per chroma sample."""
    return 4 // format.chroma_height(4), 4 // format.chroma_width(4)


def select_working_format(format: av.VideoFormat, use_alpha: bool) -> av.VideoFormat:
    """Return the closest format to `format` that is planar YUV, grey, or interleaved RGB."""
    if is_rgb(format):
        names = ("rgb24", "rgba") if get_bit_depth(format) <= 8 else ("rgb48le", "rgba64le")
        return av.VideoFormat(names[use_alpha])
    return find_closest_format(_PLANAR_FORMATS, format)


def find_closest_format(names: list[str], format: av.VideoFormat) -> av.VideoFormat:
    if format.name in names:
        return format
    closest, _ = find_best_pix_fmt_of_list(names, format, has_alpha(format))
    assert closest
    return closest


def get_planes(frame: av.VideoFrame) -> list[np.ndarray]:
    """Return (height, width, channel) views of a frame in a working format."""
    dtype = np.dtype(np.uint8 if get_bit_depth(frame.format) == 8 else "<u2")
    channel_count = len(frame.format.components) // len(frame.planes)
    return [
        np.ndarray(
            (plane.height, plane.width, channel_count),
            dtype,
            memoryview(plane),
            # A bottom-up plane's buffer starts at its last row.
            offset=max(0, -plane.line_size) * (plane.height - 1),
            strides=(plane.line_size, channel_count * dtype.itemsize, dtype.itemsize),
        )
        for plane in frame.planes
    ]
