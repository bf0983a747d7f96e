"""`--pad`, `--larger`, and the notices of the size options."""

import io
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

import sparseup
from tests.commands import model, run_and_get_stderr, run_upscale, write_test_images  # noqa: F401
from tests.fake_model import make_scene


def read_pixels(path, mode=None):
    with Image.open(path) as image:
        return np.array(image.convert(mode or image.mode))


@pytest.mark.parametrize(
    ("mode", "suffix", "background", "expected"),
    [
        ("RGB", "png", "", (255, 255, 255)),
        ("RGB", "tif", "--background #102030", (16, 32, 48)),
        ("RGBA", "png", "", (255, 255, 255, 0)),
        ("L", "png", "", 255),
        ("L", "png", "--background #404040", 64),
        ("CMYK", "tif", "", (0, 0, 0, 0)),
        ("CMYK", "tif", "--background red", (0, 255, 255, 0)),
        ("I;16", "png", "--background white", 65535),
        ("F", "tif", "", 0),
    ],
)
def test_pad_centres_the_fitted_result_on_the_box(mode, suffix, background, expected):
    pixels = make_scene(10, 20, 1, np.uint16)[..., 0] if mode == "I;16" else make_scene(10, 20)
    Image.fromarray(pixels).convert(mode).save(f"in.{suffix}")
    run_upscale(f"in.{suffix} fit.{suffix} --fit 40x41")
    run_upscale(f"in.{suffix} pad.{suffix} --fit 40x41 --pad {background}")
    padded = read_pixels(f"pad.{suffix}")
    assert padded.shape[:2] == (41, 40)
    np.testing.assert_array_equal(padded[10:30], read_pixels(f"fit.{suffix}"))
    assert (padded[:10] == expected).all() and (padded[30:] == expected).all()


def test_pad_of_a_lab_image_is_neutral_white():
    Image.merge("LAB", Image.fromarray(make_scene(10, 20)).split()).save("in.tif")
    run_upscale("in.tif out.tif --fit 40x40 --pad")
    assert tifffile.imread("out.tif")[0, 0].tolist() == [255, 0, 0]


def test_pad_with_a_background_composites_transparent_pixels():
    pixels = make_scene(10, 20, 4)
    pixels[:, :10, 3], pixels[:, 10:, 3] = 0, 255
    Image.fromarray(pixels).save("in.png")
    run_upscale("in.png out.png --fit 40x40 --pad --background blue")
    result = read_pixels("out.png")
    assert (result[..., 3] == 255).all() and (result[:, :14] == (0, 0, 255, 255)).all()
    assert (result[20, 30] != (0, 0, 255, 255)).any()


@pytest.mark.parametrize("suffix", ["png", "gif", "bmp", "tif"])
@pytest.mark.parametrize("background", [(255, 255, 255), (1, 2, 3)])
def test_pad_adds_its_colour_to_a_palette(suffix, background):
    image = Image.fromarray(np.uint8(np.indices((4, 8)).sum(0) % 2), "P")
    image.putpalette([200, 0, 0, 0, 200, 0])
    image.save(f"in.{suffix}")
    option = "--background #010203" * (background != (255, 255, 255))
    run_upscale(f"in.{suffix} out.{suffix} --fit 16x16 --pad --content pixels {option}")
    result = read_pixels(f"out.{suffix}", "RGB")
    assert (result[:4] == background).all()
    np.testing.assert_array_equal(result[4:12:2, ::2], np.array(image.convert("RGB")))


def test_pad_keeps_a_map_on_its_coordinates_and_is_nodata():
    fields = [(33550, "d", 3, (10, 10, 0)), (33922, "d", 6, (0, 0, 0, 1000, 5000, 0)), (42113, "s", 0, "-9")]
    tifffile.imwrite("in.tif", make_scene(10, 20, 1, np.float32)[..., 0], extratags=fields)
    run_upscale("in.tif out.tif --fit 40x40 --pad")
    with tifffile.TiffFile("out.tif") as result:
        assert result.pages[0].tags[33922].value == (0, 10, 0, 1000, 5000, 0)
        assert (result.asarray()[:10] == -9).all()


def test_pad_applies_to_every_frame_and_a_rerun_recognises_the_result():
    Path("in").mkdir()
    first, second = (Image.fromarray(make_scene(30, 60, seed=seed)) for seed in range(2))
    first.save("in/a.png", save_all=True, append_images=[second])
    run_upscale("in out --fit 120x120 --pad")
    with Image.open("out/a.png") as image:
        image.seek(1)
        assert image.size == (120, 120) and image.getpixel((0, 0)) == (255, 255, 255)
    Path("out/.sparseup-record").unlink()
    assert "0 done, 1 skipped" in run_and_get_stderr("in out --fit 120x120 --pad")


def test_arrays_and_pil_images_take_pad_and_larger():
    pixels = make_scene(10, 20)
    padded = sparseup.upscale(np.stack([pixels] * 2), fit=(40, 40), pad=True, background="black")
    assert padded.shape == (2, 40, 40, 3) and not padded[:, :10].any()
    np.testing.assert_array_equal(padded[1, 10:30], sparseup.upscale(pixels))
    assert sparseup.upscale(Image.fromarray(pixels), fit="40x40", pad=True).size == (40, 40)
    np.testing.assert_array_equal(sparseup.upscale(pixels, width=10, larger="copy"), pixels)
    with pytest.raises(sparseup.OptionError, match="pad=True"):
        sparseup.upscale(pixels, background="red")


@pytest.mark.parametrize("size", ["--fit 30x30", "--width 40", "--fill 10x10", "--fit 1x1in --dpi 30"])
def test_larger_copy_copies_the_bytes_of_larger_files_and_upscales_the_others(size):
    Path("in").mkdir()
    Image.fromarray(make_scene(30, 40)).save("in/large.jpg")
    Image.fromarray(make_scene(6, 8)).save("in/small.jpg")
    run_upscale(f"in out {size} --larger copy")
    content = Path("in/large.jpg").read_bytes()
    assert Path("out/large.jpg").read_bytes() == content and Image.open("out/small.jpg").width > 8
    assert run_upscale(f"- - {size} --larger copy", input=content * 2).stdout_bytes == content * 2
    with zipfile.ZipFile("in.cbz", "w") as archive:
        archive.writestr("a.jpg", content)
    run_upscale(f"in.cbz out.cbz {size} --larger copy")
    assert zipfile.ZipFile("out.cbz").read("a.jpg") == content


def test_larger_copy_still_converts_strips_and_rejects_corrupt_files():
    exif = Image.Exif()
    exif[315] = "An artist"
    Image.fromarray(make_scene(30, 40)).save("in.png", exif=exif)
    run_upscale("in.png a.tif --width 20 --larger copy")
    run_upscale("in.png b.png --width 20 --larger copy --strip")
    for name in ("a.tif", "b.png"):
        np.testing.assert_array_equal(read_pixels(name), make_scene(30, 40))
    assert b"An artist" not in Path("b.png").read_bytes()
    Path("cut.png").write_bytes(Path("in.png").read_bytes()[:-200])
    run_upscale("cut.png c.png --width 20 --larger copy", 1)
    assert not Path("c.png").exists()


def test_larger_shrink_is_the_default_and_is_reported():
    Image.fromarray(make_scene(30, 40)).save("in.png")
    assert "downscaled. See --larger" in run_and_get_stderr("in.png out.png --width 20")
    assert Image.open("out.png").size == (20, 15)


@pytest.mark.parametrize(
    "options", ["--pad", "--fill 9x9 --pad", "--larger copy", "--fit 9x9 --pad --larger copy"]
)
def test_pad_and_larger_are_refused_where_they_cannot_apply(options):
    write_test_images("in.png")
    assert run_and_get_stderr(f"in.png {options}", 2).count("\n") == 1


@pytest.mark.parametrize("options", [{"pad": True}, {"larger": "copy"}])
def test_pad_and_larger_copy_are_refused_for_video(options):
    video = io.BytesIO(b"YUV4MPEG2 W16 H16 F25:1 Cmono\nFRAME\n" + bytes(256))
    with pytest.raises(sparseup.OptionError, match="not to video"):
        sparseup.upscale_file(video, io.BytesIO(), fit="8x8", **options)


@pytest.mark.parametrize(
    ("box", "size", "notice"),
    [("4x6in", (120, 80), ""), ("4x6in-portrait", (80, 120), "crops 50%"), ("90x90", (90, 90), "")],
)
def test_fill_reports_a_crop_of_more_than_a_quarter(box, size, notice):
    Image.fromarray(make_scene(30, 40)).save("group.png")
    stderr = run_and_get_stderr(f"group.png out.png --fill {box} --dpi 20")
    assert Image.open("out.png").size == size and notice in stderr and bool(stderr) == bool(notice)


@pytest.mark.parametrize(
    ("line", "notice"),
    [
        ("out.qoi --dpi 300", "--dpi is not stored"),
        ("out.png --background red", "--background is not applied"),
    ],
)
def test_an_option_that_the_format_cannot_apply_gets_a_notice(line, notice):
    Image.fromarray(make_scene(channels=4)).save("in.png")
    assert notice in run_and_get_stderr(f"in.png {line}")
