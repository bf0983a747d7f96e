"""`train --loss perceptual`, with a tiny random feature network in place of VGG16."""

import sys

import numpy as np
import pytest
from click.testing import CliRunner

import sparseup
from sparseup import InputError, OptionError
from sparseup.cli import group
from tests.samples import load_photograph, write_image_directory
from tests.training.test_run import make_interrupter

OPTIONS = {
    "loss": "perceptual",
    "start": "fast",
    "scales": [2],
    "batch": 1,
    "threads": 1,
    "degrade": ["soft=0.7"],
}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_image_directory(
        tmp_path_factory.mktemp("photos"), [load_photograph(index) for index in range(4)]
    )


@pytest.fixture(scope="module")
def vgg_path(tmp_path_factory):
    pytest.importorskip("torch")
    from safetensors.numpy import save_file

    rng, weights = np.random.default_rng(0), {}
    for index in (0, 2, 5, 7, 10, 12, 14, 17, 19, 21):
        weights[f"features.{index}.weight"] = np.float32(rng.normal(0, 0.17, (8, 8 if index else 3, 3, 3)))
        weights[f"features.{index}.bias"] = np.zeros(8, np.float32)
    save_file(weights, path := tmp_path_factory.mktemp("vgg") / "tiny.safetensors")
    return path


def test_descending_the_gradient_reduces_the_feature_and_pixel_losses(vgg_path):
    import torch

    from sparseup.training.perceptual_loss import create_loss

    loss, target = (
        create_loss(vgg_path, 0),
        torch.tensor(load_photograph(12, 32) / 255).float().permute(2, 0, 1)[None],
    )
    result = torch.nn.functional.avg_pool2d(target, 5, 1, 2)
    gradient, before = loss.compute_gradient(result, target)
    after = loss.compute_gradient(result - gradient / gradient.norm() * 0.3, target)[1]
    assert (after[:2] < before[:2]).all()


def test_a_run_adds_a_texture_and_resumes_with_its_discriminators(photos, vgg_path, tmp_path):
    uninterrupted, resumed, options = (
        tmp_path / "a.npz",
        tmp_path / "b.npz",
        OPTIONS | {"steps": 3, "vgg": vgg_path},
    )
    model = sparseup.train(photos, uninterrupted, **options).model
    assert sparseup.train(photos, resumed, watch=make_interrupter(2), **options).interrupted
    sparseup.train(photos, resumed, resume=True, **options)
    assert resumed.read_bytes() == uninterrupted.read_bytes()
    assert model.scales == (2,) and str(vgg_path.parent) not in str(model.recipe)

    pixels, diagnosis = load_photograph(12, 32), sparseup.Diagnosis(blur=0.5)
    results = [sparseup.upscale(pixels, model=model, texture=each, diagnosis=diagnosis) for each in (0, 100)]
    np.testing.assert_array_equal(results[0], sparseup.upscale(pixels, model="fast", diagnosis=diagnosis))
    assert (results[0] != results[1]).any()

    continued = sparseup.train(photos, **options | {"start": model, "steps": 1, "rate": 1e-7}).model
    np.testing.assert_allclose(
        continued.texture.deltas["encoder"], model.texture.deltas["encoder"], atol=1e-5
    )


def test_a_weight_set_gets_a_texture_and_the_verdict_is_not_by_psnr(photos, vgg_path, tmp_path):
    sparseup.train(photos, tmp_path / "set.npz", start="scratch", depth=2, scales=[3], steps=1)
    arguments = [photos, "-o", tmp_path / "m.npz", "--from", tmp_path / "set.npz", "--vgg", vgg_path]
    result = CliRunner().invoke(
        group, ["train", *map(str, arguments), "--loss", "perceptual", "--steps", "1", "--batch", "1"]
    )
    assert "Judge it by eye" in result.stdout and "Do not use" not in result.stdout
    assert sparseup.load_model(tmp_path / "m.npz").texture.deltas["decoder_x3"].any()


def test_an_invalid_vgg_file_is_named(photos, vgg_path):
    with pytest.raises(InputError, match=r"0\.png: cannot load VGG16"):
        sparseup.train(photos, steps=1, vgg=photos / "0.png", **OPTIONS)


def test_without_pytorch_the_error_names_the_extra(photos, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.delitem(sys.modules, "sparseup.training.perceptual_loss", raising=False)
    monkeypatch.delattr("sparseup.training.perceptual_loss", raising=False)
    with pytest.raises(OptionError, match=r"pip install '\.\[perceptual\]'"):
        sparseup.train(photos, steps=1, **OPTIONS)


def test_scientific_data_is_refused(tmp_path):
    write_image_directory(tmp_path, [load_photograph()[..., 1] * np.uint16(16)], "tif")
    with pytest.raises(OptionError, match="scientific data"):
        sparseup.train(tmp_path, steps=1, **OPTIONS)
