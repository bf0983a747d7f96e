"""The default model on video whose degradations change over time."""

import io

import imagecodecs
import numpy as np
import pytest
import skimage.data

from sparseup import Diagnosis, InputError, upscale, upscale_file
from tests.api.test_streams import encode_y4m, make_planes, parse_y4m, split_images, upscale_bytes
from tests.restoration import inputs
from tests.restoration.inputs import compute_psnr, load_original, resize, to_uint8

RGB_TO_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]])


def load_luma(name):
    return inputs.extract_luma(load_original(name)[:128, 32:224])


def upscale_luma(frames, bits=8):
    """Upscale `frames` of 8-bit levels as full-range grey video, and return them in the same levels."""
    gain, dtype = (2**bits - 1) / 255, "u1" if bits == 8 else "<u2"
    planes = [[np.rint(frame[..., 0].clip(0, 255) * gain).astype(dtype)] for frame in frames]
    output, _ = upscale_bytes(encode_y4m(planes, "mono" if bits == 8 else f"mono{bits}", " XCOLORRANGE=FULL"))
    return np.array([result[0][..., None] / gain for result in parse_y4m(output)[1]])


def upscale_pipe(frames, threads=2, gain=1):
    """Upscale grey `frames` as concatenated PNG files. A `gain` of 257 makes them 16-bit RGB."""
    dtype, channel_count = (np.uint8, 1) if gain == 1 else (np.uint16, 3)
    images = (
        np.rint(frame.clip(0, 255) * float(gain)).astype(dtype).repeat(channel_count, 2) for frame in frames
    )
    output, _ = upscale_bytes(b"".join(map(imagecodecs.png_encode, images)), threads=threads)
    return np.array(
        [np.atleast_3d(imagecodecs.png_decode(image))[..., :1] / gain for image in split_images(output)]
    )


@pytest.mark.parametrize(
    "upscale_frames",
    [
        upscale_luma,
        lambda frames: upscale_luma(frames, 10),
        upscale_pipe,
        lambda frames: upscale_pipe(frames, gain=257),
        lambda frames: upscale(to_uint8(frames)),
    ],
    ids=["8-bit", "10-bit", "pipe", "16-bit-pipe", "array"],
)
def test_shot_that_fades_in_is_restored_as_without_the_fade(upscale_frames):
    pair, random = inputs.make_pair(load_luma("coffee"), 0.7), np.random.default_rng(0)
    gains = np.linspace(0, 1.25, 21).clip(0, 1)[:, None, None, None]
    results = upscale_frames(gains * pair.low_res + random.normal(0, 0.5, (21, *pair.low_res.shape)))
    lanczos_psnr = compute_psnr(resize(pair.low_res, 2, "lanczos"), pair.high_res)
    assert compute_psnr(results[-4:], pair.high_res) >= lanczos_psnr + 2.5


@pytest.mark.parametrize(("noisy_count", "dissolve_count"), [(3, 0), (8, 12)])
def test_clean_shot_after_a_noisy_one_is_restored_as_on_its_own(noisy_count, dissolve_count):
    random, clean = np.random.default_rng(0), inputs.make_pair(load_luma("astronaut"))
    weights = [*[0] * noisy_count, *np.linspace(0, 1, dissolve_count + 2)[1:-1], *[1] * 6]
    first_shot = inputs.make_pair(load_luma("coffee")).low_res
    frames = [
        weight * clean.low_res + (1 - weight) * inputs.add_noise(first_shot, random, 12) for weight in weights
    ]
    results, alone = upscale_luma(frames), upscale_luma([clean.low_res])
    assert compute_psnr(results[-6:], clean.high_res) >= compute_psnr(alone, clean.high_res) - 0.2
    np.testing.assert_array_equal(results[-1], alone[0])


@pytest.mark.parametrize("memory_budget", [1 << 30, 1])
def test_piped_frames_are_planned_in_order_on_any_number_of_threads(memory_budget, monkeypatch):
    monkeypatch.setattr("sparseup.runtime.thread_pool.MEMORY_BUDGET_BYTES", memory_budget)
    scene, random = load_luma("coffee")[:48, :64], np.random.default_rng(0)
    frames = [inputs.add_noise(scene, random, level) for level in np.linspace(20, 0, 10)]
    np.testing.assert_array_equal(upscale_pipe(frames, 4), upscale_pipe(frames, 1))


def test_corrupt_piped_frame_does_not_block_the_frames_after_it():
    image = imagecodecs.png_encode(load_luma("coffee")[:32, :32].copy())
    with pytest.raises(InputError, match="image 3"):
        upscale_bytes(image * 2 + image[:60] + bytes(20) + image[80:] + image * 4, threads=3)


def test_static_pixels_do_not_change_when_a_subtitle_appears():
    pair = inputs.make_pair(load_original(), 0.7)
    subtitled = inputs.add_subtitle(pair, np.random.default_rng(0))
    results = upscale_luma(
        [inputs.extract_luma(each.low_res) for each in [pair] * 2 + [subtitled] * 5 + [pair]]
    )
    assert (results[:, :100] == results[0, :100]).all()


def test_pan_does_not_flicker():
    coins = np.atleast_3d(skimage.data.coins())
    results = upscale_luma([coins[40:168, left : left + 160] for left in range(0, 120, 5)])
    assert np.abs(results[:-1, :, 60:-50] - results[1:, :, 50:-60]).max() <= 8


def upscale_as_ycbcr(rgb, sampling, **options):
    step, gain = 2 if "420" in sampling else 1, 4 if "10" in sampling else 1
    ycbcr = np.float32(rgb @ RGB_TO_YCBCR.T + (0, 128, 128)) * gain
    planes = [ycbcr[..., 0], *np.moveaxis(resize(ycbcr[..., 1:], 1 / step, "box"), 2, 0)]
    planes = [np.rint(plane).clip(0, 255 * gain).astype("<u2" if gain > 1 else "u1") for plane in planes]
    _, ((luma, *chroma),) = parse_y4m(
        upscale_bytes(encode_y4m([planes], sampling, " XCOLORRANGE=FULL"), **options)[0]
    )
    ycbcr = np.dstack([luma, resize(np.float32(np.dstack(chroma)), step)]) / gain
    return to_uint8((ycbcr - (0, 128, 128)) @ np.linalg.inv(RGB_TO_YCBCR).T)


@pytest.mark.parametrize("sampling", ["420jpeg", "444", "444p10"])
def test_chroma_noise_is_removed(sampling):
    pair = inputs.make_pair(load_original())
    noisy = inputs.add_noise(pair.low_res, np.random.default_rng(0), 14)
    psnr, lanczos_psnr = (
        compute_psnr(upscale_as_ycbcr(noisy, sampling, model=model), pair.high_res)
        for model in ("default", "lanczos")
    )
    assert psnr >= lanczos_psnr + 2


@pytest.mark.parametrize(("luma", "blue", "red"), [(120, 90, 170), (235, 240, 240), (16, 16, 16)])
def test_denoised_chroma_keeps_its_mean_outside_the_rgb_gamut_too(luma, blue, red):
    random = np.random.default_rng(0)
    planes = [
        to_uint8(random.normal(mean, 4, (side, side))) for mean, side in ((luma, 64), (blue, 32), (red, 32))
    ]
    output, _ = upscale_bytes(encode_y4m([planes]), diagnosis=Diagnosis(noise=8, colour_noise=1))
    for before, after in zip(planes[1:], parse_y4m(output)[1][0][1:], strict=True):
        assert after.mean() == pytest.approx(before.mean(), abs=0.5) and after.std() < before.std()


@pytest.mark.parametrize(
    ("sampling", "options", "expected"),
    [
        ("420jpeg", {"height": 180}, (320, 180)),
        ("420jpeg", {"scale": 1.5}, (320, 180)),
        ("420jpeg", {"fit": (333, 333)}, (332, 186)),
        ("420jpeg", {"width": 333}, (333, 186)),
        ("422", {"width": 334}, (334, 187)),
        ("444", {"height": 180}, (321, 180)),
    ],
)
def test_derived_sides_have_complete_chroma_samples(sampling, options, expected):
    source = io.BytesIO(encode_y4m([make_planes(sampling, size=(120, 214))], sampling))
    assert upscale_file(source, io.BytesIO(), model="bicubic", **options).output_size == expected
