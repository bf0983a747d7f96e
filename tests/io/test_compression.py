import numpy as np
import pillow_heif
import pytest
from PIL import Image

from sparseup import upscale_file
from sparseup.io.reading import read_still
from tests.fake_model import make_scene


@pytest.mark.parametrize("suffix", [".jpg", ".tif"])
@pytest.mark.parametrize("quality", [5, 30, 50, 75, 92, 100])
def test_libjpeg_quality_is_recovered(save_image, suffix, quality):
    assert (
        read_still(save_image(make_scene(), suffix, quality=quality, compression="jpeg")).compression
        == 100 - quality
    )


def test_custom_tables_are_ordered_by_coarseness(save_image):
    strengths = [
        read_still(save_image(make_scene(), ".jpg", qtables=[[step] * 64])).compression
        for step in (1, 4, 16, 64)
    ]
    assert strengths[0] == 0 < strengths[1] < strengths[2] < strengths[3]


@pytest.mark.parametrize("suffix", [".png", ".tif", ".gif", ".bmp", ".webp"])
def test_lossless_files_have_zero_strength(save_image, suffix):
    assert read_still(save_image(make_scene(), suffix, lossless=True)).compression == 0


@pytest.mark.parametrize(
    ("suffix", "quality"),
    [(".webp", 90), (".webp", 50), (".avif", 80), (".avif", 40), (".heic", 55), (".heic", 30)],
)
def test_estimated_strength_gives_a_jpeg_of_similar_psnr(tmp_path, save_image, suffix, quality):
    random = np.random.default_rng(0)
    frequency = np.hypot(*np.meshgrid(*[np.fft.fftfreq(128)] * 2))
    texture = np.fft.ifft2(np.fft.fft2(random.normal(size=(128, 128))) / (frequency + 0.01) ** 1.4).real
    original = Image.fromarray(np.uint8((128 + 35 * texture / texture.std()).clip(0, 255))).convert("RGB")
    if suffix == ".heic":
        pillow_heif.from_pillow(original).save(tmp_path / "in.heic", quality=quality)
    tuning = {"tune": "iq"}  # The default tuning depends on the libavif release.
    still = read_still(
        tmp_path / "in.heic"
        if suffix == ".heic"
        else save_image(original, suffix, quality=quality, advanced=tuning)
    )
    jpeg = read_still(save_image(original, ".jpg", quality=100 - still.compression))
    errors = [np.mean((np.asarray(original, float) - other.pixels) ** 2) for other in (still, jpeg)]
    assert abs(10 * np.log10(errors[0] / errors[1])) < 2


def test_animated_avif_has_its_first_frames_quantiser(save_image):
    first, second = (Image.fromarray(make_scene(seed=seed)) for seed in range(2))
    coarse, fine = (
        read_still(save_image(first, ".avif", append_images=[second], quality=q)).compression
        for q in (20, 95)
    )
    assert fine < 5 and coarse > 15


@pytest.mark.parametrize("quality", [30, 60, 95])
def test_jpeg_result_has_less_error_than_lanczos(data, tmp_path, save_image, quality):
    original = Image.open(data / "images/test/set5/butterfly.webp").convert("RGB")
    source = save_image(original.resize((128, 128), Image.Resampling.BICUBIC), ".jpg", quality=quality)
    upscale_file(source, tmp_path / "out.png")
    ours, lanczos = (
        np.mean((np.asarray(result, float) - np.asarray(original)) ** 2)
        for result in (
            Image.open(tmp_path / "out.png"),
            Image.open(source).resize((256, 256), Image.Resampling.LANCZOS),
        )
    )
    assert ours < lanczos
