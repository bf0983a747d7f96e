"""Orthogonal matching pursuit: add the atom most correlated with the residual, and refit by least squares.

Correlation is nearly all of the work, so atoms are first screened in int16, at twice the speed of float32. Those
within the rounding error of the maximum are then compared in float32, so the selection equals that of plain OMP.
"""

import contextlib
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sparseup.kernels.compiler.kernel import run
from sparseup.kernels.compiler.vector import ROUNDER, Array, Code, Pointer, Value, Variable
from sparseup.kernels.gemm import (
    Operands,
    Sums,
    locate_packed_weights,
    multiply,
    pack_filters,
    pad_output_count,
)
from sparseup.kernels.memory import allocate_aligned
from sparseup.kernels.sparse.matching import ATOM_MULTIPLE, BUCKETS, GROUP_SIZE, DictionaryShape

_VANISHING = 1e-6
_DEPENDENT = 1e-6
_ATOM, _SIGNAL = 2**15 - 1, 2**14
"""The int16 norms of the longest atom and of each signal. The high 16 bits of a product are kept."""
_LANES = 8
_WORD = 64
"""Cells whose flags fill one int64. A cell is the atoms of one bucket within one ATOM_MULTIPLE."""

Vector = list[Value]


class QuantisedDictionary(NamedTuple):
    """A dictionary in float32, with int16 copies of its atoms and Gram matrix for screening."""

    atoms: np.ndarray
    packed: np.ndarray
    gram: np.ndarray
    max_norm: np.ndarray

    @classmethod
    def from_atoms(cls, atoms: np.ndarray, gram: np.ndarray) -> "QuantisedDictionary":
        max_norm = np.sqrt(gram.diagonal().max(keepdims=True).clip(1e-20))
        padded_atoms, quantised = (
            allocate_aligned((len(atoms), pad_output_count(atoms.shape[1]))),
            allocate_aligned(gram.shape, np.int16),
        )
        padded_atoms[:] = np.pad(atoms, ((0, 0), (0, padded_atoms.shape[1] - atoms.shape[1])))
        for rows in range(0, len(gram), ATOM_MULTIPLE):
            part = slice(rows, rows + ATOM_MULTIPLE)
            quantised[part] = np.rint(gram[part] * (_ATOM / max_norm**2))
        packed = pack_filters(np.rint(atoms.T * (_ATOM / max_norm)).astype(np.int16)[None, None])
        return cls(padded_atoms, packed, quantised, max_norm)


def solve(
    shape: DictionaryShape,
    screen: QuantisedDictionary,
    signals: np.ndarray,
    output_rows: np.ndarray,
    *codes: np.ndarray,
) -> None:
    """Write the code of each non-zero signals[i] to row output_rows[i] of `codes`, whose width limits the sparsity."""
    width, max_atoms, cells = screen.atoms.shape[1], codes[0].shape[1], shape.atoms * BUCKETS // ATOM_MULTIPLE
    if signals.shape[1] < width:
        signals = np.pad(signals, ((0, 0), (0, width - signals.shape[1])))
    workspace = _Workspace(
        np.empty((GROUP_SIZE, width), np.int16),
        allocate_aligned(
            (GROUP_SIZE, shape.atoms + 32), np.int16
        ),  # The padding avoids cache set conflicts between rows.
        np.empty(GROUP_SIZE, np.float32),
        np.empty((GROUP_SIZE, width), np.float32),
        np.empty((GROUP_SIZE, max_atoms, width), np.float32),
        np.empty((GROUP_SIZE, max_atoms, max_atoms + 2), np.float32),
        np.full((GROUP_SIZE, cells + -cells % _WORD), -1, np.int16),
        np.empty(GROUP_SIZE, np.int16),
        np.zeros(GROUP_SIZE + 1, np.int64),
        np.empty(max_atoms, np.int16),
        np.empty(cells + 1, np.int64),
    )
    run(_emit_solver, shape, signals, output_rows, *codes, *screen, *workspace)


class _Workspace(NamedTuple):
    """Scratch buffers. All but the last two have a row for each signal of a group."""

    quantised: np.ndarray
    matches: np.ndarray
    gains: np.ndarray
    """Scale factors from a code's values to `coefficients`."""
    residuals: np.ndarray
    bases: np.ndarray
    """The selected atoms, each orthogonalised against the earlier ones."""
    factors: np.ndarray
    """For basis k: the residual's projection on it, 1 / its squared norm, and atom k's projection on each earlier
    one.
    """
    peaks: np.ndarray
    """The residual's maximum |correlation| in each cell."""
    cutoffs: np.ndarray
    chosen: np.ndarray
    coefficients: np.ndarray
    candidates: np.ndarray


def _emit_solver(code: Code, shape: DictionaryShape, *arrays: Array) -> None:
    _Pursuit(code, shape, *arrays).emit()


class _Pursuit:
    def __init__(self, code: Code, shape: DictionaryShape, *arrays: Array) -> None:
        self.code, self.shape = code, shape
        self.signals, self.output_rows, self.indices, self.values, self.counts = arrays[:5]
        self.atoms, self.packed, self.gram, self.max_norm = arrays[5:9]
        self.quantised, self.matches, self.gains, self.residuals, self.bases, self.factors = arrays[9:15]
        self.peaks, self.cutoffs, self.chosen, self.coefficients, self.candidates = arrays[15:]

    def emit(self) -> None:
        code = self.code
        with code.loop(self.signals.shape[0], step=GROUP_SIZE) as first:
            count = (self.signals.shape[0] - first).minimum(GROUP_SIZE)
            with code.loop(count) as slot:
                self._initialise_signal(slot, self._load(self.signals[first + slot]))
            self._match(count)
            # Each phase loops over the group, so that the latencies of consecutive signals overlap.
            with code.loop(self.indices.shape[1]) as k:
                with self._loop_over_unfinished(first, count, k) as (slot, i):
                    self.cutoffs[slot].store(self._screen(slot, i, k))
                with self._loop_over_unfinished(first, count, k) as (slot, i):
                    self.chosen[slot].store(self._select_atom(slot, self._list_candidates(slot)))
                with self._loop_over_unfinished(first, count, k) as (slot, i):
                    self._refit(slot, i, k, self.chosen[slot].load())

    @contextlib.contextmanager
    def _loop_over_unfinished(self, first: Value, count: Value, k: Value) -> Iterator[tuple[Value, Value]]:
        """Loop over the slots and output rows of the signals that have k atoms."""
        with self.code.loop(count) as slot:
            i = self.output_rows[first + slot].load()
            with self.code.when(self.counts[i].load().convert("int64") + 1 > k):
                yield slot, i

    def _load(self, pointer: Pointer) -> Vector:
        return [(pointer + 4 * start).load(_LANES) for start in range(0, self.shape.length, _LANES)]

    def _initialise_signal(self, slot: Value, signal: Vector) -> None:
        _store(self.residuals[slot], signal)
        gain = self.code.make_floats([_SIGNAL]) / _compute_dot(signal, signal).splat(1).sqrt()
        self.gains[slot].store(gain * self.max_norm[0].load(1))
        for part, numbers in enumerate(signal):
            self.quantised[slot, part * _LANES].store(
                _round_to_int16(numbers * gain.shuffle_lanes([0] * _LANES))
            )

    def _match(self, count: Value) -> None:
        def store_matches(slot: Value, atom: Value, sums: Sums) -> None:
            for p, vectors in enumerate(sums):
                self.matches[slot + p, atom].store((self.code.join(vectors) >> 16).convert("int16"))

        words, step = -(-self.shape.length // 2), 2 * pad_output_count(self.shape.length)
        weights = locate_packed_weights(self.packed[0], 1, words, self.shape.atoms)
        operands = Operands("int16", 1, words, lambda row: self.quantised[0], step, 4, *weights)
        multiply(self.code, operands, count, self.shape.atoms, store_matches)

    def _screen(self, slot: Value, i: Value, atom_count: Value) -> Value:
        """Fill `peaks`, and return a cutoff that the best atom's cell is certain to exceed."""
        code, max_coefficient = self.code, Variable(self.code.make_constant(0, "float32"))
        with code.loop(atom_count) as k:
            coefficient = self.values[i, k].load() * self.gains[slot].load()
            max_coefficient.value = max_coefficient.value.maximum(abs(coefficient))
            self.coefficients[k].store(_round_to_int16(coefficient.splat(1)))
        top = Variable(code.make_constant(0, "int16", BUCKETS))
        with code.loop(self.shape.atoms // ATOM_MULTIPLE) as block:
            start = block * (2 * ATOM_MULTIPLE)
            parts = range(0, 2 * ATOM_MULTIPLE, 2 * BUCKETS)
            sums = [Variable((self.matches[slot] + start + part).load(BUCKETS)) for part in parts]
            with code.when(atom_count > 0):
                for part in parts[::2]:
                    (self.gram[self.chosen[slot + 1].load()] + start + part).prefetch()
            with code.loop(atom_count) as k:
                row = self.gram[self.indices[i, k].load().convert("int64")] + start
                coefficient = self.coefficients[k].broadcast(BUCKETS).convert("int32")
                for total, part in zip(sums, parts, strict=True):
                    total.value -= ((row + part).load(BUCKETS).convert("int32") * coefficient >> 16).convert(
                        "int16"
                    )
            magnitudes = code.join([abs(total.value) for total in sums])
            peak = magnitudes.reduce_lanes(Value.maximum, BUCKETS)
            (self.peaks[slot] + block * (2 * BUCKETS)).store(peak)
            top.value = top.value.maximum(peak)
        # Two matches may each be off by the rounding of the signal, the atom and the sum, and 1.5 for each row.
        error_bound = atom_count * 3 + math.ceil(4 + 0.75 * math.sqrt(self.shape.length))
        cutoff = top.value.reduce_lanes(Value.maximum).extract_lane(0).convert("int64") - error_bound
        return cutoff.maximum(-1).where(max_coefficient.value < 2**15 - 1, -1).convert("int16")

    def _list_candidates(self, slot: Value) -> Value:
        """Store the cells above the cutoff in `candidates`, and return their count."""
        code, count = self.code, Variable(self.code.make_constant(0))
        with code.loop(self.peaks.shape[1], step=_WORD) as first:
            above = self.peaks[slot, first].load(_WORD) > self.cutoffs[slot].broadcast(_WORD)
            bits = Variable(above.view("int64").extract_lane(0))
            bit_count = bits.value.count_ones()
            # Most words have one set bit or none, unpredictably, so the first is handled without a branch.
            self.candidates[count.value].store(first + bits.value.count_trailing_zeros())
            with code.loop(bit_count, 1) as bit_index:
                bits.value &= bits.value - 1
                self.candidates[count.value + bit_index].store(first + bits.value.count_trailing_zeros())
            count.value += bit_count
        return count.value

    def _select_atom(self, slot: Value, count: Value) -> Value:
        """Return the candidate atom with the maximum |correlation| in float32."""
        code, residual = self.code, self._load(self.residuals[slot])
        best, maximum = Variable(code.make_constant(0)), Variable(code.make_constant(0, "float32"))
        with code.loop(count) as index:
            cell = self.candidates[index].load()
            for offset in range(0, ATOM_MULTIPLE, BUCKETS):
                atom = cell // BUCKETS * ATOM_MULTIPLE + cell % BUCKETS + offset
                match = abs(_compute_dot(self._load(self.atoms[atom]), residual))
                best.value = atom.where(match > maximum.value, best.value)
                maximum.value = match.maximum(maximum.value)
        return best.value

    def _refit(self, slot: Value, i: Value, k: Value, atom: Value) -> None:
        """Run one Gram-Schmidt step, then solve for the code by back substitution."""
        code, factors = self.code, self.factors
        orthogonal = [Variable(part) for part in self._load(self.atoms[atom])]
        with code.loop(k) as a:
            basis, before = self._load(self.bases[slot, a]), [part.value for part in orthogonal]
            projection = _compute_dot(basis, before) * factors[slot, a, 1].load()
            factors[slot, k, a + 2].store(projection)
            for part, after in zip(orthogonal, _subtract_scaled(before, projection, basis), strict=True):
                part.value = after
        basis = [part.value for part in orthogonal]
        residual = self._load(self.residuals[slot])
        squared_norm, match = _compute_dot(basis, basis), _compute_dot(basis, residual)
        # A repeated atom is also linearly dependent.
        with code.when((squared_norm > _DEPENDENT) & (abs(match) > _VANISHING)):
            inverse = code.make_constant(1, "float32") / squared_norm
            projection = match * inverse
            _store(self.residuals[slot], _subtract_scaled(residual, projection, basis))
            _store(self.bases[slot, k], basis)
            factors[slot, k, 0].store(projection)
            factors[slot, k, 1].store(inverse)
            self.indices[i, k].store(atom.convert("int32"))
            self.counts[i].store((k + 1).convert("int32"))
            with code.loop(k + 1) as step:
                a = k - step
                total = Variable(factors[slot, a, 0].load())
                with code.loop(k + 1, a + 1) as b:
                    total.value -= factors[slot, b, a + 2].load() * self.values[i, b].load()
                self.values[i, a].store(total.value)


def _store(pointer: Pointer, vector: Vector) -> None:
    for index, part in enumerate(vector):
        (pointer + 4 * _LANES * index).store(part)


def _compute_dot(left: Vector, right: Vector) -> Value:
    total = left[0] * right[0]
    for one, other in zip(left[1:], right[1:], strict=True):
        total = total.fma(one, other)
    return total.reduce_lanes(Value.__add__).extract_lane(0)


def _subtract_scaled(vector: Vector, coefficient: Value, other: Vector) -> Vector:
    """vector - amount * other"""
    factor = (coefficient * -1).splat(_LANES)
    return [part.fma(factor, other_part) for part, other_part in zip(vector, other, strict=True)]


def _round_to_int16(numbers: Value) -> Value:
    return (numbers + ROUNDER).view("int32").convert("int16")
