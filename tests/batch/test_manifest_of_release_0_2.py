"""Output directories that release 0.2 wrote, byte for byte, are still resumed."""

import json
from pathlib import Path

import pytest

from sparseup import upscale_files
from sparseup.batch import manifest
from tests.methods.test_bundle_format_1 import upscale_with_bundle

SOURCE = b"P5 2 1 255\n\x10\x40"
RESULT_4X2 = b"P5\n4 2\n255\n" + b"\x10\x10@@" * 2, "f6e5d31af946ae53"
RESULT_6X3 = b"P5\n6 3\n255\n" + b"\x10\x10\x10@@@" * 3, "af3b20e6fdcc19c4"
RESULT_4X4 = b"P5\n4 4\n255\n" + b"\x10" * 16, "5a0bca4371bd0d25"
WORLD_FILE = b"".join(b"%.15f\n" % value for value in (1, 0, 0, -1, 9.5, 20.5))
NEAREST_MODEL_DIGEST = "d780c17618579b18"


@pytest.fixture(autouse=True)
def directories(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("in", "out"):
        Path(name).mkdir()


def write_release_files(
    name, origin, source_digest, result, result_digest, arguments, model=NEAREST_MODEL_DIGEST
):
    Path("in", name).write_bytes(SOURCE)
    Path("out", name).write_bytes(result)
    stat_key = f"{len(result)} 1799414564335263352"
    fields = [
        1,
        name,
        origin,
        "",
        source_digest,
        stat_key,
        result_digest,
        arguments,
        model,
        False,
    ]
    Path("out", manifest.FILE_NAME).write_text(f"\n{json.dumps(fields)}\n")


def resume(**options):
    (result,) = upscale_files("in", "out", **{"model": "nearest"} | options)
    return result


@pytest.mark.parametrize(
    ("result", "arguments", "options"),
    [
        (RESULT_4X2, "", {}),
        (
            RESULT_6X3,
            "--dpi 72 --edge wrap --no-restore --quality 80 --scale 3 --strip",
            {"dpi": 72, "edge": "wrap", "restore": False, "quality": 80, "scale": 3, "strip": True},
        ),
        (
            RESULT_6X3,
            "--content photo --denoise 0 --fit 6x6",
            {"content": "photo", "denoise": 0, "fit": "6x6"},
        ),
        (RESULT_4X4, "--dpi 4 --fill 4x4", {"dpi": 4, "fill": "1x1in"}),
        (
            RESULT_4X2,
            "--alpha separate --background black --tta --width 4",
            {"alpha": "separate", "background": "black", "tta": True, "width": 4},
        ),
    ],
)
def test_result_is_skipped_only_with_its_options_and_model(result, arguments, options):
    write_release_files("a.pgm", "7f1b4abbf2ef0c37", "7f1faf41156c2fbd", *result, arguments)
    resumed = resume(**options)
    assert (resumed.status, resumed.notices) == ("skipped", ())
    assert f"other options ({arguments or 'the defaults'})" in resume(**options | {"quality": 1}).error
    assert "another model" in resume(**options, model="bilinear").error


@pytest.mark.parametrize(
    ("method", "digest"),
    [("unrolled", "537bee079615f00d"), ("patch", "feadedf2572393a2"), ("conv", "f6674e3c27cf6aa6")],
)
def test_model_file_keeps_its_digest(method, digest):
    upscale_with_bundle(method, Path())
    write_release_files("a.pgm", "7f1b4abbf2ef0c37", "7f1faf41156c2fbd", *RESULT_4X2, "", digest)
    assert resume(model="m.npz").status == "skipped"


def test_map_is_skipped_and_its_deleted_sidecar_is_restored():
    write_release_files(
        "m.pgm", "cb779662b96dfbca", "1a9676ec71919f56+", RESULT_4X2[0], "8fd6efcac7f61639", ""
    )
    Path("in/m.wld").write_bytes(b"2\n0\n0\n-2\n10\n20\n")
    assert resume().status == "done" and Path("out/m.wld").read_bytes() == WORLD_FILE
    assert resume().status == "skipped"
    Path("in/m.wld").write_bytes(
        b"4\n0\n0\n-4\n10\n20\n"
    )  # Replacing needs the digest of both files to match.
    assert resume().status == "done" and Path("out/m.wld").read_bytes().startswith(b"2.0")
