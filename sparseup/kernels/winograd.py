"""3x3 convolutions for training, by Winograd's F(4x4, 3x3), with a quarter of the multiplications.

A 6x6 input block d gives a 4x4 output block as A' [(G f G') * (B' d B)] A, where * multiplies each of the 36
positions by its own channel matrix. Rounding depends on block alignment, which is acceptable in training but not in
tiled upscaling. Batches are (sample, height, width, channel), with sides that are multiples of 4 and channel counts
that are multiples of 8. Sources have a border of one pixel.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sparseup.kernels.compiler.kernel import run
from sparseup.kernels.compiler.vector import Array, Code, Pointer, Value
from sparseup.kernels.gemm import Operands, get_lane_count, make_store_epilogue, multiply
from sparseup.kernels.memory import allocate_aligned
from sparseup.kernels.shrinkage import shrink

_POINTS = (0, 1, -1, 2, -2)
_INPUT = np.array(
    [
        [1, 0, -1.25, 0, 0.25, 0],
        [0, 1, 1, -0.25, -0.25, 0],
        [0, 1, -1, -0.25, 0.25, 0],
        [0, 1, 0.5, -1, -0.5, 0],
        [0, 1, -0.5, -1, 0.5, 0],
        [0, 1, 0, -1.25, 0, 0.25],
    ]
)
_OUTPUT = np.column_stack([np.vander(_POINTS, 4, increasing=True).T, [0, 0, 0, 1]])
_FILTER = np.vstack([np.vander(_POINTS, 3, increasing=True), [0, 0, 1]]) * np.array(
    [[1], [2 / 3], [-2 / 3], [-1 / 12], [1 / 12], [4]]
)
_FILTER_2D = np.kron(_FILTER, _FILTER).astype(np.float32)


class _Layer(NamedTuple):
    blocks: int
    inputs: int
    outputs: int
    epilogue: str = "store"


def transform_filters(filters: np.ndarray) -> np.ndarray:
    """Transform `filters` (..., 3, 3, inputs, outputs) to the Winograd domain, (..., 36, inputs, outputs)."""
    *batch_shape, _, _, inputs, outputs = filters.shape
    out = allocate_aligned((*batch_shape, 36, inputs, outputs))
    np.matmul(_FILTER_2D, filters.reshape(*batch_shape, 9, -1), out=out.reshape(*batch_shape, 36, -1))
    return out


def untransform_gradient(gradient: np.ndarray) -> np.ndarray:
    """Apply the adjoint of `transform_filters`."""
    *batch_shape, _, inputs, outputs = gradient.shape
    return (_FILTER_2D.T @ gradient.reshape(*batch_shape, 36, -1)).reshape(
        *batch_shape, 3, 3, inputs, outputs
    )


class Winograd:
    """The convolutions, with one thread's scratch buffers for batches of the given `width`."""

    def __init__(self, width: int, max_channels: int) -> None:
        self._blocks = width // 4
        self._scratch = allocate_aligned((2, 36 * self._blocks * max_channels))

    def _run(
        self, routine: Callable[..., None], epilogue: str, filters: np.ndarray, *arrays: np.ndarray
    ) -> None:
        run(
            routine,
            _Layer(self._blocks, filters.shape[1], filters.shape[2], epilogue),
            self._scratch,
            filters,
            *arrays,
        )

    def convolve(self, source: np.ndarray, filters: np.ndarray, out: np.ndarray) -> None:
        """out = filters * source, for transformed filters."""
        self._run(_emit_convolution, "store", filters, source, out)

    def step(
        self,
        source: np.ndarray,
        filters: np.ndarray,
        drive: np.ndarray,
        limits: np.ndarray,
        active: np.ndarray,
        out: np.ndarray,
    ) -> None:
        """out = active * max(filters * source + drive - limits[0], limits[1]). `active` is 0 or 1 per pixel."""
        self._run(_emit_convolution, "shrink", filters, source, out, drive, limits, active)

    def step_backward(
        self,
        source: np.ndarray,
        filters: np.ndarray,
        codes: np.ndarray,
        limits: np.ndarray,
        active: np.ndarray,
        out: np.ndarray,
        total: np.ndarray,
        sums: np.ndarray,
    ) -> None:
        """Backpropagate g = active * (filters * source) through the shrinkage that produced `codes`.

        out = g where codes > limits[1], else 0. `out` is added to `total`, and the per-channel sums of g and `out`
        to `sums`.
        """
        self._run(_emit_convolution, "gate", filters, source, out, total, limits, active, codes, sums)

    def add_gradient(self, source: np.ndarray, gradient: np.ndarray, total: np.ndarray) -> None:
        """Add to `total` the gradient of sum(gradient . (filters * source)) with respect to the transformed
        filters.
        """
        self._run(_emit_gradient, "", total, source, gradient)


def _combine(weights: np.ndarray, values: list[Value]) -> Value:
    terms = sorted(((w, v) for w, v in zip(weights, values, strict=True) if w), key=lambda term: term[0] != 1)
    total = terms[0][1] if terms[0][0] == 1 else terms[0][1] * terms[0][0]
    for weight, value in terms[1:]:
        if weight == 1:
            total = total + value
        elif weight == -1:
            total = total - value
        else:
            total = total.fma(value, weight)
    return total


def _emit_block_transform(
    matrix: np.ndarray, load: Callable[[int, int], Value], store_value: Callable[[int, int, Value], None]
) -> None:
    """Store matrix . block . matrix' for a block of vectors."""
    span, row_transformed = range(matrix.shape[1]), []
    for y in span:
        row_values = [load(y, x) for x in span]
        row_transformed.append([_combine(weights, row_values) for weights in matrix])
    for x in range(len(matrix)):
        for y, weights in enumerate(matrix):
            store_value(y, x, _combine(weights, [row_values[x] for row_values in row_transformed]))


def _emit_row_transform(
    code: Code, matrix: np.ndarray, blocks: int, channels: int, rows: list[Pointer], destination: Pointer
) -> None:
    """Transform a row of blocks into (36, blocks, channels)."""
    lanes, pixel_bytes = get_lane_count(channels), 4 * channels
    with code.loop(blocks) as block, code.loop(pixel_bytes, step=4 * lanes) as offset:
        _emit_block_transform(
            matrix,
            lambda y, x: (rows[y] + block * (4 * pixel_bytes) + offset + x * pixel_bytes).load(lanes),
            lambda y, x, value: (
                destination + block * pixel_bytes + offset + (6 * y + x) * blocks * pixel_bytes
            ).store(value),
        )


def _emit_convolution(
    code: Code, layer: _Layer, scratch: Array, filters: Array, source: Array, out: Array, *extras: Array
) -> None:
    blocks, inputs, outputs, epilogue = layer
    lanes, pixel_bytes = get_lane_count(outputs), 4 * outputs
    with code.loop(out.shape[0]) as sample, code.loop(out.shape[1], step=4) as top:
        _emit_row_transform(
            code, _INPUT, blocks, inputs, [source[sample, top + y] for y in range(6)], scratch[0]
        )
        with code.loop(36) as position:
            operands = Operands(
                "float32",
                1,
                inputs,
                lambda row: scratch[0] + position * (blocks * inputs * 4),
                4 * inputs,
                4,
                lambda row, output: filters[position] + output * 4,
                pixel_bytes,
            )
            products = scratch[1] + position * (blocks * pixel_bytes)
            multiply(code, operands, blocks, outputs, make_store_epilogue(products, outputs))
        with code.loop(blocks) as block, code.loop(pixel_bytes, step=4 * lanes) as offset:
            sums = [code.make_constant(0, "float32", lanes)] * 2
            if extras:
                shift, floor = ((extras[1][row] + offset).load(lanes) for row in range(2))

            def store_output(y: int, x: int, value: Value) -> None:
                def get_pointer(array: Array) -> Pointer:
                    return array[sample, top + y] + block * (4 * pixel_bytes) + offset + x * pixel_bytes

                if extras:
                    active = (extras[2][sample, top + y] + block * 16 + x * 4).broadcast(lanes)
                if epilogue == "shrink":
                    value = (
                        shrink(value + get_pointer(extras[0]).load(lanes), shift, floor, soft=False) * active
                    )
                elif epilogue == "gate":
                    value *= active
                    sums[0] += value
                    value = value.where(get_pointer(extras[3]).load(lanes) > floor, 0)
                    sums[1] += value
                    get_pointer(extras[0]).store(get_pointer(extras[0]).load(lanes) + value)
                get_pointer(out).store(value)

            products = scratch[1] + block * pixel_bytes + offset
            _emit_block_transform(
                _OUTPUT,
                lambda y, x: (products + (6 * y + x) * blocks * pixel_bytes).load(lanes),
                store_output,
            )
            if epilogue == "gate":
                for row, value in enumerate(sums):
                    (extras[4][row] + offset).store((extras[4][row] + offset).load(lanes) + value)


def _emit_gradient(
    code: Code, layer: _Layer, scratch: Array, total: Array, source: Array, gradient: Array
) -> None:
    blocks, inputs, outputs, _ = layer
    with code.loop(gradient.shape[0]) as sample, code.loop(gradient.shape[1], step=4) as top:
        _emit_row_transform(
            code, _INPUT, blocks, inputs, [source[sample, top + y] for y in range(6)], scratch[0]
        )
        _emit_row_transform(
            code, _OUTPUT.T, blocks, outputs, [gradient[sample, top + y] for y in range(4)], scratch[1]
        )
        with code.loop(36) as position:
            operands = Operands(
                "float32",
                1,
                blocks,
                lambda row: scratch[0] + position * (blocks * inputs * 4),
                4,
                4 * inputs,
                lambda row, output: scratch[1] + (position * (blocks * outputs) + output) * 4,
                4 * outputs,
            )
            multiply(code, operands, inputs, outputs, make_store_epilogue(total[position], outputs, add=True))
