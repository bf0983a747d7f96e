"""Single files: python -m tests.benchmarks.large [photo] [huge] [sizes] [startup]"""

import io
import os
import statistics
import sys
import tempfile
from unittest import mock

import numpy as np
from PIL import Image, ImageDraw

import sparseup
from tests.benchmarks.workload import (
    UPSCALE,
    get_data_directory,
    make_patchwork,
    measure_command,
    run_parts,
    save_png,
)


def make_input(scratch, height, width):
    path = scratch / f"{width}x{height}.png"
    return path if path.exists() else save_png(path, make_patchwork(height, width))


def measure_x4(scratch, height, width):
    out = scratch / "out.png"
    measure_command(
        *UPSCALE, make_input(scratch, 64, 64), out, "-s", 4, "--overwrite"
    )  # Compiles, if need be.
    seconds, megabytes, cpu_seconds = measure_command(
        *UPSCALE, make_input(scratch, height, width), out, "-s", 4, "--overwrite"
    )
    per_pixel = f"{seconds / height / width * 1e9:.0f} ns ({cpu_seconds / height / width * 1e9:.0f} of processor time)"
    print(f"  {seconds:.1f} s, {per_pixel} for each input pixel, peak {megabytes:.0f} MB")
    out.unlink()


def benchmark_photo(scratch):
    """24 megapixels at x4, PNG to PNG"""
    measure_x4(scratch, 4000, 6000)


def benchmark_huge(scratch):
    """240 megapixels at x4, PNG to PNG"""
    measure_x4(scratch, 12650, 18975)


def benchmark_sizes(scratch):
    """our PNG's size over that of Pillow's default, at x2"""
    flat = Image.new("RGB", (800, 600), "white")
    ImageDraw.Draw(flat).ellipse((50, 50, 500, 450), "red", "navy", 9)
    ImageDraw.Draw(flat).rectangle((400, 300, 750, 560), "gold")
    images = get_data_directory() / "images"
    for category, paths in {
        "photographs": sorted((images / "test/set14").iterdir()),
        "screenshots": sorted((images / "test/screens").iterdir()),
        "drawings": [
            *sorted((images / "train/drawing").iterdir())[::2],
            save_png(scratch / "flat.png", np.array(flat)),
        ],
    }.items():
        ratios = []
        for path in paths:
            ours, theirs = io.BytesIO(), io.BytesIO()
            sparseup.upscale_file(path, ours, format="png")
            Image.open(ours).save(theirs, "PNG")
            ratios.append(len(ours.getvalue()) / theirs.tell())
        print(f"  {len(ratios)} {category}: median {statistics.median(ratios):.3f}, worst {max(ratios):.3f}")


def benchmark_startup(scratch):
    """the command on a 64x64 PNG, against a process that calls one cached Numba function"""
    (scratch / "baseline.py").write_text(
        "import numba\n@numba.njit(cache=True)\ndef f(x): return x + 1\nf(1)\n"
    )
    ours = [*UPSCALE, make_input(scratch, 64, 64), scratch / "out.png", "--overwrite"]
    runs = [
        (measure_command(*ours).seconds, measure_command(sys.executable, scratch / "baseline.py").seconds)
        for _ in range(8)
    ]
    command, baseline = np.median(runs[1:], axis=0)
    print(f"  {command:.3f} s against {baseline:.3f} s: {command / baseline:.2f}x")
    with tempfile.TemporaryDirectory() as empty, mock.patch.dict(os.environ, SPARSEUP_CACHE=empty):
        print(f"  the very first run: {measure_command(*ours).seconds:.1f} s")


if __name__ == "__main__":
    run_parts([benchmark_photo, benchmark_huge, benchmark_sizes, benchmark_startup])
