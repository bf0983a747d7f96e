import base64
import html
import io
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import tifffile
from click.testing import CliRunner
from PIL import Image

import sparseup
from sparseup.cli import group
from sparseup.image.types import Layout
from sparseup.methods.bundle import SHIPPED, load_model
from sparseup.preview.region import Region, find_detailed_region
from tests.commands import model, posix  # noqa: F401
from tests.fake_model import make_scene
from tests.samples import load_photograph


def run_compare(line, status=0):
    result = CliRunner().invoke(group, ["compare", *shlex.split(line)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def read_panels(path):
    """Return the description and the pixels of each panel of a page, by its label."""
    elements = re.findall(
        r'<img alt="([^"]*)" title="([^"]*)" src="[^,]*,([^"]*)"', Path(path).read_text("utf-8")
    )
    return {
        html.unescape(label): (description, np.array(Image.open(io.BytesIO(base64.b64decode(data)))))
        for label, description, data in elements
    }


def test_panels_are_windows_of_the_full_result_with_its_diagnosis(monkeypatch):
    monkeypatch.setattr("sparseup.methods.bundle.load_model", load_model)
    pixels = np.tile(load_photograph(size=128), (3, 5, 1))
    Image.fromarray(pixels).save("in.jpg", quality=50)
    run_compare("in.jpg -m fast --at 300,200 --try '' --try '--deblur 0.8' -o page.html")
    panels = read_panels("page.html")
    assert list(panels) == ["input", "-m lanczos", "-m fast", "-m fast --deblur 0.8"]
    for label, options in (("-m fast", {}), ("-m fast --deblur 0.8", {"deblur": 0.8})):
        result = sparseup.upscale_file("in.jpg", "out.png", model="fast", overwrite=True, **options)
        assert panels[label][0] == str(result.diagnosis)
        np.testing.assert_array_equal(panels[label][1], np.array(Image.open("out.png"))[100:700, 120:1080])


def test_the_default_is_a_sheet_of_lanczos_and_every_model():
    Image.fromarray(make_scene()).save("in.png")
    assert run_compare("in.png").stdout == "in_compare.png\n"
    run_compare("in.png -o page.html")
    panels, sheet = read_panels("page.html"), np.array(Image.open("in_compare.png"))
    assert set(panels) == {"input", "-m lanczos", *(f"-m {name}" for name in SHIPPED)}
    assert sheet.tobytes().count(panels["-m default"][1][5].tobytes()) == len(SHIPPED) + 1
    assert "--overwrite" in run_compare("in.png", 1).stderr
    assert "is an input" in run_compare("in.png -o in.png --overwrite", 1).stderr


def test_a_size_in_try_replaces_the_common_one():
    Image.fromarray(make_scene(20, 40)).save("in.png")
    run_compare("in.png --width 80 --try '-s 4' --try '--fill 40x40' -o page.html")
    panels = read_panels("page.html")
    assert {pixels.shape for _, pixels in panels.values()} == {(80, 80, 3)}
    np.testing.assert_array_equal(
        panels["-m default -s 4"][1], sparseup.upscale(make_scene(20, 40), 4)[:, 40:120]
    )


@pytest.mark.parametrize("mode", ["L", "LA", "P", "1", "RGBA", "CMYK"])
def test_every_colour_mode_is_shown_as_srgb(mode):
    image = Image.fromarray(make_scene()).convert(mode)
    image.save("in.tif")
    run_compare("in.tif -m fast -o page.html")
    panels, expected = read_panels("page.html"), np.array(image.convert("RGB"))
    np.testing.assert_array_equal(panels["input"][1][::2, ::2], expected)
    assert abs(panels["-m fast"][1].mean() - expected.mean()) < 3


def test_scientific_data_is_stretched_to_the_range_of_the_region():
    values = make_scene(channels=1, dtype=np.float32)[..., 0] * 1e4 - 300
    values[0, 0] = np.nan
    tifffile.imwrite("in.tif", values)
    run_compare("in.tif -m fast -o page.html")
    assert all(np.ptp(pixels[4:]) > 240 for _, pixels in read_panels("page.html").values())


@pytest.mark.parametrize(
    ("patches", "expected"), [([(100, 900)], (100, 900)), ([(0, 0), (300, 400)], (300, 400))]
)
def test_the_default_region_is_detailed_and_prefers_the_centre(patches, expected):
    pixels = np.zeros((700, 1100, 1), np.uint8)
    for top, left in patches:
        pixels[top : top + 80, left : left + 80] = np.random.default_rng(0).integers(0, 256, (80, 80, 1))
    bounds = Region(range(700), range(1100))
    region = find_detailed_region(pixels, Layout.from_channel_count(1, np.uint8), bounds, (80, 80))
    assert (region.rows.start, region.columns.start) == pytest.approx(expected, abs=10)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--at 32,0", "outside the image"),
        ("--at middle", "takes X,Y"),
        ("-o out.jpg", ".png or .html"),
        ("--try '--quality 9'", "No such option"),
        ("--try '--denoise 500'", "from 0 to 100"),
        ("--try '-m fast -m best'", "takes one value"),
        ("--try '\"'", "No closing quotation"),
        ("--try other.png", "unexpected extra argument"),
    ],
)
def test_usage_errors_are_one_line_and_write_nothing(line, message):
    Image.fromarray(make_scene()).save("in.png")
    (error,) = run_compare(f"in.png {line}", 2).stderr.splitlines()
    assert message in error and [path.name for path in Path().iterdir()] == ["in.png"]


@posix
def test_a_private_image_gives_a_private_preview():
    Image.fromarray(make_scene()).save("in.png")
    Path("in.png").chmod(0o600)
    run_compare("in.png -m fast")
    assert Path("in_compare.png").stat().st_mode & 0o777 == 0o600
