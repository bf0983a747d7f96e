"""Corruption that loses pixels or frames is an error. Other corruption is not."""

import functools
import io
import struct
import time

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from sparseup import InputError, SparseupError, upscale_file
from sparseup.io import formats
from sparseup.io.codecs.png.chunks import pack_chunk
from sparseup.io.reading import open_image, read_still
from tests.fake_model import FakeModel, make_scene


def decode_frames(data):
    with open_image(io.BytesIO(data), 10**9) as (_, image):
        return [pixels for pixels, _ in image.frames]


def encode_with_pillow(format, count=1, **options):
    noise = np.random.default_rng(0).integers(0, 20, (40, 48, 3), np.uint8)
    first, *rest = (Image.fromarray(make_scene(40, 48, seed=seed) + noise) for seed in range(count))
    first.save(
        output := io.BytesIO(),
        format,
        **({"save_all": True, "append_images": rest} if rest else {}),
        **options,
    )
    return output.getvalue()


@functools.cache
def make_sample(variant):
    """Encode a file: + has three frames, * is progressive, # is tiled. sparseup writes lower-case variants."""
    if variant.isupper():
        options = {"duration": 50, "loop": 0} if variant.endswith("+") else {}
        options |= {"tile_size": (32, 32)} if variant.endswith("#") else {}
        return encode_with_pillow(
            variant.rstrip("+*#"),
            3 if variant.endswith("+") else 1,
            progressive=variant.endswith("*"),
            **options,
        )
    exif = Image.Exif()
    exif[271] = "Maker"
    source = encode_with_pillow(
        "PNG", exif=exif, dpi=(72, 72), icc_profile=imagecodecs.cms_profile("adobergb")
    )
    upscale_file(io.BytesIO(source), output := io.BytesIO(), 1, format=variant, model="lanczos")
    return output.getvalue()


VARIANTS = ["PNG+", "GIF+", "WEBP+", "AVIF+", "TIFF+", "JPEG*", "GIF", "DDS", "TGA", "JPEG2000#"]
VARIANTS += ["pbm", "pgm"]
VARIANTS += [
    "png",
    "jpg",
    "tif",
    "webp",
    "avif",
    "heic",
    "jxl",
    "bmp",
    "tga",
    "qoi",
    "jp2",
    "j2k",
    "ppm",
    "pam",
]


def assert_complete_or_refused(data, variant):
    try:
        frames = decode_frames(data)
    except InputError:
        return
    np.testing.assert_array_equal(frames, decode_frames(make_sample(variant)))


def test_variants_cover_every_format():
    detected = {
        formats.detect_format(make_sample(variant)[: formats.SIGNATURE_BYTES]).name for variant in VARIANTS
    }
    assert {format.name for format in formats.FORMATS} - detected == {
        "PNM"
    }  # It is written as one of the others.


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("variant", VARIANTS)
def test_truncated_file_gives_all_its_pixels_or_an_error(variant):
    data = make_sample(variant)
    ends = {*np.random.default_rng(0).integers(0, len(data), 25).tolist(), *range(len(data) - 14, len(data))}
    ends |= {data.rfind(marker) for marker in (b"!\xf9", b"\xff\xda", b"ANMF", b"\xff\x90")} | {
        data.rfind(b"fcTL") - 4
    }
    for end in sorted(ends):
        assert_complete_or_refused(data[: max(end, 0)], variant)


END_MARKER_LENGTHS = {
    "qoi": 8,
    "j2k": 2,
    "jp2": 2,
    "JPEG2000#": 2,
    "jpg": 2,
    "png": 12,
    "PNG+": 12,
    "tga": 26,
    "TGA": 26,
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("variant", "marker_length"), END_MARKER_LENGTHS.items())
@settings(max_examples=25)
@given(fraction=st.floats(0, 1))
def test_truncated_file_with_its_end_marker_gives_all_its_pixels_or_an_error(
    variant, marker_length, fraction
):
    if variant == "jpg":
        pytest.importorskip("simplejpeg")
    data = make_sample(variant)
    end = (
        len(data) - marker_length - 3 - int(fraction**4 * (len(data) - marker_length - 3))
    )  # Mostly near the end.
    assert_complete_or_refused(data[:end] + data[-marker_length:], variant)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("variant", VARIANTS)
@settings(max_examples=12)
@given(changes=st.lists(st.tuples(st.floats(0, 0.999), st.integers(0, 255)), min_size=1, max_size=4))
def test_corrupt_file_gives_a_result_or_an_error_in_bounded_time(variant, changes):
    data = bytearray(make_sample(variant))
    for position, value in changes:
        data[int(position**3 * len(data))] = value  # Mostly in the headers.
    start = time.process_time()
    try:
        upscale_file(io.BytesIO(data), io.BytesIO(), model=FakeModel(), threads=1, max_pixels=100_000)
    except SparseupError as error:
        assert "\n" not in str(error)
    assert time.process_time() - start < 10


@pytest.mark.parametrize("variant", ["jpg", "JPEG*"])
def test_jpeg_that_lacks_pixels_is_an_error(variant):
    pytest.importorskip("simplejpeg")
    data = make_sample(variant)
    for corrupt in (data[:-200] + b"\xff\xd9", data[:-300] + b"\xff\xd3" + data[-298:]):
        with pytest.raises(InputError, match="premature end"):
            decode_frames(corrupt)


def test_corrupt_jpeg_within_tiff_is_an_error():
    pytest.importorskip("simplejpeg")
    data = encode_with_pillow("TIFF", compression="jpeg", quality=95)
    with pytest.raises(InputError, match="premature end"):
        decode_frames(data[:300] + b"\xff\xd9" + data[302:])


@pytest.mark.parametrize(
    ("variant", "change"),
    [
        ("jpg", lambda data: data[:-2]),
        ("JPEG*", lambda data: data[:-2]),
        ("jpg", lambda data: data.replace(b"\xff\xdb", b"stray\xff\xff\xdb", 1)),
        ("jpg", lambda data: data[:-2] + bytes(30) + data[-2:]),
        ("jpg", lambda data: data.replace(b"JFIF\0\1", b"JFIF\0\2")),
        ("png", lambda data: data[:-12]),
        ("PNG+", lambda data: data[:-12]),
        ("png", lambda data: data.replace(b"Maker", b"Other")),
        ("GIF", lambda data: data[:-1]),
        *(
            (variant, lambda data: data + b"more")
            for variant in ("jpg", "png", "GIF+", "webp", "qoi", "ppm", "bmp")
        ),
    ],
)
def test_corruption_that_loses_no_pixels_is_no_error(variant, change):
    if variant in ("jpg", "JPEG*"):
        pytest.importorskip("simplejpeg")
    np.testing.assert_array_equal(
        decode_frames(change(make_sample(variant))), decode_frames(make_sample(variant))
    )


def test_apng_with_a_wrong_checksum_or_a_missing_frame_is_an_error():
    data = make_sample("PNG+")
    with pytest.raises(InputError, match="checksum in fdAT"):
        decode_frames(data[:-13] + bytes([data[-13] ^ 1]) + data[-12:])
    with pytest.raises(InputError, match="2 of its 3 frames"):
        decode_frames(data[: data.rfind(b"fcTL") - 4] + pack_chunk(b"IEND"))


@pytest.mark.parametrize(
    ("variant", "marker", "offset", "size"),
    [
        ("jpg", b"\xff\xc0", 5, struct.pack(">2H", 15000, 15000)),
        ("GIF", b",\0\0\0\0", 5, struct.pack("<2H", 15000, 15000)),
        ("GIF", b"GIF", 6, struct.pack("<2H", 15000, 15000)),
        ("bmp", b"BM", 18, struct.pack("<2I", 15000, 15000)),
        ("tga", b"", 12, struct.pack("<2H", 15000, 15000)),
        ("qoi", b"qoif", 4, struct.pack(">2I", 15000, 15000)),
        ("DDS", b"DDS ", 12, struct.pack("<2I", 15000, 15000)),
    ],
)
def test_false_size_is_refused_from_the_header(variant, marker, offset, size):
    data = bytearray(make_sample(variant))
    start = data.index(marker) + offset
    data[start : start + len(size)] = size
    with pytest.raises(InputError, match="corrupt or truncated"), open_image(io.BytesIO(data), 10**9):
        pass


def test_tiff_taller_than_its_strips_is_an_error(tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", make_scene(), rowsperstrip=8, compression="zlib")
    with tifffile.TiffFile(tmp_path / "in.tif", mode="r+") as file:
        file.pages[0].tags["ImageLength"].overwrite(240)
    with pytest.raises(InputError, match="strips"):
        read_still(tmp_path / "in.tif")


@pytest.mark.parametrize("name", ["in.nef", "in.tif"])
def test_raw_file_is_refused_though_its_thumbnail_comes_first(tmp_path, name):
    with tifffile.TiffWriter(tmp_path / name) as file:
        file.write(make_scene(), subfiletype=1, subifds=1)
        file.write(make_scene(48, 64, 1, np.uint16)[..., 0], photometric="cfa")
    with pytest.raises(InputError, match="camera's raw"):
        read_still(tmp_path / name)


def test_subifd_of_a_thumbnail_is_read(tmp_path):
    with tifffile.TiffWriter(tmp_path / "in.tif") as file:
        file.write(make_scene(6, 8), subfiletype=1, subifds=1)
        file.write(make_scene(), subfiletype=0)
    np.testing.assert_array_equal(read_still(tmp_path / "in.tif").pixels, make_scene())


def test_unsupported_format_is_named(tmp_path):
    (tmp_path / "in.psd").write_bytes(b"8BPS" + bytes(40))
    with pytest.raises(InputError, match="Photoshop"):
        read_still(tmp_path / "in.psd")
