"""The stage that runs the model at one integer scale, and the choice of those scales."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from sparseup.methods.model import Model, TileFunction, TileUpscaler
from sparseup.pipeline.stages import Stage


def select_scale_passes(scales: Sequence[int], factor: float) -> tuple[int, ...]:
    """Return the fewest of `scales`, in ascending order, with the smallest product that is at least `factor`.

    If `scales` is only 1, return that one pass.
    """
    if factor < 1 or not scales:
        return ()
    if max(scales) == 1:
        return (1,)
    for pass_count in itertools.count(1):
        candidates = itertools.combinations_with_replacement(scales, pass_count)
        if sufficient := [passes for passes in candidates if math.prod(passes) >= factor]:
            return min(sufficient, key=math.prod)
    raise AssertionError


def select_model_passes(model: Model, factor: float, is_alpha: bool) -> list[tuple[Model, int]]:
    """Return the model and the scale of each pass that upscales one plane by at least `factor`.

    The `default` model does what `model` cannot: the upscaling after an x1 model, and a perceptual model's alpha.
    """
    passes = [
        (model, scale)
        for scale in select_scale_passes(model.scales, factor)
        if not (is_alpha and (model.texture_defaults or scale == 1))
    ]
    if math.prod(scale for _, scale in passes) < factor:
        from sparseup.methods.bundle import load_model

        default = load_model("default")
        passes += [(default, scale) for scale in select_scale_passes(default.scales, factor)]
    return passes


class ModelPassStage(Stage):
    """`source` upscaled by `upscaler`. `tta` enables the self-ensemble, and `preserve_flat` is for alpha."""

    def __init__(self, source: Stage, upscaler: TileUpscaler, *, tta: bool, preserve_flat: bool) -> None:
        scale = upscaler.scale
        super().__init__(
            source.height * scale, source.width * scale, source.channel_count, source.dtype, source.wrap
        )
        self._source, self._upscaler = source, upscaler
        self._run = _apply_self_ensemble(upscaler.run) if tta else upscaler.run
        if preserve_flat:
            self._run = _preserve_flat_regions(self._run, upscaler)
        self.can_write_uint16 = upscaler.run_to_uint16 is not None and self._run is upscaler.run

    def fill_window(self, rows: range, columns: range, out: np.ndarray) -> None:
        self._fill(self._run, rows, columns, out)

    def fill_uint16_window(
        self, rows: range, columns: range, out: np.ndarray, output_range: tuple[float, float, float]
    ) -> None:
        """As `fill_window` and `channels.copy_scaled`, without the float32 result. Needs `can_write_uint16`."""
        run = self._upscaler.run_to_uint16
        assert run is not None
        self._fill(lambda tile, result, padding: run(tile, result, padding, output_range), rows, columns, out)

    def _fill(self, run: TileFunction, rows: range, columns: range, out: np.ndarray) -> None:
        scale, halo, align = self._upscaler.scale, self._upscaler.halo, self._upscaler.align
        step = scale * align
        top, left = rows.start // step * align, columns.start // step * align
        bottom, right = -(-rows.stop // step) * align, -(-columns.stop // step) * align
        tile = self._source.read_window(range(top - halo, bottom + halo), range(left - halo, right + halo))
        size = (bottom - top) * scale, (right - left) * scale
        edge_distances = [[top, self._source.height - bottom], [left, self._source.width - right]]
        edge_padding = np.maximum(halo - np.array(edge_distances), 0) * ~np.array(self.wrap)[:, None]
        if size == out.shape[:2]:
            run(tile, out, edge_padding)
        else:
            aligned = np.empty((*size, self.channel_count), out.dtype)
            run(tile, aligned, edge_padding)
            y, x = rows.start - top * scale, columns.start - left * scale
            out[:] = aligned[y : y + len(rows), x : x + len(columns)]


def _apply_self_ensemble(run: TileFunction) -> TileFunction:
    """Wrap `run` to average its results over the eight flips and rotations of a tile (test-time augmentation)."""

    def run_ensemble(tile: np.ndarray, out: np.ndarray, edge_padding: np.ndarray) -> None:
        total = np.zeros(out.shape, np.uint16 if out.dtype == np.uint8 else np.float64)
        for axes, y_step, x_step in itertools.product(((0, 1, 2), (1, 0, 2)), (1, -1), (1, -1)):
            tile_view, total_view = (array.transpose(axes)[::y_step, ::x_step] for array in (tile, total))
            result = np.empty(total_view.shape, out.dtype)
            padding = np.array([edge_padding[axes[0], ::y_step], edge_padding[axes[1], ::x_step]])
            run(np.ascontiguousarray(tile_view), result, padding)
            for channel in range(out.shape[2]):
                total_view[..., channel] += result[..., channel]
        # Round half to even, so that the mean brightness is unbiased.
        out[:] = (total + 3 + (total >> 3 & 1)) >> 3 if out.dtype == np.uint8 else total / 8

    return run_ensemble


def _preserve_flat_regions(run: TileFunction, upscaler: TileUpscaler) -> TileFunction:
    """Wrap `run` to replicate each pixel that equals its eight neighbours, so that opaque alpha cannot ring."""
    halo, scale = upscaler.halo, upscaler.scale
    if halo == 0:
        return run

    def run_preserving(tile: np.ndarray, out: np.ndarray, edge_padding: np.ndarray) -> None:
        padded = tile[halo - 1 : len(tile) - halo + 1, halo - 1 : tile.shape[1] - halo + 1, 0]
        flat_rows = (padded[:, :-2] == padded[:, 1:-1]) & (padded[:, 1:-1] == padded[:, 2:])
        centre = padded[1:-1, 1:-1]
        flat = flat_rows[:-2] & flat_rows[1:-1] & flat_rows[2:]
        flat &= (padded[:-2, 1:-1] == centre) & (padded[2:, 1:-1] == centre)
        if flat.all():
            out[:] = centre[0, 0]
            return
        run(tile, out, edge_padding)
        for y, x in itertools.product(range(scale), repeat=2):
            np.copyto(out[y::scale, x::scale, 0], centre, where=flat)

    return run_preserving
