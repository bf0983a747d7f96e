"""ISTA and FISTA for  min 1/2 |signal - atoms' code|^2 + threshold |code|_1,  on a working set of atoms.

Each round adds to the working set the atoms that most violate the optimality condition, iterates on its Gram
matrix, and drops the atoms whose coefficients end at zero. The duality gap is the stopping criterion.
"""

import functools
from collections.abc import Callable

import numpy as np

from sparseup.kernels.compiler.kernel import kernel
from sparseup.kernels.compiler.routines import emit, register
from sparseup.kernels.compiler.vector import Array, Code, Value, Variable
from sparseup.kernels.memory import allocate_aligned
from sparseup.kernels.shrinkage import shrink
from sparseup.kernels.sparse import matching
from sparseup.kernels.sparse.matching import BUCKETS, GROUP_SIZE

_LANES = 16
"""Working sets are padded to a multiple of this."""
_MIN_FREE_SLOTS = 4
_MAX_ROUNDS = 200
_CODE, _POINT, _NEXT_POINT, _STEP, _MATCH = range(5)


def get_capacity(length: int) -> int:
    """Return the maximum working set size. A solution needs at most `length` atoms, the signal's dimension."""
    return (length // _LANES + 2) * _LANES


def allocate_scratch(length: int, accelerated: bool) -> tuple[np.ndarray, ...]:
    """Return buffers for a working set's Gram matrix and vectors, the momenta, and the peaks as int32 and float32."""
    counts = np.arange(200, dtype=np.float32)
    max_atoms, momenta = (
        get_capacity(length),
        counts / (counts + 3) if accelerated else np.zeros(800, np.float32),
    )
    peaks = np.empty(BUCKETS + 1, np.int32)
    return (
        allocate_aligned((max_atoms, max_atoms)),
        allocate_aligned((_MATCH + 1, max_atoms)),
        momenta,
        peaks,
        peaks.view(np.float32),
    )


@functools.cache
def build_solver(shape: matching.DictionaryShape) -> Callable[..., None]:
    """Return the kernel that writes the code of signals[i] to row output_rows[i]."""
    match, search = register(matching.match, shape), register(matching.search, shape)
    descend, mask = register(_emit_iterations, get_capacity(shape.length)), shape.index_mask

    def solve(
        signals: np.ndarray,
        output_rows: np.ndarray,
        packed: np.ndarray,
        gram: np.ndarray,
        matches: np.ndarray,
        indices: np.ndarray,
        values: np.ndarray,
        counts: np.ndarray,
        working_gram: np.ndarray,
        vectors: np.ndarray,
        momenta: np.ndarray,
        peaks: np.ndarray,
        peak_values: np.ndarray,
        threshold: float,
        tolerance: float,
    ) -> None:
        for signal_index in range(len(signals)):
            slot, i, atom_count, energy = signal_index % GROUP_SIZE, output_rows[signal_index], 0, 0.0
            if slot == 0:
                emit(match, (signals, signal_index, packed, matches))
            for j in range(signals.shape[1]):
                energy += signals[signal_index, j] * signals[signal_index, j]
            for round_index in range(_MAX_ROUNDS):
                emit(search, (matches, slot, gram, indices, values, i, atom_count, peaks))
                explained, squared_norm, l1_norm = 0.0, 0.0, 0.0
                for a in range(atom_count):
                    coefficient, total = np.float64(values[i, a]), 0.0
                    for b in range(atom_count):
                        total += gram[indices[i, a], indices[i, b]] * np.float64(values[i, b])
                    explained += coefficient * matches[slot, indices[i, a]]
                    squared_norm += coefficient * total
                    l1_norm += abs(coefficient)
                residual, peak = energy - 2 * explained + squared_norm, max(threshold, peak_values[BUCKETS])
                primal, feasible = residual / 2 + threshold * l1_norm, threshold / peak
                if primal - feasible * (energy - explained - feasible * residual / 2) <= tolerance * primal:
                    break

                for k in range(atom_count):
                    bucket = indices[i, k] % BUCKETS
                    if peaks[bucket] & mask == indices[i, k] // BUCKETS:
                        peaks[bucket] = 0
                padded_count, cutoff = (
                    min(-(-(atom_count + _MIN_FREE_SLOTS) // _LANES) * _LANES, indices.shape[1]),
                    threshold,
                )
                for _ in range(8):  # Raise the cutoff until the candidates fit.
                    candidate_count = 0
                    for bucket in range(BUCKETS):
                        candidate_count += peak_values[bucket] > cutoff
                    if atom_count + candidate_count <= padded_count:
                        break
                    cutoff += (peak - cutoff) / 4
                for bucket in range(BUCKETS):
                    if atom_count < padded_count:
                        indices[i, atom_count], values[i, atom_count] = (
                            (peaks[bucket] & mask) * BUCKETS + bucket,
                            0,
                        )
                        atom_count += peak_values[bucket] > cutoff

                for a in range(padded_count):
                    vectors[_CODE, a] = vectors[_POINT, a] = values[i, a] if a < atom_count else 0
                    vectors[_MATCH, a] = matches[slot, indices[i, a]] if a < atom_count else 0
                    for b in range(padded_count):
                        working_gram[a, b] = 0
                for a in range(atom_count):
                    for b in range(a + 1):
                        working_gram[a, b] = working_gram[b, a] = gram[
                            np.uint32(indices[i, b]), np.uint32(indices[i, a])
                        ]
                # Early working sets are inaccurate, so later rounds get more iterations.
                iterations = len(momenta) * min(round_index + 2, 25) // 25
                emit(descend, (working_gram, vectors, atom_count, np.float32(threshold), momenta, iterations))

                previous_count, atom_count = atom_count, 0
                for k in range(previous_count):
                    indices[i, atom_count], values[i, atom_count] = indices[i, k], vectors[_CODE, k]
                    atom_count += vectors[_CODE, k] != 0
            counts[i] = atom_count

    return kernel(solve)


def _emit_iterations(
    code: Code,
    max_atoms: int,
    gram: Array,
    vectors: Array,
    size: Value,
    threshold: Value,
    momenta: Array,
    iterations: Value,
) -> None:
    """Iterate from vectors[_CODE]. Past `size`, the matrix and the vectors are padded with zeros."""
    zero = code.make_constant(0, "float32", _LANES)
    with code.loop(size * 4, step=4 * _LANES) as block:
        # The row sums of |Gram| are a diagonal majoriser, which gives each atom its own safe step size.
        bound = Variable(zero + 1e-20)
        with code.loop(size) as j:
            entry = (gram[j] + block).load(_LANES)
            bound.value += entry.maximum(zero - entry)
        (vectors[_STEP] + block).store((zero + 1) / bound.value)

    with code.loop(iterations) as iteration, code.loop(size * 4, step=4 * _LANES) as block:
        point, next_point = vectors[(iteration & 1) + _POINT], vectors[(iteration & 1) * -1 + _NEXT_POINT]
        sums = [Variable(zero) for _ in range(4)]
        with code.loop(size, step=len(sums)) as j:
            for k, total in enumerate(sums):
                entry = (gram[0] + block + (j + k) * (4 * max_atoms)).load(_LANES)
                total.value = total.value.fma(entry, (point + (j + k) * 4).broadcast(_LANES))
        negative_gradient = (vectors[_MATCH] + block).load(_LANES) - (
            (sums[0].value + sums[1].value) + (sums[2].value + sums[3].value)
        )
        step, old = ((vectors[row] + block).load(_LANES) for row in (_STEP, _CODE))
        limit = step * threshold.splat(_LANES)
        new = shrink(
            (point + block).load(_LANES).fma(step, negative_gradient), limit, zero - limit, soft=True
        )
        (vectors[_CODE] + block).store(new)
        (next_point + block).store(new.fma(new - old, momenta[iteration].broadcast(_LANES)))
