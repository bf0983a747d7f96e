from dataclasses import fields, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparseup.restoration.diagnosis import FIELD_SPECS, LEARNED_FIELD_COUNT, Diagnosis
from tests.restoration.fake_estimator import DEGRADED


@given(st.lists(st.floats(-1, 3), min_size=LEARNED_FIELD_COUNT, max_size=LEARNED_FIELD_COUNT))
def test_vector_round_trip(vector):
    diagnosis = Diagnosis.from_vector(np.array(vector))
    assert Diagnosis.from_vector(diagnosis.to_vector() + 1e-9) == diagnosis


def test_conditioning_vector_is_what_the_bundles_were_trained_with():
    diagnosis = Diagnosis(0.5, 5, 0.4, 0.25, 17.5, 0.3, 0.7, 0.6, 20)
    np.testing.assert_allclose(diagnosis.to_vector(), [0.5, 0.5, 0.4, 0.25, 0.5, 0.2, 0.7, 0.6])


@pytest.mark.parametrize("name", [field.name for field in fields(Diagnosis)])
def test_each_field_has_a_dead_zone_a_step_and_a_limit(name):
    def quantise(value):
        return getattr(Diagnosis.from_array(replace(Diagnosis(noise=5), **{name: value}).to_array()), name)

    spec = FIELD_SPECS[name]
    assert quantise(0.99 * spec.dead_zone) == 0 and quantise(10 * spec.limit) == spec.limit
    assert quantise(spec.limit - 1.3 / spec.steps_per_one) == pytest.approx(
        spec.limit - 1 / spec.steps_per_one
    )


@pytest.mark.parametrize(
    ("diagnosis", "text"),
    [
        (Diagnosis(drawn=0.3), "photograph, clean"),
        (Diagnosis(drawn=0.4, noise=3, grain=0.2), "painting, noisy (noise 3)"),
        (Diagnosis(drawn=0.7, aliasing=1), "painting, aliased (1)"),
        (Diagnosis(drawn=0.8), "drawing, clean"),
        (
            replace(DEGRADED, sharpening=0, aliasing=0),
            "photograph, soft (blur 0.6), grainy (noise 5), compressed (like JPEG 80)",
        ),
    ],
)
def test_text(diagnosis, text):
    assert str(diagnosis) == text
