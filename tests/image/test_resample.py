import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from sparseup.data import dataset
from sparseup.image import resample
from tests import reference
from tests.samples import load_photograph

sides = st.integers(1, 40)


@pytest.mark.parametrize(("dtype", "channels"), [(np.uint8, 3), (np.uint16, 1), (np.float32, 4)])
@given(sides, sides, sides, sides, st.sampled_from(list(resample.FILTERS)))
def test_resampling_is_two_matrix_products(dtype, channels, height, width, new_height, new_width, kernel):
    white = 1 if dtype == np.float32 else np.iinfo(dtype).max
    pixels = (np.random.default_rng(0).random((height, width, channels)) * white).astype(dtype)
    exact = reference.resample(
        pixels,
        resample.compute_taps(height, new_height, kernel),
        resample.compute_taps(width, new_width, kernel),
    )
    actual = resample.resize(pixels, new_height, new_width, kernel)
    np.testing.assert_allclose(actual, *((exact, 0, 1e-5) if white == 1 else (exact.clip(0, white), 0, 0.53)))


@pytest.mark.parametrize("kernel", ["cubic", "lanczos", "bilinear", "hamming", "box"])
@pytest.mark.parametrize("size", [32, 48])
def test_filters_agree_with_pillow_away_from_the_edges(kernel, size):
    plane = load_photograph()[..., :1].astype(np.float32)
    expected = Image.fromarray(plane[..., 0]).resize(
        (size, size), Image.Resampling[kernel.replace("cubic", "bicubic").upper()]
    )
    np.testing.assert_allclose(
        resample.resize(plane, size, size, kernel)[3:-3, 3:-3, 0], np.array(expected)[3:-3, 3:-3], atol=1e-3
    )


def test_downscaling_rounds_half_up_after_each_pass():
    assert resample.downscale(np.uint8([[0, 0], [1, 0]])[..., None], 2, "box").item() == 1


@pytest.mark.parametrize(
    ("original", "scale"),
    [("set5/butterfly", 2), ("set5/butterfly", 3), ("set5/butterfly", 4), ("table1/lena", 2)],
)
def test_downscaling_reproduces_the_matlab_files(data, original, scale):
    low_res = Image.open(data / f"images/matlab-lr/{original.split('/')[1]}_x{scale}.png")
    high_res = np.array(Image.open(data / f"images/test/{original}.webp").convert(low_res.mode))
    np.testing.assert_array_equal(
        resample.downscale(dataset.crop_to_multiple(high_res, scale), scale), low_res
    )
