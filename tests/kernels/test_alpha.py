import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from sparseup.kernels.alpha import MAX_DISTANCE, bleed_colours


def bleed_colours_slowly(pixels, opacity, wrap):
    height, width = opacity.shape

    def get_neighbours(y, x):
        def shift_index(centre, step, size):
            return (centre + step) % size if wrap else min(max(centre + step, 0), size - 1)

        return tuple(
            np.transpose(
                [
                    (shift_index(y, j, height), shift_index(x, i, width))
                    for j in (-1, 0, 1)
                    for i in (-1, 0, 1)
                ]
            )
        )

    out, known = np.zeros(pixels.shape), np.zeros(opacity.shape, bool)
    for index in np.ndindex(opacity.shape):
        weights = opacity[get_neighbours(*index)].astype(float)
        if weights.any():
            mean = np.average(pixels[get_neighbours(*index)], axis=0, weights=weights)
            out[index] = mean + min(1, 4.0 * opacity[index] / weights.max()) * (pixels[index] - mean)
            known[index] = True
    for _ in range(MAX_DISTANCE - 1):
        before = known.copy()
        for index in zip(*np.nonzero(~before), strict=True):
            if before[get_neighbours(*index)].any():
                out[index] = np.average(
                    out[get_neighbours(*index)], axis=0, weights=before[get_neighbours(*index)]
                )
                known[index] = True
    return out


@given(
    st.integers(1, 9), st.integers(1, 9), st.sampled_from([1, 3]), st.booleans(), st.sampled_from([0.05, 0.6])
)
@example(1, 45, 3, False, 0)
def test_colour_bleeding_matches_its_definition(height, width, channel_count, wrap, visible):
    random = np.random.default_rng(height * 10 + width)
    pixels = random.random((height, width, channel_count), np.float32)
    opacity = random.choice(np.uint8([1, 9, 63, 255]), (height, width)) * (
        random.random((height, width)) < visible
    )
    opacity[0, 0] = 100
    out = pixels * (opacity > 0)[..., None]
    bleed_colours(
        pixels, opacity, wrap, 0.0, np.zeros_like(opacity), np.empty((opacity == 0).sum(), np.int64), out
    )
    np.testing.assert_allclose(out, bleed_colours_slowly(pixels, opacity, wrap), atol=1e-5)
