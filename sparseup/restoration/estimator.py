"""The degradation estimator: a convolutional network that diagnoses a bounded sample of an image.

Its output selects the coder's weights, so it must be the same on every processor: the convolutions and the
pooling are in integers, and the rest is float64 in a fixed order.
"""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from sparseup.kernels import gemm
from sparseup.kernels.features import FEATURE_ONE, MAX_FEATURE, Layer, apply_layer
from sparseup.kernels.quantisation import quantise_filters, quantise_zero_sum_filters
from sparseup.restoration.diagnosis import LEARNED_FIELD_COUNT, MAX_DETAIL, Diagnosis

CELL_SIZE = 48
MIN_SIDE = 16
"""An image with a shorter side has too few pixels for an estimate."""
_MAX_CELL_COUNT = 28
_MAX_GRID_SIDE = 12
"""The maximum number of candidate cells in a row or a column."""
_JPEG_BLOCK_SIZE = 8
"""Cells start on multiples of this, so that the block grid has the same phase in all of them."""

LAYERS = (Layer(3, 1, 3, 16, True), Layer(3, 1, 16, 16), Layer(2, 2, 16, 32), *[Layer(3, 1, 32, 32)] * 2)
PIXEL_SCALE = 4
"""In 8-bit levels. The first layer compresses contrast that is well above this."""
HEAD_COUNT = 2
"""Besides the mean, features are pooled with weights (f + ATTENTION_OFFSET)^3, where f is one of the first features.
So the sharpest or the smoothest regions can dominate the estimate, and overlays can be ignored."""
ATTENTION_OFFSET = 0.25
POOLED_FEATURE_COUNT = (HEAD_COUNT + 1) * LAYERS[-1].outputs
_HANDCRAFTED_FEATURE_COUNT = 27
WIDTHS = (POOLED_FEATURE_COUNT + _HANDCRAFTED_FEATURE_COUNT, 96, 64, LEARNED_FIELD_COUNT)

SHAPES: dict[str, tuple[int, ...]] = {
    **{f"filters{i}": (each.size, each.size, each.inputs, each.outputs) for i, each in enumerate(LAYERS)},
    **{f"biases{i}": (each.outputs,) for i, each in enumerate(LAYERS)},
    **{f"dense{i}": (WIDTHS[i] + 1, WIDTHS[i + 1]) for i in range(len(WIDTHS) - 1)},
}


class Estimator:
    def __init__(self, weights: Mapping[str, np.ndarray]) -> None:
        self.weights = weights

    def __call__(self, cells: np.ndarray, header_compression: float) -> Diagnosis:
        """Diagnose the uint8 `cells` of `sample_cells`, given the compression that the file's header declares."""
        plane = cells[:, ::2, :, cells.shape[3] // 2].astype(np.int64)
        second_differences = np.diff(plane, 2)
        detail = min(
            math.isqrt(int((second_differences * second_differences).sum()) // second_differences.size)
            // 4
            * 4,
            MAX_DETAIL,
        )
        return replace(
            Diagnosis.from_vector(self.predict_vector(cells, header_compression)), detail=float(detail)
        )

    @staticmethod
    def sample_cells(pixels: np.ndarray, to_uint8: Callable[[np.ndarray], np.ndarray]) -> np.ndarray | None:
        """Return (cell, side, side, channel), or None below MIN_SIDE. `to_uint8` converts cells to grey or RGB."""
        if min(pixels.shape[:2]) < MIN_SIDE:
            return None
        offsets, side = _get_cell_corners(*pixels.shape[:2])
        return _select_cells(
            to_uint8(np.stack([pixels[top : top + side, left : left + side] for top, left in offsets]))
        )

    def predict_vector(self, cells: np.ndarray, header_compression: float) -> np.ndarray:
        shape = (*cells.shape[:3], 3)
        activations = np.zeros(np.prod(shape) + 1, np.int16)[:-1].reshape(shape)
        activations[...] = cells
        for layer, (packed, table) in zip(LAYERS, self._packed, strict=True):
            activations = apply_layer(layer, activations, packed, table)
        activations = activations.reshape(-1, activations.shape[3]).astype(float)
        # These sums stay below 2^53, so they are exact in any order.
        raised = activations[:, :HEAD_COUNT].T + ATTENTION_OFFSET * FEATURE_ONE
        attention = np.vstack([np.ones(len(activations)), np.floor(raised * raised * raised / 4096)])
        # Row by row, which is safe with the OpenBLAS that pyproject.toml rules out, where a host has it anyway.
        pooled = np.array([row @ activations / (FEATURE_ONE * row.sum()) for row in attention])
        values = np.concatenate([pooled.ravel(), compute_handcrafted_features(cells, header_compression)])
        for index in range(len(WIDTHS) - 1):
            values = apply_dense_layer(np.maximum(values, 0), self.weights[f"dense{index}"])
        return values

    @functools.cached_property
    def _packed(self) -> list[tuple[np.ndarray, np.ndarray]]:
        layers = []
        for index in range(len(LAYERS)):
            filters = self.weights[f"filters{index}"].astype(float)
            if index:
                integers, gain = quantise_filters(filters / FEATURE_ONE, MAX_FEATURE)
            else:
                integers, gain = quantise_zero_sum_filters(filters / PIXEL_SCALE)
            layers.append(
                (gemm.pack_filters(integers), np.array([gain, self.weights[f"biases{index}"]], np.float32))
            )
        return layers


def apply_dense_layer(values: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """[values, 1] @ matrix, in float64 and row by row, where BLAS would round differently on each processor."""
    return (values[:, None] * matrix[:-1]).sum(0) + matrix[-1]


def _get_cell_corners(height: int, width: int) -> tuple[list[tuple[int, int]], int]:
    """Return the (top, left) of the candidate cells, on an even grid, and their side."""
    side = min(CELL_SIZE, height, width) // 2 * 2
    starts = []
    for length in (height, width):
        count = min((2 * length + side) // (2 * side), _MAX_GRID_SIDE)
        offsets = ((2 * index + 1) * length // (2 * count) - side // 2 for index in range(count))
        starts.append(
            [max(0, min(offset, length - side)) // _JPEG_BLOCK_SIZE * _JPEG_BLOCK_SIZE for offset in offsets]
        )
    return [(top, left) for top in starts[0] for left in starts[1]], side


def _select_cells(cells: np.ndarray) -> np.ndarray:
    """Return a sample that is stratified by detail: denser among detailed cells, and without exactly flat ones."""
    green = cells[:, :, :, cells.shape[3] // 2]
    plane = green[:, ::2, ::2].astype(np.int16)
    detail = np.abs(plane[:, 1:, 1:] - plane[:, :-1, :-1]).sum((1, 2))
    ranked = np.argsort(-detail, kind="stable")[: max(1, np.count_nonzero(detail))]
    if (surplus := len(ranked) - _MAX_CELL_COUNT) > 0:
        ranks = np.arange(_MAX_CELL_COUNT)
        ranked = ranked[ranks + surplus * ranks * ranks // _MAX_CELL_COUNT**2]
    return cells[ranked]


def compute_handcrafted_features(cells: np.ndarray, header_compression: float) -> np.ndarray:
    """Return what 3x3 filters cannot measure: the JPEG grid, exact flatness, the header, and Laplacian quantiles."""
    plane = cells[..., cells.shape[3] // 2].astype(np.int16)
    features = []
    for lines in (plane, plane.mT):
        slopes = lines[:, 1:] - lines[:, :-1]
        steps = np.minimum(np.abs(2 * slopes[:, 1:-1] - slopes[:, :-2] - slopes[:, 2:]), 24).sum((0, 2))
        length = len(steps) // _JPEG_BLOCK_SIZE * _JPEG_BLOCK_SIZE
        phases = np.sort(steps[:length].reshape(-1, _JPEG_BLOCK_SIZE).sum(0))
        features += [
            np.sqrt(4 * (phases[rank] - phases[3]) / (phases[3] + phases[-1] + 1)) for rank in (7, 5)
        ]
    flat = np.count_nonzero(slopes == 0) / slopes.size
    return np.array(
        [
            *features,
            2 * flat,
            header_compression > 0,
            2 * np.sqrt(header_compression / 70),
            *_compute_laplacian_quantiles(plane),
        ]
    )


def _compute_laplacian_quantiles(plane: np.ndarray) -> np.ndarray:
    """Return quantiles over blocks of the absolute Laplacian at three scales, and their ratios between scales.

    Noise raises even the lowest quantile, and texture does not. Blur and sharpening change the ratios.
    """
    quantiles = []
    for step in (1, 2, 4):
        inner, before, after = slice(step, -step), slice(-2 * step), slice(2 * step, None)
        neighbours = (
            plane[:, before, inner]
            + plane[:, after, inner]
            + plane[:, inner, before]
            + plane[:, inner, after]
        )
        second_differences, side = np.abs(4 * plane[:, inner, inner] - neighbours), neighbours.shape[1] // 3
        rows = second_differences[:, : 3 * side, : 3 * side].reshape(-1, side, 3 * side).sum(1, np.int32)
        sums = np.sort(rows.reshape(-1, side).sum(1))
        sums = sums[min(np.count_nonzero(sums == 0), len(sums) - 1) :]  # Clipped regions have no noise.
        quantiles.append(sums[len(sums) * np.array([3, 15, 50, 92]) // 100] / (side * step) ** 2 + 0.5)
        plane = plane[:, step:] + plane[:, :-step]
        plane = plane[:, :, step:] + plane[:, :, :-step]
    roots = np.sqrt(quantiles)
    return np.concatenate([np.sqrt(roots).ravel() - 0.8, 2 * (roots[:-1] / roots[1:]).ravel()])
