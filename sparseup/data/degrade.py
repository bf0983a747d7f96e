"""The `--degrade` language, and the pipeline that turns a high-resolution image into a training pair."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from sparseup.data import degradation_ops as ops
from sparseup.data import synthetic_content, video_codecs
from sparseup.data.synthetic_overlays import OVERLAYS, composite_overlay
from sparseup.errors import OptionError
from sparseup.image import resample
from sparseup.image.value_range import get_white_level
from sparseup.restoration.diagnosis import Diagnosis

_NUMERIC_KEYS: dict[str, tuple[float, float, float]] = {
    "blur": (0, 8, 0),
    "soft": (0, 3, 0),
    "noise": (0, 100, 0),
    "grain": (0, 3, 0),
    "colour": (0, 1, 1),
    "poisson": (1, 1e6, 0),
    "sharpen": (0, 5, 0),
    "radius": (0.3, 5, 1),
    "jpeg": (1, 100, 0),
    "webp": (1, 100, 0),
    "video": (1, 51, 0),
    "subsample": (0, 1, 1),
    "resize": (0.5, 4, 1),
    "resave": (1, 100, 0),
    "share": (0.001, 1000, 1),
    **dict.fromkeys(("hidden", "grey", "art", "midtones", "keep-noise", "subject", *OVERLAYS), (0, 1, 0)),
}
"""The minimum, maximum and default of each key. The keys of the last row, and `subsample`, are probabilities."""
_NAME_KEYS = {
    "kernel": tuple(resample.FILTERS),
    "lens": ops.LENSES,
    "codec": tuple(video_codecs.ENCODERS),
    "resizer": tuple(resample.FILTERS),
    "content": ("image", *synthetic_content.GENERATORS),
}
"""The choices of each key. The first is the default."""

_KERNEL_ALIASING = {"lanczos": 0.25, "hamming": 0.3, "box": 0.5, "aliased": 0.85, "nearest": 1}
_BILINEAR_BLUR = 0.3
_UPSCALE_BLUR = 0.42
"""An image that was upscaled f times is about as soft as after a Gaussian of this sigma times sqrt(f^2 - 1)."""
_CEL_DRAWN = 0.8


class ValueSpec(NamedTuple):
    low: float
    high: float
    probability: float = 1


class Degraded(NamedTuple):
    pixels: np.ndarray
    header_compression: int
    """The compression that the header of its file would declare."""
    true_diagnosis: Diagnosis
    high_res: np.ndarray
    """The ground truth, which includes any synthetic content, overlay and kept noise."""
    has_sharp_subject: bool = False
    has_kept_noise: bool = False


@dataclass(frozen=True)
class Degradation:
    """A distribution of degradations. Each image samples one value from each range, and one name from each list."""

    values: dict[str, ValueSpec] = field(default_factory=dict)
    names: dict[str, tuple[str, ...]] = field(default_factory=dict)

    @classmethod
    def parse(cls, spec: str) -> "Degradation":
        """Parse a spec such as "kernel=box+lanczos,blur=0.5..1.5,noise=2@50%,jpeg=60..90"."""
        degradation = cls()
        for item in spec.split(","):
            key, _, text = (word.strip() for word in item.partition("="))
            if key in _NAME_KEYS:
                degradation.names[key] = tuple(text.split("+"))
                if not set(degradation.names[key]) <= set(_NAME_KEYS[key]):
                    raise OptionError(
                        f"--degrade: {key} must be among {', '.join(_NAME_KEYS[key])}, got {text!r}."
                    )
            elif key in _NUMERIC_KEYS:
                degradation.values[key] = _parse_value_spec(key, text)
            else:
                raise OptionError(
                    f"--degrade: the keys are {', '.join([*_NAME_KEYS, *_NUMERIC_KEYS])}, got {key!r}."
                )
        if len({"jpeg", "webp", "video"} & degradation.values.keys()) > 1:
            raise OptionError(
                "--degrade takes only one of jpeg, webp and video. Repeat the option for a mixture."
            )
        return degradation

    def sample_value(self, key: str, rng: np.random.Generator) -> float:
        spec = self.values.get(key)
        if spec is None or rng.random() >= spec.probability:
            return _NUMERIC_KEYS[key][2]
        return rng.uniform(spec.low, spec.high)

    def apply(
        self, high_res: np.ndarray, scale: int, rng: np.random.Generator, keep_sharpening: bool = False
    ) -> Degraded:
        """Degrade uint8 or 0..1 float32 pixels, whose sides are multiples of `scale`.

        With `keep_sharpening`, the ground truth gets the same unsharp mask, so that a model learns to preserve it.
        """
        values = {key: self.sample_value(key, rng) for key in _NUMERIC_KEYS}
        choices = {key: self.names.get(key, default[:1]) for key, default in _NAME_KEYS.items()}
        names = {key: options[rng.integers(len(options))] for key, options in choices.items()}

        def sample_flag(key: str) -> bool:
            return values[key] > 0 and rng.random() < values[key]

        dtype = high_res.dtype
        if names["content"] != "image":
            high_res = _generate_content(high_res, names["content"], scale, rng)
        if sample_flag("grey"):
            high_res = np.ascontiguousarray(high_res[..., high_res.shape[2] // 2, None])
        limits, (height, width) = (
            ops.get_value_limits(high_res),
            (side // scale for side in high_res.shape[:2]),
        )

        blur, factor = math.hypot(values["blur"], values["soft"] * scale), values["resize"]
        if blur or factor != 1:
            size = max(1, round(height / factor)), max(1, round(width / factor))
            pixels = ops.blur_and_downscale(high_res, size, names["kernel"], blur, names["lens"], rng)
        else:
            pixels = resample.downscale(high_res, scale, names["kernel"])

        noise, noise_sigma = _generate_noise(
            pixels, values, get_white_level(dtype), sample_flag("midtones"), rng
        )
        has_kept_noise = noise is not None and sample_flag("keep-noise")
        if noise is not None:
            pixels = pixels + noise
            if has_kept_noise:
                high_res = high_res + resample.resize(noise, len(high_res), high_res.shape[1], "lanczos")
                noise_sigma = 0
        if values["sharpen"]:
            pixels = ops.apply_unsharp_mask(pixels, values["sharpen"], values["radius"])
            if keep_sharpening:
                high_res = ops.apply_unsharp_mask(
                    high_res, values["sharpen"], values["radius"] * scale * factor
                )
        pixels, high_res = (ops.convert_dtype(array, dtype, limits) for array in (pixels, high_res))

        # Overlays are added before the first compression or after it.
        overlays = [
            draw(high_res.shape[1::-1], scale, rng) for key, draw in OVERLAYS.items() if sample_flag(key)
        ]
        early_count = len(overlays) if factor == 1 and rng.random() < 0.6 else 0
        for overlay in overlays[:early_count]:
            pixels = composite_overlay(pixels, overlay)
        header_compression, compression = 0, 0.0
        if values["video"] or values["jpeg"] or values["webp"]:
            encoded = ops.convert_to_uint8(pixels, limits)
            if values["video"]:
                encoded = video_codecs.compress_frame(encoded, names["codec"], values["video"], rng)
                compression = video_codecs.estimate_compression(values["video"])
            else:
                is_hidden, codec = sample_flag("hidden"), "JPEG" if values["jpeg"] else "WEBP"
                shift = rng.integers(16, size=2).tolist() if is_hidden else (0, 0)
                quality = values["jpeg"] or values["webp"]
                encoded, compression = ops.compress_image(
                    encoded, codec, quality, sample_flag("subsample"), shift
                )
                header_compression = 0 if is_hidden or factor != 1 else int(compression)
            pixels = ops.convert_from_uint8(encoded, dtype, limits)
        if factor != 1:
            pixels = ops.convert_dtype(
                resample.resize(pixels, height, width, names["resizer"]), dtype, limits
            )
        if has_sharp_subject := sample_flag("subject"):
            pixels = _insert_sharp_subject(pixels, high_res, rng)
        for overlay in overlays[early_count:]:
            pixels = composite_overlay(pixels, overlay)
        for overlay in overlays:
            high_res = composite_overlay(high_res, overlay)
        if values["resave"]:
            encoded, header_compression = ops.compress_image(
                ops.convert_to_uint8(pixels, limits), "JPEG", values["resave"]
            )
            pixels = ops.convert_from_uint8(encoded, dtype, limits)

        compression = max(compression * min(factor, 1) ** 2, header_compression)
        diagnosis = _describe_degradation(
            values, names, blur / scale, noise_sigma, compression, pixels.shape[2]
        )
        return Degraded(pixels, header_compression, diagnosis, high_res, has_sharp_subject, has_kept_noise)


def choose_degradation(mixture: Sequence[Degradation], rng: np.random.Generator) -> Degradation:
    """Sample a component of `mixture`, weighted by its `share`."""
    cumulative = np.cumsum([degradation.sample_value("share", rng) for degradation in mixture])
    return mixture[np.searchsorted(cumulative, rng.uniform(0, cumulative[-1]))]


def _generate_content(pixels: np.ndarray, name: str, scale: int, rng: np.random.Generator) -> np.ndarray:
    """Return synthetic content with the shape and dtype of `pixels`."""
    white, channel_count = get_white_level(pixels.dtype), pixels.shape[2]
    rgb = (pixels / np.float32(white)).repeat(3 // channel_count, 2)
    content = synthetic_content.GENERATORS[name](rgb, scale, rng).astype(np.float32)
    content = (
        content.mean(2, keepdims=True) if channel_count == 1 else content.repeat(3 // content.shape[2], 2)
    )
    return ops.convert_dtype(content * white, pixels.dtype, (0, 1))


def _generate_noise(
    pixels: np.ndarray, values: Mapping[str, float], white: float, in_midtones: bool, rng: np.random.Generator
) -> tuple[np.ndarray | None, float]:
    """Return the Poisson and Gaussian noise to add to `pixels`, and its standard deviation in 8-bit levels."""
    if not (values["poisson"] or values["noise"]):
        return None, 0
    level, variance = white / 255, values["noise"] ** 2
    noise = np.zeros(pixels.shape, np.float32)
    if values["poisson"]:
        photon = white / values["poisson"]
        variance += max(0, float(pixels.mean())) * photon / level**2
        noise += rng.poisson(np.maximum(pixels, 0) / photon) * photon - pixels
    if values["noise"]:
        gaussian = ops.generate_noise(
            pixels.shape, values["grain"], values["colour"] * (pixels.shape[2] == 3), rng
        )
        if in_midtones:  # The grain of photographic film is weakest in deep shadows and in highlights.
            tone = (pixels / np.float32(white)).clip(0, 1)
            gain = 0.1 + tone * (1 - tone)
            gaussian = gaussian * (gain / np.sqrt(np.square(gain).mean()))
        noise += gaussian * np.float32(values["noise"] * level)
    return noise, math.sqrt(variance)


def _insert_sharp_subject(pixels: np.ndarray, high_res: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Replace a rectangle or a blob of `pixels` with a clean downscale of `high_res`."""
    sharp = resample.downscale(
        high_res, len(high_res) // len(pixels), str(rng.choice(["cubic", "cubic", "lanczos", "box"]))
    )
    if rng.random() < 0.5:
        heights = synthetic_content.generate_field(pixels.shape, 24, rng)
        mask = heights > np.quantile(heights, rng.uniform(0.2, 0.7))
    else:
        mask, size = np.zeros((*pixels.shape[:2], 1), bool), np.array(pixels.shape[:2])
        corner = rng.uniform(-0.4, 0.6, 2) * size
        (top, left), (bottom, right) = (
            corner.clip(0).astype(int),
            (corner + rng.uniform(0.5, 1.1, 2) * size).astype(int),
        )
        mask[top:bottom, left:right] = True
    return np.where(mask, sharp, pixels)


def _describe_degradation(
    values: Mapping[str, float],
    names: Mapping[str, str],
    blur: float,
    noise: float,
    compression: float,
    channel_count: int,
) -> Diagnosis:
    """Return the estimator's label. `blur` is in low-resolution pixels, and `noise` in 8-bit levels."""
    factor = values["resize"]
    upscale_blur = _UPSCALE_BLUR * math.sqrt(max(factor**2 - 1, 0))
    blur = math.hypot(blur, upscale_blur, _BILINEAR_BLUR * (names["kernel"] == "bilinear"))
    blur = math.hypot(blur, _BILINEAR_BLUR * factor * (factor != 1 and names["resizer"] == "bilinear"))
    visibility = min(1, noise / 3)
    return Diagnosis(
        blur=blur,
        noise=noise * min(factor, 1),
        grain=visibility * math.hypot(values["grain"] * factor * bool(values["noise"]), upscale_blur),
        colour_noise=visibility * (channel_count == 3) * (values["colour"] if values["noise"] else 1),
        compression=compression,
        sharpening=values["sharpen"],
        aliasing=_KERNEL_ALIASING.get(names["kernel"], 0) * max(0, 1 - blur / 0.4) * (factor == 1),
        drawn=_CEL_DRAWN * (names["content"] == "cel"),
    )


def _parse_value_spec(key: str, text: str) -> ValueSpec:
    minimum, maximum, _ = _NUMERIC_KEYS[key]
    span, separator, percentage = text.partition("@")
    try:
        low, high = map(float, span.split("..") if ".." in span else (span, span))
    except ValueError:
        low = high = math.nan
    if not minimum <= low <= high <= maximum:
        raise OptionError(
            f"--degrade: {key} must be a number or LOW..HIGH within {minimum}..{maximum:.7g}, got {text!r}."
        )
    digits = percentage.removesuffix("%")
    if separator and not (
        percentage.endswith("%") and digits.isdecimal() and len(digits) < 4 and int(digits) <= 100
    ):
        raise OptionError(f"--degrade: a probability is written as in {key}={span}@40%, got {text!r}.")
    return ValueSpec(low, high, int(digits) / 100 if separator else 1)
