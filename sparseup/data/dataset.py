"""Finding and reading the images that models are trained and scored on."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sparseup.errors import InputError
from sparseup.image import resample
from sparseup.image.value_range import ValueRange, measure_value_range
from sparseup.io.reading import MAX_PIXELS, Still, open_image, read_stills
from sparseup.io.search import ImageSearch

PathArgument = str | os.PathLike[str]
_VALUE_LIMITS = (-3, 4)
"""Normalised high-bit-depth values are clipped to these, so that a hot pixel cannot destabilise training."""


class Original(NamedTuple):
    """An image and any low-resolution version of it: uint8 or float32 around 0..1, with 1 or 3 channels."""

    name: str
    high_res: np.ndarray
    low_res: np.ndarray | None = None
    compression: int = 0
    """The compression that the header of `low_res` declares."""
    is_scientific: bool = False
    drawn: float = 0
    """The illustration score, as in `Diagnosis`."""

    @property
    def scale(self) -> int | None:
        return None if self.low_res is None else len(self.high_res) // len(self.low_res)


class ImageFile(NamedTuple):
    high_res_path: Path
    low_res_paths: tuple[Path, ...] | None
    """The low-resolution files of the same name, if pairs were requested."""


class PairError(InputError):
    """A pair whose sizes do not agree with the scale."""


def find_images(paths: Iterable[PathArgument], low_res: PathArgument | None) -> list[ImageFile]:
    """Return the files among `paths` and the images under its directories, except those under `low_res`."""
    low_res_paths = defaultdict(list)
    for name, path in _list_images(Path(low_res)) if low_res is not None else ():
        low_res_paths[name].append(path)
    excluded = {path.resolve() for paths in low_res_paths.values() for path in paths}
    paths = [Path(root) for root in paths]
    matches = {path.resolve(): (name, path) for root in paths for name, path in _list_images(root)}
    sources = [
        ImageFile(path, None if low_res is None else tuple(low_res_paths[name]))
        for resolved, (name, path) in matches.items()
        if resolved not in excluded
    ]
    if not sources:
        raise InputError(f"{', '.join(map(str, paths))}: no images found.")
    return sources


def _list_images(root: Path) -> list[tuple[Path, Path]]:
    """Return each image's name relative to `root`, without its extension, and its path."""
    if not os.path.exists(root):
        raise InputError(f"{root}: no such file or directory.")
    if not root.is_dir():
        return [(Path(root.stem), root)]
    search = ImageSearch()
    search.walk(os.fspath(root))
    # An unreadable directory is reported later, like an unreadable file.
    matches = [*search.matches, *((directory, directory) for directory in search.failures)]
    return [(Path(os.path.splitext(name)[0]), Path(path)) for path, name in matches]


def count_pages(source: ImageFile) -> int:
    """Return 1 for an animation, and for a file whose error `read_pages` will report."""
    try:
        with open_image(source.high_res_path, MAX_PIXELS) as (_, image):
            return len(image.pages) if image.loop_count is None else 1
    except InputError:
        return 1


def read_pages(
    source: ImageFile, scale: int | None = None, training: bool = False
) -> Iterator[Original | InputError]:
    """Yield each page, or the reason why it cannot be used. Raises PairError.

    For `training`, a lossy image is halved, and a high-bit-depth one gets the value range that `upscale` would use,
    so its highlights exceed 1. For scoring, its full range is 0..1.
    """
    pages, low_res_paths = count_pages(source), source.low_res_paths
    try:
        if low_res_paths is not None and len(low_res_paths) != 1:
            count = len(low_res_paths) or "no"
            raise InputError(
                f"{source.high_res_path}: has {count} low-resolution images of the same name, and needs one."
            )
        if low_res_paths and (low_res_page_count := count_pages(ImageFile(low_res_paths[0], None))) != pages:
            raise InputError(
                f"{source.high_res_path}: has {pages} pages, and {low_res_paths[0]} has {low_res_page_count}."
            )
        for number, stills in enumerate(
            zip(*map(read_stills, [source.high_res_path, *(low_res_paths or ())]), strict=True), 1
        ):
            name = f"{source.high_res_path}, page {number}" if pages > 1 else str(source.high_res_path)
            try:
                if low_res_paths:
                    yield _build_pair(name, stills[0], str(low_res_paths[0]), stills[1], scale, training)
                else:
                    yield _build_original(name, stills[0], training)
            except PairError:
                raise
            except InputError as error:
                yield error
    except PairError:
        raise
    except InputError as error:
        yield error


def _build_original(name: str, still: Still, training: bool) -> Original:
    (high_res,) = _normalise_range([_extract_colour_channels(still, name)], training)
    if training and still.compression and min(high_res.shape[:2]) > 1:
        high_res = resample.downscale(crop_to_multiple(high_res, 2), 2, "lanczos")
    return Original(name, high_res, is_scientific=still.is_scientific)


def _build_pair(
    name: str, still: Still, low_res_name: str, low_res_still: Still, scale: int | None, training: bool
) -> Original:
    high_res, low_res = (
        _extract_colour_channels(still, name),
        _extract_colour_channels(low_res_still, low_res_name),
    )
    scale = scale or max(1, round(max(high_res.shape[:2]) / max(low_res.shape[:2])))
    if any(
        abs(high_res_side - scale * low_res_side) >= scale
        for high_res_side, low_res_side in zip(high_res.shape[:2], low_res.shape, strict=False)
    ):
        sizes = ["{1}x{0}".format(*pixels.shape) for pixels in (high_res, low_res)]
        raise PairError(f"{name} is {sizes[0]} and {low_res_name} is {sizes[1]}, which is not x{scale}.")
    height, width = (
        min(high_res_side // scale, low_res_side)
        for high_res_side, low_res_side in zip(high_res.shape[:2], low_res.shape, strict=False)
    )
    high_res, low_res = high_res[: height * scale, : width * scale], low_res[:height, :width]
    if high_res.dtype != low_res.dtype:
        high_res, low_res = (
            high_res / np.float32(still.layout.peak),
            low_res / np.float32(low_res_still.layout.peak),
        )
    channel_count = max(high_res.shape[2], low_res.shape[2])
    high_res, low_res = _normalise_range(
        [pixels.repeat(channel_count // pixels.shape[2], 2) for pixels in (high_res, low_res)], training
    )
    return Original(name, high_res, low_res, low_res_still.compression, low_res_still.is_scientific)


def crop_to_multiple(pixels: np.ndarray, multiple: int) -> np.ndarray:
    return pixels[: len(pixels) // multiple * multiple, : pixels.shape[1] // multiple * multiple]


def _extract_colour_channels(still: Still, name: str) -> np.ndarray:
    """Return the channels that a model processes together, premultiplied by alpha."""
    layout = still.layout
    pixels = still.pixels[..., : layout.model_channel_count]
    if layout.alpha is not None and not layout.premultiplied:
        opacity = still.pixels[..., layout.alpha, None]
        pixels = (pixels * (opacity / np.float32(layout.peak))).astype(pixels.dtype)
    if pixels.dtype.kind == "f" and not (np.abs(pixels) < np.float64(1e30)).all():
        raise InputError(f"{name}: has NaN or infinite pixels.")
    return pixels


def _normalise_range(images: list[np.ndarray], training: bool) -> list[np.ndarray]:
    if images[0].dtype == np.uint8:
        return [np.ascontiguousarray(pixels) for pixels in images]
    if training:
        value_range = measure_value_range(images[-1])
    else:
        low, high = float(images[0].min()), float(images[0].max())
        value_range = ValueRange(low, high - low or 1)
    return [
        value_range.to_model(pixels).clip(*_VALUE_LIMITS).astype(np.float32, copy=False) for pixels in images
    ]
