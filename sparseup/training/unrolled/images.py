"""Training images as a coder receives them in inference: diagnosed, planned and pre-filtered."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sparseup.image.value_range import ValueRange
from sparseup.pipeline.stages import NO_WRAP, ArrayStage, ChromaDenoiseStage
from sparseup.restoration.diagnosis import CLEAN, Diagnosis
from sparseup.restoration.estimator import Estimator
from sparseup.restoration.plan import RestorationPlan, plan_restoration
from sparseup.training.samples import Sampler, TrainingImage

_IMAGE_SIDE = 168


class PlannedImage(NamedTuple):
    image: TrainingImage
    scale: int
    diagnosis: Diagnosis
    """For the choice of the loss only. The coder receives `plan`."""
    plan: RestorationPlan


def sample_planned_image(
    sampler: Sampler, estimator: Estimator | None, random: np.random.Generator, scale: int
) -> PlannedImage:
    """Sample and degrade an image, plan its restoration from the estimator's output, and apply the pre-filter.

    A coder that was trained on the true degradations would not be robust to the estimator's errors.
    """
    image = sampler.sample_image(random, scale, _IMAGE_SIDE)
    diagnosis = (
        image.adjust_diagnosis(estimator(image.sample_cells(), image.header_compression))
        if estimator
        else CLEAN
    )
    plan = plan_restoration(diagnosis)
    if plan.chroma_threshold and image.low_res.shape[2] == 3:
        stage = ChromaDenoiseStage(
            ArrayStage(image.low_res, NO_WRAP, ValueRange(0, 1)), plan.chroma_threshold
        )
        image = replace(image, low_res=stage.read_window(range(stage.height), range(stage.width)))
    return PlannedImage(image, scale, diagnosis, plan)
