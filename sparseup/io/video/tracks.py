"""The streams that are not upscaled: copied, converted where the container requires it, or named as dropped."""

import io
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import av
from av.container import OutputContainer
from av.stream import Disposition, Stream

_SUBTITLE_ENCODERS = {"mp4": "mov_text", "mov": "mov_text", "matroska": "ass", "webm": "webvtt"}
_CHANNEL_LAYOUTS = ("mono", "stereo", "3.0", "quad", "5.0", "5.1", "6.1", "7.1")
_AUDIO_BITS_PER_CHANNEL = 96_000
_EMPTY_MOV_TEXT = b"\0\0"


def can_mux(muxer: str, add_stream: Callable[[OutputContainer], object]) -> bool:
    """Write a header with only the stream that `add_stream` adds. Muxers check more than FFmpeg's tables list."""
    try:
        with av.open(io.BytesIO(), "w", muxer) as container:
            add_stream(container)
            container.start_encoding()
    except (av.FFmpegError, ValueError):
        return False
    return True


def _get_default_layout(channel_count: int) -> str:
    if not 1 <= channel_count <= len(_CHANNEL_LAYOUTS):
        raise ValueError(f"there is no usual layout for {channel_count} channels")
    return _CHANNEL_LAYOUTS[channel_count - 1]


class CopiedTrack:
    def __init__(self, container: OutputContainer, source: Stream) -> None:
        self.source, self.stream = source, self._add_stream(container, source)
        self._next_dts: int | None = None
        self._min_dts: int | None = None

    def _add_stream(self, container: OutputContainer, source: Stream) -> Any:
        stream: Any = container.add_stream_from_template(source, opaque=True)
        # AVI and Matroska give PCM only a channel count, and MP4 cannot store it without a layout.
        if (
            container.format.name == "mp4"
            and source.type == "audio"
            and stream.cctx.layout.name.endswith("channels")
        ):
            stream.cctx.layout = _get_default_layout(stream.cctx.layout.nb_channels)
        return stream

    def convert(self, packet: av.Packet | None) -> Iterator[av.Packet]:
        """Yield the output packets for one input packet. None flushes."""
        if packet is None:
            return
        # Muxers need increasing timestamps on every packet.
        dts = next(value for value in (packet.dts, packet.pts, self._next_dts, 0) if value is not None)
        if self._min_dts is not None and self.source.type != "video":
            dts = max(dts, self._min_dts)
        if self.source.type != "video" or packet.pts is None:
            packet.pts = packet.dts = dts
        self._next_dts = dts + (packet.duration or 0)
        self._min_dts = dts + (self.source.type != "subtitle" or self.source.name == "mov_text")
        packet.stream = self.stream
        yield packet


class AudioTrack(CopiedTrack):
    """Transcodes to Opus for WebM, and to AAC for the other containers."""

    def _add_stream(self, container: OutputContainer, source: Any) -> Any:
        is_webm, channel_count = container.format.name == "webm", source.cctx.layout.nb_channels
        return container.add_stream(
            "libopus" if is_webm else "aac",
            44_100 if source.cctx.sample_rate == 44_100 and not is_webm else 48_000,
            layout=_get_default_layout(channel_count),
            bit_rate=_AUDIO_BITS_PER_CHANNEL * channel_count,
        )

    def convert(self, packet: av.Packet | None) -> Iterator[av.Packet]:
        for frame in self.source.decode(packet):
            yield from self.stream.encode(frame)
        if packet is None:
            yield from self.stream.encode(None)


class SubtitleTrack(CopiedTrack):
    """Converts text subtitles to the container's own format."""

    def _add_stream(self, container: OutputContainer, source: Any) -> Any:
        source.cctx.open(strict=False)
        stream: Any = container.add_stream(
            _SUBTITLE_ENCODERS[container.format.name], time_base=source.time_base
        )
        stream.cctx.subtitle_header = source.cctx.subtitle_header
        return stream

    def convert(self, packet: av.Packet | None) -> Iterator[av.Packet]:
        decoder: Any = self.source.cctx
        if packet is None or bytes(packet) == _EMPTY_MOV_TEXT or not (subtitle := decoder.decode2(packet)):
            return
        output = self.stream.cctx.encode_subtitle(subtitle)
        output.pts = output.dts = packet.pts
        output.duration, output.time_base = packet.duration, packet.time_base
        yield from super().convert(output)


def describe_stream(stream: Stream) -> str:
    if Disposition.attached_pic in stream.disposition:
        return "cover art"
    name = stream.metadata.get("filename") or stream.metadata.get("handler_name", "").strip()
    name = stream.cctx.codec.canonical_name if stream.cctx else " ".join(name.split())
    return f"{stream.type} stream {stream.index}" + (f" ({name})" if name else "")


def add_track(container: OutputContainer, source: Stream) -> CopiedTrack | None:
    """Add `source` to `container`, unchanged if possible. Return None if the container cannot store it."""
    muxer, is_cover = container.format.name, Disposition.attached_pic in source.disposition
    if (
        (source.type == "attachment" and muxer != "matroska")
        or (
            source.type == "data"
            and (muxer not in ("mp4", "mov") or "mov" not in source.container.format.name)
        )
        or (is_cover and muxer != "mp4")
    ):
        return None
    track_types = [CopiedTrack]
    if source.type == "audio" and source.cctx:
        track_types.append(AudioTrack)
    elif (
        source.type == "subtitle"
        and source.cctx
        and source.cctx.codec.text_sub
        and muxer in _SUBTITLE_ENCODERS
    ):
        track_types.append(SubtitleTrack)
    for track_type in track_types:
        if can_mux(muxer, partial(track_type, source=source)):
            return track_type(container, source)
    return None


def attach_cover(container: OutputContainer, source: Stream, packets: list[av.Packet]) -> bool:
    """Store cover art as Matroska does, in an attachment. Its one packet is among the file's first `packets`."""
    image = next((bytes(packet) for packet in packets if packet.stream_index == source.index), None)
    name, media_type = ("cover.png", "image/png") if source.name == "png" else ("cover.jpg", "image/jpeg")
    if image:
        container.add_attachment(
            source.metadata.get("filename", name), source.metadata.get("mimetype", media_type), image
        )
    return bool(image)
