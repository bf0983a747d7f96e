"""Initialisation and optimisation of the unrolled coder's weights."""

import math
from collections.abc import Mapping

import numpy as np

from sparseup.methods.model import Arrays
from sparseup.methods.network import build_chroma_filters, build_quadratic_filters
from sparseup.methods.unrolled import UnrolledModel, get_weight_shapes
from sparseup.restoration.diagnosis import Diagnosis
from sparseup.training.optimiser import Soap, compute_rate_factor, remove_filter_means
from sparseup.training.trainer import TrainingContext

_WEIGHT_DECAY = 0.05
_EXPERT_RATE_FACTOR = 0.6
_RAMP_TRANSITION_STEPS = 600
"""Steps over which the shortcut's response to a linear ramp is moved to that of exact interpolation."""


def extract_weight_set(
    model: UnrolledModel, diagnosis: Diagnosis, scales: list[int]
) -> dict[str, np.ndarray]:
    """Return the weight set of `model` for `diagnosis`, with all decoders. Shared arrays are those of `scales[0]`."""
    order = sorted(model.scales, key=lambda scale: -abs(scale - scales[0]))
    weights = {name: array for scale in order for name, array in model.get_weights(diagnosis, scale).items()}
    del weights["ranges"]
    if 1 in scales and 1 not in model.scales:  # Start from the box downscale of the model's result.
        for name in ("decoder", "shortcut"):
            filters = weights[f"{name}_x{order[-1]}"]
            weights[f"{name}_x1"] = filters.reshape(*filters.shape[:3], -1, 3).mean(3)
    return weights


def get_requested_shapes(context: TrainingContext, start_weights: Arrays) -> dict[str, tuple[int, ...]]:
    depth, *_, channels = start_weights["steps"].shape if start_weights else (18, 16)
    return get_weight_shapes(
        context.options.channels or channels, context.options.depth or depth, context.scales
    )


def initialise_weight_set(
    requested_shapes: Mapping[str, tuple[int, ...]], start_weights: Arrays, random: np.random.Generator
) -> Arrays:
    """Return random weights with `start_weights` copied in. Added channels initially do not affect the output."""
    weights = {}
    for name, shape in requested_shapes.items():
        if name == "thresholds":
            array = np.full(shape, -0.02, np.float32)
        else:
            std = {"encoder": 0.6, "steps": 0.3, "decoder": 0.04, "shortcut": 0}[name.partition("_")[0]]
            array = random.normal(0, std / np.sqrt(9 * shape[-2]), shape).astype(np.float32)
        if name.startswith("shortcut"):
            array += _make_luma_interpolation(shape[-1])
        if name in start_weights:
            common = get_common_slices(shape, start_weights[name].shape)
            if name != "thresholds":
                array[(*common[:-2], slice(None), common[-1])] = 0
            array[common] = start_weights[name][common]
        weights[name] = array
    remove_filter_means(weights["encoder"])
    return weights


def _make_luma_interpolation(outputs: int) -> np.ndarray:
    """Return the shortcut filters that interpolate luma in the way that the fixed filters interpolate chroma."""
    scale = math.isqrt(outputs // 3)
    return build_quadratic_filters(scale) - build_chroma_filters(scale)


def _project_onto_ramps(filters: np.ndarray) -> np.ndarray:
    """Project 3x3 `filters` onto linear ramps. Flat regions have no codes, so this component must be exact."""
    ramp = np.array([-1, 0, 1], np.float32)
    parts = (ramp[:, None, None, None], ramp[:, None, None])
    return np.sum(
        [
            np.broadcast_to(part * (filters * part).sum((-4, -3), keepdims=True) / 6, filters.shape)
            for part in parts
        ],
        0,
    )


def get_common_slices(first: tuple[int, ...], second: tuple[int, ...]) -> tuple[slice, ...]:
    return tuple(slice(size) for size in np.minimum(first, second))


class Optimisers:
    """The optimisers of a weight set whose arrays have a leading axis over the base and any experts."""

    def __init__(self, context: TrainingContext, stacks: Arrays, guarded: bool) -> None:
        self._pool, self._stacks, self._guarded = context.pool, stacks, guarded
        self.rate = rate = context.options.rate or (0.002 if context.start else 0.004)
        # All steps add to the same codes, so their learning rate decreases with the depth.
        rates = {"steps": rate * min(1, 1.5 / stacks["steps"].shape[1] ** 0.5)}
        self._optimisers = {"thresholds": Soap(stacks["thresholds"], False, rate / 2, 0, _EXPERT_RATE_FACTOR)}
        for name in sorted(stacks.keys() - {"thresholds"}):
            matrices = stacks[name].reshape(*stacks[name].shape[:-4], -1, stacks[name].shape[-1])
            self._optimisers[name] = Soap(
                matrices, True, rates.get(name, rate), _WEIGHT_DECAY, _EXPERT_RATE_FACTOR
            )

    def get_state(self) -> list[np.ndarray]:
        return [array for optimiser in self._optimisers.values() for array in optimiser.get_state()]

    def update(self, parts: list[tuple[np.ndarray, Arrays]], index: int, progress: float) -> None:
        """Take one step. Each of `parts` is (its weight for the base and for each expert, its gradients by name)."""

        def update_array(name: str) -> None:
            if not (
                contributions := [
                    (sample_weights, part[name].ravel()) for sample_weights, part in parts if name in part
                ]
            ):
                return
            sample_weights, gradients = (
                np.array(column, np.float32) for column in zip(*contributions, strict=True)
            )
            stack, optimiser = self._stacks[name], self._optimisers[name]
            gradient = (sample_weights.T @ gradients).reshape(stack.shape)
            reads_pixels = name.startswith(("encoder", "shortcut"))
            if reads_pixels:
                remove_filter_means(gradient)
            if constrains_ramps := self._guarded and name.startswith("shortcut"):
                gradient -= _project_onto_ramps(gradient)
            optimiser.update(gradient.reshape(optimiser.values.shape), compute_rate_factor(index, progress))
            if reads_pixels:
                remove_filter_means(stack)
            if constrains_ramps:
                # A starting model whose codes reproduce ramps needs some steps to adapt.
                transition = min(1, max(index / _RAMP_TRANSITION_STEPS, 5 * progress) ** 4)
                stack -= transition * _project_onto_ramps(stack)
                stack[0] += transition * _project_onto_ramps(_make_luma_interpolation(stack.shape[-1]))

        list(self._pool.map(update_array, self._optimisers))
