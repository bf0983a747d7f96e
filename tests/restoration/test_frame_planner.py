"""The policy for frames, which is the same for arrays, files, pipes, `diagnose` and `eval`."""

import io
from dataclasses import replace

import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from sparseup import Diagnosis, diagnose, upscale, upscale_file
from sparseup.restoration.estimator import Estimator
from tests.fake_model import FakeModel
from tests.pipeline.test_nearest import draw_sprite
from tests.restoration.fake_estimator import DEGRADED, FakeRestoringModel
from tests.samples import load_photograph

UNRESTORED = Diagnosis(aliasing=0.3)


def open_as_jpeg(pixels, quality):
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


def upscale_content(content, /, **options):
    result = upscale_file(io.BytesIO(content), output := io.BytesIO(), **options)
    return output.getvalue(), result


@pytest.mark.parametrize("options", [{"scale": 1}, {"scale": 4}, {"height": 96 * 8}])
def test_diagnosis_does_not_depend_on_the_scale(options):
    assert diagnose(load_photograph(), model=FakeRestoringModel(), **options) == DEGRADED


def test_compression_is_at_least_what_the_header_declares():
    image = open_as_jpeg(load_photograph(), 50)
    assert diagnose(image, model=FakeRestoringModel()) == replace(DEGRADED, compression=50)
    assert diagnose(image, model=FakeRestoringModel(), restore=False).compression == 0
    assert diagnose(image, model=FakeModel()) == Diagnosis(compression=50)


def test_tiny_image_is_not_estimated():
    assert diagnose(load_photograph(size=15), model=FakeRestoringModel()) == Diagnosis(aliasing=0.5)


@pytest.mark.parametrize(("dtype", "channels"), [(np.float32, 3), (np.int16, 3), (np.uint16, 1)])
def test_scientific_data_is_restored_only_as_requested(dtype, channels):
    pixels, model = load_photograph()[..., :channels].astype(dtype), FakeRestoringModel()
    assert diagnose(pixels, model=model) == UNRESTORED
    assert diagnose(pixels, model=model, deblur=0.5) == replace(UNRESTORED, blur=0.5)
    assert diagnose(pixels, model=model, denoise=40) == replace(
        UNRESTORED, noise=5, grain=0.4, compression=20
    )
    assert diagnose(pixels, model=model, content="photo") == DEGRADED
    assert diagnose(pixels, model=model, diagnosis=DEGRADED) == DEGRADED


@pytest.mark.parametrize("options", [{}, {"strip": True}, {"format": "jpg"}])
@pytest.mark.parametrize(("camera", "expected"), [(None, UNRESTORED), ("Scanner", DEGRADED)])
def test_16_bit_grey_file_is_scientific_unless_it_names_a_camera(camera, expected, options):
    exif = Image.Exif()
    exif.update({271: camera} if camera else {})
    Image.fromarray(load_photograph()[..., 1] * np.uint16(257)).save(file := io.BytesIO(), "PNG", exif=exif)
    assert upscale_content(file.getvalue(), model=FakeRestoringModel(), **options)[1].diagnosis == expected


def test_scientific_stack_has_one_estimate():
    model, frames = FakeRestoringModel(), np.float32([np.zeros((96, 96, 3)), *map(load_photograph, range(3))])
    upscale(frames, model=model)
    assert len(model.estimator.calls) == 2  # The blank frame does not represent the stack.


def test_alpha_is_never_restored():
    model, pixels = FakeRestoringModel(), np.dstack([load_photograph(), np.tri(96, dtype=np.uint8) * 255])
    upscale(pixels, model=model, denoise=60)
    assert [call[-1] for call in model.prepare_calls] == [60, 0]


def test_hidden_colours_and_bit_depth_do_not_affect_the_estimate():
    model, pixels = FakeRestoringModel(), np.dstack([load_photograph(), np.tri(96, dtype=np.uint8) * 255])
    other = np.where(pixels[..., 3:] > 0, pixels, np.uint8([9, 200, 77, 0]))
    for each in (pixels, other, load_photograph() * np.uint16(4), load_photograph() * np.uint16(64)):
        diagnose(each, model=model)
    cells = model.estimator.calls
    np.testing.assert_array_equal(cells[0], cells[1])
    np.testing.assert_array_equal(cells[2], cells[3])


@given(st.integers(1, 5000), st.integers(1, 5000))
def test_sample_is_bounded_and_aligned_to_jpeg_blocks(height, width):
    rows = (np.arange(height) % 8 * 30).astype(np.uint8)[:, None, None]
    cells = Estimator.sample_cells(np.broadcast_to(rows, (height, width, 1)), lambda cells: cells)
    if min(height, width) < 16:
        assert cells is None
    else:
        assert 16 * 16 <= cells.size <= 28 * 48 * 48 and (cells[:, 0] == 0).all()


def test_diagnose_reports_no_restoration_for_a_sprite():
    assert diagnose(draw_sprite(), model=FakeRestoringModel()) == Diagnosis()


def test_ignored_option_on_pixel_art_gets_a_notice():
    _, result = upscale_content(
        imagecodecs.png_encode(np.array(draw_sprite())), model=FakeModel(), denoise=50
    )
    assert "--denoise has no effect on replicated pixels." in result.notices


@pytest.mark.parametrize("frame_names", ["sprite blank sprite", "sprite photo photo", "blank photo noisy"])
def test_array_and_animation_of_the_same_frames_get_the_same_result(frame_names):
    photo = load_photograph(size=64)
    noisy = np.uint8(
        (load_photograph(1, 64) + np.random.default_rng(0).normal(0, 12, photo.shape)).clip(0, 255)
    )
    sprite = np.array(draw_sprite(64, "magenta").convert("RGB"))
    named = {"sprite": sprite, "blank": photo * 0, "photo": photo, "noisy": noisy}
    frames = np.stack([named[name] for name in frame_names.split()])
    output, _ = upscale_content(imagecodecs.apng_encode(frames))
    np.testing.assert_array_equal(imagecodecs.apng_decode(output), upscale(frames))


@pytest.mark.parametrize("threads", [1, 3])
def test_blank_and_plain_frames_do_not_end_a_stream_of_class_maps(threads):
    classes = np.uint8([0, 60, 130, 255])[load_photograph(1)[::8, ::8, 0] // 64].repeat(8, 0).repeat(8, 1)
    frames = [
        classes * 0,
        classes,
        classes * 0,
        classes,
        np.where(classes > 60, 255, 0).astype(np.uint8),
        classes,
    ]
    content = b"".join(b"P5\n96 96\n255\n" + frame.tobytes() for frame in frames)
    output, _ = upscale_content(content, model=FakeModel(), threads=threads)
    results = np.frombuffer(output, np.uint8).reshape(len(frames), -1)[:, -192 * 192 :]
    np.testing.assert_array_equal(results.reshape(-1, 192, 192), np.repeat(frames, 2, 1).repeat(2, 2))


def test_downscaling_restores_only_on_request_and_reports_what_it_applied():
    content = imagecodecs.png_encode(load_photograph())
    for options, strengths in (({}, []), ({"denoise": 60}, [60])):
        model = FakeRestoringModel()
        _, result = upscale_content(content, model=model, width=40, **options)
        assert [call[-1] for call in model.prepare_calls] == strengths and result.output_size == (40, 40)
        assert (result.denoise, result.diagnosis is None) == (sum(strengths), not strengths)


@pytest.mark.parametrize(("scale", "notice_count"), [(2, 0), (4, 1)])
def test_repeated_passes_get_a_notice(scale, notice_count):
    _, result = upscale_content(imagecodecs.png_encode(load_photograph()), model=FakeModel([2]), scale=scale)
    assert (
        result.notices
        == ("The model's largest scale is x2, so it is applied 2 times: x2, then x2.",) * notice_count
    )
