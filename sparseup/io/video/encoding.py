"""The upscaled stream: the choice of its codec and pixel format, and encoding with the input's timestamps."""

import os
import struct
from collections.abc import Iterator
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

import av
from av.container import OutputContainer
from av.video.reformatter import VideoReformatter

from sparseup.errors import OutputError
from sparseup.io.video import colour, planes
from sparseup.io.video.reading import Frame, VideoReader, to_fraction
from sparseup.io.video.tracks import can_mux
from sparseup.io.video_encoders import ENCODERS

_PRORES_PROFILES = {
    "apco": "proxy",
    "apcs": "lt",
    "apcn": "standard",
    "apch": "hq",
    "ap4h": "4444",
    "ap4x": "4444xq",
}
_DNXHR_PROFILES = {"yuv422p": "dnxhr_hq", "yuv422p10le": "dnxhr_hqx"}
_KEY_FRAME_SECONDS = 5
_MAX_REORDER_DEPTH = 64
_IDENTITY_MATRIX = (1 << 16, 0, 0, 0, 1 << 16, 0, 0, 0, 1 << 30)


class Encoding(NamedTuple):
    codec: str
    """A key of `ENCODERS`."""
    encoder_name: str
    format: av.VideoFormat


class Geometry(NamedTuple):
    width: int
    height: int
    pixel_aspect_factor: Fraction
    """The output's sample aspect ratio over the input's."""


def get_display_matrix(image: av.VideoFrame) -> tuple[int, ...]:
    """Return the 3x3 fixed-point matrix by which players rotate and flip `image`."""
    data = image.side_data.get("DISPLAYMATRIX")
    return struct.unpack("9i", data) if data else _IDENTITY_MATRIX


def is_transposed(image: av.VideoFrame) -> bool:
    matrix = get_display_matrix(image)
    return abs(matrix[1]) > abs(matrix[0])


def list_encodings(reader: VideoReader, muxer: str, requested_codec: str | None) -> list[Encoding]:
    """Return the encodings to try in order: the requested codec, or the input's and then the container's usual."""
    source_codec, source_format = reader.stream.cctx.codec.canonical_name, reader.first_image.format
    codecs = [requested_codec] if requested_codec else [source_codec, "vp9" if muxer == "webm" else "h264"]
    encodings = []
    for codec in filter(ENCODERS.__contains__, dict.fromkeys(codecs)):
        name, preferred = ENCODERS[codec].name, source_format
        if planes.is_rgb(source_format):
            preferred = planes.select_working_format(source_format, reader.uses_alpha)
            if codec == source_codec:
                name = "libx264rgb" if codec == "h264" else name
                preferred = preferred if source_format.has_palette else source_format
            elif ENCODERS[codec].quantisers:  # Few players decode 4:4:4.
                depth_suffix = "10le" if planes.get_bit_depth(source_format) > 8 else ""
                preferred = av.VideoFormat(f"yuv{'a' * reader.uses_alpha}420p{depth_suffix}")
        elif codec != source_codec and source_format.name in ("yuv411p", "yuv410p"):
            preferred = av.VideoFormat("yuv420p")  # The closest is 4:2:2, which few players decode.
        if codec in ("vp8", "vp9") and reader.uses_alpha:
            preferred = av.VideoFormat("yuva420p")  # The other formats with alpha are experimental.
        names = [each.name for each in av.Codec(name, "w").video_formats or [preferred]]
        if codec == "mjpeg":  # Limited range is not standard JPEG.
            names = [each for each in names if each.startswith("yuvj")]
        elif ENCODERS[codec].quantisers and not planes.is_rgb(preferred):
            names = [each for each in names if each.startswith(("yuv", "gray"))]
        encodings.append(Encoding(codec, name, planes.find_closest_format(names, preferred)))
    return encodings


class VideoTrack:
    """The encoder sees frame indices at a constant rate, which every codec accepts. Its packets get the true times."""

    def __init__(
        self,
        container: OutputContainer,
        reader: VideoReader,
        encoding: Encoding,
        geometry: Geometry,
        quality: int | None = None,
        thread_count: int = 1,
    ) -> None:
        image, muxer = reader.first_image, container.format.name
        self.encoding, self.source = encoding, reader.stream
        self.has_rounded_timestamps = False
        self._reformatter, self._times = VideoReformatter(), dict[int, tuple[int, int]]()
        self.frame_count = 0
        self._period = (1 / reader.frame_rate).limit_denominator(0xFFFF)
        self._source_time_base = reader.time_base
        self._time_base = self._period if muxer == "avi" else reader.time_base  # AVI has one tick per frame.
        # FFmpeg's timestamps for an AVI with B-frames are late by the reordering delay. The output has none.
        self._pts_offset = reader.first_pts if muxer == reader.demuxer == "avi" else 0
        self._starts_at_zero = muxer == "avi"
        self._source_tags = colour.read_colour_tags(image)
        self.tags = colour.select_colour_tags(image, encoding.format, geometry.width, geometry.height)
        if encoding.codec == "mjpeg":  # JPEG has only this matrix.
            self.tags = self.tags._replace(matrix=colour.JPEG_MATRIX)
        self._matrices = colour.select_conversion_matrices(image, self.tags)
        os.environ.setdefault("SVT_LOG", "0")  # SVT-AV1 has no other switch for its banner.
        stream: Any = container.add_stream(
            encoding.encoder_name,
            1 / self._period,
            self._build_options(reader, quality),
            width=geometry.width,
            height=geometry.height,
            time_base=self._period,
            pix_fmt=encoding.format.name,
            gop_size=1
            if av.Codec(encoding.encoder_name, "w").intra_only
            else max(1, round(_KEY_FRAME_SECONDS / self._period)),
            thread_type="AUTO",
            thread_count=thread_count,
        )
        self.stream, stream.time_base, context = stream, self._time_base, stream.cctx
        (
            context.colorspace,
            context.color_primaries,
            context.color_trc,
            context.color_range,
            context.chroma_sample_location,
        ) = self.tags
        aspect = to_fraction(reader.stream.sample_aspect_ratio)
        self.pixel_aspect_ratio = ((aspect or 1) * geometry.pixel_aspect_factor).limit_denominator(0x7FFF)
        if aspect or self.pixel_aspect_ratio != 1:
            context.sample_aspect_ratio = self.pixel_aspect_ratio
        if muxer == "avi":
            context.max_b_frames = 0  # AVI has no presentation timestamps.
        if encoding.codec == "hevc" and muxer in ("mp4", "mov"):
            context.codec_tag = "hvc1"  # Apple's players refuse the default, hev1.
        if (matrix := list(get_display_matrix(image))) != list(_IDENTITY_MATRIX):
            factors = [geometry.width / image.width, geometry.height / image.height]
            for index, factor in zip((6, 7), factors[:: -1 if is_transposed(image) else 1], strict=True):
                matrix[index] = max(
                    -(2**31), min(round(matrix[index] * factor), 2**31 - 1)
                )  # The translation.
            self.stream.set_display_matrix(matrix)

    def _build_options(self, reader: VideoReader, quality: int | None) -> dict[str, Any]:
        codec, name, format = self.encoding
        options = ENCODERS[codec].build_options(quality)
        if key := colour.HDR_PARAMETER_OPTIONS.get(name):
            parameters = [options.get(key), *colour.format_hdr_parameters(name, reader.frame_side_data)]
            if joined := ":".join(filter(None, parameters)):
                options[key] = joined
        if codec == "prores":
            default = "4444" if "444" in format.name else "hq"
            options["profile"] = _PRORES_PROFILES.get(reader.stream.cctx.codec_tag, default)
        elif codec == "dnxhd":
            options["profile"] = _DNXHR_PROFILES.get(format.name, "dnxhr_444")
        return options

    def encode(self, frame: Frame | None) -> Iterator[av.Packet]:
        """Yield the packets that are ready after `frame`, whose image is upscaled. None flushes."""
        image = None
        if frame:
            image = self._convert_image(frame.image)
            image.pts, image.time_base = self.frame_count, self._period
            self._record_time(frame)
        for packet in self.stream.encode(image):
            pts, duration = self._times[packet.pts]
            # The first decoding times precede the first frame.
            first_pts, first_duration = self._times[max(0, packet.dts)]
            self._times.pop(packet.dts - _MAX_REORDER_DEPTH, None)
            packet.dts = first_pts + min(0, packet.dts) * first_duration
            packet.pts, packet.duration, packet.time_base = pts, duration, self._time_base
            yield packet

    def _record_time(self, frame: Frame) -> None:
        ratio, index = self._source_time_base / self._time_base, self.frame_count
        exact_pts = (frame.pts - self._pts_offset) * ratio
        pts = 0 if self._starts_at_zero and not index else round(exact_pts)
        if index:
            previous_pts = self._times[index - 1][0]
            pts = max(pts, previous_pts + 1)
        self.has_rounded_timestamps |= abs(pts - exact_pts) * self._time_base > Fraction(1, 1000)
        self._times[index] = pts, max(1, round(frame.duration * ratio))
        self.frame_count += 1

    def _convert_image(self, image: av.VideoFrame) -> av.VideoFrame:
        tags = self.tags
        source_matrix, output_matrix = self._matrices
        is_rgb = planes.is_rgb(image.format)
        if image.format.name != self.encoding.format.name or (source_matrix != output_matrix and not is_rgb):
            image = self._reformatter.reformat(
                image,
                format=self.encoding.format,
                src_colorspace=source_matrix,
                dst_colorspace=output_matrix,
                src_color_range=self._source_tags.range,
                dst_color_range=tags.range,
            )
        image.colorspace, image.color_primaries, image.color_trc, image.color_range, image.chroma_location = (
            tags
        )
        return image


def select_encoding(
    reader: VideoReader, muxer: str, encodings: list[Encoding], geometry: Geometry
) -> Encoding:
    """Return the first of `encodings` that both the encoder and the muxer accept."""
    for encoding in encodings:
        if can_mux(muxer, partial(VideoTrack, reader=reader, encoding=encoding, geometry=geometry)):
            return encoding
    rows, columns = planes.get_subsampling(encoding.format)
    is_odd = geometry.height % rows or geometry.width % columns
    advice = "Use an even width and height." if is_odd else "Use another container, size or --video-codec."
    raise OutputError(
        f"{reader.name}: {encoding.codec} at {geometry.width}x{geometry.height} cannot be written to {muxer}. {advice}"
    )
