"""Convolutional ISTA, unrolled for a fixed number of steps and trained end to end (LISTA)."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np

from sparseup.errors import BundleError
from sparseup.kernels.coder.tile_coder import Coder
from sparseup.methods import checks
from sparseup.methods.expert_mixture import CONDITION_SIZE, HIDDEN_SIZE, ExpertMixture, is_used_at_scale
from sparseup.methods.model import UPSCALER_CACHE_SIZE, Arrays, InferenceOptions, Model, TileUpscaler
from sparseup.methods.network import Network
from sparseup.methods.texture import Texture
from sparseup.restoration.diagnosis import Diagnosis
from sparseup.restoration.estimator import SHAPES, Estimator
from sparseup.restoration.plan import Conditioning, TextureDefaults

DEPTHS = range(1, 65)
_COUNTS = range(1, 65)


class UnrolledModel(Model):
    """An expert mixture (`blend`), weight sets keyed by denoising strength (`sets`), or both.

    A set contains `ranges` and the arrays of `get_weight_shapes`. Strengths between two sets are interpolated
    linearly. `guarded` enables the activity mask and the output clamps. A `texture` makes the model perceptual.
    """

    method = "unrolled"

    def __init__(
        self,
        sets: Mapping[int, Arrays],
        recipe: Mapping[str, Any],
        blend: ExpertMixture | None = None,
        estimator: Estimator | None = None,
        guarded: bool = True,
        texture: Texture | None = None,
    ) -> None:
        super().__init__(recipe)
        self.sets, self.blend = dict(sorted(sets.items())), blend
        self.estimator, self.guarded = estimator, guarded
        self.texture, self.texture_defaults = texture, texture.defaults if texture else None
        self.base_weights = (
            {k: v[0] for k, v in blend.experts.items()} if blend else next(iter(self.sets.values()))
        )
        self._get_packed_coder = functools.lru_cache(UPSCALER_CACHE_SIZE)(self._pack_weights)

    @classmethod
    def from_perceptual_training(
        cls, before: "UnrolledModel", after: "UnrolledModel", photo_default: int, drawing_default: int
    ) -> Self:
        """Return the model that is `before` at `--texture 0` and `after` at 100, with the recipe of `after`.

        Both must have one weight set each, or expert mixtures that differ only in the base and the calibration.
        The defaults of `--texture` are for photographs and for drawings.
        """
        if before.blend and after.blend and before.blend.has_same_experts(after.blend):
            distances = np.square(before.blend.anchors[:, None] - after.blend.anchors).sum(2)
            ranges = after.blend.ranges[distances.argmin(1)]
        elif not (before.blend or after.blend) and len(after.sets) == 1:
            ranges = after.base_weights["ranges"][None]
        else:
            raise ValueError("before and after must have one weight set each, or the same experts")
        deltas = {
            name: after.base_weights[name] - array
            for name, array in before.base_weights.items()
            if name != "ranges"
        }
        deltas["steps"][...] = deltas["steps"].astype(np.float16)
        texture = Texture(deltas, ranges, TextureDefaults(photo_default, drawing_default))
        return cls(before.sets, after.recipe, before.blend, after.estimator, before.guarded, texture)

    @property
    def scales(self) -> tuple[int, ...]:
        return tuple(scale for scale in checks.SCALES if f"decoder_x{scale}" in self.base_weights)

    @property
    def denoises(self) -> bool:
        return len(self.sets) > 1 or self.restores

    @property
    def restores(self) -> bool:
        return self.blend is not None

    @property
    def multiply_add_count(self) -> int:
        """The cost per input pixel, at the smallest scale."""
        return sum(
            self.base_weights[name].size for name in ("encoder", "steps", f"decoder_x{self.scales[0]}")
        )

    def format_summary(self) -> str:
        depth, *_, channels = self.base_weights["steps"].shape
        summary = f"{channels} channels, {depth} steps, {self.multiply_add_count:,} multiply-adds a pixel"
        return f"{summary}; invents detail" if self.texture else summary

    def get_atom_images(self) -> np.ndarray:
        """Return the impulse response of each code channel in the decoder of the largest scale."""
        scale = self.scales[-1]
        phases = self.get_weights(Diagnosis(), scale)[f"decoder_x{scale}"][::-1, ::-1]
        phases = phases.reshape(3, 3, -1, scale, scale, 3)
        return phases.transpose(2, 0, 3, 1, 4, 5).reshape(-1, 3 * scale, 3 * scale, 3)

    def get_weights(self, conditioning: Conditioning | Diagnosis, scale: int) -> Arrays:
        """Return the weight set for `conditioning`, with the decoder of `scale` only."""
        if self.texture and isinstance(conditioning, Conditioning) and conditioning.texture:
            return self._get_textured_weights(self.texture, conditioning, scale)
        if self.blend and not self.sets:
            return self.blend.mix_weights(conditioning, scale)
        # The mixture applies at strength 0, and again from well above the highest set's strength.
        knots = sorted({*self.sets, *((0, 2 * max(self.sets) + 10) if self.blend else ())})
        coefficients = [
            np.float32(np.interp(conditioning.strength, knots, row)) for row in np.eye(len(knots))
        ]
        parts = [
            (
                coefficient,
                self.blend.mix_weights(conditioning, scale)
                if self.blend and knot not in self.sets
                else self.sets[knot],
            )
            for knot, coefficient in zip(knots, coefficients, strict=True)
            if coefficient
        ]
        names = [name for name in parts[0][1] if is_used_at_scale(name, scale)]
        return {
            name: np.sum([coefficient * arrays[name] for coefficient, arrays in parts], 0) for name in names
        }

    def _get_textured_weights(self, texture: Texture, conditioning: Conditioning, scale: int) -> Arrays:
        amount = conditioning.texture
        if self.blend:
            blend = replace(self.blend, ranges=texture.interpolate_ranges(self.blend.ranges, amount))
            return texture.add_to_weights(blend.mix_weights(conditioning, scale), amount)
        weights = texture.add_to_weights(self.get_weights(conditioning._replace(texture=0), scale), amount)
        return weights | {"ranges": texture.interpolate_ranges(weights["ranges"], amount)[0]}

    def build_network(self, weights: Arrays, scale: int) -> Network:
        """Return the RGB network of a result of `get_weights`."""
        return Network(
            weights["encoder"],
            weights["steps"],
            weights["thresholds"],
            weights[f"decoder_x{scale}"],
            shortcut=weights[f"shortcut_x{scale}"],
            guarded=self.guarded,
        )

    def _build_upscaler(
        self, scale: int, colour_channel_count: int, dtype: np.dtype, options: InferenceOptions
    ) -> TileUpscaler:
        plan = options.plan
        is_quantised = dtype == np.uint8 or options.quantise_floats
        coder = self._get_packed_coder(scale, colour_channel_count, dtype, is_quantised, plan.conditioning)
        coder = replace(coder, flat_threshold=plan.flat_threshold, clamp_plateaus=plan.clamp_plateaus)
        return TileUpscaler(scale, coder.halo, coder, run_to_uint16=coder)

    def _pack_weights(
        self,
        scale: int,
        colour_channel_count: int,
        dtype: np.dtype,
        is_quantised: bool,
        conditioning: Conditioning,
    ) -> Coder:
        weights = self.get_weights(conditioning, scale)
        network = self.build_network(weights, scale)
        if colour_channel_count == 1:
            network = network.to_grey()
        return (
            network.pack_quantised(weights["ranges"], dtype.name) if is_quantised else network.pack_float32()
        )

    def to_bundle(self) -> tuple[dict[str, Any], Arrays]:
        sets = list(self.sets.values())
        arrays = {name: np.stack([weights[name] for weights in sets]) for name in (sets[0] if sets else ())}
        if blend := self.blend:
            gate = {name: getattr(blend, name) for name in ("hidden", "mixer", "anchors", "ranges")}
            arrays |= {f"blend.{name}": array for name, array in {**blend.experts, **gate}.items()}
        if self.estimator:
            arrays |= {f"estimator.{name}": array for name, array in self.estimator.weights.items()}
        parts: dict[str, Any] = {
            "blend": self.restores,
            "estimator": self.estimator is not None,
            "guarded": self.guarded,
        }
        if texture := self.texture:
            parts["texture"] = texture.defaults._asdict()
            arrays |= {
                f"texture.{name}": array
                for name, array in {**texture.deltas, "ranges": texture.ranges}.items()
            }
        return {"scales": list(self.scales), "strengths": list(self.sets), **parts}, arrays

    @classmethod
    def from_bundle(cls, settings: Mapping[str, Any], arrays: Arrays, recipe: Mapping[str, Any]) -> Self:
        has_blend, has_estimator, guarded = (
            bool(checks.read_choice(settings, name, (False, True)))
            for name in ("blend", "estimator", "guarded")
        )
        is_blend_only = has_blend and settings.get("strengths") == []
        strengths = [] if is_blend_only else checks.read_ascending_ints(settings, "strengths", range(101))
        count, depth, *_, channels = checks.read_array(
            arrays,
            "blend.steps" if has_blend else "steps",
            range(1, 102),
            DEPTHS,
            3,
            3,
            *[checks.CHANNELS] * 2,
        ).shape
        weight_shapes = get_weight_shapes(
            channels, depth, checks.read_ascending_ints(settings, "scales", checks.SCALES)
        )
        ranges = (depth + 1, 2, channels)

        def read_arrays(
            prefix: str, array_shapes: Mapping[str, tuple[int, ...]], *leading_shape: int
        ) -> dict[str, np.ndarray]:
            return {
                name: checks.read_array(arrays, prefix + name, *leading_shape, *shape)
                for name, shape in array_shapes.items()
            }

        stacks = read_arrays("", weight_shapes | {"ranges": ranges}, len(strengths)) if strengths else {}
        sets = {strength: {name: stacks[name][i] for name in stacks} for i, strength in enumerate(strengths)}
        blend = None
        if has_blend:
            anchors = checks.read_array(arrays, "blend.anchors", _COUNTS, count - 1)
            gate = {
                "hidden": (CONDITION_SIZE + 1, HIDDEN_SIZE),
                "mixer": (CONDITION_SIZE + HIDDEN_SIZE + 1, count - 1),
            }
            gate_arrays = read_arrays("blend.", gate | {"ranges": (len(anchors), *ranges)})
            blend = ExpertMixture(read_arrays("blend.", weight_shapes, count), anchors=anchors, **gate_arrays)
        estimator = Estimator(read_arrays("estimator.", SHAPES)) if has_estimator else None
        texture = None
        if "texture" in settings:
            if not isinstance(settings["texture"], dict) or len(sets) + has_blend != 1:
                raise BundleError(
                    "setting 'texture' must be an object, beside one weight set or an expert mixture"
                )
            defaults = (
                checks.read_choice(settings["texture"], name, range(101)) for name in TextureDefaults._fields
            )
            texture = Texture(
                read_arrays("texture.", weight_shapes),
                checks.read_array(arrays, "texture.ranges", len(blend.anchors) if blend else 1, *ranges),
                TextureDefaults(*defaults),
            )
        return cls(sets, recipe, blend, estimator, guarded, texture)

    @classmethod
    def migrate_bundle(
        cls, version: int, settings: Mapping[str, Any], arrays: Arrays
    ) -> tuple[Mapping[str, Any], Arrays]:
        if version > 1:  # Format 3 only adds the optional texture.
            return settings, arrays
        count = len(checks.read_ascending_ints(settings, "strengths", range(101)))
        shortcuts = {
            f"shortcut_x{scale}": np.zeros((count, 3, 3, 3, 3 * scale**2), np.float32)
            for scale in checks.read_ascending_ints(settings, "scales", checks.SCALES)
        }
        return {**settings, "blend": False, "estimator": False, "guarded": False}, {**arrays, **shortcuts}


def get_weight_shapes(channels: int, depth: int, scales: list[int]) -> dict[str, tuple[int, ...]]:
    """Return the shape of each trainable array of a weight set."""
    return {
        "encoder": (3, 3, 3, channels),
        "steps": (depth, 3, 3, channels, channels),
        "thresholds": (depth + 1, channels),
        **{f"decoder_x{scale}": (3, 3, channels, 3 * scale**2) for scale in scales},
        **{f"shortcut_x{scale}": (3, 3, 3, 3 * scale**2) for scale in scales},
    }
