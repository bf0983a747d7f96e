"""Table 1 of each paper: python -m tests.benchmarks.papers [patch] [conv]"""

import time
from statistics import fmean

import numpy as np
from PIL import Image

import sparseup
from sparseup.data import dataset
from sparseup.evaluation import metrics
from sparseup.image import resample
from sparseup.methods.upsamplers import UPSAMPLERS
from tests.benchmarks.quality import SETS
from tests.benchmarks.workload import get_data_directory, run_parts


def _score(model, high_res):
    """Return PSNR with no border dropped, and SSIM after the downscale that Wang's ssim.m applies to large images."""
    low_res = resample.downscale(high_res, 2)
    result = (
        sparseup.upscale(low_res, model=model) if model else resample.resize(low_res, *high_res.shape[:2])
    )
    planes = [metrics.extract_scoring_plane(pixels, 0) for pixels in (result, high_res)]
    factor = max(1, round(min(high_res.shape[:2]) / 256))
    reduced = [
        resample.downscale(dataset.crop_to_multiple(np.float32(p[..., None]), factor), factor, "box")[..., 0]
        for p in planes
    ]
    return metrics.compute_psnr(*planes), metrics.compute_ssim(*reduced)


def benchmark_patch(scratch):
    """PSNR / SSIM at x2, with the paper's settings"""
    paths = [
        get_data_directory() / f"images/test/table1/{name}.webp"
        for name in ("lena", "parthenon", "baboon", "barbara", "flower")
    ]
    images = [dataset.crop_to_multiple(np.atleast_3d(Image.open(path)), 2) for path in paths]
    print("| |", *(f"{path.stem} |" for path in paths), "mean | training |")
    for name, options in {
        "bicubic": None,
        "joint, plain": {"coupling": "joint", "features": "plain"},
        "decoupled, plain": {"features": "plain"},
        "decoupled, plain, for SSIM": {"features": "plain", "criterion": "ssim"},
        "joint, whitened": {"coupling": "joint"},
        "decoupled, whitened": {},
    }.items():
        start = time.perf_counter()
        model = (
            None
            if options is None
            else sparseup.train(
                get_data_directory() / "images/train", method="patch", scales=[2], **options
            ).model
        )
        seconds, scores = time.perf_counter() - start, [_score(model, high_res) for high_res in images]
        cells = (f"{psnr:.2f} / {ssim:.4f} |" for psnr, ssim in [*scores, np.mean(scores, 0)])
        print(f"| {name} |", *cells, f"{seconds:.0f} s |", flush=True)


def benchmark_conv(scratch):
    """PSNR / SSIM at x2 in grey, with 8 channels: the Van Hateren scene, and the mean of the four sets"""
    directories = [get_data_directory() / "images/test/vanhateren"]
    for name in SETS:
        directories.append(scratch / "grey" / name)
        directories[-1].mkdir(parents=True, exist_ok=True)
        for path in (get_data_directory() / "images/test" / name).iterdir():
            Image.open(path).convert("L").save(directories[-1] / f"{path.stem}.bmp")

    def format_cells(model):
        scene, *sets = (sparseup.evaluate(directory, [model]).summary[0] for directory in directories)
        psnr, ssim = fmean(s.psnr for s in sets), fmean(s.ssim for s in sets)
        return f"{scene.psnr:.2f} / {scene.ssim:.4f} | {psnr:.2f} / {ssim:.4f} |"

    print("| | scene | sets | scene, fine-tuned | sets, fine-tuned |")
    for name in ("bicubic", "bilinear", "nearest"):
        print(f"| {name} interpolation |", format_cells(name), "| |", flush=True)
    images, options = get_data_directory() / "images/train", {"scales": [2], "steps": 1000}
    for name in UPSAMPLERS:
        before = sparseup.train(images, method="conv", upsampler=name, fine_tune=0, **options).model
        after = sparseup.train(images, start=before, **options).model
        print(f"| {name} codes |", format_cells(before), format_cells(after), flush=True)


if __name__ == "__main__":
    run_parts([benchmark_patch, benchmark_conv])
