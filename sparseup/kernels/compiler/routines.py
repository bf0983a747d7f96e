"""What a kernel's caller passes to the compiler: the argument types, and a registry of routines."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

ROUTINES: dict[str, Callable[..., None]] = {}
"""Keyed by the result of `register`."""


class ArgumentType(NamedTuple):
    """The type that an argument is compiled for. A scalar has `ndim` 0."""

    dtype: np.dtype
    ndim: int
    contiguous: bool = False


def register(routine: Callable[..., None], spec: Hashable) -> str:
    """Register `routine` specialised for `spec`, and return its key. `repr(spec)` must identify the spec."""
    key = f"{routine.__module__}.{routine.__qualname__}{spec!r}"
    ROUTINES[key] = lambda code, *arguments: routine(code, spec, *arguments)
    return key


def emit(key: str, arguments: tuple[Any, ...]) -> None:
    """Inside a kernel, inline the instructions of the routine registered as `key`."""
    raise TypeError("Only a kernel can emit a routine.")
