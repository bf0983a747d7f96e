"""Sufficient statistics and the atom update of online dictionary learning."""

import numpy as np

from sparseup.kernels.compiler.kernel import kernel


@kernel
def add_moments(
    index: np.ndarray,
    value: np.ndarray,
    count: np.ndarray,
    weights: np.ndarray,
    targets: np.ndarray,
    gram: np.ndarray,
    cross: np.ndarray,
) -> None:
    """gram += sum of weights[i] code[i] code[i]', and cross += sum of code[i] targets[i]'."""
    for i in range(len(targets)):
        for a in range(count[i]):
            atom, coefficient = np.uint64(index[i, a]), value[i, a]
            for b in range(count[i]):
                gram[atom, np.uint64(index[i, b])] += weights[i] * coefficient * value[i, b]
            for j in range(targets.shape[1]):
                cross[atom, j] += coefficient * targets[i, j]


def update_atoms(gram: np.ndarray, cross: np.ndarray, atoms: np.ndarray) -> None:
    """Run one pass of block coordinate descent: replace each atom by the unit vector that best fits the moments."""
    _update_atoms(gram, cross, np.empty(atoms.shape[1], np.float32), atoms)


@kernel
def _update_atoms(gram: np.ndarray, cross: np.ndarray, residual: np.ndarray, atoms: np.ndarray) -> None:
    for a in range(len(atoms)):
        for j in range(len(residual)):
            residual[j] = cross[a, j]
        for b in range(len(atoms)):
            if b != a:
                weight = gram[a, b]
                for j in range(len(residual)):
                    residual[j] -= weight * atoms[b, j]
        squared_norm = 0.0
        for j in range(len(residual)):
            squared_norm += residual[j] * residual[j]
        if squared_norm > 1e-20:
            for j in range(len(residual)):
                atoms[a, j] = residual[j] / np.sqrt(squared_norm)
