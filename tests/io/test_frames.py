import io
import itertools

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import GifImagePlugin, Image, ImageSequence

from sparseup import InputError, OutputError
from sparseup.image import palette
from sparseup.io.reading import open_image
from tests.fake_model import compute_mean_difference, downscale_by_mean, make_scene

ANIMATED = [".gif", ".png", ".webp", ".avif"]
DELAYS = [30, 250, 70]


def make_frames(channels=3):
    result = [make_scene(12, 16, channels, seed=seed) for seed in range(3)]
    for index, pixels in enumerate(result):
        pixels[..., 3:] = 255
        pixels[:, 4 * index : 4 * index + 6, 3:] = 0
    return [Image.fromarray(pixels) for pixels in result]


def decode_animation(path):
    image = Image.open(path)
    return [
        (np.asarray(frame.convert("RGBA")), frame.info.get("duration"))
        for frame in ImageSequence.Iterator(image)
    ]


@pytest.mark.parametrize("channels", [3, 4])
@pytest.mark.parametrize(
    ("first", "second"), [*zip(ANIMATED, ANIMATED, strict=True), (".gif", ".webp"), (".png", ".gif")]
)
def test_animation_plays_the_same(save_image, upscale_fake, first, second, channels):
    start, *rest = make_frames(channels)
    source = save_image(
        start, first, append_images=rest, duration=DELAYS, disposal=2 if first == ".gif" else 0, quality=95
    )
    before, after = decode_animation(source), decode_animation(upscale_fake(source, second, threads=2))
    assert [delay for _, delay in after] == DELAYS
    for (old, _), (new, _) in zip(before, after, strict=True):
        assert compute_mean_difference(downscale_by_mean(new[..., 3]), old[..., 3]) < 8
        assert compute_mean_difference(downscale_by_mean(new)[old[..., 3] > 250], old[old[..., 3] > 250]) < 6


@pytest.mark.parametrize("plays", [0, 1, 3])
def test_loop_count_means_the_same_in_every_format(save_image, upscale_fake, plays):
    start, *rest = make_frames()
    source = save_image(start, append_images=rest, duration=DELAYS, loop=plays)
    for suffix in (".avif", ".gif", ".webp", ".png"):
        source = upscale_fake(source, suffix, scale=1)
        expected = {".gif": {0: 0, 1: None, 3: 2}[plays], ".avif": None}.get(suffix, plays)
        assert Image.open(source).info.get("loop") == expected


def test_gif_frames_that_change_in_part_or_not_at_all(save_image, upscale_fake):
    images = [Image.new("RGB", (30, 30), "navy") for _ in range(3)]
    for image in images[1:]:
        image.paste("yellow", (14, 14, 20, 20))
    images[2].putpixel((0, 0), (0, 0, 129))
    after = decode_animation(
        upscale_fake(save_image(images[0], append_images=images[1:], duration=DELAYS), ".gif")
    )
    for image, (pixels, _) in zip(images, after, strict=True):
        assert compute_mean_difference(downscale_by_mean(pixels[..., :3]), image) < 1.5


def test_gif_frame_is_clipped_to_the_canvas(save_image, upscale_fake):
    start, *rest = make_frames()
    source = save_image(start, ".gif", append_images=rest[:1], disposal=2)
    before, _, after = source.read_bytes().rpartition(b",\0\0\0\0\x10\0\x0c\0")
    source.write_bytes(before + b",\5\0\0\0\x10\0\x0c\0" + after)
    assert [pixels.shape for pixels, _ in decode_animation(upscale_fake(source))] == [(24, 32, 4)] * 2


def test_apng_blends_and_disposes_as_its_specification_says(save_image):
    colours = [(255, 0, 0, 255), (0, 0, 255, 128), (0, 255, 0, 51), (0, 255, 0, 50)]
    start, *rest = (Image.new("RGBA", (2, 2), colour) for colour in colours)
    source = save_image(start, append_images=rest, blend=1, disposal=[0, 2, 1, 0])
    with open_image(source, 100) as (_, decoded):
        composited = [tuple(pixels[0, 0]) for pixels, _ in decoded.frames]
    assert composited == [(255, 0, 0, 255), (127, 0, 128, 255), (204, 51, 0, 255), (0, 255, 0, 50)]


def test_apng_keeps_sixteen_bits(tmp_path, upscale_fake):
    stack = np.stack([make_scene(channels=4, dtype=np.uint16, seed=seed) for seed in range(2)])
    (tmp_path / "in.png").write_bytes(imagecodecs.apng_encode(stack))
    result = imagecodecs.apng_decode(upscale_fake(tmp_path / "in.png").read_bytes())
    assert result.dtype == np.uint16
    assert compute_mean_difference(downscale_by_mean(result[1]), stack[1]) < 250


def test_apng_poster_is_no_frame(save_image, upscale_fake):
    start, *rest = make_frames()
    source = save_image(start, append_images=rest, duration=DELAYS[1:], default_image=True)
    assert Image.open(upscale_fake(source)).default_image
    assert [delay for _, delay in decode_animation(upscale_fake(source, ".webp"))] == DELAYS[1:]


def test_tiff_pages_may_differ_and_previews_are_no_pages(tmp_path, upscale_fake):
    pages = [make_scene(), make_scene(5, 7, 1, np.float32)[..., 0], make_scene(9, 9, 4, np.uint16)]
    with tifffile.TiffWriter(tmp_path / "in.tif") as file:
        file.write(make_scene(3, 3), subfiletype=1)
        for page in pages:
            file.write(page)
    with tifffile.TiffFile(upscale_fake(tmp_path / "in.tif")) as file:
        for page, result in zip(pages, file.pages, strict=True):
            assert result.dtype == page.dtype
            assert compute_mean_difference(downscale_by_mean(result.asarray()), page) < page.max() / 50


def test_second_image_of_an_mpo_is_not_a_frame(save_image, upscale_fake):
    start, *rest = make_frames()
    source = save_image(start, ".jpg", format="MPO", append_images=rest[:1], save_all=True, quality=95)
    for suffix in (".jpg", ".png"):
        ((pixels, _),) = decode_animation(upscale_fake(source, suffix))
        assert compute_mean_difference(downscale_by_mean(pixels[..., :3]), start) < 6


@pytest.mark.parametrize(
    ("first", "second"), [*itertools.product([".gif"], [".jpg", ".bmp"]), (".tif", ".png")]
)
def test_dropping_frames_is_an_error(tmp_path, save_image, upscale_fake, first, second):
    start, *rest = make_frames()
    with pytest.raises(OutputError, match=r"has 3 (frames|pages)"):
        upscale_fake(save_image(start, first, append_images=rest), second)
    assert len(list(tmp_path.iterdir())) == 1


def test_limit_counts_all_frames():
    start, *rest = make_frames()
    stream = io.BytesIO()
    start.save(stream, "GIF", append_images=rest)
    with pytest.raises(InputError, match="576 pixels"), open_image(io.BytesIO(stream.getvalue()), 575):
        pass


def test_transparency_after_the_first_frame_is_kept(tmp_path, upscale_fake):
    images = [Image.fromarray(np.uint8(np.indices((8, 8))[1] >= start)) for start in (0, 4)]
    data = b"GIF89a\x08\0\x08\0\x80\0\0\xff\0\0\0\0\xff"
    for frame, options in zip(images, ({}, {"transparency": 0}), strict=True):
        data += b"".join(GifImagePlugin.getdata(frame, duration=50, disposal=2, **options))
    (tmp_path / "in.gif").write_bytes(data + b";")
    for suffix in (".gif", ".png"):
        with open_image(upscale_fake(tmp_path / "in.gif", suffix, content="art"), 10**6) as (_, decoded):
            layout = decoded.pages[0].layout
            composited = [
                palette.expand(pixels, layout) if layout.palette else pixels for pixels, _ in decoded.frames
            ]
        assert [pixels[0, [0, -1], 3].tolist() for pixels in composited] == [[255, 255], [0, 255]]


@pytest.mark.parametrize("opacity", [0, 255])
def test_static_gif_pixels_do_not_flicker(save_image, upscale_fake, opacity):
    images = [Image.fromarray(make_scene(30, 40)).convert("RGBA") for _ in range(4)]
    for index, image in enumerate(images):
        for top in (0, 26):
            image.paste((255, 60 * index, 0, opacity), (10 * index, top, 10 * index + 10, top + 4))
    source = save_image(
        images[0].convert("RGB" if opacity else "RGBA"),
        append_images=[i.convert("RGB" if opacity else "RGBA") for i in images[1:]],
        duration=50,
    )
    first, *rest = (pixels[20:40] for pixels, _ in decode_animation(upscale_fake(source, ".gif")))
    assert compute_mean_difference(downscale_by_mean(first[..., :3]), make_scene(30, 40)[10:20]) < 8
    np.testing.assert_array_equal(rest, [first] * 3)


def test_gif_reports_a_clamped_frame_rate(save_image, upscale_fake):
    start, *rest = make_frames()
    result = upscale_fake(save_image(start, ".webp", append_images=rest, duration=[17, 16, 17]), ".gif")
    assert [delay for _, delay in decode_animation(result)] == [20] * 3
    assert "more slowly" in upscale_fake.result.notices[0]


@pytest.mark.parametrize("suffix", [".avif", ".webp", ".png"])
def test_frames_without_a_delay_play_as_in_a_browser(save_image, upscale_fake, suffix):
    start, *rest = make_frames()
    result = upscale_fake(save_image(start, ".gif", append_images=rest, duration=[0, 10, 20]), suffix)
    assert [delay for _, delay in decode_animation(result)] == [100, 100, 20]
