import numpy as np
import pytest
from skimage.color import rgb2ycbcr
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from sparseup.evaluation import metrics
from tests.samples import load_photograph


@pytest.mark.parametrize("noise", [1, 10, 60])
def test_scores_agree_with_scikit_image(noise):
    ground_truth = metrics.extract_scoring_plane(load_photograph(), 2)
    plane = ground_truth + np.random.default_rng(0).normal(3, noise, ground_truth.shape)
    options = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 255}
    assert metrics.compute_ssim(plane, ground_truth) == pytest.approx(
        structural_similarity(plane, ground_truth, **options), abs=1e-5
    )
    assert metrics.compute_psnr(plane, ground_truth) == pytest.approx(
        peak_signal_noise_ratio(ground_truth, plane, data_range=255)
    )


def test_colour_is_scored_on_studio_luma_and_grey_as_it_is():
    pixels = load_photograph()
    np.testing.assert_allclose(
        metrics.extract_scoring_plane(pixels, 3), rgb2ycbcr(pixels)[3:-3, 3:-3, 0], atol=1e-3
    )
    np.testing.assert_array_equal(metrics.extract_scoring_plane(pixels[..., :1], 0), pixels[..., 0])


def test_a_perfect_match_has_a_finite_score():
    assert metrics.compute_psnr(np.ones(4), np.ones(4)) == 100
