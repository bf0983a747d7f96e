import numpy as np
import pytest

from sparseup.methods.expert_mixture import CONDITION_SIZE, HIDDEN_SIZE, compute_expert_weights
from sparseup.restoration import estimator
from sparseup.restoration.estimator import Estimator
from sparseup.training.losses import FALSE_ALARM_COSTS, LOSS_WEIGHTS
from sparseup.training.unrolled.blend import compute_clip_factors, compute_perceptron_gradients
from sparseup.training.unrolled.estimator import Network, initialise_weights
from tests import reference
from tests.samples import load_photograph
from tests.training.test_gradients import assert_gradient

GROUND_TRUTH = np.array([0.5, 0, 0.2, 0, 0.7, 0, 0.1, 1])


def make_weights_and_patches():
    random = np.random.default_rng(2)  # With which no feature lies within rounding of zero.
    weights = {k: v + np.float32(0.05 * (v.ndim == 1)) for k, v in initialise_weights(random).items()}
    return weights, np.stack([load_photograph(index, 20) for index in range(2)])


def estimate_reference(weights, patches, header_compression):
    """Reference implementation of the estimator, in float64."""
    activations = patches / estimator.PIXEL_SCALE
    for index, layer in enumerate(estimator.LAYERS):
        activations = reference.convolve(activations, weights[f"filters{index}"])[
            :, :: layer.stride, :: layer.stride
        ]
        activations += weights[f"biases{index}"]
        activations = (
            activations / np.sqrt(1 + np.abs(activations)) if layer.compress else np.maximum(activations, 0)
        )
    activations = activations.reshape(-1, activations.shape[3])
    attentions = [
        None,
        *((activations[:, head] + estimator.ATTENTION_OFFSET) ** 3 for head in range(estimator.HEAD_COUNT)),
    ]
    values = np.concatenate(
        [
            *(np.average(activations, 0, each) for each in attentions),
            estimator.compute_handcrafted_features(patches, header_compression),
        ]
    )
    for index in range(3):
        values = np.append(np.maximum(values, 0), 1) @ weights[f"dense{index}"]
    return values


@pytest.mark.parametrize("colour_channel_count", [1, 3])
def test_the_integer_estimator_follows_the_formula(colour_channel_count):
    weights, patches = make_weights_and_patches()
    expected = estimate_reference(
        weights, patches[..., :colour_channel_count].repeat(3 // colour_channel_count, 3), 20
    )
    assert np.abs(expected).max() > 0.05
    np.testing.assert_allclose(
        Estimator(weights).predict_vector(patches[..., :colour_channel_count], 20), expected, atol=2e-3
    )


@pytest.mark.parametrize("name", estimator.SHAPES)
def test_the_estimators_gradients_match_finite_differences(name):
    weights, patches = make_weights_and_patches()

    def compute_loss(values):
        activations = estimate_reference(weights | {name: values}, patches, 20)
        return (LOSS_WEIGHTS * FALSE_ALARM_COSTS ** (GROUND_TRUTH == 0)) @ np.hypot(
            np.where(GROUND_TRUTH > 0, activations, np.maximum(activations, 0)) - GROUND_TRUTH, 0.2
        )

    totals = {key: np.zeros_like(array) for key, array in weights.items()}
    assert Network(weights).accumulate_gradients(
        patches, estimator.compute_handcrafted_features(patches, 20), GROUND_TRUTH, 0.2, totals
    ) == pytest.approx(compute_loss(weights[name]), abs=1e-4)
    assert_gradient(compute_loss, weights[name], totals[name])


def test_the_perceptrons_gradients_match_finite_differences():
    shapes = (
        (CONDITION_SIZE + 1, HIDDEN_SIZE),
        (CONDITION_SIZE + HIDDEN_SIZE + 1, 4),
        (5, CONDITION_SIZE),
        (5, 4),
    )
    hidden, mixer, inputs, grad_expert_weights = map(np.random.default_rng(0).standard_normal, shapes)

    def compute_loss(hidden, mixer):
        return np.vdot([compute_expert_weights(hidden, mixer, row) for row in inputs], grad_expert_weights)

    grad_hidden, grad_mixer = compute_perceptron_gradients(hidden, mixer, inputs, grad_expert_weights)
    assert_gradient(lambda values: compute_loss(values, mixer), hidden, grad_hidden)
    assert_gradient(lambda values: compute_loss(hidden, values), mixer, grad_mixer)


def test_only_gradients_far_above_the_median_are_clipped():
    norms = np.float32([0, 1, 2, 3, 40])
    assert norms * compute_clip_factors(norms) == pytest.approx([0, 1, 2, 3, 3.2])
    assert compute_clip_factors(np.zeros(3, np.float32)).tolist() == [1, 1, 1]
