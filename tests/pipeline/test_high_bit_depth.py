"""16-bit photographs take the integer path. Scientific data and floats take the float32 path."""

import numpy as np
import pytest

from sparseup import upscale
from sparseup.image.resample import downscale
from sparseup.kernels.coder.tile_coder import Coder
from tests.samples import load_photograph


def make_16_bit_pair():
    high_res = np.uint16(load_photograph(size=160)) * np.uint16(257)
    return downscale(high_res, 2), high_res


@pytest.mark.parametrize(
    ("dtype", "channel_count", "options", "expected"),
    [
        (np.uint16, 3, {}, True),
        (np.uint16, 1, {}, False),
        (np.uint16, 1, {"content": "photo"}, True),
        (np.float32, 3, {"content": "photo"}, False),
    ],
)
def test_only_16_bit_display_values_take_the_integer_path(
    dtype, channel_count, options, expected, monkeypatch
):
    configs = []
    monkeypatch.setattr(
        Coder, "__call__", lambda coder, tile, out, *_: (configs.append(coder.config), out.fill(0))
    )
    upscale(make_16_bit_pair()[0][..., :channel_count].astype(dtype), **options)
    assert {config.quantised for config in configs} == {expected}


def test_the_integer_path_scores_close_to_float32_in_any_tiling():
    low_res, high_res = make_16_bit_pair()
    quantised, exact = (upscale(low_res.astype(dtype), content="photo") for dtype in (np.uint16, np.float32))
    errors = [
        np.mean(np.square(result.clip(0, 65535) - np.float64(high_res))) for result in (quantised, exact)
    ]
    assert 10 * np.log10(errors[0] / errors[1]) < 0.05
    np.testing.assert_array_equal(upscale(low_res, content="photo", tile=23, threads=2), quantised)


def test_a_gradient_of_under_one_8_bit_level_stays_smooth():
    ramp = np.uint16(30000 + 4 * np.arange(48))
    pixels = np.broadcast_to(ramp[:, None], (80, 48, 3)) + np.uint16([0, 900, 2000])
    pixels[60:], pixels[70:] = 0, 65535
    row = upscale(pixels, restore=False, content="photo")[40, 8:-8, 0]
    np.testing.assert_allclose(row, 29999 + 2 * np.arange(8, 88), atol=1)
