import numpy as np
import pytest
from scipy.signal import convolve2d

from sparseup.image import resample
from sparseup.methods.upsamplers import UPSAMPLERS, Folding, make_upsampler
from tests import reference


def upsample_reference(codes, name, scale):
    """Reference implementation of each upsampler."""
    side, middle = len(codes) * scale, scale // 2
    if name == "perforated":
        high_res = np.zeros((side, side, codes.shape[2]))
        high_res[middle::scale, middle::scale] = codes
        return high_res
    if name == "shifted":
        grid = np.arange(len(codes)) * scale + middle
        for axis in range(2):
            codes = np.apply_along_axis(lambda line: np.interp(np.arange(side), grid, line), axis, codes)
        return codes
    taps = resample.compute_taps(
        len(codes), side, {"bicubic": "cubic", "learned": "bilinear"}.get(name, name)
    )
    return reference.resample(codes, taps, taps)


@pytest.mark.parametrize("name", UPSAMPLERS)
@pytest.mark.parametrize("scale", [2, 3, 4])
def test_folding_equals_upsampling_and_then_filtering(name, scale):
    random = np.random.default_rng(0)
    codes, decoder = (
        reference.pad_border(random.standard_normal((4, 4, 2)), 3),
        random.standard_normal((2, 3 * scale, 3 * scale)),
    )
    kernel = make_upsampler(name, scale)
    filters = Folding(kernel != 0, 3 * scale).fold_filters(kernel, decoder)
    folded = reference.shuffle_pixels(
        reference.convolve(reference.pad_border(codes, len(filters) // 2), filters), scale
    )[..., 0]
    high_res, anchor = upsample_reference(codes, name, scale), scale + scale // 2
    explicit = sum(convolve2d(high_res[..., k], decoder[k]) for k in range(2))[anchor:, anchor:][
        : len(high_res), : len(high_res)
    ]
    np.testing.assert_allclose(folded, explicit, atol=1e-4)


def test_perforation_multiplies_no_zeros():
    kernel = make_upsampler("perforated", 3)
    assert Folding(kernel != 0, 9).fold_filters(kernel, np.ones((8, 9, 9))).shape == (3, 3, 8, 9)
