"""Pixel copies that are slow in NumPy: a subset of an image's channels, or a copy with an affine conversion."""

import numpy as np

from sparseup.kernels.compiler.kernel import run
from sparseup.kernels.compiler.vector import ROUNDER, Array, Code

_BITS = {1: np.uint8, 2: np.uint16, 4: np.int32, 8: np.int64}


def copy_pixels(source: np.ndarray, out: np.ndarray) -> None:
    """`out[:] = source`, for (height, width, channel) with any strides. A single channel is broadcast."""
    if source.shape == out.shape and all(
        a.strides[1:] == (a.shape[2] * a.itemsize, a.itemsize) for a in (source, out)
    ):
        out[:] = source
    else:
        bits = _BITS[out.itemsize]
        source = np.broadcast_to(source.astype(out.dtype, copy=False), out.shape)
        run(_emit_copy, out.shape[2], source.view(bits), out.view(bits))


def copy_scaled(source: np.ndarray, gain: float, offset: float, ceiling: float, out: np.ndarray) -> None:
    """`out[:] = rint(source * gain + offset).clip(0, ceiling)`, from float32 to uint16. Rows are contiguous."""
    run(_emit_scaled_copy, None, source, np.array([gain, offset, ceiling], np.float32), out)


def _emit_scaled_copy(code: Code, _: None, source: Array, parameters: Array, out: Array) -> None:
    count = out.shape[1] * out.shape[2]
    with code.loop(out.shape[0]) as y:
        for start, stop, lanes in ((0, count & -16, 16), (count & -16, count, 1)):
            gain, offset, ceiling = (parameters[index].broadcast(lanes) for index in range(3))
            with code.loop(stop, start, lanes) as x:
                value = ((source[y] + x * 4).load(lanes) * gain + offset).maximum(0).minimum(ceiling)
                (out[y] + x * 2).store((value + ROUNDER).view("int32").convert("uint16"))


def _emit_copy(code: Code, channels: int, source: Array, out: Array) -> None:
    with code.loop(out.shape[0]) as y, code.loop(out.shape[1]) as x:
        for channel in range(channels):
            out[y, x, channel].store(source[y, x, channel].load())
