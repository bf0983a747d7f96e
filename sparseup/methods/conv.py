"""Fast approximate convolutional sparse coding (Osendorfer, Soyer and van der Smagt): encode in one step,
upsample the codes, decode."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from sparseup.errors import BundleError
from sparseup.image.value_range import get_white_level
from sparseup.methods import checks, luma
from sparseup.methods.model import Arrays, InferenceOptions, Model, TileUpscaler
from sparseup.methods.network import Network
from sparseup.methods.upsamplers import UPSAMPLER_BLOCKS, UPSAMPLERS, Folding

ENCODER_SIZES = range(3, 12, 2)
DECODER_SIZES = range(3, 8, 2)


class Weights(NamedTuple):
    """The coder of one scale. Its output is the residual of cubic interpolation of luma."""

    encoder: np.ndarray
    """(size, size, 1, channel), each filter summing to zero."""
    thresholds: np.ndarray
    upsampler: np.ndarray
    decoder: np.ndarray
    """(channel, side, side), on the high-resolution grid."""

    def make_folding(self) -> Folding:
        return Folding(self.upsampler != 0, self.decoder.shape[1])

    def to_network(self, white: float = 1) -> Network:
        channels = len(self.decoder)
        steps, decoder = (
            np.empty((0, 3, 3, channels, channels)),
            self.make_folding().fold_filters(self.upsampler, self.decoder),
        )
        return Network(
            self.encoder, steps, self.thresholds[None] * white, decoder, soft=True, detail_only=True
        )


class ConvModel(Model):
    method = "conv"

    def __init__(self, weights: Mapping[int, Weights], upsampler: str, recipe: Mapping[str, Any]) -> None:
        super().__init__(recipe)
        self.weights, self.upsampler = dict(sorted(weights.items())), upsampler

    @property
    def scales(self) -> tuple[int, ...]:
        return tuple(self.weights)

    def format_summary(self) -> str:
        network = self.weights[self.scales[0]].to_network()
        cost = network.encoder.size + network.decoder.size
        return f"{network.thresholds.size} channels, {self.upsampler}, {cost:,} multiply-adds a pixel"

    def get_atom_images(self) -> np.ndarray:
        return self.weights[self.scales[-1]].decoder[..., None]

    def _build_upscaler(
        self, scale: int, colour_channel_count: int, dtype: np.dtype, options: InferenceOptions
    ) -> TileUpscaler:
        coder = self.weights[scale].to_network(get_white_level(dtype)).pack_float32()
        return luma.make_upscaler(coder, scale, coder.halo)

    def to_bundle(self) -> tuple[dict[str, Any], Arrays]:
        arrays = {
            f"{name}_x{scale}": a for scale, w in self.weights.items() for name, a in w._asdict().items()
        }
        return {"scales": list(self.scales), "upsampler": self.upsampler}, arrays

    @classmethod
    def from_bundle(cls, settings: Mapping[str, Any], arrays: Arrays, recipe: Mapping[str, Any]) -> Self:
        weights = {}
        for scale in checks.read_ascending_ints(settings, "scales", checks.SCALES):
            sides = [size * scale for size in DECODER_SIZES]
            channels, side, _ = checks.read_array(
                arrays, f"decoder_x{scale}", checks.CHANNELS, sides, sides
            ).shape
            size = len(
                checks.read_array(arrays, f"encoder_x{scale}", ENCODER_SIZES, ENCODER_SIZES, 1, channels)
            )
            shapes = (
                (size, size, 1, channels),
                (channels,),
                (UPSAMPLER_BLOCKS * scale,) * 2,
                (channels, side, side),
            )
            names = (f"{name}_x{scale}" for name in Weights._fields)
            weights[scale] = Weights(
                *(checks.read_array(arrays, n, *shape) for n, shape in zip(names, shapes, strict=True))
            )
            if not weights[scale].upsampler.any() or weights[scale].thresholds.min() < 0:
                raise BundleError(f"'upsampler_x{scale}' is all zero or 'thresholds_x{scale}' is negative")
        return cls(weights, checks.read_choice(settings, "upsampler", UPSAMPLERS), recipe)
