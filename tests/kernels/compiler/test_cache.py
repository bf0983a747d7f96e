import logging
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import sparseup
from sparseup.kernels.compiler import cache
from sparseup.kernels.compiler.kernel import kernel
from tests.commands import ENVIRONMENT
from tests.samples import load_photograph

PACKAGE = Path(sparseup.__file__).parent


@pytest.fixture
def compiles(tmp_path, monkeypatch, caplog):
    """Return a function that runs a fresh copy of a kernel, checks its result, and returns whether it was compiled."""
    monkeypatch.setattr(cache, "_get_cache_directory", lambda: tmp_path / "cache")
    caplog.set_level(logging.INFO, "sparseup.compile")

    def run(factor=3):
        def multiply(value, out):
            out[0] = value * factor

        caplog.clear()
        kernel(multiply)(5, out := np.zeros(1))
        assert out[0] == 5 * factor
        return bool(caplog.records)

    return run


def test_a_kernel_is_compiled_once_for_each_set_of_constants(compiles):
    assert [compiles(3), compiles(3), compiles(4), compiles(4), compiles(3)] == [
        True,
        False,
        True,
        False,
        False,
    ]


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda saved: b"",
        lambda saved: saved[:-9],
        lambda saved: saved[:99] + bytes([saved[99] ^ 1]) + saved[100:],
    ],
    ids=["empty", "truncated", "flipped"],
)
def test_a_corrupt_entry_is_replaced(compiles, tmp_path, corrupt):
    compiles()
    (entry,) = (tmp_path / "cache").iterdir()
    entry.write_bytes(corrupt(entry.read_bytes()))
    assert [compiles(), compiles()] == [True, False]


def test_kernels_run_without_a_writable_cache(compiles, tmp_path):
    (tmp_path / "cache").write_text("a file where the directory should be")
    assert [compiles(), compiles()] == [True, True]


@pytest.mark.skipif(os.name != "posix", reason="Windows has no POSIX modes")
def test_other_users_can_read_the_cache_but_not_write_it(compiles, tmp_path):
    before = os.umask(0)
    try:
        compiles()
    finally:
        os.umask(before)
    directory = tmp_path / "cache"
    assert [path.stat().st_mode & 0o777 for path in (directory, *directory.iterdir())] == [0o755, 0o644]


def test_environment_variables_override_the_platform_cache_directory(tmp_path, monkeypatch):
    def get_root():
        return cache._get_cache_directory.__wrapped__().parent

    monkeypatch.setenv("SPARSEUP_CACHE", str(tmp_path / "ours"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "all"))
    assert get_root() == tmp_path / "ours"
    monkeypatch.setenv("SPARSEUP_CACHE", "~/kernels")
    assert get_root() == Path.home() / "kernels"
    monkeypatch.setenv("SPARSEUP_CACHE", "")
    assert get_root() == tmp_path / "all/sparseup"
    monkeypatch.delenv("XDG_CACHE_HOME")
    defaults = {
        "win32": Path(os.environ.get("LOCALAPPDATA", ""), "sparseup/Cache"),
        "darwin": Path.home() / "Library/Caches/sparseup",
    }
    assert get_root() == defaults.get(sys.platform, Path.home() / ".cache/sparseup")


def test_an_edit_to_any_file_of_the_kernels_recompiles(tmp_path, monkeypatch, caplog):
    copy = shutil.copytree(PACKAGE / "kernels", tmp_path / "kernels", ignore=shutil.ignore_patterns("*.pyc"))
    monkeypatch.setattr(cache, "__file__", str(copy / "compiler/cache.py"))
    monkeypatch.setattr(cache, "_get_cache_directory", cache._get_cache_directory.__wrapped__)
    monkeypatch.setenv("SPARSEUP_CACHE", str(tmp_path / "cache"))
    caplog.set_level(logging.INFO, "sparseup.compile")

    def compiles():
        caplog.clear()
        assert cache.load_or_compile("name", lambda: b"code") == b"code"
        return bool(caplog.records)

    files = [Path(directory, name) for directory, _, names in os.walk(copy) for name in names]
    assert {"kernels", "compiler", "sparse"} <= {path.parent.name for path in files}
    assert [compiles(), compiles()] == [True, False]
    for path in files:
        path.write_bytes(path.read_bytes() + b"\n")
        assert compiles(), path


def test_a_second_process_does_not_import_numba(tmp_path):
    script = """
import sys, sparseup
sparseup.upscale_file("in.png", "out.png", scale=2.5, overwrite=True)
for solver in ("omp", "fista"):
    sparseup.upscale_file("in.png", "out.png", model="patch", solver=solver, overwrite=True)
print("numba" in sys.modules)
"""
    pixels = load_photograph(size=32)
    Image.fromarray(np.dstack([pixels, pixels[..., 0] // 128 * 255])).save(tmp_path / "in.png")
    # The cache is the one that the other tests use, so the first run may have little left to compile.
    options = {"cwd": tmp_path, "env": ENVIRONMENT, "capture_output": True, "check": True, "text": True}
    runs = [subprocess.run([sys.executable, "-c", script], **options) for _ in range(2)]
    assert runs[1].stdout.strip() == "False"
