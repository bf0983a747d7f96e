"""Separable resampling: each output row is filtered vertically, then horizontally."""

import numpy as np

from sparseup.kernels.compiler.kernel import run
from sparseup.kernels.compiler.vector import Array, Code, Variable

_LANES = 32


def resample(
    pixels: np.ndarray,
    rows: tuple[np.ndarray, np.ndarray],
    columns: tuple[np.ndarray, np.ndarray],
    out: np.ndarray,
    *addend: np.ndarray,
) -> None:
    """`rows` and `columns` are (first source index, weights) per output. Each row of `pixels` is contiguous.

    The optional `addend` (height, width) is added to every channel of the result.
    """
    channels = pixels.shape[2]
    row_buffer = np.zeros(pixels.shape[1] * channels + _LANES, np.float32)
    run(_emit_resample, channels, pixels, *rows, *columns, row_buffer, out, *addend)


def _emit_resample(
    code: Code,
    channels: int,
    pixels: Array,
    first_row: Array,
    row_weights: Array,
    first_column: Array,
    column_weights: Array,
    row_buffer: Array,
    out: Array,
    addend: Array | None = None,
) -> None:
    height, width, _ = pixels.shape
    length, item_size = width * channels, np.dtype(pixels.dtype).itemsize
    vector_length = length - length % _LANES
    lanes = 4 if channels == 3 else channels
    with code.loop(out.shape[0]) as y:
        top = first_row[y].load()
        for start, stop, step in ((0, vector_length, _LANES), (vector_length, length, 1)):
            with code.loop(stop, start, step) as x:
                total = Variable(code.make_constant(0, "float32", step))
                with code.loop(row_weights.shape[1]) as tap:
                    source = pixels[(top + tap).maximum(0).minimum(height - 1)] + x * item_size
                    weight = row_weights[y, tap].broadcast(step)
                    total.value += source.load(step).convert("float32", unsigned=True) * weight
                row_buffer[x].store(total.value)
        with code.loop(out.shape[1]) as x:
            left, total = first_column[x].load(), Variable(code.make_constant(0, "float32", lanes))
            with code.loop(column_weights.shape[1]) as tap:
                source = row_buffer[0] + (left + tap).maximum(0).minimum(width - 1) * (4 * channels)
                total.value += source.load(lanes) * column_weights[x, tap].broadcast(lanes)
            value = total.value + addend[y, x].broadcast(lanes) if addend else total.value
            if out.dtype != "float32":
                value = (value + 0.5).maximum(0).minimum(np.iinfo(out.dtype).max)
                value = value.convert("int32").convert(out.dtype)
            out[y, x].store(value.shuffle_lanes(range(channels)))
