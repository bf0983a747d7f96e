"""The temporal filter of the diagnosis, with given estimates."""

from itertools import pairwise

import numpy as np
import pytest

from sparseup import Diagnosis
from sparseup.restoration.scene_cuts import Thumbnail
from sparseup.restoration.tracking import ESTIMATE_INTERVAL, LONG_HISTORY, SHORT_HISTORY, DiagnosisTracker
from tests.restoration.inputs import add_noise, load_original

SOFT, NOISY = Diagnosis(blur=0.8), Diagnosis(noise=10)


def make_pan(frame_count, step=1):
    return [load_original()[:96, index * step :][:, :128] for index in range(frame_count)]


def track_frames(frames, estimates):
    """Return the diagnosis of each frame, and the indices of the frames that were estimated."""
    tracker, estimated = DiagnosisTracker(Thumbnail(frames[0], 255), estimates[0]), [0]

    def track_frame(index):
        return tracker.track_frame(
            Thumbnail(frames[index], 255), lambda: estimated.append(index) or estimates[index]
        )

    return [estimates[0], *map(track_frame, range(1, len(frames)))], estimated


def test_cuts_are_detected_but_not_pans_fades_or_noise():
    other, random = load_original("astronaut")[:96, :128], np.random.default_rng(0)
    frames = [*make_pan(12, 4), other, add_noise(other, random, 25), other // 2, other // 4, *make_pan(2)]
    pairs = pairwise(Thumbnail(frame, 255) for frame in frames)
    assert [index for index, (old, new) in enumerate(pairs, 1) if new.is_cut_from(old)] == [12, 16]


@pytest.mark.parametrize(
    "first", [load_original("astronaut")[:96, :128], np.full((96, 128, 3), 90)], ids=["cut", "blank"]
)
def test_diagnosis_restarts_after_a_cut_or_a_blank_frame(first):
    assert track_frames([first, *make_pan(2)], [NOISY, SOFT, SOFT])[0] == [NOISY, SOFT, SOFT]


def test_steady_content_is_estimated_at_intervals_and_static_content_once():
    assert track_frames(make_pan(15), [SOFT] * 15)[1] == [0, *range(1, 15, ESTIMATE_INTERVAL)]
    assert track_frames(make_pan(15, 0), [SOFT] + [NOISY] * 14) == ([SOFT] * 15, [0])


def test_fluctuating_estimates_change_nothing():
    estimates = [Diagnosis(blur=blur) for blur in [0.6, 0.4, 0.8] * 10]
    assert set(track_frames(make_pan(30), estimates)[0]) == {estimates[0]}


def test_lasting_change_is_followed_gradually():
    diagnoses, _ = track_frames(make_pan(12), [SOFT] + [Diagnosis()] * 11)
    blurs = [diagnosis.blur for diagnosis in diagnoses]
    assert blurs[:SHORT_HISTORY] == [0.8] * SHORT_HISTORY and blurs[-1] == 0
    assert blurs == sorted(blurs, reverse=True) and len(set(blurs)) > 2


def test_change_within_the_tolerance_is_followed_late_and_slowly():
    frames = [add_noise(make_pan(1)[0], np.random.default_rng(seed), 3) for seed in range(90)]
    blurs = [each.blur for each in track_frames(frames, [SOFT] + [Diagnosis(blur=0.6)] * 89)[0]]
    assert blurs[(LONG_HISTORY - 1) * ESTIMATE_INTERVAL] == 0.8 and blurs[-1] == 0.6
    assert np.abs(np.diff(blurs)).max() < 0.031


def test_rising_contrast_discards_earlier_estimates():
    frames = [np.uint8(make_pan(1)[0] * gain) for gain in (0.2, 0.25, 0.6, 1)]
    assert track_frames(frames, [Diagnosis(), Diagnosis(), SOFT, SOFT])[0][2:] == [SOFT, SOFT]
