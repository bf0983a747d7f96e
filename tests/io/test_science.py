"""Maps keep their georeference and nodata, and microscopy stacks keep their structure."""

import re
from xml.etree import ElementTree

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from sparseup import OutputError, upscale, upscale_file
from sparseup.image.metadata.georeference import Sidecar
from sparseup.image.metadata.transform import Transform
from sparseup.image.types import Layout, Page
from sparseup.io.reading import read_still, read_stills
from tests.fake_model import FakeModel, make_scene

GEOTIFF_TAGS = [(33550, "d", 3, (10, 10, 0), False), (33922, "d", 6, (0, 0, 0, 500, 900, 0), False)]
RAMP = np.uint16([np.zeros(256), np.arange(256) * 257, np.zeros(256)])


@pytest.fixture
def write_geotiff(tmp_path):
    def write(pixels, missing=None, tags=(), **options):
        tags = [*GEOTIFF_TAGS, *tags, *([] if missing is None else [(42113, "s", 0, str(missing), False)])]
        tifffile.imwrite(tmp_path / "in.tif", pixels, extratags=tags, metadata=None, **options)
        return tmp_path / "in.tif"

    return write


def repeat_2x(pixels):
    return pixels.repeat(2, 0).repeat(2, 1)


@pytest.mark.parametrize(
    ("dtype", "missing"), [("u1", 0), ("u1", 255), ("u2", 0), ("i2", -9999), ("f4", 0), ("f4", -9999.9)]
)
@pytest.mark.parametrize("channels", [1, 3, 5])
def test_each_band_keeps_its_nodata_mask(write_geotiff, upscale_fake, dtype, missing, channels):
    pixels = (
        np.random.default_rng(0)
        .choice([1, 2, 250, 254, *range(60, 200, 2)], (16, 16, channels))
        .astype(dtype)
    )
    pixels[:4, :, 0] = pixels[8:, 8:] = missing
    options = {
        "photometric": "rgb" if channels == 3 else "minisblack",
        "planarconfig": "contig" if channels > 1 else None,
    }
    result = np.atleast_3d(tifffile.imread(upscale_fake(write_geotiff(pixels.squeeze(), missing, **options))))
    np.testing.assert_array_equal(result == missing, repeat_2x(pixels == missing))


def test_nodata_in_one_band_does_not_bleed(write_geotiff, upscale_fake):
    pixels = np.full((12, 12, 3), (100, 200, 300), np.int16)
    pixels[4:8, 4:8, 1] = -9999
    np.testing.assert_array_equal(
        tifffile.imread(upscale_fake(write_geotiff(pixels, -9999, photometric="rgb"))), repeat_2x(pixels)
    )


def test_palette_map_keeps_its_classes_and_nodata(write_geotiff, upscale_fake):
    classes = np.random.default_rng(0).integers(0, 99, (12, 12), np.uint8)
    source = write_geotiff(classes, 7, colormap=RAMP)
    with tifffile.TiffFile(upscale_fake(source)) as file:
        np.testing.assert_array_equal(file.asarray(), repeat_2x(classes))
        np.testing.assert_array_equal(file.pages[0].colormap, RAMP)
        assert file.pages[0].nodata == 7
    for suffix in (".png", ".webp"):
        alpha = np.asarray(Image.open(upscale_fake(source, suffix)).convert("RGBA"))[..., 3]
        np.testing.assert_array_equal(alpha == 0, repeat_2x(classes == 7))


@pytest.mark.parametrize("nodata", [np.nan, -3.4e38, np.inf, -9999])
def test_nodata_is_excluded_from_the_range_and_is_transparent(write_geotiff, upscale_fake, nodata):
    heights = make_scene(16, 16, 1, np.float32)[..., 0] * 100
    heights[:4] = nodata
    source = write_geotiff(heights, nodata if nodata == -9999 else None)
    grey, alpha = np.moveaxis(imagecodecs.imread(upscale_fake(source, ".png")), 2, 0)
    assert not alpha[:8].any() and alpha[8:].all()
    assert np.abs(grey[8::2, ::2] / 65535 - heights[4:] / heights[4:].max()).max() < 0.1
    assert not np.asarray(Image.open(upscale_fake(source, ".webp")))[:6, :, 3].any()


def test_mask_stays_a_mask(tmp_path, upscale_fake):
    mask = np.random.default_rng(0).random((24, 32)) > 0.3
    with tifffile.TiffWriter(tmp_path / "in.tif") as file:
        file.write(make_scene(), extratags=GEOTIFF_TAGS, tile=(16, 16))
        file.write(mask, subfiletype=4, photometric="mask")
    with tifffile.TiffFile(upscale_fake(tmp_path / "in.tif")) as file:
        assert file.pages[0].shape == (48, 64, 3) and file.pages[1].is_mask
        np.testing.assert_array_equal(file.pages[1].asarray(), repeat_2x(mask))
    assert Image.open(upscale_fake(tmp_path / "in.tif", ".png")).mode == "RGBA"


@pytest.mark.parametrize("planar", [False, True])
def test_tiles_stay_tiles(write_geotiff, upscale_fake, planar):
    pixels, order = make_scene(20, 37, dtype=np.uint16), (2, 0, 1) if planar else (0, 1, 2)
    source = write_geotiff(pixels.transpose(order), tile=(16, 32), photometric="rgb", planarconfig=1 + planar)
    with tifffile.TiffFile(upscale_fake(source)) as file:
        assert file.pages[0].tile == (16, 32)
        np.testing.assert_array_equal(file.asarray(), upscale(pixels, model=FakeModel()).transpose(order))


def test_map_with_an_orientation_tag_is_not_rotated(write_geotiff, upscale_fake):
    source = write_geotiff(make_scene(), tags=[(274, "H", 1, 4, False)])
    with tifffile.TiffFile(upscale_fake(source)) as file:
        tags = file.pages[0].tags
        assert (tags[274].value, tags[33550].value, tags[33922].value) == (4, (5, 5, 0), GEOTIFF_TAGS[1][3])
        np.testing.assert_array_equal(file.asarray(), upscale(make_scene(), model=FakeModel()))
    np.testing.assert_array_equal(
        Image.open(upscale_fake(source, ".png")), upscale(make_scene()[::-1], model=FakeModel())
    )


def test_rpc_coefficients_are_rescaled(write_geotiff, upscale_fake):
    terms = (-1.0, -1, 12, 16, 49, -123, 0, 12, 16, *range(83))
    with tifffile.TiffFile(
        upscale_fake(write_geotiff(make_scene(), tags=[(50844, "d", 92, terms, False)]), scale=3)
    ) as file:
        assert file.pages[0].tags[50844].value == (-1, -1, 37, 49, 49, -123, 0, 36, 48, *range(83))


def test_cropped_map_keeps_its_georeference(write_geotiff, upscale_fake):
    with tifffile.TiffFile(upscale_fake(write_geotiff(make_scene()), fill=(48, 48))) as file:
        assert file.pages[0].tags[33922].value == (-8, 0, 0, 500, 900, 0)


def test_georeference_survives_jpeg_2000(write_geotiff, upscale_fake):
    with tifffile.TiffFile(upscale_fake(upscale_fake(write_geotiff(make_scene()), ".jp2"), ".tif")) as file:
        assert file.pages[0].tags[33550].value == (2.5, 2.5, 0)


@pytest.mark.parametrize(
    ("ending", "suffix", "expected"),
    [(".wld", ".png", ".wld"), (".pgw", ".tif", ".tfw"), (".pngw", ".jpg", ".jgw")],
)
def test_sidecars_are_corrected_beside_the_result(
    tmp_path, save_image, upscale_fake, ending, suffix, expected
):
    source = save_image(make_scene())
    source.with_suffix(ending).write_bytes(b"10\r\n0\r\n0\r\n-10,0\r\n505\r\n895\r\n")
    source.with_suffix(".prj").write_text("PROJCS[]")
    (tmp_path / "in.png.aux.xml").write_text(
        '<PAMDataset><SRS>UTM</SRS><GeoTransform>500, 10, 0, 900, 0, -10</GeoTransform><GCP Pixel="3" Line="4" X="1"/>'
        '<MDI key="LINE_OFF">7</MDI><MDI key="STATISTICS_MEAN">1</MDI><Histograms><HistItem/></Histograms></PAMDataset>'
    )
    assert read_still(source).is_scientific
    result = upscale_fake(source, suffix)
    assert np.loadtxt(result.with_suffix(expected)).tolist() == [5, 0, 0, -5, 502.5, 897.5]
    assert result.with_suffix(".prj").read_text() == "PROJCS[]"
    srs, affine, point, offset = ElementTree.parse(f"{result}.aux.xml").getroot()
    assert [float(term) for term in affine.text.split(",")] == [500, 5, 0, 900, 0, -5]
    assert (srs.text, point.attrib, offset.text) == ("UTM", {"Pixel": "6", "Line": "8", "X": "1"}, "14.5")


def test_sidecar_that_cannot_be_corrected_is_reported(save_image, upscale_fake):
    source = save_image(make_scene())
    source.with_suffix(".pgw").write_text("nonsense")
    assert not upscale_fake(source).with_suffix(".pgw").exists()
    assert upscale_fake.result.notices == ("Dropped: sidecar file.",)


@given(st.integers(1, 8), st.integers(0, 4), st.integers(0, 6))
def test_world_file_follows_a_pixel_through_any_orientation(orientation, row, column):
    marked = Image.new("L", (7, 5))
    marked.putpixel((column, row), 255)
    marked.getexif()[274] = orientation
    ((y, x),) = np.argwhere(np.asarray(ImageOps.exif_transpose(marked)))
    world = Sidecar("world", "", b"3 1 2 -5 100 200").apply_transform(
        Transform.from_orientation((5, 7), orientation)
    )
    a, d, b, e, c, f = map(float, world.content.split())
    assert (a * x + b * y + c, d * x + e * y + f) == (3 * column + 2 * row + 100, column - 5 * row + 200)


def write_ome_tiff(path, *files, extra=""):
    """Write the first of `files`, a multi-file OME-TIFF set with one plane per file."""
    tiff_data = "".join(
        f'<TiffData FirstZ="{z}" IFD="0" PlaneCount="1"><UUID FileName="{name}">urn:uuid:{name}</UUID></TiffData>'
        for z, name in enumerate(sorted(files))
    )
    pixels = f'<Pixels SizeX="32" SizeY="24" SizeZ="{len(files)}">{tiff_data}</Pixels>'
    text = f'<?xml version="1.0"?><OME UUID="urn:uuid:{files[0]}"><Image>{pixels}</Image>{extra}</OME>'
    tifffile.imwrite(path / files[0], make_scene()[..., 0], description=text, metadata=None)
    return path / files[0]


def read_ome_links(path):
    root = ElementTree.fromstring(tifffile.tiffcomment(path))
    return root.get("UUID"), {link.get("FileName"): link.text for link in root.iter("UUID")}


def test_ome_points_at_the_result(tmp_path, upscale_fake):
    source = write_ome_tiff(tmp_path, "cells.ome.tif", extra='<ROI ID="1"><Union/></ROI>')
    result_uuid, files = read_ome_links(upscale_fake(source, "&.ome.tif"))
    assert files == {"out&.ome.tif": result_uuid} and result_uuid != read_ome_links(source)[0]
    assert upscale_fake.result.notices == ("Dropped: regions of interest.",)
    assert b"cells" not in upscale_fake(source, ".png").read_bytes()


def test_results_for_a_set_of_ome_files_point_at_each_other(tmp_path, upscale_fake):
    references = []
    for names in (("a.ome.tif", "b.ome.tif"), ("b.ome.tif", "a.ome.tif")):
        source, target = write_ome_tiff(tmp_path, *names), tmp_path / names[0].replace(".ome", "_x2.ome")
        upscale_file(source, target, model=FakeModel())
        references.append(read_ome_links(target))
    assert (
        references[0][1]
        == references[1][1]
        == {"a_x2.ome.tif": references[0][0], "b_x2.ome.tif": references[1][0]}
    )
    with pytest.raises(OutputError, match="set of OME-TIFF"):
        upscale_fake(source)


def test_each_ome_series_has_its_own_size(tmp_path, upscale_fake):
    with tifffile.TiffWriter(tmp_path / "in.tif", ome=True) as file:
        for size in ((24, 32), (10, 16)):
            file.write(make_scene(*size)[..., 0], metadata={"PhysicalSizeX": 1.0})
    with tifffile.TiffFile(upscale_fake(tmp_path / "in.tif", width=64)) as file:
        assert [series.shape for series in file.series] == [(48, 64), (40, 64)]
        assert re.findall('PhysicalSizeX="(.*?)"', file.ome_metadata) == ["0.5", "0.25"]
    assert [still.is_scientific for still in read_stills(tmp_path / "in.tif")] == [True, True]


@pytest.mark.parametrize("order", "<>")
def test_imagej_keeps_its_colours_ranges_and_labels(tmp_path, upscale_fake, order):
    metadata = {
        "Labels": ["DAPI", "Cy5"],
        "Ranges": (0.0, 900.0, 5.0, 2000.0),
        "Info": "63x",
        "LUTs": [np.uint8(RAMP >> 8)] * 2,
    }
    stack = make_scene(channels=2, dtype=np.uint16).transpose(2, 0, 1)
    tifffile.imwrite(
        tmp_path / "in.tif", stack, imagej=True, byteorder=order, metadata={**metadata, "ROI": b"Iout"}
    )
    with tifffile.TiffFile(upscale_fake(tmp_path / "in.tif")) as file:
        np.testing.assert_equal({name: file.imagej_metadata[name] for name in metadata}, metadata)
        assert "ROI" not in file.imagej_metadata and file.series[0].dataoffset is not None
    assert upscale_fake.result.notices == ("Dropped: regions of interest.",)


def test_imagej_lut_does_not_change_the_values(tmp_path, upscale_fake):
    values = make_scene()[..., 0]
    tifffile.imwrite(tmp_path / "in.tif", values, imagej=True, colormap=RAMP)
    with tifffile.TiffFile(upscale_fake(tmp_path / "in.tif")) as file:
        np.testing.assert_array_equal(file.asarray(), upscale(values, model=FakeModel()))
        np.testing.assert_array_equal(file.pages[0].colormap, RAMP)
    assert not np.asarray(Image.open(upscale_fake(tmp_path / "in.tif", ".png")))[..., ::2].any()


@pytest.mark.parametrize(
    ("dtype", "channels", "expected"),
    [("u1", 3, False), ("u2", 4, False), ("i2", 1, True), ("u4", 1, True), ("f4", 3, True), ("u1", 5, True)],
)
def test_scientific_data_is_detected_by_layout(dtype, channels, expected):
    assert Page(1, 1, Layout.from_channel_count(channels, dtype)).is_scientific == expected


def test_transparent_colour_of_a_png_map_is_its_nodata_value(save_image, upscale_fake):
    pixels = make_scene()[..., 0]
    pixels[4:9, 5:20] = 0
    source = save_image(pixels, transparency=0)
    source.with_suffix(".pgw").write_text("1 0 0 -1 0 0")
    result = Image.open(upscale_fake(source))
    assert (result.mode, result.info["transparency"]) == ("L", 0)
    np.testing.assert_array_equal(np.asarray(result) == 0, repeat_2x(pixels == 0))


def test_strip_drops_the_georeference_but_not_the_nodata_value(write_geotiff, upscale_fake):
    with tifffile.TiffFile(upscale_fake(write_geotiff(make_scene(), 7), strip=True)) as file:
        assert file.pages[0].nodata == 7 and 33922 not in file.pages[0].tags
