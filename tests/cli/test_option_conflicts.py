"""Options are honoured or refused, and `--dry-run -v` predicts the diagnosis. These use the shipped models."""

import zipfile
from pathlib import Path

import pytest
from PIL import Image

import sparseup
from tests.commands import run_and_get_stderr, run_upscale
from tests.samples import load_photograph


@pytest.fixture(autouse=True)
def photograph(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS)  # The command raises it.
    Image.fromarray(load_photograph(size=64)).save("in.jpg", quality=40)


@pytest.mark.parametrize(
    "options",
    [
        "-m conv --denoise 30",
        "-m lanczos --deblur 1",
        "-m patch --keep-grain 50",
        "--content pixels --denoise 30",
        "-q -v",
        "--dry-run --report log.jsonl",
    ],
)
def test_an_option_that_would_have_no_effect_is_a_usage_error(options):
    (message,) = run_and_get_stderr(f"in.jpg {options}", 2).splitlines()
    assert message.startswith("Error: --") and [path.name for path in Path().iterdir()] == ["in.jpg"]


def test_the_library_refuses_them_too():
    with pytest.raises(sparseup.OptionError, match="--denoise needs a model that restores"):
        sparseup.upscale(load_photograph(), model="conv", denoise=30)


@pytest.mark.parametrize(
    "options", ["in.jpg -m fast", "in.jpg -m fast --deblur 0.7 --fill 80x128", "in.cbz -m fast"]
)
def test_verbose_dry_run_prints_the_diagnosis_that_the_run_applies(options):
    with zipfile.ZipFile("in.cbz", "w") as archive:
        archive.write("in.jpg")
    predicted = run_upscale(f"{options} --dry-run -v").stdout.strip()
    assert "compressed (like JPEG" in predicted and len(list(Path().iterdir())) == 2
    assert run_upscale(f"{options} -v").stderr.startswith(predicted)


def test_verbose_dry_run_reports_an_unreadable_input():
    Path("empty.png").touch()
    assert "empty.png: is empty" in run_and_get_stderr("empty.png --dry-run -v", 1)
