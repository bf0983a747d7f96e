import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sparseup.kernels.png import filter_rows


def filter_row_slowly(row, above, step):
    row, up = row.astype(int), above.astype(int)
    left, corner = (np.pad(line, (step, 0))[:-step] for line in (row, up))
    paeth = [
        min(neighbours, key=lambda v: abs(neighbours[0] + neighbours[1] - neighbours[2] - v))
        for neighbours in zip(left, up, corner, strict=True)
    ]
    lines = [
        np.r_[number, (row - prediction) % 256] for number, prediction in ((2, up), (1, left), (4, paeth))
    ]
    return min(lines, key=lambda line: np.minimum(line, 256 - line)[1 + step :].sum())


@given(st.integers(1, 70), st.sampled_from([1, 2, 3, 4, 6, 8]), st.sampled_from([3, 256]))
def test_filters_match_their_definitions(width, step, levels):
    pixels = np.random.default_rng(width).integers(0, levels, (9, width * step), np.uint8)
    out = np.empty((8, width * step + 1), np.uint8)
    filter_rows(pixels[1:], pixels[0], step, out)
    np.testing.assert_array_equal(out, [filter_row_slowly(pixels[y + 1], pixels[y], step) for y in range(8)])
