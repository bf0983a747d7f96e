"""Images and weights for the tests. The photographs are scikit-image's, which are CC0 or public domain."""

import functools

import numpy as np
import skimage.data
from PIL import Image

from sparseup.methods.network import Network


@functools.cache
def _load_sample(name):
    return getattr(skimage.data, name)()


def load_photograph(index=0, size=96):
    """Return a detailed RGB crop, distinct for each `index` up to 26."""
    pixels, (row, column) = _load_sample(("astronaut", "coffee", "chelsea")[index % 3]), divmod(index // 3, 3)
    top, left = (len(pixels) - size) * (row + 1) // 4, (pixels.shape[1] - size) * (column + 1) // 4
    return pixels[top : top + size, left : left + size].copy()


def write_image_directory(directory, images, extension="png"):
    directory.mkdir(parents=True, exist_ok=True)
    for index, pixels in enumerate(images):
        Image.fromarray(pixels).save(directory / f"{index}.{extension}")
    return directory


def paint_flat_regions(pixels, seed):
    """Paint flat, chequered or two-colour speckled rectangles on `pixels`, in place, and return it."""
    random = np.random.default_rng(seed)
    for _ in range(random.integers(6)):
        (top, left), (height, width) = random.integers(pixels.shape[:2]), random.integers(3, 30, 2)
        region = pixels[max(0, top - height) : top + 1, max(0, left - width) : left + 3]
        diagonals = np.indices(region.shape[:2]).sum(0)
        pattern = random.choice(
            [0 * diagonals, 0 * diagonals, diagonals % 2, random.integers(2, size=diagonals.shape)]
        )
        region[:] = np.array([pixels[top, left], pixels[0, 0]])[pattern]
    return pixels


def make_random_network(
    seed=0, channels=16, depth=3, scale=2, colour_channel_count=3, sizes=(3, 3), **options
):
    random = np.random.default_rng(seed)

    def sample_normal(sigma, *shape):
        return random.normal(0, sigma, shape).astype(np.float32)

    encoder, thresholds = (
        sample_normal(0.2, sizes[0], sizes[0], colour_channel_count, channels),
        sample_normal(0.05, depth + 1, channels),
    )
    if options.get("guarded"):
        shortcut = np.random.default_rng(seed + 1).normal(
            0, 0.05, (3, 3, colour_channel_count, colour_channel_count * scale**2)
        )
        options["shortcut"] = np.float32(shortcut - shortcut.mean((0, 1)))
    return Network(
        encoder - encoder.mean((0, 1)),
        sample_normal(0.03, depth, 3, 3, channels, channels),
        np.abs(thresholds) if options.get("soft") else thresholds,
        sample_normal(0.005, sizes[1], sizes[1], channels, colour_channel_count * scale**2),
        **options,
    )
