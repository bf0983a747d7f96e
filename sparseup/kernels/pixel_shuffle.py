"""The pixel shuffle: interleave each input pixel's phases into a row of the result."""

import functools
import operator
from collections.abc import Callable, Iterator

import numpy as np

from sparseup.kernels.compiler.vector import ROUNDER, Code, Pointer, Value

LANES = 8
"""Input pixels at a time. Their phases are transposed, so that each vector has one colour of one phase."""


def get_scratch_bytes(scale: int) -> int:
    return LANES * scale * 3 * 4


def write_row(
    code: Code,
    shape: tuple[int, int, int],
    phases: Pointer,
    columns: tuple[Value, Value],
    finish_pixels: Callable[[Value, list[Value]], list[Value]],
    out: Pointer,
    scratch: Pointer,
) -> None:
    """Write one row of results, from `out`, for the input pixels of `columns`.

    `shape` is (scale, colour count, stride). Input pixel x has its float32 values (column phase, colour) at
    phases[x * stride]. `finish_pixels(x, colours)` maps one phase's vectors to their final values, which must be
    within the range of `out`.
    """
    (scale, colour_count, stride), (start, stop) = shape, columns
    span, item_size = scale * colour_count, np.dtype(out.dtype).itemsize
    with code.loop(stop, start, LANES) as x:
        planes = [
            plane
            for first in range(0, span, 4)
            for plane in _load_transposed(code, phases + (x * stride + first) * 4, 4 * stride)
        ]
        values = [
            value
            for first in range(0, span, colour_count)
            for value in finish_pixels(x, planes[first : first + colour_count])
        ]
        store_interleaved(code, values, out + (x - start) * (span * item_size), stop - x, scratch)


def store_interleaved(
    code: Code, values: list[Value], out: Pointer, lane_count: Value, scratch: Pointer
) -> None:
    """Store the first `lane_count` lanes (at most LANES) of float32 vectors, in the order (lane, vector).

    For an integer `out`, the values are rounded, and must be in range. `scratch` has room for all of the values.
    """
    item_size = np.dtype(out.dtype).itemsize
    pieces = list(
        _interleave_floats(values)
        if out.dtype == "float32"
        else _interleave_integers(code, values, item_size)
    )
    with code.when(lane_count > LANES - 1):
        for offset, piece in pieces:
            (out + offset).store(piece)
    with code.when(lane_count < LANES):
        for offset, piece in pieces:
            (scratch + offset).store(piece)
        with code.loop(lane_count * (len(values) * item_size), step=item_size) as index:
            (out + index).store((scratch + index).load(1, out.dtype))


def _load_transposed(code: Code, first: Pointer, stride: int) -> list[Value]:
    """Load four floats for each of LANES pixels, `stride` bytes apart, as four vectors along the pixels."""
    return _transpose(
        *(code.join([(first + (p + half) * stride).load(4) for half in (0, 4)]) for p in range(4))
    )


def _transpose(a: Value, b: Value, c: Value, d: Value) -> list[Value]:
    """Transpose the 4x4 matrix in each half of four vectors. Shuffles that stay within 128 bits are cheap."""
    low, high = [0, 8, 1, 9, 4, 12, 5, 13], [2, 10, 3, 11, 6, 14, 7, 15]
    pairs = [(a.shuffle_lanes(lanes, b), c.shuffle_lanes(lanes, d)) for lanes in (low, high)]
    low, high = [0, 1, 8, 9, 4, 5, 12, 13], [2, 3, 10, 11, 6, 7, 14, 15]
    return [left.shuffle_lanes(lanes, right) for left, right in pairs for lanes in (low, high)]


def _interleave_floats(values: list[Value]) -> Iterator[tuple[int, Value]]:
    """Yield the byte offsets and the pieces of `values` in the order (lane, vector)."""
    for first in range(0, len(values), 4):
        group = values[first : first + 4]
        for p, pixels in enumerate(_transpose(*(group * 4)[:4])):
            for half in (0, 4):
                yield (
                    4 * ((p + half) * len(values) + first),
                    pixels.shuffle_lanes(range(half, half + len(group))),
                )


def _interleave_integers(code: Code, values: list[Value], item_size: int) -> Iterator[tuple[int, Value]]:
    """As `_interleave_floats`, but round the values to unsigned integers of `item_size` bytes."""
    span, zero, words = len(values) * item_size, code.make_constant(0, "uint8", 32), []
    base, per_word = 256**item_size, 4 // item_size
    for first in range(0, len(values), per_word):
        rounded = [(value + ROUNDER).view("int32") & base - 1 for value in values[first : first + per_word]]
        word = functools.reduce(operator.or_, [value * base**index for index, value in enumerate(rounded)])
        words.append(code.pin(word).view("uint8"))
    # Each half of a vector has four pixels, and yields its own 4 * span bytes.
    for first in range(0, 4 * span, 16):
        parts = []
        for index, word in enumerate(words):
            sources = [divmod(offset, span) for offset in range(first, first + 16)]
            lanes = [
                half + 4 * pixel + byte % 4 if pixel < 4 and byte // 4 == index else 32
                for half in (0, 16)
                for pixel, byte in sources
            ]
            if min(lanes) < 32:
                parts.append(word.shuffle_lanes(lanes, zero))
        chunk = code.pin(functools.reduce(operator.or_, parts).view("int32"))
        for half in range(2):
            yield (
                half * 4 * span + first,
                chunk.shuffle_lanes(range(4 * half, 4 * half + min(4, span - first // 4))),
            )
