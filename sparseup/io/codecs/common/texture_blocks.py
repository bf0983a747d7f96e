"""BC1 to BC5 encoding: each 4x4 block is two endpoints and an interpolation index for each pixel.

Pillow's encoder uses the darkest and brightest pixels as endpoints, which loses about as much PSNR as a model
gains. Here the endpoints start on the block's principal axis and are refined by least squares.
"""

import numpy as np

_RGB565_MAX = np.array([31, 63, 31], np.float32)[:, None]
_RGB565_SHIFTS = np.array([11, 5, 0], np.uint64)[:, None]


def encode(pixels: np.ndarray, bcn: int) -> bytes:
    """Encode uint8 `pixels` (height, width, channel) as BCn blocks, with n = `bcn`."""
    pixels = np.pad(pixels, [(0, -len(pixels) % 4), (0, -pixels.shape[1] % 4), (0, 0)], "edge")
    shape = len(pixels) // 4, 4, pixels.shape[1] // 4, 4, pixels.shape[2]
    # Shape (channel, pixel, block), so that every operation is vectorised over the blocks.
    values = (
        pixels.reshape(shape).transpose(4, 1, 3, 0, 2).astype(np.float32, order="C").reshape(shape[4], 16, -1)
    )
    if bcn > 3:
        halves = [_encode_channel(values[channel]) for channel in range(bcn - 3)]
    elif bcn == 1:
        halves = [_encode_colours(values[:3], values[3] >= 128)]
    else:
        alpha = _encode_channel(values[3]) if bcn == 3 else _pack_indices(np.rint(values[3] / 17), 4)
        halves = [alpha, _encode_colours(values[:3], np.ones(values.shape[1:], bool))]
    return np.stack(halves, axis=1).astype("<u8").tobytes()


def _pack_indices(indices: np.ndarray, bits: int) -> np.ndarray:
    return (indices.astype(np.uint64) << np.arange(0, 16 * bits, bits, dtype=np.uint64)[:, None]).sum(axis=0)


def _encode_channel(values: np.ndarray) -> np.ndarray:
    """Encode `values` (16, block) as BC4 blocks: eight levels from the maximum to the minimum."""
    high, low = values.max(axis=0), values.min(axis=0)
    steps = np.rint(7 * (high - values) / np.maximum(high - low, 1)).astype(np.uint8)
    indices = np.array([0, 2, 3, 4, 5, 6, 7, 1], np.uint8)[steps]
    return high.astype(np.uint64) | low.astype(np.uint64) << 8 | _pack_indices(indices, 3) << 16


def _encode_colours(values: np.ndarray, opaque: np.ndarray) -> np.ndarray:
    """Encode RGB `values` (3, 16, block) as BC1 blocks: four levels, or three if any pixel is not `opaque`."""
    weights, is_opaque = opaque.astype(np.float32), opaque.all(axis=0)
    count, max_step = np.maximum(weights.sum(axis=0), 1), 2 + is_opaque.astype(np.float32)
    mean = (values * weights).sum(axis=1) / count
    centred = (values - mean[:, None]) * weights
    covariance = np.einsum("ipb,jpb->ijb", centred, centred)
    axis = np.take_along_axis(covariance, np.einsum("iib->ib", covariance).argmax(axis=0)[None, None], 0)[0]
    for _ in range(2):  # Power iteration.
        axis = np.einsum("ijb,jb->ib", covariance, axis / (np.abs(axis).max(axis=0) + 1))
    projections = np.einsum("ipb,ib->pb", centred, axis / (np.abs(axis).max(axis=0) + 1))
    positions = (
        np.rint(
            max_step * (projections - projections.min(axis=0)) / np.maximum(np.ptp(projections, axis=0), 1e-6)
        )
        / max_step
    )
    mean_position = (positions * weights).sum(axis=0) / count
    offsets = (positions - mean_position) * weights
    slope = np.einsum("ipb,pb->ib", centred, offsets) / np.maximum(np.square(offsets).sum(axis=0), 1e-6)
    endpoints = np.rint(
        np.stack([mean - mean_position * slope, mean + (1 - mean_position) * slope]).clip(0, 255)
        * _RGB565_MAX
        / 255
    )
    codes = (endpoints.astype(np.uint64) << _RGB565_SHIFTS).sum(axis=1)
    swapped = (codes[0] < codes[1]) == is_opaque  # The endpoint order selects the 3- or 4-level mode.
    codes, (start, end) = (
        np.where(swapped, codes[::-1], codes),
        np.where(swapped, endpoints[::-1], endpoints) * 255 / _RGB565_MAX,
    )
    positions = np.einsum("ipb,ib->pb", values - start[:, None], end - start) / np.maximum(
        np.square(end - start).sum(axis=0), 1
    )
    steps = np.rint(positions.clip(0, 1) * max_step).astype(np.uint8)
    indices = np.where(opaque, np.where(steps == max_step, 1, steps + (steps > 0)), 3)
    return codes[0] | codes[1] << 16 | _pack_indices(indices, 2) << 32
