"""A pre-filter for low-frequency chroma noise, with a wider support than the coder effectively uses."""

import functools

import numpy as np

from sparseup.kernels import pixel_shuffle
from sparseup.kernels.colour import BLUE, GREEN, RED
from sparseup.kernels.compiler.kernel import run
from sparseup.kernels.compiler.vector import Array, Code, Value, Variable
from sparseup.kernels.memory import allocate_aligned

LANES = 16
OFFSETS = (-6, -3, 0, 3, 6)
RADIUS = OFFSETS[-1] + 1


def get_required_width(width: int) -> int:
    """Return the tile width that a result of `width` pixels needs. Rows are read in complete vectors."""
    return max(width + 2 * RADIUS, LANES)


def denoise_chroma(tile: np.ndarray, threshold: float, out: np.ndarray) -> None:
    """Remove chroma noise weaker than `threshold` from an RGB `tile` (height, width, 3), and preserve its luma.

    This is a range filter on the 3x3 box means, taken as (Y / 2, R - Y, B - Y). A pixel's chroma is shifted by the
    difference between its mean and the average of the means at OFFSETS from it, weighted by max(0, 1 - (distance /
    threshold)^2). The shift is at most twice the chroma's magnitude, so grey stays grey. `out` starts RADIUS
    rows and columns into `tile`, and may be a view of a wider array.
    """
    planes, means = allocate_aligned((2, 16, 3, (tile.shape[1] // LANES + 2) * LANES))
    factors, scratch = np.array([1 / (9 * threshold), threshold], np.float32), np.empty(3 * LANES, np.float32)
    run(_emit_denoise, None, tile, factors, planes, means, out, scratch)


def _emit_denoise(
    code: Code, _: None, tile: Array, factors: Array, planes: Array, means: Array, out: Array, scratch: Array
) -> None:
    """`planes` and `means` are rings (row, channel, column). The means are in multiples of the threshold."""
    lanes, width = pixel_shuffle.LANES, tile.shape[1]
    normaliser, threshold = (factors[index].broadcast(lanes) for index in range(2))

    def load_channels(ring: Array, y: Value, x: Value, dx: int = 0) -> list[Value]:
        return [(ring.get_ring_row(y, channel, x) + 4 * dx).load(lanes) for channel in range(3)]

    def read_row(y: Value) -> None:
        with code.loop(width, step=LANES) as start:
            x = start.minimum(width - LANES)
            pixels = tile[y, x].load(3 * LANES)
            for channel in range(3):
                plane = pixels.shuffle_lanes(range(channel, 3 * LANES, 3))
                planes.get_ring_row(y, channel, x).store(plane.convert("float32", unsigned=True))

    def compute_means(y: Value) -> None:
        with code.loop(width - 2, step=lanes) as x:
            neighbours = [load_channels(planes, y + dy, x, dx) for dy in (-1, 0, 1) for dx in range(3)]
            red, green, blue = (
                functools.reduce(Value.__add__, channel) * normaliser
                for channel in zip(*neighbours, strict=True)
            )
            luma = green + (red - green) * RED + (blue - green) * BLUE
            for channel, value in enumerate((luma * 0.5, red - luma, blue - luma)):
                means.get_ring_row(y, channel, x).store(value)

    def filter_row(y: Value) -> None:
        one = code.make_constant(1, "float32", lanes)
        with code.loop(out.shape[1], step=lanes) as x:
            centre, sums = load_channels(means, y, x, OFFSETS[-1]), [Variable(one * 0) for _ in range(3)]
            with code.loop(OFFSETS[-1] + 1, OFFSETS[0], OFFSETS[1] - OFFSETS[0]) as dy:
                for dx in OFFSETS:
                    a, b, c = map(Value.__sub__, load_channels(means, y + dy, x, OFFSETS[-1] + dx), centre)
                    weight = (one - (a * a + b * b + c * c)).maximum(0)
                    for total, term in zip(sums, (weight, weight * b, weight * c), strict=True):
                        total.value += term
            max_shift = abs(centre[1]).maximum(abs(centre[2])) * 2
            red, blue = (
                (total.value / sums[0].value).minimum(max_shift).maximum(max_shift * -1) * threshold
                for total in sums[1:]
            )
            shifts = red, red * (-RED / GREEN) + blue * (-BLUE / GREEN), blue
            results = list(map(Value.__add__, load_channels(planes, y, x, RADIUS), shifts))
            if out.dtype == "uint8":
                results = [value.maximum(0).minimum(255) for value in results]
            pixel_shuffle.store_interleaved(code, results, out[y - RADIUS, x], out.shape[1] - x, scratch[0])

    with code.loop(tile.shape[0]) as y:
        read_row(y)
        with code.when(y > 1):
            compute_means(y - 1)
        with code.when(y > 2 * RADIUS - 1):
            filter_row(y - RADIUS)
