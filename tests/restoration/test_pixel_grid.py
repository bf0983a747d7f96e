"""Images that were already upscaled by pixel replication."""

import io

import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparseup import upscale, upscale_file
from sparseup.restoration.pixel_grid import detect_pixel_grid
from tests.fake_model import compute_mean_difference
from tests.pipeline.test_nearest import draw_sprite
from tests.restoration.fake_estimator import FakeRestoringModel
from tests.restoration.inputs import load_original, render_text, resize

CELLS = load_original()[60:108, 100:160].copy()


def replicate(pixels, factor):
    return np.asarray(pixels).repeat(factor, 0).repeat(factor, 1)


@pytest.mark.parametrize("factor", [1.5, 2, 2.5, 3, 8])
def test_cells_are_recovered(factor):
    pixels = resize(CELLS, factor, "nearest")
    np.testing.assert_array_equal(detect_pixel_grid(pixels).extract_cells(pixels), CELLS)


@pytest.mark.parametrize(
    "pixels",
    [
        load_original(),
        resize(CELLS, 2),
        CELLS.repeat(2, 0),
        replicate(CELLS, 9),
        replicate(CELLS[:15], 4),
        replicate(CELLS // 64 * 64, 2),
        replicate(draw_sprite(), 3),
        replicate(render_text(np.random.default_rng(0), (90, 60), 12, 0, 255), 2),
        replicate(np.random.default_rng(0).integers(2, size=(29, 29, 1), dtype=np.uint8) * 255, 4),
    ],
    ids=[
        "photograph",
        "interpolated",
        "one-axis",
        "mosaic",
        "few-cells",
        "few-tones",
        "sprite",
        "text",
        "barcode",
    ],
)
def test_other_images_have_no_grid(pixels):
    assert detect_pixel_grid(pixels) is None


@given(st.integers(0, 3), st.integers(0, 3), st.integers(0, 3))
def test_result_is_that_of_the_cells_also_after_cropping(top, left, bottom):
    window, model = np.s_[top : 4 * 48 - bottom, left:], FakeRestoringModel()
    result = upscale(replicate(CELLS, 4)[window], 1, model=model, tile=20)
    np.testing.assert_array_equal(result, upscale(CELLS, 4, model=model)[window])


@pytest.mark.parametrize("options", [{"restore": False}, {"content": "pixels"}, {"model": "lanczos"}])
def test_grid_is_kept_without_restoration(options):
    pixels = replicate(CELLS, 4)
    assert (
        compute_mean_difference(upscale(pixels, 1, **{"model": FakeRestoringModel(), **options}), pixels) < 2
    )


def test_reduction_gets_a_notice():
    source = io.BytesIO(imagecodecs.png_encode(replicate(CELLS, 2)))
    (notice,) = upscale_file(source, io.BytesIO(), model=FakeRestoringModel()).notices
    assert "original 60x48 pixels" in notice


def test_frame_without_the_grid_keeps_all_its_pixels():
    frames, model = np.stack([replicate(CELLS, 2), load_original()[:96, :120]]), FakeRestoringModel()
    np.testing.assert_array_equal(
        upscale(frames, model=model), [upscale(frame, model=model) for frame in frames]
    )
