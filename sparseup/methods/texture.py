"""Network interpolation between a coder's weights before and after perceptual training (Wang et al., 2019)."""

from dataclasses import dataclass

import numpy as np

from sparseup.methods.model import Arrays
from sparseup.restoration.plan import TextureDefaults


@dataclass(frozen=True)
class Texture:
    """What perceptual training changed in a model that has either an expert mixture or one weight set."""

    deltas: Arrays
    """For each array of a weight set: its value after perceptual training minus its value before."""
    ranges: np.ndarray
    """(anchor or set, step, 2, channel): the code ranges at `--texture 100`."""
    defaults: TextureDefaults

    def add_to_weights(self, weights: Arrays, amount: int) -> dict[str, np.ndarray]:
        """Return the weight set `weights` plus `amount` percent of the deltas."""
        factor = np.float32(amount / 100)
        return {
            name: array + factor * self.deltas[name] if name in self.deltas else array
            for name, array in weights.items()
        }

    def interpolate_ranges(self, start_ranges: np.ndarray, amount: int) -> np.ndarray:
        """Return the code ranges at `amount`, given those at 0."""
        return start_ranges + np.float32(amount / 100) * (self.ranges - start_ranges)
