"""Bundles that users have saved must keep their meaning, so the arrays and results here never change.

Each is written as docs/bundles.md describes format 1, without the product's own writer.
"""

import json

import numpy as np
import pytest

import sparseup


def make_waves(amplitude, *shape):
    count = np.arange(np.prod(shape), dtype=float)
    return amplitude * np.sin(count**2 * 0.37 + count).reshape(shape)


def remove_means(filters):
    return filters - filters.mean((-4, -3), keepdims=True)


ATOMS = make_waves(1, 16, 9)
BUNDLES = {
    "unrolled": (
        {"strengths": [0, 40]},
        {
            "encoder": remove_means(make_waves(0.3, 2, 3, 3, 3, 16)),
            "steps": make_waves(0.04, 2, 2, 3, 3, 16, 16),
            "thresholds": make_waves(0.05, 2, 3, 16),
            "decoder_x2": make_waves(0.02, 2, 3, 3, 16, 12),
            "ranges": np.full((2, 3, 2, 16), 2),
        },
    ),
    "patch": (
        {"size": 3, "solver": "omp", "atoms_per_patch": 2, "penalty": 0.1, "overlap": 2, "back_project": 1},
        {
            "analysis_x2": np.eye(9) - 1 / 9,
            "atoms_x2": ATOMS / np.linalg.norm(ATOMS, axis=1, keepdims=True),
            "linear_x2": 1 / 9 + make_waves(0.02, 9, 36),
            "large_atoms_x2": make_waves(0.4, 16, 36),
            "window_x2": 1 + make_waves(0.5, 6, 6),
        },
    ),
    "conv": (
        {"upsampler": "learned"},
        {
            "encoder_x2": remove_means(make_waves(0.3, 5, 5, 1, 8)),
            "thresholds_x2": 0.05 + make_waves(0.04, 8),
            "upsampler_x2": np.pad(make_waves(1, 4, 4), 3),
            "decoder_x2": make_waves(0.03, 8, 6, 6),
        },
    ),
}
RESULTS = {
    "unrolled": [134, 178, 119, 93, 114, 169, 183, 127, 109],
    "patch": [129, 174, 125, 108, 122, 167, 151, 102, 91],
    "conv": [134, 179, 130, 110, 124, 169, 144, 96, 84],
}


def upscale_with_bundle(method, directory):
    settings, arrays = BUNDLES[method]
    header = {"sparseup": 1, "method": method, "settings": {"scales": [2], **settings}, "recipe": {}}
    arrays = {name: array.astype(np.float32) for name, array in arrays.items()}
    np.savez(directory / "m.npz", header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
    pixels = np.uint8(128 + make_waves(60, 8, 8, 3))
    options = {"denoise": 10} if method == "unrolled" else {}  # The other methods have no denoising.
    return sparseup.upscale(pixels, model=directory / "m.npz", **options)[[0, 7, 10], [1, 8, 15]].ravel()


@pytest.mark.parametrize("method", BUNDLES)
def test_a_bundle_of_format_1_gives_the_same_pixels(method, tmp_path):
    np.testing.assert_allclose(upscale_with_bundle(method, tmp_path), RESULTS[method], atol=1)
