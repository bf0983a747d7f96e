"""The members of an archive get the treatment that files get. Archives are packed by hand, to control each byte."""

import io
import json
import shutil
import struct
import subprocess
import sys
import zipfile
import zlib
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from sparseup import InputError, OutputError, upscale_file
from sparseup.batch import manifest
from sparseup.io import archive_names
from tests.commands import model, read_directory_files, run_and_get_stderr, run_upscale  # noqa: F401
from tests.fake_model import make_scene

WORLD_FILE = b"10\n0\n0\n-10\n505\n895\n"


def encode_image(width=8, format="JPEG", **options):
    Image.fromarray(make_scene(6, width)).save(stream := io.BytesIO(), format, **options)
    return stream.getvalue()


def pack_zip(members, extra=b"", method=0, compress=bytes, comment=b""):
    """Return a ZIP of `members`, which maps raw names to contents. All members have the fields `extra`."""
    body, directory = b"", b""
    for name, content in members.items():
        name, data = name if isinstance(name, bytes) else name.encode(), compress(content)
        fields = 20, 0, method, 0, 33, zlib.crc32(content), len(data), len(content), len(name), len(extra)
        header = struct.pack("<5H3I2H", *fields)
        directory += b"PK\1\2\x14\0" + header + struct.pack("<3H2I", len(comment), 0, 0, 0, len(body))
        directory += name + extra + comment
        body += b"PK\3\4" + header + name + extra + data
    end = struct.pack("<4H2IH", 0, 0, len(members), len(members), len(directory), len(body), len(comment))
    return body + directory + b"PK\5\6" + end + comment


def pack_unicode_path(raw_name, name):
    return struct.pack("<HHBI", 0x7075, 5 + len(name.encode()), 1, zlib.crc32(raw_name)) + name.encode()


def upscale_zip(content, encoding=None, **options):
    """Write in.zip and out.zip. Return the members of the latter, and the notices."""
    Path("in.zip").write_bytes(content)
    result = upscale_file("in.zip", "out.zip", overwrite=True, **options)
    with zipfile.ZipFile("out.zip", metadata_encoding=encoding) as archive:
        return {info.orig_filename: archive.read(info) for info in archive.infolist()}, result.notices


def get_size(content):
    return Image.open(io.BytesIO(content)).size


def run_program(name, *arguments):
    if not shutil.which(name):
        pytest.skip(f"needs {name}")
    return subprocess.run([name, *arguments], check=True, capture_output=True, encoding="utf-8").stdout


def pack_private_zip():
    exif = Image.Exif()
    exif.get_ifd(0x8825).update({1: "N", 2: (51.0, 30.0, 0.0)})
    photo = encode_image(exif=exif.tobytes(), comment=b"secret")
    members = dict.fromkeys(["1.jpg", ".2.jpg", "noext", "3.thm", "raw.dng", "__MACOSX/._1.jpg"], photo)
    members |= dict.fromkeys(
        ["1.xmp", "1.jpg.json", "ComicInfo.xml", "1.jgw", "inner.zip", "data/"], b"secret"
    )
    return pack_zip(members | {"empty/": b""}, struct.pack("<HH", 0x7875, 6) + b"secret", comment=b"secret")


def test_strip_copies_nothing_that_may_contain_metadata_and_names_it():
    members, (notice,) = upscale_zip(pack_private_zip(), strip=True)
    assert list(members) == ["1.jpg", "noext", "empty/"] and get_size(members["noext"]) == (16, 12)
    assert b"secret" not in Path("out.zip").read_bytes()
    assert notice == (
        "Dropped by --strip: .2.jpg, 3.thm, raw.dng, __MACOSX/._1.jpg, 1.xmp, 1.jpg.json, ComicInfo.xml, 1.jgw, "
        "inner.zip, data/."
    )


@pytest.mark.parametrize("strip", [False, True])
def test_exiftool_finds_a_position_only_without_strip(strip):
    upscale_zip(pack_private_zip(), strip=strip)
    run_program("7z", "x", "-ofiles", "out.zip")
    tags = json.loads(
        run_program("exiftool", "-j", "-GPSLatitude", "-ImageWidth", "files/1.jpg", "files/noext")
    )
    assert [(file["ImageWidth"], "GPSLatitude" in file) for file in tags] == [(16, not strip)] * 2


def test_images_that_keep_their_size_are_reported():
    _, notices = upscale_zip(pack_zip({"1.jpg": encode_image(), "2.psd": b"8BPS", "extra.CBZ": b"PK"}))
    assert notices == (
        "Images in an unsupported format (Photoshop) are copied unchanged.",
        "Archives inside it are copied unchanged.",
    )


def test_strip_does_not_skip_an_unlisted_archive_with_other_members():
    Path("a.cbz").write_bytes(pack_zip({"1.png": encode_image(format="PNG"), "1.xmp": b"secret"}))
    for directory, strip in (("kept", False), ("bare", True)):
        upscale_file("a.cbz", f"{directory}/a.cbz", strip=strip)
        assert not Path(directory, manifest.FILE_NAME).exists()
    assert "--strip would drop" in run_and_get_stderr("a.cbz kept/ --strip", 1)
    assert "0 done, 1 skipped" in run_and_get_stderr("a.cbz bare/ --strip")


@pytest.mark.parametrize("options", [{}, {"format": "tif"}, {"fill": "12x12"}])
def test_sidecars_in_an_archive_are_those_of_a_directory(options):
    auxiliary = b"<PAMDataset><GeoTransform>500, 10, 0, 900, 0, -10</GeoTransform></PAMDataset>"
    files = {
        "m.PGW": WORLD_FILE,
        "m.png": encode_image(format="PNG"),
        "m.png.aux.xml": auxiliary,
        "m.prj": b"UTM",
    }
    Path("in").mkdir()
    for name, content in files.items():
        Path("in", name).write_bytes(content)
    upscale_file("in/m.png", f"out/m.{options.get('format', 'png')}", **options)
    members, _ = upscale_zip(
        pack_zip({f"maps/{name}": content for name, content in files.items()}), **options
    )
    assert members == {f"maps/{name}": content for name, content in read_directory_files("out").items()}
    assert [content.split()[0] for name, content in members.items() if name.endswith("w")] == [
        b"5.000000000000000"
    ]


def test_shared_sidecar_is_written_once_and_must_suit_both_images():
    content = pack_zip({"m.png": encode_image(8, "PNG"), "m.jpg": encode_image(9), "m.wld": WORLD_FILE})
    assert upscale_zip(content)[0]["m.wld"].startswith(b"5.0")
    assert Path("out.zip").read_bytes().count(b"m.wld") == 2  # In one local header, and in the directory.
    with pytest.raises(OutputError, match=r"m\.wld: belongs to two images"):
        upscale_zip(content, width=24)


def test_sidecar_that_cannot_be_rescaled_is_dropped_and_reported():
    members, notices = upscale_zip(pack_zip({"m.jpg": encode_image(), "m.jgw": b"nonsense"}))
    assert (list(members), notices) == (["m.jpg"], ("Dropped: sidecar file.",))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_comic_info_lists_the_new_page_sizes(encoding):
    pages = {"p10.jpg": encode_image(30), "P2.jpg": encode_image(9), "p1.jpg": encode_image(8)}
    sizes = "ImageWidth='1' ImageHeight='1' ImageSize='1'"
    elements = "".join(f'<Page Image="{index}" Type="Story" {sizes}/>\r\n' for index in range(3))
    # A program with another sort order is recognised by the size in bytes.
    elements += f'<Page Image="0" ImageSize="{len(pages["p10.jpg"])}" ImageWidth="30" ImageHeight="6"></Page>'
    xml = f"<ComicInfo><Title>漫画</Title><PageCount>3</PageCount><Pages>{elements}</Pages></ComicInfo>"
    members, _ = upscale_zip(pack_zip({"ComicInfo.xml": xml.encode(encoding)} | pages), format="png")
    assert list(members) == ["ComicInfo.xml", "p10.png", "P2.png", "p1.png"]
    title, count, page_list = ElementTree.fromstring(members["ComicInfo.xml"])
    assert (title.text, count.text, page_list[0].get("Type")) == ("漫画", "3", "Story")
    listed = [[int(page.get(f"Image{name}")) for name in ("Width", "Height", "Size")] for page in page_list]
    contents = [members[name] for name in ("p1.png", "P2.png", "p10.png", "p10.png")]
    assert listed == [[*get_size(content), len(content)] for content in contents]
    assert "Everything is Ok" in run_program("7z", "t", "out.zip")


@pytest.mark.parametrize("extension", ["jpg", "png"])
@pytest.mark.parametrize(
    ("encoding", "stems"),
    [
        ("shift_jis", ["表", "第1話表", "ｱ表", "ア", "ヂ", "章/能"]),
        ("big5", ["功", "許"]),
        ("gbk", ["乗", "第01话"]),
    ],
)
def test_legacy_names_keep_their_bytes_and_all_pages_are_upscaled(encoding, stems, extension):
    content = pack_zip({f"{stem}.jpg".encode(encoding): encode_image() for stem in stems})
    members, _ = upscale_zip(content, encoding, format=extension)
    assert {name: get_size(page) for name, page in members.items()} == {
        f"{stem}.{extension}": (16, 12) for stem in stems
    }


@pytest.mark.parametrize("options", [{}, {"format": "png"}, {"format": "webp", "strip": True}])
@pytest.mark.parametrize("raw_name", ["第01话.jpg".encode("gbk"), b"?01?.jpg"])
def test_unicode_path_field_follows_the_new_extension(raw_name, options):
    upscale_zip(pack_zip({raw_name: encode_image()}, pack_unicode_path(raw_name, "第01话.jpg")), **options)
    extension = options.get("format", "jpg")
    new_raw_name = raw_name[:-3] + extension.encode()
    (info,) = zipfile.ZipFile(io.BytesIO(Path("out.zip").read_bytes())).infolist()
    assert info.orig_filename.encode("cp437") == new_raw_name
    assert info.extra == pack_unicode_path(new_raw_name, f"第01话.{extension}")
    assert f"Path = 第01话.{extension}" in run_program("7z", "l", "-slt", "-sccUTF-8", "out.zip")


def test_stale_unicode_path_field_is_ignored():
    members, _ = upscale_zip(pack_zip({"1.jpg": encode_image()}, pack_unicode_path(b"old", "old.txt")))
    assert get_size(members["1.jpg"]) == (16, 12) and b"old.txt" not in Path("out.zip").read_bytes()


@settings(max_examples=30)
@given(st.binary(min_size=1, max_size=12), st.none() | st.text("a./\\é第", min_size=1, max_size=6))
def test_any_name_is_encoded_as_it_was(raw_name, unicode_name):
    info = zipfile.ZipInfo(raw_name.decode("cp437"))
    info.extra = pack_unicode_path(raw_name, unicode_name) if unicode_name else b""
    assert archive_names.encode_name(info, archive_names.get_name(info)) == (raw_name, 0, info.extra[4:])


def test_deflate64_of_7z_is_read():
    pytest.importorskip("inflate64")
    Path("1.bmp").write_bytes(encode_image(300, "BMP"))
    Path("notes.txt").write_bytes(notes := bytes(range(256)) * 1000)
    run_program("7z", "a", "-tzip", "-mm=Deflate64", "a.zip", "1.bmp", "notes.txt")
    assert "Method = Deflate64" in run_program("7z", "l", "-slt", "a.zip")
    members, _ = upscale_zip(Path("a.zip").read_bytes())
    assert get_size(members["1.bmp"]) == (600, 12) and members["notes.txt"] == notes


def test_corrupt_deflate64_is_refused():
    inflate64 = pytest.importorskip("inflate64")

    def compress_other_content(content):
        deflater = inflate64.Deflater()
        return deflater.deflate(content[::-1]) + deflater.flush()

    with pytest.raises(InputError, match=r"1\.jpg: is corrupt.*CRC-32"):
        upscale_zip(pack_zip({"1.jpg": encode_image()}, method=9, compress=compress_other_content))


@pytest.mark.parametrize(
    ("method", "cause"), [(9, "Deflate64, which needs an extra"), (98, "PPMd"), (77, "method 77")]
)
def test_unsupported_compression_method_is_named(monkeypatch, method, cause):
    monkeypatch.setitem(sys.modules, "inflate64", None)
    with pytest.raises(InputError, match=f"is compressed with {cause}"):
        upscale_zip(pack_zip({"1.jpg": encode_image()}, method=method))
