"""A pool of large buffers. The operating system zeroes new pages, which costs about as much as filling them."""

import math
import weakref

import numpy as np

_MIN_POOLED_BYTES = 1 << 20
"""Below this many bytes, malloc reuses memory by itself."""


class BufferPool:
    """Memory returns to the pool when an array and all its views are collected, and is freed with the pool."""

    def __init__(self) -> None:
        self._free: list[np.ndarray] = []

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """Return an uninitialised array, like `np.empty`."""
        size = math.prod(shape) * dtype.itemsize
        if size < _MIN_POOLED_BYTES:
            return np.empty(shape, dtype)
        try:
            while (memory := self._free.pop()).size < size:
                pass
        except IndexError:
            memory = np.empty(size + size // 16, np.uint8)  # Tiles and strips differ by a row or so.
        # The memoryview makes `array`, not `memory`, the base of all views, so they keep it alive.
        array = np.frombuffer(memory[:size].data, dtype)
        weakref.finalize(array, self._free.append, memory).atexit = False
        return array.reshape(shape)
