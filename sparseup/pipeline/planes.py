"""Splitting of a frame into planes of one or three normalised channels, and merging of their results."""

from collections.abc import Iterable, Iterator
from itertools import starmap, zip_longest

import numpy as np

from sparseup.image import nodata
from sparseup.image.types import Layout
from sparseup.image.value_range import ValueRange, measure_value_range
from sparseup.kernels.channels import copy_pixels, copy_scaled
from sparseup.pipeline.buffers import BufferPool
from sparseup.pipeline.model_pass import ModelPassStage
from sparseup.pipeline.nearest import get_nearest_indices
from sparseup.pipeline.outliers import OutlierReplacementStage
from sparseup.pipeline.stages import NO_WRAP, ArrayStage, Stage, Wrap
from sparseup.settings import Settings

_CHUNK_BYTES = 1 << 19
"""Results are denormalised in chunks of this size, which stay in the CPU cache between operations."""
_UINT8_RANGE = ValueRange(limits=(0, 255))


class Plane:
    """Channels that the model processes together. `opacity` is the uint8 (height, width) weight of their colours."""

    def __init__(
        self,
        pixels: np.ndarray,
        channels: slice,
        layout: Layout,
        opacity: np.ndarray | None,
        wrap: Wrap,
        shared_range: ValueRange | None = None,
    ) -> None:
        self.channels, self._buffers = channels, BufferPool()
        self.is_alpha = channels.start == layout.alpha
        self._nodata_value = None if self.is_alpha else layout.nodata_value
        self._original = pixels = pixels[..., channels]
        # Nodata pixels, and all pixels of a binary mask, are upscaled by nearest neighbour.
        is_mask = self.is_alpha and "mask" in layout.extras
        self._nodata_mask = (
            np.ones(pixels.shape, bool) if is_mask else nodata.find_nodata_mask(pixels, self._nodata_value)
        )
        opacities = [] if opacity is None else [opacity]
        if self._nodata_mask is not None:
            is_common_mask = (self._nodata_mask == self._nodata_mask[..., :1]).all()
            masks = np.moveaxis(self._nodata_mask[..., : 1 if is_common_mask else None], 2, 0)
            opacities = [
                np.where(mask, np.uint8(0), np.uint8(255) if opacity is None else opacity) for mask in masks
            ]
        if pixels.shape[2] == 3 and len(opacities) < 3 and _is_grey(pixels, *opacities):
            pixels = pixels[..., :1]
        parts = np.dsplit(pixels, len(opacities) or 1) if opacities[1:] else [pixels]
        if pixels.dtype == np.uint8:
            self.range = _UINT8_RANGE
        else:
            self.range = shared_range or ValueRange.from_union(
                list(starmap(measure_value_range, zip_longest(parts, opacities)))
            )
        self.source: Stage = ArrayStage(pixels, wrap, self.range)
        if opacities:
            filled = [
                _bleed_colours(ArrayStage(part, wrap, self.range), part_opacity)
                for part, part_opacity in zip(parts, opacities, strict=True)
            ]
            self.source = ArrayStage(np.dstack(filled) if filled[1:] else filled[0], wrap, ValueRange())
        if self.range.extremes:
            self.source = OutlierReplacementStage(self.source, self.range)

    def fill_tile(self, stage: Stage, rows: range, columns: range, tile: np.ndarray) -> None:
        """Write `rows` x `columns` of `stage`, the upscaled `source`, to this plane's channels of `tile`."""
        out = tile[..., self.channels]
        is_direct = tile.shape[2] == stage.channel_count and not self.range.extremes
        if is_direct and tile.dtype == np.uint8:
            stage.fill_window(rows, columns, out)
        elif (
            is_direct
            and tile.dtype == np.uint16
            and isinstance(stage, ModelPassStage)
            and stage.can_write_uint16
        ):
            stage.fill_uint16_window(
                rows, columns, out, (self.range.span, self.range.low, self.range.limits[1])
            )
        else:
            result = self._buffers.allocate((len(rows), len(columns), stage.channel_count), stage.dtype)
            stage.fill_window(rows, columns, result)
            if isinstance(self.source, OutlierReplacementStage):
                self.source.reinsert_outliers(result, rows, columns, stage.height, stage.width)
            self._store_result(result, out)
        if self._nodata_value is not None:
            nodata.offset_nodata_collisions(out, self._nodata_value, self.range.limits[1])
        if self._nodata_mask is not None:
            source_rows = get_nearest_indices(rows, len(self._nodata_mask), stage.height)
            source_columns = get_nearest_indices(columns, self._nodata_mask.shape[1], stage.width)
            y, x, channel = np.nonzero(
                self._nodata_mask[source_rows[0] : source_rows[-1] + 1]
                .take(source_columns, 1)
                .take(source_rows - source_rows[0], 0)
            )
            out[y, x, channel] = self._original[source_rows[y], source_columns[x], channel]

    def _store_result(self, result: np.ndarray, out: np.ndarray) -> None:
        if out.dtype == np.uint8:
            copy_pixels(result, out)
            return
        if out.dtype == np.uint16 and out.shape == result.shape and out[0].flags.c_contiguous:
            copy_scaled(result, self.range.span, self.range.low, self.range.limits[1], out)
            return
        row_count = max(1, _CHUNK_BYTES // result[0].nbytes)
        for top in range(0, len(out), row_count):
            copy_pixels(
                self.range.from_model(result[top : top + row_count], out.dtype), out[top : top + row_count]
            )


def split_planes(
    pixels: np.ndarray,
    layout: Layout,
    settings: Settings,
    ranges: Iterable[ValueRange] = (),
    wrap: Wrap = NO_WRAP,
) -> Iterator[Plane]:
    """Yield the planes of (height, width, channel) `pixels`. Each measures its value range unless `ranges` has it."""
    opacity, given_ranges = None, iter(ranges)
    if layout.alpha is not None and not layout.premultiplied and settings.alpha == "premultiply":
        alpha = pixels[..., layout.alpha]
        if not alpha.min() > 0 or alpha.min() < layout.peak / 4:
            if alpha.dtype != np.uint8:
                alpha = np.ceil(np.nan_to_num(alpha * np.float32(255 / layout.peak)).clip(0, 255))
            opacity = np.array(alpha, np.uint8, order="C")
    group_size = layout.model_channel_count
    for start in (0, *range(group_size, layout.channel_count)):
        channels = slice(start, start + 1 if start else group_size)
        is_masked = start < layout.colour_channel_count or (start != layout.alpha and "mask" in layout.extras)
        yield Plane(
            pixels,
            channels,
            layout,
            opacity if is_masked else None,
            wrap,
            next(given_ranges, None),
        )


def measure_shared_ranges(
    frames: Iterable[np.ndarray], layout: Layout, settings: Settings
) -> tuple[ValueRange, ...]:
    """Return, for `Page.ranges`, the union of each plane's value ranges over `frames`."""
    if layout.dtype == np.uint8:
        return ()
    frame_ranges = [[plane.range for plane in split_planes(pixels, layout, settings)] for pixels in frames]
    return tuple(ValueRange.from_union(ranges) for ranges in zip(*frame_ranges, strict=True))


def _is_grey(pixels: np.ndarray, opacity: np.ndarray | None = None) -> bool:
    for top in range(0, len(pixels), 16):  # The first rows decide for nearly every colour image.
        part = pixels[top : top + 16]
        differs = (part[..., 0] != part[..., 1]) | (part[..., 1] != part[..., 2])
        if (differs if opacity is None else differs & (opacity[top : top + 16] > 0)).any():
            return False
    return True


def _bleed_colours(source: Stage, opacity: np.ndarray) -> np.ndarray:
    """Return `source` with the colours of transparent pixels replaced by nearby visible ones (alpha bleeding)."""
    from sparseup.kernels.alpha import bleed_colours

    with np.errstate(over="ignore", invalid="ignore"):  # From nodata pixels, whose values are not used.
        pixels = source.read_window(range(source.height), range(source.width))
    out = pixels.copy()
    hidden = opacity == 0
    for channel in range(source.channel_count):
        np.copyto(out[..., channel], 0, where=hidden)
    queue = np.empty(np.count_nonzero(hidden), np.int64)
    rounding = 0.5 if source.dtype == np.uint8 else 0.0
    bleed_colours(pixels, opacity, all(source.wrap), rounding, np.zeros_like(opacity), queue, out)
    return out
