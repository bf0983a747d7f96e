"""Slow, obvious reference implementations of the kernels, in float64."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sparseup.kernels.coder.config import (
    FLOAT_PIXEL_RANGE,
    FLOAT_PIXEL_SCALE,
    FLOOR,
    GAIN,
    MAX_CODE,
    MIN_CODE,
    PRECISION,
    THRESHOLD,
)


def convolve(source, filters):
    """Return the valid convolution of (..., height, width, inputs) with (rows, columns, inputs, outputs)."""
    windows = sliding_window_view(np.asarray(source, float), filters.shape[:2], axis=(-3, -2))
    return np.einsum("...cij,ijco->...o", windows, filters.astype(float), optimize=True)


def pad_border(batch, radius=1):
    return np.pad(batch, [(0, 0)] * (batch.ndim - 3) + [(radius, radius), (radius, radius), (0, 0)])


def trim_border(pixels, margin):
    return pixels[margin : len(pixels) - margin, margin : pixels.shape[1] - margin]


def shrink(values, thresholds, soft=False):
    if soft:
        return np.sign(values) * np.maximum(np.abs(values) - thresholds, 0)
    return np.maximum(values - thresholds, 0) - np.maximum(-thresholds, 0)


def shuffle_pixels(phases, scale):
    height, width, _ = phases.shape
    return (
        phases.reshape(height, width, scale, scale, -1)
        .swapaxes(1, 2)
        .reshape(height * scale, width * scale, -1)
    )


def upscale_nearest(pixels, scale):
    return pixels.repeat(scale, 0).repeat(scale, 1)


def compute_activity_mask(tile, flat_threshold):
    """Return whether each 3x3 neighbourhood has a second difference over `flat_threshold`, without a border of two
    pixels.
    """
    differences = np.maximum(
        *(
            np.abs(np.diff(tile.astype(float), 2, axis)).take(range(1, tile.shape[1 - axis] - 1), 1 - axis)
            for axis in (0, 1)
        )
    )
    return sliding_window_view(differences > flat_threshold, (3, 3), axis=(0, 1)).any((2, 3, 4))[..., None]


def crop_like(array, other):
    return trim_border(array, (len(array) - len(other)) // 2)


def upscale(network, tile, scale, zero_border=False, clamp=True):
    """Evaluate the formula of `Network`. Each layer consumes a border of the tile, or with `zero_border` pads the
    codes.
    """
    pad = pad_border if zero_border else lambda codes: codes
    active, tile = (
        (compute_activity_mask(tile, (network.flat_threshold + 0.5) / 255), trim_border(tile, 1))
        if network.guarded
        else (np.ones_like(tile[..., :1]), tile)
    )
    drive = convolve(tile, network.encoder)
    codes = shrink(drive, network.thresholds[0], network.soft) * crop_like(active, drive)
    for step, thresholds in zip(network.steps, network.thresholds[1:], strict=True):
        drive = trim_border(drive, not zero_border)
        updated = crop_like(codes, drive) + convolve(pad(codes), step) + drive
        codes = shrink(updated, thresholds, network.soft) * crop_like(active, drive)
    detail = convolve(pad(codes), network.decoder)
    neighbourhood = crop_like(tile, pad_border(detail))
    if network.shortcut is not None:
        detail += convolve(neighbourhood, network.shortcut)
    result = shuffle_pixels(detail, scale) + (
        0 if network.detail_only else upscale_nearest(trim_border(neighbourhood, 1), scale)
    )
    if tile.shape[2] == 3:
        result += interpolate_chroma(neighbourhood, scale)
    return (
        clamp_result(result, neighbourhood, 1 / 255, network.clamp_plateaus)
        if network.guarded and clamp
        else result
    )


def clamp_result(result, neighbourhood, level, clamp_plateaus):
    """Clamp to an extreme of the 3x3 neighbourhood where four or more pixels have that value, or it has only two
    values.

    A checkerboard neighbourhood gives its centre.
    """
    result, scale = (
        clamp_chroma(result, neighbourhood, level) if neighbourhood.shape[2] == 3 else result,
        len(result) // (len(neighbourhood) - 2),
    )
    if not clamp_plateaus:
        return result
    windows = upscale_nearest(
        sliding_window_view(neighbourhood, (3, 3), axis=(0, 1)).reshape(
            *trim_border(neighbourhood, 1).shape, 9
        ),
        scale,
    )
    ordered = np.sort(windows)
    low, high = ordered[..., 0], ordered[..., 8]
    two_valued = ((windows == low[..., None]) | (windows == high[..., None])).all(-1)
    result = result.clip(
        np.where(two_valued | (ordered[..., 3] == low), low, -np.inf),
        np.where(two_valued | (ordered[..., 5] == high), high, np.inf),
    )
    return np.where((windows[..., 2:] == windows[..., :-2]).all(-1), windows[..., 4], result)


def clamp_chroma(result, neighbourhood, level):
    """Clamp R - G and G - B to their widened range over each 3x3 neighbourhood, and preserve luma."""
    scale, dtype = len(result) // (len(neighbourhood) - 2), result.dtype.type
    windows = sliding_window_view(-np.diff(neighbourhood.astype(dtype)), (3, 3), axis=(0, 1))
    low, high = windows.min((3, 4)), windows.max((3, 4))
    margin = (high - low + np.minimum(np.maximum(high, -low), dtype(14 * level)) - dtype(6 * level)).clip(0)
    differences = -np.diff(result)
    excess = differences - differences.clip(
        upscale_nearest(low - margin, scale), upscale_nearest(high + margin, scale)
    )
    red, blue = np.array([[0.299 - 1, 0.299, 0.299], [-0.114, -0.114, 1 - 0.114]], dtype)
    return result + excess[..., :1] * red + excess[..., 1:] * blue


def interpolate_chroma(tile, scale):
    """Return the quadratic interpolation of chroma minus its nearest-neighbour upscale."""
    chroma = smooth = tile - tile @ [[0.299], [0.587], [0.114]]
    parabola = np.vander((np.arange(scale) + 0.5) / scale - 0.5, 3) @ np.linalg.inv(np.vander([-1, 0, 1]))
    for _ in range(2):
        phases = np.moveaxis(sliding_window_view(smooth, 3, axis=0) @ parabola.T, -1, 1)
        smooth = phases.reshape(-1, *smooth.shape[1:]).swapaxes(0, 1)
    return smooth - upscale_nearest(trim_border(chroma, 1), scale)


def upscale_quantised(network, ranges, tile):
    """Reproduce the integer path bit for bit, from the formulas in `coder.config`, with direct convolutions."""
    weights, is_float = network.quantise(ranges, tile.dtype.name), tile.dtype == np.float32
    sum_gain = 576 if network.thresholds.shape[1] in (16, 32) else 64

    def saturate(values):
        return values.clip(-(2**15), 2**15 - 1)

    def multiply_q15(values, factors):
        return (values * factors + 2**14) >> 15

    def compute_update(source, filters, layer, gain):
        start, shift_bits = weights.sum_tables[layer]
        sums = np.int64(convolve(source, filters))
        return multiply_q15(saturate((sums + start) * gain >> shift_bits), weights.tables[layer, GAIN])

    def compute_codes(state, layer):
        table = weights.tables[layer]
        return multiply_q15(state, table[PRECISION]).clip(table[MIN_CODE], table[MAX_CODE])

    active = tile[..., :1] > -np.inf
    if network.guarded:
        active = compute_activity_mask(tile, (network.flat_threshold + 0.5) / (255 if is_float else 1))
        tile = trim_border(tile, 1)
    pixels = np.rint(tile * FLOAT_PIXEL_SCALE).clip(*FLOAT_PIXEL_RANGE) if is_float else tile
    drive, table = compute_update(pixels, weights.encoder, 0, 1), weights.tables[0]
    state = np.maximum(saturate(drive - table[THRESHOLD]), table[FLOOR]) * crop_like(active, drive)
    for layer, step in enumerate(weights.steps, 1):
        update, drive = (
            compute_update(compute_codes(state, layer - 1), step, layer, sum_gain),
            trim_border(drive, 1),
        )
        state = saturate(saturate(update + drive) + trim_border(state, 1))
        state = np.maximum(state, weights.tables[layer, FLOOR]) * crop_like(active, drive)
    decoder_gain, shortcut_gain = weights.output_gains[:, : weights.decoder.shape[3]]
    detail = np.float32(convolve(compute_codes(state, -1), weights.decoder)) * decoder_gain
    neighbourhood = crop_like(tile, pad_border(detail))
    detail += np.float32(convolve(crop_like(pixels, neighbourhood), weights.shortcut)) * shortcut_gain
    result = shuffle_pixels(detail, network.scale) + upscale_nearest(
        trim_border(neighbourhood, 1), network.scale
    )
    if network.guarded:
        result = clamp_result(result, neighbourhood, 1 / 255 if is_float else 1, network.clamp_plateaus)
    return np.float32(result) if is_float else np.rint(result).clip(0, 255).astype(np.uint8)


def resample(pixels, rows, columns):
    def build_matrix(taps, size):
        dense = np.zeros((len(taps.first), size))
        for i, (first, weights) in enumerate(zip(*taps, strict=True)):
            for j, weight in enumerate(weights):
                dense[i, min(max(first + j, 0), size - 1)] += weight
        return dense

    return np.einsum(
        "yi,ijc,xj->yxc",
        build_matrix(rows, len(pixels)),
        pixels,
        build_matrix(columns, pixels.shape[1]),
        optimize=True,
    )


def to_dense(codes, atoms):
    """Return sparse codes as a (signal, atom) matrix."""
    matrix = np.zeros((len(codes.counts), atoms))
    for row, index, value, count in zip(matrix, *codes, strict=True):
        row[index[:count]] = value[:count]
    return matrix


def compute_lasso_objective(signals, codes, atoms, penalty):
    return ((signals - codes @ atoms) ** 2).sum(1) + penalty * np.abs(codes).sum(1)
