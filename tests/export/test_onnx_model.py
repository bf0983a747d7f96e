import sys

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import sparseup
from sparseup.cli import group
from sparseup.evaluation.metrics import compute_psnr
from sparseup.methods.bundle import SHIPPED
from tests import reference
from tests.samples import load_photograph, make_random_network, paint_flat_regions

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")

from sparseup.export import layers  # noqa: E402
from sparseup.export.graph import Graph  # noqa: E402

EXPORTABLE = [
    (name, scale)
    for name, model in ((name, sparseup.load_model(name)) for name in SHIPPED)
    if model.method != "patch"
    for scale in model.scales
]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_export(line, status=0):
    result = CliRunner().invoke(group, ["export", *line.split()], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stderr


def run_onnx(model, *images):
    """Return the unrounded results for 8-bit (height, width, 3) `images`, in 8-bit levels."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    (output,) = session.run(["output"], {"input": np.float32(images).transpose(0, 3, 1, 2) / 255})
    return output.transpose(0, 2, 3, 1) * 255.0


@pytest.mark.parametrize(("name", "scale"), EXPORTABLE)
def test_every_shipped_model_and_scale_matches_upscale(name, scale):
    pixels = paint_flat_regions(load_photograph(size=64)[:, :51].copy(), 2)
    Image.fromarray(pixels).save("like.png")
    like = " --like like.png" * sparseup.load_model(name).denoises
    run_export(f"-m {name} -s {scale} -o model.onnx{like}")
    expected = sparseup.upscale(pixels, scale, model=name, **{"like": "like.png"} if like else {})
    assert compute_psnr(run_onnx("model.onnx", pixels)[0], expected) > 45


@pytest.mark.parametrize(
    ("scale", "options"),
    [
        (2, {"like": "like.png"}),
        (2, {"like": "like.png", "keep_grain": 60, "deblur": 0.6}),
        (3, {"like": "like.png", "keep_grain": 60}),
        (2, {"denoise": 40, "deblur": 0.5, "content": "art"}),
        (1, {"denoise": 40}),
        (6, {}),
    ],
)
def test_restoration_options_and_other_scales_match_upscale(scale, options):
    noise = np.random.default_rng(0).normal(0, 8, (80, 72, 3))
    pixels = np.uint8((load_photograph(size=80)[:, :72] + noise).clip(0, 255))
    Image.fromarray(pixels).save("like.png")
    assert sparseup.diagnose(pixels, model="fast").noise > 2  # So that the chroma pre-filter runs.
    flags = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in options.items())
    run_export(f"-m fast -s {scale} -o model.onnx {flags}")
    options = options if "like" in options else options | {"diagnosis": sparseup.Diagnosis()}
    expected = sparseup.upscale(pixels, scale, model="fast", **options)
    assert compute_psnr(run_onnx("model.onnx", pixels)[0], expected) > 45


@pytest.mark.parametrize("seed", range(4))
def test_the_coder_with_its_mask_and_clamps_equals_the_reference(seed):
    network = make_random_network(seed, guarded=True, flat_threshold=6, clamp_plateaus=seed > 0)
    pixels, graph = paint_flat_regions(load_photograph(seed, 40), seed), Graph()
    model = graph.to_model(layers.apply_unrolled_network(graph.input, network, 2).clip(0, 1), "test")
    actual = run_onnx(model.SerializeToString(), pixels)[0]
    expected = reference.upscale(network, pixels / 255, 2).clip(0, 1) * 255
    np.testing.assert_allclose(reference.crop_like(actual, expected), expected, atol=0.01)


def test_the_file_has_standard_operators_and_dynamic_axes():
    run_export("-m fast -o model.onnx")
    model = onnx.load("model.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert {item.domain for item in (*model.opset_import, *model.graph.node)} == {""}
    pixels = load_photograph(size=9)
    assert run_onnx("model.onnx", pixels[:1, :1]).shape == (1, 2, 2, 3)
    batch = run_onnx("model.onnx", pixels[:5], pixels[4:])
    np.testing.assert_allclose(batch[1], run_onnx("model.onnx", pixels[4:])[0], atol=0.01)
    assert 0 <= batch.min() <= batch.max() <= 255


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("-m patch", "Only unrolled and conv"),
        ("-m lanczos", "Only unrolled and conv"),
        ("-s 5", "Export -s 6"),
        ("-s 2.5", "an integer from 1 to 16"),
        ("-m conv --denoise 20", "needs a model that restores"),
        ("--texture 50", "perceptual"),
    ],
)
def test_unsupported_options_are_refused(line, message, tmp_path):
    assert message in run_export(f"{line} -o model.onnx", 2)
    assert not list(tmp_path.iterdir())


def test_an_existing_file_needs_overwrite(tmp_path):
    (tmp_path / "model.onnx").write_text("mine")
    assert "--overwrite" in run_export("-m conv -o model.onnx", 1)
    assert ".onnx" in run_export("-m conv -o model.npz", 2)
    run_export("-m conv -o model.onnx --overwrite")
    assert onnx.load("model.onnx").producer_name == "sparseup"


def test_a_missing_extra_names_the_install_command(monkeypatch):
    monkeypatch.delitem(sys.modules, "sparseup.export.onnx_model", raising=False)
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert "pip install '.[onnx]'" in run_export("-o model.onnx", 1)
