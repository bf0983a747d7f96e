"""The pipeline's kernels as ONNX operators. All tensors are RGB in 0..1 unless a docstring says otherwise."""

import functools
import itertools

import numpy as np

from sparseup.export import resampling
from sparseup.export.graph import Tensor
from sparseup.image.luma import LUMA_WEIGHTS
from sparseup.kernels import chroma_denoise, clamp
from sparseup.kernels.colour import BLUE, GREEN, RED
from sparseup.methods.network import Network, build_chroma_filters

_LEVEL = 1 / 255
_RGB_TO_DIFFERENCES = np.array([[1, 0], [-1, 1], [0, -1]])
"""Maps RGB to R - G and G - B."""
_DIFFERENCES_TO_RGB = np.array([[1 - RED, -RED, -RED], [BLUE, BLUE, BLUE - 1]])
"""The inverse, at zero luma."""


def apply_unrolled_network(pixels: Tensor, network: Network, scale: int) -> Tensor:
    """Evaluate the formula of `Network` for an unrolled (LISTA) coder. Codes are zero outside the image."""
    padded = pixels.pad_edges(1)
    active = _compute_activity_mask(pixels, network.flat_threshold) if network.guarded else None

    def shrink(values: Tensor, thresholds: np.ndarray) -> Tensor:
        thresholds = thresholds[:, None, None]
        codes = (values - np.maximum(thresholds, 0)).maximum(np.minimum(thresholds, 0))
        return codes if active is None else codes * active

    encoded = padded.convolve(network.encoder)
    codes = shrink(encoded, network.thresholds[0])
    for step, thresholds in zip(network.steps, network.thresholds[1:], strict=True):
        codes = shrink(codes + codes.convolve(step, zero_padding=1) + encoded, thresholds)
    linear = build_chroma_filters(scale) + (0 if network.shortcut is None else network.shortcut)
    linear[1, 1] += np.tile(np.eye(3), scale**2)  # Nearest-neighbour upsampling.
    phases = codes.convolve(network.decoder, zero_padding=1) + padded.convolve(linear)
    if network.guarded:
        phases = _clamp_chroma(phases, padded, scale)
        if network.clamp_plateaus:
            phases = _clamp_plateaus(phases, padded, scale)
    return phases.shuffle_pixels(scale)


def apply_luma_network(pixels: Tensor, network: Network, scale: int) -> Tensor:
    """Add the luma residual of a one-step, soft-thresholding coder to the bicubic interpolation of `pixels`."""
    luma = pixels.mix_channels(LUMA_WEIGHTS[:, None]).pad_edges(
        len(network.encoder) // 2 + len(network.decoder) // 2
    )
    encoded, thresholds = luma.convolve(network.encoder), network.thresholds[0, :, None, None]
    residual = (encoded - encoded.clip(-thresholds, thresholds)).convolve(network.decoder)
    return resampling.upscale_padded(pixels.pad_edges(2), scale, "cubic") + residual.shuffle_pixels(scale)


def denoise_chroma(pixels: Tensor, threshold: float) -> Tensor:
    """The bilateral filter of `kernels.chroma_denoise`, with `threshold` in 8-bit levels."""
    limit, radius = threshold * _LEVEL, chroma_denoise.OFFSETS[-1]
    to_luma_chroma = np.stack([LUMA_WEIGHTS / 2, [1, 0, 0] - LUMA_WEIGHTS, [0, 0, 1] - LUMA_WEIGHTS], 1)
    means = pixels.pad_edges(radius + 1).convolve(np.tile(to_luma_chroma / (9 * limit), (3, 3, 1, 1)))
    centre, weights, weighted_differences = means.crop(radius), [], []
    for offsets in itertools.product(chroma_denoise.OFFSETS, repeat=2):
        difference = means.crop(radius, *offsets) - centre
        weights.append(((difference * difference).mix_channels(-np.ones((3, 1))) + 1).maximum(0))
        weighted_differences.append(difference * weights[-1])
    shift = functools.reduce(Tensor.__add__, weighted_differences) / functools.reduce(Tensor.__add__, weights)
    max_shift = _reduce_channel_maximum(abs(centre).slice_channels(1, 3)) * 2
    chroma_to_rgb = np.array([[0, 0, 0], [1, -RED / GREEN, 0], [0, -BLUE / GREEN, 1]])
    return pixels + shift.clip(-max_shift, max_shift).mix_channels(chroma_to_rgb * limit)


def add_grain(source: Tensor, restored: Tensor, scale: int, fraction: float, blur: float) -> Tensor:
    """The formula of `pipeline.grain.GrainStage`."""
    residual = source.pad_edges(3) - resampling.downscale(restored, scale, blur, padding=3)
    return restored + resampling.upscale_padded(residual * fraction, scale, "lanczos")


def _compute_activity_mask(pixels: Tensor, flat_threshold: int) -> Tensor:
    """Return one channel that is 1 where a second difference within the 3x3 exceeds `flat_threshold` levels."""
    vertical = np.outer([1, -2, 1], [0, 1, 0])
    filters = np.einsum("aij,cd->ijcad", [vertical, vertical.T], np.eye(3)).reshape(3, 3, 3, 6)
    curvature = _reduce_channel_maximum(abs(pixels.pad_edges(2).convolve(filters)))
    return (curvature.pool_maximum() > (flat_threshold + 0.5) * _LEVEL).to_float()


def _reduce_channel_maximum(values: Tensor) -> Tensor:
    return values.apply("ReduceMax", axes=[1])


def _compute_local_range(padded: Tensor) -> tuple[Tensor, Tensor]:
    return -(-padded).pool_maximum(), padded.pool_maximum()


def _clamp_chroma(phases: Tensor, padded: Tensor, scale: int) -> Tensor:
    """Clamp R - G and G - B to the bounds of `clamp.compute_chroma_bounds`, at constant luma."""
    low, high = _compute_local_range(padded.mix_channels(_RGB_TO_DIFFERENCES))
    saturation = high.maximum(-low).minimum(clamp.MAX_SATURATION_MARGIN * _LEVEL)
    margin = (high - low + saturation - clamp.GREY_MARGIN * _LEVEL).maximum(0)
    bounds = (bound.tile_channels(scale**2) for bound in (low - margin, high + margin))
    differences = phases.mix_channels(np.kron(np.eye(scale**2), _RGB_TO_DIFFERENCES))
    correction = differences.clip(*bounds) - differences
    return phases + correction.mix_channels(np.kron(np.eye(scale**2), _DIFFERENCES_TO_RGB))


def _clamp_plateaus(phases: Tensor, padded: Tensor, scale: int) -> Tensor:
    """Clamp each channel to the bounds of `clamp.compute_value_bounds`."""
    window = [padded.crop(1, *offsets) for offsets in itertools.product((-1, 0, 1), repeat=2)]
    low, high = _compute_local_range(padded)
    above_count = functools.reduce(Tensor.__add__, [(value > low).to_float() for value in window])
    below_count = functools.reduce(Tensor.__add__, [(value < high).to_float() for value in window])
    is_two_valued = above_count + below_count < 10
    parity_differences = [abs(a - b) for a, b in zip(window, window[2:], strict=False)]
    is_not_chequered = functools.reduce(Tensor.maximum, parity_differences) > 0
    bounds = [
        (is_two_valued | (other_count < 10 - clamp.PLATEAU_COUNT))
        .select(is_not_chequered.select(extreme, window[4]), unbounded)
        .tile_channels(scale**2)
        for extreme, other_count, unbounded in ((low, above_count, 0.0), (high, below_count, 1.0))
    ]
    return phases.clip(*bounds)
