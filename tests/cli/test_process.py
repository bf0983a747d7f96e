"""Subprocess tests: signals, imports and an unwritable cache."""

import os
import signal
import subprocess
import sys
import time

import pytest
from PIL import Image

from sparseup import upscale_files
from tests.commands import ENVIRONMENT, build_command, posix, read_directory_files, start_command
from tests.fake_model import FakeModel, make_scene

COMMAND = [sys.executable, "-m", "sparseup"]
ENABLE_SIGINT = "import signal, time; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
"""Background processes inherit an ignored SIGINT."""
BLOCK_IN_MODEL = ENABLE_SIGINT + "tests.fake_model.FakeModel._build_upscaler = lambda *_: time.sleep(600)"


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "in").mkdir()
    for index in range(4):
        Image.fromarray(make_scene(seed=index)).save(tmp_path / f"in/{index}.jpg")
    return tmp_path / "in"


@posix
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_a_run_terminated_mid_file_can_be_resumed(tmp_path, photos, name):
    out, stop = tmp_path / "out", getattr(signal, name)
    with start_command(photos, out, "-j", 2, prelude=BLOCK_IN_MODEL) as process:
        try:
            while process.poll() is None and len(list(out.glob(".*"))) < 2:
                time.sleep(0.01)
            process.send_signal(stop)
            assert process.wait(60) == -stop  # A shell loop continues unless the signal kills it.
        finally:
            process.kill()
        assert b"Traceback" not in process.stderr.read()
    assert len(read_directory_files(out)) == (2 if stop == signal.SIGKILL else 0)
    upscale_files(photos, out, model=FakeModel())
    upscale_files(photos, tmp_path / "undisturbed", model=FakeModel())
    assert read_directory_files(out) == read_directory_files(tmp_path / "undisturbed")


def test_sigint_interrupts_a_wait_and_removes_partial_files(tmp_path, photos):
    """The signal is raised in a worker thread, so it wakes no wait, as on Windows."""
    blocking_prelude = (
        "tests.fake_model.FakeModel._build_upscaler = lambda *_: "
        "(time.sleep(0.3), signal.raise_signal(2), time.sleep(600))"
    )
    with start_command(
        photos, tmp_path / "out", "-j", 1, prelude=ENABLE_SIGINT + blocking_prelude
    ) as process:
        assert b"Stopped with 0 done" in process.communicate(timeout=60)[1]
    assert process.returncode == (0xC000013A if os.name == "nt" else -2) and not read_directory_files(
        tmp_path / "out"
    )


@posix
@pytest.mark.parametrize("module", ["click", "sparseup.batch.plan"])
def test_ctrl_c_during_an_import_shows_no_traceback(photos, module):
    prelude = f"""{ENABLE_SIGINT}import sys
class Finder:
    def find_spec(name, *_):
        if name == "{module}":
            try:
                signal.raise_signal(2)
            except KeyboardInterrupt as error:
                raise ImportError from error  # As compiled modules do.
sys.meta_path.insert(0, Finder)"""
    with start_command(photos, prelude=prelude) as process:
        assert process.communicate() == (b"", b"") and process.returncode == -2


@posix
@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("in out -v <&- >&- 2>&-", 0, b""),
        ("in out -v 2>/dev/full", 0, b""),
        ("- out.png <&-", 1, b"Error: Standard input is closed.\n"),
        ("in/0.jpg - >&-", 1, b"Error: Standard output is closed.\n"),
        (
            "in --dry-run >/dev/full",
            1,
            b"Error: Standard output: cannot be written: No space left on device.\n",
        ),
        ("--help >/dev/full", 1, b"Error: Standard output: No space left on device.\n"),
    ],
)
def test_standard_streams_that_are_closed_or_full(tmp_path, photos, arguments, status, message):
    if "full" in arguments and not os.path.exists("/dev/full"):
        pytest.skip("this system has no /dev/full")
    shell = ["sh", "-c", f'"$@" {arguments}', "sh", *build_command()]
    completed = subprocess.run(shell, cwd=tmp_path, env=ENVIRONMENT, capture_output=True)
    assert (completed.returncode, completed.stderr, len(read_directory_files(tmp_path / "out"))) == (
        status,
        message,
        0 if status else 4,
    )


def test_pipes_are_binary(photos):
    content = (photos / "0.jpg").read_bytes()
    with start_command("-", "-f", "png") as process:
        output = process.communicate(content * 2)[0]
    assert process.returncode == 0 and output.count(b"\x89PNG\r\n\x1a\n") == 2


@pytest.mark.parametrize("arguments", [[], ["upscale"]])
def test_help_imports_nothing_heavy(arguments):
    result = subprocess.run(
        [sys.executable, "-Ximporttime", *COMMAND[1:], *arguments, "--help"], capture_output=True
    )
    assert b"Examples:" in result.stdout
    assert not any(name in result.stderr for name in (b"numba", b"numpy", b"PIL"))


def test_one_png_imports_nothing_that_only_others_need(tmp_path):
    Image.fromarray(make_scene()).save(tmp_path / "a.png")
    arguments = [sys.executable, "-Ximporttime", *build_command(tmp_path / "a.png")[1:]]
    imports = subprocess.run(arguments, env=ENVIRONMENT, capture_output=True, check=True).stderr
    assert not any(
        name in imports for name in (b"PIL", b"api.comic_archive", b"api.video", b"runtime.processes")
    )


def test_runs_without_a_writable_cache_and_prints_one_compilation_notice(tmp_path, photos):
    blocked = str(photos / "0.jpg")  # Even root cannot create a directory under a file.
    environment = os.environ | dict.fromkeys(("HOME", "XDG_CACHE_HOME", "SPARSEUP_CACHE"), blocked)
    with (photos / "0.jpg").open("rb") as source, (tmp_path / "out").open("wb") as target:
        result = subprocess.run(
            [*COMMAND, "upscale", "-", "-", "-f", "png"],
            env=environment,
            stdin=source,
            stdout=target,
            stderr=subprocess.PIPE,
        )
    assert (result.returncode, result.stderr.count(b"Compiling"), result.stderr.count(b"\n")) == (0, 1, 1)
    assert Image.open(tmp_path / "out").size == (64, 48)
