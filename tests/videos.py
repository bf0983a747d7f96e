"""Small video files for the tests, written and read with PyAV."""

import shutil
import subprocess
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from tests.fake_model import make_scene

needs_ffmpeg = pytest.mark.skipif(
    not shutil.which("ffmpeg") or not shutil.which("ffprobe"), reason="needs ffmpeg"
)
QUIET_OPTIONS = {"libx265": {"x265-params": "log-level=none"}}


def write_video(
    path,
    codec="libx264",
    pix_fmt="yuv420p",
    times=(0, 40, 80, 120, 160),
    size=(64, 48),
    options=None,
    configure=None,
    **attributes,
):
    """Write a horizontal pan, with a frame at each of `times` in milliseconds. `attributes` are the encoder's."""
    scene = np.array(Image.fromarray(make_scene(8, 10)).resize((size[0] + 2 * len(times), size[1])))
    with av.open(str(path), "w") as container:
        tick = 1 if any(time % 40 for time in times) else 40
        stream = container.add_stream(
            codec,
            25,
            options or QUIET_OPTIONS.get(codec),
            width=size[0],
            height=size[1],
            pix_fmt=pix_fmt,
            time_base=Fraction(tick, 1000),
            thread_count=1,
            **attributes,
        )
        if configure:
            configure(container, stream)
        for index, time in enumerate(times):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(scene[:, 2 * index :][:, : size[0]]))
            frame = frame.reformat(
                format=pix_fmt, dst_color_range=2 if pix_fmt.startswith(("yuvj", "gray")) else 1
            )
            frame.pts, frame.time_base, frame.duration = time // tick, Fraction(tick, 1000), 40 // tick
            for packet in stream.encode(frame):
                packet.duration = 40 // tick
                container.mux(packet)
        for packet in stream.encode(None):
            packet.duration = 40 // tick
            container.mux(packet)
    return path


def read_frames(path):
    with av.open(str(path), container_options={"fflags": "-genpts"}) as container:
        return list(container.decode(video=0))


def read_times(path):
    """Return each frame's time in milliseconds."""
    times = []
    for frame in read_frames(path):
        ticks = frame.best_effort_timestamp  # An AVI has none for its last frames.
        times.append(times[-1] + 40 if ticks is None else round(1000 * ticks * float(frame.time_base)))
    return times


def read_codec(path):
    with av.open(str(path)) as container:
        return container.streams.video[0].cctx.codec.canonical_name


def run_ffmpeg(line, *arguments):
    subprocess.run(
        ["ffmpeg", "-v", "error", "-nostdin", "-y", *line.split(), *map(str, arguments)], check=True
    )
