"""The plan for the first frame of a file, without upscaling it: for `--dry-run -v` and `sparseup compare`."""

import contextlib
from typing import BinaryIO

import numpy as np

from sparseup.api import container_types
from sparseup.api.file import open_input
from sparseup.api.frames import PlannedFrame, mark_discrete_pages, plan_frames
from sparseup.api.page_layout import lay_out_pages
from sparseup.api.targets import STREAM_NAME
from sparseup.errors import OutputError
from sparseup.image.types import ImageData, Page
from sparseup.io import formats
from sparseup.io.convert import convert_image
from sparseup.io.formats import Format
from sparseup.io.reading import open_image
from sparseup.methods.model import Model
from sparseup.restoration.frame_planner import FramePlan, FramePlanner
from sparseup.settings import Settings


def plan_first_frame(
    image: ImageData[np.ndarray],
    source_format: Format,
    format: Format,
    model: Model,
    settings: Settings,
    names: tuple[str, str],
) -> tuple[PlannedFrame, Page]:
    """Return the first frame as `Upscaler.upscale_image` plans it, and its result's page.

    `names` are those of the input and the output.
    """
    planner, source_pages = FramePlanner(model, settings), image.pages
    try:
        image = convert_image(mark_discrete_pages(image, planner), source_format, format, settings)
        image, pages = lay_out_pages(image, source_pages, format, names[1], settings)
    except OutputError as error:
        raise OutputError(f"{names[0]}: {error}") from None
    return next(plan_frames(image, source_pages, pages, planner, names[0], settings.larger == "copy")), pages[
        0
    ]


def describe_plan(plan: FramePlan, model: Model) -> str:
    if plan.diagnosis is None:
        return "pixels replicated" if plan.nearest else "interpolated"
    return str(plan.diagnosis) if model.restores else f"denoise {plan.diagnosis.strength:g}"


def describe_first_frame(path: str, target: str, model: Model, settings: Settings) -> str:
    """Return the sizes and the diagnosis of an image file, or of the first page of a comic archive."""
    container_type = container_types.get_container_type(path)
    if path == STREAM_NAME or container_type not in (None, container_types.COMIC_ARCHIVE):
        return "diagnosed while it is upscaled"
    with contextlib.ExitStack() as stack:
        source: str | BinaryIO = path
        if container_type:
            from sparseup.io.archive import ComicArchive

            archive = ComicArchive(stack.enter_context(open_input(path)), path)
            source, target = archive.open_page(archive.pages[0]), STREAM_NAME
        source_format, image = stack.enter_context(open_image(source, settings.max_pixels))
        format = formats.select_output_format(target, settings.format) or source_format
        frame, page = plan_first_frame(image, source_format, format, model, settings, (path, target))
    sizes = f"{image.pages[0].width}x{image.pages[0].height} to {page.width}x{page.height}"
    return f"{sizes}, {describe_plan(frame.plan, model)}"
