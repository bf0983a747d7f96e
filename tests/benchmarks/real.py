"""Scores on real images, with no options: python -m tests.benchmarks.real [damaged] [camera] [art] [comparison]

SPARSEUP_MODELS, a list with commas, replaces the shipped models.
"""

import io
from statistics import fmean

import numpy as np
import skimage.data
from PIL import Image, ImageDraw

import sparseup
from sparseup.data.degrade import Degradation
from tests.benchmarks.quality import DOCS, get_selected_models
from tests.benchmarks.rivals import RIVALS
from tests.benchmarks.workload import get_data_directory, run_parts

DEGRADATIONS = "clean soft very-soft noisy grainy jpeg hidden-jpeg resaved-jpeg phone sharpened"


def _compute_gains(report):
    lanczos, *others = report.summary
    return [score.psnr - lanczos.psnr for score in others]


def benchmark_damaged(scratch):
    """decibels over Lanczos at x2"""
    directory, models = get_data_directory() / "images/test/damaged", get_selected_models(RIVALS)
    for name in DEGRADATIONS.split():
        report = sparseup.evaluate(directory / "original", ["lanczos", *models], low_res=directory / name)
        print(f"| `{name}` |", *(f"{gain:+.2f} |" for gain in _compute_gains(report)), flush=True)


def benchmark_camera(scratch):
    """pairs from a zoom lens at x4: decibels over Lanczos, and LPIPS"""
    import onnxruntime

    lpips, models = (
        onnxruntime.InferenceSession(get_data_directory() / "peers/lpips_alex.onnx"),
        get_selected_models(RIVALS),
    )
    for name in ("realsr", "drealsr"):
        directory, distances = get_data_directory() / "images/test" / name, {model: [] for model in models}

        def record_lpips(trial, distances=distances):
            for model, values in distances.items():
                a, b = (
                    np.float32(p / 255).transpose(2, 0, 1)[None]
                    for p in (trial.results[model], trial.pair.high_res)
                )
                values.append(lpips.run(None, {"a": a, "b": b})[0].item())

        report = sparseup.evaluate(
            directory / "original", ["lanczos", *models], low_res=directory / "small", watch=record_lpips
        )
        cells = (
            f"{gain:+.2f}, {fmean(distances[m]):.3f} |"
            for m, gain in zip(models, _compute_gains(report), strict=True)
        )
        print(f"| `{name}` |", *cells, flush=True)


def benchmark_art(scratch):
    """PSNR on drawings at x2"""
    for spec in ("kernel=cubic", "jpeg=70"):
        for name in ("flat", "painted"):
            report = sparseup.evaluate(
                get_data_directory() / "images/test/art" / name, get_selected_models(RIVALS), degrade=[spec]
            )
            print(f"| `{name}`, `{spec}` |", *(f"{score.psnr:.2f} |" for score in report.summary), flush=True)


def benchmark_comparison(scratch):
    """docs/comparison.png"""
    rows = [
        ("Soft, noisy JPEG", skimage.data.chelsea(), "soft=0.45,noise=4", 75, (105, 65)),
        ("JPEG, saved again as PNG", skimage.data.coffee(), "soft=0.3,jpeg=55,hidden=1", None, (235, 160)),
    ]
    width, height = 240, 190
    sheet = Image.new("RGB", (4 * (width + 4) - 4, len(rows) * (height + 24)), "white")
    for row, (title, pixels, spec, quality, (left, top)) in enumerate(rows):
        file = io.BytesIO()
        low_res = Degradation.parse(spec).apply(
            pixels[:, : pixels.shape[1] // 2 * 2], 2, np.random.default_rng(0)
        )
        Image.fromarray(low_res.pixels).save(file, "JPEG" if quality else "PNG", quality=quality)
        image = Image.open(file)
        for column, (label, model) in enumerate(
            {
                title: "nearest",
                "Lanczos": "lanczos",
                "sparseup": "default",
                "sparseup -m enhance": "enhance",
            }.items()
        ):
            panel = sparseup.upscale(image, 4, model=model).crop(
                (2 * left, 2 * top, 2 * left + width, 2 * top + height)
            )
            corner = column * (width + 4), row * (height + 24)
            sheet.paste(panel, (corner[0], corner[1] + 22))
            ImageDraw.Draw(sheet).text((corner[0] + 2, corner[1] + 3), label, "black", font_size=15)
    sheet.save(DOCS / "comparison.png", optimize=True)


if __name__ == "__main__":
    run_parts([benchmark_damaged, benchmark_camera, benchmark_art, benchmark_comparison])
