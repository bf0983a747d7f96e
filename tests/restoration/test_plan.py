"""Each threshold of the policy, from both sides."""

from dataclasses import replace

import pytest

from sparseup import Diagnosis, OptionError
from sparseup.restoration.options import RestorationOptions
from sparseup.restoration.plan import Conditioning, apply_options, apply_structure_rule, plan_restoration
from tests.restoration.fake_estimator import DEGRADED


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"detail": 12}, 6),
        ({"detail": 40}, 16),
        ({"detail": 32, "drawn": 0.3}, 16),
        ({"detail": 32, "drawn": 0.4}, 4),
        ({"detail": 32, "noise": 1}, 0),
        ({"detail": 32, "compression": 10}, 16),
        ({"detail": 32, "compression": 12}, 0),
    ],
)
def test_flat_threshold(fields, expected):
    assert plan_restoration(Diagnosis(**fields)).flat_threshold == expected


@pytest.mark.parametrize(("compression", "expected"), [(10, True), (12, False)])
def test_plateaus_are_clamped_unless_they_may_be_blocks(compression, expected):
    assert plan_restoration(Diagnosis(compression=compression)).clamp_plateaus == expected


@pytest.mark.parametrize(("noise", "colour_noise", "expected"), [(1.5, 1, 0), (2, 0, 2), (4, 1, 6)])
def test_chroma_threshold(noise, colour_noise, expected):
    assert plan_restoration(Diagnosis(noise=noise, colour_noise=colour_noise)).chroma_threshold == expected


def test_alpha_is_never_restored():
    plan = plan_restoration(DEGRADED, RestorationOptions(denoise=60, keep_grain=50), "alpha")
    assert plan == plan_restoration(Diagnosis(aliasing=0.5, drawn=1))


def test_later_passes_keep_only_the_illustration_score():
    plan = plan_restoration(replace(DEGRADED, drawn=0.6), RestorationOptions(keep_grain=50))
    assert plan.to_later_pass() == plan_restoration(Diagnosis(drawn=0.6))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, DEGRADED),
        ({"restore": False}, Diagnosis(aliasing=0.3, detail=16)),
        ({"deblur": 0}, replace(DEGRADED, blur=0)),
        ({"deblur": 1.1}, replace(DEGRADED, blur=1.1)),
        ({"denoise": 0}, replace(DEGRADED, noise=0, grain=0, compression=0)),
        ({"denoise": 80}, replace(DEGRADED, noise=10, compression=40)),
        ({"content": "art"}, replace(DEGRADED, drawn=0.8)),
    ],
)
def test_each_option_overrides_its_own_fields(options, expected):
    assert apply_options(DEGRADED, RestorationOptions(**options)) == expected


@pytest.mark.parametrize(("ratio", "expected"), [(1.69, Diagnosis(aliasing=0.3, detail=16)), (1.7, DEGRADED)])
def test_image_without_structure_keeps_its_noise(ratio, expected):
    assert apply_structure_rule(DEGRADED, ratio) == expected


@pytest.mark.parametrize(
    ("options", "fraction"),
    [({}, 0), ({"keep_grain": 25}, 0.25), ({"denoise": 0}, 1), ({"denoise": 10, "keep_grain": 50}, 0.875)],
)
def test_noise_that_is_kept_bypasses_deblurring(options, fraction):
    options = RestorationOptions(**options)
    plan = plan_restoration(apply_options(DEGRADED, options), options, estimate=DEGRADED)
    assert (plan.grain_fraction, plan.conditioning) == (fraction, Conditioning.from_diagnosis(DEGRADED))


def test_no_grain_is_added_where_none_was_removed():
    assert plan_restoration(Diagnosis(blur=0.6), RestorationOptions(keep_grain=100)).grain_fraction == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"deblur": 3}, r"--deblur takes auto or a number from 0 to 1\.3"),
        ({"keep_grain": 101}, "--keep-grain"),
        ({"keep_grain": 50, "restore": False}, "--keep-grain .* --no-restore"),
        ({"like": "a.png", "restore": False}, "--like .* --no-restore"),
        ({"like": "a.png", "diagnosis": Diagnosis()}, "only one"),
        ({"like": 3}, "path of an image"),
        ({"diagnosis": {"blur": 1}}, "sparseup.Diagnosis"),
        ({"diagnosis": Diagnosis(blur=2)}, r"diagnosis\.blur"),
        ({"diagnosis": Diagnosis(noise=float("nan"))}, r"diagnosis\.noise"),
    ],
)
def test_invalid_options_are_refused(options, message):
    with pytest.raises(OptionError, match=message):
        RestorationOptions(**options)


def test_blur_is_dropped_only_below_its_structure_ratio():
    estimate = Diagnosis(blur=0.5, drawn=0.3)
    assert apply_structure_rule(estimate, 1.3) == estimate
    assert apply_structure_rule(estimate, 1.29) == Diagnosis(drawn=0.3)
