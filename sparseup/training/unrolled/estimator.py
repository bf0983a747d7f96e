"""Training of the degradation estimator, on images with known synthetic degradations."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sparseup.errors import OptionError
from sparseup.kernels import direct
from sparseup.kernels.gemm import pack_filters
from sparseup.methods.model import Arrays
from sparseup.methods.unrolled import UnrolledModel
from sparseup.restoration import estimator
from sparseup.restoration.estimator import (
    ATTENTION_OFFSET,
    HEAD_COUNT,
    LAYERS,
    PIXEL_SCALE,
    POOLED_FEATURE_COUNT,
    WIDTHS,
    Estimator,
)
from sparseup.training import losses
from sparseup.training.optimiser import Soap, compute_rate_factor, remove_filter_means
from sparseup.training.options import TrainingOptions
from sparseup.training.trainer import Trainer, TrainingContext
from sparseup.training.unrolled.mixtures import REAL

_SIDES = (48, 96, 144, 144, 192, 192)
_MAX_PATCH_COUNT = 4
"""Maximum patches per image for the convolutional layers. The handcrafted features use all patches."""
_IMAGES_PER_TASK = 4
"""Images per thread task."""


class Network:
    """The estimator in float32, with its gradient."""

    def __init__(self, weights: Arrays) -> None:
        self._weights = weights
        self._forward, self._backward = [], []
        for index, layer in enumerate(LAYERS):
            filters = weights[f"filters{index}"]
            if layer.stride > 1:
                filters = filters.reshape(1, 1, -1, layer.outputs)
            self._forward.append(pack_filters(filters))
            self._backward.append(pack_filters(filters[::-1, ::-1].mT))

    def accumulate_gradients(
        self,
        patches: np.ndarray,
        handcrafted_features: np.ndarray,
        ground_truth: np.ndarray,
        epsilon: float,
        totals: dict[str, np.ndarray],
    ) -> float:
        """Return `losses.compute_diagnosis_loss` for one image, and add its gradient to `totals`."""
        activations = np.empty((*patches.shape[:3], 3), np.float32)
        np.multiply(patches, np.float32(1 / PIXEL_SCALE), out=activations)
        sources, derivatives = [], []
        for index, layer in enumerate(LAYERS):
            sources.append(_unshuffle_pixels(activations) if layer.stride > 1 else activations)
            activations = direct.convolve(sources[-1], self._forward[index])
            line = activations.reshape(-1, activations.shape[2] * layer.outputs)
            line += np.tile(self._weights[f"biases{index}"], activations.shape[2])
            if layer.compress:
                inverse = 1 / (1 + np.abs(activations))
                root = np.sqrt(inverse)
                activations *= root
                derivatives.append(root * (0.5 + 0.5 * inverse))
            else:
                derivatives.append(activations > 0)
                activations *= derivatives[-1]

        last = activations.reshape(-1, activations.shape[3])
        raised = last[:, :HEAD_COUNT].T + ATTENTION_OFFSET
        attention = np.vstack([np.ones(len(last), np.float32), raised * raised * raised])
        sums = attention.sum(1, keepdims=True)
        pooled = attention @ last / sums
        values, inputs = (
            np.concatenate([pooled.ravel(), handcrafted_features], dtype=np.float32),
            [],
        )
        for index in range(len(WIDTHS) - 1):
            inputs.append(np.append(np.maximum(values, 0), np.float32(1)))
            values = inputs[-1] @ self._weights[f"dense{index}"]

        loss, gradient = losses.compute_diagnosis_loss(values, ground_truth, epsilon)
        for index in reversed(range(len(inputs))):
            totals[f"dense{index}"] += inputs[index][:, None] * gradient
            gradient = (self._weights[f"dense{index}"] @ gradient * (inputs[index] > 0))[:-1]
        grad_pooled = gradient[:POOLED_FEATURE_COUNT].reshape(pooled.shape) / sums
        gradient = attention.T @ grad_pooled
        grad_attention = grad_pooled[1:] @ last.T - (grad_pooled * pooled).sum(1, keepdims=True)[1:]
        gradient[:, :HEAD_COUNT] += (3 * raised * raised * grad_attention).T
        gradient = gradient.reshape(activations.shape)
        for index, layer in reversed(list(enumerate(LAYERS))):
            gradient *= derivatives[index]
            rows = gradient.reshape(-1, layer.outputs)
            totals[f"biases{index}"] += np.ones(len(rows), np.float32) @ rows
            total = totals[f"filters{index}"]
            total += direct.compute_filter_gradient(sources[index], gradient).reshape(total.shape)
            if layer.stride > 1:
                gradient = _shuffle_pixels(direct.convolve(gradient, self._backward[index]))
            elif index:
                count, height, width, channels = gradient.shape
                bordered = np.zeros((count, height + 4, width + 4, channels), np.float32)
                bordered[:, 2:-2, 2:-2] = gradient
                gradient = direct.convolve(bordered, self._backward[index])
        return loss


def _unshuffle_pixels(batch: np.ndarray) -> np.ndarray:
    count, height, width, _ = batch.shape
    blocks = batch.reshape(count, height // 2, 2, width // 2, -1).swapaxes(2, 3)
    return blocks.reshape(count, height // 2, width // 2, -1)


def _shuffle_pixels(batch: np.ndarray) -> np.ndarray:
    count, height, width, _ = batch.shape
    return batch.reshape(count, height, width, 2, -1).swapaxes(2, 3).reshape(count, 2 * height, 2 * width, -1)


def initialise_weights(random: np.random.Generator) -> dict[str, np.ndarray]:
    weights = {}
    for name, shape in estimator.SHAPES.items():
        std = 0 if name.startswith("biases") else np.sqrt(1.5 / np.prod(shape[:-1]))
        weights[name] = random.normal(0, std, shape).astype(np.float32)
    weights["filters0"][..., :12] = weights["filters0"][
        :, :, :1, :12
    ]  # Most degradations are visible in luma.
    weights[f"dense{len(WIDTHS) - 2}"] *= 0.1
    remove_filter_means(weights["filters0"])
    return weights


class EstimatorTrainer(Trainer):
    """Trains the estimator only. The starting model's coder is unchanged."""

    @classmethod
    def get_default_degradations(cls, options: TrainingOptions) -> tuple[str, ...]:
        return REAL

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        if not isinstance(context.start, UnrolledModel) or context.options.low_res:
            raise OptionError("--learn diagnosis needs a model to start from, and takes no --low-res.")
        self._start, start_estimator = context.start, context.estimator
        self._weights = (
            {k: v.copy() for k, v in start_estimator.weights.items()}
            if start_estimator
            else initialise_weights(context.make_rng())
        )
        rate = context.options.rate or (0.001 if start_estimator else 0.003)
        self._optimisers = {
            name: Soap(array.reshape(-1, array.shape[-1]), array.ndim > 1, rate, 0.02)
            for name, array in self._weights.items()
        }

    def get_state(self) -> list[np.ndarray]:
        return [array for optimiser in self._optimisers.values() for array in optimiser.get_state()]

    def step(self, index: int, progress: float) -> None:
        context, network = self.context, Network(self._weights)
        batch = context.options.batch or 16
        # A larger epsilon at first prevents a collapse to zero for the rare degradations.
        epsilon = 0.04 + 0.3 * max(0, 1 - 2 * progress)

        def compute_task_gradient(first: int) -> Arrays:
            random, totals = (
                context.make_rng(index, first),
                {k: np.zeros_like(v) for k, v in self._weights.items()},
            )
            for _ in range(first, min(first + _IMAGES_PER_TASK, batch)):
                scale, side = (
                    int(random.choice([*context.scales, context.scales[0]])),
                    int(random.choice(_SIDES)),
                )
                image = context.sampler.sample_image(random, scale, side)
                if image.has_sharp_subject or image.has_kept_noise:  # Its label is not what the pixels show.
                    continue
                patches = image.sample_cells()
                selected = patches[random.permutation(len(patches))[:_MAX_PATCH_COUNT]]
                network.accumulate_gradients(
                    selected,
                    estimator.compute_handcrafted_features(patches, image.header_compression),
                    image.true_diagnosis.to_vector(),
                    epsilon,
                    totals,
                )
            return totals

        parts = list(context.pool.map(compute_task_gradient, range(0, batch, _IMAGES_PER_TASK)))
        for name, optimiser in self._optimisers.items():
            gradient = np.sum([part[name] for part in parts], 0) / batch
            if name == "filters0":
                remove_filter_means(gradient)
            optimiser.update(gradient.reshape(optimiser.values.shape), compute_rate_factor(index, progress))
        remove_filter_means(self._weights["filters0"])

    def build_model(self, recipe: Mapping[str, Any], final: bool) -> UnrolledModel:
        start, weights = self._start, {name: array.copy() for name, array in self._weights.items()}
        return UnrolledModel(
            start.sets, recipe, start.blend, Estimator(weights), start.guarded, start.texture
        )
