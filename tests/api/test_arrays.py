import io
import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from PIL import Image

import sparseup
from sparseup import InputError, OptionError, OutputError, upscale
from tests.commands import posix
from tests.fake_model import FakeModel, compute_mean_difference, downscale_by_mean, make_scene


@pytest.mark.parametrize(
    "mode", ["L", "LA", "RGB", "RGBA", "RGBa", "CMYK", "YCbCr", "LAB", "I;16", "I;16B", "I", "F"]
)
def test_image_keeps_its_mode_and_appearance(mode):
    image = (
        Image.fromarray(make_scene())
        .convert("RGBA" if mode == "RGBa" else "L" if "I" in mode else "RGB")
        .convert(mode)
    )
    result = upscale(image, model=FakeModel())
    assert (result.mode, result.size) == (mode, (64, 48))
    displayed = (each.convert("RGB") if mode == "LAB" else each for each in (result, image))
    assert compute_mean_difference(downscale_by_mean(next(displayed)), next(displayed)) < 1.5


@pytest.mark.parametrize(
    ("mode", "key", "expected"), [("P", None, "RGB"), ("P", 0, "RGBA"), ("1", None, "L")]
)
def test_palette_and_bilevel_images_are_expanded(mode, key, expected):
    image = Image.fromarray(make_scene()).convert(mode)
    if key is not None:
        image.info["transparency"] = key
    assert upscale(image, model=FakeModel()).mode == expected


def test_image_keeps_its_metadata_and_is_denoised_as_its_file_would_be():
    exif, stream, model = Image.Exif(), io.BytesIO(), FakeModel()
    exif[274], exif[256] = 6, 32
    Image.fromarray(make_scene()).save(
        stream, "JPEG", quality=60, dpi=(300, 300), icc_profile=b"profile", exif=exif
    )
    result = upscale(Image.open(stream), model=model)
    assert (result.info["dpi"], result.info["icc_profile"]) == ((600, 600), b"profile")
    assert dict(result.getexif()) == {274: 6, 256: 64}
    assert model.prepare_calls[0][-1] == 40


def test_any_memory_layout_gives_the_same_result_and_is_not_modified():
    pixels = make_scene(channels=4, dtype=np.uint16)
    pixels[:9, :, 3] = 0
    pixels.flags.writeable = False
    expected = upscale(pixels, model=FakeModel())
    for other in (np.asfortranarray(pixels), pixels.astype(">u2"), pixels[::-1].copy()[::-1]):
        result = upscale(other, model=FakeModel())
        assert result.dtype == other.dtype
        np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("pixels", ["a.png", np.zeros(5), np.zeros((0, 4)), np.zeros((2, 2), complex), [[1]]])
def test_non_image_input_is_refused(pixels):
    with pytest.raises(InputError):
        upscale(pixels, model=FakeModel())


@pytest.mark.parametrize(
    "options",
    [
        *({"scale": scale} for scale in (0.5, 0, np.nan, np.inf, "2")),
        {"scale": 2, "width": 9},
        {"width": 0},
        {"width": 2.5},
        {"fit": (3,)},
        {"denoise": 101},
        {"denoise": "some"},
        {"edge": "mirror"},
        {"threads": 0},
        {"tile": -1},
        {"solver": "omp"},
        {"channel_axis": 3},
        {"channel_axis": "last"},
        {"restore": "no"},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(OptionError):
        upscale(make_scene(), model=FakeModel(), **options)


@pytest.mark.parametrize(
    ("shape", "axis", "expected"),
    [
        ((3, 6, 8), 0, (3, 12, 16)),
        ((6, 3, 8), -2, (12, 3, 16)),
        ((3, 6, 8), None, (3, 12, 16)),
        ((2, 6, 8, 3), "auto", (2, 12, 16, 3)),
        ((2, 5, 3, 6, 8), 2, (2, 5, 3, 12, 16)),
        ((6, 8), None, (12, 16)),
    ],
)
@pytest.mark.parametrize("threads", [1, 3])
def test_channels_may_be_on_any_axis_and_leading_axes_are_frames(shape, axis, expected, threads):
    def split_frames(array):
        array = array[..., None] if axis is None else np.moveaxis(array, -1 if axis == "auto" else axis, -1)
        return array.reshape(-1, *array.shape[-3:])

    pixels = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    result = upscale(pixels, model=FakeModel(), channel_axis=axis, threads=threads)
    assert result.shape == expected
    np.testing.assert_array_equal(
        split_frames(result), [upscale(frame, model=FakeModel()) for frame in split_frames(pixels)]
    )


def test_frames_use_one_value_range():
    dim = make_scene(12, 40, 1, np.float32)[..., 0]
    lit = dim.copy()
    lit[:, -4:] = 50
    first, second = upscale(np.stack([dim, lit]), model=FakeModel(), channel_axis=None)
    np.testing.assert_array_equal(first[:, :50], second[:, :50])


def test_fill_crops_arrays_and_images_from_the_centre():
    pixels = make_scene(30, 10)
    expected = upscale(pixels[10:20], model=FakeModel())
    for each in (pixels, Image.fromarray(pixels)):
        np.testing.assert_array_equal(upscale(each, fill=(20, 20), model=FakeModel()), expected)


def test_diagnose_returns_what_upscale_applies():
    Image.fromarray(make_scene()).save(stream := io.BytesIO(), "JPEG", quality=60)
    assert sparseup.diagnose(Image.open(stream), model=FakeModel()) == sparseup.Diagnosis(compression=40)
    assert sparseup.diagnose(Image.open(stream), model=FakeModel(), restore=False).strength == 0
    assert sparseup.diagnose(np.stack([make_scene()] * 2), model=FakeModel(), denoise=25).strength == 25


def test_absurd_size_is_refused_before_allocation():
    with pytest.raises(OutputError, match="max-pixels"):
        upscale(make_scene(), 10**8, model=FakeModel())


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@posix
def test_threads_and_forked_children_agree():
    pixels = make_scene(60, 60)
    upscale_pixels = partial(
        upscale, model=sparseup.load_model(), threads=2, tile=30
    )  # The model gets pickled.
    expected = upscale_pixels(pixels)
    for pool in (ThreadPoolExecutor(2), ProcessPoolExecutor(2, multiprocessing.get_context("fork"))):
        with pool:
            for result in pool.map(upscale_pixels, [pixels] * 4, timeout=60):
                np.testing.assert_array_equal(result, expected)


def test_host_program_keeps_its_settings(tmp_path):
    Image.fromarray(make_scene()).save(tmp_path / "in.jpg")
    script = """
import gc, logging, os, signal, numba, sparseup
from PIL import Image, ImageFile
def state():
    config = {name: value for name, value in vars(numba.config).items() if name.isupper()}
    return (config, Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES, dict(os.environ),
            gc.get_threshold(), signal.getsignal(15), logging.root.handlers[:], "HEIF" in Image.OPEN)
before = state()
sparseup.upscale_file("in.jpg", "out.png")
import sparseup.io.codecs.heic
assert state() == before
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_every_public_name_exists():
    assert all(getattr(sparseup, name) for name in sparseup.__all__)


@pytest.mark.parametrize("shape", [(3, 20, 30), (1, 20, 30), (2, 4, 20, 30)])
def test_array_that_may_have_its_channels_first_needs_channel_axis(shape):
    pixels = np.zeros(shape, np.uint8)
    with pytest.raises(OptionError, match="channel_axis"):
        upscale(pixels, model=FakeModel())
    assert upscale(pixels, model=FakeModel(), channel_axis=-3).shape == (*shape[:-2], 40, 60)
