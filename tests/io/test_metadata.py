import json
import struct
from itertools import pairwise

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps, PngImagePlugin

from sparseup.image.metadata import ifd
from sparseup.image.metadata.exif import Exif
from sparseup.image.metadata.ifd import Field
from sparseup.image.metadata.tags import Tag
from sparseup.image.metadata.transform import Transform
from tests.fake_model import compute_mean_difference, downscale_by_mean, make_scene

PROFILE = imagecodecs.cms_profile("adobergb")
METADATA_SUFFIXES = [".png", ".jpg", ".tif", ".webp", ".avif"]
XMP = b"""<x:xmpmeta><rdf:Description tiff:ImageWidth="32" tiff:XResolution='300/1' dc:title="Mine 32"
 GCamera:MotionPhoto="1"><exif:PixelYDimension>24</exif:PixelYDimension>
<xmp:Thumbnails><rdf:li>old</rdf:li></xmp:Thumbnails></rdf:Description></x:xmpmeta>"""


def build_camera_exif():
    exif = Image.Exif()
    exif.update({271: "Maker", 282: 300.0, 283: 300.0, 296: 2})
    exif.get_ifd(0x8769).update({40962: 32, 40963: 24, 33434: 0.01, 41486: 1000.0, 37396: (5, 5)})
    exif.get_ifd(0x8825)[1] = "N"
    return exif.tobytes()


@pytest.mark.parametrize("suffix", METADATA_SUFFIXES)
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_once(save_image, upscale_fake, suffix, orientation):
    image = Image.fromarray(make_scene(12, 16))
    image.getexif()[274] = orientation
    source = save_image(
        image, suffix, exif=image.getexif().tobytes(), quality=100 if suffix != ".tif" else None
    )
    displayed = ImageOps.exif_transpose(image)
    result = ImageOps.exif_transpose(Image.open(upscale_fake(source, width=2 * displayed.width)))
    assert compute_mean_difference(downscale_by_mean(result), displayed) < 8


def test_heic_is_not_rotated_twice(tmp_path, upscale_fake):
    image = Image.fromarray(make_scene(32, 48))
    image.getexif()[274] = 6
    pillow_heif.encode(
        "RGB", image.size, image.tobytes(), tmp_path / "in.heic", exif=image.getexif().tobytes()
    )
    displayed = pillow_heif.open_heif(tmp_path / "in.heic").to_pillow()
    result = ImageOps.exif_transpose(Image.open(upscale_fake(tmp_path / "in.heic", ".png")))
    assert compute_mean_difference(downscale_by_mean(result), displayed) < 3


def test_rotation_swaps_unequal_densities(save_image, upscale_fake):
    exif = Image.Exif()
    exif[274] = 6
    assert Image.open(upscale_fake(save_image(make_scene(), ".jpg", dpi=(100, 200), exif=exif))).info[
        "dpi"
    ] == (
        400,
        200,
    )


@pytest.mark.parametrize(
    ("first", "second"),
    [*zip(METADATA_SUFFIXES, METADATA_SUFFIXES, strict=True), *pairwise(METADATA_SUFFIXES)],
)
def test_metadata_is_kept_and_corrected(save_image, upscale_fake, first, second):
    source = save_image(
        make_scene(),
        ".png",
        exif=build_camera_exif(),
        icc_profile=PROFILE,
        dpi=(300, 300),
        pnginfo=build_pnginfo(XMP),
    )
    source = upscale_fake(source, first, scale=1).rename(source.with_name(f"middle{first}"))
    result = Image.open(upscale_fake(source, second))
    exif = result.getexif()
    details = exif.get_ifd(0x8769)
    assert result.info["icc_profile"] == PROFILE
    assert compute_mean_difference(downscale_by_mean(result), make_scene()) < 3
    assert (exif[271], exif[282], exif[283], exif.get_ifd(0x8825)[1]) == ("Maker", 600, 600, "N")
    assert details == {40962: 64, 40963: 48, 33434: 0.01, 41486: 2000, 37396: (10, 10)}
    if second not in (".webp", ".avif"):
        assert result.info["dpi"] == pytest.approx((600, 600), abs=0.02)
    assert result.info["xmp"] == (
        b"""<x:xmpmeta><rdf:Description tiff:ImageWidth="64" tiff:XResolution='600/1' dc:title="Mine 32"\n>"""
        b"<exif:PixelYDimension>48</exif:PixelYDimension>\n</rdf:Description></x:xmpmeta>"
    )
    assert not upscale_fake.result.notices


def build_pnginfo(xmp=b"", **items):
    info = PngImagePlugin.PngInfo()
    if xmp:
        info.add_itxt("XML:com.adobe.xmp", xmp.decode(), zip=True)
    for key, value in items.items():
        info.add_text(key, value)
    return info


@pytest.mark.parametrize(("dpi", "expected"), [("scale", 450), ("keep", 300), (72, 72)])
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".bmp"])
def test_dpi_option(save_image, upscale_fake, suffix, dpi, expected):
    result = Image.open(upscale_fake(save_image(make_scene(), suffix, dpi=(300, 300)), scale=1.5, dpi=dpi))
    assert result.info["dpi"] == pytest.approx((expected, expected), abs=0.02)


def test_no_density_is_invented(save_image, upscale_fake):
    exif = Image.Exif()
    exif[271] = "Maker"
    assert "dpi" not in Image.open(upscale_fake(save_image(make_scene(), ".jpg", exif=exif), ".png")).info


@pytest.mark.parametrize("suffix", METADATA_SUFFIXES)
def test_strip_leaves_only_colour(save_image, upscale_fake, suffix):
    source = save_image(
        make_scene(),
        exif=build_camera_exif(),
        icc_profile=PROFILE,
        pnginfo=build_pnginfo(XMP, Comment="Mine", Title="Mine"),
    )
    result = upscale_fake(source, suffix, strip=True)
    assert Image.open(result).info["icc_profile"] == PROFILE
    assert b"Maker" not in result.read_bytes() and b"Mine" not in result.read_bytes()


def test_thumbnail_is_dropped_and_maker_note_keeps_its_offset(save_image, upscale_fake):
    dialect, note = ifd.Dialect(">"), Field(ifd.UNDEFINED, b"note with offsets")
    main = bytearray(dialect.pack({Tag.EXIF: Field(ifd.LONG, {Tag.MAKER_NOTE: note})}, 100))
    struct.pack_into(">I", main, dialect.get_next_ifd_offset(1), 8)
    thumbnail = (
        dialect.pack({513: Field(ifd.LONG, (50,)), 514: Field(ifd.LONG, (9,))}, 8).ljust(42) + b"THUMBNAIL"
    )
    block = b"Exif\0\0" + (dialect.pack_header(100) + thumbnail).ljust(100) + main
    result = Image.open(upscale_fake(save_image(make_scene(), ".jpg", exif=block)))
    assert b"THUMBNAIL" not in result.info["exif"]
    assert result.info["exif"].index(note.values) == block.index(note.values)
    assert result.getexif().get_ifd(0x8769)[Tag.MAKER_NOTE] == note.values


@given(st.lists(st.tuples(st.integers(0, 200), st.integers(0, 255)), max_size=6), st.integers(0, 260))
def test_corrupt_exif_never_raises(changes, length):
    data = bytearray(build_camera_exif().ljust(260))
    for offset, value in changes:
        data[offset] = value
    exif = (
        Exif.parse(bytes(data[:length])).reset_orientation().apply_transform(Transform.resize((4, 4), (9, 9)))
    )
    assert Exif.parse(exif.replace_density(exif.density).to_bytes()).orientation == 1


def test_png_keeps_its_colour_chunks_and_text(save_image, upscale_fake):
    info = build_pnginfo(Title="Título", Comment="日本語", **{"Thumb::Image::Width": "32"})
    chunks = {b"gAMA": b"\0\1\x86\xa0", b"cHRM": bytes(range(32)), b"sRGB": b"\1", b"cICP": b"\x0c\x0d\0\0"}
    for name, content in chunks.items():
        info.add(name, content)
    result = upscale_fake(save_image(make_scene(), pnginfo=info))
    assert all(name + content in result.read_bytes() for name, content in chunks.items())
    assert Image.open(result).text == {"Title": "Título", "Comment": "日本語"}
    assert compute_mean_difference(downscale_by_mean(Image.open(result)), make_scene()) < 1


def test_cicp_round_trips_through_avif_and_becomes_a_profile_in_jpeg(save_image, upscale_fake):
    info = build_pnginfo()
    info.add(b"cICP", b"\x0c\x0d\0\1")
    avif = upscale_fake(save_image(np.tile(np.uint8([200, 100, 50]), (8, 8, 1)), pnginfo=info), ".avif")
    assert b"cICP\x0c\x0d\0\1" in upscale_fake(avif, ".png").read_bytes()
    assert Image.open(upscale_fake(avif, ".jpg")).info["icc_profile"][16:20] == b"RGB "
    # Display P3's (200, 100, 50), by the matrix in CSS Color 4.
    assert Image.open(upscale_fake(avif, ".tga")).getpixel((3, 3)) == pytest.approx((215, 93, 31), abs=1)


def test_bmp_keeps_its_profile(save_image, upscale_fake):
    assert (
        Image.open(
            upscale_fake(upscale_fake(save_image(make_scene(), icc_profile=PROFILE), ".bmp"), ".png")
        ).info["icc_profile"]
        == PROFILE
    )


def test_jpeg_keeps_its_caption_and_comment(tmp_path, upscale_fake):
    caption = b"\x1c\x02\x78\0\3Cat"
    tifffile.imwrite(tmp_path / "in.tif", make_scene(), extratags=[(33723, 7, len(caption), caption, False)])
    jpeg = upscale_fake(tmp_path / "in.tif", ".jpg")
    assert Image.open(jpeg).info["photoshop"] == {0x404: caption}
    assert caption in upscale_fake(jpeg, ".tif").read_bytes()


def test_metadata_too_long_for_jpeg_is_reported(save_image, upscale_fake):
    result = upscale_fake(
        save_image(make_scene(), pnginfo=build_pnginfo(b"x" * 70000, Comment="Hello")), ".jpg"
    )
    assert Image.open(result).info["comment"] == b"Hello"
    assert "XMP" in upscale_fake.result.notices[0]


@pytest.mark.parametrize("point", [False, True])
def test_geotiff_keeps_its_georeference(tmp_path, upscale_fake, point):
    matrix = (30.0, 1, 0, 500, 2, -30, 0, 900, 0, 0, 0, 0, 0, 0, 0, 1)
    tags = {33550: ("d", (30.0, 30, 0)), 33922: ("d", (4.0, 0, 0, 500, 900, 0)), 34264: ("d", matrix)}
    tags |= {34735: ("H", (1, 1, 0, 1, 1025, 0, 1, 1 + point)), 42113: ("s", "-9999")}
    heights = np.full((8, 8), 120, np.int16)
    heights[:3] = -9999
    tifffile.imwrite(
        tmp_path / "in.tif", heights, extratags=[(t, k, len(v), v, False) for t, (k, v) in tags.items()]
    )
    with tifffile.TiffFile(upscale_fake(tmp_path / "in.tif", scale=3)) as file:
        values = {tag.code: tag.value for tag in file.pages[0].tags}
        np.testing.assert_array_equal(file.asarray(), heights.repeat(3, 0).repeat(3, 1))
    # The centre of the first old pixel is the centre of the new pixel (1, 1).
    assert values[33550] == (10, 10, 0)
    assert values[33922] == (12 + point, point, 0, 500, 900, 0)
    corner = np.reshape(values[34264], (4, 4)) @ (point, point, 0, 1)
    np.testing.assert_allclose(corner[:2], (500, 900))
    assert values[42113] == "-9999"


@pytest.mark.parametrize("marker", ["nan", "-9999", "none"])
def test_nodata_value_outside_the_dtype_is_ignored(tmp_path, upscale_fake, marker):
    tifffile.imwrite(tmp_path / "in.tif", make_scene()[..., 0], extratags=[(42113, "s", 0, marker, False)])
    assert (
        compute_mean_difference(
            downscale_by_mean(tifffile.imread(upscale_fake(tmp_path / "in.tif"))), make_scene()[..., 0]
        )
        < 1
    )


def test_microscopy_pixel_sizes_are_rescaled(tmp_path, upscale_fake):
    source, stack = tmp_path / "in.tif", make_scene(channels=5, dtype=np.uint16).transpose(2, 0, 1)
    tifffile.imwrite(
        source, stack, imagej=True, resolution=(2.5, 2.5), metadata={"unit": "um", "axes": "ZYX"}
    )
    with tifffile.TiffFile(upscale_fake(source, dpi="keep")) as file:
        assert (file.series[0].shape, file.series[0].axes) == ((5, 48, 64), "ZYX")
        assert (file.pages[-1].resolution, file.imagej_metadata["unit"]) == ((5, 5), "um")
    tifffile.imwrite(source, stack, ome=True, metadata={"PhysicalSizeX": 0.4, "axes": "ZYX"})
    with tifffile.TiffFile(upscale_fake(source)) as file:
        assert file.series[0].shape == (5, 48, 64)
        assert 'PhysicalSizeX="0.2"' in file.ome_metadata
    tifffile.imwrite(source, stack, metadata={"mine": 1})
    with tifffile.TiffFile(upscale_fake(source)) as file:
        assert json.loads(file.pages[0].description) == {"shape": [5, 48, 64], "mine": 1}
