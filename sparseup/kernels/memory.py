"""Buffer allocation for kernels."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np


def allocate_aligned(shape: Sequence[int], dtype: Any = np.float32) -> np.ndarray:
    """Return an uninitialised array aligned to a cache line, so that no vector load crosses two lines."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.empty(size + 64, np.uint8)
    return np.ndarray(shape, dtype, buffer, -ctypes.addressof(ctypes.c_char.from_buffer(buffer.data)) % 64)
