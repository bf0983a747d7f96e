"""Lossless writers are exact, a lossy writer's error follows the data's range, and `--quality` is never ignored."""

import imagecodecs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from sparseup import upscale
from sparseup.io import formats
from sparseup.io.codec import Capability
from sparseup.io.reading import read_still
from tests.fake_model import FakeModel, compute_mean_difference, make_scene
from tests.io.conftest import convert_bytes
from tests.samples import load_photograph

LOSSLESS = [
    format
    for format in formats.FORMATS
    if format.codec.compression != "lossy" and Capability.RGB in format.codec.capabilities
]


@pytest.mark.parametrize("format", LOSSLESS, ids=lambda format: format.name)
@settings(max_examples=5)
@given(seed=st.integers(0, 99), cell_side=st.integers(1, 4), is_16_bit=st.booleans())
def test_lossless_writers_are_exact_on_hard_colour_edges(format, seed, cell_side, is_16_bit):
    checkerboard = np.uint8([(1, 0, 1), (0, 1, 0)])[(np.indices((16, 32)) // cell_side).sum(0) % 2]
    noise = np.random.default_rng(seed).integers(0, 2, (16, 32, 3), np.uint8)
    dtype = np.uint16 if is_16_bit and 16 in format.codec.depths else np.uint8
    pixels = np.vstack([checkerboard, noise]).astype(dtype) * np.iinfo(dtype).max
    result = convert_bytes(imagecodecs.png_encode(pixels), format=format.extensions[0], content="pixels")
    np.testing.assert_array_equal(read_still(result).pixels, pixels.repeat(2, 0).repeat(2, 1))


@pytest.mark.parametrize(
    ("suffix", "depth"),
    [
        *((suffix, 8) for suffix in (".jpg", ".webp", ".avif", ".heic", ".jxl", ".jp2")),
        (".avif", 12),
        (".heic", 12),
    ],
)
def test_error_follows_the_range_of_narrow_data(tmp_path, upscale_fake, suffix, depth):
    pixels = load_photograph()[:64, :64, 1] / 255
    if depth == 8:
        Image.fromarray(np.uint8(100 + 20 * pixels)).save(source := tmp_path / "in.jpg", quality=100)
    else:
        (source := tmp_path / "in.avif").write_bytes(
            imagecodecs.avif_encode(np.uint16(200 * pixels), 99, bitspersample=12)
        )
    expected = upscale(read_still(source).pixels, model=FakeModel())
    error = compute_mean_difference(read_still(upscale_fake(source, suffix)).pixels[..., :1], expected)
    assert error < max(0.2, 0.005 * np.ptp(expected))


def test_narrow_16_bit_data_gets_the_most_bits_or_a_notice(tmp_path, upscale_fake):
    imagecodecs.imwrite(source := tmp_path / "in.png", make_scene(channels=1).astype(np.uint16) * 12)
    assert read_still(upscale_fake(source, ".avif")).layout.depth == 12
    upscale_fake(source, ".jpg")
    assert "about 10 levels remain" in upscale_fake.result.notices[0]


@pytest.mark.parametrize("format", formats.FORMATS, ids=lambda format: format.name)
def test_quality_changes_the_result_or_gets_a_notice(save_image, upscale_fake, format):
    source = save_image(make_scene())
    low, high = (upscale_fake(source, format.extensions[0], quality=value).read_bytes() for value in (20, 90))
    assert (low == high) == (f"--quality has no effect on {format.name}." in upscale_fake.result.notices)


@pytest.mark.parametrize(("suffix", "quality"), [(".jpg", None), (".heic", None), (".webp", 80)])
def test_lossy_coding_of_discrete_values_gets_a_notice(save_image, upscale_fake, suffix, quality):
    upscale_fake(save_image(make_scene()), suffix, content="pixels", quality=quality)
    assert "adds new values" in upscale_fake.result.notices[0]


@pytest.mark.parametrize(("mask", "has_notice"), [(0xFF, True), (0xC0, False)])
def test_gif_reports_rounded_colours(save_image, upscale_fake, mask, has_notice):
    upscale_fake(save_image(make_scene() & mask), ".gif", content="pixels")
    assert any("256 colours" in notice for notice in upscale_fake.result.notices) == has_notice


def test_high_depth_animation_becomes_an_8_bit_avif(tmp_path, upscale_fake):
    stack = np.stack([make_scene(dtype=np.uint16, seed=seed) for seed in range(2)])
    (tmp_path / "in.png").write_bytes(imagecodecs.apng_encode(stack))
    result = Image.open(upscale_fake(tmp_path / "in.png", ".avif", scale=1))
    assert compute_mean_difference(result, stack[0] / 257) < 3
    assert "Reduced to 8 bits for animated AVIF." in upscale_fake.result.notices


def draw_document():
    image = Image.new("1", (400, 300), 1)
    for line in range(18):
        ImageDraw.Draw(image).text((8, 16 * line), f"Line {7919 * line} of a scanned page, {line**5} words")
    return image


@pytest.mark.parametrize(("suffix", "level_count"), [(".png", 4), (".tif", 16), (".bmp", 16)])
def test_bilevel_document_is_anti_aliased_with_few_levels(save_image, upscale_fake, suffix, level_count):
    source = save_image(draw_document())
    result = upscale_fake(source, suffix, content="art")
    pixels = np.asarray(Image.open(result).convert("L"))
    expected = upscale(np.asarray(draw_document().convert("L")), model=FakeModel(), content="art")
    assert 2 < len(np.unique(pixels)) <= level_count
    assert np.abs(pixels.astype(int) - expected).max() <= 128 / (level_count - 1)
    assert suffix != ".png" or result.stat().st_size < 8 * source.stat().st_size


def test_reduced_bilevel_document_has_all_grey_levels(save_image, upscale_fake):
    assert len(np.unique(Image.open(upscale_fake(save_image(draw_document()), width=100)))) > 50


def test_density_beyond_jfif_is_stored_in_exif(save_image, upscale_fake):
    result = Image.open(upscale_fake(save_image(make_scene(), ".tif", dpi=(50_000, 50_000)), ".jpg"))
    assert result.info["dpi"] == (100_000, 100_000)
