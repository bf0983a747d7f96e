"""JPEG 2000: colour boxes, subsampling, missing tiles, and the error of the lossy writer."""

import io
import shutil
import struct
import subprocess

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from sparseup import InputError, upscale
from sparseup.image import colour
from sparseup.io.codecs.common.isobmff import find_first, pack_box
from sparseup.io.reading import open_image, read_still
from tests.fake_model import FakeModel, compute_mean_difference, make_scene
from tests.samples import load_photograph

needs_openjpeg = pytest.mark.skipif(not shutil.which("opj_compress"), reason="needs OpenJPEG's tools")


def write_jp2(path, pixels, *header_boxes):
    header = pack_box(b"ihdr", struct.pack(">IIHBB2x", *np.atleast_3d(pixels).shape, 7, 7))
    path.write_bytes(
        pack_box(b"jP  ", b"\r\n\x87\n")
        + pack_box(b"ftyp", b"jp2 \0\0\0\0jp2 ")
        + pack_box(b"jp2h", header, *header_boxes)
        + pack_box(b"jp2c", imagecodecs.jpeg2k_encode(pixels, codecformat="j2k"))
    )
    return path


def pack_colour_space(code):
    return pack_box(b"colr", struct.pack(">B2xI", 1, code))


def compute_rms_error(first, second):
    return np.sqrt(np.mean((np.atleast_3d(first).astype(float) - np.atleast_3d(second)) ** 2))


@pytest.mark.parametrize(
    ("value", "icc"),
    [
        ((200, 80, 60), imagecodecs.cms_profile("adobergb")),
        ((90,), colour.build_icc_profile(colour.D65, (), 1.8, True)),
    ],
    ids=["rgb", "grey"],
)
def test_icc_profile_is_kept_and_not_applied(tmp_path, upscale_fake, value, icc):
    pixels = np.full((8, 8, len(value)), value, np.uint8)
    file = memoryview(
        upscale_fake(write_jp2(tmp_path / "in.jp2", pixels, pack_box(b"colr", b"\2\0\0", icc))).read_bytes()
    )
    assert find_first(file, b"jp2h", b"colr")[3:] == icc
    assert (np.atleast_3d(imagecodecs.jpeg2k_decode(find_first(file, b"jp2c").tobytes())) == value).all()


def test_alpha_before_the_colours_is_alpha(tmp_path):
    pixels = make_scene(channels=4)
    definitions = pack_box(b"cdef", struct.pack(">13H", 4, 0, 1, 0, 1, 0, 1, 2, 0, 2, 3, 0, 3))
    still = read_still(
        write_jp2(tmp_path / "in.jp2", np.roll(pixels, 1, 2), pack_colour_space(16), definitions)
    )
    assert still.layout.extras == ("alpha",)
    np.testing.assert_array_equal(still.pixels, pixels)


def test_lab_is_refused_by_name_and_not_read_as_rgb(tmp_path):
    with pytest.raises(InputError, match=r"unsupported.*CIELab"):
        read_still(write_jp2(tmp_path / "in.jp2", make_scene(), pack_colour_space(14)))


@needs_openjpeg
@pytest.mark.parametrize(
    ("depth", "x_step", "y_step"), [(10, 2, 1), (8, 2, 2), (12, 2, 2), (12, 1, 1), (8, 4, 1)]
)
def test_ycbcr_is_read_at_its_depth(tmp_path, depth, x_step, y_step):
    planes = np.asarray(Image.fromarray(make_scene()).convert("YCbCr"), np.uint16) << depth - 8
    planes = planes.astype("<u2" if depth > 8 else "u1")
    chroma = planes[::y_step, ::x_step, 1:].transpose(2, 0, 1)
    (tmp_path / "in.rawl").write_bytes(planes[..., 0].tobytes() + chroma.tobytes())
    layout = f"32,24,3,{depth},u@1x1" + f":{x_step}x{y_step}" * 2
    command = ["opj_compress", "-i", "in.rawl", "-o", "in.jp2", "-F", layout, "-mct", "0", "-n", "2"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    still = read_still(tmp_path / "in.jp2")
    assert still.layout.depth == depth
    assert compute_mean_difference(still.pixels / 2 ** (depth - 8), make_scene()) < 1 + 5 * (
        x_step + y_step - 2
    )


@pytest.mark.parametrize("suffix", [".j2k", ".jp2"])
def test_missing_tiles_are_an_error(save_image, suffix):
    data = save_image(make_scene(64, 64), suffix, tile_size=(32, 32)).read_bytes()
    data = data[: data.rindex(b"\xff\x90\0\x0a")] + b"\xff\xd9"
    if suffix == ".jp2":
        data = data[: (start := data.index(b"jp2c")) - 4] + bytes(4) + data[start:]
    with pytest.raises(InputError, match=r"corrupt.*3 of its 4 tiles"):
        read_still(io.BytesIO(data))


@pytest.mark.parametrize(("ratio", "is_lossless"), [(0, True), (40, False)])
def test_reversible_wavelet_is_lossless_only_with_all_passes(save_image, upscale_fake, ratio, is_lossless):
    pixels = load_photograph().copy()
    if is_lossless:  # So that the compression ratio alone does not tell.
        pixels[len(pixels) // 4 :] = 128
    source = save_image(pixels, ".jp2", quality_layers=[ratio], mct=1)
    result = upscale_fake(source)
    expected = upscale(imagecodecs.imread(source), model=FakeModel())
    assert np.array_equal(imagecodecs.imread(result), expected) == is_lossless
    assert is_lossless or result.stat().st_size < 7 * source.stat().st_size


@pytest.mark.parametrize("psnr", [75, 90])
def test_error_of_narrow_data_stays_near_the_inputs(tmp_path, upscale_fake, psnr):
    original = load_photograph()[:96, :128, 1].astype(np.uint16) * 12
    (source := tmp_path / "in.jp2").write_bytes(imagecodecs.jpeg2k_encode(original, psnr, reversible=False))
    decoded = imagecodecs.imread(source)
    error = compute_rms_error(imagecodecs.imread(upscale_fake(source)), upscale(decoded, model=FakeModel()))
    assert 0 < error < 1.6 * compute_rms_error(decoded, original)


@needs_openjpeg
@pytest.mark.parametrize("suffix", [".jp2", ".j2k"])
def test_openjpeg_decodes_hard_colour_edges_exactly(tmp_path, save_image, upscale_fake, suffix):
    pixels = np.uint8([(255, 0, 255), (0, 255, 0)])[(np.indices((32, 32)) // 2).sum(0) % 2]
    result = upscale_fake(save_image(pixels), suffix, content="pixels")
    subprocess.run(
        ["opj_decompress", "-i", result, "-o", tmp_path / "out.ppm"], check=True, capture_output=True
    )
    np.testing.assert_array_equal(Image.open(tmp_path / "out.ppm"), pixels.repeat(2, 0).repeat(2, 1))


@needs_openjpeg
@pytest.mark.parametrize(
    "options", ["-t 16,16 -n 3 -TP R", "-r 20,5,1 -n 3 -p RPCL -SOP -EPH", "-d 3,5 -T 1,2 -t 20,20 -n 2"]
)
def test_files_from_openjpeg_are_read_exactly(tmp_path, save_image, options):
    command = [
        "opj_compress",
        "-i",
        save_image(make_scene(), ".ppm"),
        "-o",
        tmp_path / "in.jp2",
        *options.split(),
    ]
    subprocess.run(command, check=True, capture_output=True)
    with open_image(tmp_path / "in.jp2", 10**6) as (_, image):
        np.testing.assert_array_equal(next(image.frames)[0], make_scene())
        assert not image.notices
