"""The training losses that need no PyTorch. Each returns its value and its gradient with respect to the result."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sparseup.image.luma import LUMA_WEIGHTS
from sparseup.restoration.diagnosis import LEARNED_SPECS, Diagnosis

Loss = Callable[[np.ndarray, np.ndarray], tuple[float, np.ndarray]]
"""A function of a result and its target, both float32 (3, ...) with the colour axis first."""

LOSS_WEIGHTS = np.array([spec.loss_weight for spec in LEARNED_SPECS.values()], np.float32)
FALSE_ALARM_COSTS = np.array([spec.false_alarm_cost for spec in LEARNED_SPECS.values()], np.float32)
ERROR_FLOOR = 5e-5
"""Added to a patch's mean squared error before the log, so that near-perfect patches do not dominate the loss."""
_CHROMA_WEIGHT, _NOISY_CHROMA_WEIGHT = 0.6, 1.2
"""Weight of the chroma error relative to luma. It is higher with colour noise, which PSNR underrates."""
_ROBUST_EXPONENT = 1.2
"""Exponent of the error for blurred or noisy images above x2. A squared error blurs an edge whose position is
uncertain and tolerates ringing. A lower one keeps flat regions flat.
"""


@dataclass(frozen=True)
class FidelityLoss:
    """The log of the squared power mean of the pixels' YCbCr errors. With `exponent` 2, that is the log of the MSE."""

    chroma_weight: float = _CHROMA_WEIGHT
    exponent: float = 2

    def __call__(self, result: np.ndarray, target: np.ndarray) -> tuple[float, np.ndarray]:
        chroma = [(np.eye(3)[channel] - LUMA_WEIGHTS) / (2 - 2 * LUMA_WEIGHTS[channel]) for channel in (2, 0)]
        basis = np.vstack([LUMA_WEIGHTS, self.chroma_weight * np.array(chroma)])
        error = (result - target).reshape(3, -1)
        gradient, pixel_count = (basis.T @ basis).astype(np.float32) @ error, error.shape[1]
        if self.exponent == 2:
            mean = float(np.vdot(error, gradient)) / pixel_count + ERROR_FLOOR
            loss = np.log(mean)
        else:
            squares = (error * gradient).sum(0) + np.float32(ERROR_FLOOR / 2)
            powers = squares ** np.float32(self.exponent / 2)
            mean = float(powers.mean())
            loss = np.log(mean) * 2 / self.exponent
            gradient *= powers / squares
        gradient *= np.float32(2 / (pixel_count * mean))
        return float(loss), gradient.reshape(result.shape)


def select_fidelity_loss(diagnosis: Diagnosis, scale: int) -> FidelityLoss:
    """Return the loss for an image with the estimated degradations `diagnosis`."""
    return FidelityLoss(
        _NOISY_CHROMA_WEIGHT if diagnosis.colour_noise else _CHROMA_WEIGHT,
        _ROBUST_EXPONENT if scale > 2 and (diagnosis.blur or diagnosis.noise) else 2,
    )


def compute_linear_loss(result: np.ndarray, gradient: np.ndarray) -> tuple[float, np.ndarray]:
    """The `Loss` whose target is its gradient. It backpropagates a gradient that was computed elsewhere."""
    return float(np.vdot(result, gradient)), gradient.copy()


def compute_log_mse_loss(errors: np.ndarray, pixel_count: int) -> tuple[float, np.ndarray]:
    """Return the sum of the log MSE of `errors` (patch, height, width, phase), with `pixel_count` in each patch."""
    means = np.square(errors).sum((1, 2, 3), keepdims=True) / pixel_count + ERROR_FLOOR
    return float(np.log(means).sum()), errors * (2 / (pixel_count * means))


def compute_diagnosis_loss(vector: np.ndarray, label: np.ndarray, epsilon: float) -> tuple[float, np.ndarray]:
    """Return the weighted sum of sqrt(error^2 + epsilon^2). A negative value is no error where `label` is zero.

    This Charbonnier loss estimates the median, so an image that is probably clean is diagnosed as clean.
    """
    error = (np.where(label > 0, vector, np.maximum(vector, 0)) - label).astype(np.float32)
    distance = np.sqrt(error * error + np.float32(epsilon**2))
    weights = np.where(label > 0, LOSS_WEIGHTS, LOSS_WEIGHTS * FALSE_ALARM_COSTS)
    return float(weights @ distance), weights * error / distance
