"""Muxing the upscaled stream with the input's other streams, chapters and tags."""

import contextlib
from collections.abc import Iterable
from typing import BinaryIO

import av
from av.stream import Discard, Disposition, Stream

from sparseup.errors import InputError, OutputError
from sparseup.image.types import format_dropped_notices
from sparseup.io.options import OutputOptions
from sparseup.io.video import colour, metadata, planes, tracks
from sparseup.io.video.encoding import Encoding, Geometry, VideoTrack, get_display_matrix
from sparseup.io.video.muxer_file import MuxerFile, MuxerFileReader
from sparseup.io.video.reading import Frame, VideoReader, to_fraction


class VideoWriter:
    """Writes one video to `file`, which must also be readable. `notices` lists what the output lacks."""

    def __init__(self, file: BinaryIO, muxer: str, reader: VideoReader, options: OutputOptions) -> None:
        self._file, self._muxer, self._reader, self._options = file, muxer, reader, options
        self._tags = metadata.select_tags(reader.container.metadata, options.strip)
        self._tracks: dict[int, tracks.CopiedTrack] = {}
        self._stream_tags: list[dict[str, str]] = []
        self._dropped: list[str] = []
        self.notices: list[str] = []

    def write(
        self, frames: Iterable[Frame], encoding: Encoding, geometry: Geometry, thread_count: int
    ) -> int:
        """Encode and mux the upscaled `frames`. Return their count."""
        file = MuxerFile(self._file)
        container = av.open(
            file,
            "w",
            self._muxer,
            container_options=self._build_muxer_options(),
            buffer_size=1 << 18,
            io_open=lambda *_: MuxerFileReader(file),
        )
        try:
            container.metadata.update(self._tags)
            container.set_chapters(self._reader.container.chapters())
            for source in self._reader.container.streams:
                if source.index == self._reader.stream.index:
                    video = VideoTrack(
                        container, self._reader, encoding, geometry, self._options.quality, thread_count
                    )
                    self._copy_properties(source, video.stream)
                else:
                    self._add_track(container, source)
            container.start_encoding()
            for frame in frames:
                self._mux_packets(container, frame.packets)
                container.mux(list(video.encode(frame)))
                file.raise_if_failed()
            container.mux(list(video.encode(None)))
            self._mux_packets(container, self._reader.pending_packets)
            for track in self._tracks.values():
                container.mux(list(track.convert(None)))
            container.close()
            file.raise_if_failed()
        except av.FFmpegError as error:
            file.raise_if_failed()
            raise OutputError(
                f"{self._reader.name}: cannot be written as {self._muxer} ({error.strerror})."
            ) from error
        finally:
            file.discard()
            with contextlib.suppress(av.FFmpegError):  # The first error is the one to report.
                container.close()
        self._report_video_changes(video)
        self._report_missing_metadata(video)
        self.notices += format_dropped_notices(self._dropped)
        return video.frame_count

    def _build_muxer_options(self) -> dict[str, str]:
        if self._muxer not in ("mp4", "mov"):
            return {} if self._muxer == "avi" else {"avoid_negative_ts": "disabled"}
        use_keys = self._reader.demuxer == "mov" and metadata.needs_quicktime_keys(self._tags)
        return {
            "movflags": "+faststart" + "+use_metadata_tags" * use_keys,
            # The unit of a stream's start time. The default is a millisecond.
            "movie_timescale": str(max(1000, min(self._reader.time_base.denominator, 90_000))),
        }

    def _add_track(self, container: av.container.OutputContainer, source: Stream) -> None:
        is_cover = Disposition.attached_pic in source.disposition
        if source.type == "data" and self._is_generated_by_muxer(source):
            return
        if self._options.strip and (is_cover or source.type == "data"):  # Either may contain GPS positions.
            return
        if (
            is_cover
            and self._muxer == "matroska"
            and tracks.attach_cover(container, source, self._reader.first_packets)
        ):
            return
        description = tracks.describe_stream(source)
        if not (track := tracks.add_track(container, source)):
            self._dropped.append(description)
            return
        self._tracks[source.index] = track
        self._copy_properties(source, track.stream)
        if type(track) is not tracks.CopiedTrack:
            codec = track.stream.cctx.codec.canonical_name
            self.notices.append(f"Its {description} is converted to {codec}, which {self._muxer} can store.")
        elif source.type == "video" and not is_cover:
            self.notices.append(f"Its {description} is copied without upscaling.")

    def _is_generated_by_muxer(self, source: Stream) -> bool:
        """Whether `source` is an MP4 timecode or chapter track, which the muxer makes from the tags and chapters."""
        is_text = source.name == "bin_data" and Discard.all == source.discard
        return "timecode" in source.metadata or is_text

    def _copy_properties(self, source: Stream, output: Stream) -> None:
        output.disposition = source.disposition
        output.metadata.clear()
        output.metadata.update(tags := metadata.select_tags(source.metadata, self._options.strip))
        self._stream_tags.append(tags)

    def _mux_packets(self, container: av.container.OutputContainer, packets: list[av.Packet]) -> None:
        for packet in packets:
            if track := self._tracks.get(packet.stream_index):
                try:
                    converted = list(track.convert(packet))
                except av.InvalidDataError as error:
                    raise InputError(
                        f"{self._reader.name}: its {tracks.describe_stream(track.source)} is corrupt."
                    ) from error
                container.mux(converted)

    def _report_video_changes(self, video: VideoTrack) -> None:
        reader, (codec, _, format) = self._reader, video.encoding
        source_codec, source_format = reader.stream.cctx.codec.canonical_name, reader.first_image.format
        if codec != source_codec and not self._options.video_codec:
            self.notices.append(
                f"Its codec, {source_codec}, cannot be written here, so {codec} is used. See --video-codec."
            )
        if planes.get_bit_depth(format) < planes.get_bit_depth(source_format) or planes.get_subsampling(
            format
        ) > planes.get_subsampling(source_format):
            self.notices.append(f"Its pixel format is reduced from {source_format.name} to {format.name}.")
        if video.has_rounded_timestamps:
            self.notices.append(
                "AVI starts at zero and has a constant frame rate, so some timestamps change."
            )
        if reader.uses_alpha and not planes.has_alpha(format):
            self._dropped.append("the alpha channel")

    def _report_missing_metadata(self, video: VideoTrack) -> None:
        """Read the output back, because muxers silently omit what their format cannot store."""
        self._file.seek(0)
        with contextlib.closing(VideoReader(self._file, self._reader.name, 2**62, 1)) as output:
            keys = metadata.list_missing_tags(self._tags, output.container.metadata)
            # Muxers move attachments and cover art to the end, so tags are matched by key and value.
            for tags in self._stream_tags:
                candidates = [
                    metadata.list_missing_tags(tags, each.metadata) for each in output.container.streams
                ]
                keys.extend(sorted(candidates, key=len)[0])
            if keys:
                self._dropped.append(f"the tags {', '.join(dict.fromkeys(keys))}")
            if len(output.container.chapters()) < len(self._reader.container.chapters()):
                self._dropped.append("chapters")
            if get_display_matrix(output.first_image)[:5] != get_display_matrix(self._reader.first_image)[:5]:
                self._dropped.append("the rotation")
            if (
                abs((to_fraction(output.stream.sample_aspect_ratio) or 1) / video.pixel_aspect_ratio - 1)
                > 0.01
            ):
                self._dropped.append("the pixel aspect ratio")
            if colour.lacks_tags(video.tags, output.first_image):
                self.notices.append(
                    "Its colour tags cannot be stored, so players may shift its colours. Write MP4 or MKV instead."
                )
            side_data_types = [*self._reader.frame_side_data, *self._reader.stream.cctx.coded_side_data]
            self._dropped += metadata.list_dropped_side_data(side_data_types, output.frame_side_data)
