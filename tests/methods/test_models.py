"""Properties that every shipped model must have."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from skimage.filters import gaussian

import sparseup
from sparseup import OptionError
from sparseup.data.degrade import Degradation
from sparseup.evaluation import metrics
from sparseup.image import resample
from sparseup.methods.bundle import SHIPPED
from tests.samples import load_photograph

ONE_MODEL_PER_METHOD = ["default", "patch", "conv"]
FAITHFUL = [name for name in SHIPPED if not sparseup.load_model(name).texture_defaults]


def compute_psnr_gain(high_res, low_res, scale=2, **options):
    """Return the PSNR gain over Lanczos, in dB."""
    ground_truth, white = high_res, 255 if high_res.dtype == np.uint8 else 4095
    results = (
        sparseup.upscale(low_res, scale, **options),
        resample.resize(low_res, *high_res.shape[:2], "lanczos"),
    )
    ours, lanczos = (
        metrics.compute_psnr(*(metrics.extract_scoring_plane(p, scale, white) for p in (each, ground_truth)))
        for each in results
    )
    return ours - lanczos


@pytest.mark.parametrize("model", FAITHFUL)
@pytest.mark.parametrize("scale", [2, 3, 4])
def test_it_beats_lanczos(model, scale):
    high_res = load_photograph(12)
    assert compute_psnr_gain(high_res, resample.downscale(high_res, scale), scale, model=model) > 0.5


@pytest.mark.parametrize("model", ONE_MODEL_PER_METHOD)
@pytest.mark.parametrize("is_16_bit", [False, True])
def test_it_beats_lanczos_in_grey(model, is_16_bit):
    high_res = load_photograph(12)[..., 1:2] * (np.uint16(16) if is_16_bit else np.uint8(1))
    assert compute_psnr_gain(high_res, resample.downscale(high_res, 2), model=model) > 0.8


@pytest.mark.parametrize("model", ONE_MODEL_PER_METHOD)
@settings(max_examples=8)
@given(st.integers(1, 24), st.integers(1, 24), st.integers(5, 20), st.integers(1, 3), st.sampled_from([2, 3]))
def test_any_tile_size_and_thread_count_give_the_same_pixels(model, height, width, tile, threads, scale):
    pixels = load_photograph()[:height, :width]
    untiled = sparseup.upscale(pixels, scale, model=model, threads=1)
    assert untiled.shape == (height * scale, width * scale, 3)
    np.testing.assert_array_equal(
        sparseup.upscale(pixels, scale, model=model, tile=tile, threads=threads), untiled
    )


@pytest.mark.parametrize("model", SHIPPED)
@pytest.mark.parametrize("scale", [2, 3, 4])
def test_solid_colours_are_exact_at_any_size(model, scale):
    for colour, size in (((200, 31, 90), (7, 9)), ((255, 0, 0), (1, 1))):
        assert (sparseup.upscale(np.full((*size, 3), colour, np.uint8), scale, model=model) == colour).all()


@pytest.mark.parametrize("model", SHIPPED)
@pytest.mark.parametrize("scale", [2, 3, 4, 1.5])
@pytest.mark.parametrize("restore", [False, True])
def test_a_centred_blob_stays_centred(model, scale, restore):
    """With `restore` the blob is deblurred at maximum strength, by filters that are only nearly symmetric."""
    line = np.exp(-0.5 * ((np.arange(24) - 11.5) / 2.5) ** 2)
    pixels = np.rint(np.outer(line, line)[..., None] * [230, 200, 170]).astype(np.uint8)
    mass = sparseup.upscale(pixels, scale, model=model, restore=restore).sum(2)
    tolerance = 0.05 * scale if restore else max(0.05, 0.02 * scale)
    for axis in range(2):
        centre = np.average(np.arange(len(mass)), weights=mass.sum(axis))
        assert centre == pytest.approx((len(mass) - 1) / 2, abs=tolerance)


@pytest.mark.parametrize("model", ["fast", "default", "best"])
@pytest.mark.parametrize("scale", [2, 3, 4])
@pytest.mark.parametrize("deblur", [0, 1])
def test_a_photograph_is_not_shifted(model, scale, deblur):
    """A shift changes sign when the image is rotated by 180 degrees."""
    pixels = np.uint8(gaussian(load_photograph(size=128), deblur, channel_axis=2) * 255)
    upright, rotated = (
        sparseup.upscale(pixels[::direction, ::direction], scale, model=model, deblur=deblur)[
            ::direction, ::direction
        ].mean(2)
        for direction in (1, -1)
    )
    slopes = np.stack(np.gradient(upright + rotated), -1).reshape(-1, 2)
    assert np.abs(np.linalg.lstsq(slopes, (upright - rotated).ravel())[0]).max() < 0.02 * scale


@pytest.mark.parametrize("model", SHIPPED)
def test_a_ramp_gets_no_checkerboard(model):
    ramp = np.add.outer(np.arange(40) * 2, np.arange(40) * 4).astype(np.uint8)
    result = sparseup.upscale(np.dstack([ramp, ramp, 255 - ramp]), model=model)[16:-16, 16:-16, 0]
    positions = np.arange(16, 64) / 2 - 0.25
    error = result - np.add.outer(positions * 2, positions * 4)
    # Every true value lies halfway between two levels, so rounding alone gives 0.5. Repeating pixels gives 1.5.
    assert np.abs(error.reshape(24, 2, 24, 2).mean((0, 2))).max() < 0.75
    assert np.abs(error).max() < 2


@pytest.mark.parametrize("model", ["fast", "default", "best"])
@pytest.mark.parametrize("spec", ["jpeg=30", "jpeg=60", "jpeg=95", "webp=75", "kernel=aliased", "kernel=box"])
def test_it_beats_lanczos_on_other_degradations(model, spec):
    high_res = load_photograph(12, 192)
    low_res = Degradation.parse(spec).apply(high_res, 2, np.random.default_rng(0)).pixels
    assert compute_psnr_gain(high_res, low_res, model=model) > 0.2


@pytest.mark.parametrize("model", ONE_MODEL_PER_METHOD)
def test_tta_is_independent_of_tiling_and_rotation(model):
    pixels = load_photograph()[:9, :14]
    untiled = sparseup.upscale(pixels, model=model, tta=True)
    np.testing.assert_array_equal(sparseup.upscale(pixels, model=model, tta=True, tile=5), untiled)
    np.testing.assert_array_equal(
        sparseup.upscale(np.rot90(pixels), model=model, tta=True), np.rot90(untiled)
    )


@pytest.mark.parametrize("model", ["default", "conv"])
def test_solver_options_are_for_patch_models(model):
    with pytest.raises(OptionError, match="--lambda is for patch models"):
        sparseup.upscale(load_photograph(size=8), model=model, penalty=0.1)


@pytest.mark.parametrize("model", ["fast", "default", "best"])
def test_hard_black_lines_in_a_colour_image_get_no_fringe(model):
    image = Image.new("RGB", (440, 320), "white")
    ImageDraw.Draw(image).line((200, 10, 430, 300), "black", 5)
    ImageDraw.Draw(image).ellipse((10, 10, 60, 60), "red")
    result = sparseup.upscale(np.array(image.reduce(4)), 3, model=model)
    assert np.ptp(result[100:], axis=2).max() <= 1


@pytest.mark.parametrize("model", ["fast", "default", "best"])
def test_chroma_error_is_no_higher_than_with_lanczos(model):
    high_res = load_photograph(13, 240)
    low_res = resample.downscale(high_res, 2)
    results = sparseup.upscale(low_res, model=model), resample.resize(low_res, 240, 240, "lanczos")
    ours, lanczos = (np.diff(result - high_res.astype(float), axis=2).std() for result in results)
    assert ours < 1.02 * lanczos
