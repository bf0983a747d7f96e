import tracemalloc

import numpy as np
import pytest
from PIL import Image

import sparseup
from sparseup import OptionError
from sparseup.evaluation import metrics
from sparseup.image import resample
from tests import reference
from tests.samples import load_photograph


def upscale(pixels, **options):
    return sparseup.upscale(pixels, model="patch", **options)


def test_the_result_is_the_weighted_mean_of_the_reconstructed_patches():
    model, pixels = sparseup.load_model("patch"), np.float32(load_photograph(size=9)[..., 1])
    dictionary, plane = model.dictionaries[2], np.pad(pixels, 4, "edge")
    total, weight = np.zeros((2, 34, 34))
    for y, x in np.ndindex(13, 13):
        low_res = plane[y : y + 5, x : x + 5].reshape(1, 25)
        codes, norms = dictionary.encode(low_res, model.solver_settings.to_solver(), flat_norm=1)
        high_res = (
            low_res @ dictionary.linear
            + norms * reference.to_dense(codes, len(dictionary.atoms)) @ dictionary.large_atoms
        )
        total[2 * y : 2 * y + 10, 2 * x : 2 * x + 10] += high_res.reshape(10, 10) * dictionary.window
        weight[2 * y : 2 * y + 10, 2 * x : 2 * x + 10] += dictionary.window
    expected = (total / weight)[8:-8, 8:-8].clip(0, 255)
    np.testing.assert_allclose(
        upscale(np.uint8(pixels), back_project=0, content="photo"), expected, atol=0.51
    )


@pytest.mark.parametrize(
    "options",
    [
        {"overlap": 0},
        {"overlap": 2, "back_project": 3},
        {"solver": "omp", "overlap": 3},
        {"solver": "ista", "penalty": 0.8},
    ],
)
def test_options_change_the_result_and_tiles_do_not(options):
    pixels = np.float32(load_photograph(size=23)[..., 1])
    untiled = upscale(pixels, **options)
    assert not np.array_equal(untiled, upscale(pixels))
    np.testing.assert_array_equal(upscale(pixels, tile=7, **options), untiled)


def test_back_projection_makes_the_downscaled_result_match_the_input():
    pixels = np.float32(load_photograph(size=32)[..., 1:2])
    errors = [
        np.abs(resample.downscale(upscale(pixels, back_project=n), 2) - pixels)[3:-3, 3:-3].mean()
        for n in (0, 10)
    ]
    assert errors[1] < errors[0] / 10


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"solver": "lars"}, "--solver takes"),
        ({"overlap": 5}, "from 0 to 4"),
        ({"atoms_per_patch": 3}, "is for --solver omp"),
        ({"solver": "omp", "penalty": 0.1}, "--lambda is for"),
        ({"penalty": 0}, "--lambda takes"),
        ({"back_project": -1}, "--back-project takes"),
    ],
)
def test_an_option_that_does_not_fit_is_refused(options, message):
    with pytest.raises(OptionError, match=message):
        upscale(load_photograph(size=8), **options)


def test_memory_does_not_grow_with_the_number_of_patches():
    def measure_peak_memory(side):
        pixels = np.random.default_rng(0).integers(0, 256, (side, side), np.uint8)
        tracemalloc.start()
        upscale(pixels, solver="omp", atoms_per_patch=1, back_project=0, threads=1, tile=100)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    measure_peak_memory(10)
    assert measure_peak_memory(300) - measure_peak_memory(100) < 16 * (
        300**2 - 100**2
    )  # The result takes 4 bytes a patch; a code, hundreds.


def test_lena_beats_the_papers_figure(data):
    low_res, high_res = (
        np.array(Image.open(data / "images" / name))
        for name in ("matlab-lr/lena_x2.png", "test/table1/lena.webp")
    )
    assert (
        metrics.compute_psnr(
            *(metrics.extract_scoring_plane(pixels, 0) for pixels in (upscale(low_res), high_res))
        )
        >= 35.0
    )
