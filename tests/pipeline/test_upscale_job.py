import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from sparseup import upscale, upscale_file
from sparseup.pipeline import tiling
from sparseup.pipeline.model_pass import select_scale_passes
from tests.fake_model import FakeModel, compute_mean_difference, downscale_by_mean, make_scene

TYPES = [np.uint8, np.uint16, np.int16, np.uint32, np.float16, np.float32, np.float64]


@settings(max_examples=80)
@given(
    height=st.integers(1, 14),
    width=st.integers(1, 14),
    channels=st.integers(1, 5),
    dtype=st.sampled_from(TYPES),
    scale=st.sampled_from([1, 1.3, 1.5, 2, 2.7, 3, 4, 5, 6]),
    tile=st.integers(3, 9),
    threads=st.integers(1, 3),
    edge=st.sampled_from(["extend", "wrap"]),
    align=st.sampled_from([1, 3]),
)
def test_tiles_and_threads_change_nothing(height, width, channels, dtype, scale, tile, threads, edge, align):
    pixels = make_scene(height, width, channels, dtype)
    pixels[: height // 2, :, -1] = 0
    options = {"model": FakeModel(align=align), "edge": edge, "channel_axis": -1}
    untiled = upscale(pixels, scale, threads=1, **options)
    assert untiled.shape == (int(height * scale + 0.5001), int(width * scale + 0.5001), channels)
    assert untiled.dtype == dtype
    np.testing.assert_array_equal(upscale(pixels, scale, tile=tile, threads=threads, **options), untiled)


@pytest.mark.parametrize(
    ("channels", "dtype", "scale"), [(3, np.uint8, 2), (2, np.uint8, 1.5), (4, np.uint16, 3)]
)
def test_tiles_change_nothing_with_the_default_model(channels, dtype, scale):
    pixels = np.random.default_rng(0).integers(0, 256, (37, 50, channels)).astype(dtype)
    np.testing.assert_array_equal(
        upscale(pixels, scale, tile=19, threads=2), upscale(pixels, scale, threads=1)
    )


@pytest.mark.parametrize("model", [FakeModel(), "default"], ids=["fake", "default"])
class TestGeometry:
    @pytest.mark.parametrize("shape", [(1, 1), (1, 7), (7, 1), (20, 30)])
    @pytest.mark.parametrize("scale", [2, 1.5])
    def test_solid_colour_is_exact_at_any_size(self, model, shape, scale):
        for colour in (np.uint8([200, 31, 90]), np.uint16([4000, 31, 900]), np.float32([-2.5])):
            result = upscale(np.tile(colour, (*shape, 1)), scale, model=model)
            assert result.shape[:2] == tuple(int(side * scale + 0.5) for side in shape)
            assert (result == colour).all()

    @pytest.mark.parametrize("scale", [1, 1.5, 2, 3, 4, 5])
    def test_centred_blob_stays_centred(self, model, scale):
        y, x = np.mgrid[:24, :24] - 11.5
        result = upscale(np.uint8(20 + 200 * np.exp(-(x * x + y * y) / 18)), scale, model=model) - 20.0
        result[result < 8] = 0
        # Learned filters are only nearly symmetric. The fake model's bound is that of the geometry.
        tolerance = 0.05 * scale if model == "default" else 0.05
        for axis in (0, 1):
            centre = np.average(np.arange(len(result)) + 0.5, weights=result.sum(axis))
            assert abs(centre - len(result) / 2) < tolerance

    def test_ramp_has_no_checkerboard(self, model):
        ramp = np.add.outer(np.arange(32) * 2, np.arange(32) * 4).astype(np.uint8)
        exact = np.add.outer(np.arange(64) - 0.5, np.arange(64) * 2 - 1)
        error = (upscale(ramp, model=model) - exact)[8:-8, 8:-8]
        assert np.abs(error).max() <= 1.5

    @pytest.mark.parametrize(("channels", "dtype"), [(3, np.uint8), (4, np.uint8), (1, np.uint16)])
    def test_wrapping_commutes_with_rolling(self, model, channels, dtype):
        pixels = make_scene(12, 16, channels, dtype)
        pixels[:5, :6, 3:] = 0
        rolled = upscale(np.roll(pixels, (5, 7), (0, 1)), model=model, edge="wrap")
        np.testing.assert_array_equal(
            rolled, np.roll(upscale(pixels, model=model, edge="wrap"), (10, 14), (0, 1))
        )

    def test_equal_channels_stay_exactly_grey(self, model):
        grey = make_scene(channels=1)
        np.testing.assert_array_equal(
            upscale(grey.repeat(3, 2), model=model), upscale(grey, model=model).repeat(3, 2)
        )


@pytest.mark.parametrize(
    ("factor", "steps"),
    [(0.5, ()), (1, (2,)), (1.5, (2,)), (3, (3,)), (3.1, (4,)), (5, (2, 3)), (8, (2, 4)), (17, (2, 3, 3))],
)
def test_scale_passes_have_the_smallest_sufficient_product(factor, steps):
    assert select_scale_passes((2, 3, 4), factor) == steps


def test_model_is_applied_again_above_its_largest_scale():
    model, pixels = FakeModel([2]), make_scene(9, 7)
    twice = upscale(upscale(pixels, model=model), model=model)
    np.testing.assert_array_equal(upscale(pixels, 4, model=model, tile=4), twice)


def test_only_the_first_pass_over_the_colours_denoises():
    model = FakeModel([2, 3])
    upscale(make_scene(channels=4), 6, model=model, denoise=30)
    assert {
        (scale, channel_count) for scale, channel_count, _, denoise in model.prepare_calls if denoise
    } == {(2, 3)}


@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ({"width": 100}, (75, 100)),
        ({"height": 25}, (25, 33)),
        ({"width": 40, "height": 90}, (90, 40)),
        ({"fit": (100, 60)}, (60, 80)),
        ({"fit": (16, 16)}, (12, 16)),
        ({"width": 1}, (1, 1)),
        ({"width": 100_000, "height": 2}, (2, 100_000)),
    ],
)
def test_sizes_are_exact(options, shape):
    assert upscale(make_scene(24, 32), model=FakeModel(), **options).shape[:2] == shape


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_tta_is_the_mean_of_eight_rotated_and_flipped_results(dtype):
    pixels, model = make_scene(9, 12, dtype=dtype), FakeModel()
    pixels[:, 0], pixels[0] = pixels.max(), pixels.max()  # So that every orientation has the same range.
    pixels[:, 1], pixels[1] = pixels.min(), pixels.min()
    results = [
        np.rot90(upscale(np.rot90(pixels[::flip], rotations), model=model), -rotations)[::flip]
        for flip in (1, -1)
        for rotations in range(4)
    ]
    mean = np.mean(results, axis=0)
    result = upscale(pixels, model=model, tta=True, tile=5)
    np.testing.assert_allclose(result, np.rint(mean) if dtype == np.uint8 else mean, atol=1e-5)
    assert compute_mean_difference(downscale_by_mean(result), pixels) < 0.05 * pixels.max()


@pytest.mark.parametrize(("halo", "limit"), [(8, 640), (22, 1232), (66, 1280)])
@given(st.integers(1, 30000), st.integers(1, 30000), st.integers(1, 64), st.sampled_from([1.5, 2, 4]))
def test_tiles_cover_the_result_once(halo, limit, height, width, threads, scale):
    largest = (tiling.get_in_memory_tile_side(halo),) * 2
    for parts, side in zip(
        tiling.choose_grid(height, width, halo, threads, largest), (height, width), strict=True
    ):
        spans = tiling.split_axis(parts, side, round(side * scale))
        assert [span.start for span in spans] == [0] + [span.stop for span in spans[:-1]]
        assert spans[-1].stop == round(side * scale)
        assert 0 < min(map(len, spans)) <= max(map(len, spans)) <= limit * scale + 2


def test_small_images_are_split_only_if_that_is_faster():
    assert tiling.choose_grid(400, 500, 22, 1, (640, 640)) == (1, 1)
    assert np.prod(tiling.choose_grid(400, 500, 22, 4, (640, 640))) == 4
    assert tiling.choose_grid(16, 16, 22, 8, (640, 640)) == (1, 1)


@pytest.mark.parametrize("options", [{}, {"edge": "wrap"}, {"strip": True}, {"scale": 1.5, "tile": 9}])
@pytest.mark.parametrize("full_width", [32, 64])
def test_full_panorama_wraps_horizontally_only(full_width, options):
    pixels = make_scene(16, 32)
    xmp = f'<a GPano:FullPanoWidthPixels="{full_width}" GPano:CroppedAreaImageWidthPixels="32"/>'.encode()
    Image.fromarray(pixels).save(source := io.BytesIO(), "WEBP", lossless=True, xmp=xmp)
    upscale_file(io.BytesIO(source.getvalue()), output := io.BytesIO(), model=FakeModel(), **options)
    scale = options.get("scale", 2)
    if full_width == 32:
        expected = np.hsplit(upscale(np.tile(pixels, (1, 3, 1)), scale, model=FakeModel()), 3)[1]
    else:
        expected = upscale(pixels, scale, model=FakeModel(), edge=options.get("edge", "extend"))
    np.testing.assert_array_equal(Image.open(output), expected)
