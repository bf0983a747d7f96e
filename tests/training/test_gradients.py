from dataclasses import replace

import numpy as np
import pytest

from sparseup.methods.conv import Weights
from sparseup.methods.upsamplers import make_upsampler
from sparseup.restoration.diagnosis import CLEAN, Diagnosis
from sparseup.restoration.plan import plan_restoration
from sparseup.training import conv, fista, losses
from sparseup.training.losses import ERROR_FLOOR
from sparseup.training.optimiser import Soap, compute_rate_factor
from sparseup.training.samples import Pair
from sparseup.training.unrolled import backprop
from tests import reference
from tests.samples import make_random_network

YCBCR = np.array([[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]])


def assert_gradient(compute_loss, values, gradient):
    """Compare `gradient` with central differences in random directions. Zeros in `values` are not parameters."""
    for direction in np.random.default_rng(0).standard_normal((3, *values.shape)) * (values != 0):
        slope = (compute_loss(values + 1e-7 * direction) - compute_loss(values - 1e-7 * direction)) / 2e-7
        assert np.vdot(gradient, direction) == pytest.approx(
            slope, abs=2e-3 * float(np.linalg.norm(gradient))
        )


@pytest.mark.parametrize("name", ["encoder", "steps", "thresholds", "decoder", "shortcut"])
@pytest.mark.parametrize(
    ("diagnosis", "power", "floor"), [(CLEAN, 2, 1), (Diagnosis(blur=0.5, compression=40), 1.2, 0.5)]
)
def test_unrolled_gradients_match_finite_differences(name, diagnosis, power, floor):
    # With these seeds no code lies within rounding of its threshold, where the loss has no gradient.
    plan, random = plan_restoration(diagnosis), np.random.default_rng(2)
    network = make_random_network(depth=2, guarded=True, clamp_plateaus=plan.clamp_plateaus)
    pairs = [
        Pair(random.random((20, 20, 3), np.float32), random.random((32, 32, 3), np.float32)) for _ in range(2)
    ]
    pairs[0].low_res[:7, 3:] = 0.5
    pairs[1].low_res[9:] = pairs[1].low_res[9:, :, :1]  # Grey, where the chroma clamp applies.
    weights = {key: getattr(network, key) for key in ("encoder", "steps", "thresholds")} | {
        "decoder_x2": network.decoder,
        "shortcut_x2": network.shortcut,
    }

    def compute_loss(values):
        changed = replace(network, **{name: values})
        errors = (
            reference.upscale(changed, pair.low_res, 2, zero_border=True) - pair.high_res for pair in pairs
        )
        squares = (
            np.square(error @ YCBCR.T * [1, 0.6, 0.6]).sum(2) + floor * ERROR_FLOOR for error in errors
        )
        return sum(np.log(np.mean(each ** (power / 2))) * 2 / power for each in squares)

    coder_pass, filters = backprop.CoderPass(weights, 16, True), backprop.PackedFilters(weights, plan)
    for pair in pairs:
        expected = reference.upscale(network, pair.low_res, 2, zero_border=True)
        assert np.abs(expected - reference.upscale(network, pair.low_res, 2, True, clamp=False)).max() > 0.01
        np.testing.assert_allclose(coder_pass.upscale(filters, pair.low_res, 2), expected, atol=1e-5)
    actual, gradients = coder_pass.compute_gradients(
        filters, pairs, losses.select_fidelity_loss(diagnosis, 4)
    )
    assert actual == pytest.approx(compute_loss(getattr(network, name)), abs=1e-4)
    assert_gradient(compute_loss, getattr(network, name), gradients.get(name, gradients.get(f"{name}_x2")))


def make_conv_problem():
    random = np.random.default_rng(0)
    encoder, decoder, low_res, target = (
        np.float32(random.normal(0, 0.2, shape))
        for shape in ((5, 5, 1, 8), (8, 6, 6), (2, 11, 11, 1), (2, 7, 7, 4))
    )
    return Weights(encoder, np.full(8, 0.1, np.float32), make_upsampler("learned", 2), decoder), conv.Batch(
        low_res, fista.pad_outputs(target)
    )


def decode_reference(weights, codes):
    footprints = np.eye(weights.upsampler.size)[np.flatnonzero(weights.upsampler)].reshape(-1, 10, 10)
    basis_decoders = np.eye(36).reshape(36, 6, 6)
    # Folding is linear in each of its two parts, so float32 images of the basis arrays give it exactly.
    basis = np.array(
        [weights.make_folding().fold_filters(footprint, basis_decoders) for footprint in footprints]
    )
    filters = np.einsum(
        "u,uyxdp,cd->yxcp",
        weights.upsampler[weights.upsampler != 0],
        basis,
        weights.decoder.reshape(8, 36),
        optimize=True,
    )
    return reference.convolve(reference.pad_border(codes, len(filters) // 2), filters)


@pytest.mark.parametrize("penalty", [None, 0.05])
@pytest.mark.parametrize("name", Weights._fields)
def test_conv_gradients_match_finite_differences(name, penalty):
    weights, batch = make_conv_problem()

    def encode_reference(weights):
        return reference.shrink(
            reference.convolve(batch.low_res, weights.encoder), weights.thresholds, soft=True
        )

    codes = fista.solve_fista(
        fista.Decoder(weights.to_network().decoder),
        batch.target,
        np.float32(encode_reference(weights)),
        penalty or 0,
        1,
        5,
    )

    def compute_loss(values):
        changed = weights._replace(**{name: values})
        squares = np.square(
            decode_reference(changed, codes if penalty else encode_reference(changed)) - batch.target[..., :4]
        )
        if penalty:
            return squares.sum() / 2 + np.square(codes - encode_reference(changed)).sum()
        return np.log(squares.mean((1, 2, 3)) + ERROR_FLOOR).sum()

    actual, gradient = conv.compute_gradients(weights, batch, penalty)
    assert actual == pytest.approx(compute_loss(getattr(weights, name)), rel=1e-4)
    assert_gradient(compute_loss, getattr(weights, name), getattr(gradient, name))


def test_the_decoder_passes_its_adjoint_tests():
    weights, batch = make_conv_problem()
    filters, codes = (
        weights.to_network().decoder,
        np.random.default_rng(1).standard_normal((2, 7, 7, 8), np.float32),
    )
    decoder = fista.Decoder(filters)
    product = np.vdot(decoder(codes), batch.target)
    assert np.vdot(codes, decoder.apply_adjoint(batch.target)) == pytest.approx(product, rel=1e-4)
    assert np.vdot(filters, decoder.compute_filter_gradient(codes, batch.target)) == pytest.approx(
        product, rel=1e-4
    )


def test_fista_converges_to_the_optimum_of_a_general_lasso_solver():
    from sklearn.linear_model import Lasso

    weights, batch = make_conv_problem()
    decoder, target = fista.Decoder(weights.to_network().decoder), batch.target[:1]
    atoms = decode_reference(weights, np.eye(392).reshape(-1, 7, 7, 8)).reshape(392, -1)
    assert 1 <= decoder.estimate_lipschitz() / np.linalg.norm(atoms, 2) ** 2 < 1.5
    signal = target[..., :4].reshape(1, -1)
    theirs = (
        Lasso(0.05 / signal.size, fit_intercept=False, tol=1e-8, max_iter=100_000)
        .fit(atoms.T, signal[0])
        .coef_
    )
    ours = fista.solve_fista(decoder, target, np.zeros((1, 7, 7, 8), np.float32), 0.05, 0, 1500)
    actual, best = (
        reference.compute_lasso_objective(signal, codes.reshape(1, -1), atoms, 0.1)
        for codes in (ours, theirs)
    )
    assert actual == pytest.approx(best, rel=1e-4)


def test_soap_solves_a_badly_scaled_problem_far_sooner_than_adam():
    random = np.random.default_rng(0)
    inputs = np.float32(np.logspace(0, -2, 12)[:, None] * np.linalg.qr(random.standard_normal((12, 12)))[0])
    best, errors = random.standard_normal((12, 4), np.float32), []
    for rotate in (True, False):
        optimiser = Soap(np.zeros_like(best), rotate, 0.05)
        for step in range(300):
            optimiser.update(
                inputs.T @ inputs @ (optimiser.values - best), compute_rate_factor(step, step / 300)
            )
        errors.append(np.linalg.norm(inputs @ (optimiser.values - best)))
    assert errors[0] < errors[1] / 3
