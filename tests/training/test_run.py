import re
import signal

import numpy as np
import pytest
import tifffile
from click.testing import CliRunner
from PIL import Image, ImageFilter

import sparseup
from sparseup import InputError, OptionError, OutputError
from sparseup.cli import group
from sparseup.data import dataset
from sparseup.data.degrade import Degradation
from sparseup.image import resample
from sparseup.runtime.thread_pool import ThreadPool
from sparseup.training import crop_store, loop
from sparseup.training.run import TrainingResult
from sparseup.training.samples import Sampler
from sparseup.training.unrolled.images import sample_planned_image
from tests.samples import load_photograph, write_image_directory

TINY_OPTIONS = {
    "unrolled": {"start": "scratch", "depth": 2, "scales": [2]},
    "conv": {"method": "conv", "scales": [2], "batch": 2},
    "patch": {"method": "patch", "scales": [2], "atoms": 64, "samples": 3000},
}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_image_directory(
        tmp_path_factory.mktemp("in") / "photos", [load_photograph(index) for index in range(10)]
    )


def run_train_command(*arguments):
    return CliRunner().invoke(group, ["train", *map(str, arguments)])


def make_interrupter(steps):
    return lambda status: signal.raise_signal(signal.SIGINT) if status.steps == steps else None


@pytest.mark.parametrize(
    ("method", "steps", "options"),
    [
        ("unrolled", 250, {"batch": 3}),
        ("conv", 150, {}),
        ("conv", 150, {"upsampler": "learned", "fine_tune": 0}),
        ("patch", 5, {}),
        ("patch", 5, {"coupling": "joint"}),
        ("patch", 5, {"criterion": "ssim", "solver": "omp"}),
    ],
)
def test_a_short_run_from_scratch_beats_lanczos(photos, method, steps, options):
    assert (
        sparseup.train(
            photos, steps=steps, degrade=["kernel=cubic"], **TINY_OPTIONS[method] | options
        ).gain_over("lanczos")
        > 0.1
    )


@pytest.mark.parametrize("method", TINY_OPTIONS)
def test_the_same_seed_gives_the_same_file_on_any_threads_and_across_an_interruption(
    photos, tmp_path, method
):
    options, uninterrupted, resumed = (
        {"steps": 8, **TINY_OPTIONS[method]},
        tmp_path / "uninterrupted.npz",
        tmp_path / "resumed.npz",
    )
    sparseup.train(photos, uninterrupted, threads=1, **options)
    assert sparseup.train(photos, resumed, watch=make_interrupter(5), **options).interrupted
    assert sparseup.load_model(resumed).runs[-1]["steps"] == 5
    with pytest.raises(OptionError, match="same images and options"):
        sparseup.train(photos, resumed, resume=True, seed=1, **options)
    assert not sparseup.train(photos, resumed, resume=True, threads=3, **options).interrupted
    assert resumed.read_bytes() == uninterrupted.read_bytes()
    assert sorted(tmp_path.iterdir()) == [resumed, uninterrupted]
    other = sparseup.train(photos, seed=1, **options).model.to_bundle()[1]
    assert any(
        (other[name] != array).any()
        for name, array in sparseup.load_model(uninterrupted).to_bundle()[1].items()
    )


def test_a_killed_run_resumes_from_its_last_checkpoint(photos, tmp_path, monkeypatch):
    def raise_system_exit(status):
        if status.steps == 3:
            raise SystemExit

    monkeypatch.setattr(loop, "_MIN_PAUSE_INTERVAL", 0)
    options, seen = {"steps": 5, **TINY_OPTIONS["conv"]}, []
    with pytest.raises(SystemExit):
        sparseup.train(photos, tmp_path / "m.npz", watch=raise_system_exit, **options)
    with pytest.raises(OutputError, match="--resume"):
        sparseup.train(photos, tmp_path / "m.npz", **options)
    sparseup.train(
        photos, tmp_path / "m.npz", resume=True, watch=lambda status: seen.append(status.steps), **options
    )
    assert seen[0] > 0
    assert seen[-1] == 5


def test_fine_tuning_on_pairs_beats_the_starting_model(photos, tmp_path):
    """The blur is stronger than the starting model removes without fine-tuning."""
    blur, random = Degradation.parse("blur=3.5"), np.random.default_rng(0)
    low_res = write_image_directory(
        tmp_path / "low_res", [blur.apply(load_photograph(index), 2, random)[0] for index in range(10)]
    )
    result = run_train_command(
        photos, "--low-res", low_res, "-o", tmp_path / "m.npz", "--from", "fast", "--steps", 40, "--batch", 3
    )
    assert "dB better than the starting model" in result.stdout
    model = sparseup.load_model(tmp_path / "m.npz")
    assert model.scales == (2,)
    assert model.runs[:-1] == sparseup.load_model("fast").runs
    assert str(tmp_path) not in str(model.recipe)


def test_a_worse_model_is_reported_as_worse(photos, tmp_path):
    result = run_train_command(
        photos, "-o", tmp_path / "m.npz", "--from", "fast", "-s", 2, "--steps", 2, "--rate", 0.05
    )
    assert "WORSE than the starting model" in result.stdout


def test_the_verdict_has_the_larger_shipped_models_and_an_invisible_gain(photos, tmp_path, monkeypatch):
    gains = {"start": 0.05, "lanczos": 2, "default": -0.1, "best": -0.4}
    monkeypatch.setattr(TrainingResult, "gain_over", lambda self, rival: gains[rival])
    result = run_train_command(photos, "-o", tmp_path / "m.npz", "--from", "fast", "-s", 2, "--steps", 1)
    assert "0.10 dB WORSE than -m default and 0.40 dB WORSE than -m best" in result.stdout
    assert "too small to see" in result.stdout and "--from best" in result.stdout


def test_a_deblurring_model_is_reported_as_worse_on_clean_input(photos, tmp_path):
    options = ("--degrade", "soft=1", "-s", 2, "--steps", 1, "--rate", 1e-7)
    result = run_train_command(photos, "-o", tmp_path / "m.npz", *options)
    assert re.search(r"On clean input, it is [\d.]+ dB WORSE than Lanczos. Use it only", result.stdout)
    assert "-m best" in result.stdout and "-m default" not in result.stdout


@pytest.mark.parametrize("method", TINY_OPTIONS)
def test_pairs_of_equal_size_train_an_x1_model(photos, tmp_path, method):
    def blur(pixels):
        return np.array(Image.fromarray(pixels).filter(ImageFilter.GaussianBlur(1)))

    blurred = write_image_directory(tmp_path, [blur(load_photograph(index)) for index in range(10)])
    options = {"unrolled": {"start": "fast", "batch": 3}}.get(method, TINY_OPTIONS[method] | {"scales": []})
    model = sparseup.train(photos, low_res=blurred, steps=5 if method == "patch" else 50, **options).model
    assert model.scales == (1,)
    sharp, alpha = load_photograph(12), load_photograph(13)[..., :1]
    restored = sparseup.upscale(np.dstack([blur(sharp), alpha]), 1, model=model, alpha="separate")
    assert np.std(restored[..., :3] - sharp.astype(int)) < 0.85 * np.std(blur(sharp) - sharp.astype(int))
    np.testing.assert_array_equal(restored[..., 3:], alpha)
    expected = sparseup.upscale(restored[..., :3], 2, diagnosis=sparseup.Diagnosis())
    np.testing.assert_array_equal(sparseup.upscale(blur(sharp), 2, model=model), expected)


def test_a_noisy_training_image_gets_the_pre_filter_of_inference():
    sampler = Sampler([dataset.Original("", load_photograph(12, 192))], [Degradation.parse("noise=15")])
    planned = sample_planned_image(sampler, sparseup.load_model().estimator, np.random.default_rng(0), 2)
    unfiltered = sampler.sample_image(np.random.default_rng(0), 2, 168).low_res
    assert planned.plan.chroma_threshold > 5
    filtered_error, unfiltered_error = (
        np.diff(pixels - resample.downscale(planned.image.high_res, 2).astype(float))
        .reshape(24, 4, 24, 4, 2)
        .mean((1, 3))
        .std()
        for pixels in (planned.image.low_res, unfiltered)
    )
    assert filtered_error < 0.8 * unfiltered_error


def test_a_run_that_diverges_saves_nothing(photos, tmp_path):
    result = run_train_command(
        photos,
        "-o",
        tmp_path / "m.npz",
        "--from",
        "scratch",
        "--depth",
        64,
        "-s",
        2,
        "--steps",
        10,
        "--rate",
        1,
    )
    assert (result.exit_code, list(tmp_path.iterdir())) == (2, [])
    assert "lower --rate" in result.stderr


def test_denoising_weights_are_added_beside_the_clean_ones(photos):
    clean, pixels = (
        sparseup.train(photos, steps=2, **TINY_OPTIONS["unrolled"]).model,
        load_photograph(size=16),
    )
    both = sparseup.train(photos, start=clean, denoise=40, steps=5).model
    results = [
        sparseup.upscale(pixels, model=both, denoise=strength).astype(int) for strength in (0, 20, 40, 90)
    ]
    np.testing.assert_array_equal(results[0], sparseup.upscale(pixels, model=clean))
    np.testing.assert_array_equal(results[2], results[3])
    assert 0 < np.abs(results[1] - results[0]).sum() < np.abs(results[2] - results[0]).sum()


def test_added_channels_initially_leave_the_output_unchanged(photos):
    narrow, pixels = (
        sparseup.train(photos, steps=20, **TINY_OPTIONS["unrolled"]).model,
        np.float32(load_photograph(size=16)),
    )
    wide = sparseup.train(photos, start=narrow, channels=32, steps=1, rate=1e-7).model
    np.testing.assert_allclose(
        sparseup.upscale(pixels, model=wide), sparseup.upscale(pixels, model=narrow), atol=0.01
    )


def test_training_on_16_bit_grey_gives_a_model_that_upscales_it(tmp_path):
    images = [load_photograph(index)[..., 1] * np.uint16(16) for index in range(4)]
    directory = write_image_directory(tmp_path / "uint16", images, "tif")
    options = {"start": "fast", "scales": [2], "degrade": ["kernel=cubic"], "learn": "blend"}
    outcome = sparseup.train(directory, tmp_path / "m.npz", steps=5, rate=1e-4, **options)
    assert outcome.gain_over("lanczos") > 0.3
    sparseup.upscale_file(directory / "0.tif", tmp_path / "big.png", model=tmp_path / "m.npz")
    upscaled = np.array(Image.open(tmp_path / "big.png"))
    assert (upscaled.dtype, upscaled.shape) == (np.uint16, (192, 192))
    assert upscaled.mean() == pytest.approx(images[0].mean(), rel=0.01)


@pytest.mark.parametrize("method", TINY_OPTIONS)
def test_each_file_is_used_or_skipped_with_a_reason(tmp_path, method):
    colour, notes = load_photograph(size=131), []
    alpha = np.dstack([colour, np.tri(131, dtype=np.uint8) * 255])
    write_image_directory(
        tmp_path, [colour[:97, :61], colour[:5, :5], np.full((80, 80, 3), 9, np.uint8), colour[..., 0], alpha]
    )
    write_image_directory(tmp_path / "sub" / "directory", [colour], "jpg")
    write_image_directory(tmp_path / ".hidden", [colour])
    (tmp_path / "5.png").write_bytes((tmp_path / "0.png").read_bytes()[:200])
    (tmp_path / "Thumbs.db").write_text("not an image")
    model = sparseup.train(tmp_path, steps=3, notify=notes.append, **TINY_OPTIONS[method]).model
    assert model.runs[-1]["pictures"] == 4
    for note, reason in zip(
        sorted(notes),
        ("1.png: is too small", "2.png: is a solid colour", "5.png: is a corrupt or truncated PNG"),
        strict=True,
    ):
        assert reason in note
    assert all(np.isfinite(array).all() for array in model.to_bundle()[1].values())


def test_no_usable_image_is_an_error(tmp_path):
    with pytest.raises(InputError, match="no images found"):
        sparseup.train(tmp_path)
    with pytest.raises(InputError, match="None of the images"):
        sparseup.train(write_image_directory(tmp_path, [load_photograph(size=8)]))


def test_an_existing_model_is_replaced_only_on_request(photos, tmp_path):
    (tmp_path / "m.npz").write_text("precious")
    command = (photos, "-o", tmp_path / "m.npz", "--method", "conv", "-s", 2, "--minutes", 0.002)
    assert (run_train_command(*command).exit_code, (tmp_path / "m.npz").read_text()) == (1, "precious")
    assert run_train_command(*command, "--overwrite").exit_code == 0
    assert sparseup.load_model(tmp_path / "m.npz").method == "conv"


def test_an_image_is_never_overwritten_by_the_model(photos):
    before = (photos / "0.png").read_bytes()
    assert run_train_command(photos, "-o", photos / "0.png", "--overwrite", "--steps", 1).exit_code == 1
    assert (photos / "0.png").read_bytes() == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--atoms 64", "--atoms does not apply to the unrolled method"),
        ("--minutes 1 --steps 1", "one way"),
        ("--channels 12", "multiple of 8"),
        ("-s 9", "--scale takes"),
        ("--vgg x", "--vgg is for --loss perceptual"),
        ("--loss perceptual --depth 3", "--depth does not apply to --loss perceptual"),
        ("--loss perceptual --from scratch", "needs --from a model"),
        ("--loss perceptual -s 5", "adds no scale"),
        ("--learn diagnosis --channels 8", "--channels does not apply to --learn diagnosis"),
        ("--learn set --diagnosis fast", "does not apply to a single weight set"),
        ("--from conv --lambda 0.1", "needs --fine-tune below 1"),
        ("--from patch --features plain", "--from keeps"),
        ("--method patch --solver omp --atoms-per-patch 26", "from 1 to 25"),
        ("--method conv --from patch", "names a patch model"),
        ("--method conv --upsampler x", "--upsampler takes"),
        ("--method patch --coupling joint --criterion ssim", "needs decoupled"),
        ("--denoise 20 -s 2", "keeps its size and its scales"),
        ("--resume", "found no"),
    ],
)
def test_wrong_usage_is_one_line(photos, tmp_path, arguments, message):
    result = run_train_command(photos, "-o", tmp_path / "m.npz", *arguments.split())
    assert (result.exit_code, result.stderr.count("Error:")) == (2, 1)
    assert message in result.stderr


def test_crops_are_bounded_in_memory_and_split_by_image(tmp_path, monkeypatch):
    monkeypatch.setattr(crop_store, "MEMORY_LIMIT", 2_000_000)
    directory = write_image_directory(
        tmp_path, [np.tile(load_photograph(index), (6, 6, 1)) for index in range(6)], "bmp"
    )
    data = crop_store.load_crops(
        dataset.find_images([directory], None), None, 0, ThreadPool(1), lambda note: None
    )
    assert 500_000 < sum(crop.high_res.nbytes for crop in data.training + data.held_out) <= 2_000_000
    assert data.held_out
    assert not {crop.name for crop in data.training} & {crop.name for crop in data.held_out}


def test_a_jpeg_original_is_halved(tmp_path):
    (source,) = dataset.find_images([write_image_directory(tmp_path, [load_photograph()], "jpg")], None)
    assert next(dataset.read_pages(source, training=True)).high_res.shape == (48, 48, 3)


@pytest.mark.parametrize("paired", [False, True])
def test_sampled_patches_line_up(paired):
    high_res = load_photograph()
    sampler = Sampler(
        [dataset.Original("", high_res, resample.downscale(high_res, 3) if paired else None)], [Degradation()]
    )
    for seed in range(30):
        pair = sampler.sample_patch(np.random.default_rng(seed), 3, 12, 1, 3)
        assert (
            np.abs(resample.downscale(pair.high_res, 3).clip(0, 1) - pair.low_res[1:-1, 1:-1])[
                2:-2, 2:-2
            ].max()
            < 4 / 255
        )


def test_images_are_discovered_as_by_upscale(tmp_path):
    write_image_directory(tmp_path / "a", [load_photograph(0), load_photograph(1)])
    write_image_directory(tmp_path / ".hidden", [load_photograph(2)])
    (tmp_path / "a/1.png").rename(tmp_path / "a/scan")
    (tmp_path / "README").write_text("Not an image.")
    assert [source.high_res_path.name for source in dataset.find_images([tmp_path], None)] == [
        "0.png",
        "scan",
    ]


def test_a_hot_pixel_does_not_change_the_value_range_of_a_16_bit_image(tmp_path):
    pixels = load_photograph()[..., 1] * np.uint16(2)
    hot = pixels.copy()
    hot[0, 0] = 65535
    baseline, with_hot_pixel = (
        next(dataset.read_pages(source, training=True)).high_res
        for source in dataset.find_images([write_image_directory(tmp_path, [pixels, hot])], None)
    )
    np.testing.assert_allclose(with_hot_pixel[1:], baseline[1:], atol=0.02)
    assert with_hot_pixel.max() == 4


@pytest.mark.parametrize("paired", [False, True])
def test_every_page_of_a_stack_is_used(tmp_path, paired):
    pages = np.array([load_photograph(index)[..., 1] * np.uint16(16) for index in range(5)])
    pages[3] = 7
    for name, stack in (("high_res", pages), ("low_res", pages[:, ::2, ::2])):
        (tmp_path / name).mkdir()
        tifffile.imwrite(tmp_path / name / "stack.tif", stack, photometric="minisblack")
    low_res, notes = tmp_path / "low_res" if paired else None, []
    outcome = sparseup.train(
        tmp_path / "high_res", steps=1, low_res=low_res, notify=notes.append, **TINY_OPTIONS["conv"]
    )
    assert outcome.model.runs[-1]["pictures"] == 4
    assert len(notes) == 1 and "stack.tif, page 4: is a solid colour" in notes[0]
    report = sparseup.evaluate(tmp_path / "high_res", ["lanczos"], low_res=low_res)
    assert [score.image[-6:] for score in report.images] == [f"page {number}" for number in range(1, 6)]


def test_the_hosts_signal_handlers_are_left_alone(photos):
    before, seen = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)], []

    def watch(status):
        seen.append([signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)])

    sparseup.train(photos, steps=1, watch=watch, **TINY_OPTIONS["conv"])
    assert seen == [before, before]


def test_a_diagnosis_is_learned_and_leaves_the_coder_as_it_is(photos):
    start = sparseup.train(photos, steps=1, **TINY_OPTIONS["unrolled"]).model
    mixture = ["kernel=cubic", "noise=15"]
    model = sparseup.train(photos, start=start, learn="diagnosis", degrade=mixture, steps=300, batch=4).model
    np.testing.assert_array_equal(model.sets[0]["steps"], start.sets[0]["steps"])
    low_res = [
        Degradation.parse(spec).apply(load_photograph(12), 2, np.random.default_rng(0)) for spec in mixture
    ]
    clean, noisy = (model.estimator(each.pixels[None], 0).noise for each in low_res)
    assert clean < 3 and noisy > 7


def test_a_default_run_still_restores_and_resumes_to_the_same_file(photos, tmp_path):
    options, uninterrupted, resumed = (
        {"start": "fast", "steps": 6, "batch": 6, "rate": 2e-4},
        tmp_path / "a",
        tmp_path / "b",
    )
    model = sparseup.train(photos, uninterrupted, threads=1, **options).model
    sparseup.train(photos, resumed, watch=make_interrupter(3), **options)
    sparseup.train(photos, resumed, resume=True, threads=3, **options)
    assert resumed.read_bytes() == uninterrupted.read_bytes()
    high_res = load_photograph(12, 192)
    low_res = Degradation.parse("soft=0.8").apply(high_res, 2, np.random.default_rng(0)).pixels
    restored, baseline = (sparseup.upscale(low_res, model=model, restore=each) for each in (True, False))
    assert np.std(restored - high_res.astype(int)) < 0.85 * np.std(baseline - high_res.astype(int))


def test_a_set_for_one_strength_leaves_the_blend_to_the_others(photos):
    model, pixels = sparseup.train(photos, start="fast", denoise=20, steps=2).model, load_photograph(size=32)
    for strength, same in ((0, True), (20, False), (60, True)):
        results = (sparseup.upscale(pixels, model=each, denoise=strength) for each in (model, "fast"))
        assert np.array_equal(*results) == same
