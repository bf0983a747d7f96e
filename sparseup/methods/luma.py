"""Tile upscalers for the methods that code luma only, and upscale chroma by cubic interpolation."""

from collections.abc import Callable

import numpy as np

from sparseup.image import resample
from sparseup.image.luma import LUMA_WEIGHTS
from sparseup.methods.model import TileUpscaler

CUBIC_RADIUS = 2
"""Support radius of cubic interpolation, in input pixels."""


def interpolate_cubic(
    tile: np.ndarray, scale: int, halo: int, out: np.ndarray, residual: np.ndarray | None = None
) -> None:
    """Write the cubic upscale of `tile` without its `halo` to `out`, adding the plane `residual` to each channel."""
    rows, columns = (
        resample.compute_taps(size, size * scale).slice_outputs(halo * scale, (size - halo) * scale)
        for size in tile.shape[:2]
    )
    resample.resample(tile, rows, columns, out, residual)


def make_upscaler(
    compute_residual: Callable[[np.ndarray, np.ndarray], None], scale: int, halo: int, align: int = 1
) -> TileUpscaler:
    """Wrap `compute_residual(luma, out)`, which writes the residual of cubic interpolation as float32 pixel values."""

    def upscale_tile(tile: np.ndarray, out: np.ndarray, edge_padding: np.ndarray) -> None:
        if tile.shape[2] == 1:
            plane = tile.astype(np.float32, copy=False)
        else:
            from sparseup.kernels.sparse.patches import to_luma

            plane = np.empty((*tile.shape[:2], 1), np.float32)
            to_luma(tile.ravel(), LUMA_WEIGHTS, plane.ravel())
        residual = np.empty((*out.shape[:2], 1), np.float32)
        compute_residual(plane, residual)
        interpolate_cubic(tile, scale, halo, out, residual)

    return TileUpscaler(scale, halo, upscale_tile, align)
