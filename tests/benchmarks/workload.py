"""Benchmark inputs, and measurement of the time and memory of calls and commands."""

import functools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import imagecodecs
import numpy as np

UPSCALE = [sys.executable, "-m", "sparseup", "upscale", "-q"]
_SIDE = 384


def get_data_directory():
    if not os.environ.get("SPARSEUP_DATA"):
        sys.exit("Set SPARSEUP_DATA to the directory of benchmark data.")
    return Path(os.environ["SPARSEUP_DATA"])


@functools.cache
def _load_training_tiles():
    paths = [
        path
        for path in sorted((get_data_directory() / "images/train").rglob("*.webp"))
        if path.parent.name != "drawing"
    ]
    return [imagecodecs.imread(path)[..., :3] for path in paths[::8]]


def make_patchwork(height, width, seed=0):
    """Return a deterministic patchwork of training tiles. Much of it is flat, so `make_mosaic` sets the headline."""
    random = np.random.default_rng(seed)
    out = np.empty((height, width, 3), np.uint8)
    for top in range(0, height, _SIDE):
        for left in range(0, width, _SIDE):
            window = out[top : top + _SIDE, left : left + _SIDE]
            y, x = (random.integers(_SIDE - side + 1) for side in window.shape[:2])
            window[:] = _load_training_tiles()[random.integers(len(_load_training_tiles()))][
                y : y + len(window), x : x + window.shape[1]
            ]
    return out


@functools.cache
def make_mosaic(noise=0):
    """Return a 1920x1080 checkerboard of centre crops of B100 and Urban20, plus Gaussian `noise` in levels."""
    directory = get_data_directory() / "images/test"
    sources = sorted((directory / "b100").iterdir())[::8], sorted((directory / "urban20").iterdir())
    mosaic = np.empty((4, 270, 6, 320, 3))
    for index, (row, column) in enumerate(np.ndindex(4, 6)):
        pixels = imagecodecs.imread(sources[(row + column) % 2][index // 2])
        top, left = (pixels.shape[0] - 270) // 2, (pixels.shape[1] - 320) // 2
        mosaic[row, :, column] = pixels[top : top + 270, left : left + 320, :3]
    mosaic += np.random.default_rng(0).normal(0, noise, mosaic.shape)
    return np.uint8(np.rint(mosaic).clip(0, 255)).reshape(1080, 1920, 3)


def save_png(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    fast_options = {"strategy": imagecodecs.PNG.STRATEGY.RLE, "filter": imagecodecs.PNG.FILTER.PAETH}
    path.write_bytes(imagecodecs.png_encode(pixels, 1, **fast_options))
    return path


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    processor_seconds: float


_LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)
print(time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6, usage.ru_utime + usage.ru_stime)
sys.exit(status != 0)
"""


def measure_command(*command):
    """Return the wall time, peak memory and CPU time of a command on Linux.

    A small launcher starts it, because a child's peak memory starts from its parent's.
    """
    output = subprocess.run(
        [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)], stdout=subprocess.PIPE, check=True
    )
    return Cost(*map(float, output.stdout.split()[-3:]))


def time_interleaved(*calls, rounds=3):
    """Return each call's minimum seconds over `rounds` interleaved rounds, after one round to warm up."""
    seconds = np.empty((rounds + 1, len(calls)))
    for round_index, index in np.ndindex(seconds.shape):
        start = time.perf_counter()
        calls[index]()
        seconds[round_index, index] = time.perf_counter() - start
    return seconds[1:].min(0).tolist()


def run_parts(parts):
    """Run the `benchmark_` functions named on the command line, or all. Their directory keeps inputs between runs."""
    scratch = Path(tempfile.gettempdir()) / f"sparseup-benchmark-{os.getuid()}"
    scratch.mkdir(0o700, exist_ok=True)
    by_name = {part.__name__.removeprefix("benchmark_").replace("_", "-"): part for part in parts}
    for name in sys.argv[1:] or by_name:
        print(f"{name}: {by_name[name].__doc__}", flush=True)
        by_name[name](scratch)
