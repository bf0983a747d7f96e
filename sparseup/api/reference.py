"""`--like`: the diagnosis of a reference image."""

import os
from dataclasses import replace
from typing import TypeVar

from sparseup.errors import OptionError
from sparseup.image import palette
from sparseup.io.reading import open_image
from sparseup.methods.model import Model
from sparseup.restoration.frame_planner import FramePlanner
from sparseup.restoration.options import RestorationOptions
from sparseup.settings import Settings

S = TypeVar("S", bound=Settings)


def resolve_reference(settings: S, model: Model) -> S:
    """Return `settings` with `like` replaced by the diagnosis of that image's first frame."""
    if settings.like is None:
        return settings
    if settings.content == "pixels" or not model.denoises:
        raise OptionError("--like needs a model that restores, and does not apply to --content pixels.")
    with open_image(os.fspath(settings.like), settings.max_pixels) as (_, image):
        page, (pixels, _) = image.pages[0], next(image.frames)
    if page.layout.palette:
        pixels, page = (
            palette.expand(pixels, page.layout),
            replace(page, layout=palette.get_expanded_layout(page.layout)),
        )
    plan = FramePlanner(model, RestorationOptions(content=settings.content)).plan_frame(
        pixels, page, page.size
    )
    return replace(settings, like=None, diagnosis=plan.diagnosis)
