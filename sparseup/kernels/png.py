"""PNG's row filters."""

import numpy as np

from sparseup.kernels.compiler.kernel import kernel

_SUB, _UP, _PAETH = 1, 2, 4


@kernel
def filter_rows(rows: np.ndarray, above: np.ndarray, pixel_bytes: int, out: np.ndarray) -> None:
    """Fill `out` (height, 1 + width) with each row's filter type and its residuals.

    `rows` is (height, width) uint8, and `above` the row before them. Of Up, Sub and Paeth, each row takes the first
    with the minimum sum of absolute residuals after its first pixel.
    """
    width = rows.shape[1]
    for y in range(rows.shape[0]):
        row, out_row = rows[y], out[y]
        # Slices make every index provably non-negative, and narrow types give the vectoriser more lanes.
        current, up, residuals = row[pixel_bytes:], above[pixel_bytes:], out_row[1 + pixel_bytes :]
        for x in range(width - pixel_bytes):
            a, b, c = np.int16(row[x]), np.int16(up[x]), np.int16(above[x])
            distance_a, distance_b = np.int16(b - c), np.int16(a - c)
            distance_c = np.int16(distance_a + distance_b)
            distance_a = max(distance_a, np.int16(-distance_a))
            distance_b = max(distance_b, np.int16(-distance_b))
            distance_c = max(distance_c, np.int16(-distance_c))
            b_or_c = b if distance_b <= distance_c else c
            residuals[x] = current[x] - (a if distance_a <= min(distance_b, distance_c) else b_or_c)
        sub_cost = up_cost = paeth_cost = np.int32(0)
        for x in range(width - pixel_bytes):
            sub_cost = np.int32(sub_cost + min(np.uint8(current[x] - row[x]), np.uint8(row[x] - current[x])))
            up_cost = np.int32(up_cost + min(np.uint8(current[x] - up[x]), np.uint8(up[x] - current[x])))
            paeth_cost = np.int32(paeth_cost + min(residuals[x], np.uint8(-residuals[x])))
        out_row[0] = _PAETH if paeth_cost < min(sub_cost, up_cost) else _SUB if sub_cost < up_cost else _UP
        if out_row[0] != _PAETH:
            prediction = row if out_row[0] == _SUB else up
            for x in range(width - pixel_bytes):
                residuals[x] = current[x] - prediction[x]
        for x in range(pixel_bytes):
            out_row[1 + x] = row[x] if out_row[0] == _SUB else row[x] - above[x]
        above = row
