"""The restoration policy: from an estimate and the options to the parameters of the pipeline and the model.

Every threshold that is applied to a diagnosis is defined here.
"""

import functools
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from sparseup.restoration.diagnosis import CLEAN, NOISE_STRENGTH, PAINTING_THRESHOLD, Diagnosis
from sparseup.restoration.options import DEFAULT_OPTIONS, RestorationOptions

PlaneRole = Literal["colour", "alpha"]

MAX_FINE_COMPRESSION = 10
"""Above this `compression`, a flat region may be only a codec's block."""
MAX_FLAT_THRESHOLD, MAX_ILLUSTRATION_FLAT_THRESHOLD = 16, 4
"""In levels. The faint edges of an illustration are as sharp as its strong ones, so fewer are skipped."""
MIN_CHROMA_DENOISE_NOISE = 2
"""From this `noise` up, the chroma pre-filter runs."""
MIN_ART_SCORE = 0.8
"""`--content art` raises `drawn` to this."""
MIN_STRUCTURE_RATIO = 1.7
"""Below this `structure.measure_structure_ratio`, the "noise" is the image's content, such as sand or felt."""
MIN_BLUR_STRUCTURE_RATIO = 1.3
"""The same for blur without noise: an image with no edges gives no evidence of blur."""

ALPHA_DIAGNOSIS = Diagnosis(aliasing=0.5, drawn=1)
"""Alpha is nearly always synthetic, and is the covered fraction of each pixel."""
TINY_IMAGE_DIAGNOSIS = Diagnosis(aliasing=0.5)
"""For images too small for the estimator: no sharper than after a box filter."""


class Conditioning(NamedTuple):
    """What selects a model's weights."""

    vector: tuple[float, ...]
    """`Diagnosis.to_vector`, for a mixture of experts."""
    strength: float
    """`Diagnosis.strength`, for models with weights for a few denoising strengths."""
    texture: int = 0
    """For perceptual models: the percentage of the weight change from perceptual training that is applied."""

    @classmethod
    @functools.lru_cache(256)
    def from_diagnosis(cls, diagnosis: Diagnosis) -> "Conditioning":
        return cls(tuple(diagnosis.to_vector().tolist()), diagnosis.strength)

    def to_vector(self) -> np.ndarray:
        return np.array(self.vector)


class TextureDefaults(NamedTuple):
    """A perceptual model's `--texture` for `drawn` 0 and 1. Other scores are interpolated."""

    photo: int
    drawing: int


@dataclass(frozen=True)
class RestorationPlan:
    """The parameters of the first model pass over one plane. Thresholds are in 255ths of the value range."""

    conditioning: Conditioning
    later_conditioning: Conditioning
    """For any further passes, whose input is already restored."""
    flat_threshold: int = 0
    """The largest second difference that is left to linear interpolation."""
    clamp_plateaus: bool = True
    """Whether the result may not overshoot beside an exactly flat region."""
    chroma_threshold: float = 0.0
    """The pre-filter removes smaller chroma differences from RGB planes. 0 disables it."""
    grain_fraction: float = 0.0
    """The fraction of the removed noise that is added back to the result."""
    grain_blur: float = 0.0
    """The sigma of the blur that the model undoes, which must be applied again to isolate the removed noise."""
    is_scientific: bool = False
    """Whether the values are measurements, which need their full precision."""

    def to_later_pass(self) -> "RestorationPlan":
        return RestorationPlan(
            self.later_conditioning, self.later_conditioning, is_scientific=self.is_scientific
        )


def plan_restoration(
    diagnosis: Diagnosis,
    options: RestorationOptions = DEFAULT_OPTIONS,
    role: PlaneRole = "colour",
    estimate: Diagnosis | None = None,
    is_scientific: bool = False,
) -> RestorationPlan:
    """Return the plan that applies `diagnosis`, the result of `apply_options` on `estimate`, to one plane."""
    if role == "alpha":
        diagnosis, estimate = ALPHA_DIAGNOSIS, None
    removed_fraction = 1 - (options.keep_grain or 0) / 100
    if (
        estimate
        and estimate.noise
        and not is_scientific
        and diagnosis.blur
        and diagnosis.strength < estimate.strength
    ):
        # Deblurring would amplify the noise that the user keeps. Remove all of it, and add that part back.
        removed_fraction *= diagnosis.strength / estimate.strength
        diagnosis = replace(
            estimate, blur=diagnosis.blur, sharpening=diagnosis.sharpening, drawn=diagnosis.drawn
        )
    has_blocks = diagnosis.compression > MAX_FINE_COMPRESSION
    # Beside the image's own detail, the error of skipping is invisible. But noise and blocks show in flat regions.
    is_illustration = diagnosis.drawn > PAINTING_THRESHOLD
    max_flat_threshold = MAX_ILLUSTRATION_FLAT_THRESHOLD if is_illustration else MAX_FLAT_THRESHOLD
    flat_threshold = (
        0 if diagnosis.noise or has_blocks else min(int(diagnosis.detail / 2), max_flat_threshold)
    )
    # Also without `colour_noise`, since a camera or a codec leaves only the low frequencies of chroma noise.
    chroma_threshold = diagnosis.noise * (1 + diagnosis.colour_noise / 2)
    grain_fraction = 1 - removed_fraction if diagnosis.strength else 0.0
    return RestorationPlan(
        Conditioning.from_diagnosis(diagnosis),
        Conditioning.from_diagnosis(Diagnosis(drawn=diagnosis.drawn)),
        flat_threshold,
        clamp_plateaus=not has_blocks,
        chroma_threshold=chroma_threshold if diagnosis.noise >= MIN_CHROMA_DENOISE_NOISE else 0.0,
        grain_fraction=grain_fraction,
        grain_blur=diagnosis.blur if grain_fraction else 0.0,
        is_scientific=is_scientific,
    )


def add_texture(
    plan: RestorationPlan, diagnosis: Diagnosis, options: RestorationOptions, defaults: TextureDefaults
) -> RestorationPlan:
    """Return `plan` for a perceptual model. Only its first pass adds texture, and it skips only exactly flat regions.

    The boundary of a skipped region would be visible where the texture stops.
    """
    default = round(defaults.photo + diagnosis.drawn * (defaults.drawing - defaults.photo))
    texture = default if options.texture is None else options.texture
    return replace(plan, conditioning=plan.conditioning._replace(texture=texture), flat_threshold=0)


def apply_options(estimate: Diagnosis, options: RestorationOptions, is_scientific: bool = False) -> Diagnosis:
    """Return what to restore. Scientific data is restored only as far as a number in `options` requests."""
    diagnosis = estimate
    if options.content in ("photo", "art"):
        score = max(diagnosis.drawn, MIN_ART_SCORE) if options.content == "art" else 0.0
        diagnosis = replace(diagnosis, drawn=score)
    if options.denoise != "auto":
        diagnosis = scale_to_strength(diagnosis, options.denoise)
    if is_scientific or not options.restore:
        denoising_only = replace(diagnosis, blur=0.0, sharpening=0.0)
        diagnosis = diagnosis.without_degradations() if options.denoise == "auto" else denoising_only
    if is_scientific:  # Faint detail may be the signal, so none is skipped.
        diagnosis = replace(diagnosis, detail=0.0)
    if options.deblur != "auto":
        diagnosis = replace(diagnosis, blur=float(options.deblur))
    return diagnosis


def apply_structure_rule(estimate: Diagnosis, structure_ratio: float) -> Diagnosis:
    """Drop the degradations of an image that shows no structure beside its noise or its texture."""
    min_ratio = MIN_STRUCTURE_RATIO if estimate.noise else MIN_BLUR_STRUCTURE_RATIO
    return estimate if structure_ratio >= min_ratio else estimate.without_degradations()


def scale_to_strength(diagnosis: Diagnosis, strength: float) -> Diagnosis:
    """Scale noise and compression by one factor to `strength`. Without noise, all of it is compression."""
    if not (diagnosis.noise and strength):
        return replace(diagnosis, noise=0.0, grain=0.0, colour_noise=0.0, compression=float(strength))
    factor = strength / (diagnosis.compression + NOISE_STRENGTH * diagnosis.noise)
    return replace(diagnosis, noise=diagnosis.noise * factor, compression=diagnosis.compression * factor)


CLEAN_PLAN = plan_restoration(CLEAN)
