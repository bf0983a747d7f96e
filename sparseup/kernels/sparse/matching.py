"""Correlations (matches) of a dictionary's atoms with a signal, or with its residual.

A signal is multiplied by the atoms once. A residual's correlations are those minus a few rows of the Gram matrix.
"""

from typing import NamedTuple

from sparseup.kernels.compiler.vector import Array, Code, Value, Variable
from sparseup.kernels.gemm import Operands, locate_packed_weights, make_store_epilogue, multiply

BUCKETS = 16
"""Atom i belongs to bucket i % BUCKETS, and `search` finds the maximum of each bucket."""
ATOM_MULTIPLE = 4 * BUCKETS
GROUP_SIZE = 24
"""The number of signals that are correlated together."""


class DictionaryShape(NamedTuple):
    atoms: int
    length: int

    @property
    def index_mask(self) -> int:
        """The low bits of a peak, which store its atom's index within the bucket."""
        return (1 << (self.atoms // BUCKETS - 1).bit_length()) - 1


def match(
    code: Code, shape: DictionaryShape, signals: Array, first: Value, packed: Array, matches: Array
) -> None:
    """matches[i] = atoms @ signals[first + i], for one group."""
    weights = locate_packed_weights(packed[0], 1, shape.length, shape.atoms)
    operands = Operands(
        "float32", 1, shape.length, lambda row: signals[first], signals.strides[0], 4, *weights
    )
    count = (signals.shape[0] - first).minimum(GROUP_SIZE)
    multiply(code, operands, count, shape.atoms, make_store_epilogue(matches[0], shape.atoms))


def search(
    code: Code,
    shape: DictionaryShape,
    matches: Array,
    slot: Value,
    gram: Array,
    indices: Array,
    values: Array,
    signal: Value,
    atom_count: Value,
    peaks: Array,
) -> None:
    """Store in `peaks` the residual's maximum |correlation| for each bucket, then overall, as float32 bits.

    Non-negative floats are ordered like their bits. With the index in the low bits, one integer maximum gives both
    the value and the argmax.
    """
    peak, bucket_offset = (Variable(code.make_constant(0, "int32", BUCKETS)) for _ in range(2))
    parts = range(0, 4 * ATOM_MULTIPLE, 4 * BUCKETS)
    with code.loop(4 * shape.atoms, step=4 * ATOM_MULTIPLE) as block:
        sums = [Variable((matches[slot] + block + part).load(BUCKETS)) for part in parts]
        with code.loop(atom_count) as k:
            row = gram[indices[signal, k].load().convert("int64")] + block
            coefficient = values[signal, k].broadcast(BUCKETS) * -1
            for total, part in zip(sums, parts, strict=True):
                total.value = total.value.fma(coefficient, (row + part).load(BUCKETS))
        for total in sums:
            peak.value = (
                (total.value.view("int32") & 0x7FFFFFFF - shape.index_mask) + bucket_offset.value
            ).maximum(peak.value)
            bucket_offset.value += 1
    peaks[0].store(peak.value)
    peaks[BUCKETS].store(peak.value.reduce_lanes(Value.maximum))
