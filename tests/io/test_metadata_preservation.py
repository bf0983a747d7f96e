"""Metadata is preserved and updated, or a notice reports its loss."""

import logging
import re
import struct
import time

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageOps, PngImagePlugin

from sparseup.image.metadata import ifd, xml_editing, xmp
from sparseup.image.metadata.container import Metadata
from sparseup.image.metadata.ifd import Field
from sparseup.image.metadata.tags import Tag
from sparseup.image.metadata.transform import Transform
from sparseup.io.codecs.common import isobmff
from sparseup.io.codecs.common.jpeg_stream import pack_segment
from sparseup.io.codecs.png.chunks import pack_chunk
from sparseup.io.reading import open_image
from tests.fake_model import compute_mean_difference, downscale_by_mean, make_scene

PROFILE = imagecodecs.cms_profile("adobergb")


def build_xmp_packet(*descriptions):
    inside = "".join(f"<rdf:Description>{text}</rdf:Description>" for text in descriptions)
    return f"<x:xmpmeta><rdf:RDF>{inside}</rdf:RDF></x:xmpmeta>".encode()


def read_metadata(path):
    with open_image(path, 10**6) as (_, image):
        return image.pages[0].metadata


def add_png_chunks(path, contents):
    """Pillow leaves out the chunks that it does not know."""
    added = b"".join(pack_chunk(name.encode(), content) for name, content in contents.items())
    path.write_bytes(make_inserter(33, added)(path.read_bytes()))
    return path


def build_xmp_pnginfo(text):
    info = PngImagePlugin.PngInfo()
    info.add_itxt("XML:com.adobe.xmp", text.decode())
    return info


@pytest.mark.parametrize("orientation", range(1, 9))
def test_xmp_regions_follow_rotation_and_scaling(save_image, upscale_fake, orientation):
    image = Image.new("L", (40, 20))
    image.paste(255, (4, 2, 12, 6))
    image.getexif()[274] = orientation
    left, top, right, bottom = (2 * edge for edge in ImageOps.exif_transpose(image).getbbox())
    text = build_xmp_packet(
        '<mwg-rs:Regions><mwg-rs:AppliedToDimensions stDim:w="40" stDim:h="20"/>'
        '<mwg-rs:Area stArea:x="0.2" stArea:y="0.2" stArea:w="0.2" stArea:h="0.2"/></mwg-rs:Regions>',
        "<MPReg:Rectangle>0.1, 0.1, 0.2, 0.2</MPReg:Rectangle>",
        '<Iptc4xmpExt:RegionBoundary Iptc4xmpExt:rbUnit="pixel" Iptc4xmpExt:rbX="4" Iptc4xmpExt:rbY="2">'
        "<Iptc4xmpExt:rbW>8</Iptc4xmpExt:rbW><Iptc4xmpExt:rbH>4</Iptc4xmpExt:rbH></Iptc4xmpExt:RegionBoundary>",
        '<a drone-dji:CalibratedFocalLength="50" drone-dji:CalibratedOpticalCenterX="8"'
        ' drone-dji:CalibratedOpticalCenterY="4"/>',
    )
    image.getexif().get_ifd(0x8769)[37396] = (8, 4, 8, 4)
    result = Image.open(upscale_fake(save_image(image, ".jpg", exif=image.getexif(), xmp=text)))

    def read_numbers(prefix, names):
        return [xml_editing.get_number(result.info["xmp"], prefix + name) for name in names]

    size, centre, sides = (
        [right - left, bottom - top],
        [(left + right) / 2, (top + bottom) / 2],
        result.size * 2,
    )
    assert read_numbers("stDim:", "wh") == list(result.size)
    assert np.multiply(read_numbers("stArea:", "xywh"), sides) == pytest.approx(centre + size)
    rectangle = [
        float(term) for term in xml_editing.get_value(result.info["xmp"], "MPReg:Rectangle").split(b",")
    ]
    assert np.multiply(rectangle, sides) == pytest.approx([left, top, *size])
    assert read_numbers("Iptc4xmpExt:rb", "XYWH") == [left, top, *size]
    assert read_numbers("drone-dji:Calibrated", ["FocalLength", "OpticalCenterX", "OpticalCenterY"]) == [
        100,
        *centre,
    ]
    assert list(result.getexif().get_ifd(0x8769)[37396]) == centre + size


def test_long_xmp_round_trips_through_extended_jpeg_segments(save_image, upscale_fake):
    jpeg = upscale_fake(
        save_image(
            make_scene(),
            pnginfo=build_xmp_pnginfo(build_xmp_packet("word " * 30_000, "<xmp:Rating>4</xmp:Rating>")),
        ),
        ".jpg",
    )
    assert re.search(rb"HasExtendedXMP.*Rating", Image.open(jpeg).info["xmp"])
    merged_xmp = Image.open(upscale_fake(jpeg, ".png")).info["xmp"]
    assert (
        merged_xmp.count(b"word ") == 30_000
        and b"Rating>4" in merged_xmp
        and b"HasExtendedXMP" not in merged_xmp
    )
    assert not upscale_fake.result.notices


@pytest.mark.parametrize("suffix", [".gif", ".jxl", ".jp2", ".heic"])
def test_profile_and_xmp_round_trip(save_image, upscale_fake, suffix):
    source = save_image(
        make_scene(), icc_profile=PROFILE, pnginfo=build_xmp_pnginfo(build_xmp_packet("Mine"))
    )
    result = Image.open(upscale_fake(upscale_fake(source, suffix), ".png"))
    assert (result.info["icc_profile"], result.info["xmp"]) == (PROFILE, build_xmp_packet("Mine"))


@pytest.mark.parametrize("suffix", [".avif", ".heic", ".png"])
def test_hdr_keeps_its_brightness(save_image, upscale_fake, suffix):
    chunks = {"cICP": b"\x09\x10\0\1", "cLLI": struct.pack(">2I", 10**7, 4 * 10**6)}
    chunks["mDCV"] = struct.pack(">8H2I", 35400, 14600, 8500, 39850, 6550, 2300, 15635, 16450, 10**7, 50)
    middle = upscale_fake(add_png_chunks(save_image(make_scene()), chunks), suffix)
    assert not upscale_fake.result.notices
    if suffix != ".png":
        assert b"mdcv" + struct.pack(">2H", 8500, 39850) in middle.read_bytes()
    result = upscale_fake(middle, "2.png").read_bytes()
    assert all(name.encode() + content in result for name, content in chunks.items())


@pytest.mark.parametrize("suffix", [".avif", ".heic"])
def test_code_points_beside_a_profile_are_unspecified(save_image, upscale_fake, suffix):
    result = upscale_fake(save_image(make_scene(), icc_profile=PROFILE), suffix).read_bytes()
    assert PROFILE in result
    assert set(re.findall(b"nclx(....)", result, re.DOTALL)) <= {b"\0\2\0\2"}


def test_avif_clean_aperture_is_applied(tmp_path, upscale_fake, monkeypatch):
    aperture = isobmff.pack_box(b"clap", struct.pack(">4IiIiI", 16, 1, 12, 1, -6, 1, -2, 1))
    monkeypatch.setattr(isobmff, "_pack_colour_boxes", lambda _: [aperture])
    data = isobmff.Items(memoryview(imagecodecs.avif_encode(make_scene(), 100))).add_metadata(Metadata())
    association_offset = data.index(b"mdat") - 6  # The last association, which must be marked as essential.
    (tmp_path / "in.avif").write_bytes(data[:association_offset] + b"\x80" + data[association_offset + 1 :])
    assert (
        compute_mean_difference(
            downscale_by_mean(Image.open(upscale_fake(tmp_path / "in.avif", ".png"))),
            make_scene()[4:16, 2:18],
        )
        < 1
    )


def test_orientation_in_xmp_does_not_rotate_a_heic(save_image, upscale_fake):
    result = upscale_fake(
        save_image(make_scene(), ".jpg", xmp=build_xmp_packet("<tiff:Orientation>6</tiff:Orientation>")),
        ".heic",
    )
    assert pillow_heif.open_heif(result).size == (64, 48)


def make_inserter(start, content):
    return lambda data: data[:start] + content + data[start:]


@pytest.mark.parametrize(
    ("suffix", "change", "name"),
    [
        (
            ".jpg",
            make_inserter(2, pack_segment(0xEB, b"JP\0\1\0\0\0\1jumb c2pa")),
            "content credentials (C2PA)",
        ),
        (".jpg", make_inserter(2, pack_segment(0xE5, b"nobody thought of this")), "private JPEG segments"),
        (
            ".jpg",
            make_inserter(2, pack_segment(0xED, b"Photoshop 3.0\08BIM\x07\xd0\0\0\0\0\0\2ab")),
            "Photoshop paths",
        ),
        (".jpg", lambda data: data + b"\0\0\0\x18ftypmp42", "motion video"),
        (".jpg", lambda data: data * 2, "further images in the file"),
        (".png", lambda data: data * 2, "further images in the file"),
        (".png", make_inserter(33, pack_chunk(b"caBX", b"jumb")), "content credentials (C2PA)"),
        (".png", make_inserter(33, pack_chunk(b"npTc", b"1234")), "PNG's npTc chunk"),
        (".png", make_inserter(33, pack_chunk(b"iCCP", b"name\0\0broken")), "corrupt metadata"),
        (".gif", lambda data: data[:-1] + b"!\xff\x0bUNHEARD OF!\1x\0;", "private GIF extensions"),
        (
            ".webp",
            lambda data: b"RIFF" + (len(data) + 2).to_bytes(4, "little") + data[8:] + b"C2PA\2\0\0\0ab",
            "content credentials (C2PA)",
        ),
        (".avif", lambda data: data + isobmff.pack_box(b"mpvd", b"clip"), "motion video"),
    ],
)
def test_dropped_metadata_is_reported(save_image, upscale_fake, suffix, change, name):
    source = save_image(make_scene(), suffix)
    upscale_fake(source)
    assert not upscale_fake.result.notices
    source.write_bytes(change(source.read_bytes()))
    upscale_fake(source)
    assert upscale_fake.result.notices == (f"Dropped: {name}.",)


@pytest.mark.parametrize(("tag", "name"), [(37724, "Photoshop layers"), (65000, "unknown TIFF tags")])
def test_dropped_tiff_tags_are_reported_but_overviews_are_not(tmp_path, upscale_fake, tag, name):
    with tifffile.TiffWriter(tmp_path / "in.tif") as file:
        file.write(make_scene(), extratags=[(tag, 7, 5, b"12345", False)])
        file.write(make_scene(12, 16), subfiletype=1)
    upscale_fake(tmp_path / "in.tif")
    assert upscale_fake.result.notices == (f"Dropped: {name}.",)


@pytest.mark.parametrize("order", "<>")
def test_maker_note_keeps_its_offset_in_tiff_or_is_reported(save_image, upscale_fake, order):
    dialect, note = ifd.Dialect(order), b"note with offsets"
    block = dialect.pack_header(8) + dialect.pack(
        {Tag.EXIF: Field(ifd.LONG, {Tag.MAKER_NOTE: Field(ifd.UNDEFINED, note)})}, 8
    )
    result = upscale_fake(save_image(make_scene(), ".jpg", exif=b"Exif\0\0" + block), ".tif").read_bytes()
    expected = (block.index(note), ()) if order == "<" else (-1, ("Dropped: maker note.",))
    assert (result.find(note), upscale_fake.result.notices) == expected


def test_dropped_resolution_is_reported(save_image, upscale_fake):
    upscale_fake(save_image(make_scene(), dpi=(204, 98)), ".qoi")
    assert upscale_fake.result.notices == ("QOI cannot store some of its metadata: resolution.",)


@pytest.mark.parametrize(
    "fragment",
    [
        b"<xmp:Thumbnails>",
        b"<mwg-rs:Area Region ",
        b' hdrgm:a="',
        b"</xmp:Thumbnails",
        b" ",
        b"<MPReg:Rectangle ",
    ],
)
def test_broken_xmp_takes_linear_time(fragment):
    start = time.process_time()
    xmp.apply_transform(fragment * (400_000 // len(fragment)), Transform.from_orientation((4, 4), 6))
    assert time.process_time() - start < 2


def test_xmp_is_corrected_once_for_all_frames(save_image, upscale_fake, monkeypatch):
    calls, correct = [], xmp.apply_transform
    monkeypatch.setattr(xmp, "apply_transform", lambda *arguments: calls.append(1) or correct(*arguments))
    first, *rest = (Image.fromarray(make_scene(8, 8, seed=seed)) for seed in range(5))
    result = upscale_fake(
        save_image(first, append_images=rest, pnginfo=build_xmp_pnginfo(build_xmp_packet("Mine")))
    )
    assert len(calls) == 1 and read_metadata(result).xmp == build_xmp_packet("Mine")


def test_png_keeps_its_background_and_time(save_image, upscale_fake):
    chunks = {"bKGD": b"\0\1\0\2\0\3", "tIME": b"\7\xd0\1\1\0\0\0"}
    source = add_png_chunks(save_image(make_scene()), chunks)
    assert all(name.encode() + data in upscale_fake(source).read_bytes() for name, data in chunks.items())


def test_importing_the_codecs_leaves_logging_alone():
    assert not logging.getLogger("imagecodecs").filters
