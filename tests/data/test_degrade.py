import numpy as np
import pytest

from sparseup import OptionError
from sparseup.data.degradation_ops import LENSES
from sparseup.data.degrade import Degradation, choose_degradation
from sparseup.data.synthetic_content import GENERATORS
from sparseup.data.synthetic_overlays import OVERLAYS
from sparseup.data.video_codecs import ENCODERS
from sparseup.image import resample
from sparseup.restoration.diagnosis import Diagnosis
from sparseup.training.unrolled import mixtures
from tests.samples import load_photograph


def degrade_image(spec, pixels, seed=0):
    return Degradation.parse(spec).apply(pixels, 2, np.random.default_rng(seed))


def test_a_spec_takes_lists_ranges_and_spaces():
    expected = Degradation(
        {"blur": (0.5, 1.5, 1), "noise": (2, 2, 0.4), "jpeg": (60, 90, 1)}, {"kernel": ("box", "lanczos")}
    )
    assert Degradation.parse("kernel=box+lanczos, blur=.5..1.5,noise = 2@40%,jpeg=60..90") == expected


@pytest.mark.parametrize(
    "spec",
    [
        "",
        "blur",
        "blur=2..1",
        "blur=nan",
        "blur=1..2..3",
        "jpeg=0",
        "kernel=x",
        "sharp=1",
        "jpeg=9,webp=9",
        "noise=2@0.5",
        "noise=2@101%",
        "noise=2@",
        "lens=fish",
        "jpeg=9,video=20",
        "content=x",
    ],
)
def test_an_invalid_spec_is_refused(spec):
    with pytest.raises(OptionError, match="--degrade"):
        Degradation.parse(spec)


def test_blur_is_a_gaussian_on_the_original():
    from scipy.ndimage import gaussian_filter

    pixels = load_photograph()
    blurred = gaussian_filter(np.float32(pixels), (1.5, 1.5, 0), mode="nearest")
    assert (
        np.abs(degrade_image("blur=1.5", pixels)[0] - resample.downscale(blurred, 2))[2:-2, 2:-2].max() < 0.6
    )


@pytest.mark.parametrize(("grey", "white"), [(np.uint8(128), 255), (np.float32(0.5), 1)])
def test_noise_is_in_255ths_of_the_range(grey, white):
    low_res, compression, *_ = degrade_image("noise=5", np.full((200, 200, 1), grey))
    assert (low_res.dtype, compression) == (grey.dtype, 0)
    assert low_res.std() * 255 / white == pytest.approx(5, rel=0.05)


def test_compression_reports_the_strength_that_upscale_would_read():
    assert degrade_image("jpeg=70", load_photograph())[1] == 30
    assert degrade_image("webp=75", load_photograph()[..., :1].copy())[0].shape == (48, 48, 1)


def test_a_mixture_follows_its_weights():
    mixture, rng = [Degradation.parse(spec) for spec in ("share=3", "blur=1")], np.random.default_rng(0)
    assert np.mean([choose_degradation(mixture, rng) is mixture[0] for _ in range(2000)]) == pytest.approx(
        0.75, abs=0.03
    )


@pytest.mark.parametrize("spec", ["kernel=cubic", "jpeg=95", "soft=1,resize=1.5,sharpen=1"])
def test_highlights_of_a_high_bit_depth_image_survive(spec):
    low_res, *_ = Degradation.parse(spec).apply(
        np.full((32, 32, 1), 2.5, np.float32), 2, np.random.default_rng(0)
    )
    np.testing.assert_allclose(low_res, 2.5, atol=0.02)


@pytest.mark.parametrize("lens", LENSES)
def test_each_lens_keeps_the_mean_and_softens_about_as_the_gaussian(lens):
    pixels = load_photograph()
    sharp, gaussian, actual = (
        degrade_image(spec, pixels).pixels.astype(float)
        for spec in ("kernel=cubic", "soft=0.7", f"soft=0.7,lens={lens}")
    )
    assert actual.mean() == pytest.approx(sharp.mean(), abs=0.3)
    assert np.std(actual - sharp) == pytest.approx(np.std(gaussian - sharp), rel=0.25)


@pytest.mark.parametrize(("grain", "colour"), [(0, 0), (0.8, 0.5), (0.5, 1)])
def test_grain_and_colour_keep_the_noise_variance(grain, colour):
    low_res = degrade_image(
        f"noise=9,grain={grain},colour={colour}", np.full((300, 300, 3), 128, np.uint8)
    ).pixels
    assert low_res.std() == pytest.approx(9, rel=0.05)
    assert np.corrcoef(low_res[..., 0].ravel(), low_res[..., 1].ravel())[0, 1] == pytest.approx(
        1 - colour, abs=0.05
    )
    assert (np.corrcoef(low_res[1:].ravel(), low_res[:-1].ravel())[0, 1] > 0.15) == (grain > 0)


@pytest.mark.parametrize("level", [0.1, 0.4])
def test_poisson_noise_has_the_variance_of_counted_photons(level):
    low_res = degrade_image("poisson=200", np.full((300, 300, 1), level, np.float32)).pixels * 200
    assert (low_res.mean(), low_res.var()) == pytest.approx((200 * level, 200 * level), rel=0.04)


@pytest.mark.parametrize(
    ("spec", "header_compression"), [("jpeg=50", 50), ("jpeg=50,hidden=1", 0), ("jpeg=50,resave=92", 8)]
)
def test_compression_may_be_hidden_from_the_header(spec, header_compression):
    assert degrade_image(spec, load_photograph())[1:3] == (header_compression, Diagnosis(compression=50))


def test_a_probability_is_how_often_a_key_is_used():
    labels = [
        degrade_image("sharpen=1@30%", load_photograph(size=8), seed).true_diagnosis for seed in range(1000)
    ]
    assert np.mean([label.sharpening for label in labels]) == pytest.approx(0.3, abs=0.07)


def compute_rms(first, second):
    return np.sqrt(np.square(first - second.astype(float)).mean())


@pytest.mark.parametrize("content", GENERATORS)
def test_synthetic_content_replaces_the_ground_truth_and_is_labelled_clean(content):
    pixels = load_photograph()
    results = [degrade_image(f"content={content}", pixels, seed) for seed in range(4)]
    assert max(compute_rms(result.high_res, pixels) for result in results) > 3
    for result in results:
        np.testing.assert_array_equal(result.pixels, resample.downscale(result.high_res, 2))
        assert result.true_diagnosis == Diagnosis(drawn=0.8 * (content == "cel"))


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_an_overlay_is_sharp_aligned_and_not_in_the_label(overlay):
    results = [
        degrade_image(f"soft=1,{overlay}=1", np.full((128, 128, 3), 90, np.uint8), seed) for seed in range(4)
    ]
    assert max(np.ptp(result.pixels) for result in results) > 50
    for result in results:
        assert np.abs(result.pixels - resample.downscale(np.float32(result.high_res), 2, "box")).max() < 2
        assert result.true_diagnosis == Diagnosis(blur=1)


def test_a_sharp_subject_replaces_a_part_of_the_blurred_image():
    pixels = load_photograph()
    soft, mixed = (degrade_image(spec, pixels, 1) for spec in ("soft=1", "soft=1,subject=1"))
    is_changed, sharp = (soft.pixels != mixed.pixels).any(2), resample.downscale(pixels, 2)
    assert 0.05 < is_changed.mean() < 0.95
    assert (
        compute_rms(mixed.pixels[is_changed], sharp[is_changed])
        < compute_rms(soft.pixels[is_changed], sharp[is_changed]) / 3
    )


def test_kept_noise_is_in_the_ground_truth_and_not_in_the_label():
    result = degrade_image("noise=8,grain=1,keep-noise=1", np.full((128, 128, 3), 128, np.uint8))
    assert result.high_res.std() == pytest.approx(8, rel=0.15)
    assert compute_rms(result.pixels, resample.downscale(result.high_res, 2)) < 1
    assert result.true_diagnosis == Diagnosis()


def test_sharpening_is_in_the_ground_truth_only_on_request():
    pixels, degradation = load_photograph(), Degradation.parse("sharpen=1.5")
    undone, kept = (degradation.apply(pixels, 2, np.random.default_rng(0), flag) for flag in (False, True))
    np.testing.assert_array_equal(undone.high_res, pixels)
    errors = [compute_rms(each.pixels, resample.downscale(each.high_res, 2)) for each in (kept, undone)]
    assert errors[0] < errors[1] / 2


@pytest.mark.parametrize("codec", ENCODERS)
@pytest.mark.parametrize("grey", [0, 1])
def test_video_error_and_label_rise_with_the_quantiser(codec, grey):
    pytest.importorskip("av")
    fine, coarse = (
        degrade_image(f"video={qp},codec={codec},grey={grey}", load_photograph()) for qp in (14, 38)
    )
    errors = [compute_rms(each.pixels, resample.downscale(each.high_res, 2)) for each in (fine, coarse)]
    assert fine.pixels.shape == (48, 48, 1 if grey else 3)
    assert errors[0] < min(5, errors[1] / 1.5)
    assert fine.true_diagnosis.compression < 10 < 60 < coarse.true_diagnosis.compression


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_every_default_spec_keeps_the_dtype_and_the_scale(dtype):
    pixels = load_photograph(size=48)[..., : 3 if dtype == np.uint8 else 1]
    pixels = pixels if dtype == np.uint8 else pixels / np.float32(255)
    for seed, spec in enumerate(mixtures.REAL + mixtures.HEAVY):
        result = degrade_image(spec, pixels, seed)
        assert result.pixels.dtype == result.high_res.dtype == dtype, spec
        assert np.multiply(result.pixels.shape, (2, 2, 1)).tolist() == list(result.high_res.shape), spec
