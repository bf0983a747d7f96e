import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from sparseup.kernels.coder.config import compute_min_weight_scale
from sparseup.training.unrolled.calibration import round_filters


def quantise_like_kernel(filters):
    quantisation_scale = compute_min_weight_scale(filters)
    return np.rint(filters / quantisation_scale) * quantisation_scale


@settings(max_examples=5)
@given(st.integers(0, 999))
def test_fitted_rounding_halves_the_error_of_plain_rounding_on_correlated_codes(seed):
    random = np.random.default_rng(seed)
    windows = random.normal(size=(2000, 30)) @ random.normal(size=(30, 144)) + random.normal(size=(2000, 144))
    filters = random.normal(size=(3, 3, 16, 16))
    fitted = round_filters(filters, windows.T @ windows).astype(np.float32)
    plain, ours = (
        np.square(windows @ (quantise_like_kernel(each) - filters).reshape(144, -1)).sum()
        for each in (filters, fitted)
    )
    assert ours < plain / 2


def test_zero_filters_and_zero_codes_stay_zero():
    assert not round_filters(np.zeros((3, 3, 8, 8)), np.zeros((72, 72))).any()
