"""The saving from flat regions: python -m tests.benchmarks.flat_regions IMAGE...

Each image is cropped or tiled to 1920x1080, and its time at x2 is given as a fraction of the mosaic's.
"""

import sys
from functools import partial

import numpy as np
from PIL import Image

import sparseup
from tests.benchmarks.rivals import RIVALS
from tests.benchmarks.workload import make_mosaic, time_interleaved


def load_as_1080p(path):
    pixels = np.asarray(Image.open(path).convert("RGB"))
    return pixels[np.ix_(np.arange(1080) % len(pixels), np.arange(1920) % pixels.shape[1])]


if __name__ == "__main__":
    images = [make_mosaic(), *map(load_as_1080p, sys.argv[1:])]
    for model in RIVALS:
        reference_seconds, *others = time_interleaved(
            *(partial(sparseup.upscale, item, model=model) for item in images)
        )
        print(
            f"{model}: {reference_seconds:.3f} s;",
            *(f"{item / reference_seconds:.0%}" for item in others),
            flush=True,
        )
