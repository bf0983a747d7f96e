"""Closed-form fit of the high-resolution dictionary to the codes of low-resolution patches."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sparseup.kernels.sparse import dictionary as dictionary_kernels
from sparseup.kernels.sparse import patches
from sparseup.methods.patch import CoupledDictionary
from sparseup.methods.solvers import Codes

_RIDGE = 0.01
"""Ridge penalty, as a fraction of the mean diagonal of the codes' Gram matrix. It shrinks rarely used atoms."""
_SSIM_ITERATIONS = 3
_SSIM_CONSTANT = 0.03**2


class Examples(NamedTuple):
    """Patches as rows. The mean of the low-resolution patch is subtracted from both patches of a pair."""

    low_res: np.ndarray
    high_res: np.ndarray


class CodedExamples(NamedTuple):
    examples: Examples
    codes: Codes
    norms: np.ndarray


def fit_high_res_atoms(
    dictionary: CoupledDictionary, batches: Callable[[], Iterable[CodedExamples]], plain: bool, ssim: bool
) -> CoupledDictionary:
    """Return `dictionary` with the `large_atoms` (and, unless `plain`, `linear`) that best reconstruct the
    examples.

    Least squares gives D = (W'W)^-1 W'X. The mean SSIM of the patches is stationary where
    sum of a (x - s y) w' = 0, for a reconstructed patch y with SSIM s and a = 1 / (|x|^2 + |y|^2 + constant).
    For fixed a and s that is least squares again, so `ssim` uses iteratively reweighted least squares.
    """
    dictionary = _solve_least_squares(dictionary, batches(), plain, reweight=False)
    for _ in range(_SSIM_ITERATIONS if ssim else 0):
        dictionary = _solve_least_squares(dictionary, batches(), plain, reweight=True)
    return dictionary


def _solve_least_squares(
    dictionary: CoupledDictionary, batches: Iterable[CodedExamples], plain: bool, reweight: bool
) -> CoupledDictionary:
    (count, length), area = dictionary.atoms.shape, dictionary.window.size
    gram, cross = np.zeros((count, count)), np.zeros((count, length + area))
    dense = np.zeros((length, length + area))
    for (low_res, high_res), codes, norms in batches:
        # Plain patches are weighted as if of unit norm, as in the paper. Otherwise high contrast weighs more.
        target_weights = source_weights = 1 / norms**2 if plain else 1 / (norms + 0.1)
        if reweight:
            reconstructed = low_res @ dictionary.linear
            patches.synthesise(dictionary.large_atoms, *codes, norms, reconstructed)
            target_weights = 1 / ((high_res**2 + reconstructed**2).sum(1) + area * _SSIM_CONSTANT)
            source_weights = target_weights * (
                1 - target_weights * ((high_res - reconstructed) ** 2).sum(1)
            ).clip(0.05)
        targets = np.hstack([low_res * source_weights[:, None], high_res * target_weights[:, None]])
        dictionary_kernels.add_moments(
            codes.indices, codes.values * norms[:, None], codes.counts, source_weights, targets, gram, cross
        )
        dense += low_res.T @ targets
    gram += np.eye(count) * (_RIDGE * gram.trace() / count + 1e-12)
    if plain:
        return replace(dictionary, large_atoms=np.linalg.solve(gram, cross[:, length:]).astype(np.float32))
    # The examples have zero mean, so a ridge regularises that direction; the mean is then passed through.
    linear_gram = dense[:, :length] + np.eye(length) * (1e-6 * dense.trace())
    system = np.block([[gram, cross[:, :length]], [cross[:, :length].T, linear_gram]])
    atoms, linear = np.split(np.linalg.solve(system, np.vstack([cross, dense])[:, length:]), [count])
    linear += 1 / length - linear.mean(0)
    return replace(dictionary, large_atoms=atoms.astype(np.float32), linear=linear.astype(np.float32))
