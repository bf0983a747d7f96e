"""The weights of a convolutional sparse coder, and their packing for the kernel in float32 or in integers."""

import functools
import math
from dataclasses import dataclass, replace

import numpy as np

from sparseup.image.luma import LUMA_WEIGHTS
from sparseup.kernels import gemm
from sparseup.kernels.coder.config import (
    FLOAT_PIXEL_SCALE,
    FLOOR,
    MAX_FINAL_CODE,
    MAX_START,
    TABLE_ROWS,
    THRESHOLD,
    KernelConfig,
    Weights,
    compute_min_weight_scale,
)
from sparseup.kernels.coder.tile_coder import Coder
from sparseup.kernels.integer_winograd import F2
from sparseup.kernels.quantisation import quantise, quantise_filters, quantise_zero_sum_filters

_HEADROOM = 2
"""The factor by which the state and the last codes, which are int16, may exceed their calibrated range."""


@dataclass(frozen=True)
class Network:
    """A coder for one scale, for pixels y in 0..1. Filters are (rows, columns, inputs, outputs).

        e = encoder * y
        z[0] = shrink(e, thresholds[0])
        z[k+1] = shrink(z[k] + steps[k] * z[k] + e, thresholds[k+1])
        x = nearest(y) + (chroma filters + shortcut) * y + decoder * z[-1]

    The outputs are ordered (row phase, column phase, colour). shrink(v, t) is the soft threshold, or else
    max(0, v - t) - max(0, -t). The filters that read y sum to zero, so a flat image has no codes and comes out exact.
    """

    encoder: np.ndarray
    steps: np.ndarray
    thresholds: np.ndarray
    decoder: np.ndarray
    soft: bool = False
    detail_only: bool = False
    """Whether nearest(y) is left out."""
    shortcut: np.ndarray | None = None
    guarded: bool = False
    """As in `KernelConfig`."""
    flat_threshold: int = 0
    clamp_plateaus: bool = True
    """As in `Coder`."""

    def to_grey(self) -> "Network":
        """Return the single-channel network that gives the luma of this RGB network's result on a grey image."""

        def to_luma(filters: np.ndarray) -> np.ndarray:
            return (filters.reshape(*filters.shape[:3], -1, 3) * LUMA_WEIGHTS).sum(-1)

        return replace(
            self,
            encoder=self.encoder.sum(2, keepdims=True),
            decoder=to_luma(self.decoder),
            shortcut=None if self.shortcut is None else to_luma(self.shortcut).sum(2, keepdims=True),
        )

    def pack_float32(self) -> Coder:
        """Return the coder for float32 pixels and arithmetic."""
        filters = self.encoder, self.steps, self.decoder, self._build_linear_filters()
        encoder, steps, decoder, shortcut = (array.astype(np.float32) for array in filters)
        tables = np.zeros((len(self.thresholds), TABLE_ROWS, self.thresholds.shape[1]), np.float32)
        tables[:, THRESHOLD : FLOOR + 1] = compute_shrink_limits(self.thresholds, self.soft)
        unused = np.empty((0, 0), np.float32)
        weights = Weights(encoder, steps, tables, unused, decoder, shortcut, unused)
        return Coder.from_weights(
            self._build_config("float32", False), weights, self.flat_threshold, self.clamp_plateaus
        )

    def pack_quantised(self, ranges: np.ndarray, pixel_dtype: str = "uint8") -> Coder:
        """Return the coder for the integer path, with the arguments of `quantise`."""
        config, weights = self._build_config(pixel_dtype, True), self.quantise(ranges, pixel_dtype)
        return Coder.from_weights(config, weights, self.flat_threshold, self.clamp_plateaus)

    def quantise(self, ranges: np.ndarray, pixel_dtype: str = "uint8") -> Weights[np.ndarray]:
        """Return the integer path's weights for uint8 or float32 pixels. They are the same for every processor.

        `ranges` (layer, 2, channel) is each code's calibrated extent below and above zero. The limits on the integers
        are those under which `integer_winograd` is exact.
        """
        scales, zero_points = compute_code_scales(self.thresholds, ranges)
        state_scale = _compute_state_scale(self.thresholds, ranges)
        thresholds, floors = compute_shrink_limits(self.thresholds).swapaxes(0, 1)
        # The integer for a white input pixel, the value of a white result, and the limit for filters of pixels.
        input_white, output_white, max_weight = (
            (255, 255, 2**14) if pixel_dtype == "uint8" else (FLOAT_PIXEL_SCALE, 1, 2**12)
        )
        encoder, encoder_gain = quantise_zero_sum_filters(
            self.encoder.astype(float) / input_white, max_weight
        )
        filters = self.steps * scales[:-1, None, None, :, None]
        min_scale = np.maximum(
            compute_min_weight_scale(filters), np.maximum(thresholds[1:], 128 * state_scale) / MAX_START
        )
        steps, step_gain = quantise(filters, np.int8, 127, min_scale)

        # Each layer's factor from sums to states is GAIN / 2**(15 + SHIFT_BITS).
        sum_gain = self._build_config(pixel_dtype, True).sum_gain
        factors = np.vstack([encoder_gain, step_gain / sum_gain]) / state_scale
        shift_bits = np.clip(-np.frexp(factors)[1], 0, 30)
        half = np.ldexp(0.5, shift_bits)
        starts = np.vstack([np.floor(half[0]), np.rint(half[1:] / sum_gain - thresholds[1:] / step_gain)])
        sum_tables = np.stack([starts, shift_bits], 1).astype(np.int32)
        min_codes = np.vstack([-zero_points, np.full_like(state_scale, -MAX_FINAL_CODE)])
        max_codes = np.vstack([gemm.MAX_CODE - zero_points, np.full_like(state_scale, MAX_FINAL_CODE)])
        rows = (
            thresholds / state_scale,
            floors / state_scale,
            factors * half * 2**16,
            state_scale / scales * 2**15,
        )
        tables = (
            np.rint(np.stack([*rows, min_codes, max_codes], 1)).clip(-(2**15), 2**15 - 1).astype(np.int16)
        )

        filters = self.decoder * scales[-1, :, None] * output_white
        decoder, decoder_gain = quantise_filters(filters, F2.gain * MAX_FINAL_CODE, (2**15 - 1) // 9)
        shortcut, shortcut_gain = quantise_zero_sum_filters(
            self._build_linear_filters() * (output_white / input_white), max_weight
        )
        gains = np.zeros((2, gemm.pad_output_count(len(decoder_gain))), np.float32)
        gains[:, : len(decoder_gain)] = decoder_gain, shortcut_gain
        return Weights(encoder, steps, tables, sum_tables, decoder, shortcut, gains)

    @property
    def scale(self) -> int:
        return math.isqrt(self.decoder.shape[3] // self.encoder.shape[2])

    def _build_linear_filters(self) -> np.ndarray:
        fixed = (
            build_chroma_filters(self.scale)
            if self.encoder.shape[2] == 3
            else np.zeros((3, 3, 1, self.scale**2))
        )
        return fixed if self.shortcut is None else fixed + self.shortcut

    def _build_config(self, pixel_dtype: str, quantised: bool) -> KernelConfig:
        size, _, colour_count, channel_count = self.encoder.shape
        shape = colour_count, channel_count, self.scale, size, len(self.decoder)
        flags = len(self.steps) > 0, self.soft, self.detail_only, self.guarded
        return KernelConfig(pixel_dtype, quantised, *shape, *flags)


def _compute_state_scale(thresholds: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    """Return each channel's quantisation scale for the int16 state, which all layers share."""
    extent = ranges.max((0, 1)).astype(float) + thresholds.max(0).clip(0)
    return np.maximum(extent, 1e-6) * _HEADROOM / 2**15


def compute_code_scales(thresholds: np.ndarray, ranges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each layer's quantisation scales (layer, channel), and the zero points of all layers but the last."""
    floor, ranges = -compute_shrink_limits(thresholds)[:, 1].astype(float), ranges.astype(float)
    ranges[:-1, 0] = np.minimum(ranges[:-1, 0], floor[:-1])
    ranges = np.maximum(ranges, 1e-6)
    scales = ranges.sum(1) / gemm.MAX_CODE
    # Many codes equal their floor. If it is an integer multiple of the scale, they have no rounding error.
    np.divide(floor, floor // scales, out=scales, where=floor >= 3 * scales)
    scales[-1] = ranges[-1].max(0) * _HEADROOM / MAX_FINAL_CODE
    scales = np.maximum(scales, _compute_state_scale(thresholds, ranges))
    return scales, np.rint(ranges[:-1, 0] / scales[:-1])


def compute_shrink_limits(thresholds: np.ndarray, soft: bool = False) -> np.ndarray:
    """Return the shift and floor of the kernels' shrinkage, as (..., 2, channel)."""
    return np.stack([np.maximum(thresholds, 0), -thresholds if soft else np.minimum(thresholds, 0)], -2)


@functools.cache
def build_quadratic_filters(scale: int) -> np.ndarray:
    """Return the filters for quadratic interpolation minus nearest(y), as (3, 3, RGB, phase)."""
    offsets = (np.arange(scale) + 0.5) / scale - 0.5
    taps = np.stack([offsets * (offsets - 1) / 2, 1 - offsets**2, offsets * (offsets + 1) / 2])
    filters_2d = np.einsum("iy,jx->ijyx", taps, taps)
    filters_2d[1, 1] -= 1
    return np.einsum("ijyx,cd->ijcyxd", filters_2d, np.eye(3)).reshape(3, 3, 3, -1)


@functools.cache
def build_chroma_filters(scale: int) -> np.ndarray:
    """Return `build_quadratic_filters` restricted to chroma.

    Chroma has much less energy than luma. Carried by the codes, it would use up channels and get their quantisation
    error.
    """
    filters_2d = build_quadratic_filters(scale)[:, :, 0, ::3]
    return np.einsum("ijp,cd->ijcpd", filters_2d, np.eye(3) - LUMA_WEIGHTS[:, None]).reshape(3, 3, 3, -1)
