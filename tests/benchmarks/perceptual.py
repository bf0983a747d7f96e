"""Perceptual quality at x4, beside Real-ESRGAN's small networks.

    python -m tests.benchmarks.perceptual score default enhance enhance@0 mine.npz@60 [--set web] [--every 4]
    python -m tests.benchmarks.perceptual sheet -o sheets/ [-m MODEL ...] [IMAGE ...]

MODEL@N sets `--texture N`. The rivals' outputs and scores are cached in the temporary directory, by input pixels.
"""

import functools
import hashlib
import io
import json
import tempfile
from pathlib import Path

import click
import imagecodecs
import numpy as np
from PIL import Image, ImageDraw, ImageFilter

import sparseup
from sparseup.evaluation import metrics
from sparseup.image import resample
from sparseup.image.luma import LUMA_WEIGHTS
from tests.benchmarks.rivals import to_planar
from tests.benchmarks.workload import get_data_directory, save_png

SCALE = 4
RIVALS = ("realesr-general-x4v3", "realesr-general-wdn-x4v3", "realesr-animevideov3-x4")
SETS = ("web", "drawings", "b100", "realsr")
_CACHE_DIRECTORY = Path(tempfile.gettempdir()) / "sparseup-perceptual-benchmark"
_MAX_SIDE = 384
_GRID_BLOCK = 64
_FILTERS = (
    Image.Resampling.BICUBIC,
    Image.Resampling.BILINEAR,
    Image.Resampling.BOX,
    Image.Resampling.LANCZOS,
)


def read_rgb(path):
    return np.array(Image.open(path).convert("RGB"))


def crop_centre(pixels, max_side):
    """Return the centre of `pixels`, with sides that are multiples of SCALE and at most `max_side`."""
    height, width = (min(side, max_side) // SCALE * SCALE for side in pixels.shape[:2])
    top, left = ((side - min(side, max_side)) // 2 for side in pixels.shape[:2])
    return pixels[top : top + height, left : left + width]


def compress_jpeg(image, quality):
    stream = io.BytesIO()
    image.save(stream, "JPEG", quality=int(quality))
    return Image.open(stream)


def degrade_twice(high_res, rng):
    """Blur, downscale, add noise, compress, resize to 1/SCALE and compress again.

    This uses Pillow alone, so the test sets are independent of the degradations that the models are trained on.
    """
    size = np.array(high_res.shape[1::-1]) // SCALE
    image = Image.fromarray(high_res).filter(ImageFilter.GaussianBlur(rng.uniform(0.2, 2.2)))
    image = image.resize(tuple(np.rint(size * rng.uniform(0.9, 2)).astype(int)), _FILTERS[rng.integers(4)])
    noise = rng.normal(0, rng.uniform(0, 9), (image.height, image.width, rng.choice([1, 3])))
    image = Image.fromarray(np.rint(np.array(image) + noise).clip(0, 255).astype(np.uint8))
    image = compress_jpeg(image, rng.integers(35, 91)).resize(tuple(size), _FILTERS[rng.integers(4)])
    return np.array(compress_jpeg(image, rng.integers(45, 91)))


@functools.cache
def make_pairs(name):
    """Return the (low_res, high_res) pairs of one of SETS."""

    def list_images(directory):
        return sorted((get_data_directory() / "images/test" / directory).glob("*.*"))

    if name == "realsr":
        paths = zip(list_images("realsr/small"), list_images("realsr/original"), strict=True)
        return [(read_rgb(low_res), read_rgb(high_res)) for low_res, high_res in paths]
    if name == "b100":
        originals = [crop_centre(read_rgb(path), 1 << 16) for path in list_images("b100")]
        return [(resample.downscale(high_res, SCALE), high_res) for high_res in originals]
    paths = {
        "web": [*list_images("b100")[::3], *list_images("set14"), *list_images("urban20")[::2]],
        "drawings": [*list_images("art/flat"), *list_images("art/painted")],
    }[name]
    originals = [crop_centre(read_rgb(path), _MAX_SIDE) for path in paths]
    return [
        (degrade_twice(high_res, np.random.default_rng([SETS.index(name), index])), high_res)
        for index, high_res in enumerate(originals)
    ]


@functools.cache
def load_session(name):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(get_data_directory() / f"peers/{name}.onnx", options)


def get_cache_path(rival, suffix, *arrays):
    digest = hashlib.sha256(b"".join(str(array.shape).encode() + array.tobytes() for array in arrays))
    return _CACHE_DIRECTORY / rival / f"{digest.hexdigest()[:20]}{suffix}"


def upscale(model, low_res):
    """Upscale by SCALE with one of RIVALS, or with a sparseup model given as MODEL or MODEL@TEXTURE."""
    if model not in RIVALS:
        name, _, texture = model.partition("@")
        return sparseup.upscale(
            low_res, SCALE, model=load_model(name), **({"texture": int(texture)} if texture else {})
        )
    path = get_cache_path(model, ".png", low_res)
    if not path.exists():
        planes = load_session(model).run(None, {"x": to_planar(low_res)})[0][0]
        save_png(path, np.ascontiguousarray(np.rint(planes.transpose(1, 2, 0).clip(0, 1) * 255), np.uint8))
    return imagecodecs.imread(path)


load_model = functools.cache(sparseup.load_model)


def measure_grid(result, high_res):
    """Return the strength of a pattern with the period SCALE, in 8-bit levels.

    It is the standard deviation over the phases of the mean luma error, averaged over blocks of _GRID_BLOCK pixels.
    """
    error = crop_to_blocks((result.astype(np.float32) - high_res) @ LUMA_WEIGHTS)
    period_count = _GRID_BLOCK // SCALE
    blocks = error.reshape(len(error) // _GRID_BLOCK, period_count, SCALE, -1, period_count, SCALE)
    return float(blocks.mean((1, 4)).std((1, 3)).mean())


def crop_to_blocks(plane):
    return plane[: len(plane) // _GRID_BLOCK * _GRID_BLOCK, : plane.shape[1] // _GRID_BLOCK * _GRID_BLOCK]


def score_pair(model, low_res, high_res):
    """Return LPIPS, luma PSNR and the grid measure."""
    path = get_cache_path(model, ".json", low_res, high_res) if model in RIVALS else None
    if path and path.exists():
        return json.loads(path.read_text())
    result = upscale(model, low_res)
    scores = [
        load_session("lpips_alex").run(None, {"a": to_planar(result), "b": to_planar(high_res)})[0].item(),
        metrics.compute_psnr(
            *(metrics.extract_scoring_plane(pixels, SCALE) for pixels in (result, high_res))
        ),
        measure_grid(result, high_res),
    ]
    if path:
        path.write_text(json.dumps(scores))
    return scores


@click.group(help=__doc__)
def main():
    pass


@main.command("score")
@click.argument("models", nargs=-1)
@click.option("--set", "set_names", multiple=True, type=click.Choice(SETS), default=SETS)
@click.option("--every", default=1, help="Score every Nth image only.")
def print_scores(models, set_names, every):
    """Print LPIPS, PSNR and the grid measure, and for MODELS the difference to the rival with the best LPIPS."""
    print("| Set | Model | LPIPS | PSNR | Grid | Against the best rival |\n|---|---|---|---|---|---|")
    for name in set_names:
        means = {}
        for model in (*RIVALS, *models):
            means[model] = np.mean([score_pair(model, *pair) for pair in make_pairs(name)[::every]], 0)
            (lpips, psnr, grid), comparison = means[model], ""
            if model not in RIVALS:
                best = min((means[rival] for rival in RIVALS), key=lambda scores: scores[0])
                comparison = f"{lpips - best[0]:+.3f}, {psnr - best[1]:+.2f} dB, {grid / best[2]:.2f}x"
            print(f"| {name} | {model} | {lpips:.3f} | {psnr:.2f} | {grid:.2f} | {comparison} |", flush=True)


@main.command("sheet")
@click.argument("paths", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option("-o", "--output-directory", required=True, type=click.Path(path_type=Path))
@click.option("-m", "--model", "models", multiple=True, default=("default", "enhance"), help="Repeatable.")
@click.option("--set", "set_name", type=click.Choice(SETS), help="Draw this set's inputs instead of PATHS.")
@click.option("--every", default=1, help="Draw every Nth image only.")
@click.option("--side", default=400, help="The side of a panel, cut from the centre of the result.")
@click.option("--rows", "row_count", default=3, help="Images per sheet.")
def draw_sheets(paths, output_directory, models, set_name, every, side, row_count):
    """Draw PATHS (default: images/test/wild) with Lanczos, the models and two rivals side by side."""
    columns, label_height = ("lanczos", *models, RIVALS[0], RIVALS[2]), 20
    if set_name:
        inputs = [(f"{set_name} {index}", pair[0]) for index, pair in enumerate(make_pairs(set_name))]
    else:
        inputs = [
            (path.stem, read_rgb(path))
            for path in paths or sorted((get_data_directory() / "images/test/wild").iterdir())
        ]
    inputs = inputs[::every]
    output_directory.mkdir(parents=True, exist_ok=True)
    for first in range(0, len(inputs), row_count):
        rows = inputs[first : first + row_count]
        sheet = Image.new("RGB", (len(columns) * (side + 4), len(rows) * (side + label_height)), "white")
        for row, (title, low_res) in enumerate(rows):
            for column, model in enumerate(columns):
                left, top = column * (side + 4), row * (side + label_height)
                sheet.paste(
                    Image.fromarray(crop_centre(upscale(model, low_res), side)), (left, top + label_height)
                )
                ImageDraw.Draw(sheet).text(
                    (left + 2, top + 3), f"{title}: {Path(model).name}", "black", font_size=14
                )
        path = output_directory / f"{set_name or 'sheet'}-{first // row_count:02}.png"
        sheet.save(path, compress_level=1)
        print(path, flush=True)


if __name__ == "__main__":
    main()
