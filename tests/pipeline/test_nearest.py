"""`--content pixels` creates no new values, and `auto` detects pixel art and class maps."""

import io

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageOps, ImageSequence

from sparseup import upscale, upscale_file
from sparseup.image.types import Layout, Page
from sparseup.restoration.frame_planner import NEAREST_NOTICE, is_discrete
from tests.fake_model import FakeModel
from tests.samples import load_photograph

INDICES = np.random.default_rng(0).integers(0, 4, (9, 11), np.uint8)
PALETTE = [255, 0, 255, 10, 20, 30, 10, 20, 30, 200, 100, 0]


def upscale_as_pixels(tmp_path, image, suffix, second=None, scale=3, **options):
    image.save(source := tmp_path / f"in{suffix}", **options)
    result = upscale_file(
        source,
        tmp_path / f"out{second or suffix}",
        scale,
        model=FakeModel(),
        content="pixels",
        overwrite=True,
    )
    assert not result.notices
    return Image.open(result.output)


def replicate_x3(pixels):
    return np.asarray(pixels).repeat(3, 0).repeat(3, 1)


def make_indexed_image(indices=INDICES):
    image = Image.fromarray(indices)
    image.putpalette(PALETTE)
    return image


@given(st.integers(1, 12), st.integers(1, 12), st.integers(1, 40), st.sampled_from(["u1", "i4", "f4"]))
def test_each_pixel_is_the_one_under_its_centre(height, width, result_width, dtype):
    pixels = np.arange(height * width).reshape(height, width).astype(dtype)
    result = upscale(pixels, width=result_width, height=30, content="pixels", model=FakeModel())
    for (y, x), value in np.ndenumerate(result):
        assert value == pixels[(2 * y + 1) * height // 60, (2 * x + 1) * width // (2 * result_width)]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (".png", ".png"),
        (".gif", ".gif"),
        (".bmp", ".tif"),
        (".tif", ".bmp"),
        (".tga", ".tga"),
        (".gif", ".png"),
    ],
)
def test_palette_keeps_its_entries_and_indices(tmp_path, first, second):
    result = upscale_as_pixels(tmp_path, make_indexed_image(), first, second, optimize=False)
    assert result.mode == "P" and result.getpalette()[:12] == PALETTE
    np.testing.assert_array_equal(result, replicate_x3(INDICES))


@pytest.mark.parametrize(("suffix", "key"), [(".png", 0), (".png", b"\0\x80"), (".gif", 3)])
def test_palette_keeps_its_transparency(tmp_path, suffix, key):
    result = upscale_as_pixels(tmp_path, make_indexed_image(), suffix, transparency=key, optimize=False)
    before = np.asarray(Image.open(tmp_path / f"in{suffix}").convert("RGBA"))
    assert result.mode == "P" and before[..., 3].min() == 0
    np.testing.assert_array_equal(result.convert("RGBA"), replicate_x3(before))


def test_colour_key_stays_a_key(tmp_path):
    result = upscale_as_pixels(
        tmp_path, make_indexed_image().convert("RGB"), ".png", transparency=(255, 0, 255)
    )
    assert (result.mode, result.info["transparency"]) == ("RGB", (255, 0, 255))


@pytest.mark.parametrize("suffix", [".png", ".tif", ".bmp", ".pbm"])
def test_bilevel_stays_bilevel(tmp_path, suffix):
    result = upscale_as_pixels(tmp_path, Image.fromarray(INDICES > 1), suffix)
    assert result.mode == "1"
    np.testing.assert_array_equal(result, replicate_x3(INDICES > 1))


@pytest.mark.parametrize("suffix", [".gif", ".png", ".webp"])
def test_animated_sprite_gets_no_new_colours(tmp_path, suffix):
    frames = [make_indexed_image(np.roll(INDICES, shift)) for shift in range(3)]
    options = {"transparency": 0, "disposal": 2 if suffix == ".gif" else 0, "lossless": True, "duration": 50}
    result = upscale_as_pixels(
        tmp_path, frames[0], suffix, append_images=frames[1:], optimize=False, **options
    )
    assert suffix == ".webp" or result.mode == "P"
    for old, new in zip(
        ImageSequence.Iterator(Image.open(tmp_path / f"in{suffix}")),
        ImageSequence.Iterator(result),
        strict=True,
    ):
        np.testing.assert_array_equal(
            new.convert("RGBA").convert("RGBa"), replicate_x3(old.convert("RGBA").convert("RGBa"))
        )


def test_result_stays_small(tmp_path):
    upscale_as_pixels(
        tmp_path,
        make_indexed_image(np.random.default_rng(0).integers(0, 4, (99, 99), np.uint8)),
        ".png",
        scale=4,
    )
    assert (tmp_path / "out.png").stat().st_size < 2.5 * (tmp_path / "in.png").stat().st_size


def draw_sprite(side=32, background=(0, 0, 0, 0)):
    image = Image.new("RGBA", (side, side), background)
    ImageDraw.Draw(image).ellipse((4, 4, side - 4, side - 4), "orange", "black")
    ImageDraw.Draw(image).rectangle((10, 10, 13, 14), "white")
    return image


def render_text(mode):
    image = Image.new(mode, (200, 60), "white")
    ImageDraw.Draw(image).multiline_text(
        (2, 2), "The quick brown fox jumps over it\n" * 4, "black" if mode != "RGB" else "navy"
    )
    return image


def make_class_map():
    return (load_photograph()[..., 0] // 90 * 10 + 10).astype(np.uint8)


def dither_photograph(count):
    image = Image.fromarray(load_photograph(1))
    return image.quantize(palette=image.quantize(count)).convert("RGB")


@pytest.mark.parametrize(
    ("create_image", "expected"),
    [
        (draw_sprite, True),
        (lambda: draw_sprite(200), True),
        (lambda: draw_sprite(64, "magenta").convert("RGB"), True),
        (make_class_map, True),
        (lambda: make_class_map().astype(np.int32) * 1000, True),
        (lambda: np.random.default_rng(0).choice(np.uint16([3, 40, 41, 900]), (64, 64)), True),
        (lambda: np.random.default_rng(0).choice(np.uint16([0, 21845, 43690, 65535]), (64, 64)), False),
        (load_photograph, False),
        (lambda: load_photograph(size=16), False),
        (lambda: load_photograph()[..., 0], False),
        (lambda: load_photograph(size=9)[..., 1], False),
        (lambda: dither_photograph(4), False),
        (lambda: dither_photograph(16), False),
        (lambda: dither_photograph(256), False),
        (lambda: Image.fromarray(load_photograph()).convert("1").convert("L"), False),
        (lambda: draw_sprite(256).resize((32, 32), Image.Resampling.BOX), False),
        (lambda: draw_sprite(256, "white").convert("RGB").resize((32, 32), Image.Resampling.BOX), False),
        (lambda: ImageOps.colorize(Image.radial_gradient("L").reduce(10), "orange", "black"), False),
        (lambda: render_text("RGB"), False),
        (lambda: render_text("1").convert("L"), False),
    ],
)
def test_auto_picks_sprites_and_class_maps_only(create_image, expected):
    pixels = np.atleast_3d(np.asarray(create_image()))
    assert (
        is_discrete(pixels, Page(*pixels.shape[:2], Layout.from_channel_count(pixels.shape[2], pixels.dtype)))
        == expected
    )


def test_auto_gives_a_notice_and_can_be_overridden(tmp_path):
    tifffile.imwrite(source := tmp_path / "in.tif", make_class_map())
    assert upscale_file(source, tmp_path / "a.tif", 3, model=FakeModel()).notices == (NEAREST_NOTICE,)
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "a.tif"), replicate_x3(make_class_map()))
    assert upscale_file(source, tmp_path / "b.tif", model=FakeModel(), content="photo").notices == ()
    assert len(np.unique(tifffile.imread(tmp_path / "b.tif"))) > 3


def test_first_frame_alone_does_not_decide(tmp_path):
    title, video_frames = (
        draw_sprite(96, "magenta").convert("RGB"),
        [Image.fromarray(load_photograph(index)) for index in range(3)],
    )
    title.paste("red", (20, 20, 90, 90))
    for rest, expected in (([title.rotate(90)], (NEAREST_NOTICE,)), (video_frames, ())):
        title.save(tmp_path / "in.png", append_images=rest)
        assert upscale_file(tmp_path / "in.png", io.BytesIO(), model=FakeModel()).notices == expected
