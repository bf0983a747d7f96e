import json

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import sparseup
from sparseup import InputError, OptionError
from sparseup.cli import group
from sparseup.evaluation import metrics
from sparseup.image import resample
from tests.samples import load_photograph, write_image_directory

SETS = ("set5", "set14", "b100", "urban20")


@pytest.fixture
def directory(tmp_path):
    return write_image_directory(tmp_path / "high", [load_photograph(index, 48) for index in range(3)])


def run_cli(*arguments):
    return CliRunner().invoke(group, [str(argument) for argument in arguments])


@pytest.mark.parametrize(
    ("scale", "published"),
    [(2, (33.67, 30.23, 29.56, 27.35)), (3, (30.40, 27.54, 27.21, 24.87)), (4, (28.43, 26.00, 25.96, 23.53))],
)
def test_bicubic_scores_what_the_literature_gives(data, scale, published):
    for name, expected in list(zip(SETS, published, strict=True))[: 4 if scale == 2 else 2]:
        (score,) = sparseup.evaluate(data / "images/test" / name, ["bicubic"], [scale]).summary
        assert score.psnr == pytest.approx(expected, abs=0.01)


def test_a_score_is_that_of_upscale(directory):
    pixels = load_photograph(0, 48)
    planes = (
        metrics.extract_scoring_plane(p, 3)
        for p in (sparseup.upscale(resample.downscale(pixels, 3), 3), pixels)
    )
    assert sparseup.evaluate(directory, scales=[3]).images[0].psnr == metrics.compute_psnr(*planes)


def test_pairs_are_matched_by_name_and_imply_the_scale(directory):
    write_image_directory(
        directory / "low", [resample.downscale(load_photograph(index, 48), 3) for index in range(3)], "tif"
    )
    paired, synthesised = (
        sparseup.evaluate(directory, low_res=directory / "low"),
        sparseup.evaluate(sorted(directory.glob("*.png")), scales=[3]),
    )
    assert [(s.scale, s.psnr) for s in paired.images] == [(s.scale, s.psnr) for s in synthesised.images]


def test_pairs_of_the_wrong_size_are_refused(directory, tmp_path):
    write_image_directory(tmp_path / "low", [load_photograph(index, 20) for index in range(3)])
    with pytest.raises(InputError, match=r"48x48 and .* 20x20, which is not x2"):
        sparseup.evaluate(directory, low_res=tmp_path / "low")
    with pytest.raises(OptionError, match="--degrade"):
        sparseup.evaluate(directory, low_res=tmp_path / "low", degrade=["blur=1"])


def test_twelve_bits_in_sixteen_score_as_eight_do(tmp_path):
    grey = np.ascontiguousarray(load_photograph()[..., 1])
    gains = []
    for name, pixels in (("eight", grey), ("twelve", grey.astype(np.uint16) * 16)):
        bicubic, default = sparseup.evaluate(
            write_image_directory(tmp_path / name, [pixels]), ["bicubic", "default"]
        ).summary
        gains.append(default.psnr - bicubic.psnr)
    assert gains[0] > 1
    assert gains[1] > gains[0] - 0.1


def test_json_has_a_summary_and_each_image(directory):
    result = json.loads(
        run_cli("eval", directory, "-m", "lanczos", "-m", "default", "-s", 2, "-s", 3, "--json").stdout
    )
    assert [(row["model"], row["scale"]) for row in result["summary"]] == [
        (m, s) for s in (2, 3) for m in ("lanczos", "default")
    ]
    assert set(result["summary"][0]) == {"model", "scale", "psnr", "ssim", "seconds"}
    image_scores = [row["psnr"] for row in result["images"] if (row["model"], row["scale"]) == ("default", 2)]
    assert len(image_scores) == 3
    assert result["summary"][1]["psnr"] == pytest.approx(np.mean(image_scores))


def test_an_invalid_image_is_reported_and_the_rest_are_scored(directory):
    (directory / "empty.png").touch()
    Image.new("L", (5, 5)).save(directory / "tiny.png")
    result = run_cli("eval", directory)
    assert (result.exit_code, result.stdout.count(".png")) == (1, 3)
    assert "empty.png: is empty" in result.stderr
    assert "tiny.png: is too small" in result.stderr


def test_the_sheet_shows_the_most_detailed_region(tmp_path):
    pixels, sheet = np.full((100, 400, 3), 200, np.uint8), tmp_path / "sheet.png"
    pixels[:96, 296:392] = np.random.default_rng(0).integers(0, 256, (96, 96, 3))
    command = ("eval", write_image_directory(tmp_path / "in", [pixels]), "-m", "lanczos", "--sheet", sheet)
    assert run_cli(*command).exit_code == 0
    np.testing.assert_array_equal(np.array(Image.open(sheet))[16:208:2, -198:-6:2], pixels[:96, 296:392])
    assert "--overwrite" in run_cli(*command).stderr


@pytest.mark.parametrize("name", ["default", "patch", "conv"])
def test_models_are_listed_described_and_plotted(name, tmp_path):
    assert f"\n{name} " in run_cli("models").stdout
    assert "sparseup train" in run_cli("models", name, "--plot", tmp_path / "atoms.png").stdout
    assert len(np.unique(Image.open(tmp_path / "atoms.png"))) > 100
