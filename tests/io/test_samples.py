"""The edge-case sample files look the same after upscaling."""

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageOps

from sparseup import InputError
from sparseup.io.formats import get_format_by_path
from tests.fake_model import compute_mean_difference

DIRECTORIES = ["apng", "avif", "bmp", "gif", "heic", "jpeg", "made", "mpo", "png", "tga", "tiff", "webp"]
REFUSED = {"testorig12.jpg", "rgb32bf.bmp"}
MAX_PIXELS = 200_000
"""The limit over all frames, which bounds the test's run time."""


def read_rgba(path):
    """Return the first image in a file as 8-bit RGBA, with its orientation applied."""
    if path.suffix in (".heic", ".heif"):
        image = pillow_heif.open_heif(path).to_pillow()
    elif path.name == "hpredict_cmyk.tiff":  # Pillow cannot read CMYK with alpha, or floats in colour.
        image = Image.fromarray(tifffile.imread(path)[..., [0, 1, 2, 4]])
    elif path.name.endswith(("32f_bw.tiff", "32f_color.tiff", "32bit_128.tiff")):
        image = Image.fromarray(np.uint8(tifffile.imread(path).clip(0, 1) * 255))
    elif path.suffix == ".png" and path.name.startswith("tb"):  # Pillow misreads keys that are not of 8 bits.
        values = imagecodecs.imread(path)
        image = Image.fromarray(np.uint8(values >> 8 * (values.itemsize - 1)))
    else:
        image = ImageOps.exif_transpose(Image.open(path))
    if image.mode.startswith("I"):
        image = Image.fromarray(np.uint8(np.asarray(image) >> 8))
    return (image.convert("RGB") if image.mode == "LAB" else image).convert("RGBA")


def compute_distance(source, result):
    """Return the mean absolute difference in levels, at a quarter of the input's size."""
    before, after = read_rgba(source), read_rgba(result)
    assert after.size == (2 * before.width, 2 * before.height)
    size = max(1, before.width // 4), max(1, before.height // 4)
    return compute_mean_difference(
        *(image.convert("RGBa").resize(size, Image.Resampling.BILINEAR) for image in (before, after))
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("directory", DIRECTORIES)
def test_samples_look_the_same(data, tmp_path, upscale_fake, directory):
    distances = {}
    for source in filter(get_format_by_path, sorted((data / "files" / directory).rglob("*"))):
        if source.name in REFUSED:
            with pytest.raises(InputError, match="unsupported"):
                upscale_fake(source)
            continue
        try:
            result = upscale_fake(source, max_pixels=320_000 if directory == "mpo" else MAX_PIXELS)
        except InputError as error:
            assert "--max-pixels" in str(error)
            continue
        distances[source.name] = compute_distance(source, result.rename(tmp_path / source.name))
    assert distances
    assert not {name: value for name, value in distances.items() if value > 4}
