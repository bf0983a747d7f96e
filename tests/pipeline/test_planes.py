import numpy as np
import pytest
from PIL import Image

from sparseup import upscale
from sparseup.image.resample import downscale, resize
from sparseup.image.types import Layout
from sparseup.pipeline.planes import split_planes
from sparseup.settings import Settings
from tests.fake_model import FakeModel, make_scene
from tests.samples import load_photograph


def draw_square(colour, dtype=np.uint8):
    pixels = np.zeros((48, 48, len(colour) + 1), dtype)
    pixels[16:32, 16:32] = (*colour, 1 if dtype == np.float32 else np.iinfo(dtype).max)
    return pixels


@pytest.mark.parametrize("model", [FakeModel(), "default"], ids=["fake", "default"])
@pytest.mark.parametrize("scale", [2, 1.5])
@pytest.mark.parametrize(
    ("colour", "dtype"),
    [((255, 255, 255), np.uint8), ((250, 10, 60), np.uint8), ((40000,), np.uint16), ((0.75,), np.float32)],
)
def test_shape_on_transparent_black_has_no_fringe(model, scale, colour, dtype):
    pixels = draw_square(colour, dtype)
    result = upscale(pixels, scale, model=model, content="art")
    alpha = result[..., -1]
    assert (result[alpha > 0][:, :-1] == colour).all()
    assert len(np.unique(alpha)) > 2
    inside = slice(int(19 * scale), int(29 * scale))
    np.testing.assert_allclose(alpha[inside, inside], pixels[..., -1].max(), rtol=1e-6)
    assert not alpha[: int(13 * scale)].any()


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_hidden_colours_never_affect_the_result(dtype):
    first, second = make_scene(40, 90, 4, dtype), make_scene(40, 90, 4, dtype, seed=1)
    first[:, 20:, 3] = second[:, 20:, 3] = 0
    second[:, :20] = first[:, :20]
    np.testing.assert_array_equal(upscale(first, model=FakeModel()), upscale(second, model=FakeModel()))


def test_faint_pixels_barely_tint_their_neighbours():
    pixels = draw_square((255, 255, 255))
    pixels[15, 16:32] = (0, 0, 0, 1)
    result = upscale(pixels, model=FakeModel(), content="art")
    assert result[result[..., 3] > 16][:, :3].min() >= 250


def test_evenly_faint_image_is_not_blurred():
    colours = make_scene()
    faint = np.dstack([colours, np.full(colours.shape[:2], 3, np.uint8)])
    np.testing.assert_array_equal(
        upscale(faint, model=FakeModel())[..., :3], upscale(colours, model=FakeModel())
    )


def test_separate_alpha_keeps_hidden_colours():
    pixels = np.tile(np.uint8([128, 128, 255, 0]), (4, 4, 1))
    assert (upscale(pixels, model=FakeModel(), alpha="separate") == (128, 128, 255, 0)).all()


def test_bands_are_independent():
    pixels = make_scene(channels=6, dtype=np.float32) * np.float32([1, 1000, -1, 0.001, 5, 2])
    result = upscale(pixels, model=FakeModel())
    for band in range(6):
        np.testing.assert_array_equal(result[..., band], upscale(pixels[..., band], model=FakeModel()))


def test_values_stay_within_the_range_that_they_suggest():
    edge = np.repeat([[0, 1]], 8, axis=1).repeat(8, axis=0)
    twelve, normalised, signed = (
        upscale(p, model=FakeModel()) for p in (np.uint16(edge * 4095), edge * 1.0, edge * 3 - 1.0)
    )
    assert (twelve.min(), twelve.max()) == (0, 4095)
    assert (normalised.min(), normalised.max()) == (0, 1)
    assert signed.min() < -1 and signed.max() > 2


@pytest.mark.parametrize("nodata", [np.nan, np.inf, -3.4e38])
def test_nodata_pixels_neither_spread_nor_ring(nodata):
    pixels = np.full((16, 16), 7, np.float32)
    pixels[4:7, 5:9] = nodata
    np.testing.assert_array_equal(upscale(pixels, model=FakeModel()), pixels.repeat(2, 0).repeat(2, 1))
    assert np.isnan(upscale(np.full((3, 3), np.nan), model=FakeModel())).all()


def test_high_bit_depth_images_gain_as_much_whatever_their_range(data):
    original = np.asarray(Image.open(data / "images/test/set5/butterfly.webp").convert("L"))[..., None]
    low_res = downscale(original, 2)

    def measure_error(result):
        return 10 * np.log10(np.mean((result - original.astype(float))[8:-8, 8:-8] ** 2))

    eight_bits = measure_error(upscale(low_res))
    assert eight_bits < measure_error(resize(low_res, *original.shape[:2], "lanczos")) - 1
    for factor, offset, dtype in (
        (16, 0, np.uint16),
        (4, 30000, np.uint16),
        (1e-6, 0, np.float32),
        (9, -700, float),
    ):
        high_depth = (low_res * float(factor) + offset).astype(dtype)
        high_depth[0, 0] = 60000 if dtype == np.uint16 else high_depth[0, 0]  # A hot pixel.
        assert measure_error((upscale(high_depth).astype(float) - offset) / factor) < eight_bits + 0.15


def make_dim_image(index=0):
    return load_photograph(index, 48)[..., 1:2].astype(np.uint16) * 2 + 300


@pytest.mark.parametrize("scale", [2, 3, 4])
@pytest.mark.parametrize("flat", [False, True])
def test_hot_pixel_disturbs_no_more_than_sixteen_pixels_per_axis(scale, flat):
    clean = np.full_like(make_dim_image(), 300) if flat else make_dim_image()
    clean[19:22, 19:22] = clean[20, 20]
    hot = clean.copy()
    hot[20, 20] = 65535
    result = upscale(hot, scale, content="photo")
    rows, columns, _ = np.nonzero(result != upscale(clean, scale, content="photo"))
    assert np.ptp(rows) < 16 and np.ptp(columns) < 16
    assert result.max() > 40_000 and result.min() > 250
    np.testing.assert_array_equal(upscale(hot, scale, content="photo", tile=7), result)


@pytest.mark.parametrize("scale", [2, 4])
@pytest.mark.parametrize("spread", [1.0, 2.5])
@pytest.mark.parametrize("sign", [1, -1])
def test_small_bright_object_scores_no_lower_than_with_lanczos(scale, spread, sign):
    y, x = np.mgrid[:240, :240, :1][:2]
    star = np.exp(-((y - 100.3) ** 2 + (x - 90.6) ** 2) / (2 * spread**2))
    original = np.float32(load_photograph(size=240)[..., 1:2] + sign * 30_000 * star)
    low_res = downscale(original, scale)
    ours, lanczos = (
        np.mean((result - original) ** 2)
        for result in (upscale(low_res, scale), resize(low_res, 240, 240, "lanczos"))
    )
    assert ours <= lanczos


def test_model_never_sees_values_far_outside_its_range():
    pixels = make_dim_image()
    pixels[5:8, 5:9], pixels[30, 30] = 60_000, 9000
    (plane,) = split_planes(pixels, Layout.from_channel_count(1, np.uint16), Settings())
    model_input = plane.source.read_window(range(-2, 50), range(-2, 50))
    assert (model_input.min(), model_input.max()) == pytest.approx((0, 1), abs=0.02)


@pytest.mark.parametrize("value", [65535, 1300, 0])
def test_hot_or_dead_pixel_changes_neither_the_range_nor_the_diagnosis(value):
    clean = load_photograph(1, 96)[..., 1:2].astype(np.uint16) * 2 + 300
    hot = clean.copy()
    hot[30, 41] = value
    change = np.abs(upscale(hot).astype(int) - upscale(clean))
    rows, columns, _ = np.nonzero(change > np.ptp(clean) / 255)
    assert np.ptp(rows) < 16 and np.ptp(columns) < 16
    assert not change[120:].any()
