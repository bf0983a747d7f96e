"""Training of the expert mixture, conditioned on the estimator's output for each image."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sparseup.methods.expert_mixture import (
    CONDITION_SIZE,
    HIDDEN_SIZE,
    ExpertMixture,
    compute_expert_weights,
    is_used_at_scale,
    make_condition,
)
from sparseup.methods.model import Arrays
from sparseup.methods.unrolled import UnrolledModel
from sparseup.restoration.diagnosis import Diagnosis
from sparseup.training import losses
from sparseup.training.optimiser import Soap, compute_rate_factor
from sparseup.training.options import TrainingOptions
from sparseup.training.trainer import TrainingContext
from sparseup.training.unrolled import backprop, calibration, mixtures, weights
from sparseup.training.unrolled.images import PlannedImage, sample_planned_image
from sparseup.training.unrolled.trainer import PATCH_SIZE, PATCHES_PER_TASK, CoderTrainer

_FIRST_INPUTS = (0, 1, 4, 5, 6, 7, 8, 9)
"""For each new expert, the index of the condition value that initially sets its weight."""
_REUSE_COUNT, _REUSE_WINDOW = 3, 384
"""Degrading and diagnosing an image costs as much as a gradient, so each is reused a few times, far apart."""
_GRADIENT_CLIP_RATIO = 1.6
"""Limit on the gradient norm of one image, as a multiple of the batch's median."""


class BlendTrainer(CoderTrainer):
    @classmethod
    def get_default_degradations(cls, options: TrainingOptions) -> tuple[str, ...]:
        return mixtures.REAL

    def __init__(self, context: TrainingContext) -> None:
        start, random = context.start, context.make_rng()
        assert (start is None or isinstance(start, UnrolledModel)) and context.estimator
        self._estimator, blend = context.estimator, start.blend if start else None
        start_weights: Arrays = {}
        if blend:
            start_weights = {name: stack[0] for name, stack in blend.experts.items()}
            self._hidden, self._mixer = blend.hidden.copy(), blend.mixer.copy()
        else:
            start_weights = weights.extract_weight_set(start, Diagnosis(), context.scales) if start else {}
            self._hidden = random.normal(0, 0.5, (CONDITION_SIZE + 1, HIDDEN_SIZE)).astype(np.float32)
            self._mixer = np.zeros((CONDITION_SIZE + HIDDEN_SIZE + 1, len(_FIRST_INPUTS)), np.float32)
            self._mixer[_FIRST_INPUTS, range(len(_FIRST_INPUTS))] = 1
        stacks = {}
        for name, base in weights.initialise_weight_set(
            weights.get_requested_shapes(context, start_weights), start_weights, random
        ).items():
            stacks[name] = np.zeros((1 + self._mixer.shape[1], *base.shape), np.float32)
            if blend and name in start_weights:
                common = weights.get_common_slices(stacks[name].shape, blend.experts[name].shape)
                stacks[name][common] = blend.experts[name][common]
            stacks[name][0] = base
        super().__init__(context, stacks, guarded=True)
        self._gate_optimisers = [
            Soap(array, True, self._optimisers.rate / 2) for array in (self._hidden, self._mixer)
        ]
        # The smallest scale is used most, so it is sampled twice.
        self._scales = [*context.scales, context.scales[0]]
        self._recent: dict[int, tuple[int, PlannedImage]] = {}

    def get_state(self) -> list[np.ndarray]:
        return [
            *super().get_state(),
            *(array for each in self._gate_optimisers for array in each.get_state()),
        ]

    def _sample_image(self, random: np.random.Generator, image_index: int) -> PlannedImage:
        scale = self._scales[image_index % len(self._scales)]
        return sample_planned_image(self.context.sampler, self._estimator, random, scale)

    def _mix_filters(self, planned: PlannedImage) -> tuple[np.ndarray, np.ndarray, backprop.PackedFilters]:
        """Return the condition, the weights of the base (1) and of the experts, and the mixed filters."""
        inputs = make_condition(planned.plan.conditioning, planned.scale)
        expert_weights = np.array([1, *compute_expert_weights(self._hidden, self._mixer, inputs)], np.float32)
        blended = {
            name: (expert_weights @ stack.reshape(len(stack), -1)).reshape(stack.shape[1:])
            for name, stack in self._stacks.items()
            if is_used_at_scale(name, planned.scale)
        }
        return inputs, expert_weights, backprop.PackedFilters(blended, planned.plan)

    def step(self, index: int, progress: float) -> None:
        context, batch = self.context, self.context.options.batch or 24
        task_count = -(-batch // PATCHES_PER_TASK)

        def compute_task_gradient(task_index: int) -> tuple[np.ndarray, Arrays, np.ndarray, np.ndarray]:
            slot = task_index % _REUSE_WINDOW
            image_index = (task_index // _REUSE_WINDOW + slot) // _REUSE_COUNT * _REUSE_WINDOW + slot
            if slot not in self._recent or self._recent[slot][0] != image_index:
                self._recent[slot] = (
                    image_index,
                    self._sample_image(context.make_rng(0, image_index), image_index),
                )
            planned = self._recent[slot][1]
            inputs, expert_weights, filters = self._mix_filters(planned)
            patch_count = min(PATCHES_PER_TASK, batch - task_index % task_count * PATCHES_PER_TASK)
            pairs = planned.image.sample_patches(
                context.make_rng(1, task_index), patch_count, PATCH_SIZE, backprop.BORDER
            )
            loss = losses.select_fidelity_loss(planned.diagnosis, planned.scale)
            gradient = self._get_pass().compute_gradients(filters, pairs, loss)[1]
            grad_expert_weights = sum(
                self._stacks[k].reshape(len(expert_weights), -1) @ v.ravel() for k, v in gradient.items()
            )
            return expert_weights, gradient, inputs, np.asarray(grad_expert_weights)[1:]

        parts = list(
            context.pool.map(compute_task_gradient, range(index * task_count, (index + 1) * task_count))
        )
        expert_weights, inputs, grad_expert_weights = (
            np.array([part[k] for part in parts], np.float32) for k in (0, 2, 3)
        )
        grad_weights = [part[1] for part in parts]
        sample_weights = compute_clip_factors(
            np.array([np.linalg.norm(each["steps"]) for each in grad_weights])
        )[:, None]
        sample_weights /= batch
        self._optimisers.update(
            list(zip(expert_weights * sample_weights, grad_weights, strict=True)), index, progress
        )
        gradients = compute_perceptron_gradients(
            self._hidden, self._mixer, inputs, grad_expert_weights * sample_weights
        )
        for optimiser, gradient in zip(self._gate_optimisers, gradients, strict=True):
            optimiser.update(gradient, compute_rate_factor(index, progress))
        self._step_count += 1

    def build_model(self, recipe: Mapping[str, Any], final: bool) -> UnrolledModel:
        def measure_codes(image_index: int) -> tuple[np.ndarray, list[np.ndarray]]:
            random = self.context.make_rng(2, image_index)
            planned = self._sample_image(random, image_index)
            _, expert_weights, filters = self._mix_filters(planned)
            pairs = planned.image.sample_patches(random, PATCHES_PER_TASK, PATCH_SIZE, backprop.BORDER)
            return expert_weights[1:], [
                calibration.compute_code_extremes(self._get_pass().encode(filters, pair.low_res))
                for pair in pairs
            ]

        count = calibration.get_image_count(int(self._step_count), final)
        expert_weights, extremes = zip(*self.context.pool.map(measure_codes, range(count)), strict=True)
        anchors, ranges = calibration.cluster_ranges(np.array(expert_weights), np.array(extremes))
        stacks = {name: stack.copy() for name, stack in self._stacks.items()}
        # float16 halves the bundle's size, and is still eight times as precise as the int8 used in inference.
        stacks["steps"][...] = stacks["steps"].astype(np.float16)
        blend = ExpertMixture(stacks, self._hidden.copy(), self._mixer.copy(), anchors, ranges)
        return UnrolledModel({}, recipe, blend, self._estimator)


def compute_clip_factors(gradient_norms: np.ndarray) -> np.ndarray:
    """Return factors that clip each of `gradient_norms` to `_GRADIENT_CLIP_RATIO` times their median."""
    max_norm = _GRADIENT_CLIP_RATIO * np.median(gradient_norms)
    return np.divide(
        max_norm, gradient_norms, out=np.ones_like(gradient_norms), where=gradient_norms > max_norm
    )


def compute_perceptron_gradients(
    hidden: np.ndarray, mixer: np.ndarray, inputs: np.ndarray, grad_expert_weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the gradients of sum(grad_expert_weights * expert weights) for `hidden` and `mixer`. Rows are images."""
    ones = np.ones((len(inputs), 1), np.float32)
    first = np.hstack([inputs, ones])
    activations = np.maximum(first @ hidden, 0)
    grad_activations = grad_expert_weights @ mixer[CONDITION_SIZE:-1].T * (activations > 0)
    return first.T @ grad_activations, np.hstack([inputs, activations, ones]).T @ grad_expert_weights
