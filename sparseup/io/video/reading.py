"""Demuxing and decoding: progressive frames with their timestamps, and the packets of the other streams."""

import contextlib
import itertools
import os
import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, BinaryIO

import av
import av.filter
import numpy as np
from av.stream import Disposition

from sparseup.errors import InputError
from sparseup.io.video import containers, planes
from sparseup.io.video_encoders import ENCODERS

_MAX_START_SECONDS = 10
"""An MPEG-TS clock that starts later is a broadcaster's, and would become a blank lead-in."""
_MAX_GAP_SECONDS = 10
"""A longer jump of an MPEG-TS clock is a discontinuity, as in the ffmpeg program."""
_MAX_STEP_BACK_SECONDS = 0.1
_INTERLACED_FIELD_ORDERS = range(2, 6)
"""The values of AVFieldOrder other than unknown and progressive."""


@dataclass
class Frame:
    """One frame of the upscaled stream. `pts` and `duration` are in the time base of that stream."""

    image: av.VideoFrame
    pts: int
    duration: int
    packets: list[av.Packet]
    """The packets of the other streams that precede it in the file."""
    progress: float
    """The fraction of the file that was read for it."""


def to_fraction(value: av.AVRational) -> Fraction:
    return Fraction(value.numerator, value.denominator) if value else Fraction(0)


class VideoReader:
    """An open video file, whose first frame is decoded. `read_frames` may run on another thread than `close`."""

    def __init__(self, stream: BinaryIO, name: str, max_pixels: int, thread_count: int) -> None:
        self.name, self._max_pixels = name, max_pixels
        self.notices: list[str] = []
        self.pending_packets: list[av.Packet] = []
        """Packets of the other streams that follow the last frame read."""
        self.frame_side_data: dict[str, bytes] = {}
        """The first value of each type of side data that a frame had."""
        self._lock, self._progress = threading.Lock(), 0.0
        self._size = stream.seek(0, os.SEEK_END)
        stream.seek(0)
        self.header = stream.read(containers.HEADER_BYTES)
        if not (demuxer := containers.detect_demuxer(self.header)):
            cause = "is not an MP4, MOV, Matroska, WebM, AVI or MPEG-TS video" if self.header else "is empty"
            raise InputError(f"{name}: {cause}.")
        if containers.is_truncated(stream, demuxer):
            raise InputError(f"{name}: is truncated.")
        self.demuxer = demuxer
        stream.seek(0)
        with self._wrap_errors(), contextlib.ExitStack() as stack:
            # PyAV's default, genpts, gives the B-frames of an AVI timestamps that are out of order.
            options = {"fflags": "-genpts"}
            self.container = stack.enter_context(av.open(stream, "r", demuxer, container_options=options))
            self.stream = self._select_stream()
            self.time_base = to_fraction(self.stream.time_base)
            self.frame_rate = to_fraction(self.stream.average_rate or self.stream.guessed_rate) or Fraction(
                25
            )
            self._frames = self._deinterlace(self._decode(thread_count))
            if not (first_frame := next(self._frames, None)):
                raise InputError(f"{name}: has no video frames.")
            self.first_image, self.first_packets = first_frame.image, first_frame.packets
            self.first_pts = first_frame.pts
            self._frames = itertools.chain([first_frame], self._frames)
            stack.pop_all()

    def close(self) -> None:
        with self._lock:
            self._frames = iter(())
            self.container.close()

    def read_frames(self, format: av.VideoFormat) -> Iterator[Frame]:
        """Yield every frame in `format`, at the size of the first."""
        width, height = self.first_image.width, self.first_image.height
        reformatter = av.video.reformatter.VideoReformatter()
        while True:
            with self._lock, self._wrap_errors():
                if not (frame := next(self._frames, None)):
                    return
                if (frame.image.width, frame.image.height) != (width, height):
                    self._add_notice(
                        f"Its frame size changes, so all frames are first resized to {width}x{height}."
                    )
                frame.image = reformatter.reformat(
                    frame.image, width, height, format, interpolation="LANCZOS", threads=1
                )
            yield frame

    @property
    def uses_alpha(self) -> bool:
        """FFmpeg decodes every GIF with an alpha channel."""
        if self.demuxer == "gif":
            return bool(np.any(self.first_image.to_ndarray(format="rgba")[..., 3] < 255))
        return planes.has_alpha(self.first_image.format)

    def _add_notice(self, notice: str) -> None:
        if notice not in self.notices:
            self.notices.append(notice)

    @contextlib.contextmanager
    def _wrap_errors(self) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise
        except (av.FFmpegError, OSError) as error:
            raise InputError(
                f"{self.name}: is corrupt, truncated or unsupported ({error.strerror})."
            ) from error

    def _select_stream(self) -> av.VideoStream:
        """Return the largest video stream that is not cover art."""
        streams = [
            each for each in self.container.streams.video if Disposition.attached_pic not in each.disposition
        ]
        if not streams:
            raise InputError(f"{self.name}: has no video stream.")
        stream = max(streams, key=lambda each: each.cctx.width * each.cctx.height if each.cctx else -1)
        if not stream.cctx:
            raise InputError(f"{self.name}: has a video codec that FFmpeg cannot decode.")
        self._check_size(stream.cctx.width, stream.cctx.height)
        return stream

    def _check_size(self, width: int, height: int) -> None:
        if width * height > self._max_pixels:
            raise InputError(
                f"{self.name}: has {width * height:,} pixels a frame, and the limit is {self._max_pixels:,}. "
                "See --max-pixels."
            )

    def _demux(self) -> Iterator[av.Packet]:
        """Yield all packets. MPEG-TS timestamps are made continuous."""
        is_transport_stream = self.demuxer == "mpegts"
        start = Fraction(self.container.start_time or 0, av.time_base)
        offset = -start if is_transport_stream and abs(start) > _MAX_START_SECONDS else Fraction(0)
        if offset:
            self._add_notice(
                f"Its clock starts at {float(start):.3f} s, which is subtracted from all timestamps."
            )
        end_times: dict[int, tuple[Fraction, Fraction]] = {}
        for packet in self.container.demux():
            if not packet.size or not packet.stream:
                continue
            self._progress = max(self._progress, (packet.pos or 0) / self._size)
            if is_transport_stream and packet.dts is not None:
                time_base = to_fraction(packet.time_base)
                time = packet.dts * time_base + offset
                if packet.stream.type in ("audio", "video"):
                    previous_time, expected_time = end_times.get(packet.stream_index, (time, time))
                    if not -_MAX_STEP_BACK_SECONDS <= time - previous_time <= _MAX_GAP_SECONDS:
                        self._add_notice(
                            "Its clock jumps, so the later timestamps are shifted to be continuous."
                        )
                        offset, time = offset + expected_time - time, expected_time
                    end_times[packet.stream_index] = time, time + (packet.duration or 1) * time_base
                shift = round(offset / time_base)
                packet.dts, packet.pts = (
                    packet.dts + shift,
                    None if packet.pts is None else packet.pts + shift,
                )
            yield packet

    def _decode_images(self, thread_count: int) -> Iterator[av.VideoFrame]:
        decoder: Any = self.stream.cctx
        tags = {key.lower(): value for key, value in self.stream.metadata.items()}
        if tags.get("alpha_mode") == "1" and decoder.name in ("vp8", "vp9"):
            decoder = av.CodecContext.create(
                ENCODERS[decoder.name].name, "r"
            )  # Only libvpx decodes WebM's alpha.
        decoder.thread_type, decoder.thread_count = "AUTO", min(thread_count, 4)
        has_decoded = False
        for packet in self._demux():
            if packet.stream_index != self.stream.index:
                self.pending_packets.append(packet)
                continue
            try:
                images = decoder.decode(packet)
            except av.InvalidDataError:
                if has_decoded or self.demuxer != "mpegts":  # A recording may start between key frames.
                    raise
                continue
            has_decoded |= bool(images)
            yield from images
        yield from decoder.decode(None)

    def _decode(self, thread_count: int) -> Iterator[Frame]:
        """Yield the frames with strictly increasing timestamps."""
        default_duration = max(1, round(1 / self.frame_rate / self.time_base))
        previous_pts, next_pts = None, 0
        for image in self._decode_images(thread_count):
            self._check_size(image.width, image.height)
            if image.is_corrupt or image.decode_error_flags:
                self._add_notice(
                    "Some of its frames are corrupt, and are upscaled as the decoder concealed them."
                )
            for data_type, data in image.side_data.items():
                if data_type.name not in self.frame_side_data:
                    self.frame_side_data[data_type.name] = bytes(data)
            pts = image.best_effort_timestamp
            if pts is None:  # As for the last frames of an AVI with B-frames.
                pts = next_pts
            if previous_pts is not None and pts <= previous_pts:
                self._add_notice("Frames with duplicate or decreasing timestamps are delayed.")
                pts = previous_pts + max(1, round(Fraction(1, 1000) / self.time_base))
            duration = image.duration if image.duration > 0 else default_duration
            previous_pts, next_pts = pts, pts + duration
            packets, self.pending_packets = self.pending_packets, []
            yield Frame(image, pts, duration, packets, self._progress)

    def _deinterlace(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        """Apply bwdif from the first interlaced frame on. It returns one frame for each frame."""
        context = self.stream.cctx
        # Codecs such as HuffYUV leave the field order to the container.
        is_all_interlaced = context.codec.intra_only and context.field_order in _INTERLACED_FIELD_ORDERS
        graph, graph_input, queue = None, None, deque[Frame]()

        def filter_image(image: av.VideoFrame | None) -> Iterator[Frame]:
            assert graph
            graph.vpush(image)
            with contextlib.suppress(av.BlockingIOError, av.EOFError):
                while queue:
                    queue[0].image = graph.vpull()
                    yield queue.popleft()

        for frame in frames:
            image = frame.image
            image.pts, image.time_base = frame.pts, self.time_base
            if graph and graph_input != (image.width, image.height, image.format.name):
                yield from filter_image(None)
                graph = None
            if not graph and (image.interlaced_frame or is_all_interlaced):
                self._add_notice("It is interlaced, and is deinterlaced at the same frame rate.")
                graph, graph_input = av.filter.Graph(), (image.width, image.height, image.format.name)
                graph.threads = 1
                graph.link_nodes(
                    graph.add_buffer(image, time_base=self.time_base),
                    graph.add("bwdif", mode="send_frame", deint="all" if is_all_interlaced else "interlaced"),
                    graph.add("buffersink"),
                ).configure()
            if graph:
                queue.append(frame)
                yield from filter_image(image)
            else:
                yield frame
        if graph:
            yield from filter_image(None)
