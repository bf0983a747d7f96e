"""Computation of a preview. Each panel is a window of the result that `upscale` gives with its options."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sparseup import pipeline
from sparseup.api import container_types
from sparseup.api.first_frame import describe_plan, plan_first_frame
from sparseup.api.reference import resolve_reference
from sparseup.api.sizing import Sizing, compute_sizing
from sparseup.api.targets import STREAM_NAME
from sparseup.errors import InputError, OptionError
from sparseup.image.types import NO_DELAY, ImageData
from sparseup.io import formats
from sparseup.io.reading import open_image
from sparseup.pipeline.nearest import NearestUpscaleJob
from sparseup.preview.display import convert_for_display, measure_display_range
from sparseup.preview.region import Region, centre_region, find_detailed_region
from sparseup.preview.types import Panel, Preview
from sparseup.runtime.processors import count_usable_cpus
from sparseup.runtime.thread_pool import ThreadPool
from sparseup.settings import Settings

_MAX_PANEL_SIDE = 4096


class Variant(NamedTuple):
    label: str
    settings: Settings


def render_preview(
    path: str, variants: Sequence[Variant], panel_size: tuple[int, int], centre: tuple[int, int] | None = None
) -> Preview:
    """Upscale one region of the first page of `path` with each of `variants`, the first of which sets the limits.

    `panel_size` is the largest (height, width) of a panel. `centre` is (y, x) in input pixels. Panels of a lower scale
    than the others are magnified by replication.
    """
    if container_type := container_types.get_container_type(path):
        raise InputError(f"{path}: is {container_type.description}. Extract one image from it to compare.")
    with open_image(path, variants[0].settings.max_pixels) as (_, image):
        page, (pixels, _) = image.pages[0], next(image.frames)
    sizings = [compute_sizing(*page.size, variant.settings, page.metadata) for variant in variants]
    # Crops are centred, so their intersection has the largest offsets and the smallest sides.
    top, left = (max(sizing.crop[axis] for sizing in sizings) for axis in (0, 1))
    height, width = (min(sizing.crop[axis] for sizing in sizings) for axis in (2, 3))
    bounds = Region(range(top, top + height), range(left, left + width))
    largest = max(sizings, key=lambda sizing: math.prod(sizing.size) / math.prod(sizing.crop[2:]))
    factors = [largest.size[axis] / largest.crop[2 + axis] for axis in (0, 1)]
    if max(factors) > _MAX_PANEL_SIDE:
        raise OptionError(f"A preview shows scales of up to {_MAX_PANEL_SIDE}, not {max(factors):,.0f}.")
    region_height, region_width = (
        max(1, int(side / factor)) for side, factor in zip(panel_size, factors, strict=True)
    )
    if centre is None:
        region = find_detailed_region(pixels, page.layout, bounds, (region_height, region_width))
    elif centre[0] in bounds.rows and centre[1] in bounds.columns:
        region = centre_region(bounds, (region_height, region_width), centre)
    else:
        raise OptionError(
            f"--at {centre[1]},{centre[0]} is outside the image: "
            f"X is {left} to {left + width - 1}, and Y is {top} to {top + height - 1}."
        )
    rows, columns = _map_region(region, largest)
    display_range = measure_display_range(region.crop(pixels), page)

    def magnify(window: np.ndarray) -> np.ndarray:
        return NearestUpscaleJob(window, (len(rows), len(columns)), ()).compute_pixels(ThreadPool(1))

    def render_panel(variant: Variant, sizing: Sizing) -> Panel:
        model = pipeline.load_configured_model(variant.settings)
        settings = resolve_reference(variant.settings, model)
        # TIFF stores every layout at any size, so it causes no conversion.
        still = ImageData([page], iter([(pixels, NO_DELAY)]))
        frame, _ = plan_first_frame(still, formats.TIFF, formats.TIFF, model, settings, (path, STREAM_NAME))
        job = pipeline.create_job(frame.pixels, frame.page, model, settings, sizing.size, frame.plan)
        window = magnify(job.compute_window(*_map_region(region, sizing)))
        description = describe_plan(frame.plan, model) if model.denoises or not frame.plan.uses_model else ""
        window_page = replace(page, layout=frame.page.layout)
        return Panel(variant.label, description, convert_for_display(window, window_page, display_range))

    source = convert_for_display(magnify(region.crop(pixels)), page, display_range)
    with ThreadPool(variants[0].settings.threads or count_usable_cpus()) as pool:
        panels = list(pool.map(lambda pair: render_panel(*pair), zip(variants, sizings, strict=True)))
    y, x = (span.start + len(span) // 2 for span in region)
    caption = (
        f"{page.width}x{page.height} to {largest.size[1]}x{largest.size[0]}. "
        f"Showing {len(region.columns)}x{len(region.rows)} input pixels at {x},{y}."
    )
    return Preview(os.path.basename(path), caption, [Panel("input", "magnified", source), *panels])


def _map_region(region: Region, sizing: Sizing) -> tuple[range, range]:
    """Return the rows and columns of the result that show `region` of the input."""
    spans = []
    for axis, span in enumerate(region):
        offset, factor = sizing.crop[axis], sizing.size[axis] / sizing.crop[2 + axis]
        start, stop = (round((position - offset) * factor) for position in (span.start, span.stop))
        start = min(start, sizing.size[axis] - 1)
        spans.append(range(start, max(stop, start + 1)))
    return spans[0], spans[1]
