"""Perceptual models and `--texture`, on a model whose "perceptual training" is a random change of `fast`."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import sparseup
from sparseup import BundleError, Diagnosis, InputError, OptionError
from sparseup.cli import group
from sparseup.methods import bundle
from sparseup.methods.unrolled import UnrolledModel
from sparseup.restoration.plan import Conditioning
from sparseup.training.unrolled.weights import extract_weight_set
from tests.methods.test_bundle import write_modified_bundle
from tests.samples import load_photograph

PIXELS = load_photograph(12, 32)
NO_DETAIL = Diagnosis()
"""With this diagnosis, a faithful model has the flat threshold 0 too."""


def perturb_weights(weights):
    """Return a copy of a weight set with the steps and the decoders changed. The changes are exact in float16."""
    rng = np.random.default_rng(0)
    return {
        name: array
        + np.float32(rng.integers(-1, 2, array.shape) / 256 * name.startswith(("steps", "decoder")))
        for name, array in weights.items()
    }


@pytest.fixture(scope="module", params=["blend", "set"])
def stages(request):
    """The models before and after perceptual training."""
    before = sparseup.load_model("fast")
    if request.param == "set":
        weights = extract_weight_set(before, NO_DETAIL, [2]) | {"ranges": before.blend.ranges.max(0)}
        changed = perturb_weights(weights) | {"ranges": weights["ranges"] * 2}
        return UnrolledModel({0: weights}, {}), UnrolledModel({0: changed}, {})
    blend = before.blend
    bases = perturb_weights({name: stack[0] for name, stack in blend.experts.items()})
    experts = {name: np.concatenate([bases[name][None], stack[1:]]) for name, stack in blend.experts.items()}
    changed = replace(blend, experts=experts, anchors=blend.anchors[::-1], ranges=blend.ranges[::-1] * 2)
    return before, UnrolledModel({}, {}, changed, before.estimator)


@pytest.fixture(scope="module")
def model(stages):
    return UnrolledModel.from_perceptual_training(*stages, 60, 10)


@pytest.mark.parametrize("texture", [0, 30, 100])
def test_weights_and_ranges_are_interpolated(stages, model, texture):
    conditioning = Conditioning.from_diagnosis(Diagnosis(blur=0.5, noise=4))
    before, after = (stage.get_weights(conditioning, 3) for stage in stages)
    actual = model.get_weights(conditioning._replace(texture=texture), 3)
    assert actual.keys() == before.keys()
    for name, array in before.items():
        np.testing.assert_allclose(actual[name], array + texture / 100 * (after[name] - array), atol=1e-5)


def test_texture_moves_the_result_from_one_stage_to_the_other(stages, model):
    before, after = (sparseup.upscale(PIXELS, model=stage, diagnosis=NO_DETAIL) for stage in stages)
    results = [
        sparseup.upscale(PIXELS, model=model, texture=each, diagnosis=NO_DETAIL) for each in (0, 50, 100)
    ]
    np.testing.assert_array_equal(results[0], before)
    distances = [np.abs(result - after.astype(int)).mean() for result in results]
    assert distances[0] > distances[1] > 5 * distances[2]


@pytest.mark.parametrize(("drawn", "texture"), [(0, 60), (0.6, 30), (1, 10)])
def test_the_default_follows_the_content(model, drawn, texture):
    default, explicit = (
        sparseup.upscale(PIXELS, model=model, diagnosis=Diagnosis(drawn=drawn), texture=each)
        for each in (None, texture)
    )
    np.testing.assert_array_equal(default, explicit)


def test_faint_detail_is_not_skipped(model):
    sharp, soft = (
        sparseup.upscale(PIXELS, model=model, diagnosis=Diagnosis(detail=each)) for each in (32, 0)
    )
    np.testing.assert_array_equal(sharp, soft)


def test_only_the_first_pass_adds_texture(model):
    first = sparseup.upscale(PIXELS, 2, model=model, texture=100, diagnosis=NO_DETAIL)
    expected = sparseup.upscale(first, 4, model=model, texture=0, diagnosis=NO_DETAIL)
    np.testing.assert_array_equal(
        sparseup.upscale(PIXELS, 8, model=model, texture=100, diagnosis=NO_DETAIL), expected
    )


def test_alpha_is_upscaled_by_the_default_model(model):
    pixels = np.dstack([PIXELS, load_photograph(13, 32)[..., 0]])
    perceptual, faithful = (
        sparseup.upscale(pixels, model=each, alpha="separate") for each in (model, "default")
    )
    np.testing.assert_array_equal(perceptual[..., 3], faithful[..., 3])
    assert (perceptual[..., :3] != faithful[..., :3]).any()


def test_any_tiling_gives_the_same_pixels(model):
    np.testing.assert_array_equal(
        sparseup.upscale(PIXELS, model=model, tile=7, threads=2), sparseup.upscale(PIXELS, model=model)
    )


def test_scientific_data_needs_an_explicit_content(model, tmp_path):
    Image.fromarray(PIXELS[..., 1] * np.uint16(16)).save(tmp_path / "cells.tif")
    with pytest.raises(InputError, match=r"cells\.tif: .*scientific data.*--content"):
        sparseup.upscale_file(tmp_path / "cells.tif", tmp_path / "out.tif", model=model)
    assert not (tmp_path / "out.tif").exists()
    sparseup.upscale_file(tmp_path / "cells.tif", tmp_path / "out.tif", model=model, content="photo")
    assert Image.open(tmp_path / "out.tif").size == (64, 64)


@pytest.mark.parametrize("name", ["default", "conv", "lanczos"])
def test_texture_is_refused_by_other_models(name):
    with pytest.raises(OptionError, match="--texture is for perceptual models"):
        sparseup.upscale(PIXELS, model=name, texture=0)


def test_the_texture_is_saved_pickled_and_listed(model, tmp_path):
    bundle.save_model(model, tmp_path / "m.npz")
    for copy in (sparseup.load_model(tmp_path / "m.npz"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_equal(copy.to_bundle(), model.to_bundle())
    assert "invents detail" in CliRunner().invoke(group, ["models", str(tmp_path / "m.npz")]).stdout


def test_every_texture_array_and_setting_is_checked(model):
    settings, arrays = model.to_bundle()
    for name in (name for name in arrays if name.startswith("texture.")):
        with pytest.raises(BundleError, match=name):
            model.from_bundle(settings, arrays | {name: arrays[name][None]}, {})
    for value in (None, 50, {"photo": 50}, {"photo": 101, "drawing": 0}):
        with pytest.raises(BundleError):
            model.from_bundle(settings | {"texture": value}, arrays, {})


def test_stages_with_different_experts_are_refused():
    with pytest.raises(ValueError, match="same experts"):
        UnrolledModel.from_perceptual_training(*map(sparseup.load_model, ("fast", "default")), 50, 50)


@pytest.mark.parametrize("name", ["fast", "patch", "conv"])
def test_a_bundle_of_format_2_opens_unchanged(name, tmp_path):
    path = write_modified_bundle(tmp_path, name, lambda header, _: header.update(sparseup=2))
    model = sparseup.load_model(path)
    assert model.texture_defaults is None
    np.testing.assert_equal(model.to_bundle(), sparseup.load_model(name).to_bundle())
