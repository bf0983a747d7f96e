"""Upscaling of the raster images of a PDF in place. Nothing else in the document changes."""

import hashlib
import math
from dataclasses import replace
from typing import BinaryIO

import numpy as np
from pikepdf import Name, Pdf, Stream

from sparseup import pipeline
from sparseup.api.result import Result
from sparseup.api.targets import Target
from sparseup.api.upscaler import Upscaler
from sparseup.errors import InputError, OptionError, OutputError
from sparseup.image.types import Page, assemble
from sparseup.io.pdf import document, rasters
from sparseup.io.pdf.placement import Placement, find_placements
from sparseup.io.pdf.rasters import Raster
from sparseup.options import get_flag_name
from sparseup.restoration.diagnosis import Diagnosis
from sparseup.restoration.frame_planner import FramePlanner
from sparseup.settings import Settings

Size = tuple[int, int]
"""A height and a width in pixels."""

MIN_SIDE = 8
"""An image with a shorter side is a rule, a gradient or a fill, and is left as it is."""
_DPI_TOLERANCE = 0.02
"""Page sizes are rounded, so an image this far below --dpi already has that resolution."""
_MIN_SCAN_SIDE = 512
"""A smaller bilevel image is taken for a barcode or an icon, whose pixels are replicated."""


def compute_output_size(size: Size, placement: Placement, settings: Settings) -> Size:
    """Return the size for an image or mask of `size` pixels that is drawn at `placement`. It is never smaller."""
    if min(size) < MIN_SIDE:
        return size
    scaled = settings.compute_output_size(*size)
    if isinstance(settings.dpi, str):
        return scaled
    limits = scaled if settings.scale else (2**40, 2**40)
    targets = placement.height * settings.dpi, placement.width * settings.dpi
    height, width = (
        side if side >= target * (1 - _DPI_TOLERANCE) else round(min(limit, target))
        for side, target, limit in zip(size, targets, limits, strict=True)
    )
    return height, width


def upscale_pdf(upscaler: Upscaler, stream: BinaryIO, name: str, target: Target) -> Result:
    settings = upscaler.settings
    for option in ("width", "height", "fit", "fill"):
        if getattr(settings, option) is not None:
            raise OptionError(
                f"{name}: a PDF keeps its page size, so use --scale or --dpi, not {get_flag_name(option)}."
            )
    with document.open_document(stream, name) as pdf:
        placements = find_placements(pdf, name)
        pixel_counts = [_check_limits(placement, name, settings) for placement in placements]
        images, total = _ImageUpscaler(upscaler, pdf), max(1, sum(pixel_counts))
        with target.open() as file:
            for placement, pixel_count in zip(placements, pixel_counts, strict=True):
                images.upscale_image(placement, pixel_count / total)
            if settings.strip:
                document.strip_metadata(pdf, settings.max_pixels)
            document.save_document(pdf, file)
        notices = images.notices
        if pdf.get_warnings():
            notices.append("Its structure has errors, which are repaired where possible. Check the result.")
    if not images.sizes:
        notices.append(
            "No image needs upscaling, so it is copied."
            if placements
            else "It has no raster images, so it is copied."
        )
        return Result(name, target.name, "done", frames=0, notices=tuple(notices))
    input_size, output_size = images.sizes[0]
    sizes = input_size[::-1], output_size[::-1]
    return upscaler.build_result(name, target, sizes, len(images.sizes), images.diagnosis, notices)


def _get_mask(image: Stream) -> tuple[str, Stream | None]:
    """Return the key and the stream of the mask of `image`. A soft mask overrides a stencil."""
    key = "/SMask" if isinstance(image.get("/SMask"), Stream) else "/Mask"
    return key, mask if isinstance(mask := image.get(key), Stream) else None


def _check_limits(placement: Placement, name: str, settings: Settings) -> int:
    """Raise an error if the image or its mask is too large. Return the number of pixels to compute for them."""
    total, description = 0, f"{name}: an image on page {placement.page_number}"
    for image in (placement.image, _get_mask(placement.image)[1]):
        size = (0, 0) if image is None else rasters.read_size(image)
        if math.prod(size) > settings.max_pixels:
            raise InputError(
                f"{description} has {math.prod(size):,} pixels, "
                f"and the limit is {settings.max_pixels:,}. See --max-pixels."
            )
        if (output_size := compute_output_size(size, placement, settings)) != size:
            try:
                pipeline.check_result_size(math.prod(output_size), settings)
            except OutputError as error:
                raise OutputError(f"{description}: {error}") from None
            total += math.prod(output_size)
    return total


class _ImageUpscaler:
    """Replaces the images of one document. A mask may be shared, so its result is a new object."""

    def __init__(self, upscaler: Upscaler, pdf: Pdf) -> None:
        self._upscaler, self._pdf = upscaler, pdf
        self._masks: dict[tuple[tuple[int, int] | None, bytes], Stream] = {}
        self.sizes: list[tuple[Size, Size]] = []
        """Of each replaced image, before and after."""
        self.diagnosis: Diagnosis | None = None
        """Of the first."""
        self.notices: list[str] = []

    def upscale_image(self, placement: Placement, progress_fraction: float) -> None:
        if not progress_fraction:
            return
        settings, image = self._upscaler.settings, placement.image
        mask_key, mask_image = _get_mask(image)
        try:
            raster = rasters.decode_raster(image, settings.max_pixels)
            mask = (
                raster.key_mask
                if mask_image is None
                else rasters.decode_raster(mask_image, settings.max_pixels)
            )
        except rasters.UndecodableImageError as error:
            self.notices.append(
                f"An image on page {placement.page_number} cannot be decoded ({error}), and is left as it is."
            )
            self._upscaler.report_progress(progress_fraction)
            return
        size = compute_output_size(raster.page.size, placement, settings)
        # With a /Matte, the colours are premultiplied, and the mask must have the size of the image.
        has_matte = mask_image is not None and "/Matte" in mask_image
        pixels = opacity = None
        with self._upscaler.pool.reserve_memory(3 * math.prod(size) * raster.pixels[0, 0].nbytes):
            if size != raster.page.size and mask and not has_matte and _is_alpha_channel(mask, raster):
                layout = replace(raster.page.layout, extras=(*raster.page.layout.extras, "alpha"))
                joined = replace(
                    raster,
                    pixels=np.dstack([raster.pixels, mask.pixels]),
                    page=replace(raster.page, layout=layout),
                )
                pixels, opacity = np.split(
                    self._upscale_raster(joined, size, progress_fraction), [-1], axis=2
                )
            else:
                if size != raster.page.size:
                    pixels = self._upscale_raster(raster, size, progress_fraction, restore=not has_matte)
                if (
                    mask
                    and (
                        mask_size := size
                        if has_matte
                        else compute_output_size(mask.page.size, placement, settings)
                    )
                    != mask.page.size
                ):
                    opacity = self._upscale_raster(
                        mask, mask_size, progress_fraction * (pixels is None), restore=False
                    )
            if mask and opacity is not None:
                image[mask_key] = self._create_mask(mask_image, mask, opacity)
            if pixels is not None:
                rasters.encode_raster(image, raster, pixels, settings.quality, self._upscaler.pool)
        self.sizes.append((raster.page.size, size))

    def _upscale_raster(
        self, raster: Raster, size: Size, progress_fraction: float, restore: bool = True
    ) -> np.ndarray:
        upscaler, page, settings = self._upscaler, raster.page, self._upscaler.settings
        if raster.is_bilevel or not restore:  # The dots of a halftone are not noise.
            settings = replace(settings, restore=False, denoise="auto", deblur="auto")
        planner = FramePlanner(upscaler.model, settings)
        if raster.is_bilevel:
            is_discrete = planner.requires_nearest or (
                settings.content == "auto" and max(page.size) < _MIN_SCAN_SIDE
            )
        else:
            is_discrete = planner.select_nearest([page], iter([raster.pixels]))
        page = replace(page, discrete=is_discrete)
        plan = planner.plan_frame(raster.pixels, page, size, is_scientific=False)
        job = pipeline.create_job(raster.pixels, page, upscaler.model, settings, size, plan)
        if restore and not self.sizes:
            self.diagnosis = plan.diagnosis
        strips = job.compute_strips(
            upscaler.pool,
            upscaler.thread_budget,
            lambda pixel_count: upscaler.report_progress(progress_fraction * pixel_count / math.prod(size)),
        )
        pixels = assemble(Page(*size, page.layout), strips)
        self.notices += job.notices if restore else ()
        return pixels

    def _create_mask(self, original: Stream | None, mask: Raster, opacity: np.ndarray) -> Stream:
        """Return a mask object for `opacity`, like `original`, or a stencil if that is None."""
        digest = hashlib.blake2b(str(opacity.shape).encode())
        digest.update(np.ascontiguousarray(opacity).data)
        key = None if original is None else original.objgen, digest.digest()
        if key not in self._masks:
            stream = self._masks[key] = Stream(self._pdf, b"", Type=Name.XObject, Subtype=Name.Image)
            entries = {"/ImageMask": True} if original is None else original
            for entry in set(entries.keys()) - {"/Length", "/Filter", "/DecodeParms"}:
                stream[entry] = entries[entry]
            rasters.encode_raster(stream, mask, opacity, None, self._upscaler.pool)
        return self._masks[key]


def _is_alpha_channel(mask: Raster, raster: Raster) -> bool:
    """Whether `mask` can be upscaled with `raster`, which keeps the colours that it hides from bleeding in."""
    layout = raster.page.layout
    return (
        (mask.page.size, mask.page.layout.depth, mask.page.layout.channel_count)
        == (raster.page.size, layout.depth, 1)
        and not raster.is_bilevel
        and layout.alpha is None
    )
