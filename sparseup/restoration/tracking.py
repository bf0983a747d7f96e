"""A diagnosis that follows the content of a video through fades, dissolves and cuts, without flicker."""

from collections import deque
from collections.abc import Callable

import numpy as np

from sparseup.restoration.diagnosis import FIELD_SPECS, Diagnosis
from sparseup.restoration.scene_cuts import Thumbnail

_FIELD_SCALES = np.array([spec.normalisation_scale for spec in FIELD_SPECS.values()])
TOLERANCES = np.array([spec.dead_zone + 2 / spec.steps_per_one for spec in FIELD_SPECS.values()])
"""For each field, how far estimates of unchanged degradations fluctuate with the content."""
SHORT_HISTORY, LONG_HISTORY = 3, 12
"""A field changes when this many consecutive estimates are on one side of it: outside its tolerance, or at all."""
ESTIMATE_INTERVAL = 6
"""In frames, while the estimates are within the tolerances. Otherwise every frame is estimated."""
FADE_CONTRAST_RATIO = 1.2
"""A frame with this much more contrast than any earlier one of its scene discards their estimates."""
BASE_SLEW_RATE, SLEW_RATE_PER_LEVEL = 0.03, 0.04
"""The largest change of a field per frame, normalised, and what each level of change in a transition adds."""


class DiagnosisTracker:
    """Filters per-frame estimates by hysteresis and a slew rate limit. It restarts at each scene cut.

    A transition, such as a fade or a dissolve, lasts while the estimates keep moving. It has no tolerance, and a
    higher slew rate, because the change of the content masks the change of its restoration.
    """

    def __init__(self, first: Thumbnail, estimate: Diagnosis) -> None:
        self._restart(first, estimate)

    def _restart(self, frame: Thumbnail, estimate: Diagnosis) -> None:
        self.diagnosis = estimate
        self._values = self._target = estimate.to_array()
        self._history = deque([self._values], LONG_HISTORY)
        self._previous = self._last_estimated = self._highest_contrast = frame
        self._frames_until_estimate, self._transition_frames_left = 1, 0

    def track_frame(self, frame: Thumbnail, estimate: Callable[[], Diagnosis]) -> Diagnosis:
        """Return the diagnosis of the next frame. `estimate` runs the estimator on it, and is called if needed."""
        is_static = frame.is_static_since(self._last_estimated)
        if not is_static and (self._previous.is_blank or frame.is_cut_from(self._previous)):
            self._restart(frame, estimate())
            return self.diagnosis
        self._frames_until_estimate -= 1
        if not is_static and frame.contrast > FADE_CONTRAST_RATIO * self._highest_contrast.contrast:
            self._history.clear()
            self._highest_contrast, self._transition_frames_left = frame, SHORT_HISTORY
        if is_static:
            self._add_estimate(self._history[-1])
        elif self._transition_frames_left or self._frames_until_estimate <= 0:
            self._last_estimated = frame
            self._add_estimate(estimate().to_array())
        if (self._values != self._target).any():
            frame_change = frame.measure_change(self._previous) if self._transition_frames_left else 0
            max_step = (BASE_SLEW_RATE + SLEW_RATE_PER_LEVEL * frame_change) * _FIELD_SCALES
            self._values = self._target.clip(self._values - max_step, self._values + max_step)
            self.diagnosis = Diagnosis(*self._values.round(3).tolist())
        self._previous, self._transition_frames_left = frame, max(0, self._transition_frames_left - 1)
        return self.diagnosis

    def _add_estimate(self, values: np.ndarray) -> None:
        """Append the fields `values` to the history, and move the target to where the history supports it."""
        self._history.append(values)
        history = np.array(self._history)
        is_outside, median = self._compare_target(
            history[-SHORT_HISTORY:], 0 if self._transition_frames_left else TOLERANCES
        )
        if is_outside.any():
            self._target, self._transition_frames_left = median, SHORT_HISTORY + 1
        elif len(history) == LONG_HISTORY:
            is_outside, median = self._compare_target(history, 0)
            self._target = np.where(is_outside, median, self._target)
        self._frames_until_estimate = (
            1 if (np.abs(values - self._target) > TOLERANCES).any() else ESTIMATE_INTERVAL
        )

    def _compare_target(
        self, estimates: np.ndarray, tolerances: np.ndarray | float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return which fields of the target are outside the range of `estimates`, and the estimates' lower median."""
        ranked = np.sort(estimates, axis=0)
        is_outside = (self._target < ranked[0] - tolerances) | (self._target > ranked[-1] + tolerances)
        return is_outside, ranked[(len(ranked) - 1) // 2]
