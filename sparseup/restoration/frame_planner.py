"""The one policy for the frames of every source: nearest neighbour or the model, and with which diagnosis."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Protocol

import numpy as np

from sparseup.errors import InputError
from sparseup.image import pixel_art_detection
from sparseup.image.metadata.panorama import covers_360_degrees
from sparseup.image.types import Page, map_unique_pages
from sparseup.restoration.analysis import estimate_degradations
from sparseup.restoration.diagnosis import CLEAN, Diagnosis
from sparseup.restoration.options import RestorationOptions
from sparseup.restoration.pixel_grid import PixelGrid, detect_pixel_grid
from sparseup.restoration.plan import (
    CLEAN_PLAN,
    RestorationPlan,
    TextureDefaults,
    add_texture,
    apply_options,
    plan_restoration,
)
from sparseup.restoration.scene_cuts import Thumbnail
from sparseup.restoration.tracking import DiagnosisTracker

if TYPE_CHECKING:
    from sparseup.restoration.estimator import Estimator

NEAREST_NOTICE = "Detected as pixel art or a class map, so its pixels are replicated. See --content."
GRID_NOTICE = "It was already upscaled by pixel replication, so its original {}x{} pixels are used."
SCIENTIFIC_MESSAGE = (
    "The image looks like scientific data, and this model invents detail. "
    "Use -m default, or confirm with --content photo or --content art."
)

MAX_VOTE_BYTES = 64 << 20
"""Only the first frames of an animation, up to this size, vote on whether it is pixel art."""
MAX_VOTE_COUNT = 16
MAX_PLAIN_FRAME_COLOURS = 16
"""In a stream of pixel art or class maps, a frame with at most this many colours is replicated too."""


class ModelTraits(Protocol):
    """What the planner needs to know of a `Model`."""

    @property
    def scales(self) -> tuple[int, ...]: ...
    @property
    def kernel(self) -> str: ...
    @property
    def denoises(self) -> bool: ...
    @property
    def restores(self) -> bool: ...
    @property
    def estimator(self) -> "Estimator | None": ...
    @property
    def texture_defaults(self) -> TextureDefaults | None: ...


@dataclass(frozen=True)
class FramePlan:
    """How one frame is upscaled."""

    diagnosis: Diagnosis | None
    """What is applied, for reports only. None if the model does not run."""
    colour: RestorationPlan
    alpha: RestorationPlan
    nearest: bool = False
    """Whether pixels are replicated, so that no new values are created."""
    grid: PixelGrid | None = None
    """The cells to upscale in place of the pixels, if the input was replicated before."""
    is_panorama: bool = False
    """Whether the left and right edges join."""
    notices: tuple[str, ...] = ()

    @property
    def uses_model(self) -> bool:
        return self.diagnosis is not None


_ALPHA_PLAN = plan_restoration(CLEAN, role="alpha")


class FramePlanner:
    """Plans the frames of one array, file or stream. Call it in frame order, from one thread at a time.

    First `select_nearest` decides the method for each image, and its pages are marked `discrete` accordingly.
    Then `plan_frame` is called for each frame. A frame of another size starts a new sequence.
    """

    def __init__(self, model: ModelTraits, options: RestorationOptions) -> None:
        assert options.like is None, "api.reference.resolve_reference replaces it with a diagnosis"
        self._model, self._options = model, options
        is_filter = not model.scales
        self.requires_nearest = options.content == "pixels" or (is_filter and model.kernel == "nearest")
        self._detects_nearest = options.content == "auto" and not is_filter
        self._nearest_by_size: tuple[tuple[int, int], bool] | None = None
        self._frame_counts: Counter[Diagnosis] = Counter()
        self.start_sequence()

    def start_sequence(self) -> None:
        """Make the next frame independent of the earlier ones, as for each page of a document."""
        self._size = 0, 0
        self._tracker: DiagnosisTracker | None = None
        self._stack_estimate: Diagnosis | None = None
        self._grid: PixelGrid | None = None

    def select_nearest(self, pages: Sequence[Page], frames: Iterator[np.ndarray]) -> bool:
        """Return whether the image of `pages` is pixel art or a class map. Consumes only the `frames` it needs.

        A title or a fade may resemble pixel art, so the majority of the frames must. Blank frames abstain. In a
        stream, the first image that is not pixel art rules it out for those that follow.
        """
        if not self._detects_nearest:
            return self.requires_nearest
        size = pages[0].size
        was_nearest = (
            self._nearest_by_size[1] if self._nearest_by_size and self._nearest_by_size[0] == size else None
        )
        if was_nearest is False or not all(map_unique_pages(pixel_art_detection.is_candidate, pages)):
            self._nearest_by_size = size, False
            return False
        votes = byte_count = 0
        for index, page in enumerate(pages):
            if votes < 0 or byte_count > MAX_VOTE_BYTES:
                break
            pixels, byte_count = next(frames), byte_count + page.nbytes
            if index % (1 + len(pages) // MAX_VOTE_COUNT):
                continue
            if is_discrete(pixels, page) or (
                was_nearest and _count_sampled_colours(pixels) <= MAX_PLAIN_FRAME_COLOURS
            ):
                votes += 1
            elif not _is_blank(pixels):
                votes -= 1
        if votes:
            self._nearest_by_size = size, votes > 0
        return votes > 0

    def plan_frame(
        self,
        pixels: np.ndarray,
        page: Page,
        output_size: tuple[int, int],
        source_page: Page | None = None,
        is_scientific: bool | None = None,
    ) -> FramePlan:
        """Plan the upscaling of (height, width, channel) `pixels` to the height and width `output_size`.

        `source_page` is `page` as it was read, before any conversion, cropping or stripping of metadata.
        `is_scientific` overrides that property of it.
        """
        model, options, source_page = self._model, self._options, source_page or page
        notices: tuple[str, ...] = ()
        if page.discrete:
            notices = () if self.requires_nearest else (NEAREST_NOTICE,)
            notices += tuple(
                f"{name} has no effect on replicated pixels." for name in options.explicit_options
            )
            return FramePlan(None, CLEAN_PLAN, CLEAN_PLAN, nearest=True, notices=notices)
        is_panorama = page.width == source_page.width and covers_360_degrees(source_page.metadata.xmp)
        is_downscale = output_size[0] < page.height and output_size[1] < page.width
        if not model.scales or (is_downscale and not (options.explicit_options and model.denoises)):
            return FramePlan(None, CLEAN_PLAN, CLEAN_PLAN, is_panorama=is_panorama)
        is_scientific = options.content == "auto" and (
            source_page.is_scientific if is_scientific is None else is_scientific
        )
        if is_scientific and model.texture_defaults:
            raise InputError(SCIENTIFIC_MESSAGE)
        if page.size != self._size or (self._grid and not self._grid.matches(pixels)):
            self.start_sequence()
            self._size = page.size
            if model.restores and options.restore and not is_downscale:
                self._grid = _detect_photograph_grid(pixels, page)
        if self._grid:
            pixels = self._grid.extract_cells(pixels)
            notices = (GRID_NOTICE.format(pixels.shape[1], len(pixels)),)
        estimate = options.diagnosis or self._track_estimate(pixels, page, is_scientific)
        diagnosis = content_diagnosis = apply_options(
            estimate, options, is_scientific and not options.diagnosis
        )
        if not model.restores:
            diagnosis = estimate = Diagnosis(compression=diagnosis.strength if model.denoises else 0.0)
        self._frame_counts[diagnosis] += 1
        colour = plan_restoration(diagnosis, options, "colour", estimate, is_scientific)
        if model.texture_defaults:
            colour = add_texture(colour, content_diagnosis, options, model.texture_defaults)
        return FramePlan(
            diagnosis, colour, _ALPHA_PLAN, grid=self._grid, is_panorama=is_panorama, notices=notices
        )

    @property
    def most_frequent_diagnosis(self) -> Diagnosis | None:
        """The diagnosis to report for a sequence. None if the model ran on no frame."""
        return self._frame_counts.most_common(1)[0][0] if self._frame_counts else None

    def _track_estimate(self, pixels: np.ndarray, page: Page, is_scientific: bool) -> Diagnosis:
        """A scientific stack has one estimate, so that its values stay comparable. Other frames are tracked."""
        keep_texture = self._options.denoise == "auto"
        estimate = partial(estimate_degradations, self._model.estimator, pixels, page, keep_texture)
        if is_scientific:
            diagnosis = self._stack_estimate or estimate()
            if not self._stack_estimate and not _is_blank(pixels):
                self._stack_estimate = diagnosis
            return diagnosis
        value_span = page.ranges[0].span if page.ranges else page.layout.peak
        thumbnail = Thumbnail(pixels[..., : page.layout.model_channel_count], value_span)
        if self._tracker:
            return self._tracker.track_frame(thumbnail, estimate)
        self._tracker = DiagnosisTracker(thumbnail, estimate())
        return self._tracker.diagnosis


def _detect_photograph_grid(pixels: np.ndarray, page: Page) -> PixelGrid | None:
    """Return the grid of an 8-bit image that was upscaled by replication, unless it is pixel art."""
    grid = (
        None
        if page.compression or page.is_scientific or pixels.dtype != np.uint8
        else detect_pixel_grid(pixels)
    )
    if grid is None:
        return None
    cells = grid.extract_cells(pixels)
    return None if is_discrete(cells, replace(page, height=len(cells), width=cells.shape[1])) else grid


def _is_blank(pixels: np.ndarray) -> bool:
    return all(
        (part == pixels[0, 0]).all() for part in (pixels[len(pixels) // 2], pixels)
    )  # One row mostly decides.


def is_discrete(pixels: np.ndarray, page: Page) -> bool:
    """Whether one frame of (height, width, channel) `pixels` is pixel art or a class map."""
    return pixel_art_detection.is_class_map(pixels, page) or pixel_art_detection.is_sprite(pixels, page)


def _count_sampled_colours(pixels: np.ndarray) -> int:
    sample = pixels[:: 1 + len(pixels) // 48, :: 1 + pixels.shape[1] // 48]
    return len(np.unique(sample.reshape(-1, pixels.shape[2]), axis=0))
