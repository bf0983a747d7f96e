import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparseup.kernels import direct, winograd
from sparseup.kernels.gemm import pack_filters
from tests import reference


def draw_normal(seed, *shapes):
    random = np.random.default_rng(seed)
    return [random.standard_normal(shape, np.float32) for shape in shapes]


@pytest.mark.parametrize(("size", "inputs", "outputs"), [(5, 1, 8), (3, 8, 24), (1, 25, 32)])
@given(st.integers(1, 5), st.integers(1, 27), st.integers(0, 99))
def test_direct_convolution_and_its_adjoint_in_the_filters(size, inputs, outputs, height, width, seed):
    shapes = (
        (2, height + size - 1, width + size - 1, inputs),
        (size, size, inputs, outputs),
        (2, height, width, outputs),
    )
    source, filters, gradient = draw_normal(seed, *shapes)
    expected = reference.convolve(source, filters)
    np.testing.assert_allclose(direct.convolve(source, pack_filters(filters)), expected, atol=1e-4)
    assert np.vdot(direct.compute_filter_gradient(source, gradient), filters) == pytest.approx(
        np.vdot(expected, gradient), abs=0.01
    )


def test_a_product_rounds_a_row_the_same_in_any_batch():
    vectors, matrix = draw_normal(0, (29, 25), (1, 1, 25, 32))
    batched = direct.multiply_rows(vectors, pack_filters(matrix))
    for row in range(len(vectors)):
        np.testing.assert_array_equal(
            direct.multiply_rows(vectors[row : row + 1], pack_filters(matrix))[0], batched[row]
        )


@given(st.integers(1, 3), st.integers(0, 99))
def test_winograd_convolution_and_its_adjoint_in_the_filters(blocks, seed):
    source, filters, gradient = draw_normal(
        seed, (2, 4 * blocks + 2, 10, 8), (3, 3, 8, 16), (2, 4 * blocks, 8, 16)
    )
    kernels, out, total = winograd.Winograd(8, 16), np.empty_like(gradient), np.zeros((36, 8, 16), np.float32)
    kernels.convolve(source, winograd.transform_filters(filters), out)
    kernels.add_gradient(source, gradient, total)
    expected = reference.convolve(source, filters)
    np.testing.assert_allclose(out, expected, atol=1e-3)
    assert np.vdot(winograd.untransform_gradient(total), filters) == pytest.approx(
        np.vdot(expected, gradient), abs=0.05
    )
