"""What the direct and the Winograd implementations of a coder's layers share: the encoder, shrinkage and shortcut."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from sparseup.kernels import activity_mask
from sparseup.kernels.activity_mask import Columns
from sparseup.kernels.coder.config import (
    FLOOR,
    GAIN,
    MAX_CODE,
    MIN_CODE,
    PRECISION,
    SHIFT_BITS,
    START,
    TABLE_ROWS,
    THRESHOLD,
    Buffers,
    KernelConfig,
    Weights,
)
from sparseup.kernels.compiler.vector import Array, Code, Index, Pointer, Value
from sparseup.kernels.gemm import (
    Epilogue,
    Initialiser,
    Operands,
    Sums,
    Tiles,
    get_tile_pixels,
    locate_packed_weights,
    make_store_epilogue,
    multiply,
)
from sparseup.kernels.shrinkage import shrink

CLEAR_PIXELS = 8
"""Pixels whose codes are cleared at a time."""
DECODER, SHORTCUT = range(2)
"""Rows of `Weights.output_gains`."""


class Layers(ABC):
    """Emits the layers. Only pixels of `columns` can have codes; `width` is that of the tile with its halo."""

    def __init__(
        self,
        code: Code,
        config: KernelConfig,
        weights: Weights[Array],
        buffers: Buffers[Array],
        width: Value,
        columns: Columns,
    ) -> None:
        self.code, self.config, self.weights, self.buffers = code, config, weights, buffers
        self.width, self.columns, self.depth = width, columns, weights.steps.shape[0]
        self.activity = activity_mask.ActivityMask(
            code, width, buffers.edges, buffers.active, buffers.masks, buffers.marks
        )

    @abstractmethod
    def open(self) -> contextlib.AbstractContextManager[None]:
        """Initialise the rings of codes, and return the context in which the layers can run."""

    @abstractmethod
    def prepare_row(self, y: Value) -> None:
        """Build the steps' tile lists, now that the mask of row `y` is known, and clear the row's stale codes."""

    @abstractmethod
    def make_encoder_epilogue(self, y: Value) -> Epilogue:
        """Return the epilogue that shrinks and stores the encoder's sums for row `y`."""

    @abstractmethod
    def run_steps(self, y: Value) -> None:
        """Run each step k = 1..depth on the band that ends with row y - k, where `y` was just encoded."""

    @abstractmethod
    def decode_band(self, y: Value, columns: Columns) -> None:
        """Decode the band that starts at row `y`, and add it to the shortcut's result in `detail`, if there is one."""

    @abstractmethod
    def narrow_sums(self, sums: list[Value], shift_bits: list[Value], is_encoder: bool) -> Value:
        """Return one pixel's `sums`, scaled by `sum_gain` and shifted, as one saturated int16 vector."""

    def encode_row(self, y: Value, is_in_image: Value) -> None:
        """Compute the activity mask and the first codes of row `y`."""
        config = self.config
        pixels: Pointer | Columns = self.columns
        if config.unrolled:
            start, stop = self.columns
            self.activity.mark_active(y, (start, stop.where(is_in_image, start)), config.guarded)
            self.prepare_row(y)
            pixels = self.buffers.row_list[0]
            tile = get_tile_pixels(config.filter_dtype, config.encoder_size, config.channel_count)
            activity_mask.list_tiles(
                self.code, self.buffers.active.get_ring_row(y), self.columns, tile, pixels
            )
        size, outputs = config.encoder_size, config.channel_count
        operands = make_operands(
            self.buffers.inputs.get_ring_row, y, config.colour_count, self.weights.encoder[0], size, outputs
        )
        tiles = self.make_tiles(pixels, operands, outputs)
        multiply(self.code, operands, tiles, outputs, self.make_encoder_epilogue(y), self.make_initialiser(0))

    def apply_shortcut(self, y: Value, columns: Columns, detail: Pointer) -> None:
        epilogue = self.make_detail_epilogue(SHORTCUT, detail, add=False)
        colour_count, outputs = self.config.colour_count, self.config.phase_count
        operands = make_operands(
            self.buffers.inputs.get_ring_row, y, colour_count, self.weights.shortcut[0], 3, outputs
        )
        multiply(self.code, operands, self.make_tiles(columns, operands, outputs), outputs, epilogue)

    def make_tiles(self, pixels: Pointer | Columns, operands: Operands, outputs: int) -> Tiles:
        """Return the register tiles of a tile list, or those that cover a range of columns."""
        if isinstance(pixels, Pointer):
            return Tiles(*activity_mask.read_tile_list(pixels), self.buffers.scratch[0])
        (start, stop), tile = pixels, get_tile_pixels(operands.dtype, operands.rows, outputs)
        return Tiles(
            (stop - start + (tile - 1)) // tile, lambda index: start + index * tile, self.buffers.scratch[0]
        )

    def make_detail_epilogue(self, gain_row: int, detail: Pointer, add: bool) -> Epilogue:
        """Return an epilogue that dequantises sums, and stores or adds them to the row `detail`."""

        def store_detail(x: Value, output: Value, sums: Sums) -> None:
            values = [self.code.join(vectors) for vectors in sums]
            if self.config.quantised:
                gain = self.weights.output_gains[gain_row, output].load(values[0].lanes)
                values = [value.convert("float32") * gain for value in values]
            make_store_epilogue(detail, self.config.phase_count, add)(
                x, output, [[value] for value in values]
            )

        return store_detail

    def load_table(self, layer: Index, channel: Index, lanes: int) -> list[Value]:
        """Return the rows of a layer's table, for `lanes` channels from `channel`."""
        return self._load_rows(self.weights.tables[layer], TABLE_ROWS, channel, lanes)

    def load_sum_table(self, layer: Index, channel: Index, lanes: int) -> list[Value]:
        return self._load_rows(self.weights.sum_tables[layer], 2, channel, lanes)

    def make_initialiser(self, layer: Index) -> Initialiser | None:
        if not self.config.quantised:
            return None
        return lambda channel, lanes: self.load_sum_table(layer, channel, lanes)[START]

    def make_layer_epilogue(
        self,
        layer: Index,
        y: Value,
        states: Pointer,
        is_encoder: bool,
        store_codes: Callable[[Value, Value, list[Value]], None],
    ) -> Epilogue:
        """Return the epilogue that updates row `y`, whose row of `Buffers.states` is `states`.

        It calls `store_codes(element offset in the row, codes, table)` for each pixel.
        """
        channel_count, masks = self.config.channel_count, self.buffers.masks.get_ring_row(y)

        def update_pixels(x: Value, output: Value, sums: Sums) -> None:
            lanes, vector_count = sums[0][0].lanes, len(sums[0])
            table = self.load_table(layer, output, lanes * vector_count)
            if self.config.quantised:
                shifts = [
                    self.load_sum_table(layer, output + v * lanes, lanes)[SHIFT_BITS]
                    for v in range(vector_count)
                ]
            for p, vectors in enumerate(sums):
                update = (
                    self.narrow_sums(vectors, shifts, is_encoder)
                    if self.config.quantised
                    else self.code.join(vectors)
                )
                drive = states + ((x + p) * (2 * channel_count) + output) * np.dtype(states.dtype).itemsize
                codes = self._update_state(update, table, drive, masks + (x + p) * 4, is_encoder)
                store_codes((x + p) * channel_count + output, codes, table)

        return update_pixels

    def _update_state(
        self, update: Value, table: list[Value], drive: Pointer, mask: Pointer, is_encoder: bool
    ) -> Value:
        """Apply a layer's `update` (before GAIN) to one pixel, and return its codes. `config` has the formulas."""
        config, lanes = self.config, update.lanes
        state_pointer = drive + config.channel_count * update.element_bits // 8
        add = Value.add_saturating if config.quantised else Value.__add__
        if config.quantised:
            update = update.multiply_q15(table[GAIN])
        if not is_encoder:
            update = add(add(update, drive.load(lanes)), state_pointer.load(lanes))
        elif config.unrolled:
            drive.store(update)
        if config.quantised:
            state = (add(update, table[THRESHOLD] * -1) if is_encoder else update).maximum(table[FLOOR])
        else:
            state = shrink(update, table[THRESHOLD], table[FLOOR], config.soft)
        if config.unrolled:
            bits = state.view("int32")
            state = (bits & mask.broadcast(bits.lanes)).view(drive.dtype)
            state_pointer.store(state)
        if config.quantised:
            return state.multiply_q15(table[PRECISION]).maximum(table[MIN_CODE]).minimum(table[MAX_CODE])
        return state

    def _load_rows(self, table: Pointer, row_count: int, channel: Index, lanes: int) -> list[Value]:
        size = np.dtype(table.dtype).itemsize
        return [
            (table + (channel + self.config.channel_count * row) * size).load(lanes)
            for row in range(row_count)
        ]


def make_operands(
    get_row: Callable[[Value], Pointer], y: Value, inputs: int, packed: Pointer, size: int, outputs: int
) -> Operands:
    """Return the operands of a `size` x `size` convolution for row `y`, of rows with `inputs` channels."""
    pixel_bytes = inputs * np.dtype(packed.dtype).itemsize
    words = -(-size * pixel_bytes // 4)
    return Operands(
        packed.dtype,
        size,
        words,
        lambda row: get_row(y + row - size // 2) + -(size // 2) * pixel_bytes,
        pixel_bytes,
        4,
        *locate_packed_weights(packed, size, words, outputs),
    )
