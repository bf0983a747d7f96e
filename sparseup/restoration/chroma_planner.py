"""The policy for the chroma planes of video."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from sparseup.image.types import Page
from sparseup.restoration.analysis import estimate_degradations
from sparseup.restoration.diagnosis import Diagnosis
from sparseup.restoration.frame_planner import FramePlan, ModelTraits
from sparseup.restoration.options import RestorationOptions
from sparseup.restoration.plan import CLEAN_PLAN, apply_options, plan_restoration
from sparseup.restoration.scene_cuts import Thumbnail
from sparseup.restoration.tracking import DiagnosisTracker


class ChromaPlanner:
    """Plans the denoising of a video's chroma planes, which have noise and a resolution of their own."""

    def __init__(self, model: ModelTraits, options: RestorationOptions) -> None:
        self._estimator, self._options = model.estimator, options
        self._tracker: DiagnosisTracker | None = None

    def plan_frame(self, luma: np.ndarray, page: Page, get_rgb: Callable[[], np.ndarray]) -> FramePlan | None:
        """Return the plan for the RGB image of `page` that `get_rgb` builds, or None if it has no noise to remove.

        Otherwise the model gains too little over interpolation to be worth its time.
        """
        options, thumbnail = self._options, Thumbnail(luma, page.layout.peak)

        def estimate() -> Diagnosis:
            return estimate_degradations(self._estimator, get_rgb(), page, options.denoise == "auto")

        if options.diagnosis:
            diagnosis = options.diagnosis
        elif self._tracker:
            diagnosis = self._tracker.track_frame(thumbnail, estimate)
        else:
            self._tracker = DiagnosisTracker(thumbnail, diagnosis := estimate())
        diagnosis = replace(apply_options(diagnosis, options), blur=0.0, sharpening=0.0)
        return (
            FramePlan(diagnosis, plan_restoration(diagnosis, options), CLEAN_PLAN)
            if diagnosis.noise
            else None
        )
