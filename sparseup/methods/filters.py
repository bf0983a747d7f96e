"""Interpolation filters as models, so that they share the file handling of the trained models."""

import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from sparseup.errors import BundleError
from sparseup.methods.model import Arrays, InferenceOptions, Model, TileUpscaler

KERNELS = {"nearest": "nearest", "bilinear": "bilinear", "bicubic": "cubic", "lanczos": "lanczos"}
"""Maps a model name to its kernel name in `image.resample`."""


class FilterModel(Model):
    """An interpolation filter. `scales` is empty: the pipeline's final resampling stage does all the work."""

    method = "filter"
    scales = ()

    def __init__(self, name: str) -> None:
        super().__init__({})
        self._name, self.kernel = name, KERNELS[name]

    def format_summary(self) -> str:
        return f"{self._name} interpolation"

    def get_atom_images(self) -> np.ndarray:
        from sparseup.image.resample import FILTERS

        radius, shape, _ = FILTERS[self.kernel]
        positions = np.linspace(-math.ceil(radius), math.ceil(radius), 48)
        line = shape(positions) * (np.abs(positions) <= radius)
        return np.outer(line, line)[None, ..., None]

    def to_bundle(self) -> tuple[dict[str, Any], Arrays]:
        return {"name": self._name}, {}

    @classmethod
    def from_bundle(cls, settings: Mapping[str, Any], arrays: Arrays, recipe: Mapping[str, Any]) -> Self:
        return cls(settings["name"])

    def _build_upscaler(
        self, scale: int, colour_channel_count: int, dtype: np.dtype, options: InferenceOptions
    ) -> TileUpscaler:
        raise BundleError(f"{self._name} has no decoder for x{scale}.")
