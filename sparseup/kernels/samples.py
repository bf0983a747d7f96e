"""Copy crops into training batches."""

import numpy as np

from sparseup.kernels.compiler.kernel import kernel


def copy_crop(pixels: np.ndarray, top: int, left: int, orientation: int, out: np.ndarray) -> None:
    """Copy the square crop at (top, left) to `out`, mirrored past the image's edges, in one of eight orientations.

    Bits 0, 1 and 2 of `orientation` flip vertically, flip horizontally, and then transpose.
    """
    offsets = np.empty((2, len(out)), np.uint64)
    _copy_crop(pixels.ravel(), *pixels.shape[:2], top, left, orientation, offsets, out)


@kernel
def _copy_crop(
    source: np.ndarray,
    height: int,
    width: int,
    top: int,
    left: int,
    orientation: int,
    offsets: np.ndarray,
    out: np.ndarray,
) -> None:
    def mirror(index: int, size: int) -> int:
        index %= 2 * size
        return min(index, 2 * size - 1 - index)

    size, _, channel_count = out.shape
    row_offsets, column_offsets = offsets[0], offsets[1]
    for i in range(size):
        row_offsets[i] = (
            mirror(top + (size - 1 - i if orientation & 1 else i), height) * width * channel_count
        )
        column_offsets[i] = mirror(left + (size - 1 - i if orientation & 2 else i), width) * channel_count
    if orientation & 4:
        row_offsets, column_offsets = column_offsets, row_offsets
    for y in range(size):
        for x in range(size):
            offset = row_offsets[y] + column_offsets[x]
            out[y, x, 0] = source[offset]
            if channel_count == 3:
                out[y, x, 1] = source[offset + np.uint64(1)]
                out[y, x, 2] = source[offset + np.uint64(2)]
