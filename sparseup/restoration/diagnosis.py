"""The degradations of an image as plain data, with one table that describes each field."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:  # The options use this module, and `--help` must not import NumPy.
    import numpy as np

NOISE_STRENGTH = 4
"""One level of noise equals this much on the scale of `--denoise`."""
PAINTING_THRESHOLD, DRAWING_THRESHOLD = 0.35, 0.75
"""`drawn` above these values is a painting, and a flat drawing or text."""
_GRAINY_THRESHOLD = 0.3
"""Noise with a larger `grain` is described as grainy."""


class FieldSpec(NamedTuple):
    """How a field of `Diagnosis` is normalised, quantised and trained."""

    normalisation_scale: float
    """The value that is 1 in the conditioning vector."""
    steps_per_one: float
    """The reciprocal of the quantisation step. Similar images get equal values, and so the same cached weights."""
    dead_zone: float
    """Smaller estimates count as zero: good images are naturally a little soft and rough."""
    limit: float
    """The largest value that the models were trained for."""
    loss_weight: float
    """The weight in the estimator's training loss. 0 for a field that is measured and not learned."""
    is_rooted: bool = False
    """Whether the conditioning vector has the square root of the normalised value."""
    false_alarm_cost: float = 1
    """A factor on the loss where the true value is zero. Restoring what is not degraded does more harm than a miss."""

    def normalise_value(self, value: float) -> float:
        normalised = min(value, self.limit) / self.normalisation_scale
        return math.sqrt(normalised) if self.is_rooted else normalised

    def denormalise_value(self, normalised: float) -> float:
        normalised = max(normalised, 0)
        return (normalised * normalised if self.is_rooted else normalised) * self.normalisation_scale

    def quantise_value(self, value: float) -> float:
        """Apply the limit, the dead zone and the quantisation step."""
        value = min(value, self.limit)
        return 0.0 if value < self.dead_zone else round(value * self.steps_per_one) / self.steps_per_one


def _declare_field(*spec: Any) -> float:
    return field(default=0.0, metadata={"spec": FieldSpec(*spec)})


@dataclass(frozen=True)
class Diagnosis:
    """Estimated degradations. All zero is a clean photograph after an antialiased downscale.

    Lengths are in input pixels, and levels are 255ths of the value range.
    """

    # Arguments: normalisation_scale, steps_per_one, dead_zone, limit, loss_weight, is_rooted, false_alarm_cost.
    # The order of the learned fields is the networks' input order.
    blur: float = _declare_field(1, 20, 0.2, 1.3, 2, False, 1.2)
    """The sigma of the equivalent Gaussian blur."""
    noise: float = _declare_field(20, 2, 1, 40, 2, True, 2.2)
    """The standard deviation of the noise in each channel, in levels."""
    grain: float = _declare_field(1, 5, 0.2, 1.4, 0.5)
    """The sigma of the Gaussian that correlates the noise."""
    colour_noise: float = _declare_field(1, 4, 0.25, 1, 0.4)
    """The fraction of the noise that is independent between channels."""
    compression: float = _declare_field(70, 0.5, 3, 96, 1.5, True, 1.6)
    """100 minus the JPEG quality with equivalent artifacts, whether or not the file's header declares it."""
    sharpening: float = _declare_field(1.5, 10, 0.2, 2, 1)
    """The amount of an unsharp mask."""
    aliasing: float = _declare_field(1, 10, 0.2, 1, 1)
    """0 for an antialiased downscale, and 1 for point sampling."""
    drawn: float = _declare_field(1, 10, 0.2, 1, 1)
    """The illustration score: 0 for a photograph, about 0.6 for a painting, and 1 for flat colours or text."""
    detail: float = _declare_field(32, 0.25, 0, 32, 0)
    """The root mean square of the second differences, in levels."""

    @property
    def strength(self) -> float:
        """Noise and compression together, on the scale of `--denoise`."""
        return min(100.0, self.compression + NOISE_STRENGTH * self.noise)

    def without_degradations(self) -> "Diagnosis":
        """Return only the fields that describe the content and its sampling."""
        return Diagnosis(aliasing=self.aliasing, drawn=self.drawn, detail=self.detail)

    def to_array(self) -> "np.ndarray":
        """Return all fields, in their own units."""
        import numpy as np

        return np.array([getattr(self, name) for name in FIELD_SPECS], float)

    def to_vector(self) -> "np.ndarray":
        """Return the conditioning vector: each learned field, normalised to about 0..1."""
        import numpy as np

        return np.array([spec.normalise_value(getattr(self, name)) for name, spec in LEARNED_SPECS.items()])

    @classmethod
    def from_vector(cls, vector: "np.ndarray") -> "Diagnosis":
        """Invert `to_vector`, and quantise."""
        values = dict(zip(LEARNED_SPECS, vector.tolist(), strict=True))
        return cls.from_array(
            spec.denormalise_value(values.get(name, 0)) for name, spec in FIELD_SPECS.items()
        )

    @classmethod
    def from_array(cls, values: Iterable[float]) -> "Diagnosis":
        """Invert `to_array`, and quantise."""
        diagnosis = cls(
            *(spec.quantise_value(value) for spec, value in zip(FIELD_SPECS.values(), values, strict=True))
        )
        return diagnosis if diagnosis.noise else replace(diagnosis, grain=0.0, colour_noise=0.0)

    def __str__(self) -> str:
        categories = ("photograph", "painting", "drawing")
        category = categories[int(self.drawn > PAINTING_THRESHOLD) + int(self.drawn > DRAWING_THRESHOLD)]
        degradations = (
            (self.blur, f"soft (blur {self.blur:.2g})"),
            (
                self.noise,
                f"{'grainy' if self.grain > _GRAINY_THRESHOLD else 'noisy'} (noise {self.noise:.3g})",
            ),
            (self.compression, f"compressed (like JPEG {math.ceil(100 - self.compression)})"),
            (self.sharpening, f"sharpened (by {self.sharpening:.2g})"),
            (self.aliasing, f"aliased ({self.aliasing:.2g})"),
        )
        return f"{category}, {', '.join(words for amount, words in degradations if amount) or 'clean'}"


FIELD_SPECS: dict[str, FieldSpec] = {each.name: each.metadata["spec"] for each in fields(Diagnosis)}
LEARNED_SPECS = {name: spec for name, spec in FIELD_SPECS.items() if spec.loss_weight}
LEARNED_FIELD_COUNT = len(LEARNED_SPECS)
MAX_DETAIL = int(FIELD_SPECS["detail"].limit)
CLEAN = Diagnosis()
