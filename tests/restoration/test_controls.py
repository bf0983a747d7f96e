"""`--keep-grain`, `--like`, `diagnosis=`, and the rule for images that consist of their noise."""

import os
from dataclasses import replace

import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparseup import Diagnosis, InputError, OptionError, diagnose, upscale, upscale_file, upscale_files
from tests.restoration import inputs
from tests.restoration.fake_estimator import DEGRADED, FakeRestoringModel
from tests.restoration.inputs import load_original, resize

PAIR = inputs.make_pair(load_original(), 0.6)
NOISY = inputs.add_noise(PAIR.low_res, np.random.default_rng(0), 8)


@pytest.mark.parametrize("percentage", [50, 100])
def test_keep_grain_adds_back_that_fraction_of_the_noise(percentage):
    noise = resize(np.float32(NOISY) - PAIR.low_res, 2, "lanczos")
    diagnosis = Diagnosis(noise=8, colour_noise=1)

    def measure_remaining_fraction(**options):
        error = upscale(NOISY, diagnosis=diagnosis, **options) - PAIR.high_res.astype(float)
        return (error * noise).sum() / (noise * noise).sum()

    remaining = measure_remaining_fraction()
    expected = remaining + (1 - remaining) * percentage / 100
    assert remaining < 0.4 and measure_remaining_fraction(keep_grain=percentage) == pytest.approx(
        expected, abs=0.1
    )


@given(
    st.sampled_from([np.uint8, np.uint16]),
    st.sampled_from([1.5, 2, 3, 6]),
    st.sampled_from(["extend", "wrap"]),
    st.integers(7, 15),
)
def test_grain_does_not_depend_on_tiling(dtype, scale, edge, tile):
    options = {"model": FakeRestoringModel(), "keep_grain": 70, "edge": edge, "diagnosis": DEGRADED}
    pixels = NOISY[40:58, 50:72].astype(dtype)
    np.testing.assert_array_equal(
        upscale(pixels, scale, tile=tile, **options), upscale(pixels, scale, **options)
    )


def test_given_diagnosis_reproduces_the_automatic_result():
    np.testing.assert_array_equal(upscale(NOISY, diagnosis=diagnose(NOISY)), upscale(NOISY))
    assert diagnose(NOISY, diagnosis=DEGRADED, deblur=0.3) == replace(DEGRADED, blur=0.3)


def test_like_gives_numbered_frames_one_diagnosis_and_identical_static_pixels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("frames")
    subtitled = inputs.add_subtitle(PAIR, np.random.default_rng(0)).low_res
    for name, pixels in {"frames/1.png": PAIR.low_res, "frames/2.png": subtitled, "noisy.png": NOISY}.items():
        imagecodecs.imwrite(name, pixels)
    results = upscale_files("frames", "out", like="frames/1.png")
    assert {result.diagnosis for result in results} == {diagnose(PAIR.low_res)}
    np.testing.assert_array_equal(*(imagecodecs.imread(f"out/{number}.png")[:100] for number in (1, 2)))
    assert {result.status for result in upscale_files("frames", "out", like="frames/1.png")} == {"skipped"}
    assert {result.status for result in upscale_files("frames", "out", like="noisy.png")} == {"failed"}
    assert upscale_file("frames/1.png", "a.png", like="noisy.png").diagnosis == diagnose(NOISY)
    assert diagnose(subtitled, like="noisy.png") == diagnose(NOISY)


def test_like_is_refused_if_it_cannot_be_applied(tmp_path):
    with pytest.raises(InputError, match=r"missing\.png"):
        upscale(NOISY, like=tmp_path / "missing.png")
    with pytest.raises(OptionError, match="--like needs a model"):
        upscale(NOISY, like="a.png", model="lanczos")


@pytest.mark.parametrize("shape", [(96, 128, 3), (700, 900, 1)])
@pytest.mark.parametrize("grain", [0, 0.8])
def test_noise_is_removed_only_beside_structure_or_on_request(shape, grain):
    estimate = Diagnosis(blur=0.5, noise=10, grain=grain)
    model, random = FakeRestoringModel(estimate), np.random.default_rng(0)
    texture = inputs.add_noise(
        np.broadcast_to(np.linspace(90, 150, shape[1])[:, None], shape), random, 10, grain
    )
    assert diagnose(texture, model=model) == Diagnosis()
    assert diagnose(texture, model=model, denoise=40) == estimate
    texture[20 : shape[0] // 2, 30 : shape[1] // 2] += 80
    assert diagnose(texture, model=model) == estimate
