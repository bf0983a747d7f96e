"""Upscaling of one frame: a chain of stages for each plane, run tile by tile."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from sparseup.image.types import Page
from sparseup.methods.model import InferenceOptions, Model
from sparseup.pipeline import tiling
from sparseup.pipeline.buffers import BufferPool
from sparseup.pipeline.configuration import build_inference_options
from sparseup.pipeline.model_pass import ModelPassStage, select_model_passes
from sparseup.pipeline.nearest import NearestUpscaleJob
from sparseup.pipeline.planes import Plane, split_planes
from sparseup.pipeline.stages import ChromaDenoiseStage, ResampleStage, Stage, Wrap
from sparseup.restoration.frame_planner import FramePlan
from sparseup.runtime.thread_pool import Task, ThreadPool
from sparseup.settings import Settings

MAX_STRIP_BYTES = 64 << 20
"""The size limit of a row of tiles, unless the input itself is far larger."""
_USUAL_MAX_SCALE = 4
"""Any model repeats above this scale. One that must repeat below it gets a notice."""
_REPEAT_NOTICE = "The model's largest scale is x{}, so it is applied {} times: {}."
_X1_NOTICE = "The model is x1, so its result is upscaled by the default model. -s 1 keeps the size."


def create_job(
    pixels: np.ndarray, page: Page, model: Model, settings: Settings, size: tuple[int, int], plan: FramePlan
) -> "UpscaleJob | NearestUpscaleJob":
    """Return the job that upscales (height, width, channel) `pixels` to the height and width `size`, by `plan`."""
    if plan.nearest:
        return NearestUpscaleJob(pixels, size, plan.notices)
    return UpscaleJob(pixels, page, model, settings, size, plan)


class UpscaleJob:
    """The lazily computed result for one frame. The arguments are those of `create_job`."""

    def __init__(
        self,
        pixels: np.ndarray,
        page: Page,
        model: Model,
        settings: Settings,
        size: tuple[int, int],
        plan: FramePlan,
    ) -> None:
        self._extents: list[tuple[float, float]] = [(0, page.height), (0, page.width)]
        """For each axis, the start and length of the interval of input pixels that the result shows."""
        if plan.grid:
            pixels = plan.grid.extract_cells(pixels)
            page = replace(page, height=len(pixels), width=pixels.shape[1])
            self._extents = [(axis.start, axis.length) for axis in plan.grid]
        self._page, self._model, self._settings, self._plan = page, model, settings, plan
        self.height, self.width = size
        min_factor, max_factor = sorted(
            side / length for side, (_, length) in zip(size, self._extents, strict=True)
        )
        # The model scales both axes equally, so the rest of an extreme stretch is interpolated.
        self._factor = max(1, min(max_factor, 4 * max(min_factor, 1)))
        self._scales = [scale for _, scale in self._select_passes(is_alpha=False)]
        self.notices = plan.notices
        if len(self._scales) > 1 and model.scales == (1,):
            self.notices += (_X1_NOTICE,)
        elif len(self._scales) > 1 and model.scales[-1] < _USUAL_MAX_SCALE:
            passes = ", then ".join(f"x{scale}" for scale in self._scales)
            self.notices += (_REPEAT_NOTICE.format(model.scales[-1], len(self._scales), passes),)
        self._halo = 0
        wrap = Wrap(False, True) if plan.is_panorama else Wrap(*[settings.edge == "wrap"] * 2)
        planes = split_planes(pixels, page.layout, settings, page.ranges, wrap)
        self._planes = [(plane, self._build_stages(plane)) for plane in planes]

    def _select_passes(self, is_alpha: bool) -> list[tuple[Model, int]]:
        return select_model_passes(self._model, self._factor, is_alpha) if self._plan.uses_model else []

    def _build_stages(self, plane: Plane) -> Stage:
        settings, stage = self._settings, plane.source
        plan = self._plan.alpha if plane.is_alpha else self._plan.colour
        passes = self._select_passes(plane.is_alpha)
        # Float input may span many orders of magnitude, which fixed point cannot represent.
        quantise_floats = self._page.layout.dtype == np.uint16 and not self._plan.colour.is_scientific
        for model, scale in passes:
            source = stage
            if stage.channel_count == 3 and plan.chroma_threshold:
                stage = ChromaDenoiseStage(stage, plan.chroma_threshold)
            options = (
                build_inference_options(settings, plan) if model is self._model else InferenceOptions(plan)
            )
            options = replace(options, quantise_floats=quantise_floats)
            upscaler = model.get_upscaler(scale, stage.channel_count, stage.dtype, options)
            stage = ModelPassStage(stage, upscaler, tta=settings.tta, preserve_flat=plane.is_alpha)
            if plan.grain_fraction:
                from sparseup.pipeline.grain import GrainStage

                stage = GrainStage(source, stage, plan.grain_fraction, plan.grain_blur)
            self._halo, plan = max(self._halo, upscaler.halo), plan.to_later_pass()
        total_scale, size = math.prod(scale for _, scale in passes), (self.height, self.width)
        extents = [(start * total_scale, length * total_scale) for start, length in self._extents]
        if extents != [(0, side) for side in size] or (stage.height, stage.width) != size:
            stage = ResampleStage(stage, size, self._model.kernel, extents)
        return stage

    def compute_window(self, rows: range, columns: range) -> np.ndarray:
        """Return these `rows` and `columns` of the result, computed on the calling thread."""
        out = np.empty((len(rows), len(columns), self._page.layout.channel_count), self._page.layout.dtype)
        self._fill_tile(rows, columns, out)
        return out

    def compute_pixels(
        self, pool: ThreadPool, report_pixels: Callable[[int], None] = lambda count: None
    ) -> np.ndarray:
        """Return the complete result. `report_pixels` gets each tile's area."""
        out = np.empty((self.height, self.width, self._page.layout.channel_count), self._page.layout.dtype)
        rows, columns = self._choose_tiles(pool.thread_count, streaming=False)
        tasks = [
            task
            for span in rows
            for task in self._submit_tiles(pool, span, columns, out[span.start : span.stop])
        ]
        for task in tasks:
            report_pixels(pool.wait_for_result(task))
        return out

    def compute_strips(
        self, pool: ThreadPool, thread_budget: int, report_pixels: Callable[[int], None]
    ) -> Iterator[np.ndarray]:
        """Yield the result as rows of tiles for `thread_budget` threads. `report_pixels` gets each tile's area."""
        rows, columns = self._choose_tiles(thread_budget, streaming=True)
        # Queue enough tiles behind the current strip to occupy the other threads.
        max_pending = math.ceil(2 * (pool.thread_count - 1) / len(columns))
        pending: deque[tuple[np.ndarray, list[Task[int]]]] = deque()
        buffers, layout = BufferPool(), self._page.layout

        def wait_for_strip() -> np.ndarray:
            strip, tasks = pending.popleft()
            for task in tasks:
                report_pixels(pool.wait_for_result(task))
            return strip

        for span in rows:
            strip = buffers.allocate((len(span), self.width, layout.channel_count), layout.dtype)
            pending.append((strip, self._submit_tiles(pool, span, columns, strip)))
            if len(pending) > max_pending:
                yield wait_for_strip()
        while pending:
            yield wait_for_strip()

    def _choose_tiles(self, thread_budget: int, streaming: bool) -> tuple[list[range], list[range]]:
        """Return the tiles' row and column spans in the result. The limit applies to the last pass's input."""
        page, earlier_scale = self._page, math.prod(self._scales[:-1])
        height, width = page.height * earlier_scale, page.width * earlier_scale
        if self._settings.tile:
            row_count, column_count = (
                math.ceil(side / self._settings.tile) for side in (page.height, page.width)
            )
        else:
            result_bytes = self.height * self.width * page.row_bytes // page.width
            max_strip_rows = height * max(MAX_STRIP_BYTES, page.nbytes // 3) // result_bytes
            side = tiling.MAX_TILE_SIDE if streaming else tiling.get_in_memory_tile_side(self._halo)
            max_height = min(side, max(16, max_strip_rows)) if streaming else side
            row_count, column_count = tiling.choose_grid(
                height, width, self._halo, thread_budget, (max_height, side)
            )
        return tiling.split_axis(row_count, height, self.height), tiling.split_axis(
            column_count, width, self.width
        )

    def _submit_tiles(
        self, pool: ThreadPool, rows: range, columns: list[range], strip: np.ndarray
    ) -> list[Task[int]]:
        return [
            pool.submit(partial(self._fill_tile, rows, span, strip[:, span.start : span.stop]))
            for span in columns
        ]

    def _fill_tile(self, rows: range, columns: range, tile: np.ndarray) -> int:
        for plane, stage in self._planes:
            plane.fill_tile(stage, rows, columns, tile)
        layout = self._page.layout
        if layout.premultiplied and layout.dtype.kind != "f" and self._settings.alpha == "premultiply":
            for channel in range(layout.colour_channel_count):
                np.minimum(tile[..., channel], tile[..., layout.alpha], out=tile[..., channel])
        return len(rows) * len(columns)
