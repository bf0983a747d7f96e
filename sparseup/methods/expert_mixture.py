"""Mixture of experts: base weights plus a weighted sum of expert weights, conditioned on the diagnosis.

A small perceptron computes the expert weights, as in DASR (Liang et al., 2022). The filters are mixed once per
image, so the cost per pixel does not depend on the number of experts.
"""

from dataclasses import dataclass

import numpy as np

from sparseup.methods.model import Arrays
from sparseup.restoration.diagnosis import LEARNED_FIELD_COUNT, Diagnosis
from sparseup.restoration.estimator import apply_dense_layer
from sparseup.restoration.plan import Conditioning

CONDITION_SIZE = LEARNED_FIELD_COUNT + 3
HIDDEN_SIZE = 32


def make_condition(conditioning: Conditioning | Diagnosis, scale: int) -> np.ndarray:
    """Return the perceptron's input: the diagnosis vector, a flag for "no degradation", and two scale features."""
    vector = conditioning.to_vector()
    return np.array([*vector, not vector[:-1].any(), min(scale - 2, 2) / 2, scale == 3])


def compute_expert_weights(hidden: np.ndarray, mixer: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """Return the weight of each expert for the condition x = `inputs`: [x, max(0, [x, 1] hidden), 1] mixer."""
    return apply_dense_layer(
        np.concatenate([inputs, np.maximum(apply_dense_layer(inputs, hidden), 0)]), mixer
    )


@dataclass(frozen=True)
class ExpertMixture:
    experts: Arrays
    """The arrays of a weight set by name, each with a leading axis: index 0 is the base, then the experts."""
    hidden: np.ndarray
    mixer: np.ndarray
    anchors: np.ndarray
    """(anchor, expert): cluster centres of the expert weights. The nearest one selects a row of `ranges`."""
    ranges: np.ndarray

    def has_same_experts(self, other: "ExpertMixture") -> bool:
        """Return whether `other` differs only in its base weights and its calibration."""
        return (
            np.array_equal(self.hidden, other.hidden)
            and np.array_equal(self.mixer, other.mixer)
            and all(
                np.array_equal(stack[1:], other.experts[name][1:]) for name, stack in self.experts.items()
            )
        )

    def mix_weights(self, conditioning: Conditioning | Diagnosis, scale: int) -> dict[str, np.ndarray]:
        """Return the weight set for `conditioning`, with the decoder of `scale`. It is bit-identical on every
        processor.
        """
        expert_weights = compute_expert_weights(self.hidden, self.mixer, make_condition(conditioning, scale))
        weights = {"ranges": self.ranges[np.square(self.anchors - expert_weights).sum(1).argmin()]}
        for name, stack in self.experts.items():
            if is_used_at_scale(name, scale):
                weights[name] = stack[0].copy()
                for expert_weight, expert in zip(expert_weights.astype(np.float32), stack[1:], strict=True):
                    weights[name] += expert_weight * expert
        return weights


def is_used_at_scale(name: str, scale: int) -> bool:
    """Return whether the array `name` is shared by all scales or belongs to `scale`."""
    return "_x" not in name or name.endswith(f"_x{scale}")
