"""Direct float32 convolutions of any size, their filter gradients, and matrix products, on batches.

Batches are (sample, height, width, channel), with each row contiguous.
"""

import numpy as np

from sparseup.kernels.compiler.kernel import run
from sparseup.kernels.compiler.vector import Array, Code
from sparseup.kernels.gemm import Operands, locate_packed_weights, make_store_epilogue, multiply
from sparseup.kernels.memory import allocate_aligned


def convolve(source: np.ndarray, packed: np.ndarray) -> np.ndarray:
    """Return the valid convolution: out[n, y, x, o] = sum of source[n, y + i, x + j, c] * filters[i, j, c, o]."""
    (count, height, width, inputs), (blocks, rows, words, block, _) = source.shape, packed.shape
    out = allocate_aligned((count, height - rows + 1, width - words // inputs + 1, blocks * block))
    run(_emit_convolution, (inputs, rows, words, blocks * block), source, packed, out)
    return out


def multiply_rows(vectors: np.ndarray, packed: np.ndarray) -> np.ndarray:
    """Return vectors @ matrix, for `pack_filters(matrix[None, None])`. Unlike BLAS, it rounds alike in any batch."""
    return convolve(vectors[None, None], packed)[0, 0]


def compute_filter_gradient(source: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """Return the gradient of sum(gradient * convolve(source, filters)) with respect to the square filters."""
    size, inputs, outputs = source.shape[1] - gradient.shape[1] + 1, source.shape[3], gradient.shape[3]
    out = np.zeros((size, size, inputs, outputs), np.float32)
    run(_emit_filter_gradient, (size, inputs, outputs), source, gradient, out)
    return out


def _emit_convolution(
    code: Code, spec: tuple[int, int, int, int], source: Array, packed: Array, out: Array
) -> None:
    inputs, rows, words, outputs = spec
    with code.loop(out.shape[0]) as sample, code.loop(out.shape[1]) as y:
        weights = locate_packed_weights(packed[0], rows, words, outputs)
        operands = Operands(
            "float32", rows, words, lambda row: source[sample, y + row], 4 * inputs, 4, *weights
        )
        multiply(code, operands, out.shape[2], outputs, make_store_epilogue(out[sample, y], outputs))


def _emit_filter_gradient(
    code: Code, spec: tuple[int, int, int], source: Array, gradient: Array, out: Array
) -> None:
    size, inputs, outputs = spec
    with code.loop(gradient.shape[0]) as sample, code.loop(size) as i:
        operands = Operands(
            "float32",
            gradient.shape[1],
            gradient.shape[2],
            lambda y: source[sample, y + i],
            4,
            4 * inputs,
            lambda y, output: gradient[sample, y] + output * 4,
            4 * outputs,
        )
        multiply(code, operands, size * inputs, outputs, make_store_epilogue(out[i], outputs, add=True))
