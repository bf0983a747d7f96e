import errno
import io
import os
import struct
import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image

from sparseup import InputError, OptionError, OutputError, upscale_file, upscale_files
from sparseup.io.codecs.png.chunks import SIGNATURE, pack_chunk
from sparseup.io.reading import open_image
from tests.commands import posix
from tests.fake_model import FakeModel, make_scene


@pytest.fixture(autouse=True)
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(make_scene()).save("in.png")
    return tmp_path / "in.png"


def list_files():
    return sorted(os.listdir())


@pytest.mark.parametrize("format", ["PNG", "JPEG", "TIFF", "WEBP", "AVIF", "GIF", "BMP", "TGA"])
@pytest.mark.parametrize("fraction", [0, 0.01, 0.3, 0.8])
def test_truncated_file_gives_one_line_and_no_output(source, format, fraction):
    stream, images = io.BytesIO(), [Image.fromarray(make_scene(64, 64, seed=seed)) for seed in range(3)]
    images[0].save(stream, format, append_images=images[1:] if format in ("TIFF", "GIF") else [])
    source.write_bytes(stream.getvalue()[: int(stream.tell() * fraction)])
    with pytest.raises(InputError, match=r"^in\.png: [^\n]+\.$"):
        upscale_file("in.png", "out.tif", model=FakeModel())
    assert list_files() == ["in.png"]


@pytest.mark.parametrize("compression", [None, "lzw", "zlib", "jpeg"])
def test_tiff_truncated_in_its_last_strip_is_refused(source, compression):
    tifffile.imwrite(source, make_scene(64, 64), compression=compression, rowsperstrip=16)
    source.write_bytes(source.read_bytes()[:-40])
    with pytest.raises(InputError, match="truncated"):
        upscale_file("in.png", "out.tif", model=FakeModel())


@pytest.mark.parametrize(("name", "cause"), [("gone.png", "No such file"), (".", "directory|denied")])
def test_unreadable_input_is_named(name, cause):
    with pytest.raises(InputError, match=cause):
        upscale_file(name, "out.png", model=FakeModel())


@pytest.mark.parametrize(
    "create_link",
    [lambda _, __: "in.png", os.link, pytest.param(os.symlink, marks=posix)],
    ids=["same", "link", "symlink"],
)
def test_input_is_never_overwritten(source, create_link):
    before = source.read_bytes()
    with pytest.raises(OutputError, match="never overwritten"):
        upscale_file(
            "in.png", create_link("in.png", "out.png") or "out.png", model=FakeModel(), overwrite=True
        )
    with source.open("rb") as stream, pytest.raises(OutputError, match="never overwritten"):
        upscale_file(stream, "in.png", model=FakeModel(), overwrite=True)
    assert source.read_bytes() == before


def test_existing_file_is_replaced_only_on_request_and_stays_private(tmp_path):
    target = tmp_path / "out.png"
    target.touch(0o600)
    with pytest.raises(OutputError, match="--overwrite"):
        upscale_file("in.png", target, model=FakeModel())
    result = upscale_file("in.png", target, model=FakeModel(), overwrite=True)
    assert (result.input_size, result.output_size, Image.open(target).size) == ((32, 24), (64, 48), (64, 48))
    assert target.stat().st_mode & 0o777 == 0o600 or os.name == "nt"


@posix
def test_special_file_is_never_replaced(tmp_path):
    os.mkfifo("out.png")
    with pytest.raises(OutputError, match="not a regular file"):
        upscale_file("in.png", "out.png", model=FakeModel(), overwrite=True)
    assert (tmp_path / "out.png").is_fifo()


@pytest.mark.parametrize(
    ("target", "options"), [("out.xyz", {}), ("out", {}), ("out.png", {"format": "jpg"})]
)
def test_name_must_agree_with_the_format(target, options):
    with pytest.raises(OptionError):
        upscale_file("in.png", target, model=FakeModel(), **options)


@pytest.mark.parametrize(
    ("width", "target", "limit"), [(8192, "out.webp", "16,383"), (32751, "out.jpg", "65,500")]
)
def test_format_limit_is_checked_before_any_work(width, target, limit):
    Image.new("L", (width, 1)).save("in.png")
    model = FakeModel()
    with pytest.raises(OutputError, match=limit):
        upscale_file("in.png", target, model=model)
    assert not model.prepare_calls and list_files() == ["in.png"]


def test_pixel_limits_are_ours_and_come_from_the_header(source):
    header = pack_chunk(b"IHDR", struct.pack(">IIBB3x", 24000, 16000, 8, 2))
    source.write_bytes(SIGNATURE + header + pack_chunk(b"IDAT", zlib.compress(b"")) + pack_chunk(b"IEND"))
    with open_image(source, 10**9) as (_, image):
        assert image.pages[0].width == 24000
    with pytest.raises(InputError, match="384,000,000 pixels"):
        upscale_file(source, "out.png", model=FakeModel(), max_pixels=10**8)
    with pytest.raises(OutputError, match="16,000,000,000"):
        upscale_file(source, "out.png", 7, model=FakeModel())


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif", ".bmp"])
def test_pillows_guard_does_not_apply(monkeypatch, suffix):
    Image.fromarray(make_scene()).save(f"in{suffix}")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    result = upscale_file(f"in{suffix}", f"out{suffix}", model=FakeModel())
    assert result.status == "done"
    assert result.input_size == make_scene().shape[1::-1]


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif", ".webp", ".avif", ".gif", ".bmp", ".tga"])
def test_full_disk_leaves_nothing(suffix):
    resource = pytest.importorskip("resource", reason="Windows has no limit on a file's size to set")
    upscale_file("in.png", complete := io.BytesIO(), format=suffix, model=FakeModel())
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(complete.getvalue()) - 9, limits[1]))
    try:
        with pytest.raises(OutputError, match=os.strerror(errno.EFBIG)):
            upscale_file("in.png", f"out{suffix}", model=FakeModel())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list_files() == ["in.png"]


def test_lack_of_memory_leaves_nothing(monkeypatch):
    monkeypatch.setattr(FakeModel, "_build_upscaler", lambda *_: np.empty(1 << 60, np.uint8))
    stream = io.BytesIO()
    for target in ("out.png", stream):
        with pytest.raises(OutputError, match="not enough memory"):
            upscale_file("in.png", target, model=FakeModel())
    assert list_files() == ["in.png"] and not stream.getvalue()


@pytest.mark.parametrize(
    "argument", [b"\x89PNG", b"in.png", None, 3, io.StringIO(), np.zeros((2, 2))], ids=range(6)
)
def test_argument_that_is_neither_path_nor_stream_gets_one_line(argument):
    with pytest.raises(InputError, match="a path or a binary stream, not"):
        upscale_file(argument, "out.png", model=FakeModel())
    with pytest.raises(OutputError, match="a path or a binary stream, not"):
        upscale_file("in.png", argument, model=FakeModel())
    with pytest.raises(InputError, match="takes paths"):
        upscale_files(argument, "out", model=FakeModel())
