"""The per-pixel steps of SSIM, in terms of the half sum and the half difference of two planes."""

import numpy as np

from sparseup.kernels.compiler.kernel import kernel


@kernel
def compute_moments(plane: np.ndarray, ground_truth: np.ndarray, offset: float, out: np.ndarray) -> None:
    """Set out[i] to the half sum minus `offset`, the half difference, and their squares."""
    for i in range(len(plane)):
        half_sum, half_difference = (
            (plane[i] + ground_truth[i]) / 2 - offset,
            (plane[i] - ground_truth[i]) / 2,
        )
        out[i, 0], out[i, 1], out[i, 2], out[i, 3] = (
            half_sum,
            half_difference,
            half_sum * half_sum,
            half_difference * half_difference,
        )


@kernel
def compute_mean_index(averages: np.ndarray, offset: float, c1: float, c2: float, out: np.ndarray) -> None:
    """Set out[0] to the mean SSIM, from the local `averages` of `compute_moments` and SSIM's constants."""
    total = 0.0
    for i in range(len(averages)):
        half_sum, half_difference = np.float64(averages[i, 0]), np.float64(averages[i, 1])
        sum_square, difference_square = (half_sum + offset) ** 2 + c1 / 2, half_difference * half_difference
        sum_variance, difference_variance = (
            averages[i, 2] - half_sum * half_sum + c2 / 2,
            averages[i, 3] - difference_square,
        )
        total += (
            (sum_square - difference_square)
            * (sum_variance - difference_variance)
            / ((sum_square + difference_square) * (sum_variance + difference_variance))
        )
    out[0] = total / len(averages)
