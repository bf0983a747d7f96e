"""A result, its sidecars and its manifest entry are written, resumed and cleaned up as one transaction."""

import errno
import os
import signal
import threading
from pathlib import Path

import pytest

from sparseup import upscale_file, upscale_files
from sparseup.batch import fingerprint, manifest
from sparseup.runtime import locks
from tests.commands import (  # noqa: F401
    model,
    posix,
    read_directory_files,
    run_and_get_stderr,
    run_upscale,
    start_command,
    write_test_images,
)


@pytest.fixture(autouse=True)
def exact_timestamps(monkeypatch):
    """Trust the timestamps of inputs that were only just written, so that resuming uses the stat keys."""
    monkeypatch.setattr(fingerprint, "_MTIME_RESOLUTION_NS", 0)


def write_map(pixel_size=2, image="in/map.png", world_file="in/map.pgw"):
    write_test_images(image)
    Path(world_file).write_text(f"{pixel_size}\n0\n0\n-{pixel_size}\n100\n200\n")


def read_pixel_size(path="big/map.pgw"):
    return float(Path(path).read_text().split()[0])


def run_and_get_status(**options):
    (result,) = upscale_files("in", "big", **options)
    return result.status


@pytest.mark.parametrize(
    ("image", "world_file", "expected"),
    [
        ("m.png", "m.PGW", "m.pgw"),
        ("m.PNG", "m.pgw", "m.pgw"),
        ("m.tif", "m.Tfw", "m.tfw"),
        ("m.jpg", "m.JPGW", "m.jgw"),
        ("m.webp", "m.wpw", "m.wpw"),
        ("m.bmp", "m.WLD", "m.wld"),
    ],
)
def test_sidecar_suffix_may_have_any_case(image, world_file, expected):
    write_map(2, f"in/{image}", f"in/{world_file}")
    Path("in/m.PRJ").write_text("PROJCS[]")
    assert "not copied" not in run_and_get_stderr("in big")
    files = {name.lower(): content for name, content in read_directory_files("big").items()}
    assert files.keys() == {image.lower(), expected, "m.prj"} and files[expected].startswith(b"1.0")


def test_sidecar_without_an_image_is_reported():
    write_map(world_file="in/other.pgw")
    assert "in/other.pgw" in run_and_get_stderr("in big -v")


@pytest.mark.parametrize("has_manifest", [True, False])
@pytest.mark.parametrize("deleted", [["map.pgw"], ["map.prj"], ["map.pgw", "map.prj"]])
def test_deleted_sidecar_is_written_again(deleted, has_manifest):
    write_map()
    Path("in/map.prj").write_text("PROJCS[]")
    assert [run_and_get_status(), run_and_get_status()] == ["done", "skipped"]
    expected = read_directory_files("big")
    for name in deleted + [manifest.FILE_NAME] * (not has_manifest):
        Path("big", name).unlink()
    assert "skipped" not in run_upscale("in big --dry-run").stdout
    assert not Path("big", deleted[0]).exists()
    assert [run_and_get_status(), run_and_get_status()] == ["done", "skipped"]
    assert read_directory_files("big") == expected


def test_edited_source_sidecar_updates_the_result_but_never_an_edited_one():
    write_map()
    assert run_and_get_status() == "done" and read_pixel_size() == 1
    Path("big/map.png").unlink()  # As after a kill between the two renames.
    assert run_and_get_status() == "done"
    write_map(10)
    assert run_and_get_status() == "done" and read_pixel_size() == 5
    Path("big/map.pgw").write_text("7")
    assert run_and_get_status() == "skipped"
    write_map(4)
    assert run_and_get_status(update=True) == "failed" and read_pixel_size() == 7
    assert "map.pgw beside its result is not from this run" in run_and_get_stderr(
        "in big --strip --overwrite"
    )
    assert read_pixel_size() == 7


def test_replaced_result_leaves_none_of_its_old_sidecars():
    write_map()
    run_upscale("in big")
    assert "sidecar" not in run_and_get_stderr("in big --strip --overwrite")
    assert list(read_directory_files("big")) == ["map.png"]
    run_upscale("in big --overwrite")
    Path("in/map.pgw").unlink()
    assert run_and_get_status() == "done" and list(read_directory_files("big")) == ["map.png"]


def test_sidecar_that_another_result_uses_is_not_removed():
    write_map(world_file="in/map.wld")
    write_test_images("in/map.bmp")
    run_upscale("in big")
    run_upscale("in/map.png big/ --strip --overwrite")
    assert read_pixel_size("big/map.wld") == 1


def test_map_result_is_not_taken_for_an_input_by_a_repeated_wildcard():
    write_map()
    write_test_images("in/a.png", "in/b.png")
    for _ in range(2):
        run_upscale(" ".join(sorted(path.as_posix() for path in Path("in").glob("*.png"))))
    assert len(list(Path("in").glob("*.png"))) == 6


def test_input_sidecar_is_never_overwritten_or_silently_dropped():
    write_map(world_file="in/map.wld")
    before = read_directory_files("in")
    assert "map.wld: is an input" in run_and_get_stderr("in/map.png in/map.jpg --overwrite", 1)
    assert read_directory_files("in") == before
    assert "sidecar" in run_and_get_stderr("in/map.png -")


@pytest.mark.parametrize("free_bytes", [0, 20])
def test_result_whose_entry_does_not_fit_on_the_disk_fails_and_changes_nothing(monkeypatch, free_bytes):
    open_file, remaining = manifest.Manifest._open_file, [free_bytes]

    def open_on_full_disk(self, *arguments):
        stream = open_file(self, *arguments)

        def write(data):
            if not remaining[0]:
                raise OSError(errno.ENOSPC, "No space left on device")
            count, remaining[0] = os.write(stream.fileno(), data[: remaining[0]]), 0
            return count

        stream.write = write
        return stream

    write_map()
    for arguments in ("in big", "in big -s 3 --overwrite"):
        before, remaining[0] = read_directory_files("big"), free_bytes
        with monkeypatch.context() as patch:
            patch.setattr(manifest.Manifest, "_open_file", open_on_full_disk)
            assert ".sparseup-record: cannot be written: No space" in run_and_get_stderr(arguments, 1)
        assert read_directory_files("big") == before
        assert run_and_get_stderr(arguments).startswith("1 done")


@posix
@pytest.mark.parametrize("target", ["big/", "big/map.png"])
def test_temp_files_of_a_run_killed_during_a_sidecar_are_removed(target):
    write_map()
    kill = "import os, sparseup.api.targets as t; t.sync_file = lambda stream: os.kill(os.getpid(), 9)"
    with start_command("in/map.png", target, prelude=kill) as process:
        process.communicate(timeout=120)
    assert process.returncode == -signal.SIGKILL and len(list(Path("big").glob(".*.partial"))) == 2
    run_upscale(f"in/map.png {target}")
    assert sorted(read_directory_files("big")) == ["map.pgw", "map.png"]


@posix
def test_manifest_is_not_read_while_a_writer_has_its_lock():
    """On SMB that read would fail with EACCES."""
    write_map()
    run_upscale("in big")
    reader = threading.Thread(target=(result := manifest.Manifest("big")).refresh)
    with open(Path("big", manifest.FILE_NAME), "r+b") as stream, locks.lock_file(stream.fileno()):
        reader.start()
        reader.join(0.1)
        assert not result.get_entries("map.png")
    reader.join()
    assert result.get_entries("map.png")


def test_unreadable_manifest_is_an_error_and_not_an_empty_one(monkeypatch):
    def deny_access(*_):
        raise PermissionError(errno.EACCES, "Permission denied")

    write_map()
    run_upscale("in big")
    monkeypatch.setattr(manifest.Manifest, "_read_new_entries", deny_access)
    assert ".sparseup-record: cannot be read: Permission denied" in run_and_get_stderr(
        "in big --edge wrap", 1
    )


def test_foreign_sidecar_beside_a_new_map_is_reported():
    write_map()
    Path("out.png.aux.xml").write_text("<PAMDataset/>")
    assert "out.png.aux.xml" in upscale_file("in/map.png", "out.png").notices[-1]


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("conflict", [None, "map.wld", "map.prj"])
def test_second_map_with_one_stem_fails_if_a_sidecar_differs(conflict, overwrite):
    write_map(2, "a/map.png", "a/map.wld")
    write_map(10 if conflict == "map.wld" else 2, "b/map.bmp", "b/map.wld")
    Path("a/map.prj").write_text("first")
    Path("b/map.prj").write_text("second" if conflict == "map.prj" else "first")
    results = upscale_files(["a/map.png", "b/map.bmp"], "big", overwrite=overwrite)
    errors = {result.input: result.error for result in results if result.error}
    assert list(errors) == ["b/map.bmp"] * bool(conflict) and Path("big/map.bmp").exists() != bool(conflict)
    assert all(f"{conflict} also belongs to the result of a/map.png" in error for error in errors.values())
    assert read_pixel_size("big/map.wld") == 1 and Path("big/map.prj").read_text() == "first"
