"""Guarantees of the shipped restoring models with default options."""

import io

import numpy as np
import pytest
import skimage.data
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter, maximum_filter

import sparseup
from sparseup.data.degrade import Degradation
from tests.methods.test_models import compute_psnr_gain
from tests.samples import load_photograph

each_model = pytest.mark.parametrize("model", ["fast", "default", "best"])


def make_degraded_pair(spec):
    high_res = skimage.data.astronaut()[:384, 64:448].copy()
    return high_res, Degradation.parse(spec).apply(high_res, 2, np.random.default_rng(0)).pixels


def render_text(ink, paper, size=(96, 64)):
    """Render text without antialiasing."""
    image = Image.new("RGB", size, (paper,) * 3)
    draw = ImageDraw.Draw(image)
    draw.fontmode = "1"
    draw.multiline_text((4, 4), "Hamburgefonts\nwith 123 grey\nletters", (ink,) * 3, font_size=13)
    return image


@pytest.mark.parametrize(
    ("spec", "field", "low", "high"),
    [
        ("soft=0.7", "blur", 0.55, 0.85),
        ("noise=8", "noise", 6, 10),
        ("noise=10,colour=0,grain=0.7", "noise", 6, 13),
        ("jpeg=50,hidden=1", "compression", 38, 62),
        ("jpeg=50,resave=92", "compression", 38, 65),
        ("kernel=nearest", "aliasing", 0.6, 1),
    ],
)
def test_degradation_is_estimated_from_the_pixels(spec, field, low, high):
    assert low <= getattr(sparseup.diagnose(make_degraded_pair(spec)[1]), field) <= high


@each_model
@pytest.mark.parametrize("spec", ["soft=0.7", "noise=8", "noise=10,colour=0,grain=0.7", "jpeg=50,hidden=1"])
def test_restoring_beats_plain_upscaling(model, spec):
    high_res, low_res = make_degraded_pair(spec)
    assert (
        compute_psnr_gain(high_res, low_res, model=model)
        > max(compute_psnr_gain(high_res, low_res, model=model, restore=False), 0) + 0.6
    )


def test_a_sharp_subject_before_a_soft_background_is_not_deblurred():
    _, sharp = make_degraded_pair("kernel=cubic")
    pixels = gaussian_filter(np.tile(sharp, (2, 2, 1)), (2.5, 2.5, 0))
    pixels[120:264, 120:264] = sharp[24:168, 24:168]
    assert sparseup.diagnose(pixels).blur == 0


@pytest.mark.parametrize("name", ["grass", "gravel"])
def test_clean_texture_is_not_taken_for_noise(name):
    assert sparseup.diagnose(np.array(Image.fromarray(getattr(skimage.data, name)()).reduce(2))).noise == 0


def test_text_is_an_illustration_and_a_photograph_is_not():
    assert sparseup.diagnose(render_text(0, 255)).drawn > 0.75
    assert sparseup.diagnose(make_degraded_pair("kernel=cubic")[1]).drawn == 0


@each_model
@pytest.mark.parametrize("format", ["PNG", "JPEG"])
def test_grey_text_on_a_page_with_colour_stays_grey(model, format):
    image, file = render_text(0, 255), io.BytesIO()
    ImageDraw.Draw(image).ellipse((70, 40, 90, 60), "red")
    image.save(file, format)
    grey = maximum_filter(np.ptp(np.array(Image.open(file)), axis=2), 3) <= 2
    result = np.array(sparseup.upscale(Image.open(file), 4, model=model, content="art"))
    assert grey.mean() > 0.5 and np.ptp(result, axis=2)[grey.repeat(4, 0).repeat(4, 1)].max() <= 4


@each_model
@pytest.mark.parametrize("pattern", ["step", "text"])
@pytest.mark.parametrize("in_a_photograph", [False, True])
def test_hard_edges_ring_no_more_than_with_lanczos(model, pattern, in_a_photograph):
    panel = np.array(render_text(80, 180))
    if pattern == "step":
        panel[:, :40], panel[:, 40:] = 80, 180
    pixels = load_photograph(12, 192) if in_a_photograph else panel
    pixels[:64, :96] = panel
    ours, lanczos = (
        np.abs(
            sparseup.upscale(pixels, 4, model=each, content="auto" if in_a_photograph else "art")[:240, :368]
            - 130.0
        ).max()
        for each in (model, "lanczos")
    )
    assert ours <= lanczos


@each_model
@pytest.mark.parametrize("scale", [2, 3, 4])
@pytest.mark.parametrize("content", ["photo", "art"])
@pytest.mark.parametrize(("dark", "light"), [(0, 255), (60, 180)])
def test_a_checkerboard_keeps_its_mean(model, scale, content, dark, light):
    pixels = np.where(np.indices((32, 32)).sum(0) % 2, light, dark).astype(np.uint8)
    assert sparseup.upscale(pixels, scale, model=model, content=content).mean() == pytest.approx(
        pixels.mean(), abs=3
    )


@pytest.mark.parametrize("spec", ["kernel=cubic", "soft=0.5,noise=4,jpeg=80", "noise=10"])
def test_a_restored_image_is_independent_of_tiling(spec):
    low_res = make_degraded_pair(spec)[1][:100, :120]
    np.testing.assert_array_equal(
        sparseup.upscale(low_res, tile=23, threads=3), sparseup.upscale(low_res, threads=1)
    )
