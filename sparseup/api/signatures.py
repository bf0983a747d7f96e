"""Decorators that give type checkers the API's keywords, from the dataclasses that declare the options."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, BinaryIO, ParamSpec, Protocol, TypeVar, overload

if TYPE_CHECKING:
    import numpy as np
    from PIL import Image

P = ParamSpec("P")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)
Path = str | os.PathLike[str]


class _ArrayFunction(Protocol[P]):
    @overload
    def __call__(self, pixels: np.ndarray, *scale: P.args, **options: P.kwargs) -> np.ndarray: ...
    @overload
    def __call__(self, pixels: Image.Image, *scale: P.args, **options: P.kwargs) -> Image.Image: ...


class _FileFunction(Protocol[P, R_co]):
    def __call__(
        self, source: Path | BinaryIO, target: Path | BinaryIO, *scale: P.args, **options: P.kwargs
    ) -> R_co: ...


class _BatchFunction(Protocol[P, R_co]):
    def __call__(
        self, sources: Path | Iterable[Path], folder: Path, *scale: P.args, **options: P.kwargs
    ) -> R_co: ...


def declare_array_signature(
    settings: Callable[P, object],
) -> Callable[[Callable[..., object]], _ArrayFunction[P]]:
    return _return_unchanged


def declare_file_signature(
    settings: Callable[P, object],
) -> Callable[[Callable[..., R]], _FileFunction[P, R]]:
    return _return_unchanged


def declare_batch_signature(
    settings: Callable[P, object],
) -> Callable[[Callable[..., R]], _BatchFunction[P, R]]:
    return _return_unchanged


def _return_unchanged(function: Any) -> Any:
    return function
