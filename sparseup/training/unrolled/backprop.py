"""The forward and backward pass of the unrolled coder, on one patch at a time so that it stays in cache."""

import functools
import math

import numpy as np

from sparseup.kernels import activity_mask, direct, winograd
from sparseup.kernels.gemm import pack_filters, pad_output_count
from sparseup.kernels.memory import allocate_aligned
from sparseup.kernels.training_clamp import PatchClamp
from sparseup.methods.model import Arrays
from sparseup.methods.network import build_chroma_filters, compute_shrink_limits
from sparseup.restoration.plan import CLEAN_PLAN, RestorationPlan
from sparseup.training.losses import Loss
from sparseup.training.samples import Pair

BORDER = activity_mask.RADIUS
"""Border of a low-resolution patch, in pixels."""


def allocate_zeros(*shape: int) -> np.ndarray:
    array = allocate_aligned(shape)
    array[...] = 0
    return array


def _strip_border(array: np.ndarray) -> np.ndarray:
    return array[..., 1:-1, 1:-1, :]


class PackedFilters:
    """Weights packed for the kernels: `forward` for the forward pass, and flipped and transposed in `backward`."""

    def __init__(self, weights: Arrays, plan: RestorationPlan = CLEAN_PLAN) -> None:
        self.limits, self.plan = compute_shrink_limits(weights["thresholds"]), plan
        self.forward, self.backward, self.linear = {}, {}, {}
        for name in weights.keys() - {"thresholds"}:
            *leading_shape, inputs, outputs = weights[name].shape
            filters = np.zeros(
                (*leading_shape, pad_output_count(inputs), pad_output_count(outputs)), np.float32
            )
            filters[..., :inputs, :outputs] = weights[name]
            if name.startswith("shortcut"):
                fixed = _make_fixed_filters(math.isqrt(outputs // 3))
                self.linear[name] = pack_filters(fixed + weights[name])
                continue
            if name == "steps":
                filters[:, 1, 1] += np.eye(inputs, dtype=np.float32)
            self.forward[name] = winograd.transform_filters(filters)
            if name == "steps" or name.startswith("decoder"):
                self.backward[name] = winograd.transform_filters(filters[..., ::-1, ::-1, :, :].mT)


class CoderPass:
    """Forward and backward pass, with buffers for patches of `size` x `size` pixels. Codes are zero-padded.

    If `guarded`, it applies the activity mask and the output clamps of inference.
    """

    def __init__(self, weights: Arrays, size: int, guarded: bool) -> None:
        depth, *_, channels = weights["steps"].shape
        self._weights, self._size, self._guarded = weights, size, guarded
        self._clamp = PatchClamp(size)
        self._activity_mask = np.ones((1, size, size), np.float32)
        phases = {
            name: pad_output_count(array.shape[-1])
            for name, array in weights.items()
            if name.startswith("decoder")
        }
        self._kernels = winograd.Winograd(size, max(channels, *phases.values()))
        self._pixels = allocate_zeros(1, size + 2, size + 2, pad_output_count(3))
        self._drive, self._drive_gradient = allocate_zeros(2, 1, size, size, channels)
        self._codes = allocate_zeros(depth + 1, 1, size + 2, size + 2, channels)
        self._gradients = allocate_zeros(2, 1, size + 2, size + 2, channels)
        self._detail = {name: allocate_zeros(1, size + 2, size + 2, count) for name, count in phases.items()}
        self._inner_codes, self._inner_gradients = (
            list(_strip_border(self._codes)),
            list(_strip_border(self._gradients)),
        )

    def encode(self, filters: PackedFilters, low_res: np.ndarray) -> np.ndarray:
        """Return the codes (step, height, width, channel) of the patch `low_res`, which includes its BORDER."""
        self._pixels[0, ..., :3] = _strip_border(low_res)
        if self._guarded:
            self._activity_mask[0] = _compute_activity_mask(low_res, filters.plan.flat_threshold)
        self._kernels.convolve(self._pixels, filters.forward["encoder"], self._drive)
        np.maximum(self._drive - filters.limits[0, 0], filters.limits[0, 1], out=self._inner_codes[0])
        if not self._activity_mask.all():
            self._inner_codes[0] *= self._activity_mask[..., None]
        for k, step in enumerate(filters.forward["steps"]):
            self._kernels.step(
                self._codes[k],
                step,
                self._drive,
                filters.limits[k + 1],
                self._activity_mask,
                self._inner_codes[k + 1],
            )
        return _strip_border(self._codes)[:, 0]

    def upscale(self, filters: PackedFilters, low_res: np.ndarray, scale: int) -> np.ndarray:
        """Return the result (height, width, 3) for the patch `low_res`, which includes its BORDER."""
        phases = self._decode(filters, low_res, scale)[1].reshape(3, scale, scale, self._size, self._size)
        return phases.transpose(3, 1, 4, 2, 0).reshape(self._size * scale, -1, 3)

    def _decode(
        self, filters: PackedFilters, low_res: np.ndarray, scale: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Run the forward pass. Return the result as (3, phase, height, width), before and after the clamps."""
        self.encode(filters, low_res)
        detail, low_res = _strip_border(self._detail[f"decoder_x{scale}"]), _strip_border(low_res)
        self._kernels.convolve(self._codes[-1], filters.forward[f"decoder_x{scale}"], detail)
        outputs = np.s_[0, ..., : 3 * scale**2]
        result = (
            direct.convolve(low_res[None], filters.linear[f"shortcut_x{scale}"])[outputs] + detail[outputs]
        )
        phases = np.ascontiguousarray(result.reshape(self._size, self._size, -1, 3).transpose(3, 2, 0, 1))
        if not self._guarded:
            return phases, phases
        self._clamp.set_input(low_res, filters.plan.clamp_plateaus)
        return phases, self._clamp.apply(phases)

    def accumulate_gradients(
        self, filters: PackedFilters, pair: Pair, compute_loss: Loss, totals: Arrays
    ) -> float:
        """Return the loss of `pair`, and add its gradient to `totals`."""
        size, kernels = self._size, self._kernels
        scale = len(pair.high_res) // size
        decoder, output_count = f"decoder_x{scale}", 3 * scale**2
        phases, result = self._decode(filters, pair.low_res, scale)
        target = pair.high_res.reshape(size, scale, size, scale, 3).transpose(4, 1, 3, 0, 2)
        loss, gradient = compute_loss(result, np.ascontiguousarray(target).reshape(result.shape))
        if self._guarded:
            self._clamp.backpropagate(phases, gradient)
        detail, low_res = _strip_border(self._detail[decoder]), _strip_border(pair.low_res)[None]
        detail[0, ..., :output_count] = gradient.transpose(2, 3, 1, 0).reshape(size, size, -1)

        totals[f"shortcut_x{scale}"][...] += direct.compute_filter_gradient(low_res, detail)[
            ..., :output_count
        ]
        self._drive_gradient[...] = 0
        layers = [
            *zip(filters.backward["steps"], totals["steps"], strict=True),
            (filters.backward[decoder], totals[decoder]),
        ]
        source, inner = self._detail[decoder], detail
        for k, (backward, total) in reversed(list(enumerate(layers))):
            kernels.add_gradient(self._codes[k], inner, total)
            inner, sums = self._inner_gradients[k % 2], totals["thresholds"][k]
            kernels.step_backward(
                source,
                backward,
                self._inner_codes[k],
                filters.limits[k],
                self._activity_mask,
                inner,
                self._drive_gradient,
                sums,
            )
            source = self._gradients[k % 2]
        kernels.add_gradient(self._pixels, self._drive_gradient, totals["encoder"])
        return loss

    def compute_gradients(
        self, filters: PackedFilters, pairs: list[Pair], compute_loss: Loss
    ) -> tuple[float, dict[str, np.ndarray]]:
        """Return the summed loss of `pairs`, and its gradient with respect to each array that they use."""
        unused = self._detail.keys() - {f"decoder_x{len(pair.high_res) // self._size}" for pair in pairs}
        totals = {
            name: allocate_zeros(*array.shape)
            for name, array in filters.forward.items()
            if name not in unused
        }
        sums = allocate_zeros(*filters.limits.shape)
        shortcuts = [name.replace("decoder", "shortcut") for name in self._detail.keys() - unused]
        gradients = {name: allocate_zeros(*self._weights[name].shape) for name in shortcuts}
        loss = sum(
            self.accumulate_gradients(
                filters, pair, compute_loss, {**totals, **gradients, "thresholds": sums}
            )
            for pair in pairs
        )
        for name, total in totals.items():
            inputs, outputs = self._weights[name].shape[-2:]
            gradients[name] = winograd.untransform_gradient(total)[..., :inputs, :outputs]
        # A positive threshold lowers the codes that pass it; a negative one is the value of those that do not.
        gradients["thresholds"] = np.where(filters.limits[:, 0] > 0, 0, sums[:, 0]) - sums[:, 1]
        return loss, gradients


def _compute_activity_mask(low_res: np.ndarray, flat_threshold: int) -> np.ndarray:
    """Return the activity mask of a patch without its BORDER, as the inference kernel computes it."""
    rows = low_res.reshape(len(low_res), -1)
    twice = 2 * rows[1:-1, 3:-3]
    vertical, horizontal = twice - rows[:-2, 3:-3] - rows[2:, 3:-3], twice - rows[1:-1, :-6] - rows[1:-1, 6:]
    is_active = np.maximum(np.abs(vertical), np.abs(horizontal)) > (flat_threshold + 0.5) / 255
    is_active = is_active[:, 0::3] | is_active[:, 1::3] | is_active[:, 2::3]
    is_active = is_active[:-2] | is_active[1:-1] | is_active[2:]
    return is_active[:, :-2] | is_active[:, 1:-1] | is_active[:, 2:]


@functools.cache
def _make_fixed_filters(scale: int) -> np.ndarray:
    """Return the filters from pixels to phases that are not learned: nearest neighbour plus chroma interpolation."""
    filters = build_chroma_filters(scale).astype(np.float32)
    filters[1, 1] += np.tile(np.eye(3), scale**2)
    return filters
