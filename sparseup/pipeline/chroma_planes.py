"""Denoising of a video's chroma planes by the model, guided by luma at the chroma resolution."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sparseup.image import resample
from sparseup.image.luma import LUMA_WEIGHTS
from sparseup.image.types import Layout, Page
from sparseup.image.value_range import ValueRange
from sparseup.methods.model import Model
from sparseup.pipeline.upscale_job import UpscaleJob
from sparseup.restoration.chroma_planner import ChromaPlanner
from sparseup.restoration.frame_planner import FramePlan
from sparseup.runtime.thread_pool import ThreadPool
from sparseup.settings import Settings

_RED, _GREEN, _BLUE = (float(weight) for weight in LUMA_WEIGHTS)
_CB_GAIN, _CR_GAIN = 2 * (1 - _BLUE), 2 * (1 - _RED)


class GuidedChroma:
    """Upscales Cb and Cr as an RGB image of their own size, which for 4:2:0 costs a quarter of the luma pass.

    The conversion to RGB is inverted afterwards, so it need not be the stream's own. `luma_layout` gives the bit
    depth, and `positions` has, for each axis, the output samples' positions and spacing in input chroma samples.
    """

    def __init__(
        self,
        model: Model,
        settings: Settings,
        luma_layout: Layout,
        positions: Sequence[tuple[np.ndarray, float]],
    ) -> None:
        self._model, self._settings = model, settings
        self._layout, self._scale = replace(luma_layout, colour="rgb"), model.scales[0]
        self._neutral = np.float32((luma_layout.peak + 1) / 2)
        self._planner = ChromaPlanner(model, settings)
        self._input_taps = [resample.compute_taps_at(centres, step) for centres, step in positions]
        self._upscaled_taps = [
            resample.compute_taps_at((centres + 0.5) * self._scale - 0.5, step * self._scale)
            for centres, step in positions
        ]

    def plan_frame(self, planes: Sequence[np.ndarray]) -> FramePlan | None:
        """Return the plan for the next frame of (Y, Cb, Cr) `planes`, or None if interpolation suffices."""
        page = self._build_page(planes)
        return self._planner.plan_frame(planes[0], page, lambda: self._convert_to_rgb(planes))

    def restore_planes(
        self, planes: Sequence[np.ndarray], plan: FramePlan, pool: ThreadPool, results: Sequence[np.ndarray]
    ) -> None:
        """Write the restored Cb and Cr of `planes` to `results`."""
        page, rgb = self._build_page(planes), self._convert_to_rgb(planes)
        size = page.height * self._scale, page.width * self._scale
        upscaled = UpscaleJob(rgb, page, self._model, self._settings, size, plan).compute_pixels(pool)
        for plane, before, after, out in zip(
            planes[1:3], self._extract_chroma(rgb), self._extract_chroma(upscaled), results, strict=True
        ):
            # Colours outside the RGB gamut were clipped. The clipped part bypasses the model.
            clipped = plane - before
            clipped[np.abs(clipped) <= 1] = 0
            bypass = (
                resample.apply(clipped, self._input_taps[0], self._input_taps[1])[..., 0]
                if clipped.any()
                else None
            )
            resample.resample(after, self._upscaled_taps[0], self._upscaled_taps[1], out, bypass)

    def _build_page(self, planes: Sequence[np.ndarray]) -> Page:
        peak = self._layout.peak
        return Page(
            len(planes[1]), planes[1].shape[1], self._layout, ranges=(ValueRange(0, peak, (0, peak)),)
        )

    def _convert_to_rgb(self, planes: Sequence[np.ndarray]) -> np.ndarray:
        sides = zip(planes[0].shape[:2], planes[1].shape[:2], strict=True)
        rows, columns = (resample.compute_taps(luma_side, side, "box") for luma_side, side in sides)
        luma = resample.apply(planes[0], rows, columns, np.float32)
        blue, red = (planes[1] - self._neutral) * _CB_GAIN, (planes[2] - self._neutral) * _CR_GAIN
        green = red * (-_RED / _GREEN) - blue * (_BLUE / _GREEN)
        rgb = np.concatenate([luma + red, luma + green, luma + blue], axis=2)
        return np.rint(rgb, out=rgb).clip(0, self._layout.peak).astype(self._layout.dtype)

    def _extract_chroma(self, rgb: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        red, green, blue = (rgb[..., index, None].astype(np.float32) for index in range(3))
        luma = red * _RED + green * _GREEN + blue * _BLUE
        return (blue - luma) / _CB_GAIN + self._neutral, (red - luma) / _CR_GAIN + self._neutral
