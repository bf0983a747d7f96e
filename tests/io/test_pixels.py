"""Each format keeps the pixels. Results are read back with independent decoders."""

import io
from dataclasses import replace

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from sparseup import upscale, upscale_file
from sparseup.io.codecs.jpeg import writing as jpeg
from sparseup.io.codecs.png import writing as png_writing
from sparseup.io.codecs.tiff import writing as tiff_writing
from sparseup.io.reading import open_image, read_still
from sparseup.runtime.thread_pool import ThreadPool
from tests.fake_model import FakeModel, compute_mean_difference, downscale_by_mean, make_scene


def upscale_bytes(data, format, **options):
    output = io.BytesIO()
    upscale_file(io.BytesIO(data), output, format=format, **{"model": FakeModel(), **options})
    return output.getvalue()


@given(
    format=st.sampled_from(["png", "tif"]),
    shape=st.tuples(st.integers(1, 20), st.integers(1, 20), st.integers(1, 4)),
    dtype=st.sampled_from([np.uint8, np.uint16]),
    scale=st.sampled_from([1.5, 2, 3]),
    block=st.integers(1, 900),
)
def test_streamed_bytes_do_not_depend_on_tiles_or_threads(format, shape, dtype, scale, block):
    pixels = make_scene(*shape, dtype)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(png_writing, "BLOCK_BYTES", block)
        patch.setattr(tiff_writing, "BLOCK_BYTES", block)
        data = upscale_bytes(imagecodecs.png_encode(pixels), format, scale=scale, threads=1)
        assert upscale_bytes(imagecodecs.png_encode(pixels), format, scale=scale, threads=3, tile=4) == data
    decoded = imagecodecs.png_decode(data) if format == "png" else imagecodecs.tiff_decode(data)
    assert decoded.dtype == dtype
    np.testing.assert_array_equal(np.atleast_3d(decoded), upscale(pixels, scale, model=FakeModel()))
    if format == "png":
        Image.open(
            io.BytesIO(data)
        ).load()  # It checks the zlib stream's checksum, which libpng only warns of.


@pytest.mark.parametrize("suffix", [".bmp", ".tga", ".webp", ".avif"])
@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA"])
def test_lossless_stays_lossless(save_image, upscale_fake, suffix, mode):
    image = Image.fromarray(make_scene(9, 11, 4)).convert(mode)
    result = upscale_fake(save_image(image), suffix, scale=3)
    expected = upscale(image, 3, model=FakeModel()).convert("RGBA")
    np.testing.assert_array_equal(Image.open(result).convert("RGBA"), expected)
    assert read_still(result).compression == 0


def test_hidden_colour_survives_lossless_webp(save_image, upscale_fake):
    source = save_image(np.tile(np.uint8([128, 128, 255, 0]), (4, 4, 1)), ".webp", lossless=True, exact=True)
    assert (np.asarray(Image.open(upscale_fake(source, alpha="separate"))) == (128, 128, 255, 0)).all()


@pytest.mark.parametrize(("mode", "key"), [("P", 0), ("L", 0), ("RGB", (0, 0, 0)), ("I;16", 0), ("1", 0)])
def test_transparent_key_becomes_alpha(save_image, upscale_fake, mode, key):
    image = Image.fromarray(np.repeat(np.uint8([[0, 255]] * 8), 8, axis=1)).convert(mode)
    alpha = imagecodecs.imread(upscale_fake(save_image(image, transparency=key)))[..., -1]
    assert not alpha[:, :12].any()
    assert (alpha[:, 20:] == np.iinfo(alpha.dtype).max).all()


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("dtype", ["u1", "i1", ">u2", "i2", "i4", "f2", "f4", ">f8"])
def test_tiff_keeps_its_type_and_bands(tmp_path, upscale_fake, dtype, planar):
    pixels = (make_scene(channels=5, dtype=float) * 100 - 20 * ("u" not in dtype)).astype(dtype)
    order = (2, 0, 1) if planar else (0, 1, 2)
    layout = {"planarconfig": "separate" if planar else "contig", "photometric": "minisblack"}
    tifffile.imwrite(tmp_path / "in.tif", pixels.transpose(order), **layout)
    result = tifffile.imread(upscale_fake(tmp_path / "in.tif"))
    assert result.dtype == pixels.dtype.newbyteorder("=")
    np.testing.assert_array_equal(result, upscale(pixels, model=FakeModel()).transpose(order))


def test_tiff_that_might_pass_four_gigabytes_is_bigtiff(save_image, upscale_fake, monkeypatch):
    monkeypatch.setattr(tiff_writing, "CLASSIC_LIMIT", 1000)
    exif = Image.Exif()
    exif.get_ifd(0x8769)[36867] = "2020:01:02 03:04:05"
    result = upscale_fake(save_image(make_scene(), exif=exif.tobytes()), ".tif")
    with tifffile.TiffFile(result) as file:
        assert file.is_bigtiff
        assert file.pages[0].tags["ExifTag"].value["DateTimeOriginal"] == "2020:01:02 03:04:05"
    np.testing.assert_array_equal(Image.open(result), upscale(make_scene(), model=FakeModel()))


@pytest.mark.parametrize("mode", ["1", "P", "LA", "CMYK", "LAB", "YCbCr"])
def test_tiff_colour_modes_keep_their_appearance(save_image, upscale_fake, mode):
    image = Image.fromarray(make_scene() // 128 * 255 if mode == "1" else make_scene())
    image = image.quantize() if mode == "P" else image.convert(mode, dither=Image.Dither.NONE)
    source = save_image(image, ".tif")
    assert Image.open(upscale_fake(source)).mode == {"1": "L", "P": "RGB", "YCbCr": "RGB"}.get(mode, mode)
    for suffix in (".tif", ".png"):
        assert compute_mean_difference(
            downscale_by_mean(Image.open(upscale_fake(source, suffix)).convert("RGB")), image.convert("RGB")
        ) < (6 if mode == "1" else 2)


def test_white_is_zero_keeps_its_values_in_tiff_and_its_appearance_elsewhere(tmp_path, upscale_fake):
    tifffile.imwrite(tmp_path / "in.tif", np.full((4, 4), 55, np.uint8), photometric="miniswhite")
    assert (tifffile.imread(upscale_fake(tmp_path / "in.tif")) == 55).all()
    for suffix in (".tif", ".png"):
        assert (np.asarray(Image.open(upscale_fake(tmp_path / "in.tif", suffix))) == 200).all()


def test_premultiplied_tiff(tmp_path, upscale_fake):
    pixels = np.zeros((16, 16, 4), np.uint8)
    pixels[4:12, 4:12] = (100, 50, 0, 100)
    tifffile.imwrite(tmp_path / "in.tif", pixels, photometric="rgb", extrasamples=["assocalpha"])
    with tifffile.TiffFile(upscale_fake(tmp_path / "in.tif")) as file:
        assert file.pages[0].extrasamples == (1,)
        assert (file.asarray()[..., :3] <= file.asarray()[..., 3:]).all()
    assert Image.open(upscale_fake(tmp_path / "in.tif", ".png")).getpixel((16, 16)) == (255, 128, 0, 100)


@pytest.mark.parametrize("marked", [True, False])
def test_cmyk_jpeg_is_not_inverted(save_image, upscale_fake, marked):
    source = save_image(Image.new("CMYK", (16, 16), (255, 0, 0, 51)), ".jpg", quality=100, dpi=(300, 300))
    if not marked:
        source.write_bytes(source.read_bytes().replace(b"Adobe", b"Other"))
    result = Image.open(upscale_fake(source))
    assert ("adobe" in result.info) == marked
    assert result.mode == "CMYK"
    assert compute_mean_difference(result, np.tile([255, 0, 0, 51], (32, 32, 1))) < 1
    assert Image.open(upscale_fake(source, ".png")).getpixel((5, 5)) == (0, 204, 204)


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_jpeg_written_in_blocks_decodes_like_a_single_pass_jpeg(save_image, upscale_fake, monkeypatch, mode):
    monkeypatch.setattr(jpeg, "_MCUS_PER_TASK", 5)
    image, reference = Image.fromarray(make_scene(45, 13)).convert(mode), io.BytesIO()
    upscale(image, model=FakeModel()).save(reference, "JPEG", quality=95, subsampling=0)
    np.testing.assert_array_equal(
        Image.open(upscale_fake(save_image(image, ".tif"), ".jpg", threads=2)), Image.open(reference)
    )


def test_jpeg_is_written_at_quality_95_without_subsampling(save_image, upscale_fake):
    source = save_image(make_scene(), ".jpg", quality=50)
    assert [layer[1:3] for layer in Image.open(upscale_fake(source)).layer] == [(1, 1)] * 3
    assert read_still(upscale_fake(source)).compression == 5
    assert read_still(upscale_fake(source, quality=80)).compression == 20


@pytest.mark.parametrize("bits", [10, 12])
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_high_bit_depth_avif_keeps_its_depth(tmp_path, upscale_fake, bits, channels):
    pixels = make_scene(channels=channels, dtype=np.uint16) >> (16 - bits)
    (tmp_path / "in.avif").write_bytes(imagecodecs.avif_encode(pixels, 95, bitspersample=bits, speed=10))
    assert (
        compute_mean_difference(
            downscale_by_mean(np.atleast_3d(imagecodecs.imread(upscale_fake(tmp_path / "in.avif")))), pixels
        )
        < 2**bits / 100
    )
    wide = np.atleast_3d(imagecodecs.imread(upscale_fake(tmp_path / "in.avif", ".png")))
    assert compute_mean_difference(downscale_by_mean(wide), pixels << (16 - bits)) < 650


@pytest.mark.parametrize(("channels", "dtype"), [(3, np.uint8), (4, np.uint16), (1, np.uint16)])
def test_heic_is_written_and_read(tmp_path, upscale_fake, channels, dtype):
    pixels = make_scene(32, 32, channels, dtype)
    imagecodecs.imwrite(tmp_path / "in.png", pixels)
    heic = upscale_fake(tmp_path / "in.png", ".heic")
    assert pillow_heif.open_heif(heic).info["bit_depth"] == (8 if dtype == np.uint8 else 10)
    round_trip = np.atleast_3d(imagecodecs.imread(upscale_fake(heic, ".png")))
    assert compute_mean_difference(downscale_by_mean(round_trip, 4), pixels) < np.iinfo(dtype).max / 50


@pytest.mark.parametrize("format", ["jpg", "webp", "avif", "gif", "bmp"])
def test_threads_do_not_change_the_bytes(format):
    data = imagecodecs.png_encode(make_scene(90, 90))
    assert upscale_bytes(data, format, quality=70, threads=1) == upscale_bytes(
        data, format, quality=70, threads=5
    )


def test_twelve_bit_tiff_stays_twelve_bits(tmp_path, upscale_fake):
    pixels = make_scene(9, 7, 1, np.uint16)[..., 0] >> 4
    (tmp_path / "in.avif").write_bytes(imagecodecs.avif_encode(pixels, 100, bitspersample=12))
    with open_image(tmp_path / "in.avif", 99) as (_, image), (tmp_path / "in.tif").open("wb") as stream:
        frames = (([frame], delay) for frame, delay in image.frames)
        tiff_writing.write(stream, replace(image, frames=frames), None, ThreadPool(1))
    with tifffile.TiffFile(upscale_fake(tmp_path / "in.tif")) as file:
        assert file.pages[0].bitspersample == 12
        np.testing.assert_array_equal(file.asarray(), upscale(pixels, model=FakeModel()))


def test_content_decides_how_a_file_is_read(save_image, upscale_fake):
    source = save_image(make_scene(), ".jpg", format="PNG")
    assert Image.open(upscale_fake(source)).format == "JPEG"
    assert upscale_fake.result.denoise == 0


def assert_no_larger_than_pillows(source, upscale_fake):
    result, reference = upscale_fake(source, ".png", model="default", content="art"), io.BytesIO()
    Image.open(result).save(reference, "PNG")
    assert result.stat().st_size < 1.1 * reference.tell()


def test_png_of_flat_art_is_small(save_image, upscale_fake):
    image = Image.new("RGB", (300, 200), "white")
    ImageDraw.Draw(image).ellipse((20, 20, 220, 180), "red", "navy", 5)
    assert_no_larger_than_pillows(save_image(image), upscale_fake)


@pytest.mark.parametrize("name", ["screens/008b", "screens/010a", "set5/bird"])
def test_png_of_a_real_image_is_small(data, upscale_fake, name):
    assert_no_larger_than_pillows(data / f"images/test/{name}.webp", upscale_fake)
