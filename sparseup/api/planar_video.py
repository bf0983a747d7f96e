"""Upscaling of decoded video frames, independent of their container.

The model upscales luma as a grey image. Chroma is interpolated at its sample positions, unless it is noisy. The
frames are never converted to another colour space, so their matrix need not be known and no colour is clipped.
"""

import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple, TypeVar

import numpy as np

from sparseup import pipeline
from sparseup.api.result import Result
from sparseup.api.sizing import compute_sizing
from sparseup.api.targets import Target
from sparseup.api.upscaler import Upscaler
from sparseup.errors import OptionError
from sparseup.image import resample
from sparseup.image.types import Layout, Page
from sparseup.image.value_range import ValueRange
from sparseup.options import list_ignored_options
from sparseup.pipeline.chroma_planes import GuidedChroma
from sparseup.restoration.frame_planner import FramePlan, FramePlanner
from sparseup.runtime.thread_pool import MEMORY_BUDGET_BYTES

T = TypeVar("T")
_BLACK, _WHITE, _MAX_CHROMA = 16, 235, 240
"""The limited range at 8 bits."""


@dataclass(frozen=True)
class PlanarFormat:
    """The layout of a video frame. Each plane is an array (height, width, channel)."""

    height: int
    width: int
    bits: int = 8
    plane_count: int = 3
    """1 for grey or interleaved RGB, 3 for Y, Cb and Cr, and 4 with alpha."""
    subsampling: tuple[int, int] = (1, 1)
    """The luma rows and columns per chroma sample."""
    cosited: tuple[bool, bool] = (False, False)
    """Vertically and horizontally: whether a chroma sample is at the first of its luma samples, not their centre."""
    full_range: bool = False
    channel_count: int = 1
    """Of the first plane: 3 for interleaved RGB and 4 for RGBA, which are full range."""

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.uint8 if self.bits == 8 else np.uint16)

    @property
    def plane_shapes(self) -> list[tuple[int, int, int]]:
        chroma = -(-self.height // self.subsampling[0]), -(-self.width // self.subsampling[1]), 1
        full_size = self.height, self.width, self.channel_count
        return [full_size, chroma, chroma, full_size][: self.plane_count]

    @property
    def frame_bytes(self) -> int:
        return sum(map(math.prod, self.plane_shapes)) * self.dtype.itemsize


class _PlannedFrame(NamedTuple):
    planes: Sequence[np.ndarray]
    plan: FramePlan
    chroma_plan: FramePlan | None
    """None if chroma is only interpolated."""


class PlanarUpscaler:
    """Upscales the frames of one video stream from the format `source` to the format `output`.

    `transposed` is for a stream that is displayed rotated by 90 degrees: the settings give its displayed size.
    `is_encoded` is as for `compute_sizing`.
    """

    def __init__(
        self, upscaler: Upscaler, source: PlanarFormat, transposed: bool = False, is_encoded: bool = False
    ) -> None:
        self._upscaler, self._source, settings = upscaler, source, upscaler.settings
        self._is_transposed, order = transposed, -1 if transposed else 1
        displayed_height, displayed_width = (source.height, source.width)[::order]
        subsampling = source.subsampling[::-1] if transposed else source.subsampling
        sizing = compute_sizing(
            displayed_height, displayed_width, settings, subsampling=subsampling, is_encoded=is_encoded
        )
        if settings.pad or sizing.is_copy:
            raise OptionError(
                f"{'--pad' if settings.pad else '--larger copy'} applies to images, not to video."
            )
        pipeline.check_result_size(math.prod(sizing.size), settings)
        self._size = sizing.size[::-1] if transposed else sizing.size
        (top, left), (height, width) = sizing.crop[:2][::order], sizing.crop[2:][::order]
        self._crop = np.s_[top : top + height, left : left + width]
        self.output = replace(source, height=self._size[0], width=self._size[1])
        is_stretched = settings.width and settings.height
        self.pixel_aspect_factor = (
            Fraction(width * self._size[0], height * self._size[1]) if is_stretched else Fraction(1)
        )
        """What to multiply the sample aspect ratio by, so that the video is displayed in the same shape."""
        self.notices = dict.fromkeys(
            [*sizing.notices, *list_ignored_options(settings, "video", "background")]
        )
        if not isinstance(settings.dpi, str):
            self.notices["Video has no resolution field, so --dpi is not stored."] = None

        self._planner = FramePlanner(upscaler.model, settings)
        nearest = self._planner.requires_nearest
        layout = Layout.from_channel_count(
            source.channel_count, source.dtype, None if source.bits == 8 else source.bits
        )
        # The format's range, whatever a frame contains. A range that followed the frames would flicker.
        value_range = ValueRange(0, layout.peak, (0, layout.peak))
        self._page = Page(height, width, layout, discrete=nearest, ranges=(value_range,) * 2)
        axes = list(
            zip((top, left), (height, width), self._size, source.subsampling, source.cosited, strict=True)
        )
        self._chroma_positions = [_compute_chroma_positions(*axis) for axis in axes]
        kernel = "nearest" if nearest else upscaler.model.kernel
        self._chroma_taps = [resample.compute_taps_at(*axis, kernel) for axis in self._chroma_positions]
        self._chroma = None
        if source.plane_count >= 3 and not nearest and settings.restore and upscaler.model.restores:
            self._chroma = GuidedChroma(upscaler.model, settings, layout, self._chroma_positions)

    def upscale_frames(
        self,
        frames: Iterable[tuple[T, Sequence[np.ndarray]]],
        allocate_planes: Callable[[T], list[np.ndarray]] | None = None,
    ) -> Generator[tuple[T, list[np.ndarray]], None, None]:
        """Yield each frame's tag with its upscaled planes, in order. Close the generator when done.

        A dedicated thread iterates over `frames`, so a result never waits for a later frame. The input planes must
        stay unchanged until their result is yielded. `allocate_planes(tag)` is called on a worker thread for the
        arrays to write to, which may have any row stride. Without it, they are new and C-contiguous.
        """
        pool = self._upscaler.pool
        frame_budget = MEMORY_BUDGET_BYTES // 2 // (self._source.frame_bytes + self.output.frame_bytes)

        def upscale_frame(item: tuple[T, _PlannedFrame]) -> tuple[T, list[np.ndarray]]:
            (tag, frame), output = item, self.output
            if allocate_planes:
                results = allocate_planes(tag)
            else:
                results = [np.empty(shape, output.dtype) for shape in output.plane_shapes]
            self._upscale_frame(frame, results)
            return tag, results

        return pool.map_streaming(
            upscale_frame,
            self._plan_frames(frames),
            min(2 * pool.thread_count, max(2, frame_budget)),
        )

    def build_result(self, name: str, target: Target, frame_count: int) -> Result:
        input_size, output_size = (
            (each.height, each.width) if self._is_transposed else (each.width, each.height)
            for each in (self._source, self.output)
        )
        sizes = input_size, output_size
        return self._upscaler.build_result(
            name, target, sizes, frame_count, self._planner.most_frequent_diagnosis, list(self.notices)
        )

    def _plan_frames(
        self, frames: Iterable[tuple[T, Sequence[np.ndarray]]]
    ) -> Iterator[tuple[T, _PlannedFrame]]:
        for tag, planes in frames:
            plan = self._planner.plan_frame(
                planes[0][self._crop], self._page, self._size, is_scientific=False
            )
            chroma_plan = self._chroma.plan_frame(planes) if self._chroma and plan.uses_model else None
            yield tag, _PlannedFrame(planes, plan, chroma_plan)

    def _upscale_frame(self, frame: _PlannedFrame, results: list[np.ndarray]) -> None:
        planes, plan, chroma_plan = frame
        self._upscale_plane(planes[0], plan, results[0])
        if self._chroma and chroma_plan:
            self._chroma.restore_planes(planes, chroma_plan, self._upscaler.pool, results[1:3])
        else:
            for plane, out in zip(planes[1:3], results[1:3], strict=True):
                resample.resample(plane, self._chroma_taps[0], self._chroma_taps[1], out)
        if len(planes) == 4:
            self._upscale_plane(planes[3], replace(plan, colour=plan.alpha, grid=None), results[3])
        for index, (plane, out) in enumerate(zip(planes, results, strict=True)):
            self._clamp_to_range(index, plane, out)

    def _upscale_plane(self, plane: np.ndarray, plan: FramePlan, out: np.ndarray) -> None:
        upscaler, top = self._upscaler, 0
        job = pipeline.create_job(
            plane[self._crop], self._page, upscaler.model, upscaler.settings, self._size, plan
        )
        self.notices.update(dict.fromkeys(job.notices))
        for strip in job.compute_strips(upscaler.pool, 1, lambda pixel_count: None):
            out[top : top + len(strip)] = strip
            top += len(strip)

    def _clamp_to_range(self, index: int, plane: np.ndarray, out: np.ndarray) -> None:
        """Limit overshoot to the legal range, or to the range of the input `plane` where that is wider."""
        source = self._source
        low, high, shift = 0, 2**source.bits - 1, source.bits - 8
        if not source.full_range and source.channel_count == 1 and index < 3:
            low = min(_BLACK << shift, int(plane.min()))
            high = min(high, max((_MAX_CHROMA if index else _WHITE) << shift, int(plane.max())))
        if out.min() < low or out.max() > high:
            out.clip(out.dtype.type(low), out.dtype.type(high), out=out)


def _compute_chroma_positions(
    start: int, length: int, size: int, subsampling: int, cosited: bool
) -> tuple[np.ndarray, float]:
    """Return the positions of the output's chroma samples along one axis, and their spacing, in input chroma samples.

    The luma interval of `length` pixels from `start` is upscaled to `size`.
    """
    first_site = 0.5 if cosited else subsampling / 2  # In luma pixels from the edge.
    sites = start + (np.arange(-(-size // subsampling)) * subsampling + first_site) * length / size
    return (sites - first_site) / subsampling, length / size
