"""The register-tiled GEMM loop behind every convolution and matrix product.

    sums[pixel, output] = start + sum over row, word of dot(source[row, pixel, word], weights[row, word, output])

A word is 32 bits: one float32, two int16 or four bytes. A tile of accumulators stays in registers, with lanes along
the outputs. Each iteration loads vectors of weights and broadcasts one input word for each pixel.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sparseup.kernels.compiler.processor import get_processor
from sparseup.kernels.compiler.vector import Code, Index, Pointer, Value, Variable
from sparseup.kernels.memory import allocate_aligned

OUTPUT_MULTIPLE = 8
"""Output counts are padded to a multiple of this."""
MAX_CODE = 255
MAX_TILE_PIXELS = 12
"""The maximum number of pixels in a register tile."""
SCRATCH_BYTES = MAX_TILE_PIXELS * 64
_INT16_RUN_WORDS = 6
"""Processors without a four-byte dot product accumulate this many words of byte products in int16 before widening,
which doubles their speed. `compute_int16_run_scale` guarantees that such a sum cannot overflow.
"""
_MAX_UNROLLED_WORDS = 16


class Operands(NamedTuple):
    """The addresses of a product's operands. Steps are in bytes."""

    dtype: str
    rows: Index
    words: Index
    source: Callable[[Value], Pointer]
    """Row -> its first word for pixel 0."""
    pixel_step: Index
    word_step: Index
    weights: Callable[[Value, Value], Pointer]
    """Row, first output of a block -> the weights of its first word."""
    weight_step: Index


Initialiser = Callable[[Value, int], Value]
"""(first output, lanes) -> the accumulators' initial value."""
Sums = list[list[Value]]
"""For each of several adjacent pixels, the accumulator vectors of one output block."""
Epilogue = Callable[[Value, Value, Sums], None]
"""Takes the first pixel, the first output, and the completed sums."""


def pad_output_count(outputs: int) -> int:
    return -(-outputs // OUTPUT_MULTIPLE) * OUTPUT_MULTIPLE


def get_code_offset() -> int:
    """Return the offset subtracted from stored byte codes: Arm's dot product reads them as signed."""
    return 128 if get_processor().name == "dotprod" else 0


def get_lane_count(outputs: int) -> int:
    return math.gcd(outputs, get_processor().lanes)


def get_block_size(outputs: int) -> int:
    """Return the number of outputs in one register tile."""
    lanes = get_lane_count(outputs)
    choices = (4, 3, 2, 1) if get_processor().register_count == 32 else (2, 3, 1)
    return lanes * next(vectors for vectors in choices if outputs // lanes % vectors == 0)


def pack_filters(filters: np.ndarray) -> np.ndarray:
    """Reorder (..., rows, columns, inputs, outputs) as (..., block, row, word, output, element of the word).

    Outputs, and the last word of each row, are padded with zeros.
    """
    *batch_shape, rows, columns, inputs, outputs = filters.shape
    width, per_word = pad_output_count(outputs), 4 // filters.itemsize
    block, words = get_block_size(width), -(-columns * inputs // per_word)
    unpacked = np.zeros((*batch_shape, rows, words * per_word, width), filters.dtype)
    unpacked[..., : columns * inputs, :outputs] = filters.reshape(
        *batch_shape, rows, columns * inputs, outputs
    )
    split = unpacked.reshape(*batch_shape, rows, words, per_word, width // block, block)
    moved = np.moveaxis(split, (-2, -3), (-5, -1))
    packed = allocate_aligned(moved.shape, filters.dtype)
    for element in range(per_word):  # NumPy copies slowly along so short an innermost axis.
        packed[..., element] = moved[..., element]
    return packed


def locate_packed_weights(
    packed: Pointer, rows: int, words: int, outputs: int
) -> tuple[Callable[[Value, Value], Pointer], int]:
    """Return the last two fields of `Operands` for a result of `pack_filters`."""
    block = get_block_size(outputs)
    return lambda row, output: packed + (output * rows + row * block) * (words * 4), block * 4


def make_store_epilogue(out: Pointer, width: int, add: bool = False) -> Epilogue:
    """Return an epilogue that stores (or adds) the sums to float32 rows of `width` elements, one per pixel."""

    def store_sums(pixel: Value, output: Value, sums: Sums) -> None:
        corner = out + (pixel * width + output) * 4
        for p, pixel_sums in enumerate(sums):
            for v, value in enumerate(pixel_sums):
                pointer = corner + (p * width + v * value.lanes) * 4
                pointer.store(value + pointer.load(value.lanes) if add else value)

    return store_sums


def compute_int16_run_scale(filters: np.ndarray) -> np.ndarray:
    """Return each output's minimum int8 quantisation scale at which no run of products can overflow int16."""
    runs = filters.reshape(*filters.shape[:-4], -1, _INT16_RUN_WORDS, 2, 2, filters.shape[-1])
    max_sum = np.maximum(*(np.maximum(signed, 0).sum((-4, -2)).max((-3, -2)) for signed in (runs, -runs)))
    # Rounding can add a half to each of the 2 * _INT16_RUN_WORDS weights of a sum.
    return max_sum / (2**15 // MAX_CODE - _INT16_RUN_WORDS)


class Tiles(NamedTuple):
    """A list of complete register tiles, which may extend up to MAX_TILE_PIXELS past the requested pixels."""

    tile_count: Value
    first: Callable[[Value], Value]
    """Tile index -> its first pixel."""
    scratch: Pointer
    """SCRATCH_BYTES, which AVX-512 VNNI uses to overlap one tile's epilogue with the next tile."""


def multiply(
    code: Code,
    operands: Operands,
    pixels: Index | Tiles,
    outputs: int,
    epilogue: Epilogue,
    start: Initialiser | None = None,
) -> None:
    """Emit the product for a count of `pixels`, or for a list of tiles of `get_tile_pixels` each."""
    tile = get_tile_pixels(operands.dtype, operands.rows, outputs)
    if isinstance(pixels, int):
        tile = math.ceil(pixels / math.ceil(pixels / tile))
    with code.loop(outputs, step=get_block_size(outputs)) as output:
        sums = functools.partial(_emit_tile, code, operands, output, outputs, start)
        if not isinstance(pixels, Tiles):
            remainder = pixels % tile
            tiled = pixels + remainder * -1
            for first, stop, size in (
                (0, tiled, tile),
                (tiled, pixels, remainder if isinstance(remainder, int) else 1),
            ):
                if size:
                    with code.loop(stop, first, size) as pixel:
                        epilogue(pixel, output, sums(pixel, size))
        elif _has_avx512_vnni_path(operands.dtype, operands.rows):
            _emit_pipelined_tiles(
                code, sums, pixels, tile, outputs, lambda x, totals: epilogue(x, output, totals)
            )
        else:
            with code.loop(pixels.tile_count) as index:
                pixel = pixels.first(index)
                epilogue(pixel, output, sums(pixel, tile))


def _accumulates_in_int16(dtype: str) -> bool:
    return dtype == "int8" and not get_processor().has_byte_dot_product


def _has_avx512_vnni_path(dtype: str, rows: Index) -> bool:
    """Return whether these are 3x3 filters on AVX-512 VNNI, where loads and the epilogue are the bottleneck."""
    return dtype != "float32" and get_processor()[:2] == ("vnni", 16) and rows == 3


def get_tile_pixels(dtype: str, rows: Index, outputs: int) -> int:
    """Return the number of pixels whose accumulators fit in the registers."""
    vectors = get_block_size(outputs) // get_lane_count(outputs)
    if _has_avx512_vnni_path(dtype, rows):
        return 3 * (MAX_TILE_PIXELS // 3 // vectors)
    reserved = 1 if dtype == "float32" and get_processor().has_fma else 2
    if _accumulates_in_int16(dtype):
        # For those int32 sums that are worth keeping in registers.
        reserved = get_processor().register_count * 3 // 8
    elif dtype == "int16" and get_processor().name in ("dotprod", "portable"):
        reserved += vectors + 2  # Each vector of weights and of inputs is split into two.
    return min(MAX_TILE_PIXELS, (get_processor().register_count - vectors - reserved) // vectors)


def _emit_pipelined_tiles(
    code: Code,
    sums: Callable[..., Sums],
    tiles: Tiles,
    tile: int,
    outputs: int,
    epilogue: Callable[[Value, Sums], None],
) -> None:
    """Run a third of each tile's epilogue after each filter row of the next, so that the multipliers stay occupied."""
    third, previous = tile // 3, Variable(code.make_constant(-tile))
    lanes = get_lane_count(outputs)
    vectors = get_block_size(outputs) // lanes

    def get_slot(p: Index, v: int) -> Pointer:
        return tiles.scratch + (p * vectors + v) * (4 * lanes)

    def emit_third_of_epilogue(row: Value) -> None:
        with code.when(previous.value > -1):
            saved = [
                [get_slot(row * third + p, v).load(lanes, "int32") for v in range(vectors)]
                for p in range(third)
            ]
            epilogue(previous.value + row * third, saved)

    with code.loop(tiles.tile_count) as index:
        pixel = tiles.first(index)
        for p, pixel_sums in enumerate(sums(pixel, tile, emit_third_of_epilogue)):
            for v, value in enumerate(pixel_sums):
                get_slot(p, v).store(value)
        previous.value = pixel
    with code.loop(3) as row:
        emit_third_of_epilogue(row)


def _emit_tile(
    code: Code,
    operands: Operands,
    output: Value,
    outputs: int,
    start: Initialiser | None,
    pixel: Value,
    size: int,
    after_row: Callable[[Value], None] = lambda row: None,
) -> Sums:
    """Emit the accumulation of one tile of `size` pixels."""
    lanes, is_float = get_lane_count(outputs), operands.dtype == "float32"
    vectors = range(get_block_size(outputs) // lanes)
    zero = code.make_constant(0, "float32" if is_float else "int32", lanes)
    initial_values = [start(output + v * lanes, lanes) if start else zero for v in vectors]
    sums = [[Variable(first) for first in initial_values] for _ in range(size)]
    in_int16, words = _accumulates_in_int16(operands.dtype), operands.words
    # Where a pixel is an integer number of words, one broadcast can serve the three columns of filters that read it.
    columns = (
        3
        if _has_avx512_vnni_path(operands.dtype, operands.rows) and words * 4 == 3 * operands.pixel_step
        else 1
    )
    run = 1
    if (
        operands.dtype == "int16"
        and operands.rows == 1
        and isinstance(words, int)
        and words <= _MAX_UNROLLED_WORDS
    ):
        run = words
    elif isinstance(words, int) and columns == 1:
        run = max(count for count in range(1, _INT16_RUN_WORDS + 1) if words % count == 0)
    elif isinstance(words, int):
        words //= columns

    def load(pointer: Pointer) -> list[Value]:
        return [(pointer + 4 * v * lanes).load(lanes, "int32").view(operands.dtype) for v in vectors]

    with code.loop(operands.rows) as row:
        with code.loop(words, step=run) as first:
            source = operands.source(row) + pixel * operands.pixel_step + first * operands.word_step
            weights = operands.weights(row, output) + first * operands.weight_step
            partial = [
                [zero.view("int16") if in_int16 else total.value for total in pixel_sums]
                for pixel_sums in sums
            ]
            for word in range(run):
                loaded = [load(weights + (word + c * words) * operands.weight_step) for c in range(columns)]
                for q in range(size + columns - 1):
                    pointer = source + q * operands.pixel_step + word * operands.word_step
                    inputs = pointer.broadcast(lanes, "float32" if is_float else "int32").view(operands.dtype)
                    for p in range(max(0, q + 1 - columns), min(q + 1, size)):
                        partial[p] = [
                            code.add_products(partial[p][v], inputs, loaded[q - p][v]) for v in vectors
                        ]
            ones = code.make_constant(1, "int16", 2 * lanes)
            for pixel_sums, parts in zip(sums, partial, strict=True):
                for total, part in zip(pixel_sums, parts, strict=True):
                    total.value = code.add_products(total.value, part, ones) if in_int16 else part
        after_row(row)
    return [[total.value for total in pixel_sums] for pixel_sums in sums]
