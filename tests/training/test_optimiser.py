import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sparseup.training.optimiser import Soap


@given(st.integers(0, 999))
def test_updates_are_bounded_for_low_rank_gradients(seed):
    """Greyscale images give such gradients."""
    random, values = np.random.default_rng(seed), np.zeros((27, 16), np.float32)
    optimiser = Soap(values, True, 0.001)
    for _ in range(12):
        before = values.copy()
        optimiser.update(np.float32(random.normal(size=(27, 2)) @ random.normal(size=(2, 16))), 1)
        assert np.sqrt(np.square(values - before).mean()) < 0.002
