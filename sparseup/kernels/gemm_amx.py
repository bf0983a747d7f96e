"""The steps' 3x3 int8 convolutions on AMX, which multiplies 16 pixels by 16 outputs in one instruction."""

import contextlib

from sparseup.kernels.compiler import amx
from sparseup.kernels.compiler.processor import get_processor
from sparseup.kernels.compiler.vector import Code, Index, Pointer, Value
from sparseup.kernels.gemm import Epilogue, Initialiser, Operands, Tiles, get_block_size

PIXELS = amx.ROWS
_LANES = amx.ROW_BYTES // 4
_WORDS = 3 * _LANES // 4
"""Words of a filter row that one instruction consumes: all of them, for 16 channels."""
CACHE_BYTES = 1 << 20
"""The budget for a coder's row buffers. AMX is faster than the L3 cache, and two threads may share a 2 MB L2."""
_BATCH = 4
"""Tiles that are multiplied before any epilogue runs. Alternating more often stalls both execution units."""
_GROUP = 8
"""Pixels per call of the epilogue."""


def is_supported(channels: int) -> bool:
    return get_processor().has_amx and channels % _LANES == 0


def get_scratch_bytes(channels: int) -> int:
    """Return the size of a batch of sums and their initial values."""
    return 4 * get_block_size(channels) * (_BATCH * PIXELS + 1)


def _assign_registers(code: Code, channels: int) -> tuple[list[amx.Matrix], ...]:
    """Return the tile registers for the sums, the inputs and the weights."""
    count = get_block_size(channels) // _LANES
    return (
        [amx.Matrix(code, index, PIXELS, amx.ROW_BYTES) for index in range(count)],
        [amx.Matrix(code, index, PIXELS, 4 * _WORDS) for index in range(count, count + 2)],
        [amx.Matrix(code, index, _WORDS, amx.ROW_BYTES) for index in range(count + 2, amx.REGISTER_COUNT)],
    )


def configure_registers(
    code: Code, channels: int, scratch: Pointer
) -> contextlib.AbstractContextManager[None]:
    """Return the context that `multiply` requires."""
    return amx.configure_registers(
        code, [matrix for group in _assign_registers(code, channels) for matrix in group], scratch
    )


def multiply(
    code: Code, operands: Operands, tiles: Tiles, channels: int, epilogue: Epilogue, start: Initialiser | None
) -> None:
    """As `gemm.multiply`, for tiles of PIXELS pixels."""
    assert start is not None
    sums, inputs, weights = _assign_registers(code, channels)
    parts = [
        (code.make_constant(row), word) for row in range(3) for word in range(0, 3 * channels // 4, _WORDS)
    ]
    resident, pixel_bytes = len(parts) * len(sums) <= len(weights), len(sums) * amx.ROW_BYTES

    def get_saved_sums(pixel: Index, v: int) -> Pointer:
        return tiles.scratch + pixel * pixel_bytes + v * amx.ROW_BYTES

    def get_weight_register(output: Value, part: int, v: int, load: bool) -> amx.Matrix:
        (row, word), matrix = parts[part], weights[(part * len(sums) + v) % len(weights)]
        if load:
            corner = operands.weights(row, output) + word * operands.weight_step
            matrix.load(corner + v * amx.ROW_BYTES, operands.weight_step)
        return matrix

    def accumulate_tile(output: Value, pixel: Value, slot: Value) -> None:
        for v, total in enumerate(sums):
            total.load(get_saved_sums(_BATCH * PIXELS, v), 0)
        for part, (row, word) in enumerate(parts):
            source, corner = inputs[part % len(inputs)], operands.source(row) + pixel * operands.pixel_step
            source.load(corner + word * operands.word_step, operands.pixel_step)
            for v, total in enumerate(sums):
                total.add_products(source, get_weight_register(output, part, v, not resident))
        for v, total in enumerate(sums):
            total.store(get_saved_sums(slot * PIXELS, v), pixel_bytes)

    with code.when(tiles.tile_count > 0), code.loop(channels, step=get_block_size(channels)) as output:
        for v in range(len(sums)):
            get_saved_sums(_BATCH * PIXELS, v).store(start(output + _LANES * v, _LANES))
            for part in range(len(parts)):
                get_weight_register(output, part, v, resident)
        with code.loop(tiles.tile_count, step=_BATCH) as first:
            count = (tiles.tile_count - first).minimum(_BATCH)
            with code.loop(count) as slot:
                accumulate_tile(output, tiles.first(first + slot), slot)
            with code.loop(count * PIXELS, step=_GROUP) as offset:
                totals = [
                    [get_saved_sums(offset + p, v).load(_LANES, "int32") for v in range(len(sums))]
                    for p in range(_GROUP)
                ]
                epilogue(tiles.first(first + offset // PIXELS) + offset % PIXELS, output, totals)
