"""The default model, with no options, on inputs that mislead a blind estimate. These depend on the weights."""

import io
from itertools import pairwise

import numpy as np
import pytest
import skimage.data
from PIL import Image
from scipy.ndimage import binary_erosion, maximum_filter

import sparseup
from tests.restoration import inputs
from tests.restoration.inputs import (
    Pair,
    compute_psnr,
    load_original,
    measure_gain,
    measure_texture,
    resize,
    upscale_png,
)


def mark_unmet(reason):
    """Mark a requirement that the shipped weights miss. The test fails once they meet it."""
    return pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True)


@pytest.fixture
def random():
    return np.random.default_rng(0)


def add_overlay(name, pair, random):
    if name == "subtitle":
        return inputs.add_subtitle(pair, random)
    return inputs.add_border(pair, *{"border": (8, 8, 255), "bars": (16, 0, 0)}[name])


def measure_gain_without_overlay(pair, overlaid):
    """The gain of `pair` on the part of its ground truth that `overlaid` scores."""
    is_cropped = overlaid.high_res.shape[1] < pair.high_res.shape[1]
    return measure_gain(
        Pair(pair.low_res, overlaid.high_res, np.s_[4:-4, 4:-4] if is_cropped else overlaid.region)
    )


@pytest.mark.parametrize(
    "overlay", [pytest.param("subtitle", marks=mark_unmet("the subtitle costs 1 dB")), "border", "bars"]
)
def test_overlay_does_not_hide_blur(overlay, random):
    pair = inputs.make_pair(load_original(), 0.7)
    overlaid = add_overlay(overlay, pair, random)
    assert measure_gain(overlaid) >= measure_gain_without_overlay(pair, overlaid) - 0.7


def test_bars_do_not_hide_noise(random):
    pair = inputs.make_pair(load_original())
    pair = pair._replace(low_res=inputs.add_noise(pair.low_res, random, 8))
    overlaid = add_overlay("bars", pair, random)
    assert measure_gain(overlaid) >= measure_gain_without_overlay(pair, overlaid) - 0.7


def test_subtitled_video_frame_is_not_below_lanczos(random):
    pytest.importorskip("av")
    pair = inputs.add_subtitle(inputs.make_pair(load_original(), 0.7), random)
    assert measure_gain(pair._replace(low_res=inputs.compress_h264(pair.low_res, 23))) > 0


def test_overlay_on_a_soft_image_has_no_halo(random):
    pair, caption = inputs.make_pair(load_original(), 0.7), inputs.render_text(random, (300, 40), 24, 190, 70)
    pair.low_res[-20:] = resize(caption, 0.5)
    assert measure_gain(Pair(pair.low_res, caption[4:].repeat(3, 2), np.s_[-36:, :])) >= -0.3


@pytest.mark.parametrize("seed", range(3))
def test_sharp_subject_in_a_soft_scene_is_not_deblurred(seed):
    """Only the subject's surroundings are upscaled, with the diagnosis of the whole six-megapixel image."""
    background = resize(load_original("chelsea", 1), 6.6)
    subject = inputs.make_pair(load_original("coffee", 1)[:, 100:500].copy())
    scene = inputs.paste_subject(subject, background, np.random.default_rng(seed))
    top, left = (max(0, span.start // 2 - 32) for span in scene.region)
    rows, columns = (
        slice(span.start - 2 * start, span.stop - 2 * start)
        for span, start in zip(scene.region, (top, left), strict=True)
    )
    crop = Pair(scene.low_res[top : top + 264, left : left + 264], scene.high_res, (rows, columns))
    assert measure_gain(crop, diagnosis=sparseup.diagnose(scene.low_res)) >= -0.3


def assert_close_to_lanczos(pair):
    psnr, lanczos_psnr = inputs.score_pair(pair)
    assert psnr >= lanczos_psnr - 1 or psnr > 42


@pytest.mark.parametrize(
    "make_pair", [inputs.make_sand, inputs.make_stars, inputs.make_spots, inputs.make_faint_text]
)
@pytest.mark.parametrize("seed", range(2))
def test_clean_content_that_resembles_a_degradation_is_kept(make_pair, seed):
    assert_close_to_lanczos(make_pair(np.random.default_rng(seed)))


@pytest.mark.parametrize("name", ["cell", "immunohistochemistry", "microaneurysms", "retina"])
def test_medical_and_microscope_images_are_not_below_lanczos(name):
    assert_close_to_lanczos(
        inputs.make_pair(inputs.crop_to_multiple(getattr(skimage.data, name)()[:700, :700]))
    )


@pytest.mark.parametrize("name", ["gravel", "grass"])
def test_small_crops_of_stone_and_foliage_keep_their_texture(name, random):
    pixels = np.atleast_3d(getattr(skimage.data, name)())
    for top, left in random.integers(len(pixels) - 64, size=(8, 2)):
        crop = pixels[top : top + 64, left : left + 64]
        assert measure_texture(upscale_png(crop)) >= 0.9 * measure_texture(resize(crop, 2, "lanczos"))


def measure_flat_region_texture(result, clean):
    """Return the standard deviation of the fine structure of `result`, where `clean` has none."""
    is_flat = binary_erosion(np.abs(clean - inputs.blur(clean, 3)).max(2) < 2, iterations=4)
    return (result - inputs.blur(result, 3))[is_flat].std()


def test_denoise_0_keeps_the_texture_of_paper_without_amplifying_it():
    low_res = inputs.make_paper(np.random.default_rng(0)).low_res
    clean = inputs.draw_shapes(np.random.default_rng(0), 256, (236, 232, 220))
    results = upscale_png(low_res, denoise=0), resize(low_res, 2, "lanczos")
    texture, lanczos_texture = (measure_flat_region_texture(result, clean) for result in results)
    assert 0.7 <= texture / lanczos_texture <= 1.4


@pytest.mark.parametrize("options", [{}, {"denoise": 100}], ids=["default", "denoise-100"])
@pytest.mark.parametrize("name", ["coffee", "astronaut"])
def test_coarse_colour_grain_is_not_amplified(name, options, random):
    pair = inputs.make_grainy_scan(load_original(name), random)
    results = upscale_png(pair.low_res, **options), resize(pair.low_res, 2, "lanczos")
    grain, lanczos_grain = (measure_flat_region_texture(result, pair.high_res) for result in results)
    assert grain <= 1.05 * lanczos_grain


def test_halftone_is_kept_or_descreened(random):
    pair = inputs.make_halftone(load_original(), random)
    assert measure_gain(pair) >= 0 or measure_gain(pair._replace(high_res=load_original())) >= 3


@pytest.mark.parametrize(
    "degradation",
    ["sharpened", pytest.param("aliased", marks=mark_unmet("the contrast is 3% below Lanczos's"))],
)
def test_local_contrast_is_not_below_lanczos(degradation):
    low_res = resize(load_original(), 0.5, "nearest" if degradation == "aliased" else "cubic")
    if degradation == "sharpened":
        low_res = inputs.to_uint8(2.0 * low_res - inputs.blur(low_res, 1))
    assert measure_texture(upscale_png(low_res)) >= 0.98 * measure_texture(resize(low_res, 2, "lanczos"))


@mark_unmet("the blur of a compressed drawing is underestimated")
@pytest.mark.parametrize("codec", ["h264", "jpeg"])
@pytest.mark.parametrize("seed", range(2))
def test_cartoon_needs_no_options(codec, seed):
    random = np.random.default_rng(seed)
    pair = inputs.make_pair(inputs.draw_shapes(random, 320, (150, 190, 230), "black"), 0.7)
    if codec == "h264":
        pytest.importorskip("av")
        pair = pair._replace(low_res=inputs.compress_h264(pair.low_res, 27))
    else:
        Image.fromarray(pair.low_res).save(file := io.BytesIO(), "JPEG", quality=75)
        pair = pair._replace(low_res=np.array(Image.open(file)))
    assert measure_gain(pair) >= measure_gain(pair, content="art", deblur=0.7, denoise=30) - 0.3


@pytest.mark.parametrize(
    "kernel", [pytest.param("cubic", marks=mark_unmet("it is 1.3 dB below its source")), "nearest"]
)
def test_image_that_was_upscaled_before_scores_like_its_source(kernel):
    original = load_original()
    quarter = resize(original, 0.25)
    from_source = compute_psnr(upscale_png(quarter, scale=4), original)
    assert compute_psnr(upscale_png(resize(quarter, 2, kernel)), original) >= from_source - 1


def test_text_without_antialiasing_keeps_its_ink(random):
    text = inputs.render_text(random, (128, 80), 11, 0, 200, antialiased=False).repeat(3, 2)
    result = upscale_png(text, scale=4)
    assert (200.0 - result).mean() == pytest.approx((200.0 - text).mean(), rel=0.05)
    is_far_from_ink = maximum_filter(text < 100, (3, 3, 1)).repeat(4, 0).repeat(4, 1) == 0
    assert result[is_far_from_ink].min() >= 170


@mark_unmet("the estimate changes between crops")
def test_numbered_frames_of_a_pan_do_not_flicker():
    coins = np.atleast_3d(skimage.data.coins())
    results = [upscale_png(coins[40:200, left : left + 200]).astype(int) for left in range(0, 60, 5)]
    for previous, current in pairwise(results):
        assert np.abs(previous[:, 60:-50] - current[:, 50:-60]).max() <= 8


@mark_unmet("the estimate changes with the subtitle")
def test_numbered_frames_do_not_flicker_when_a_subtitle_appears(random):
    pair = inputs.make_pair(load_original(factor=1), 0.7)
    without, with_subtitle = (
        upscale_png(each.low_res)[:240] for each in (pair, inputs.add_subtitle(pair, random))
    )
    assert np.abs(without.astype(int) - with_subtitle).max() <= 8


@pytest.mark.parametrize(
    "seed", [*range(7), pytest.param(7, marks=mark_unmet("the structure rule misses it"))]
)
def test_smooth_sand_is_not_deblurred(seed):
    assert sparseup.diagnose(inputs.make_sand(np.random.default_rng(seed)).low_res).blur == 0
