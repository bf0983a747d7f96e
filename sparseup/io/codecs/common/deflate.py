"""Fast Deflate for prediction residuals. Each block selects ISA-L or zlib-ng from a sample."""

import math
import threading

import numpy as np
from isal import isal_zlib
from zlib_ng import zlib_ng

BLOCK_BYTES = 1 << 20
"""The approximate number of pixel bytes that one task compresses."""

Effort = tuple[int, int] | None
"""A level and a strategy for zlib-ng, or None for ISA-L, which takes a half to a sixth of the time."""
_HUFFMAN, _SEARCH = (1, zlib_ng.Z_HUFFMAN_ONLY), (6, zlib_ng.Z_DEFAULT_STRATEGY)
_MAX_SIZE_RATIO = 0.93
"""A slower setting is used if its output is below this fraction of ISA-L's size."""
_SAMPLE_SIZE = 1 << 14

_buffers = threading.local()


def get_scratch_array(shape: tuple[int, ...], dtype: np.dtype | type) -> np.ndarray:
    """Return an uninitialised array for one block's residuals. Each thread reuses one buffer, to avoid page
    faults.
    """
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size > 2 * BLOCK_BYTES:
        return np.empty(shape, dtype)
    if not hasattr(_buffers, "residuals"):
        _buffers.residuals = np.empty(2 * BLOCK_BYTES, np.uint8)
    return _buffers.residuals[:size].view(dtype).reshape(shape)


def deflate(residuals: np.ndarray, *, wrapped: bool, last: bool = True) -> bytes:
    """Return a zlib stream if `wrapped`, or else raw Deflate blocks, which end the stream only if `last`."""
    data = residuals.reshape(-1).view(np.uint8).data
    if len(data) > 8 * _SAMPLE_SIZE:
        return _compress(data, _select_effort(data), wrapped, last)
    fast = _compress(data, None, wrapped, last)
    return fast if len(fast) > len(data) / 8 else _compress(data, _SEARCH, wrapped, last)


def _select_effort(data: memoryview) -> Effort:
    """Select the compressor by trial on a sample of `data`.

    Huffman-only coding suits smooth photographs, where short matches cost more than they save. A thorough match
    search suits text and drawings, and is fast where matches are long.
    """
    sample_count = 1 + len(data) // 400_000
    pitch = len(data) // sample_count
    sample = b"".join(
        data[start : start + _SAMPLE_SIZE]
        for start in range(max(0, pitch - _SAMPLE_SIZE) // 2, len(data), pitch)
    )
    size = len(_compress(sample, None))
    if size < len(sample) / 8:
        return _SEARCH
    candidate = _SEARCH if size < len(sample) / 4 else _HUFFMAN
    return (
        candidate
        if size < 0.6 * len(sample) and len(_compress(sample, candidate)) < _MAX_SIZE_RATIO * size
        else None
    )


def _compress(data: bytes | memoryview, effort: Effort, wrapped: bool = False, last: bool = True) -> bytes:
    window = 15 if wrapped else -15
    if effort is None:
        fast = isal_zlib.compressobj(2, isal_zlib.DEFLATED, window)
        return fast.compress(data) + fast.flush(isal_zlib.Z_FINISH if last else isal_zlib.Z_SYNC_FLUSH)
    compressor = zlib_ng.compressobj(effort[0], zlib_ng.DEFLATED, window, 9, effort[1])
    return compressor.compress(data) + compressor.flush(zlib_ng.Z_FINISH if last else zlib_ng.Z_SYNC_FLUSH)
