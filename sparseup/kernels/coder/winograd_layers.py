"""A coder's steps and decoder by exact integer Winograd convolution, four rows at a time.

Codes are stored without their zero points, so zero is 0 in every layer. Two rings then suffice: layer k writes ring
k % 2, one row above layer k - 1, where it overwrites only the rows of layer k - 2 that are no longer needed.
"""

import contextlib

import numpy as np

from sparseup.kernels import activity_mask, gemm, integer_winograd
from sparseup.kernels.activity_mask import Columns
from sparseup.kernels.coder.config import (
    START,
    WINOGRAD_ROWS,
    KernelConfig,
    Weights,
)
from sparseup.kernels.coder.layers import CLEAR_PIXELS, DECODER, Layers
from sparseup.kernels.compiler.processor import get_processor
from sparseup.kernels.compiler.vector import Index, Pointer, Value
from sparseup.kernels.gemm import Epilogue
from sparseup.kernels.integer_winograd import F2, F4

SCRATCH_BYTES = integer_winograd.SCRATCH_BYTES
_PACK_ORDER = [0, 1, 2, 3, 8, 9, 10, 11, 4, 5, 6, 7, 12, 13, 14, 15]
"""The order in which AVX2's `vpackssdw` leaves 16 channels. The filters' outputs are permuted to cancel it."""


def get_ring_rows(depth: int) -> int:
    """Return the length of the rings of codes and states: from the row just encoded to the decoder's top input."""
    return depth + WINOGRAD_ROWS + 2


def pack_weights(config: KernelConfig, weights: Weights[np.ndarray]) -> Weights[np.ndarray]:
    """Transform and pack the filters, and compensate the tables for the factor by which the sums are scaled."""
    order = np.arange(config.channel_count)
    if _is_avx2():
        order = order.reshape(-1, 16)[:, _PACK_ORDER].ravel()
    sum_tables, output_gains = (
        np.ascontiguousarray(weights.sum_tables[..., order]),
        weights.output_gains.copy(),
    )
    sum_tables[1:, START] *= F4.gain
    output_gains[DECODER] /= F2.gain
    return Weights(
        gemm.pack_filters(weights.encoder[..., order]),
        F4.pack_filters(weights.steps[..., order]),
        weights.tables,
        sum_tables,
        F2.pack_filters(weights.decoder),
        gemm.pack_filters(weights.shortcut),
        output_gains,
    )


def _is_avx2() -> bool:
    return get_processor().lanes == 8


class WinogradLayers(Layers):
    def open(self) -> contextlib.AbstractContextManager[None]:
        code, ring_rows = self.code, self.buffers.codes.shape[1]
        with code.loop(ring_rows) as y, code.loop(self.width + F4.size + 1, step=CLEAR_PIXELS) as x:
            self._clear_codes(y, x)
        return contextlib.nullcontext()

    def prepare_row(self, y: Value) -> None:
        code, buffers, marks = self.code, self.buffers, self.buffers.marks[0]
        self.activity.mark_union(y - (WINOGRAD_ROWS - 1), WINOGRAD_ROWS, self.columns)
        activity_mask.list_tiles(code, marks, self.columns, F4.size, buffers.step_lists.get_ring_row(y))
        self.activity.mark_deactivated(y - buffers.codes.shape[1], y, self.columns)
        activity_mask.list_tiles(code, marks, self.columns, CLEAR_PIXELS, buffers.stale_lists[0])
        (count, get_start), ring_row = activity_mask.read_tile_list(buffers.stale_lists[0]), self._wrap_row(y)
        with code.loop(count) as index:
            self._clear_codes(ring_row, get_start(index))

    def make_encoder_epilogue(self, y: Value) -> Epilogue:
        return self._make_epilogue(0, y, is_encoder=True)

    def run_steps(self, y: Value) -> None:
        code, channels = self.code, self.config.channel_count
        with code.loop(self.depth + 1, 1) as layer, code.when(y + 1 > layer * 2 + self.config.encoder_radius):
            top = y - layer - (WINOGRAD_ROWS - 1)
            F4.convolve(
                code,
                [self._locate_codes(layer - 1, top + row) for row in range(-1, F4.size + 1)],
                self.weights.steps[layer - 1],
                (channels, channels),
                gemm.Tiles(
                    *activity_mask.read_tile_list(self.buffers.step_lists.get_ring_row(y - layer)),
                    self.buffers.scratch[0],
                ),
                [self._make_epilogue(layer, top + row, is_encoder=False) for row in range(F4.size)],
                self.make_initialiser(layer),
            )

    def decode_band(self, y: Value, columns: Columns) -> None:
        code, config, buffers = self.code, self.config, self.buffers
        with code.loop(WINOGRAD_ROWS, step=F2.size) as first:
            self.activity.mark_union(y + first - 1, F2.size + 2, columns, radius=1)
            # Listing pairs of blocks halves the cost of the list.
            activity_mask.list_tiles(code, buffers.marks[0], columns, 2 * F2.size, buffers.row_list[0])
            count, get_start = activity_mask.read_tile_list(buffers.row_list[0])
            F2.convolve(
                code,
                [self._locate_codes(self.depth, y + first + row) for row in range(-1, F2.size + 1)],
                self.weights.decoder[0],
                (config.channel_count, config.phase_count),
                gemm.Tiles(
                    count * 2, lambda index: get_start(index >> 1) + (index & 1) * F2.size, buffers.scratch[0]
                ),
                [
                    self.make_detail_epilogue(DECODER, buffers.detail[first + row], add=True)
                    for row in range(F2.size)
                ],
            )

    def _make_epilogue(self, layer: Index, y: Value, is_encoder: bool) -> Epilogue:
        codes = self._locate_codes(layer, y)

        def store_codes(offset: Value, values: Value, table: list[Value]) -> None:
            (codes + offset * 2).store(values)

        return self.make_layer_epilogue(
            layer, y, self.buffers.states[self._wrap_row(y)], is_encoder, store_codes
        )

    def narrow_sums(self, sums: list[Value], shift_bits: list[Value], is_encoder: bool) -> Value:
        shifted = list(map(Value.shift_right_signed, sums, shift_bits))
        if not _is_avx2():
            return self.code.join(shifted).saturate_to_int16()
        low, high = shifted
        return self.code.call("llvm.x86.avx2.packssdw", low.view("int16").raw.type, low.raw, high.raw)

    def _wrap_row(self, y: Value) -> Value:
        ring_rows = self.buffers.codes.shape[1]
        return (y + ring_rows) % ring_rows

    def _locate_codes(self, layer: Index, y: Value) -> Pointer:
        return self.buffers.codes[layer & 1, self._wrap_row(y)]

    def _clear_codes(self, ring_row: Value, x: Value) -> None:
        zeros = self.code.make_constant(0, "int16", CLEAR_PIXELS * self.config.channel_count)
        for ring in range(2):
            self.buffers.codes[ring, ring_row, x].store(zeros)
