"""Post-training quantisation: the range of each 8-bit code, and error-compensated rounding of the step filters."""

from collections.abc import Iterable

import numpy as np

from sparseup.kernels.coder.config import compute_min_weight_scale
from sparseup.methods.model import Arrays
from sparseup.methods.network import compute_code_scales

_PERCENTILE = 99
_MARGIN = 1.3
"""Headroom on the ranges: drawings have harder edges than the photographs used for calibration."""
_IMAGES_PER_ANCHOR, _MAX_IMAGE_COUNT = 45, 720
_DAMPING = 0.01
_SCALE_CANDIDATES = np.linspace(0.95, 1.12, 64)
"""Candidate quantisation scales for each output, as multiples of its current scale."""


def compute_code_extremes(codes: np.ndarray) -> np.ndarray:
    """Return (step, 2, channel): the negated minimum and the maximum of `codes` (step, height, width, channel)."""
    return np.stack([-codes.min(1).min(1), codes.max(1).max(1)], 1)


def _compute_ranges(extremes: np.ndarray) -> np.ndarray:
    """Return a high percentile of `extremes` over patches, so that one outlier does not coarsen the quantisation."""
    return (_MARGIN * np.percentile(extremes, _PERCENTILE, axis=0)).clip(0).astype(np.float32)


def get_image_count(step_count: int, final: bool) -> int:
    """Return the number of images to calibrate an expert mixture on, in proportion to the length of its training."""
    return min(_MAX_IMAGE_COUNT, 24 + 2 * step_count) if final else 12


def cluster_ranges(expert_weights: np.ndarray, extremes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cluster the expert weights by k-means. Return the centres (anchors), and the code ranges of each cluster.

    `expert_weights` is (image, expert), and `extremes` is (image, patch, step, 2, channel).
    """
    anchors = np.unique(expert_weights[: max(1, len(expert_weights) // _IMAGES_PER_ANCHOR)], axis=0)
    for _ in range(20):
        nearest = np.square(expert_weights - anchors[:, None]).sum(2).argmin(0)
        anchors = np.array([expert_weights[nearest == index].mean(0) for index in np.unique(nearest)])
    return anchors.astype(np.float32), compute_anchor_ranges(anchors, expert_weights, extremes)


def compute_anchor_ranges(
    anchors: np.ndarray, expert_weights: np.ndarray, extremes: np.ndarray
) -> np.ndarray:
    """Return the code ranges of each anchor, from the images that it is nearest to and those nearest to it."""
    distances, ranges = np.square(expert_weights - anchors[:, None]).sum(2), []
    for index, row in enumerate(distances):
        members = distances.argmin(0) == index
        members[np.argsort(row)[:_IMAGES_PER_ANCHOR]] = True
        ranges.append(_compute_ranges(np.concatenate(extremes[members])))
    return np.array(ranges)


def calibrate_weights(weights: Arrays, patches: Iterable[np.ndarray], rounded: bool) -> Arrays:
    """Return a copy of `weights` with `ranges`, from the codes (step, height, width, channel) of `patches`.

    If `rounded`, the step filters are also rounded by `round_filters`.
    """
    weights = {name: array.copy() for name, array in weights.items()}
    depth, *_, channels = weights["steps"].shape
    extremes, moments = [], np.zeros((depth, 9 * channels, 9 * channels), np.float32)
    for codes in patches:
        extremes.append(compute_code_extremes(codes))
        if rounded:
            blocks = codes[:-1].reshape(depth, codes.shape[1] // 3, 3, -1, 3 * channels).swapaxes(2, 3)
            windows = blocks.reshape(depth, -1, 9 * channels)
            moments += windows.mT @ windows
    weights["ranges"] = _compute_ranges(np.array(extremes))
    if rounded and np.isfinite(moments).all():
        quantisation_scales = compute_code_scales(weights["thresholds"], weights["ranges"])[0][:-1]
        for filters, moment, step_scales in zip(weights["steps"], moments, quantisation_scales, strict=True):
            window_scales = np.tile(step_scales, 9)
            filters[...] = (
                round_filters(filters * step_scales[:, None], moment / np.outer(window_scales, window_scales))
                / step_scales[:, None]
            )
    return weights


def round_filters(filters: np.ndarray, moment: np.ndarray) -> np.ndarray:
    """Return an approximation of `filters` that int8 represents exactly, for input windows with E[x x'] = `moment`.

    This is GPTQ (Frantar et al., 2023): weights are rounded one at a time, and the remaining ones compensate for
    the error. Inference derives its quantisation scale from the weights, so a candidate is valid only if it
    reproduces the scale that it was rounded with. An output with no valid candidate is left unchanged.
    """
    size, outputs = len(moment), filters.shape[-1]
    quantisation_scales = _SCALE_CANDIDATES[:, None] * np.maximum(compute_min_weight_scale(filters), 1e-30)
    exact = (filters.reshape(size, 1, outputs) / quantisation_scales).reshape(size, -1)
    order = np.argsort(-moment.diagonal())
    damped = moment[np.ix_(order, order)] + (_DAMPING * moment.diagonal().mean() + 1e-9) * np.eye(size)
    factor = np.linalg.cholesky(np.linalg.inv(damped))
    integers, errors = np.empty_like(exact), np.empty_like(exact)
    for i, row in enumerate(order):
        compensated = exact[row] - factor[i, :i] @ errors[:i]
        integers[row] = np.rint(compensated)
        errors[i] = (compensated - integers[row]) / factor[i, i]
    is_stable = np.isclose(compute_min_weight_scale(integers.reshape(*filters.shape[:-1], -1)), 1).reshape(
        quantisation_scales.shape
    )
    loss = np.where(
        is_stable,
        np.square(errors).sum(0).reshape(quantisation_scales.shape) * quantisation_scales**2,
        np.inf,
    )
    results = (integers * quantisation_scales.ravel()).reshape(
        *filters.shape[:-1], *quantisation_scales.shape
    )
    return np.where(is_stable.any(0), results[..., loss.argmin(0), np.arange(outputs)], filters)
