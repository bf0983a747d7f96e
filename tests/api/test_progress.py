import os

import numpy as np
import pytest
from PIL import Image

import sparseup
from tests.commands import model  # noqa: F401
from tests.fake_model import make_scene

CALLS = {
    "array": lambda **options: sparseup.upscale(make_scene(40, 40), **options),
    "frames": lambda **options: sparseup.upscale(np.stack([make_scene()] * 4), **options),
    "file": lambda **options: sparseup.upscale_file("in/0.png", "out/0.png", **options),
    "files": lambda **options: sparseup.upscale_files("in", "out", **options),
}


@pytest.fixture(autouse=True)
def inputs(model):  # noqa: F811
    os.mkdir("in")
    for index in range(3):
        Image.fromarray(make_scene(40, 40, seed=index)).save(f"in/{index}.png")


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_progress_increases_to_exactly_one(call):
    fractions = []
    call(progress=fractions.append, tile=16, threads=2)
    assert len(fractions) > 3 and fractions[0] > 0 and fractions[-1] == 1.0
    assert fractions == sorted(set(fractions))


@pytest.mark.parametrize("error", [ValueError("cancel"), OSError("cancel")])
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_an_exception_from_the_callback_cancels_the_call_and_leaves_no_file(call, error):
    def cancel(fraction):
        raise error

    with pytest.raises(type(error)) as caught:
        call(progress=cancel, tile=16, threads=2)
    assert caught.value is error and not (os.path.isdir("out") and os.listdir("out"))


def test_failed_and_skipped_files_complete_the_progress():
    sparseup.upscale_files("in", "out")
    open("in/empty.png", "w").close()
    fractions = []
    results = sparseup.upscale_files("in", "out", progress=fractions.append)
    assert fractions[-1] == 1.0 and sorted(result.status for result in results) == [
        "failed",
        *["skipped"] * 3,
    ]


def test_a_callback_that_is_not_callable_is_refused():
    with pytest.raises(sparseup.OptionError, match="progress"):
        sparseup.upscale(make_scene(), progress=True)
