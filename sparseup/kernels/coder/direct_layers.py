"""A coder's layers as direct convolutions, one row at a time. Each layer has its own ring of codes."""

import contextlib

import numpy as np

from sparseup.kernels import activity_mask, gemm, gemm_amx
from sparseup.kernels.activity_mask import Columns
from sparseup.kernels.coder.config import MIN_CODE, START, KernelConfig, Weights
from sparseup.kernels.coder.layers import CLEAR_PIXELS, DECODER, Layers, make_operands
from sparseup.kernels.compiler.vector import Index, Pointer, Value
from sparseup.kernels.gemm import Epilogue

RING_ROWS = 4


def pack_weights(config: KernelConfig, weights: Weights[np.ndarray]) -> Weights[np.ndarray]:
    """Pack the filters for `gemm`, and subtract from START what the codes' zero points add to the sums."""
    packed = {
        name: gemm.pack_filters(getattr(weights, name))
        for name in ("encoder", "steps", "decoder", "shortcut")
    }
    if config.quantised:
        zero_points = -weights.tables[:-1, MIN_CODE].astype(np.int32) - gemm.get_code_offset()
        packed["sum_tables"] = weights.sum_tables.copy()
        packed["sum_tables"][1:, START] -= (
            weights.steps.sum((1, 2), np.int32) * zero_points[:, :, None]
        ).sum(1)
    return weights._replace(**packed)


class DirectLayers(Layers):
    def open(self) -> contextlib.AbstractContextManager[None]:
        code = self.code
        if self.config.unrolled:
            with code.loop(self.depth) as layer:
                self._clear_ring(layer, is_last=False)
            self._clear_ring(self.depth, is_last=True)
        if self.config.uses_amx:
            return gemm_amx.configure_registers(code, self.config.channel_count, self.buffers.scratch[0])
        return contextlib.nullcontext()

    def prepare_row(self, y: Value) -> None:
        code, config, buffers = self.code, self.config, self.buffers
        tile = (
            gemm_amx.PIXELS
            if config.uses_amx
            else gemm.get_tile_pixels(config.step_dtype, 3, config.channel_count)
        )
        activity_mask.list_tiles(
            code, buffers.active.get_ring_row(y), self.columns, tile, buffers.step_lists.get_ring_row(y)
        )
        self.activity.mark_deactivated(y - RING_ROWS, y, self.columns)
        activity_mask.list_tiles(
            code, buffers.marks[0], self.columns, CLEAR_PIXELS, buffers.stale_lists.get_ring_row(y)
        )
        self._clear_stale_codes(0, y, is_last=False)

    def make_encoder_epilogue(self, y: Value) -> Epilogue:
        return self._make_epilogue(0, y, is_encoder=True, is_last=not self.config.unrolled)

    def run_steps(self, y: Value) -> None:
        # Row y - layer is first needed when it is `layer` rows below the first encoded row.
        code, first_y = self.code, self.config.encoder_radius
        with code.loop(self.depth, 1) as layer, code.when(y + 1 > layer * 2 + first_y):
            self._run_step(layer, y - layer, is_last=False)
        with code.when(y + 1 > self.depth * 2 + first_y):
            self._run_step(self.depth, y - self.depth, is_last=True)

    def decode_band(self, y: Value, columns: Columns) -> None:
        config, buffers, outputs = self.config, self.buffers, self.config.phase_count
        pixels: Pointer | Columns = columns
        if config.unrolled:
            self.activity.mark_union(y - 1, 3, columns, radius=1)
            pixels, tile = buffers.row_list[0], gemm.get_tile_pixels(config.filter_dtype, 3, outputs)
            activity_mask.list_tiles(self.code, buffers.marks[0], columns, tile, pixels)
        get_row, filters = buffers.final_codes.get_ring_row, self.weights.decoder[0]
        operands = make_operands(get_row, y, config.channel_count, filters, config.decoder_size, outputs)
        epilogue = self.make_detail_epilogue(DECODER, buffers.detail[0], add=config.unrolled)
        gemm.multiply(self.code, operands, self.make_tiles(pixels, operands, outputs), outputs, epilogue)

    def _run_step(self, layer: Value, y: Value, is_last: bool) -> None:
        config, channels = self.config, self.config.channel_count
        self._clear_stale_codes(layer, y, is_last)
        filters = self.weights.steps[layer - 1]
        operands = make_operands(
            lambda row: self._locate(layer - 1, row, False), y, channels, filters, 3, channels
        )
        tiles = self.make_tiles(self.buffers.step_lists.get_ring_row(y), operands, channels)
        epilogue = self._make_epilogue(layer, y, False, is_last)
        multiply = gemm_amx.multiply if config.uses_amx else gemm.multiply
        multiply(self.code, operands, tiles, channels, epilogue, self.make_initialiser(layer))

    def _make_epilogue(self, layer: Index, y: Value, is_encoder: bool, is_last: bool) -> Epilogue:
        codes = self._locate(layer, y, is_last)

        def store_codes(offset: Value, values: Value, table: list[Value]) -> None:
            (codes + offset * np.dtype(codes.dtype).itemsize).store(self._to_stored(values, table, is_last))

        return self.make_layer_epilogue(
            layer, y, self.buffers.states[y % (self.depth + 1)], is_encoder, store_codes
        )

    def narrow_sums(self, sums: list[Value], shift_bits: list[Value], is_encoder: bool) -> Value:
        scaled = self.code.join(sums) * (1 if is_encoder else self.config.sum_gain)
        return scaled.shift_right_signed(self.code.join(shift_bits)).saturate_to_int16()

    def _locate(self, layer: Index, y: Value, is_last: bool, x: Index = 0) -> Pointer:
        buffers = self.buffers
        row = buffers.final_codes.get_ring_row(y) if is_last else buffers.codes[layer, y & RING_ROWS - 1]
        return row + x * (self.config.channel_count * np.dtype(row.dtype).itemsize)

    def _to_stored(self, codes: Value, table: list[Value], is_last: bool) -> Value:
        """Convert the codes that a step reads to bytes, which count from MIN_CODE."""
        if is_last or not self.config.quantised:
            return codes
        return (codes - (table[MIN_CODE] + gemm.get_code_offset())).convert("int8")

    def _load_zero_codes(self, layer: Index, is_last: bool) -> Value:
        channels = self.config.channel_count
        zero = self.code.make_constant(0, self.config.filter_dtype, channels)
        stored = self._to_stored(zero, self.load_table(layer, 0, channels), is_last)
        return stored.shuffle_lanes([*range(channels)] * CLEAR_PIXELS)

    def _clear_ring(self, layer: Index, is_last: bool) -> None:
        zeros = self._load_zero_codes(layer, is_last)
        with self.code.loop(RING_ROWS) as y, self.code.loop(self.width, step=CLEAR_PIXELS) as x:
            self._locate(layer, y, is_last, x).store(zeros)

    def _clear_stale_codes(self, layer: Index, y: Value, is_last: bool) -> None:
        """Maintain the invariant that only active pixels have non-zero codes."""
        zeros = self._load_zero_codes(layer, is_last)
        count, get_start = activity_mask.read_tile_list(self.buffers.stale_lists.get_ring_row(y))
        with self.code.loop(count) as index:
            self._locate(layer, y, is_last, get_start(index)).store(zeros)
