"""Convolutional sparse coding by FISTA, on batches of (sample, height, width, channel)."""

import numpy as np

from sparseup.kernels import direct
from sparseup.kernels.gemm import pack_filters, pad_output_count


class Decoder:
    """The convolution D from codes to phases, with zero padding, and its adjoints."""

    def __init__(self, filters: np.ndarray) -> None:
        self._filters, self._radius = filters, len(filters) // 2
        padded_filters = pad_outputs(filters)
        self._forward, self._backward = (
            pack_filters(padded_filters),
            pack_filters(padded_filters[::-1, ::-1].mT),
        )

    def _pad_border(self, batch: np.ndarray) -> np.ndarray:
        count, height, width, channels = batch.shape
        out = np.zeros((count, height + 2 * self._radius, width + 2 * self._radius, channels), np.float32)
        out[:, self._radius : self._radius + height, self._radius : self._radius + width] = batch
        return out

    def __call__(self, codes: np.ndarray) -> np.ndarray:
        return direct.convolve(self._pad_border(codes), self._forward)

    def apply_adjoint(self, phases: np.ndarray) -> np.ndarray:
        return direct.convolve(self._pad_border(phases), self._backward)

    def compute_filter_gradient(self, codes: np.ndarray, phases: np.ndarray) -> np.ndarray:
        return direct.compute_filter_gradient(self._pad_border(codes), phases)[..., : self._filters.shape[3]]

    def estimate_lipschitz(self) -> float:
        """Return the largest eigenvalue of D'D, from the spectrum on a frequency grid plus a 10% margin."""
        spectrum = np.fft.rfft2(self._filters, (3 * len(self._filters),) * 2, (0, 1))
        return 1.1 * float(np.linalg.eigvalsh(spectrum.conj().mT @ spectrum).max())


def pad_outputs(array: np.ndarray) -> np.ndarray:
    """Zero-pad the last axis of `array` to an output count that the kernels support."""
    out = np.zeros((*array.shape[:-1], pad_output_count(array.shape[-1])), np.float32)
    out[..., : array.shape[-1]] = array
    return out


def apply_soft_threshold(values: np.ndarray, threshold: np.ndarray | float) -> np.ndarray:
    """Proximal step of the L1 norm: sign(v) * max(|v| - threshold, 0)."""
    return values - np.minimum(np.maximum(values, -threshold), threshold)


def solve_fista(
    decoder: Decoder, target: np.ndarray, guess: np.ndarray, penalty: float, proximity: float, steps: int
) -> np.ndarray:
    """Run `steps` iterations on 1/2 |target - D z|^2 + proximity |z - guess|^2 + penalty |z|_1, from z = `guess`."""
    rate = 1 / (decoder.estimate_lipschitz() + 2 * proximity)
    codes, point, momentum = guess, guess, 1.0
    for _ in range(steps):
        gradient = decoder.apply_adjoint(decoder(point) - target)
        gradient += 2 * proximity * (point - guess)
        previous, codes = codes, apply_soft_threshold(point - rate * gradient, rate * penalty)
        previous_momentum, momentum = momentum, (1 + (1 + 4 * momentum**2) ** 0.5) / 2
        point = codes + (previous_momentum - 1) / momentum * (codes - previous)
    return codes
