import inspect
import io
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from click.testing import CliRunner
from PIL import Image

from sparseup import __version__
from sparseup.cli import group, wildcards
from sparseup.runtime import atomic
from tests.commands import (  # noqa: F401
    model,
    posix,
    read_directory_files,
    read_image_widths,
    run_and_get_stderr,
    run_upscale,
    skip_unless_case_sensitive,
    windows,
    write_test_images,
)
from tests.fake_model import make_scene


@pytest.mark.parametrize(
    ("options", "name", "width"),
    [
        ("out.webp", "out.webp", 16),
        ("-o out.webp -s 3", "out.webp", 24),
        ("", "in_x2.png", 16),
        ("-s 1.5 -f jpg", "in_x1.5.jpg", 12),
        ("--width 20", "in_w20.png", 20),
        ("--fit 99x12", "in_99x12.png", 16),
        ("big/", "big/in.png", 16),
        ("new/er/a.png", "new/er/a.png", 16),
        ("--fill 12x12", "in_12x12.png", 12),
    ],
)
def test_one_file(options, name, width):
    write_test_images("in.png")
    run_upscale(f"in.png {options}")
    assert read_image_widths(".") == {"in.png": 8, name: width}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("in big", {"big/A.JPG": 16, "big/b.png": 18, "big/plain": 22}),
        ("in", {"in_x2/A.JPG": 16, "in_x2/b.png": 18, "in_x2/plain": 22}),
        (
            "in big -r -f jpeg",
            {"big/A.JPG": 16, "big/b.jpeg": 18, "big/sub/c.jpeg": 20, "big/plain.jpeg": 22},
        ),
        ("in/b.png in/sub/c.gif in/b.png big", {"big/b.png": 18, "big/c.gif": 20}),
        ("in/sub in/b.png -o big", {"big/b.png": 18, "big/sub/c.gif": 20}),
    ],
)
def test_directories_keep_names_and_trees(line, expected):
    write_test_images("in/A.JPG", "in/b.png", "in/sub/c.gif", "in/plain")
    before = read_image_widths(".")
    run_upscale(line)
    assert read_image_widths(".") == before | expected


def test_only_clashing_names_change_and_dry_run_shows_them(model):  # noqa: F811
    skip_unless_case_sensitive()
    write_test_images(
        "in/a.jpg",
        "in/a.png",
        "in/a_jpg.png",
        "in/B.png",
        "in/b.png",
        "in/c.jpg",
        "in/d.jpg",
        "in/d.png/e.png",
    )
    plan = run_upscale("in big -r -f png --dry-run").stdout.splitlines()
    assert not model.prepare_calls and not Path("big").exists()
    run_upscale("in big -r -f png")
    expected = {"a_1.png": 16, "a_png.png": 18, "a_jpg.png": 20, "B_png.png": 22, "b_1.png": 24, "c.png": 26}
    assert read_image_widths("big") == expected | {"d_jpg.png": 28, "d.png/e.png": 30}
    assert {line.partition(" -> big/")[2] for line in plan} == set(read_image_widths("big"))


def test_same_names_from_two_directories_are_both_kept():
    write_test_images("one/é.png", "two/e\u0301.png")
    run_upscale("one/é.png two/e\u0301.png big/")
    assert read_image_widths("big") == {"é_1.png": 16, "e\u0301_2.png": 18}


@posix
def test_bad_files_are_named_and_the_rest_is_done_or_ignored():
    write_test_images("in/good.png", "in/cut.jpg", "in/.hidden.png", "in/.git/x.png")
    Path("in/cut.jpg").write_bytes(Path("in/cut.jpg").read_bytes()[:-30])
    for name in ("empty.png", "Thumbs.db", "README"):
        Path("in", name).touch()
    Path("in/gone.png").symlink_to("nowhere")
    Path("in/loop").symlink_to(".")
    os.mkfifo("in/pipe.png")
    result = run_upscale("in big -r --report big/report.jsonl", 1)
    *errors, summary = result.stderr.splitlines()
    assert sorted(line.split(": ")[1] for line in errors) == ["in/cut.jpg", "in/empty.png", "in/gone.png"]
    assert summary.startswith("1 done, 0 skipped, 3 failed") and not result.stdout
    assert sorted(read_directory_files("big")) == ["good.png", "report.jsonl"]
    lines = {
        line["input"]: line for line in map(json.loads, Path("big/report.jsonl").read_text().splitlines())
    }
    assert lines["in/empty.png"]["error"] == "in/empty.png: is empty."
    expected = {
        "output": "big/good.png",
        "status": "done",
        "output_size": [16, 12],
        "model": "default",
        "notices": [],
    }
    assert len(lines) == 4 and lines["in/good.png"].items() > expected.items()


def test_running_again_resumes():
    write_test_images("in/a.png", "in/b.png")
    run_upscale("in big --report log")
    Path("big/b.png").unlink()
    assert run_upscale("in big --report log").stderr.startswith("1 done, 1 skipped")
    assert read_image_widths("big") == {"a.png": 16, "b.png": 18}
    assert len(Path("log").read_text().splitlines()) == 2
    assert not run_upscale("in big -s 4 --overwrite -q").stderr
    assert read_image_widths("big") == {"a.png": 32, "b.png": 36}


def test_output_directory_inside_the_input_is_not_searched():
    write_test_images("in/a.png")
    for _ in range(2):
        run_upscale("in in/big -r --overwrite")
    assert read_image_widths("in") == {"a.png": 8, "big/a.png": 16}


@pytest.mark.parametrize(
    "line",
    [
        "in/a.png in/a.png",
        "in in",
        "in alias -f jpg",
        "in/a.png in/b.png in",
        "in crossed",
        "in/a.png out.png --report in/b.png",
        "in/plain out.png --report in/plain",
    ],
)
@posix
def test_inputs_are_never_overwritten(line):
    write_test_images("in/a.png", "in/b.png", "in/plain")
    Path("alias").symlink_to("in")
    Path("crossed").mkdir()
    Path("crossed/a.png").symlink_to("../in/b.png")
    Path("crossed/b.png").hardlink_to("in/a.png")
    run_upscale(f"{line} --overwrite", 1)
    assert read_image_widths("in") == {"a.png": 8, "b.png": 9, "plain": 10}


def test_outputs_are_never_written_to_an_input_directory():
    write_test_images("in/in/a.png")
    run_upscale("in . -r", 1)
    assert read_image_widths(".") == {"in/in/a.png": 8}


def test_report_does_not_replace_other_files():
    write_test_images("in.png")
    Path("notes").write_text("mine")
    run_upscale("in.png --report notes", 1)
    assert Path("notes").read_text() == "mine"


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("gone.png", 1),
        ("a.png b.png", 1),
        ("a.png b.png --dry-run", 1),
        ("a.png b.png/out.png", 1),
        ("empty big", 1),
        ("a.png b.png -o a.png", 2),
        ("a.png b.png new.png", 2),
        ("a.png b.png -", 2),
        ("- big/", 2),
        ("a.png out.xyz", 2),
        ("a.png -s 0.5", 2),
        ("a.png -s 2 --width 9", 2),
        ("a.png -f psd", 2),
        ("a.png --background plaid", 2),
        ("a.png --dpi many", 2),
        ("a.png --lambda 1", 2),
        ("a.png --deblur 4", 2),
        ("a.png --no-restore --deblur 1", 2),
        ("a.png --no-restore --denoise 9", 2),
        ("a.png --fit 9x9 --fill 9x9", 2),
        ("a.png -j two", 2),
        ("a.png -m fast -m best", 2),
        ("a.png -s 2 --scale=3", 2),
        ("a.png -o c.png -o d.png", 2),
    ],
)
def test_usage_errors_print_one_line_and_change_nothing(line, status):
    write_test_images("a.png", "b.png")
    Path("empty").mkdir()
    (message,) = run_upscale(line, status).stderr.splitlines()
    assert message.startswith("Error: ")
    assert read_image_widths(".") == {"a.png": 8, "b.png": 9}


@pytest.mark.parametrize(
    ("line", "format"), [("-", "JPEG"), ("- - -f tif -v", "TIFF"), ("in.jpg - -f png", "PNG")]
)
def test_only_the_image_goes_to_standard_output(line, format):
    write_test_images("in.jpg")
    image = Image.open(io.BytesIO(run_upscale(line, input=Path("in.jpg").read_bytes()).stdout_bytes))
    assert (image.format, image.size) == (format, (16, 12))


@posix
def test_odd_names_work_and_stay_text_on_an_ascii_console():
    names = ["né.png", os.fsdecode(b"\xff.png"), "\x1b[2J\n.png"]
    write_test_images(*(f"in/{name}" for name in names))
    stderr = run_upscale("in big -v --report log", charset="ascii").stderr
    assert set(read_image_widths("big")) == set(names)
    assert (
        all(name in stderr for name in (r"n\xe9.png", r"\xff.png", r"\x1b[2J\n.png")) and "\x1b" not in stderr
    )
    assert {json.loads(line)["input"] for line in Path("log").read_text().splitlines()} == {
        f"in/{n}" for n in names
    }


def test_losses_are_reported_in_one_line():
    Image.fromarray(make_scene(channels=4)).save("in.png")
    assert (
        run_upscale("in.png out.jpg").stderr == "in.png: JPEG has no alpha, so it is composited over white.\n"
    )


def test_pillows_pixel_limit_is_raised(monkeypatch):
    write_test_images("a.webp")
    os.rename("a.webp", "a.png")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    run_upscale("a.png")


def test_version_and_completion():
    assert CliRunner().invoke(group, ["--version"]).stdout == f"sparseup {__version__}\n"
    arguments = {
        "_SPARSEUP_COMPLETE": "bash_complete",
        "COMP_WORDS": "sparseup upscale -m be",
        "COMP_CWORD": "3",
    }
    assert CliRunner().invoke(group, prog_name="sparseup", env=arguments).stdout == "plain,best\n"


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        ("--width 2.54cm", (96, 72)),
        ("--height 0.5in", (64, 48)),
        ("--width 10mm --height 20", (38, 20)),
        ("--fit 15x2,54cm", (128, 96)),
        ("--fit 1x2in", (128, 96)),
        ("--fit 1x2in-portrait", (96, 72)),
        ("--fill A10", (140, 98)),
        ("--fill b10-portrait", (117, 166)),
        ("--fill 96x144", (96, 144)),
        ("--fill 1x1.5in", (144, 96)),
        ("--fill 1inX254MM", (960, 96)),
    ],
)
def test_a_print_size_is_converted_to_pixels(size, expected):
    write_test_images("a.png")
    run_upscale(f"a.png b.tif {size} --dpi 96")
    with Image.open("b.tif") as image:
        assert (image.size, image.info["dpi"]) == (expected, (96, 96))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--width 30cm", "such as --dpi 300"),
        ("--width 30cm --dpi 300 -s 2", "in one way"),
        ("--width nancm --dpi 300", "is not a size"),
        ("--width 3ft", "is not a size"),
        ("--width xcm", "is not a size"),
        ("--fill 4x6in", "such as --dpi 300"),
        ("--fit 4.5x6", "is not a size"),
        ("--fit 4", "is not a size"),
        ("--fit A4", "such as --dpi 300"),
        ("--fit A11 --dpi 300", "is not a size"),
        ("--fill 0x6", "from 1 up"),
    ],
)
def test_a_wrong_print_size_is_explained(arguments, message):
    write_test_images("a.png")
    assert message in run_upscale(f"a.png {arguments}", 2).stderr


def test_the_summary_counts_ignored_and_renamed_files_and_verbose_lists_them():
    write_test_images("in/a.png", "in/a.jpg", "in/b.png", "in/.hidden.png", "in/sub/c.png")
    Path("in/notes.txt").touch()
    summary = run_and_get_stderr("in big -f png")
    assert (
        "Not images, and not copied: 1." in summary and "would clash: 2." in summary and "see -r" in summary
    )
    ignored = [
        line.split(": ")[0]
        for line in run_and_get_stderr("in big -f png -v").splitlines()
        if ": ignored" in line
    ]
    assert sorted(ignored) == ["in/.hidden.png", "in/notes.txt", "in/sub"]


def test_an_unsupported_image_format_is_named():
    Path("in").mkdir()
    Path("in/a.psd").write_bytes(b"8BPS")
    Path("in/b.NEF").write_bytes(b"II*\0")
    for status in (1, 0):
        message = run_and_get_stderr("in big -v", status)
        assert "unsupported formats (Photoshop, camera raw): 2." in message
        assert "no images" not in message and "not an image" not in message.lower()
        write_test_images("in/c.png")
    assert "in/a.psd: ignored, because its format is not supported (Photoshop)" in message


def test_a_directorys_notices_are_grouped():
    Path("in").mkdir()
    for index in range(5):
        Image.fromarray(make_scene(channels=4)).save(f"in/{index}.png")
    notice, summary = run_and_get_stderr("in big -f jpg -j 1").splitlines()
    assert notice.startswith("in/0.png and 4 more: JPEG has no alpha") and summary.startswith("5 done")
    assert run_and_get_stderr("in again -f jpg -v").count("has no alpha") == 6


def test_error_for_two_existing_images_gives_both_interpretations():
    write_test_images("a.jpg", "b.jpg")
    message = run_and_get_stderr("a.jpg b.jpg", 1)
    assert message.index(" -o.") < message.index("--overwrite")


def test_a_pattern_that_matches_more_gives_only_inputs_and_can_be_run_again():
    write_test_images("a.jpg", "b.jpg", "c.jpg")
    run_upscale("a.jpg b.jpg c.jpg --overwrite")
    expected = {"a.jpg": 8, "b.jpg": 9, "c.jpg": 10, "a_x2.jpg": 16, "b_x2.jpg": 18, "c_x2.jpg": 20}
    assert read_image_widths(".") == expected
    assert run_and_get_stderr(" ".join(sorted(expected))).startswith("0 done, 3 skipped")
    write_test_images("b_x2.jpg")  # No longer an output of ours, so it is an ordinary input.
    assert "b_x2.jpg: is an input" in run_and_get_stderr(" ".join(sorted(expected)) + " --overwrite", 1)
    assert read_image_widths(".")["b_x2.jpg"] == 8


def test_unexpanded_wildcards_are_expanded():
    write_test_images("scan[1].png", "scan1.png", "set[a]/b.png", ".hidden.png")
    arguments = wildcards.expand(["scan[1].png", "set[a]/*.png", "*.gif", "%PATH%", "-s", "*.png"])
    expected = ["scan[1].png", "set[a]/b.png", "*.gif", "%PATH%", "-s", "scan1.png", "scan[1].png"]
    assert [word.replace(os.sep, "/") for word in arguments] == expected
    run_upscale("--overwrite", 0, *wildcards.expand(["scan*.png"]))
    assert (
        read_image_widths(".").items() > {"scan[1].png": 8, "scan[1]_x2.png": 16, "scan1_x2.png": 18}.items()
    )


@windows
def test_windows_hidden_files_are_ignored():
    write_test_images("in/a.png", "in/b.png")
    subprocess.run(["attrib", "+h", r"in\b.png"], check=True)
    run_upscale("in big")
    assert read_image_widths("big") == {"a.png": 16} and wildcards.expand([r"in\*"]) == [r"in\a.png"]
    assert os.stat("big/.sparseup-record").st_file_attributes & 2


@posix
def test_a_tree_deeper_than_the_stack():
    nested_path = "/d" * 90
    write_test_images("a.png", f"in{nested_path}/a.png")
    run_upscale("a.png first/")  # Importing needs a deep stack.
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(len(inspect.stack(0)) + 70)
    try:
        run_upscale("in big -r")
    finally:
        sys.setrecursionlimit(limit)
    assert os.path.isfile(f"big{nested_path}/a.png")


@pytest.mark.parametrize(
    ("line", "name"),
    [("", "cells_x2.ome.tif"), ("-f png", "cells_x2.png"), ("big/", "big/cells.ome.tif")],
)
def test_a_compound_extension_is_preserved(line, name):
    write_test_images("cells.ome.tif")
    run_upscale(f"cells.ome.tif {line}")
    assert Path(name).exists()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--width 2in --dpi 300", (600, 600)),
        ("--fit 2x3in --dpi 300", (600, 600)),
        ("--dpi 300", (102, 102)),
        ("", (102, 49)),
    ],
)
def test_pixels_that_are_not_square_keep_the_pages_shape(arguments, expected):
    Image.fromarray(make_scene(49, 102)).save("fax.tif", dpi=(204, 98))
    assert not run_and_get_stderr(f"fax.tif out.tif {arguments}" + " -s 1" * ("in" not in arguments))
    with Image.open("out.tif") as image:
        assert image.size == expected
        assert image.width / image.info["dpi"][0] == pytest.approx(image.height / image.info["dpi"][1])


@pytest.mark.parametrize(
    ("size", "is_reported"), [("--width 30 --height 9", True), ("--width 30 --height 23", False)]
)
def test_aspect_ratio_notice_suggests_fit_and_fill(size, is_reported):
    write_test_images("a.png")
    message = run_and_get_stderr(f"a.png {size}")
    assert all(word in message for word in ("stretches", "--fit", "--fill")) == is_reported


def test_stripping_the_resolution_keeps_the_pages_shape():
    Image.fromarray(make_scene(49, 102)).save("fax.tif", dpi=(204, 98))
    run_upscale("fax.tif out.png --strip")
    assert Image.open("out.png").size == (204, 204)


def test_fill_crops_from_the_centre():
    Image.fromarray(make_scene(10, 30)).save("a.png")
    Image.fromarray(make_scene(10, 30)[:, 10:20]).save("middle.png")
    run_upscale("a.png one.png --fill 20x20")
    run_upscale("middle.png two.png")
    assert Path("one.png").read_bytes() == Path("two.png").read_bytes()


def test_output_over_the_spool_limit_is_piped_without_a_temp_directory(monkeypatch):
    def raise_not_found():
        raise FileNotFoundError("No usable temporary directory found")

    write_test_images("a.png")
    monkeypatch.setattr(atomic, "SPOOL_MEMORY_BYTES", 10)
    monkeypatch.setattr(tempfile, "gettempdir", raise_not_found)
    assert Image.open(io.BytesIO(run_upscale("a.png -").stdout_bytes)).size == (16, 12)
