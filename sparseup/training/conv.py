"""Training of the one-step convolutional coder: alternating minimisation, then end-to-end fine-tuning."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from sparseup.errors import OptionError
from sparseup.kernels import direct
from sparseup.kernels.gemm import pack_filters
from sparseup.methods import luma
from sparseup.methods.conv import DECODER_SIZES, ENCODER_SIZES, ConvModel, Weights
from sparseup.methods.upsamplers import UPSAMPLER_BLOCKS, UPSAMPLERS, make_upsampler
from sparseup.training import losses
from sparseup.training.fista import Decoder, apply_soft_threshold, pad_outputs, solve_fista
from sparseup.training.optimiser import Soap, compute_rate_factor, remove_filter_means
from sparseup.training.samples import Sampler
from sparseup.training.trainer import Trainer, TrainingContext

_PATCH_SIZE = 36
_FISTA_STEPS = 5
_VALIDATION_PATCHES, _VALIDATION_INTERVAL = 48, 50


class Batch(NamedTuple):
    low_res: np.ndarray
    """Low-resolution luma, with the border that the encoder needs."""
    target: np.ndarray
    """The residual of cubic interpolation, pixel-unshuffled into phases."""


def compute_gradients(weights: Weights, batch: Batch, penalty: float | None) -> tuple[float, Weights]:
    """Return the loss and its gradient, with guess = soft_threshold(encoder * low_res).

    With a `penalty`, the loss is the paper's 1/2 |target - D z|^2 + |z - guess|^2, at the codes z from FISTA. With
    None, it is end to end: the sum over patches of the log of the mean squared error of D guess.
    """
    folding = weights.make_folding()
    decoder = Decoder(folding.fold_filters(weights.upsampler, weights.decoder))
    guess = apply_soft_threshold(
        direct.convolve(batch.low_res, pack_filters(weights.encoder)), weights.thresholds
    )
    codes = guess if penalty is None else solve_fista(decoder, batch.target, guess, penalty, 1, _FISTA_STEPS)
    error = decoder(codes) - batch.target
    if penalty is None:
        count = error[0, ..., 0].size * (len(weights.upsampler) // UPSAMPLER_BLOCKS) ** 2
        loss, error = losses.compute_log_mse_loss(error, count)
        grad_guess = decoder.apply_adjoint(error)
    else:
        grad_guess = 2 * (guess - codes)
        loss = float(np.vdot(error, error) / 2 + np.vdot(grad_guess, grad_guess) / 4)
    signs = np.sign(guess)
    grad_guess *= signs
    grad_thresholds = -np.einsum("nyxc->c", grad_guess)
    grad_guess *= signs
    folded = folding.compute_gradients(
        weights.upsampler, weights.decoder, decoder.compute_filter_gradient(codes, error)
    )
    return loss, Weights(direct.compute_filter_gradient(batch.low_res, grad_guess), grad_thresholds, *folded)


class _ScaleState:
    """The weights, best validated weights and optimisers of one scale."""

    def __init__(self, weights: Weights, learns_upsampler: bool, rate: float) -> None:
        self.weights, channels = weights, len(weights.decoder)
        self.best, self.best_loss = Weights(*(array.copy() for array in weights)), np.full((), np.inf)
        self.tuning_steps = np.zeros((), np.int64)
        self.optimisers = {
            "encoder": Soap(weights.encoder.reshape(-1, channels), True, rate),
            "thresholds": Soap(weights.thresholds, False, rate / 10),
            "decoder": Soap(
                weights.decoder.reshape(channels, -1), True, rate / float(np.linalg.norm(weights.upsampler))
            ),
            **({"upsampler": Soap(weights.upsampler, False, rate)} if learns_upsampler else {}),
        }

    def update(self, gradient: Weights, rate_factor: float) -> None:
        remove_filter_means(gradient.encoder)
        for name, optimiser in self.optimisers.items():
            optimiser.update(getattr(gradient, name).reshape(optimiser.values.shape), rate_factor)
        remove_filter_means(self.weights.encoder)
        self.weights.thresholds.clip(0, out=self.weights.thresholds)

    def normalise_atoms(self) -> None:
        """Rescale the atoms to unit norm. Otherwise larger atoms and smaller codes would evade the L1 penalty."""
        _, _, upsampler, decoder = self.weights
        atoms = self.weights.make_folding().fold_filters(upsampler, decoder)
        decoder /= np.sqrt(np.einsum("yxcp,yxcp->c", atoms, atoms))[:, None, None]

    def validate(self, batch: Batch) -> None:
        loss, _ = compute_gradients(self.weights, batch, None)
        if loss < self.best_loss:
            self.best_loss[...] = loss
            _copy_weights(self.weights, self.best)


class ConvTrainer(Trainer):
    budget: ClassVar = {"minutes": 2}

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        options, start = context.options, context.start
        assert start is None or isinstance(start, ConvModel)
        if start and any((options.channels, options.upsampler, options.encoder_size, options.decoder_size)):
            raise OptionError("--from keeps the model's channels, upsampler and filter sizes.")
        self._upsampler = start.upsampler if start else options.get_choice("upsampler", UPSAMPLERS)
        # A fine-tuned model has atoms of arbitrary norm, which alternating minimisation would renormalise.
        self._alternating_fraction = 1 - (
            options.fine_tune if options.fine_tune is not None else 1 if start else 0.5
        )
        if options.penalty is not None and not self._alternating_fraction:
            raise OptionError("--lambda is for the alternating stage, so it needs --fine-tune below 1.")
        self._scales, self._validation = {}, {}
        for scale in context.scales:
            start_weights = start.weights.get(scale) if start else None
            weights = (
                Weights(*(array.copy() for array in start_weights))
                if start_weights
                else self._initialise_weights(scale)
            )
            self._scales[scale] = _ScaleState(weights, self._upsampler == "learned", options.rate or 0.01)
            if not start_weights:
                self._scales[scale].normalise_atoms()
            self._validation[scale] = self._sample_batch(
                context.held_out, context.make_rng(scale, 0, 0), scale, _VALIDATION_PATCHES
            )

    def get_state(self) -> list[np.ndarray]:
        return [
            array
            for state in self._scales.values()
            for part in (
                [state.best_loss, state.tuning_steps],
                state.best,
                *(o.get_state() for o in state.optimisers.values()),
            )
            for array in part
        ]

    def step(self, index: int, progress: float) -> None:
        context, split = self.context, self._alternating_fraction

        def train_scale(scale: int) -> None:
            coder = self._scales[scale]
            batch = self._sample_batch(
                context.sampler, context.make_rng(scale, index), scale, context.options.batch or 6
            )
            if progress < split:
                _, gradient = compute_gradients(coder.weights, batch, context.options.penalty or 0.01)
                coder.update(gradient, compute_rate_factor(index, progress / split))
                coder.normalise_atoms()
                if index % _VALIDATION_INTERVAL == 0:
                    coder.validate(self._validation[scale])
                return
            if not coder.tuning_steps:
                coder.validate(self._validation[scale])
                _copy_weights(coder.best, coder.weights)
                for optimiser in coder.optimisers.values():
                    optimiser.reset_state()
            _, gradient = compute_gradients(coder.weights, batch, None)
            coder.update(
                gradient, compute_rate_factor(int(coder.tuning_steps), (progress - split) / (1 - split))
            )
            coder.tuning_steps += 1

        # The largest scale takes longest, so it starts first.
        list(context.pool.map(train_scale, reversed(context.scales)))

    def build_model(self, recipe: Mapping[str, Any], final: bool) -> ConvModel:
        weights = {}
        for scale, coder in self._scales.items():
            chosen = coder.weights
            if final and not coder.tuning_steps:
                coder.validate(self._validation[scale])
                chosen = coder.best
            weights[scale] = Weights(*(array.copy() for array in chosen))
        return ConvModel(weights, self._upsampler, recipe)

    def _initialise_weights(self, scale: int) -> Weights:
        options, random = self.context.options, self.context.make_rng(scale)
        channels, size = options.channels or 8, options.get_choice("encoder_size", ENCODER_SIZES, 5)
        side = options.get_choice("decoder_size", DECODER_SIZES) * scale
        encoder = random.normal(0, 0.1 / size, (size, size, 1, channels)).astype(np.float32)
        remove_filter_means(encoder)
        decoder = random.standard_normal((channels, side, side), np.float32)
        return Weights(
            encoder, np.full(channels, 0.002, np.float32), make_upsampler(self._upsampler, scale), decoder
        )

    def _sample_batch(self, sampler: Sampler, random: np.random.Generator, scale: int, count: int) -> Batch:
        radius = len(self._scales[scale].weights.encoder) // 2
        border = max(radius, luma.CUBIC_RADIUS)
        low_res_patches, residuals = (
            [],
            np.empty((count, _PATCH_SIZE * scale, _PATCH_SIZE * scale, 1), np.float32),
        )
        for out in residuals:
            pair = sampler.sample_patch(random, scale, _PATCH_SIZE, border, 1)
            luma.interpolate_cubic(-pair.low_res, scale, border, out, pair.high_res)
            low_res_patches.append(
                pair.low_res[border - radius :, border - radius :][
                    : _PATCH_SIZE + 2 * radius, : _PATCH_SIZE + 2 * radius
                ]
            )
        phases = (
            residuals.reshape(count, _PATCH_SIZE, scale, _PATCH_SIZE, scale)
            .swapaxes(2, 3)
            .reshape(count, _PATCH_SIZE, _PATCH_SIZE, -1)
        )
        return Batch(np.stack(low_res_patches), pad_outputs(phases))


def _copy_weights(source: Weights, target: Weights) -> None:
    for new, array in zip(source, target, strict=True):
        array[...] = new
