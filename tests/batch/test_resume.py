"""A result is skipped only if it is up to date, and replaced only if sparseup wrote it."""

import os
import shutil
import threading
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from sparseup import upscale_file, upscale_files
from sparseup.batch import fingerprint, manifest, output_validation
from tests.commands import (  # noqa: F401
    model,
    read_directory_files,
    read_image_widths,
    run_and_get_stderr,
    run_upscale,
    write_test_images,
)
from tests.fake_model import FakeModel, make_scene

MANIFEST_PATH = Path("big", manifest.FILE_NAME)


@pytest.fixture
def exact_timestamps(monkeypatch):
    """Trust the timestamps of inputs that were only just written."""
    monkeypatch.setattr(fingerprint, "_MTIME_RESOLUTION_NS", 0)


def run_and_get_statuses(*arguments, **options):
    return sorted(result.status for result in upscale_files(*arguments, **{"model": FakeModel()} | options))


def write_gps_image(name):
    exif = Image.Exif()
    exif.get_ifd(0x8825)[2] = (51.0, 30.0, 0.0)
    Image.fromarray(make_scene()).save(name, exif=exif.tobytes())


@pytest.mark.parametrize(
    "arguments", ["--scale 3", "--strip", "--no-restore", "--edge wrap", "--quality 80", "--dpi 72"]
)
def test_changed_options_fail_with_the_cause_and_the_remedy(arguments):
    write_test_images("in/a.jpg")
    run_upscale("in big")
    before = read_directory_files("big")
    for line in (f"in big {arguments}", f"in big {arguments} --dry-run"):
        assert (
            "big/a.jpg: was made with other options (the defaults). Name another directory, or use --ov"
            in run_and_get_stderr(line, 1)
        )
    assert read_directory_files("big") == before
    assert run_and_get_stderr(f"in big {arguments} --overwrite").startswith("1 done")
    assert run_and_get_stderr(f"in big {arguments}").startswith("0 done, 1 skipped")
    assert f"({arguments})" in run_and_get_stderr("in big -s 4", 1)


def test_model_is_identified_by_its_weights():
    write_test_images("in/a.png")
    assert run_and_get_statuses("in", "big") == ["done"]
    assert run_and_get_statuses("in", "big") == ["skipped"]
    (result,) = upscale_files("in", "big", model=FakeModel(align=2))
    assert "another model" in result.error


def test_options_that_do_not_affect_the_result_are_ignored():
    write_test_images("in/a.png")
    run_upscale("in big")
    assert run_and_get_stderr("in big -s 2.0 -j 1 -t 5 -r -f png --max-pixels 999 -m other").startswith(
        "0 done, 1 skipped"
    )
    assert run_and_get_statuses("in", "box", fit=(20, 20)) == ["done"] and run_and_get_statuses(
        "in", "box", fit="20x20"
    ) == ["skipped"]


@pytest.mark.parametrize("name", ["a.png", "a.bmp"])
def test_second_memory_card_replaces_nothing_without_update(name, exact_timestamps):
    write_test_images(f"in/{name}")
    run_upscale("in big")
    status = os.stat(f"in/{name}")
    write_test_images(f"in/{name}", seed=1)
    if os.name == "posix":  # Windows has no ctime.
        os.utime(f"in/{name}", ns=(status.st_atime_ns, status.st_mtime_ns))
    before = read_directory_files("big")
    for arguments in ("in big", "in big --dry-run"):
        assert f"was made when in/{name} had other content" in run_and_get_stderr(arguments, 1)
    assert read_directory_files("big") == before
    assert run_and_get_stderr("in big --update").startswith("1 done")
    run_upscale("in fresh")
    assert read_directory_files("big") == read_directory_files("fresh")
    assert run_and_get_stderr("in big").startswith("0 done, 1 skipped")


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_next_shot_of_a_burst_is_another_image_whatever_its_tags_say(name):
    exif, pixels = Image.Exif(), make_scene()
    exif.get_ifd(0x8769).update({36867: "2020:01:02 03:04:05", 42016: "the same ImageUniqueID"})
    Path("in").mkdir()
    for expected in ("done", "failed"):
        Image.fromarray(pixels).save(f"in/{name}", exif=exif.tobytes())
        assert run_and_get_statuses("in", "big") == [expected]
        pixels[5, 5] += 9


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
def test_input_whose_metadata_alone_was_edited_is_upscaled_again(name):
    exif = Image.Exif()
    Path("in").mkdir()
    for exif[315] in ("First artist", "Second artist"):
        Image.fromarray(make_scene()).save(f"in/{name}", exif=exif.tobytes())
        assert "skipped" not in run_upscale("in big --dry-run").stdout
        assert run_and_get_statuses("in", "big") == ["done"]
        assert exif[315].encode() in Path("big", name).read_bytes()


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("RGB", {"format": "jpg", "fill": "20x30"}),
        ("RGBA", {"format": "jpg", "scale": 1.3}),
        ("LA", {"format": "webp", "width": 24}),
        ("P", {"format": "gif", "content": "pixels"}),
        ("CMYK", {"format": "png", "scale": 3}),
        ("F", {"format": "png"}),
    ],
)
def test_result_without_an_entry_is_skipped_only_for_its_own_image(mode, options):
    Path("in").mkdir()
    for seed, expected in enumerate(("skipped", "failed")):
        Image.fromarray(make_scene(channels=3 + ("A" in mode), seed=seed)).convert(mode).save("in/a.tif")
        if not seed:
            upscale_files("in", "big", **options)
        MANIFEST_PATH.unlink()
        (result,) = upscale_files("in", "big", **options)
        assert result.status == expected and "no manifest entry" in (result.error or result.notices[0])
    assert "shows another image" in result.error


def test_video_without_an_entry_is_skipped_only_for_its_own_input():
    for seed, expected in enumerate(("skipped", "failed")):
        frame = b"FRAME\n" + make_scene(channels=1, seed=seed).tobytes()
        Path("a.y4m").write_bytes(b"YUV4MPEG2 W32 H24 F25:1 Cmono\n" + frame * 2)
        if not seed:
            upscale_files("a.y4m", "big")
        MANIFEST_PATH.unlink()
        assert run_and_get_statuses("a.y4m", "big") == [expected]


def test_edited_result_is_never_replaced():
    write_test_images("in/a.bmp")
    run_upscale("in big")
    status = os.stat("big/a.bmp")
    Image.fromarray(make_scene(12, 16, seed=5)).save("big/a.bmp")
    os.utime("big/a.bmp", ns=(status.st_atime_ns, status.st_mtime_ns))
    edited = read_directory_files("big")
    assert run_and_get_stderr("in big").startswith("0 done, 1 skipped")
    assert "other options" in run_and_get_stderr("in big --edge wrap", 1)
    write_test_images("in/a.bmp", seed=1)
    assert "was edited since it was made, and so was in/a.bmp" in run_and_get_stderr("in big", 1)
    assert read_directory_files("big") == edited


def test_same_name_from_another_directory_fails(exact_timestamps):
    write_test_images("one/IMG_1.jpg")
    write_test_images("two/IMG_1.jpg", seed=1)
    run_upscale("one big")
    before = read_directory_files("big")
    assert "was made from another input than two/IMG_1.jpg" in run_and_get_stderr("two big", 1)
    assert read_directory_files("big") == before


def test_directories_may_be_moved_and_copied():
    write_test_images("work/in/a.png")
    run_upscale("work/in work/big")
    shutil.copytree("work", "copy", copy_function=shutil.copyfile)
    shutil.copytree("work/in", "alone")
    assert (
        run_and_get_statuses("copy/in", "copy/big")
        == run_and_get_statuses("alone", "work/big")
        == ["skipped"]
    )
    write_test_images("copy/in/a.png", seed=1)
    assert run_and_get_statuses("copy/in", "copy/big", update=True) == ["done"]


def test_subdirectory_can_be_resumed_separately():
    write_test_images("in/sub/a.png")
    run_upscale("in big -r")
    assert "other options" in run_and_get_stderr("in/sub big/sub --strip", 1)


@pytest.mark.parametrize("has_manifest", [True, False])
@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda path: path.write_bytes(b""), "does not open"),
        (lambda path: path.write_bytes(path.read_bytes()[:-60]), "does not open"),
        (write_test_images, "is 8x6 where this run would give 16x12"),
    ],
)
def test_invalid_result_fails_and_is_kept(corrupt, cause, has_manifest):
    write_test_images("in/a.png")
    run_upscale("in big")
    if not has_manifest:
        MANIFEST_PATH.unlink()
    corrupt(Path("big/a.png"))
    before = read_directory_files("big")
    assert cause in run_and_get_stderr("in big", 1)
    assert read_directory_files("big") == before


def test_result_without_an_entry_is_validated_once_and_never_replaced(monkeypatch):
    write_test_images("in/a.png")
    upscale_file("in/a.png", "big/a.png")
    assert "skipped" in run_upscale("in big --dry-run").stdout and not MANIFEST_PATH.exists()
    assert run_and_get_statuses("in", "big") == ["skipped"]
    with monkeypatch.context() as patch:
        patch.delattr(output_validation, "find_mismatch")
        assert run_and_get_statuses("in", "big") == ["skipped"]
    write_test_images("in/a.png", seed=1)
    assert "has no manifest entry, and in/a.png has changed" in run_and_get_stderr("in big", 1)


@pytest.mark.parametrize("format", ["jpg", "png", "tif", "webp", "avif", "jxl"])
def test_strip_does_not_skip_an_unlisted_result_with_gps_data(format):
    write_gps_image("a.jpg")
    upscale_file("a.jpg", f"kept/a.{format}")
    upscale_file("a.jpg", f"bare/a.{format}", strip=True)
    assert "contains metadata" in run_and_get_stderr(f"a.jpg kept --strip -f {format}", 1)
    assert "0 done, 1 skipped" in run_and_get_stderr(f"a.jpg bare --strip -f {format}")


def test_finished_directory_is_resumed_without_hashing(exact_timestamps, monkeypatch):
    write_test_images("in/a.png", "in/b.png")
    run_upscale("in big")
    os.utime("in/b.png", (5, 5))
    assert run_and_get_statuses("in", "big") == ["skipped"] * 2
    monkeypatch.delattr(fingerprint, "_hash_streams")
    assert run_and_get_statuses("in", "big") == ["skipped"] * 2


def test_each_input_keeps_its_assigned_name():
    write_test_images("b/cover.jpg", "d/cover.jpg", "a/cover.jpg", "c/cover.jpg")
    run_upscale("b/cover.jpg out/")
    assert run_and_get_stderr("b/cover.jpg d/cover.jpg out/").startswith("1 done, 1 skipped")
    assert run_and_get_stderr("a/cover.jpg b/cover.jpg d/cover.jpg out/").startswith("1 done, 2 skipped")
    assert run_and_get_stderr("a/cover.jpg c/cover.jpg out/").startswith("1 done, 1 skipped")
    assert run_and_get_stderr("d/cover.jpg out/").startswith("0 done, 1 skipped")
    os.rename("a", "moved")
    assert run_and_get_stderr("moved/cover.jpg c/cover.jpg out/").startswith("0 done, 2 skipped")
    assert read_image_widths("out") == {
        "cover.jpg": 16,
        "cover_1.jpg": 18,
        "cover_2.jpg": 20,
        "cover_3.jpg": 22,
    }


def test_entry_whose_result_was_never_renamed_is_harmless(monkeypatch):
    write_test_images("in/a.bmp")
    run_upscale("in big")
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", lambda *_: 1 / 0)
        run_upscale("in big --edge wrap --overwrite", 1)
    assert run_and_get_statuses("in", "big") == ["skipped"]
    assert run_and_get_statuses("in", "big", edge="wrap") == ["failed"]


def test_concurrent_runs_both_succeed():
    write_test_images(*(f"in/{index}.png" for index in range(6)))
    barrier, outcomes = threading.Barrier(2, timeout=30), []

    class BarrierModel(FakeModel):
        def _build_upscaler(self, *arguments):
            barrier.wait()  # Both are in the middle of the first file.
            return super()._build_upscaler(*arguments)

    runs = [
        threading.Thread(
            target=lambda: outcomes.extend(run_and_get_statuses("in", "big", model=BarrierModel(), threads=1))
        )
        for _ in range(2)
    ]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in runs:
            step(thread)
    assert len(outcomes) == 12 and "failed" not in outcomes
    run_upscale("in alone")
    assert read_directory_files("big") == read_directory_files("alone")


def test_manifest_names_no_input_and_stays_small():
    write_test_images("secret/a.png")
    for _ in range(110):
        upscale_files("secret", "big", overwrite=True, threads=1)
    assert b"secret" not in MANIFEST_PATH.read_bytes() and MANIFEST_PATH.read_bytes().count(b"a.png") < 20
    assert run_and_get_statuses("secret", "big", strip=True) == ["failed"]


def test_corrupt_manifest_loses_only_the_corrupt_lines():
    write_test_images("in/a.png", "in/b.png")
    run_upscale("in big")
    content = MANIFEST_PATH.read_bytes()

    @given(
        st.integers(0, len(content)), st.binary(max_size=40) | st.sampled_from([b"\n[]\n", b"\n[1,2,3,4]\n"])
    )
    def check_manifest(offset, junk):
        with MANIFEST_PATH.open("r+b") as stream:  # Windows does not let a hidden file be recreated.
            stream.write(content[:offset] + junk + content)
            stream.truncate()
        assert run_and_get_statuses("in", "big", strip=True) == ["failed"] * 2

    check_manifest()
