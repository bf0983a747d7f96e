"""Sparse codes of many signals over one dictionary, by OMP, ISTA or FISTA."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sparseup.kernels import direct
from sparseup.kernels.gemm import pack_filters
from sparseup.kernels.memory import allocate_aligned
from sparseup.kernels.sparse import lasso, matching, omp


class Codes(NamedTuple):
    """Sparse codes: signal i uses the atoms indices[i, :counts[i]] with coefficients values[i, :counts[i]]."""

    indices: np.ndarray
    values: np.ndarray
    counts: np.ndarray

    @classmethod
    def allocate(cls, signal_count: int, capacity: int) -> "Codes":
        return cls(
            np.zeros((signal_count, capacity), np.int32),
            np.zeros((signal_count, capacity), np.float32),
            np.zeros(signal_count, np.int32),
        )


@dataclass(frozen=True)
class Solver:
    """`omp` picks `atoms_per_patch` atoms. The others minimise |signal - code @ atoms|^2 + penalty |code|_1."""

    name: str = "fista"
    atoms_per_patch: int = 3
    penalty: float = 0.15
    tolerance: float = 0.03
    """Stopping criterion: the duality gap as a fraction of the objective. The true suboptimality is far lower."""


class Dictionary:
    """Unit-norm atoms, (atom, length), packed for the solvers."""

    def __init__(self, atoms: np.ndarray) -> None:
        atoms = np.pad(atoms.astype(np.float32), ((0, -len(atoms) % matching.ATOM_MULTIPLE), (0, 0)))
        self._shape = matching.DictionaryShape(*atoms.shape)
        self._packed = pack_filters(atoms.T[None, None])
        self._atoms = np.ascontiguousarray(atoms)
        self._gram = direct.multiply_rows(self._atoms, self._packed)

    @cached_property
    def _screen(self) -> omp.QuantisedDictionary:
        return omp.QuantisedDictionary.from_atoms(self._atoms, self._gram)

    def encode(self, signals: np.ndarray, solver: Solver) -> Codes:
        """Sparse code `signals`: float32 (signal, length), optionally zero-padded. Each signal is coded
        independently.
        """
        shape, active_indices = self._shape, np.flatnonzero(np.einsum("ij,ij->i", signals, signals))
        active_signals = np.ascontiguousarray(
            signals if len(active_indices) == len(signals) else signals.take(active_indices, 0)
        )
        if solver.name == "omp":
            codes = Codes.allocate(len(signals), min(solver.atoms_per_patch, shape.length))
            omp.solve(shape, self._screen, active_signals, active_indices, *codes)
        else:
            dictionary = (self._packed, self._gram, allocate_aligned((matching.GROUP_SIZE, shape.atoms)))
            codes = Codes.allocate(len(signals), lasso.get_capacity(shape.length))
            scratch = lasso.allocate_scratch(shape.length, accelerated=solver.name == "fista")
            lasso.build_solver(shape)(
                active_signals,
                active_indices,
                *dictionary,
                *codes,
                *scratch,
                solver.penalty / 2,
                solver.tolerance,
            )
        return codes
