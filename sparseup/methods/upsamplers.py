"""Code upsamplers as small filters, and their folding into the decoder."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sparseup.image.resample import FILTERS

UPSAMPLERS = ("perforated", "bilinear", "nearest", "shifted", "learned", "bicubic")
UPSAMPLER_BLOCKS = 5
"""Side of an upsampler in blocks of scale x scale pixels: the code's own block, and two on each side."""


def make_upsampler(name: str, scale: int) -> np.ndarray:
    """Return the upsampler's impulse response on the high-resolution grid. `learned` is initialised as bilinear."""
    positions = np.arange(UPSAMPLER_BLOCKS * scale) - UPSAMPLER_BLOCKS // 2 * scale
    if name == "perforated":
        line = positions == scale // 2
    elif name == "shifted":
        line = (1 - np.abs(positions - scale // 2) / scale).clip(0)
    else:
        radius, shape, _ = FILTERS[{"bicubic": "cubic", "learned": "bilinear"}.get(name, name)]
        distances = (positions + 0.5) / scale - 0.5
        line = np.where(np.abs(distances) < radius, shape(distances), 0)
    return np.outer(line, line).astype(np.float32)


class Folding:
    """Upsampling followed by high-resolution filtering, as one low-resolution convolution with an output per phase.

    A decoder is (channel, side, side), anchored so that the footprint of a perforated code is centred on its own
    block. `support` marks where the upsampler may be nonzero.
    """

    def __init__(self, support: np.ndarray, side: int) -> None:
        self._scale = scale = len(support) // UPSAMPLER_BLOCKS
        self._positions = np.argwhere(support)
        # Offset of the decoder's top-left corner from the top-left corner of the code's block.
        corners = self._positions - UPSAMPLER_BLOCKS // 2 * scale - side // scale // 2 * scale - scale // 2
        self._radius = int(max(-(corners.min() // scale), (corners.max() + side - 1) // scale))
        self._corners, self._side = corners + self._radius * scale, side

    def fold_filters(self, upsampler: np.ndarray, decoder: np.ndarray) -> np.ndarray:
        """Return the folded filters, (size, size, channel, phase)."""
        size, scale = 2 * self._radius + 1, self._scale
        footprints = np.zeros((len(decoder), size * scale, size * scale), np.float32)
        for (y, x), weight in zip(self._corners, upsampler[*self._positions.T], strict=True):
            footprints[:, y : y + self._side, x : x + self._side] += weight * decoder
        blocks = footprints.reshape(-1, size, scale, size, scale)[:, ::-1, :, ::-1]
        return blocks.transpose(1, 3, 0, 2, 4).reshape(size, size, len(decoder), -1)

    def compute_gradients(
        self, upsampler: np.ndarray, decoder: np.ndarray, gradient: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Backpropagate `gradient`, with respect to the folded filters, to `upsampler` and `decoder`."""
        size, scale = len(gradient), self._scale
        blocks = gradient[::-1, ::-1].reshape(size, size, -1, scale, scale).transpose(2, 0, 3, 1, 4)
        footprints = blocks.reshape(-1, size * scale, size * scale)
        windows = sliding_window_view(footprints, decoder.shape)[0][*self._corners.T]
        grad_upsampler = np.zeros_like(upsampler)
        grad_upsampler[*self._positions.T] = np.tensordot(windows, decoder, 3)
        return grad_upsampler, np.tensordot(upsampler[*self._positions.T], windows, 1)
