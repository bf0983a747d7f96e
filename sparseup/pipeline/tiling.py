"""Choice of a tile grid that balances the load over the threads and recomputes few halo pixels."""

import math
from itertools import pairwise

MAX_TILE_SIDE = 640
"""The usual limit on a tile's side: a fraction of a second of work, so that an interruption is noticed."""
_HALOS_PER_SIDE = 56
"""A side of this many halos recomputes under 4% of the pixels."""

_TILE_OVERHEAD = 600
"""The serial cost of starting a tile under the GIL, in pixels of work."""


def get_in_memory_tile_side(halo: int) -> int:
    """Return the maximum tile side when the result is not streamed. Larger tiles amortise a wide `halo`."""
    return min(max(MAX_TILE_SIDE, _HALOS_PER_SIDE * halo), 2 * MAX_TILE_SIDE)


def choose_grid(
    height: int, width: int, halo: int, threads: int, max_size: tuple[int, int]
) -> tuple[int, int]:
    """Return the row and column counts that minimise the time on `threads`, with tiles up to `max_size`."""
    rows, columns = math.ceil(height / max_size[0]), math.ceil(width / max_size[1])
    if threads == 1 or rows * columns >= 8 * threads:
        return rows, columns

    def estimate_duration(shape: tuple[int, int]) -> float:
        tile_count = shape[0] * shape[1]
        work = (height / shape[0] + halo) * (width / shape[1] + halo)
        return math.ceil(tile_count / threads) * work + tile_count * _TILE_OVERHEAD

    increments = range(math.isqrt(2 * threads) + 1)
    shapes = {
        (min(rows + extra_rows, height), min(columns + extra_columns, width))
        for extra_rows in increments
        for extra_columns in increments
    }
    return min(sorted(shapes, reverse=True), key=estimate_duration)


def split_axis(parts: int, input_size: int, size: int) -> list[range]:
    """Split `size` output pixels into `parts` near-equal spans, aligned to the `input_size` input pixels."""
    edges = sorted({part * input_size // parts * size // input_size for part in range(parts + 1)})
    return [range(start, stop) for start, stop in pairwise(edges)]
