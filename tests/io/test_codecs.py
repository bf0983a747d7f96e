"""JPEG XL, DDS, PNM, JPEG 2000, QOI and TGA, and properties common to all formats."""

import io
import struct

import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, PngImagePlugin

from sparseup import InputError, upscale
from sparseup.image import colour
from sparseup.image.metadata.container import Cicp
from sparseup.io import formats
from sparseup.io.codec import Capability
from sparseup.io.codecs.common import texture_blocks
from sparseup.io.codecs.jxl import header, profile
from sparseup.io.codecs.jxl.bits import Reader, Writer
from sparseup.io.reading import open_image, read_still
from tests.fake_model import FakeModel, compute_mean_difference, downscale_by_mean, make_scene
from tests.samples import load_photograph

PROFILE = imagecodecs.cms_profile("adobergb")


@pytest.mark.parametrize("format", formats.FORMATS, ids=lambda format: format.name)
@pytest.mark.parametrize(
    ("channels", "dtype"), [(1, np.uint8), (3, np.uint8), (2, np.uint16), (4, np.uint16)]
)
def test_every_format_accepts_every_layout_and_has_its_declared_capabilities(
    tmp_path, upscale_fake, format, channels, dtype
):
    imagecodecs.imwrite(tmp_path / "in.png", make_scene(16, 16, channels, dtype))
    result, capabilities = upscale_fake(tmp_path / "in.png", format.extensions[0]), format.codec.capabilities
    assert (
        formats.detect_format(result.read_bytes()[: formats.SIGNATURE_BYTES]) is format
        or format.name == "PNM"
    )
    still = read_still(result)
    assert still.pixels.shape[:2] == (32, 32)
    assert (still.layout.alpha is not None) == (channels % 2 == 0 and Capability.ALPHA in capabilities)
    assert (still.layout.depth > 8) == (
        dtype == np.uint16 and max(format.codec.depths) > 8 and format.name != "PBM"
    )


@pytest.mark.parametrize(
    ("suffix", "channels", "dtype"),
    [
        (suffix, channels, dtype)
        for suffix in (".jxl", ".jp2", ".j2k")
        for channels, dtype in ((1, "u1"), (4, "u2"))
    ]
    + [
        (".qoi", 3, "u1"),
        (".qoi", 4, "u1"),
        (".ppm", 3, "u1"),
        (".pgm", 1, "u2"),
        (".dds", 4, "u1"),
        (".dds", 2, "u1"),
    ],
)
def test_lossless_stays_lossless(tmp_path, upscale_fake, suffix, channels, dtype):
    pixels = make_scene(9, 11, channels, np.dtype(dtype))
    imagecodecs.imwrite(tmp_path / "in.png", pixels)
    first = upscale_fake(tmp_path / "in.png", suffix)
    second = upscale_fake(first, "2" + suffix)
    result = (
        imagecodecs.imread(second) if suffix in (".jxl", ".jp2", ".j2k") else np.asarray(Image.open(second))
    )
    np.testing.assert_array_equal(
        np.atleast_3d(result), upscale(upscale(pixels, model=FakeModel()), model=FakeModel())
    )


@pytest.mark.parametrize(
    ("suffix", "icc"), [(".jxl", None), (".jxl", PROFILE), (".jp2", None)], ids=["jxl", "profile", "jp2"]
)
def test_lossy_stays_lossy_and_close(save_image, upscale_fake, suffix, icc):
    result = upscale_fake(save_image(make_scene(), ".jpg", quality=98, icc_profile=icc), suffix)
    assert compute_mean_difference(downscale_by_mean(imagecodecs.imread(result)), make_scene()) < 3
    with open_image(result, 10**6) as (_, image):
        assert not image.lossless and image.pages[0].metadata.icc == (icc or b"")


@pytest.mark.parametrize("suffix", [".jxl", ".jp2"])
def test_ten_bits_stay_ten(tmp_path, upscale_fake, suffix):
    pixels = make_scene(dtype=np.uint16) >> 6
    encode = imagecodecs.jpegxl_encode if suffix == ".jxl" else imagecodecs.jpeg2k_encode
    (tmp_path / f"in{suffix}").write_bytes(encode(pixels, bitspersample=10))
    still = read_still(upscale_fake(tmp_path / f"in{suffix}"))
    assert still.layout.depth == 10 and compute_mean_difference(downscale_by_mean(still.pixels), pixels) < 4


def test_jxl_profile_encoded_by_libjxl_is_decoded(save_image):
    for icc in (PROFILE, colour.build_icc_profile(colour.D65, colour.PRIMARIES[9], 1.7, False)):
        source = save_image(make_scene(), ".jpg", icc_profile=icc)
        source.write_bytes(imagecodecs.jpegxl_encode_jpeg(source.read_bytes()))
        with open_image(source, 10**6) as (_, image):
            assert (image.pages[0].metadata.icc, image.pages[0].compression) == (icc, 25)


@given(st.binary(min_size=1, max_size=300))
def test_jxl_profile_round_trips(icc):
    profile.write(bits := Writer(), icc)
    assert profile.read(Reader(bits.to_bytes())) == icc


def test_lossy_jxl_is_decoded_into_its_profile(tmp_path):
    coded = imagecodecs.jpegxl_encode(
        np.full((16, 16, 3), (200, 100, 50), np.uint8), distance=0.1, usecontainer=False
    )
    size, bits = header.parse(coded), Writer()
    bits.copy(coded, 0, size.offsets["metadata"])
    bits.write(0b1_00_1_000_0_0, 9)  # Explicit metadata: 8 bits, no extra channels, XYB.
    bits.write(0b1_00_00_1_0, 7)  # A profile for RGB, no extensions, and the usual matrices.
    profile.write(bits, PROFILE)
    (tmp_path / "in.jxl").write_bytes(bits.to_bytes() + coded[size.length :])
    srgb = imagecodecs.cms_profile("srgb")
    expected = imagecodecs.cms_transform(
        np.uint8([[[200, 100, 50]]]), srgb, PROFILE, colorspace="rgb", outcolorspace="rgb"
    )
    assert compute_mean_difference(read_still(tmp_path / "in.jxl").pixels[8, 8], expected[0, 0]) < 1.5


def test_jxl_keeps_exif_and_code_points(save_image, upscale_fake):
    exif, info = Image.Exif(), PngImagePlugin.PngInfo()
    exif[271] = "Maker"
    info.add(b"cICP", b"\x09\x10\0\1")
    with open_image(upscale_fake(save_image(make_scene(), exif=exif, pnginfo=info), ".jxl"), 10**6) as (
        _,
        image,
    ):
        metadata = image.pages[0].metadata
    assert metadata.cicp == Cicp(9, 16) and b"Maker" in metadata.exif.to_bytes()


def test_jxl_header_orientation_is_applied(save_image):
    image = Image.fromarray(make_scene())
    image.getexif()[274] = 6
    source = save_image(image, ".jpg", exif=image.getexif(), quality=95)
    source.write_bytes(imagecodecs.jpegxl_encode_jpeg(source.read_bytes()))
    assert compute_mean_difference(read_still(source).pixels, np.rot90(make_scene(), -1)) < 4


def test_animated_jxl_is_refused_by_name():
    with pytest.raises(InputError, match="animated"):
        read_still(io.BytesIO(imagecodecs.jpegxl_encode(np.stack([make_scene()] * 2))))


def patch_uint32(path, offset, value):
    data = bytearray(path.read_bytes())
    struct.pack_into("<I", data, offset, value)
    path.write_bytes(data)
    return path


@pytest.mark.parametrize(
    ("pixel_format", "mode", "block"),
    [("DXT1", "RGB", 8), ("DXT3", "RGBA", 16), ("DXT5", "RGBA", 16), ("BC5", "RGB", 16)],
)
def test_dds_keeps_its_compression_and_gets_new_mipmaps(save_image, upscale_fake, pixel_format, mode, block):
    source = patch_uint32(
        save_image(Image.fromarray(make_scene(16, 32, 4)).convert(mode), ".dds", pixel_format=pixel_format),
        28,
        6,
    )
    result = upscale_fake(source)
    data, start = result.read_bytes(), 148 if pixel_format == "BC5" else 128
    assert Image.open(result).pixel_format == pixel_format and struct.unpack_from("<I", data, 28) == (7,)
    assert len(data) == start + block * (128 + 32 + 8 + 2 + 1 + 1 + 1)
    assert compute_mean_difference(downscale_by_mean(Image.open(result)), Image.open(source)) < 8
    half = Image.open(io.BytesIO(source.read_bytes()[:start] + data[start + 128 * block :]))
    assert compute_mean_difference(half, Image.open(source)) < 10


@given(st.integers(1, 9), st.integers(1, 9), st.integers(1, 5), st.integers(0, 9))
def test_blocks_decode_to_about_what_was_encoded(height, width, bcn, seed):
    random, mode = np.random.default_rng(seed), {4: "L", 5: "RGB"}.get(bcn, "RGBA")
    endpoints = random.integers(0, 256, (2, len(mode)))
    pixels = endpoints[random.integers(0, 2, (height, width))].astype(np.uint8)
    coded = texture_blocks.encode(pixels, bcn)
    result = np.atleast_3d(Image.frombytes(mode, (width, height), coded, "bcn", bcn, f"BC{bcn}"))
    if bcn == 1:
        pixels = np.where(pixels[..., 3:] >= 128, pixels | np.uint8([0, 0, 0, 255]), 0)
    assert np.abs(result.astype(int) - pixels)[..., : 2 if bcn == 5 else 4].max() <= 8


def test_blocks_are_closer_to_a_photograph_than_pillows():
    image, output = Image.fromarray(load_photograph()).convert("RGBA"), io.BytesIO()
    image.save(output, "DDS", pixel_format="DXT1")
    ours = Image.frombytes("RGBA", image.size, texture_blocks.encode(np.asarray(image), 1), "bcn", 1, "BC1")
    assert compute_mean_difference(ours, image) < 0.95 * compute_mean_difference(Image.open(output), image)


def test_bc7_is_stored_uncompressed_with_a_notice(save_image, upscale_fake):
    result = upscale_fake(patch_uint32(save_image(make_scene(8, 8, 4), ".dds", pixel_format="BC3"), 128, 99))
    assert Image.open(result).info["gamma"] and result.stat().st_size == 148 + 16 * 16 * 4
    assert "BC7" in upscale_fake.result.notices[0]


@pytest.mark.parametrize(("flag", "name"), [(0xFE00, "cube map"), (0x200000, "volume")])
def test_cube_maps_and_volumes_are_refused_by_name(save_image, flag, name):
    with pytest.raises(InputError, match=name):
        read_still(patch_uint32(save_image(make_scene(), ".dds"), 112, flag))


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"P1 # a comment\n3 1\n10 1", [0, 255, 0]),
        (b"P2\r\n3 1\r\n15\r\n0 1\r\n15", [0, 17, 255]),
        (b"P3 1 1 255 1 2 # 9\n 3", [1, 2, 3]),
        (b"P4\n3 1\n\xa0", [0, 255, 0]),
        (b"P5\n2 1\n1023\n\3\xff\0\n", [1023, 10]),
        (b"P7\nWIDTH 1\nHEIGHT 1\nDEPTH 2\nMAXVAL 255\nTUPLTYPE GRAYSCALE_ALPHA\nENDHDR\n\1\2", [1, 2]),
    ],
)
def test_every_pnm_variant_is_read(data, expected):
    assert read_still(io.BytesIO(data)).pixels.ravel().tolist() == expected


@pytest.mark.parametrize(("suffix", "mode"), [(".pbm", "1"), (".pgm", "L"), (".ppm", "RGB"), (".pnm", "RGB")])
def test_extension_selects_the_pnm_variant(save_image, upscale_fake, suffix, mode):
    assert Image.open(upscale_fake(save_image(make_scene(channels=4)), suffix)).mode == mode


@pytest.mark.parametrize("name", ["a.pjpeg", "a.jpg_large"])
def test_names_from_the_web_are_jpeg(name):
    assert formats.get_format_by_path(name) is formats.JPEG


@pytest.mark.parametrize(
    ("alpha", "mode"), [(0, "RGB"), (make_scene()[..., 0], "RGBA")], ids=["unused", "used"]
)
def test_undeclared_alpha_in_tga_counts_only_if_it_varies(save_image, upscale_fake, alpha, mode):
    pixels = make_scene(channels=4)
    pixels[..., 3] = alpha
    source = save_image(pixels, ".tga")
    source.write_bytes((data := source.read_bytes())[:17] + bytes([data[17] & 0xF0]) + data[18:])
    result = Image.open(upscale_fake(source))
    assert (
        result.mode == mode
        and compute_mean_difference(downscale_by_mean(result)[..., :3], pixels[..., :3]) < 1.5
    )
