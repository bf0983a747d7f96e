"""Upscaling and diagnosis of NumPy arrays and PIL images."""

from __future__ import annotations

import math
import numbers
import sys
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from sparseup import pipeline
from sparseup.api import signatures
from sparseup.api.progress import ProgressCallback, ProgressKeyword, track_progress
from sparseup.api.reference import resolve_reference
from sparseup.api.sizing import Sizing, compute_sizing
from sparseup.api.upscaler import Upscaler
from sparseup.errors import InputError, OptionError
from sparseup.image.metadata.exif import PREFIX
from sparseup.image.metadata.transform import Transform
from sparseup.image.padding import pad_page, pad_strips
from sparseup.image.types import Layout, Page
from sparseup.pipeline.planes import measure_shared_ranges
from sparseup.pipeline.tiling import MAX_TILE_SIDE
from sparseup.restoration.diagnosis import CLEAN, Diagnosis
from sparseup.restoration.frame_planner import FramePlan, FramePlanner
from sparseup.runtime.processors import count_usable_cpus
from sparseup.runtime.thread_pool import ThreadPool
from sparseup.settings import PixelSettings, Settings

if TYPE_CHECKING:
    from PIL import Image

Axis = int | Literal["auto"] | None
_LAB_SIGNS = np.array([0, 128, 128], np.uint8)


@dataclass(frozen=True, kw_only=True)
class _Keywords(ProgressKeyword, PixelSettings):
    channel_axis: Axis = "auto"


@signatures.declare_array_signature(_Keywords)
def upscale(
    pixels: np.ndarray | Image.Image,
    scale: float | None = None,
    *,
    channel_axis: Axis = "auto",
    progress: ProgressCallback | None = None,
    **options: Any,
) -> np.ndarray | Image.Image:
    """Upscale an array or a PIL image by `scale` (default 2), and return the same type.

    An array is (height, width) or (..., height, width, channel), of any integer or float type, which is kept.
    `channel_axis` puts the channels elsewhere, or is None for none. Leading axes are frames, with one value
    range. Channels are grey, grey and alpha, RGB, RGBA, or five or more unrelated bands. The options
    are those of `sparseup upscale`, such as `model`, `width`, `denoise`, `edge` and `threads`.
    `progress` is called with the completed fraction.
    """
    settings = _parse_settings("upscale", scale, options)
    if isinstance(pixels, np.ndarray):
        frames, page = _read_array(pixels, channel_axis)
        result = _upscale_array(frames, page, settings, progress)
        if pixels.dtype != bool:
            result = result.astype(pixels.dtype, copy=False)
        axis = _resolve_channel_axis(pixels, channel_axis)
        return result[..., 0] if axis is None else np.moveaxis(result, -1, axis)
    frame, page, mode = _read_pil_image(pixels, channel_axis)
    return _create_pil_image(_upscale_array(frame, page, settings, progress), mode, pixels, page, settings)


def diagnose(pixels: np.ndarray | Image.Image, *, channel_axis: Axis = "auto", **options: Any) -> Diagnosis:
    """Return the degradations that `upscale` would restore, given the same options.

    For frames, it is the most frequent diagnosis. It is all zero where the model does not run, as for pixel art.
    """
    settings = _parse_settings("diagnose", options.pop("scale", None), options)
    read = _read_array if isinstance(pixels, np.ndarray) else _read_pil_image
    array, source_page = read(pixels, channel_axis)[:2]  # type: ignore[arg-type]
    array, page, sizing = _prepare_frames(array, source_page, settings)
    if sizing.is_copy:
        return CLEAN
    model, frames = (
        pipeline.load_configured_model(settings),
        [array[index] for index in np.ndindex(array.shape[:-3])],
    )
    planner = FramePlanner(model, resolve_reference(settings, model))
    page = _prepare_page(frames, page, planner, settings)
    for frame in frames:
        planner.plan_frame(frame, page, sizing.size, source_page)
    return planner.most_frequent_diagnosis or CLEAN


def _parse_settings(function: str, scale: float | None, options: dict[str, Any]) -> Settings:
    if unknown := options.keys() - PixelSettings.__dataclass_fields__.keys():
        raise TypeError(f"{function}() got an unexpected keyword argument {min(unknown)!r}")
    if options.get("background") is not None and not options.get("pad"):
        raise OptionError("background is the colour of the padding, so it needs pad=True.")
    return Settings(scale, **options)


def _resolve_channel_axis(array: np.ndarray, axis: Axis) -> int | None:
    if axis == "auto":
        if array.ndim > 2 and 0 < array.shape[-3] <= 4 < array.shape[-1]:
            raise OptionError(
                f"An array of shape {array.shape} may have its channels first. "
                "Pass channel_axis=-3 if so, -1 if they are last, or None for grey frames."
            )
        return None if array.ndim == 2 else -1
    if axis is None or (isinstance(axis, numbers.Integral) and -array.ndim <= int(axis) < array.ndim):
        return axis
    raise OptionError(f"channel_axis takes None or one of the array's {array.ndim} axes, not {axis!r:.40}.")


def _read_array(array: np.ndarray, channel_axis: Axis) -> tuple[np.ndarray, Page]:
    """Return `array` as (..., height, width, channel), and the page that describes each frame."""
    axis = _resolve_channel_axis(array, channel_axis)
    if array.ndim < 2 + (axis is not None) or array.size == 0:
        raise InputError(f"An image is (height, width) or (..., height, width, channel), not {array.shape}.")
    if array.dtype.kind not in "buif" or array.dtype.itemsize > 8:
        raise InputError(f"Pixels are integers or floats of up to 64 bits, not {array.dtype}.")
    frames = np.asarray(array, array.dtype.newbyteorder("="))
    frames = frames[..., None] if axis is None else np.moveaxis(frames, axis, -1)
    if frames.dtype == bool:
        frames = frames * np.uint8(255)
    height, width, channels = frames.shape[-3:]
    return frames, Page(height, width, Layout.from_channel_count(channels, frames.dtype))


def _read_pil_image(image: Image.Image, channel_axis: Axis) -> tuple[np.ndarray, Page, str]:
    """Return the image's pixels, its page, and the PIL mode of its result."""
    if "PIL.Image" not in sys.modules or not isinstance(image, sys.modules["PIL.Image"].Image):
        raise InputError(
            f"An image is a NumPy array or a PIL image, not {type(image).__name__}. See upscale_file."
        )
    if channel_axis != "auto":
        raise OptionError("channel_axis is for arrays. A PIL image's mode defines its channels.")
    from sparseup.io.codecs.common import pillow

    mode = pillow.get_expanded_mode(image)
    pixels, page = _read_array(np.asarray(image if image.mode == mode else image.convert(mode)), "auto")
    layout = pillow.LAYOUTS.get(mode)
    if layout is None:  # LAB, YCbCr and similar modes are upscaled per channel.
        layout = Layout.from_band_count(pixels.shape[2], pixels.dtype)
    compression = pillow.estimate_compression(image)
    page = replace(page, layout=layout, metadata=pillow.read_metadata(image), compression=compression)
    return pixels ^ _LAB_SIGNS if mode == "LAB" else pixels, page, mode


def _create_pil_image(
    pixels: np.ndarray, mode: str, original: Image.Image, page: Page, settings: Settings
) -> Image.Image:
    from PIL import Image

    if mode == "LAB":
        pixels ^= _LAB_SIGNS
    if mode == "I;16B":
        pixels = pixels.astype(">u2")
    result = Image.frombytes(mode, pixels.shape[1::-1], pixels.data)
    metadata, sizing = page.metadata, compute_sizing(*page.size, settings, page.metadata)
    if settings.fill:
        metadata = metadata.apply_transform(Transform.crop(page.size, *sizing.crop))
    metadata = metadata.apply_resize(sizing.crop[2:], sizing.size, "keep" if sizing.is_copy else settings.dpi)
    if settings.pad:
        content = replace(page, height=sizing.size[0], width=sizing.size[1], metadata=metadata)
        metadata = pad_page(content, sizing.padded_size, None, []).metadata
    exif, density = metadata.exif.to_bytes(), metadata.density
    updated = {"exif": exif and PREFIX + exif, "xmp": metadata.xmp, "dpi": density and density[:2]}
    copied = {
        key: original.info.get(key) for key in ("icc_profile", "comment", "gamma", "chromaticity", "srgb")
    }
    result.info = {key: value for key, value in (updated | copied).items() if value or value == 0}
    return result


def _prepare_frames(frames: np.ndarray, page: Page, settings: Settings) -> tuple[np.ndarray, Page, Sizing]:
    """Return `frames` and `page` after any cropping, and their sizing."""
    sizing = compute_sizing(*page.size, settings, page.metadata)
    top, left, height, width = sizing.crop
    return (
        frames[..., top : top + height, left : left + width, :],
        replace(page, height=height, width=width),
        sizing,
    )


def _upscale_array(
    frames: np.ndarray, source_page: Page, settings: Settings, progress: ProgressCallback | None
) -> np.ndarray:
    frames, page, sizing = _prepare_frames(frames, source_page, settings)
    pipeline.check_result_size(math.prod((*frames.shape[:-3], *sizing.padded_size)), settings)
    model = pipeline.load_configured_model(settings)
    with track_progress(progress) as advance, ThreadPool(settings.threads or count_usable_cpus()) as pool:
        if sizing.is_copy:
            return frames.copy()
        upscaler = Upscaler(model, resolve_reference(settings, model), pool, pool.thread_count, advance)
        result = upscale_frames(upscaler, frames, page, sizing.size, source_page)
        return _pad_frames(result, page.layout, sizing, settings) if settings.pad else result


def _pad_frames(frames: np.ndarray, layout: Layout, sizing: Sizing, settings: Settings) -> np.ndarray:
    page = pad_page(Page(*sizing.size, layout), sizing.padded_size, settings.background_rgb, [])
    out = np.empty((*frames.shape[:-3], *page.size, layout.channel_count), layout.dtype)
    for index in np.ndindex(frames.shape[:-3]):
        np.concatenate(list(pad_strips([frames[index]], page)), out=out[index])
    return out


def _prepare_page(frames: list[np.ndarray], page: Page, planner: FramePlanner, settings: Settings) -> Page:
    """Return `page` marked as `discrete`, or else with the value ranges that `frames` have in common."""
    if planner.select_nearest([page] * len(frames), iter(frames)):
        return replace(page, discrete=True)
    return replace(page, ranges=measure_shared_ranges(frames, page.layout, settings)) if frames[1:] else page


def upscale_frames(
    upscaler: Upscaler,
    pixels: np.ndarray,
    page: Page,
    size: tuple[int, int],
    source_page: Page | None = None,
    is_scientific: bool | None = None,
) -> np.ndarray:
    """Upscale (..., height, width, channel) `pixels` to `size`. See `FramePlanner.plan_frame` for the arguments."""
    model, settings, pool = upscaler.model, upscaler.settings, upscaler.pool
    indices, planner = list(np.ndindex(pixels.shape[:-3])), FramePlanner(model, settings)
    frames = [pixels[index] for index in indices]
    page = _prepare_page(frames, page, planner, settings)
    total_pixels = len(frames) * math.prod(size)
    planned = ((frame, planner.plan_frame(frame, page, size, source_page, is_scientific)) for frame in frames)

    def upscale_frame(frame: np.ndarray, plan: FramePlan, pool: ThreadPool) -> np.ndarray:
        job = pipeline.create_job(frame, page, model, settings, size, plan)
        return job.compute_pixels(pool, lambda count: upscaler.report_progress(count / total_pixels))

    if pixels.ndim == 3:
        return upscale_frame(*next(planned), pool)
    if len(frames) >= pool.thread_count and page.height * page.width <= MAX_TILE_SIDE**2:
        results = pool.map(lambda pair: upscale_frame(*pair, ThreadPool(1)), planned)
    else:
        results = (upscale_frame(*pair, pool) for pair in planned)
    out = np.empty((*pixels.shape[:-3], *size, page.layout.channel_count), page.layout.dtype)
    for index, result in zip(indices, results, strict=True):
        out[index] = result
    return out
