import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter, uniform_filter

from sparseup.image.luma import LUMA_WEIGHTS
from sparseup.image.value_range import ValueRange
from sparseup.kernels.chroma_denoise import OFFSETS, RADIUS
from sparseup.pipeline.stages import NO_WRAP, ArrayStage, ChromaDenoiseStage
from tests.samples import load_photograph


def denoise_chroma_slowly(pixels, threshold):
    padded = np.pad(pixels.astype(float), ((RADIUS,), (RADIUS,), (0,)), "edge")
    luma = padded @ LUMA_WEIGHTS
    means = uniform_filter(np.dstack([luma / 2, padded[..., 0] - luma, padded[..., 2] - luma]), (3, 3, 1))
    out = pixels.astype(float)
    for y, x in np.ndindex(pixels.shape[:2]):
        centre = means[y + RADIUS, x + RADIUS]
        others = np.array([means[y + RADIUS + j, x + RADIUS + i] for j in OFFSETS for i in OFFSETS]) - centre
        weights = (1 - np.square(others / threshold).sum(1)).clip(0)
        max_shift = 2 * np.abs(centre[1:]).max()
        red, blue = np.average(others[:, 1:], 0, weights).clip(-max_shift, max_shift)
        out[y, x] += red, -(red * LUMA_WEIGHTS[0] + blue * LUMA_WEIGHTS[2]) / LUMA_WEIGHTS[1], blue
    return out


def run_stage(pixels, levels, rows=None, columns=None):
    stage = ChromaDenoiseStage(ArrayStage(pixels, NO_WRAP, ValueRange()), levels)
    return stage.read_window(rows or range(stage.height), columns or range(stage.width))


@given(st.integers(1, 20), st.integers(1, 35), st.sampled_from([2, 9, 60]), st.booleans())
def test_chroma_denoising_matches_its_definition_in_any_window(height, width, levels, is_float):
    pixels = load_photograph(height)[:height, :width].copy()
    expected = denoise_chroma_slowly(pixels, levels)
    if is_float:
        pixels = np.float32(pixels / 255)
        np.testing.assert_allclose(run_stage(pixels, levels) * 255, expected, atol=0.01)
    else:
        np.testing.assert_allclose(run_stage(pixels, levels), expected.clip(0, 255), atol=0.51)
    part = run_stage(pixels, levels, range(height // 2, height), range(width // 3, width))
    np.testing.assert_array_equal(part, run_stage(pixels, levels)[height // 2 :, width // 3 :])


def test_chroma_noise_is_removed_and_colour_edges_and_grey_are_preserved():
    clean = np.full((60, 90, 3), (60, 90, 160), np.float32)
    clean[:, 30:60], clean[:, 60:] = (170, 60, 70), (128, 124, 122)
    noise = gaussian_filter(np.random.default_rng(0).normal(0, 14, clean.shape), (1.5, 1.5, 0))
    pixels = np.uint8(np.rint(clean + noise - (noise @ LUMA_WEIGHTS)[..., None]))
    assert np.std(run_stage(pixels, 10) - clean) < 0.6 * np.std(pixels - clean)
    pixels[20:40, 70:] = 125
    assert (run_stage(pixels, 10)[21:39, 71:] == 125).all()
