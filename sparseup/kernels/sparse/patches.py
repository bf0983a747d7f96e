"""Conversions between an image and its patches."""

import numpy as np

from sparseup.kernels.compiler.kernel import kernel


@kernel
def to_luma(pixels: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """`pixels` is flattened RGB, with three elements for each of `out`."""
    for i in range(len(out)):
        out[i] = pixels[3 * i] * weights[0] + pixels[3 * i + 1] * weights[1] + pixels[3 * i + 2] * weights[2]


@kernel
def extract(plane: np.ndarray, corners: np.ndarray, size: int, out: np.ndarray) -> None:
    """Set out[i] to the square patch at corners[i], in row-major order."""
    for i in range(len(corners)):
        top, left = corners[i, 0], corners[i, 1]
        for y in range(size):
            for x in range(size):
                out[i, np.uint64(y * size + x)] = plane[np.uint64(top + y), np.uint64(left + x)]


@kernel
def normalise(signals: np.ndarray, flat_threshold: float, norms: np.ndarray) -> None:
    """Scale each signal to unit norm. One whose norm is at most `flat_threshold` is zeroed, so that solvers skip
    it.
    """
    for i in range(len(signals)):
        total = np.float32(0)
        for j in range(signals.shape[1]):
            total += signals[i, j] * signals[i, j]
        norms[i] = np.sqrt(total)
        factor = np.float32(1 / norms[i] if norms[i] > flat_threshold else 0)
        for j in range(signals.shape[1]):
            signals[i, j] *= factor


@kernel
def synthesise(
    atoms: np.ndarray,
    index: np.ndarray,
    value: np.ndarray,
    count: np.ndarray,
    gains: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add to out[i] the linear combination of atoms given by its code, times gains[i]."""
    for i in range(len(out)):
        for k in range(count[i]):
            atom, weight = np.uint64(index[i, k]), value[i, k] * gains[i]
            for j in range(atoms.shape[1]):
                out[i, j] += weight * atoms[atom, j]


@kernel
def overlap_add(patches: np.ndarray, corners: np.ndarray, size: int, plane: np.ndarray) -> None:
    """Add each patch to `plane` at its corner: the adjoint of `extract`."""
    for i in range(len(corners)):
        top, left = corners[i, 0], corners[i, 1]
        for y in range(size):
            for x in range(size):
                plane[np.uint64(top + y), np.uint64(left + x)] += patches[i, np.uint64(y * size + x)]
