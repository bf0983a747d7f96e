"""The interface between the pipeline and a method: the halo that it needs, and a function that upscales a tile."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from sparseup.errors import OptionError
from sparseup.methods.options import SolverOptions
from sparseup.options import get_flag_name
from sparseup.restoration.plan import CLEAN_PLAN, RestorationPlan, TextureDefaults

if TYPE_CHECKING:
    from sparseup.restoration.estimator import Estimator

Arrays = Mapping[str, np.ndarray]
TileFunction = Callable[[np.ndarray, np.ndarray, np.ndarray], None]
UPSCALER_CACHE_SIZE = 128
"""Tile upscalers cached per model. There is one per plan, each under a megabyte for the shipped models."""


@dataclass(frozen=True)
class InferenceOptions(SolverOptions[None]):
    """Inference-time options: those of the patch solver, and the restoration plan of this plane."""

    plan: RestorationPlan = CLEAN_PLAN
    quantise_floats: bool = False
    """Whether float32 tiles may take a model's integer path, as uint8 tiles always do."""


@dataclass(frozen=True)
class TileUpscaler:
    """A model's packed weights and kernels for one scale, channel count and dtype.

    `run(tile, out, edge_padding)` reads a C-contiguous `tile` (height + 2 halo, width + 2 halo, channel) and fills
    `out` (height * scale, width * scale, channel), which has the same dtype and may be a view of a wider array. The
    dtype is uint8, or float32 with the image's value range mapped to 0..1; float results are not clipped.
    `edge_padding` is [[top, bottom], [left, right]]: the halo pixels that replicate the image's edge.

    `run` is thread-safe. Its result does not depend on the tiling, provided that tiles start at multiples of
    `align`.
    """

    scale: int
    halo: int
    run: TileFunction
    align: int = 1
    run_to_uint16: Callable[[np.ndarray, np.ndarray, np.ndarray, tuple[float, float, float]], None] | None = (
        None
    )
    """An optional fusion of `run` on float32 with `channels.copy_scaled`, whose (gain, offset, ceiling) it takes."""


class Model(ABC):
    """Trained weights. A model is immutable and picklable."""

    method: ClassVar[str]
    kernel = "cubic"
    """The filter that resamples the output of the last pass to the exact requested size."""
    estimator: "Estimator | None" = None
    """Estimates degradations from pixels. Without it, the diagnosis uses only the file header and the options."""
    texture_defaults: TextureDefaults | None = None
    """Set only in a perceptual model: one that invents detail, by the amount `--texture`."""

    def __init__(self, recipe: Mapping[str, Any]) -> None:
        self.recipe = dict(recipe)
        self._get_cached_upscaler = functools.lru_cache(UPSCALER_CACHE_SIZE)(self._check_and_build)

    @property
    @abstractmethod
    def scales(self) -> tuple[int, ...]:
        """The integer scale factors that have a decoder, in ascending order."""

    @property
    def runs(self) -> list[dict[str, Any]]:
        """The training runs that produced the model, oldest first: command, step count and image count of each."""
        runs = self.recipe.get("runs")
        return [run for run in runs if isinstance(run, dict)] if isinstance(runs, list) else []

    @property
    def denoises(self) -> bool:
        """Whether the output depends on `Conditioning.strength`."""
        return False

    @property
    def restores(self) -> bool:
        """Whether the output depends on `Conditioning.vector`."""
        return False

    @abstractmethod
    def format_summary(self) -> str:
        """Return the model's size and cost per pixel as a short phrase."""

    @abstractmethod
    def get_atom_images(self) -> np.ndarray:
        """Return the learned atoms for plotting, as (count, height, width, 1 or 3), centred on zero."""

    @abstractmethod
    def to_bundle(self) -> tuple[dict[str, Any], Arrays]:
        """Return JSON-serialisable settings and float32 arrays."""

    @classmethod
    @abstractmethod
    def from_bundle(cls, settings: Mapping[str, Any], arrays: Arrays, recipe: Mapping[str, Any]) -> Self:
        """The inverse of `to_bundle`. Raises BundleError for an invalid shape or setting."""

    @classmethod
    def migrate_bundle(
        cls, version: int, settings: Mapping[str, Any], arrays: Arrays
    ) -> tuple[Mapping[str, Any], Arrays]:
        """Convert the settings and arrays of bundle format `version` to the current format."""
        return settings, arrays

    @abstractmethod
    def _build_upscaler(
        self, scale: int, colour_channel_count: int, dtype: np.dtype, options: InferenceOptions
    ) -> TileUpscaler:
        """Pack the weights and load the kernels."""

    def check_options(self, options: InferenceOptions) -> None:
        """Raise OptionError if `options` sets an option that this model does not support."""
        for name in SolverOptions.extract_values(options):
            raise OptionError(f"{get_flag_name(name)} is for patch models, and this one is {self.method}.")

    def get_upscaler(
        self, scale: int, colour_channel_count: int, dtype: np.dtype | type, options: InferenceOptions
    ) -> TileUpscaler:
        """Return the cached tile upscaler for one of `scales`, 1 or 3 colour channels, and uint8 or float32 pixels."""
        return self._get_cached_upscaler(scale, colour_channel_count, np.dtype(dtype), options)

    def _check_and_build(
        self, scale: int, colour_channel_count: int, dtype: np.dtype, options: InferenceOptions
    ) -> TileUpscaler:
        self.check_options(options)
        return self._build_upscaler(scale, colour_channel_count, dtype, options)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_bundle, (*self.to_bundle(), self.recipe)
