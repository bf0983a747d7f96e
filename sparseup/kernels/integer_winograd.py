"""Exact 3x3 convolutions in integers by Winograd's minimal filtering, F(m x m, 3x3).

An (m + 2) x (m + 2) block d of inputs gives an m x m block of sums as A' [(G f G') * (B' d B)] A, where * multiplies
each position by its own channel matrix. The matrices are scaled to integers, so nothing is rounded: the sums are
exactly `gain` times those of a direct convolution, wherever the blocks fall. The transformed inputs and filters
must fit in int16. The int32 intermediates may wrap around, provided that the final sums fit.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from sparseup.kernels import gemm
from sparseup.kernels.compiler.kernel import run
from sparseup.kernels.compiler.vector import Array, Code, Pointer, Value
from sparseup.kernels.memory import allocate_aligned

_BATCH = 6
"""Blocks that are multiplied together: one register tile of `gemm`."""
_INPUT_LANES = 16
SCRATCH_BYTES = 36 * _BATCH * (32 * 2 + 64 * 4)
"""For a batch of up to 32 transformed input channels, and its products for a block of up to 64 outputs."""


class Transform(NamedTuple):
    """One size of the algorithm, by its one-dimensional transforms."""

    size: int
    """m, the side of a block of sums."""
    gain: int
    filter_matrix: np.ndarray
    transform_inputs: Callable[..., list[Value]]
    transform_sums: Callable[..., list[Value]]

    def pack_filters(self, filters: np.ndarray) -> np.ndarray:
        """Transform integer `filters` (..., 3, 3, inputs, outputs), and pack each position's matrix for `gemm`."""
        *batch_shape, _, _, inputs, outputs = filters.shape
        taps = gemm.pack_filters(filters.astype(np.int16).reshape(*batch_shape, 9, 1, 1, inputs, outputs))
        matrix = (
            (self.filter_matrix[:, None, :, None] * self.filter_matrix[:, None])
            .reshape(-1, 9)
            .astype(np.int16)
        )
        packed = allocate_aligned((*batch_shape, len(matrix), *taps.shape[-5:]), np.int16)
        size = math.prod(taps.shape[-5:])
        run(
            _emit_filter_transform,
            None,
            matrix,
            taps.reshape(-1, 9, size),
            packed.reshape(-1, len(matrix), size),
        )
        return packed

    def convolve(
        self,
        code: Code,
        rows: Sequence[Pointer],
        packed: Pointer,
        channels: tuple[int, int],
        blocks: gemm.Tiles,
        epilogues: Sequence[gemm.Epilogue],
        start: gemm.Initialiser | None = None,
    ) -> None:
        """Emit the convolution for a list of `blocks`, whose scratch has SCRATCH_BYTES.

        `rows` are the size + 2 rows of int16 inputs, `channels` is (inputs, outputs), and there is one of `epilogues`
        for each row of sums. `start` is added to every sum.
        """
        (inputs, outputs), side = channels, self.size + 2
        block_size, lanes = gemm.get_block_size(outputs), gemm.get_lane_count(outputs)
        input_stride, product_stride = _BATCH * inputs * 2, _BATCH * block_size * 4
        # With one block of outputs, the products may overwrite the inputs that they have consumed: less L1 cache.
        is_in_place = outputs == block_size and product_stride >= input_stride
        products = blocks.scratch
        transformed = products + side * side * (product_stride - input_stride * is_in_place)

        def transform_block(x: Value, destination: Pointer) -> None:
            with code.loop(2 * inputs, step=2 * _INPUT_LANES) as offset:
                corners = [row + (x - 1) * (2 * inputs) + offset for row in rows]
                columns = [
                    self.transform_inputs(*((row + i * 2 * inputs).load(_INPUT_LANES) for row in corners))
                    for i in range(side)
                ]
                for j, row in enumerate(zip(*columns, strict=True)):
                    for i, value in enumerate(self.transform_inputs(*row)):
                        (destination + offset + (j * side + i) * input_stride).store(value)

        def multiply_position(position: Value, output: Value) -> None:
            words = inputs // 2
            locate, step = gemm.locate_packed_weights(
                packed + position * (inputs * outputs * 2), 1, words, outputs
            )
            source = transformed + position * input_stride
            operands = gemm.Operands(
                "int16", 1, words, lambda row: source, 2 * inputs, 4, lambda row, _: locate(row, output), step
            )
            store = gemm.make_store_epilogue(products + position * product_stride, block_size)
            gemm.multiply(code, operands, _BATCH, block_size, store)

        def finish_block(x: Value, output: Value, source: Pointer) -> None:
            def load_product(j: int, i: int, first: int) -> Value:
                value = (source + (j * side + i) * product_stride + 4 * first).load(lanes)
                # The interpolation point 1 contributes to every sum with weight 1.
                return value + start(output + first, lanes) if start and i == j == 1 else value

            columns = [
                [self.transform_sums(*(load_product(j, i, first) for j in range(side))) for i in range(side)]
                for first in range(0, block_size, lanes)
            ]
            for j, epilogue in enumerate(epilogues):
                vectors = [self.transform_sums(*(column[j] for column in part)) for part in columns]
                epilogue(x, output, [list(pixel) for pixel in zip(*vectors, strict=True)])

        with code.loop(blocks.tile_count, step=_BATCH) as first:
            count = (blocks.tile_count - first).minimum(_BATCH)
            with code.loop(count) as slot:
                transform_block(blocks.first(first + slot), transformed + slot * (2 * inputs))
            with code.loop(outputs, step=block_size) as output:
                with code.loop(side * side) as position:
                    multiply_position(position, output)
                with code.loop(count) as slot:
                    finish_block(blocks.first(first + slot), output, products + slot * (4 * block_size))


def _emit_filter_transform(code: Code, _: None, matrix: Array, taps: Array, out: Array) -> None:
    """out[n] = matrix @ taps[n], in int16."""
    with code.loop(out.shape[0]) as index, code.loop(out.shape[1]) as position:
        weights = [matrix[position, tap].broadcast(_INPUT_LANES) for tap in range(9)]
        with code.loop(out.shape[2], step=_INPUT_LANES) as x:
            products = [
                (taps[index, tap] + x * 2).load(_INPUT_LANES) * weight for tap, weight in enumerate(weights)
            ]
            (out[index, position] + x * 2).store(functools.reduce(Value.__add__, products))


def _transform_inputs_f4(x0: Value, x1: Value, x2: Value, x3: Value, x4: Value, x5: Value) -> list[Value]:
    even_1, odd_1 = x4 - x2 * 4, x3 - x1 * 4
    even_2, odd_2 = x4 - x2, (x3 - x1) * 2
    return [
        (x0 - x2) * 4 + even_2,
        even_1 + odd_1,
        even_1 - odd_1,
        even_2 + odd_2,
        even_2 - odd_2,
        (x5 - x3) - odd_2 * 2,
    ]


def _transform_sums_f4(m0: Value, m1: Value, m2: Value, m3: Value, m4: Value, m5: Value) -> list[Value]:
    even_1, odd_1, even_2, odd_2 = m1 + m2, m1 - m2, m3 + m4, m3 - m4
    return [m0 + even_1 + even_2, odd_1 + odd_2 * 2, even_1 + even_2 * 4, odd_1 + (odd_2 + m5) * 8]


F4 = Transform(
    4,
    24**2,
    np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 3]]),
    _transform_inputs_f4,
    _transform_sums_f4,
)
"""A quarter of the multiplications, with the points 0, 1, -1, 2, -2 and infinity. It scales inputs by up to 100 and
filters by up to 144, so it takes inputs within ±327 and int8 filters.
"""
F2 = Transform(
    2,
    2**2,
    np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]),
    lambda x0, x1, x2, x3: [x0 - x2, x1 + x2, x2 - x1, x3 - x1],
    lambda m0, m1, m2, m3: [m0 + m1 + m2, m1 - m2 + m3],
)
"""Four ninths of the multiplications. It scales inputs by up to 4 and filters by up to 9."""
