import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparseup.image.value_range import ValueRange
from sparseup.kernels.channels import copy_pixels, copy_scaled

steps = st.sampled_from([1, -1, 2])


@pytest.mark.parametrize("dtype", ["uint8", "float16", "uint32", "float64"])
@given(st.tuples(steps, steps, steps), st.sampled_from([1, 3]), st.sampled_from("CF"))
def test_a_copy_is_an_assignment_for_any_strides(dtype, strides, channel_count, order):
    array = np.random.default_rng(0).integers(0, 256, (10, 14, 6)).astype(np.float32).astype(dtype, order)
    source = array[tuple(slice(None, None, step) for step in strides)][:5, :7, :channel_count]
    source.flags.writeable = False
    actual, expected = np.ones((2, 7, 9, 4), dtype)
    copy_pixels(source, actual[1:-1, 1:-1, 1:])
    expected[1:-1, 1:-1, 1:] = source
    np.testing.assert_array_equal(actual, expected)


@given(st.integers(1, 30), st.integers(0, 9000), st.integers(1, 65535), st.sampled_from([4095, 65535]))
def test_a_scaled_copy_equals_the_conversion_from_the_model_range(width, low, span, ceiling):
    source = np.random.default_rng(span).normal(0.5, 0.7, (3, width, 3)).astype(np.float32)
    actual, expected = np.ones((2, 3, width + 2, 3), np.uint16)
    copy_scaled(source, span, low, ceiling, actual[:, 1:-1])
    expected[:, 1:-1] = ValueRange(low, span, (0, ceiling)).from_model(source, actual.dtype)
    np.testing.assert_array_equal(actual, expected)
