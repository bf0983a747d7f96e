"""Compression strength from quantisers: 100 minus the libjpeg quality that causes the same degradation."""

import functools
import struct
from collections.abc import Iterable, Sequence

import numpy as np

from sparseup.io.codecs.common import jpeg_stream

UNKNOWN = 10
"""Assumed for a lossy file with an unreadable quantiser: typical of a camera or a high-quality export."""


_ANNEX_K = np.array(
    [
        [16, 11, 10, 16, 24, 40, 51, 61],
        [12, 12, 14, 19, 26, 58, 60, 55],
        [14, 13, 16, 24, 40, 57, 69, 56],
        [14, 17, 22, 29, 51, 87, 80, 62],
        [18, 22, 37, 56, 68, 109, 103, 77],
        [24, 35, 55, 64, 81, 104, 113, 92],
        [49, 64, 78, 87, 103, 121, 120, 101],
        [72, 92, 95, 98, 112, 100, 103, 99],
    ]
).ravel()
"""The luma table in the JPEG standard, which libjpeg scales by its quality."""
_ZIGZAG = np.argsort(
    sorted(range(64), key=lambda i: (i // 8 + i % 8, i if (i // 8 + i % 8) % 2 else -i))
).tolist()
"""The zigzag index of each DCT coefficient, in row-major order."""


def from_jpeg_table(table: Sequence[int]) -> int:
    """Estimate the strength from 64 luma quantisation steps in row-major order. Exact for libjpeg's tables."""
    return int(np.abs(_compute_libjpeg_coarseness() - _compute_coarseness(np.array(table))).argmin())


def from_jpeg_data(data: bytes) -> int:
    return from_jpeg_segments(jpeg_stream.iter_segments(data))


def from_jpeg_segments(segments: Iterable[jpeg_stream.Segment]) -> int:
    """Use the first component's quantisation table, or else the first table. Lossless JPEG has none, and gives 0."""
    tables: dict[int, tuple[int, ...]] = {}
    luma_table_id = None
    for marker, content, _ in segments:
        luma_table_id = content[8] if marker in jpeg_stream.FRAMES and len(content) > 8 else luma_table_id
        position = 0
        while marker == jpeg_stream.TABLES and position + 64 < len(content):
            is_16_bit, table_id = divmod(content[position], 16)
            tables.setdefault(
                table_id, struct.unpack_from(">64H" if is_16_bit else "64B", content, position + 1)
            )
            position += 129 if is_16_bit else 65
    steps = tables[luma_table_id] if luma_table_id in tables else next(iter(tables.values()), None)
    return from_jpeg_table([steps[index] for index in _ZIGZAG]) if steps else 0


def _compute_coarseness(tables: np.ndarray) -> np.ndarray:
    # Weight low frequencies more: most high frequencies quantise to zero with any step.
    weights = 1 / (1 + np.add.outer(np.arange(8), np.arange(8)).ravel())
    return (np.log(tables.clip(1, 255)) * weights).sum(axis=-1)


@functools.cache
def _compute_libjpeg_coarseness() -> np.ndarray:
    quality = np.arange(100, 0, -1)[:, None]
    percent = np.where(quality < 50, 5000 // quality, 200 - 2 * quality)
    return _compute_coarseness((_ANNEX_K * percent + 50) // 100)


# For each codec, quantisers and the strength of the JPEG with the same luma PSNR: medians over a dozen
# photographs and drawings, encoded by libwebp, libaom and x265.
_VP8 = {0: 2, 4: 4, 9: 6, 14: 10, 19: 14, 26: 18, 33: 23, 44: 36, 61: 64, 84: 85, 127: 94}
# libaom's is halfway between its two usual tunings, for SSIM and for "image quality".
_AV1 = {0: 0, 12: 2, 32: 4, 60: 8, 92: 12, 120: 22, 148: 41, 172: 65, 196: 82, 228: 92, 255: 96}
_HEVC = {4: 0, 9: 2, 14: 4, 19: 8, 22: 12, 24: 15, 27: 24, 32: 59, 37: 85, 42: 93, 51: 98}


def from_vp8(index: float) -> int:
    return _interpolate(_VP8, index)


def from_av1(index: int) -> int:
    return _interpolate(_AV1, index)


def from_hevc(parameter: int) -> int:
    return _interpolate(_HEVC, parameter)


def _interpolate(table: dict[int, int], quantiser: float) -> int:
    return round(float(np.interp(quantiser, list(table), list(table.values()))))


def compute_metadata_budget(compressed_size: int) -> int:
    """Return the bytes to which all compressed metadata of one file may expand. Real text expands up to 30-fold."""
    return min((1 << 20) + 50 * compressed_size, 64 << 20)
