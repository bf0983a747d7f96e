import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sparseup
from sparseup.data.dataset import Original, PairError
from sparseup.data.degrade import Degradation
from sparseup.image import resample
from sparseup.training.alignment import check_registrations, register_pair
from tests.samples import load_photograph, write_image_directory


def make_shifted_pair(index, scale, y=0, x=0):
    """Return a pair whose low-resolution content is displaced by (y, x) pixels of the original."""
    pixels = load_photograph(index, 216)
    shifted = pixels[12 - y : 204 - y, 12 - x : 204 - x]
    return Original(f"{index}.png", pixels[12:204, 12:204], resample.downscale(shifted, scale))


@settings(max_examples=15)
@given(st.integers(0, 26), st.integers(1, 4), st.integers(-9, 9), st.integers(-9, 9))
def test_the_offset_is_recovered(index, scale, y, x):
    assert register_pair(make_shifted_pair(index, scale, y, x)).offset == pytest.approx((y, x), abs=scale / 2)


@pytest.mark.parametrize("scale", [1, 2, 3, 4])
def test_a_common_offset_of_one_pixel_is_refused(scale):
    with pytest.raises(PairError, match=r"\d.png and its .* x=\+[01]\.\d, y=.0\.\d"):
        check_registrations([register_pair(make_shifted_pair(index, scale, x=1)) for index in range(3)])


@pytest.mark.parametrize("spec", ["blur=3.5", "noise=40", "jpeg=10", "kernel=nearest", "soft=1,noise=15"])
def test_degraded_aligned_pairs_are_accepted(spec):
    rng, originals = np.random.default_rng(0), [load_photograph(index) for index in range(12)]
    pairs = [
        Original("", pixels, Degradation.parse(spec).apply(pixels, 2, rng).pixels) for pixels in originals
    ]
    check_registrations([register_pair(pair) for pair in pairs])


@pytest.mark.parametrize("amplitude", [0, 80], ids=["flat", "stripes"])
def test_noisy_pairs_with_no_defined_offset_are_accepted(amplitude):
    high_res = np.uint8(128 + amplitude * np.sin(np.arange(192) / 3) * np.ones((192, 1)))[..., None]
    noise = np.random.default_rng(0).normal(0, 8, (96, 96, 1))
    low_res = np.uint8(resample.downscale(high_res, 2) + noise)
    assert register_pair(Original("", high_res, low_res)).offset == (0, 0)


@pytest.mark.parametrize(
    ("wrong_low_res", "message"),
    [
        (make_shifted_pair(2, 2, y=-2).low_res, r"2.png and its .* y=-2\.0"),
        (make_shifted_pair(12, 2).low_res, "2.png does not match"),
    ],
    ids=["shifted", "unrelated"],
)
def test_training_names_the_one_wrong_pair(tmp_path, wrong_low_res, message):
    pairs = [make_shifted_pair(index, 2) for index in range(3)]
    high_res = write_image_directory(tmp_path / "high_res", [pair.high_res for pair in pairs])
    low_res = write_image_directory(tmp_path / "low_res", [pairs[0].low_res, pairs[1].low_res, wrong_low_res])
    with pytest.raises(PairError, match=message):
        sparseup.train(high_res, tmp_path / "m.npz", low_res=low_res, steps=1)
    assert not (tmp_path / "m.npz").exists()
