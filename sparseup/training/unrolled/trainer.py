"""Training of a single weight set of the unrolled coder, for one distribution of degradations."""

import threading
from collections.abc import Mapping
from typing import Any

import numpy as np

from sparseup.errors import OptionError
from sparseup.methods.model import Arrays
from sparseup.methods.unrolled import UnrolledModel
from sparseup.restoration.diagnosis import Diagnosis
from sparseup.restoration.plan import plan_restoration
from sparseup.training.losses import FidelityLoss
from sparseup.training.options import TrainingOptions
from sparseup.training.trainer import Trainer, TrainingContext
from sparseup.training.unrolled import backprop, calibration, mixtures, weights

PATCH_SIZE = 48
PATCHES_PER_TASK = 3
"""Patches per thread task. It is constant, so that floating-point sums do not depend on the thread count."""
_CALIBRATION_PATCHES = 192


class CoderTrainer(Trainer):
    """Base class of the trainers of the unrolled coder."""

    def __init__(self, context: TrainingContext, stacks: Arrays, guarded: bool) -> None:
        super().__init__(context)
        self._stacks, self._guarded, self._local = stacks, guarded, threading.local()
        self._base = {name: stack[0] for name, stack in stacks.items()}
        self._optimisers = weights.Optimisers(context, stacks, guarded)
        self._step_count = np.zeros((), np.int64)

    def get_state(self) -> list[np.ndarray]:
        return [*self._optimisers.get_state(), self._step_count]

    def _get_pass(self) -> backprop.CoderPass:
        if not hasattr(self._local, "buffers"):
            self._local.buffers = backprop.CoderPass(self._base, PATCH_SIZE, self._guarded)
        return self._local.buffers


class SetTrainer(CoderTrainer):
    @classmethod
    def get_default_degradations(cls, options: TrainingOptions) -> tuple[str, ...]:
        return mixtures.get_compression_mixture(options.denoise) if options.denoise else mixtures.DOWNSCALES

    def __init__(self, context: TrainingContext) -> None:
        start, denoise = context.start, context.options.denoise
        assert start is None or isinstance(start, UnrolledModel)
        start_weights = (
            weights.extract_weight_set(start, _estimate_median_diagnosis(context, start), context.scales)
            if start
            else {}
        )
        requested_shapes = weights.get_requested_shapes(context, start_weights)
        self._extended_model = start if denoise is not None else None
        if self._extended_model and requested_shapes != {
            name: array.shape for name, array in start_weights.items()
        }:
            raise OptionError(
                "--denoise adds to the model that it starts from, so it keeps its size and its scales."
            )
        if self._extended_model and self._extended_model.texture:
            raise OptionError("--denoise cannot add a weight set to a perceptual model.")
        self._plan = plan_restoration(Diagnosis(compression=denoise or 0))
        stacks = {
            name: array[None]
            for name, array in weights.initialise_weight_set(
                requested_shapes, start_weights, context.make_rng()
            ).items()
        }
        super().__init__(context, stacks, start.guarded if start else True)

    def step(self, index: int, progress: float) -> None:
        context, filters = self.context, backprop.PackedFilters(self._base, self._plan)
        batch = context.options.batch or 6

        def compute_task_gradient(first: int) -> tuple[np.ndarray, Arrays]:
            random = context.make_rng(index, first)
            sample_indices = range(
                index * batch + first, index * batch + min(first + PATCHES_PER_TASK, batch)
            )
            scales = [context.scales[sample_index % len(context.scales)] for sample_index in sample_indices]
            pairs = [
                context.sampler.sample_patch(random, scale, PATCH_SIZE, backprop.BORDER, 3)
                for scale in scales
            ]
            return np.array([1 / batch]), self._get_pass().compute_gradients(filters, pairs, FidelityLoss())[
                1
            ]

        self._optimisers.update(
            list(context.pool.map(compute_task_gradient, range(0, batch, PATCHES_PER_TASK))), index, progress
        )

    def build_model(self, recipe: Mapping[str, Any], final: bool) -> UnrolledModel:
        context, filters, random = (
            self.context,
            backprop.PackedFilters(self._base, self._plan),
            self.context.make_rng(0),
        )
        scales = np.resize(context.scales, _CALIBRATION_PATCHES // (1 if final else 8)).tolist()
        patches = (
            context.sampler.sample_patch(random, scale, PATCH_SIZE, backprop.BORDER, 3).low_res
            for scale in scales
        )
        codes = (self._get_pass().encode(filters, low_res) for low_res in patches)
        new_sets = {
            context.options.denoise or 0: calibration.calibrate_weights(self._base, codes, rounded=final)
        }
        if extended := self._extended_model:
            return UnrolledModel(
                extended.sets | new_sets, recipe, extended.blend, extended.estimator, extended.guarded
            )
        return UnrolledModel(new_sets, recipe, guarded=self._guarded)


def _estimate_median_diagnosis(context: TrainingContext, start: UnrolledModel) -> Diagnosis:
    """Return the starting model's median diagnosis of the training images, which selects the initial weights."""
    if context.options.denoise is not None or not (start.blend and start.estimator):
        return Diagnosis(compression=context.options.denoise or 0)
    random = context.make_rng(1)
    images = (context.sampler.sample_image(random, context.scales[0], 2 * PATCH_SIZE) for _ in range(15))
    return Diagnosis.from_vector(
        np.median([start.estimator.predict_vector(p.sample_cells(), p.header_compression) for p in images], 0)
    )
