"""A fake model that needs no training or compilation, and synthetic images for pipeline tests."""

import numpy as np

from sparseup.methods.model import Model, TileUpscaler

HALO = 3


class FakeModel(Model):
    """Bicubic interpolation after a nonlinear, directional sharpening that mixes channels.

    Like the trained models, it depends on contrast and is invariant to brightness offsets.
    """

    method = "fake"

    def __init__(self, scales=(2, 3, 4), align=1):
        super().__init__({})
        self._scales, self._align = tuple(scales), align
        self.prepare_calls = []

    scales = property(lambda self: self._scales)
    denoises = True

    def format_summary(self):
        return "a fake model"

    def get_atom_images(self):
        return np.zeros((1, 1, 1, 1))

    def to_bundle(self):
        return {"scales": self._scales, "align": self._align}, {}

    @classmethod
    def from_bundle(cls, settings, arrays, recipe):
        return cls(**settings)

    def _build_upscaler(self, scale, channel_count, dtype, tuning):
        self.prepare_calls.append((scale, channel_count, dtype, tuning.plan.conditioning.strength))
        peak = np.float32(255 if dtype == np.uint8 else 1)

        def run(tile, out, edge_padding):
            assert (
                tile.flags.c_contiguous
                and tile.dtype == out.dtype == dtype
                and tile.shape[2] == channel_count
            )
            pixels = tile.astype(np.float32)
            centre = pixels[1:-1, 1:-1]
            detail = (centre - pixels[1:-1, 2:]) + (centre - pixels[1:-1, :-2])
            detail = (detail + detail[..., ::-1]).clip(-peak / 8, peak / 16) / 8
            if self._align > 1:  # Simulate a model with a patch grid.
                detail[2 :: self._align] *= 2
            result = _interpolate_rows(
                _interpolate_rows(centre + detail, scale).swapaxes(0, 1), scale
            ).swapaxes(0, 1)
            out[:] = np.rint(result).clip(0, 255) if dtype == np.uint8 else result

        return TileUpscaler(scale, HALO, run, self._align)


def _interpolate_rows(pixels, scale):
    count = len(pixels) - 4
    out = np.repeat(pixels[2:-2], scale, axis=0)
    for phase in range(scale):
        for tap in range(5):
            x = abs((phase + 0.5) / scale - 0.5 - (tap - 2))
            weight = (1.5 * x - 2.5) * x * x + 1 if x < 1 else -0.5 * (x - 1) * (x - 2) ** 2 if x < 2 else 0
            out[phase::scale] += np.float32(weight) * (pixels[tap : tap + count] - pixels[2:-2])
    return out


def make_scene(height=24, width=32, channels=3, dtype=np.uint8, seed=0):
    """Make sinusoids that differ in each channel and are not symmetric under any flip or rotation."""
    random = np.random.default_rng(seed)
    y, x = np.mgrid[:height, :width]
    planes = [np.sin(y * a + x * b + 9 * c) for a, b, c in random.uniform(0.08, 0.3, (channels, 3))]
    pixels = 0.5 + 0.4 * np.dstack(planes)
    return (pixels if np.dtype(dtype).kind == "f" else np.rint(pixels * np.iinfo(dtype).max)).astype(dtype)


def downscale_by_mean(pixels, scale=2):
    """Downscale by block averaging, to compare an output with its input."""
    pixels = np.asarray(pixels)
    return pixels.reshape(len(pixels) // scale, scale, -1, scale, *pixels.shape[2:]).mean(axis=(1, 3))


def compute_mean_difference(first, second):
    assert np.shape(first) == np.shape(second)
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).mean()
