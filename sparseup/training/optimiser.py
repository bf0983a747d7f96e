"""SOAP (Vyas et al., 2024): Adam, run in the eigenbasis of each filter matrix's gradient covariances."""

import numpy as np

from sparseup.errors import OptionError

DIVERGED_MESSAGE = "Training has diverged. Try a lower --rate."
_MOMENTUM = 0.95
_SECOND_MOMENT_DECAY = 0.99
_MAX_UPDATE = 1.7
"""Adam's bound on an update, in learning rates. A change of basis can exceed it, so it is enforced by clipping."""
_WARM_UP_STEPS = 100
_DECAY_FRACTION = 0.7


def compute_rate_factor(step: int, progress: float) -> float:
    """Return the learning rate multiplier: linear warm-up, a constant phase, then linear decay to zero."""
    return min(max((step + 1) / _WARM_UP_STEPS, 10 * progress), 1, (1 - progress) / _DECAY_FRACTION)


def remove_filter_means(filters: np.ndarray) -> None:
    """Subtract the spatial mean of (..., rows, columns, inputs, outputs) in place, giving zero response to a
    constant.
    """
    filters -= filters.mean((-4, -3), keepdims=True)


class Soap:
    """Optimises `values` in place: as (..., rows, columns) matrices with SOAP if `rotate`, otherwise with Adam.

    If `expert_rate_factor` is given, the first axis indexes a base and its experts. The experts use the base's
    eigenbasis, and its learning rate times that factor.
    """

    def __init__(
        self,
        values: np.ndarray,
        rotate: bool,
        rate: float,
        decay: float = 0,
        expert_rate_factor: float | None = None,
    ) -> None:
        self.values, self._decay, self._stacked = values, decay, expert_rate_factor is not None
        self._rate = np.full(
            (len(values) if self._stacked else 1, *[1] * (values.ndim - 1)), rate, np.float32
        )
        self._rate[1:] *= expert_rate_factor or 0
        self._count = np.zeros((), np.int64)
        self._mean, self._square = np.zeros_like(values), np.zeros_like(values)
        sides = values.shape[-2:] if rotate else ()
        self._covariances = [
            np.zeros((*values.shape[self._stacked : -2], side, side), np.float32) for side in sides
        ]
        self._bases = [np.zeros_like(covariance) for covariance in self._covariances]

    def get_state(self) -> list[np.ndarray]:
        """Return every array that `update` modifies."""
        return [self.values, self._count, self._mean, self._square, *self._covariances, *self._bases]

    def reset_state(self) -> None:
        """Zero the moments and bases and keep `values`, for a change of loss."""
        for array in self.get_state()[1:]:
            array[...] = 0

    def _rotate_to_eigenbasis(self, matrix: np.ndarray) -> np.ndarray:
        return self._bases[0].mT @ matrix @ self._bases[1] if self._bases else matrix

    def _rotate_from_eigenbasis(self, matrix: np.ndarray) -> np.ndarray:
        return self._bases[0] @ matrix @ self._bases[1].mT if self._bases else matrix

    def update(self, gradient: np.ndarray, rate_factor: float) -> None:
        """Take one step with the learning rate multiplied by `rate_factor`."""
        if not np.abs(gradient).max() < 1e15:
            raise OptionError(DIVERGED_MESSAGE)
        self._count += 1
        if self._covariances:
            self._update_eigenbasis(gradient[0] if self._stacked else gradient)
        gradient = self._rotate_to_eigenbasis(gradient)
        self._mean += (1 - _MOMENTUM) * (gradient - self._mean)
        self._square += (1 - _SECOND_MOMENT_DECAY) * (gradient * gradient - self._square)
        rate = self._rate * rate_factor
        bias_correction = (1 - _SECOND_MOMENT_DECAY ** int(self._count)) ** 0.5 / (
            1 - _MOMENTUM ** int(self._count)
        )
        self.values *= 1 - rate * self._decay
        update = self._mean * bias_correction / (np.sqrt(self._square) + 1e-9)
        self.values -= self._rotate_from_eigenbasis(update.clip(-_MAX_UPDATE, _MAX_UPDATE)) * rate

    def _update_eigenbasis(self, gradient: np.ndarray) -> None:
        for covariance, side in zip(self._covariances, (gradient, gradient.mT), strict=True):
            # A copy keeps NumPy from choosing its symmetric product, which is slower on small matrices.
            covariance += side @ side.mT.copy()
        interval = 10 if self._count <= 200 else 40 if self._count <= 2000 else 100
        if self._count > 2 and self._count % interval:
            return
        mean = self._rotate_from_eigenbasis(self._mean)
        for basis, covariance in zip(self._bases, self._covariances, strict=True):
            basis[...] = np.linalg.eigh(covariance)[1]
            covariance *= _SECOND_MOMENT_DECAY**interval
        self._mean[...] = self._rotate_to_eigenbasis(mean)
