"""One int16 convolution layer of the estimator. Its results are bit-identical on every processor."""

from typing import NamedTuple

import numpy as np

from sparseup.kernels.compiler.kernel import run
from sparseup.kernels.compiler.vector import ROUNDER, Array, Code, Value
from sparseup.kernels.gemm import Operands, Sums, locate_packed_weights, multiply
from sparseup.kernels.memory import allocate_aligned

MAX_FEATURE = 8191
"""The maximum magnitude of a quantised feature."""
FEATURE_ONE = 256
"""The fixed-point representation of 1."""


class Layer(NamedTuple):
    size: int
    stride: int
    inputs: int
    outputs: int
    compress: bool = False
    """Whether the activation is v / sqrt(1 + |v|) instead of ReLU."""


def apply_layer(layer: Layer, source: np.ndarray, packed: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Apply `layer` to `source` (sample, height, width, channel) without padding. `table` is (gains, biases).

    Inputs are read in pairs, so if a filter row has an odd length, `source` needs one readable element after its
    end.
    """
    height, width = ((side - layer.size) // layer.stride + 1 for side in source.shape[1:3])
    out = allocate_aligned((len(source), height, width, layer.outputs), np.int16)
    run(_emit_layer, layer, source, packed, table, out)
    return out


def _emit_layer(code: Code, layer: Layer, source: Array, packed: Array, table: Array, out: Array) -> None:
    size, stride, inputs, outputs, compress = layer
    words = -(-size * inputs // 2)
    with code.loop(out.shape[0]) as sample, code.loop(out.shape[1]) as y:

        def store_features(pixel: Value, output: Value, sums: Sums) -> None:
            for p, vectors in enumerate(sums):
                value = code.join(vectors).convert("float32")
                gain, bias = ((table[row] + output * 4).load(value.lanes) for row in range(2))
                value = value * gain + bias
                if compress:
                    value = value / (value.maximum(value * -1) + 1).sqrt()
                quantised = (value * FEATURE_ONE + ROUNDER).to_integers(
                    "int16", -MAX_FEATURE if compress else 0, MAX_FEATURE
                )
                (out[sample, y, pixel + p] + output * 2).store(quantised)

        weights = locate_packed_weights(packed[0], size, words, outputs)
        operands = Operands(
            "int16",
            size,
            words,
            lambda row: source[sample, y * stride + row],
            2 * inputs * stride,
            4,
            *weights,
        )
        multiply(code, operands, out.shape[2], outputs, store_features)
