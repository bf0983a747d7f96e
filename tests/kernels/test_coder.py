from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparseup.kernels.channels import copy_scaled
from sparseup.kernels.coder.config import FLOOR, MIN_CODE, PRECISION
from sparseup.kernels.coder.tile_coder import Coder
from sparseup.methods.network import compute_code_scales
from tests import reference
from tests.samples import load_photograph, make_random_network, paint_flat_regions

sides, seeds = st.integers(1, 45), st.integers(0, 999)


def run_coder(coder, tile, edge_padding=None):
    """Write into a view of a wider array, and check that its border is untouched."""
    height, width = ((side - 2 * coder.halo) * coder.config.scale for side in tile.shape[:2])
    frame = np.full((height + 2, width + 2, tile.shape[2]), 77, tile.dtype)
    coder(tile, frame[1:-1, 1:-1], edge_padding)
    out, frame[1:-1, 1:-1] = frame[1:-1, 1:-1].copy(), 77
    assert (frame == 77).all()
    return out


def make_ranges(network, extent=1.0):
    return np.full((len(network.thresholds), 2, network.thresholds.shape[1]), extent) * [[0.3], [1]]


def assert_matches_reference(network, ranges, tile):
    actual = run_coder(network.pack_quantised(ranges, tile.dtype.name), tile)
    np.testing.assert_array_equal(actual, reference.upscale_quantised(network, ranges, tile))


@pytest.mark.parametrize(
    "shape",
    [
        {"scale": 2},
        {"scale": 2, "guarded": True, "flat_threshold": 400},
        {"scale": 3, "guarded": True, "colour_channel_count": 1},
        {"scale": 3, "colour_channel_count": 1, "channels": 24, "depth": 1},
        {
            "scale": 2,
            "colour_channel_count": 1,
            "depth": 0,
            "sizes": (5, 3),
            "soft": True,
            "detail_only": True,
        },
        {"scale": 3, "colour_channel_count": 1, "channels": 8, "depth": 0, "sizes": (7, 5), "soft": True},
    ],
)
@given(sides, sides, seeds)
def test_floats_follow_the_formula(shape, height, width, seed):
    network = make_random_network(seed, **shape)
    coder = network.pack_float32()
    size = (height + 2 * coder.halo, width + 2 * coder.halo, coder.config.colour_count)
    tile = paint_flat_regions(np.random.default_rng(seed).random(size, np.float32), seed)
    np.testing.assert_allclose(
        run_coder(coder, tile), reference.upscale(network, tile, shape["scale"]), atol=2e-5
    )


@pytest.mark.parametrize(
    "shape",
    [
        {"scale": 2},
        {"scale": 2, "guarded": True, "flat_threshold": 400},
        {"scale": 3, "guarded": True, "colour_channel_count": 1},
        {"scale": 3, "colour_channel_count": 1, "channels": 32, "depth": 2},
        {"scale": 4, "channels": 40, "depth": 2, "guarded": True},
    ],
)
@given(sides, sides, seeds)
def test_integers_agree_with_exact_sums_to_the_last_bit(shape, height, width, seed):
    network = make_random_network(seed, **shape)
    coder = network.pack_quantised(make_ranges(network))
    size = (height + 2 * coder.halo, width + 2 * coder.halo, coder.config.colour_count)
    tile = paint_flat_regions(np.random.default_rng(seed).integers(0, 256, size, np.uint8), seed)
    assert_matches_reference(network, make_ranges(network), tile)


@given(st.integers(1, 110), st.booleans(), seeds)
def test_isolated_pixels_on_a_solid_background_match_the_reference(width, clamp_plateaus, seed):
    network, random = (
        make_random_network(seed, guarded=True, clamp_plateaus=clamp_plateaus),
        np.random.default_rng(seed),
    )
    tile = np.full((30, width + 12, 3), (200, 90, 40), np.uint8)
    tile[tuple(random.integers(tile.shape, size=(12, 3)).T)] = random.choice([0, 41, 91, 199], 12)
    assert_matches_reference(network, make_ranges(network), tile)


@given(sides, sides)
def test_codes_outside_the_image_are_zero_as_in_training(height, width):
    network, edge_padding = make_random_network(guarded=True), np.full((2, 2), 6)
    tile = np.pad(
        paint_flat_regions(load_photograph()[:height, :width], width), ((6, 6), (6, 6), (0, 0)), "edge"
    )
    expected = reference.upscale(network, reference.trim_border(tile, 4) / 255, 2, zero_border=True)
    np.testing.assert_allclose(
        run_coder(network.pack_float32(), np.float32(tile / 255), edge_padding), expected, atol=2e-5
    )
    actual = run_coder(network.pack_quantised(make_ranges(network, 2)), tile, edge_padding)
    np.testing.assert_allclose(actual, (expected * 255).clip(0, 255), atol=1)


@given(st.integers(90, 250), st.lists(st.integers(0, 6), min_size=2, max_size=2), seeds)
def test_a_wide_tile_gives_the_same_in_column_strips(width, side_padding, seed):
    network, edge_padding = make_random_network(seed, guarded=True), np.array([[0, 0], side_padding])
    coder = network.pack_quantised(make_ranges(network))
    tile = np.random.default_rng(seed).integers(0, 256, (15, width + 12, 3), np.uint8)
    unsplit = run_coder(coder, tile, edge_padding)
    with mock.patch.object(Coder, "_count_column_strips", return_value=seed % 5 + 2):
        np.testing.assert_array_equal(run_coder(coder, tile, edge_padding), unsplit)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    "shape", [{}, {"scale": 4, "channels": 40, "guarded": True}], ids=["winograd", "int16-runs"]
)
def test_sums_do_not_overflow_when_every_code_and_weight_is_at_its_limit(shape, sign):
    network = make_random_network(depth=2, **shape)
    network = replace(
        network, steps=np.full_like(network.steps, sign * 0.05), thresholds=network.thresholds * 0 - 9
    )
    ranges = np.full((3, 2, network.thresholds.shape[1]), 0.01) * [
        [1],
        [0],
    ]  # Zero itself is the highest code.
    assert_matches_reference(network, ranges, load_photograph(size=24))


@pytest.mark.parametrize("channels", [16, 32])
@given(seeds)
def test_saturated_codes_and_concentrated_weights_stay_exact(channels, seed):
    """The worst case for Winograd's int16 transforms: codes at both limits, and one weight of 127 per filter tap."""
    network = make_random_network(
        seed,
        channels,
        depth=2,
        scale=3 if channels == 32 else 2,
        colour_channel_count=1 if channels == 32 else 3,
    )
    signs = np.random.default_rng(seed).choice([-1, 1], (2, 3, 3, 1, channels), p=[0.2, 0.8])
    steps = np.float32(signs * np.eye(channels))
    network = replace(network, steps=steps, decoder=np.sign(network.decoder) * (steps[0, ..., :1] != 0) / 9)
    tile = np.random.default_rng(seed).choice(np.uint8([0, 255]), (19, 40, network.encoder.shape[2]))
    assert_matches_reference(network, make_ranges(network, 0.02), tile)


@given(sides, sides, seeds)
def test_float_pixels_on_the_integer_path_agree_to_the_last_bit(height, width, seed):
    network = make_random_network(seed, guarded=True, flat_threshold=300)
    tile = np.random.default_rng(seed).normal(0.5, 0.4, (height + 12, width + 12, 3)).astype(np.float32)
    assert_matches_reference(network, make_ranges(network), paint_flat_regions(tile, seed))


@given(st.integers(1, 70), seeds)
def test_uint16_results_equal_the_scaled_float_results(width, seed):
    network = make_random_network(seed, guarded=True)
    coder = network.pack_quantised(make_ranges(network), "float32")
    tile = np.random.default_rng(seed).random((24, width + 12, 3), np.float32)
    tile[12:, : seed % 60] = tile[0, 0]
    actual, expected = np.ones((2, 24, 2 * width + 2, 3), np.uint16)
    coder(tile, actual[:, 1:-1], None, (60000, seed, 50000))
    copy_scaled(run_coder(coder, tile), 60000, seed, 50000, expected[:, 1:-1])
    np.testing.assert_array_equal(actual, expected)


def test_float_pixels_on_the_integer_path_keep_detail_finer_than_8_bits():
    network = make_random_network(guarded=True)
    tile = np.float32(np.random.default_rng(0).random((30, 30, 3)) * 0.4 + np.arange(30)[:, None] + 99) / 255
    actual = run_coder(network.pack_quantised(make_ranges(network), "float32"), tile)
    np.testing.assert_allclose(actual, reference.upscale(network, tile, 2), atol=0.05 / 255)


def test_integers_stay_within_a_level_of_floats():
    network, tile = make_random_network(), load_photograph(size=40)
    exact = (reference.upscale(network, tile / 255, 2) * 255).clip(0, 255)
    assert np.abs(exact - reference.upscale_nearest(tile[5:-5, 5:-5], 2)).max() > 4
    assert np.abs(run_coder(network.pack_quantised(make_ranges(network, 2)), tile) - exact).max() < 1


def test_codes_on_their_floor_are_the_lowest_byte_and_are_not_rounded():
    network = make_random_network()
    network = replace(network, thresholds=np.linspace(-0.2, -0.02, 16) + 0 * network.thresholds)
    ranges = make_ranges(network)
    tables, (scales, _) = (
        network.quantise(ranges).tables[:-1].astype(int),
        compute_code_scales(network.thresholds, ranges),
    )
    np.testing.assert_array_equal(
        (tables[:, FLOOR] * tables[:, PRECISION] + 2**14) >> 15, tables[:, MIN_CODE]
    )
    np.testing.assert_allclose(network.thresholds[:-1] / scales[:-1], tables[:, MIN_CODE], atol=1e-4)


@given(st.tuples(*[st.integers(0, 255)] * 3), seeds)
def test_a_solid_colour_is_exact_for_any_weights(colour, seed):
    network = make_random_network(seed)
    assert (
        run_coder(network.pack_quantised(make_ranges(network)), np.full((13, 17, 3), colour, np.uint8))
        == colour
    ).all()


def test_the_grey_network_gives_the_luma_of_the_colour_one():
    network, tile = make_random_network(), load_photograph(size=20)[..., :1] / 255
    coloured = reference.upscale(network, tile.repeat(3, 2), 2)
    np.testing.assert_allclose(
        reference.upscale(network.to_grey(), tile, 2)[..., 0], coloured @ [0.299, 0.587, 0.114], atol=1e-6
    )


@given(seeds)
def test_grey_stays_grey_beside_colour_for_any_weights(seed):
    network, tile = make_random_network(seed, guarded=True), load_photograph(size=40)
    tile[:, 20:] = tile[:, 20:, :1]
    chroma = np.ptp(run_coder(network.pack_quantised(make_ranges(network)), tile), axis=2)
    assert chroma[:, :28].max() > 10 and chroma[:, 30:].max() <= 1
