"""Helpers that run `sparseup upscale` with the fake model, in process or in a subprocess."""

import logging
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
from click.testing import CliRunner
from PIL import Image

from sparseup.batch import manifest
from sparseup.cli import group
from sparseup.methods import bundle
from tests.fake_model import FakeModel, make_scene

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes, links, FIFOs or signals")
windows = pytest.mark.skipif(os.name != "nt", reason="needs Windows")

_FAKE_MODEL_SCRIPT = """
import sparseup.methods.bundle, sparseup.__main__, tests.fake_model
sparseup.methods.bundle.load_model = lambda name: tests.fake_model.FakeModel()
{}
sparseup.__main__.main()
"""
ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}


def build_command(*arguments, prelude=""):
    return [sys.executable, "-c", _FAKE_MODEL_SCRIPT.format(prelude), "upscale", *map(str, arguments)]


def start_command(*arguments, prelude="", **options):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(build_command(*arguments, prelude=prelude), env=ENVIRONMENT, **pipes | options)


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    """Run each importing test in an empty directory, with the fake model replacing every model."""
    fake_model = FakeModel()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(bundle, "load_model", lambda name: fake_model)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS)  # The command raises it.
    return fake_model


def write_test_images(*names, seed=0):
    """Write images with widths 8, 9, 10 and so on."""
    for index, name in enumerate(names):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(make_scene(6, 8 + index, seed=seed)).save(name, None if Path(name).suffix else "PNG")


def run_upscale(line, status=0, *extra_arguments, input=None, charset="utf-8"):
    arguments = ["upscale", *line.split(), *extra_arguments]
    # The compilation notice depends on which tests ran earlier.
    with mock.patch.object(logging.getLogger("sparseup.compile"), "disabled", True):
        result = CliRunner(charset).invoke(group, arguments, input=input, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def run_and_get_stderr(line, status=0):
    """Run the command and return its standard error, with forward slashes in paths."""
    return run_upscale(line, status).stderr.replace(os.sep, "/")


def read_directory_files(directory):
    """Return the bytes of every file except the manifests, keyed by relative path."""
    files = (
        path for path in Path(directory).rglob("*") if path.is_file() and path.name != manifest.FILE_NAME
    )
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in files}


def read_image_widths(directory):
    def read_width(name):
        with Image.open(Path(directory, name)) as image:
            return image.width

    return {name: read_width(name) for name in read_directory_files(directory)}


def skip_unless_case_sensitive():
    Path("case").touch()
    ignored = Path("CASE").exists()
    Path("case").unlink()
    if ignored:
        pytest.skip("the file system is case-insensitive")
