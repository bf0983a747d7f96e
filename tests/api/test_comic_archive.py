import io
import os
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from sparseup import InputError, OptionError, upscale, upscale_file
from sparseup.batch import manifest
from sparseup.io import archive
from tests.commands import model, read_directory_files, run_and_get_stderr, run_upscale  # noqa: F401
from tests.fake_model import make_scene


def encode_page(seed=0, format="PNG"):
    Image.fromarray(make_scene(6, 8 + seed, seed=seed)).save(stream := io.BytesIO(), format)
    return stream.getvalue()


def write_archive(path, members, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w") as comic:
        comic.comment = b"a comment"
        for name, content in members:
            comic.writestr(zipfile.ZipInfo(name, (2001, 2, 3, 4, 5, 6)), content, compression)


def read_archive(path):
    with zipfile.ZipFile(path) as comic:
        return [(member.filename, comic.read(member)) for member in comic.infolist()]


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    "compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]
)
def test_archive_keeps_its_structure_and_images_are_upscaled(threads, compression):
    names = ["z/9.PNG", "../../out.png", "/root.png", "é/頁.png", "z/9.PNG", *(f"{n}.png" for n in range(9))]
    others = [("z/", b""), ("ComicInfo.xml", os.urandom(3000)), ("__MACOSX/._9.png", b"not an image")]
    members = [(name, encode_page(seed)) for seed, name in enumerate(names)]
    members[1:1] = others
    write_archive("a.cbz", members, compression)
    result = upscale_file("a.cbz", "b.cbz", threads=threads)
    assert (result.frames, result.output_size, sorted(os.listdir())) == (14, (16, 12), ["a.cbz", "b.cbz"])
    for (name, before), (new_name, after) in zip(members, read_archive("b.cbz"), strict=True):
        assert new_name == name
        if (name, before) in others:
            assert after == before
        else:
            np.testing.assert_array_equal(
                Image.open(io.BytesIO(after)), upscale(Image.open(io.BytesIO(before)))
            )
    with zipfile.ZipFile("b.cbz") as comic:
        assert comic.comment == b"a comment" and {m.date_time for m in comic.infolist()} == {
            (2001, 2, 3, 4, 5, 6)
        }


def test_a_name_in_a_legacy_encoding_keeps_its_bytes():
    name = "表紙.png".encode("shift_jis")
    write_archive("a.cbz", [("XXXX.png", encode_page())])
    Path("a.cbz").write_bytes(Path("a.cbz").read_bytes().replace(b"XXXX.png", name))
    upscale_file("a.cbz", "b.cbz")
    with zipfile.ZipFile("b.cbz", metadata_encoding="shift_jis") as comic:
        assert comic.namelist() == ["表紙.png"] and Path("b.cbz").read_bytes().count(name) == 2


def test_format_is_that_of_the_pages():
    write_archive(
        "a.zip",
        [("1.jpg", encode_page(0, "JPEG")), ("1.png", encode_page(1)), ("2.jpg", encode_page(2, "JPEG"))],
    )
    assert run_upscale("a.zip -f png").stdout == "a_x2.zip\n"
    members = [(name, Image.open(io.BytesIO(content)).format) for name, content in read_archive("a_x2.zip")]
    assert members == [("1.jpg.png", "PNG"), ("1.png", "PNG"), ("2.png", "PNG")]


def test_archives_in_a_directory_and_through_a_pipe():
    os.mkdir("in")
    for name in ("in/a.CBZ", "in/b.zip"):
        write_archive(name, [("1.png", encode_page())])
    run_upscale("in big")
    assert read_directory_files("big") == {
        "a.CBZ": run_upscale("- -", input=Path("in/a.CBZ").read_bytes()).stdout_bytes
    }
    assert "other options" in run_and_get_stderr("in big -f jpg", 1)
    Path("big", manifest.FILE_NAME).unlink()
    assert "its 1.png is 16x12 where" in run_and_get_stderr("in big -s 3", 1)
    assert "0 done, 1 skipped" in run_and_get_stderr("in big")


def patch_directory_entry(offset, value):
    """Return an archive with one field of its first central directory entry set to `value`."""
    write_archive(stream := io.BytesIO(), [("1.png", encode_page())])
    content = bytearray(stream.getvalue())
    struct.pack_into("<I", content, content.index(b"PK\1\2") + offset, value)
    return content


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ([("1.png", encode_page()), ("2.png", encode_page()[:-40])], r"a\.cbz: 2\.png: .*truncated"),
        ([("notes.txt", b"")], "contains no images"),
        (b"Rar!\x1a\x07\0", "RAR archive"),
        (b"", "corrupt"),
        (patch_directory_entry(16, 0)[:-30], "corrupt"),
        (patch_directory_entry(16, 0), r"1\.png: is corrupt"),
        (patch_directory_entry(8, 0x80001), "encrypted"),
        (patch_directory_entry(24, 2**31), "unpacks to 2,147,483,648 bytes"),
    ],
    ids=range(8),
)
def test_an_invalid_archive_is_refused_and_leaves_nothing(content, cause):
    write_archive("a.cbz", content) if isinstance(content, list) else Path("a.cbz").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        upscale_file("a.cbz", "b.cbz", threads=2)
    assert os.listdir() == ["a.cbz"]


def test_too_many_members_are_refused(monkeypatch):
    monkeypatch.setattr(archive, "MAX_MEMBERS", 1)
    write_archive("a.cbz", [("1.png", encode_page()), ("2.png", encode_page())])
    with pytest.raises(InputError, match="2 members"):
        upscale_file("a.cbz", "b.cbz")


@pytest.mark.parametrize(("source", "target"), [("a.cbz", "b.png"), ("a.png", "b.cbz"), ("a.png", "b.y4m")])
def test_result_extension_must_match_the_container_type(source, target):
    write_archive("a.cbz", [("1.png", encode_page())])
    Path("a.png").write_bytes(encode_page())
    for source_file in (source, io.BytesIO(Path(source).read_bytes())):
        with pytest.raises(OptionError):
            upscale_file(source_file, target)
