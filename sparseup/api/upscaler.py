"""Upscaling of one image file: check its headers, then decode, plan, upscale and encode its frames."""

import contextlib
import io
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import TYPE_CHECKING, Any, BinaryIO

from sparseup import pipeline
from sparseup.api.frames import OrderedStep, PlannedFrame, SequencePosition, mark_discrete_pages, plan_frames
from sparseup.api.page_layout import estimate_peak_memory, is_unchanged_copy, lay_out_pages
from sparseup.api.result import Result
from sparseup.api.sizing import COPY_NOTICE
from sparseup.api.targets import STREAM_NAME, Target, copy_stream
from sparseup.errors import InputError, OutputError, wrap_os_errors
from sparseup.image.padding import pad_strips
from sparseup.image.types import ImageData, Page, Strips, peek
from sparseup.io.convert import convert_image
from sparseup.io.formats import Format
from sparseup.io.reading import get_source_name, open_image
from sparseup.methods.model import Model
from sparseup.pipeline.tiling import MAX_TILE_SIDE
from sparseup.restoration.diagnosis import Diagnosis
from sparseup.restoration.frame_planner import FramePlanner
from sparseup.runtime.thread_pool import ThreadPool
from sparseup.settings import Settings

if TYPE_CHECKING:
    from sparseup.runtime.syncer import Syncer

_MAX_UNTILED_FRAME_PIXELS = (2 * MAX_TILE_SIDE) ** 2


@dataclass(frozen=True)
class Upscaler:
    """The state that the files of one run have in common."""

    model: Model
    settings: Settings
    pool: ThreadPool
    thread_budget: int
    """The number of threads available to one file, which decides its tile grid."""
    report_progress: Callable[[float], None] = lambda fraction: None
    """Called with each newly finished fraction of a file."""
    position: SequencePosition | None = None
    """For an image in a stream of images."""
    syncer: "Syncer | None" = None
    """If given, it syncs and renames finished files in the background."""

    def build_result(
        self,
        name: str,
        target: Target,
        sizes: tuple[tuple[int, int], tuple[int, int]],
        frame_count: int,
        diagnosis: Diagnosis | None,
        notices: Iterable[str],
    ) -> Result:
        """`sizes` is the (width, height) of the input and of the output."""
        denoise = diagnosis.strength if diagnosis else 0.0
        diagnosis, notices = diagnosis if self.model.restores else None, tuple(dict.fromkeys(notices))
        return Result(
            name, target.name, "done", *sizes, frame_count, denoise, notices=notices, diagnosis=diagnosis
        )

    def upscale_bytes(
        self, content: bytes | bytearray, name: str, target: Target, format: Format | None
    ) -> Result:
        """Upscale an image file in memory. Error messages call it `name`."""
        try:
            return self.upscale_image(io.BytesIO(content), target, format)
        except (InputError, OutputError) as error:
            if not str(error).startswith(f"{STREAM_NAME}: "):
                raise
            raise type(error)(name + str(error).removeprefix(STREAM_NAME)) from error.__cause__

    def upscale_image(self, source: str | BinaryIO, target: Target, format: Format | None) -> Result:
        """Upscale the image file `source` to `target`, in `format` or else in its own format."""
        settings, name = self.settings, get_source_name(source)
        with (
            open_image(source, settings.max_pixels) as (source_format, image),
            contextlib.ExitStack() as stack,
        ):
            format, source_pages = format or source_format, image.pages
            # Nothing is decoded before the result's size is checked and the memory is reserved.
            with _prefix_output_errors(name), self._run_in_order("reserve"):
                stack.enter_context(
                    self.pool.reserve_memory(estimate_peak_memory(source_pages, format, settings))
                )
            if format is source_format and is_unchanged_copy(source_pages, settings):
                return self._copy_file(source, image, target)
            position = self.position if len(source_pages) == 1 else None
            planner = position.planner if position else FramePlanner(self.model, settings)
            if position:
                image = peek(image)[1]  # Decode in parallel with the other images of the stream.
            with _prefix_output_errors(name), self._run_in_order("plan"):
                image = convert_image(mark_discrete_pages(image, planner), source_format, format, settings)
                input_size = image.pages[0].size
                image, pages = lay_out_pages(image, source_pages, format, target.name, settings)
                frames = plan_frames(image, source_pages, pages, planner, name, settings.larger == "copy")
                if position:
                    frames = iter(list(frames))
            image.notices.extend(target.add_sidecars(pages[0].metadata))
            diagnoses: list[Diagnosis | None] = []
            with target.open() as stream:
                strips = self._upscale_frames(frames, pages, diagnoses, image.notices)
                upscaled: ImageData[Any] = replace(image, pages=pages, frames=strips)  # type: ignore[arg-type]
                format.codec.write(stream, upscaled, settings.quality, self.pool)
        diagnosis = diagnoses[0] if image.loop_count is None else planner.most_frequent_diagnosis
        sizes = input_size[::-1], pages[0].size[::-1]
        return self.build_result(name, target, sizes, len(pages), diagnosis, image.notices)

    def _copy_file(self, source: str | BinaryIO, image: ImageData[Any], target: Target) -> Result:
        """Copy the bytes of `source`, whose content is `image`, for `--larger copy`."""
        name, page = get_source_name(source), image.pages[0]
        with self._run_in_order("plan"):
            deque(image.frames, 0)  # A corrupt file must fail here too.
        notices = [COPY_NOTICE, *target.add_sidecars(page.metadata)]
        with contextlib.ExitStack() as stack:
            if isinstance(source, str):
                with wrap_os_errors(InputError, name):
                    source = stack.enter_context(open(source, "rb"))
            copy_stream(source, stack.enter_context(target.open()))
        sizes = page.size[::-1], page.size[::-1]
        return self.build_result(name, target, sizes, len(image.pages), None, notices)

    def _run_in_order(self, step: OrderedStep) -> contextlib.AbstractContextManager[None]:
        return self.position.run_in_order(step) if self.position else contextlib.nullcontext()

    def _upscale_frames(
        self,
        frames: Iterator[PlannedFrame],
        pages: list[Page],
        diagnoses: list[Diagnosis | None],
        notices: list[str],
    ) -> Iterator[tuple[Strips, Fraction]]:
        """Upscale `frames` lazily to the sizes of `pages`, appending to `diagnoses` and `notices`."""
        total_pixels = sum(math.prod(page.content_size) for page in pages)

        def pair_frames() -> Iterator[tuple[PlannedFrame, Page]]:
            for frame, page in zip(frames, pages, strict=True):
                diagnoses.append(frame.plan.diagnosis)
                yield frame, page

        def compute_strips(frame: PlannedFrame, page: Page, pool: ThreadPool, thread_budget: int) -> Strips:
            job = pipeline.create_job(
                frame.pixels, frame.page, self.model, self.settings, page.content_size, frame.plan
            )
            notices.extend(job.notices)
            strips = job.compute_strips(
                pool, thread_budget, lambda count: self.report_progress(count / total_pixels)
            )
            return pad_strips(strips, page) if page.padding else strips

        def compute_frame(pair: tuple[PlannedFrame, Page]) -> tuple[Strips, Fraction]:
            return list(compute_strips(*pair, ThreadPool(1), 1)), pair[0].delay

        are_small = all(page.height * page.width <= _MAX_UNTILED_FRAME_PIXELS for page in pages)
        if len(pages) > self.thread_budget and are_small:  # One thread per frame computes no halo twice.
            return self.pool.map(compute_frame, pair_frames())
        return (
            (compute_strips(frame, page, self.pool, self.thread_budget), frame.delay)
            for frame, page in pair_frames()
        )


@contextlib.contextmanager
def _prefix_output_errors(name: str) -> Iterator[None]:
    try:
        yield
    except OutputError as error:
        raise OutputError(f"{name}: {error}") from None
