"""Validation of a bundle's arrays and settings, before any kernel receives them. Failures raise BundleError."""

from collections.abc import Container, Mapping
from typing import Any

import numpy as np

from sparseup.errors import BundleError
from sparseup.methods.model import Arrays

SCALES = range(1, 9)
CHANNELS = range(8, 129, 8)
MAX_ABS_WEIGHT = 1e4


def read_array(arrays: Arrays, name: str, *shape: int | Container[int]) -> np.ndarray:
    """Return `arrays[name]`, which must be float32 and finite. Each item of `shape` is a length or a set of lengths."""
    if name not in arrays:
        raise BundleError(f"array {name!r} is missing")
    array = arrays[name]
    has_shape = array.ndim == len(shape) and all(
        size == expected if isinstance(expected, int) else size in expected
        for size, expected in zip(array.shape, shape, strict=True)
    )
    if not has_shape or array.dtype != np.float32:
        raise BundleError(f"array {name!r} has the wrong dtype or shape: {array.dtype.name} {array.shape}")
    if not (np.abs(array) <= MAX_ABS_WEIGHT).all():
        raise BundleError(
            f"array {name!r} must be finite and within +/-{MAX_ABS_WEIGHT:g}, got {np.abs(array).max():g}"
        )
    return np.ascontiguousarray(array)


def read_choice(settings: Mapping[str, Any], name: str, choices: Container[Any]) -> Any:
    value = settings.get(name)
    if not isinstance(value, int | str) or value not in choices:
        raise BundleError(f"setting {name!r} has the invalid value {value!r:.40}")
    return value


def read_ascending_ints(settings: Mapping[str, Any], name: str, choices: Container[int]) -> list[int]:
    """Return `settings[name]`, which must be a non-empty, strictly ascending list of integers from `choices`."""
    values = settings.get(name)
    is_valid = isinstance(values, list) and all(type(value) is int and value in choices for value in values)
    if not values or not is_valid or values != sorted(set(values)):
        raise BundleError(f"setting {name!r} has the invalid value {values!r:.40}")
    return values
