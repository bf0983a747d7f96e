"""Perceptual training of the unrolled coder. The change of its base weights becomes the model's texture."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sparseup.errors import OptionError
from sparseup.methods.expert_mixture import compute_expert_weights, make_condition
from sparseup.methods.model import Arrays
from sparseup.methods.unrolled import UnrolledModel
from sparseup.restoration.options import DEFAULT_OPTIONS
from sparseup.restoration.plan import TextureDefaults, add_texture
from sparseup.training import losses
from sparseup.training.optimiser import compute_rate_factor
from sparseup.training.options import TrainingOptions
from sparseup.training.samples import Pair
from sparseup.training.trainer import TrainingContext
from sparseup.training.unrolled import backprop, calibration, mixtures
from sparseup.training.unrolled.images import PlannedImage, sample_planned_image
from sparseup.training.unrolled.trainer import PATCH_SIZE, CoderTrainer

_RATE, _DISCRIMINATOR_RATE = 5e-4, 3e-4
_MAX_CROP_SIDE, _CROP_MULTIPLE = 96, 16
_TARGET_SHARPENING = 0.3
"""The unsharp amount applied to the target at x4. It is proportional to the scale."""
_TEXTURE_DEFAULTS = TextureDefaults(photo=55, drawing=30)
"""The fully trained weights add too much grain, above all to flat colours."""


class PerceptualTrainer(CoderTrainer):
    """The coder's passes run on our kernels, as for the other losses. Only the loss runs in PyTorch."""

    @classmethod
    def get_default_degradations(cls, options: TrainingOptions) -> tuple[str, ...]:
        return mixtures.HEAVY

    def __init__(self, context: TrainingContext) -> None:
        options, start = context.options, context.start
        if not isinstance(start, UnrolledModel) or len(start.sets) + start.restores != 1:
            raise OptionError(
                "--loss perceptual needs --from a model with an expert mixture or one weight set."
            )
        if not set(context.scales) <= set(start.scales):
            raise OptionError(
                f"--loss perceptual adds no scale, and the starting model has only {start.scales}."
            )
        try:
            from sparseup.training import perceptual_loss

            self._loss = perceptual_loss.create_loss(options.vgg, options.seed)
        except ImportError:
            raise OptionError(
                "--loss perceptual needs an extra. In sparseup's source directory: pip install '.[perceptual]'"
            ) from None
        self._start = _select_scales(start, context.scales)
        self._defaults = start.texture_defaults or _TEXTURE_DEFAULTS
        base = {name: array for name, array in self._start.base_weights.items() if name != "ranges"}
        base = start.texture.add_to_weights(base, 100) if start.texture else base
        context = replace(context, options=replace(options, rate=options.rate or _RATE))
        super().__init__(context, {name: array[None].copy() for name, array in base.items()}, start.guarded)

    def get_state(self) -> list[np.ndarray]:
        return [*super().get_state(), *self._loss.get_state()]

    def set_state(self, arrays: Sequence[np.ndarray]) -> None:
        coder_state = super().get_state()
        for array, saved in zip(coder_state, arrays, strict=False):
            array[...] = saved
        self._loss.set_state(arrays[len(coder_state) :])

    def step(self, index: int, progress: float) -> None:
        context, batch = self.context, self.context.options.batch or 6
        # The crop is smaller than every result, so that its offset to the pixel shuffle's phases is random.
        side = min(_MAX_CROP_SIDE, context.scales[0] * PATCH_SIZE - _CROP_MULTIPLE)

        def run_forward(sample_index: int) -> tuple[Any, ...]:
            random = context.make_rng(0, sample_index)
            planned, filters, pair = self._sample_patch(random, sample_index)
            top, left = random.integers(len(pair.high_res) - side + 1, size=2)
            result = self._get_pass().upscale(filters, pair.low_res, planned.scale)
            window = np.s_[top : top + side, left : left + side]
            return result[window], pair.high_res[window], planned.scale, (filters, pair, window)

        def run_backward(gradient: np.ndarray, sample: tuple[Any, ...]) -> tuple[np.ndarray, Arrays]:
            filters, pair, window = sample
            grad_result = np.zeros_like(pair.high_res)
            grad_result[window] = gradient
            pairs = [Pair(pair.low_res, grad_result)]
            return np.ones(1), self._get_pass().compute_gradients(filters, pairs, losses.compute_linear_loss)[
                1
            ]

        results, targets, scales, samples = zip(
            *context.pool.map(run_forward, range(index * batch, (index + 1) * batch)), strict=True
        )
        gradients = self._loss.compute_numpy_gradient(
            np.stack(results),
            np.stack(targets),
            _TARGET_SHARPENING * np.array(scales) / 4,
            _DISCRIMINATOR_RATE * max(compute_rate_factor(index, progress), 0.3),
            context.pool.thread_count,
        )
        parts = context.pool.map(lambda part: run_backward(*part), zip(gradients, samples, strict=True))
        self._optimisers.update(list(parts), index, progress)
        self._step_count += 1

    def build_model(self, recipe: Mapping[str, Any], final: bool) -> UnrolledModel:
        start, blend = self._start, self._start.blend

        def measure_codes(image_index: int) -> tuple[np.ndarray, np.ndarray]:
            planned, filters, pair = self._sample_patch(self.context.make_rng(1, image_index), image_index)
            condition = make_condition(planned.plan.conditioning, planned.scale)
            expert_weights = (
                compute_expert_weights(blend.hidden, blend.mixer, condition) if blend else np.empty(0)
            )
            return expert_weights, calibration.compute_code_extremes(
                self._get_pass().encode(filters, pair.low_res)
            )

        count = calibration.get_image_count(int(self._step_count), final)
        expert_weights, extremes = map(
            np.array, zip(*self.context.pool.map(measure_codes, range(count)), strict=True)
        )
        anchors = blend.anchors if blend else np.empty((1, 0))
        ranges = calibration.compute_anchor_ranges(anchors, expert_weights, extremes[:, None])
        if blend:
            experts = {
                name: np.vstack([self._stacks[name], stack[1:]]) for name, stack in blend.experts.items()
            }
            trained = UnrolledModel(
                {}, recipe, replace(blend, experts=experts, ranges=ranges), start.estimator
            )
        else:
            sets = dict.fromkeys(start.sets, self._base | {"ranges": ranges[0]})
            trained = UnrolledModel(sets, recipe, estimator=start.estimator)
        return UnrolledModel.from_perceptual_training(start, trained, *self._defaults)

    def _sample_patch(
        self, random: np.random.Generator, sample_index: int
    ) -> tuple[PlannedImage, backprop.PackedFilters, Pair]:
        """Return an image, the current weights for its plan, and one patch of it."""
        context, start = self.context, self._start
        scale = context.scales[sample_index % len(context.scales)]
        planned = sample_planned_image(
            context.sampler, start.estimator if start.blend else None, random, scale
        )
        weights = {
            name: array + (self._base[name] - start.base_weights[name])
            for name, array in start.get_weights(planned.plan.conditioning, scale).items()
            if name != "ranges"
        }
        plan = add_texture(planned.plan, planned.diagnosis, DEFAULT_OPTIONS, self._defaults)
        (pair,) = planned.image.sample_patches(random, 1, PATCH_SIZE, backprop.BORDER)
        return planned, backprop.PackedFilters(weights, plan), pair


def _select_scales(model: UnrolledModel, scales: list[int]) -> UnrolledModel:
    """Return `model` without its texture, and with the decoders of `scales` only."""
    settings, arrays = model.to_bundle()
    settings.pop("texture", None)
    return UnrolledModel.from_bundle(settings | {"scales": scales}, arrays, model.recipe)
