import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms

from sparseup import OutputError
from tests.fake_model import compute_mean_difference, downscale_by_mean, make_scene


@pytest.mark.parametrize(
    ("mode", "background", "expected"),
    [("RGBA", "white", (204, 204, 204)), ("LA", "black", (0, 0, 0)), ("LA", "#ff0000", (204, 0, 0))],
)
def test_alpha_is_composited_over_the_background(save_image, upscale_fake, mode, background, expected):
    source = save_image(Image.new("RGBA", (8, 8), (0, 0, 0, 51)).convert(mode))
    result = Image.open(upscale_fake(source, ".jpg", background=background))
    assert result.convert("RGB").getpixel((4, 4)) == pytest.approx(expected, abs=1)
    assert upscale_fake.result.notices == (f"JPEG has no alpha, so it is composited over {background}.",)


def test_sixteen_bits_are_rounded_to_eight(save_image, upscale_fake):
    result = upscale_fake(save_image(np.full((4, 4), 257 * 100 + 200, np.uint16)), ".bmp")
    assert (np.asarray(Image.open(result)) == 101).all()
    assert upscale_fake.result.notices == ("Reduced from 16 to 8 bits for BMP.",)


@pytest.mark.parametrize(("values", "expected"), [((0.25, 0.5), (16384, 32768)), ((-2, 6), (0, 65535))])
def test_floats_are_mapped_without_clipping(save_image, upscale_fake, values, expected):
    result = imagecodecs.imread(upscale_fake(save_image(np.float32([values]).repeat(8, 1), ".tif"), ".png"))
    assert tuple(result[0, [0, -1]]) == expected


def test_extra_bands_are_never_dropped_silently(tmp_path, upscale_fake):
    source = tmp_path / "in.tif"
    tifffile.imwrite(source, make_scene(channels=4), photometric="rgb", extrasamples=["unspecified"])
    assert Image.open(upscale_fake(source, ".png")).mode == "RGB"
    assert "bands" in upscale_fake.result.notices[0]
    tifffile.imwrite(source, make_scene(channels=5), photometric="minisblack", planarconfig="contig")
    with pytest.raises(OutputError, match="5 bands"):
        upscale_fake(source, ".png")


def build_cmyk_profile():
    """Return the ICC profile of a press whose cyan, magenta and yellow inks only darken, and whose black only tints.

    Together they reach true black, since releases of Little CMS differ in black point compensation.
    """
    corners = np.indices((2, 2, 2, 2)).reshape(4, -1)
    table = np.uint8(
        [255 - 85 * corners[:3].sum(0), 128 + 40 * corners[3] * ~corners.all(0), np.full(16, 128)]
    ).T
    identity, ramp = (np.eye(3) * 65536).astype(">i4").tobytes(), bytes(range(256))
    lut = b"mft1\0\0\0\0\4\3\2\0" + identity + ramp * 4 + table.tobytes() + ramp * 3
    header = (144 + len(lut)).to_bytes(4) + b"\0\0\0\0\2\x10\0\0prtrCMYKLab " + bytes(12) + b"acsp"
    return header.ljust(128, b"\0") + b"\0\0\0\1A2B0" + (144).to_bytes(4) + len(lut).to_bytes(4) + lut


def test_cmyk_is_converted_with_its_profile(save_image, upscale_fake):
    image = Image.frombytes("CMYK", (32, 24), make_scene(channels=4).tobytes())
    source = save_image(image, ".tif", icc_profile=build_cmyk_profile())
    assert Image.open(upscale_fake(source, ".jpg")).info["icc_profile"] == build_cmyk_profile()
    press_profile = ImageCms.ImageCmsProfile(ImageCms.core.profile_frombytes(build_cmyk_profile()))
    expected = ImageCms.profileToProfile(
        image, press_profile, ImageCms.createProfile("sRGB"), outputMode="RGB"
    )
    result = Image.open(upscale_fake(source, ".png"))
    assert compute_mean_difference(downscale_by_mean(result), expected) < 1
    assert "icc_profile" not in result.info
