"""Output pixels are pinned. After an intended change, run `python -m tests.fingerprints --update`."""

import json
import platform

import pytest

from tests.fingerprints import CASES, EXPECTED_PATH, compute_fingerprint

EXPECTED = json.loads(EXPECTED_PATH.read_text())


def test_every_case_has_an_expected_fingerprint():
    assert set(EXPECTED) == set(CASES)


@pytest.mark.skipif(
    platform.machine().lower() not in ("x86_64", "amd64"), reason="the fingerprints were recorded on x86-64"
)
@pytest.mark.parametrize("name", CASES)
def test_output_pixels_are_unchanged(name):
    assert compute_fingerprint(*CASES[name]) == EXPECTED[name]
