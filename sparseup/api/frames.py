"""Application of a `FramePlanner` to the lazily decoded frames of an image file."""

import contextlib
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import chain
from typing import Literal, NamedTuple

import numpy as np

from sparseup.errors import InputError
from sparseup.image.types import ImageData, Page, map_unique_pages
from sparseup.restoration.frame_planner import FramePlan, FramePlanner
from sparseup.restoration.plan import CLEAN_PLAN

OrderedStep = Literal["reserve", "plan"]
_COPY_PLAN = FramePlan(None, CLEAN_PLAN, CLEAN_PLAN, nearest=True)


class PlannedFrame(NamedTuple):
    page: Page
    pixels: np.ndarray
    delay: Fraction
    plan: FramePlan


class SequencePosition:
    """The position of an image in a stream whose images are processed in parallel, with one `planner`.

    Planning must follow the stream's order. So must reserving memory, or an image could wait for its predecessor
    while it has the memory that its predecessor waits for.
    """

    def __init__(self, planner: FramePlanner, previous: "SequencePosition | None" = None) -> None:
        self.planner = planner
        self._done: dict[OrderedStep, threading.Event] = {
            "reserve": threading.Event(),
            "plan": threading.Event(),
        }
        self._previous_done = previous._done if previous else None

    @contextlib.contextmanager
    def run_in_order(self, step: OrderedStep) -> Iterator[None]:
        if self._previous_done:
            self._previous_done[step].wait()
        yield
        self._done[step].set()

    def close(self) -> None:
        """Unblock the next image, also after an error."""
        for event in self._done.values():
            event.set()


def mark_discrete_pages(image: ImageData[np.ndarray], planner: FramePlanner) -> ImageData[np.ndarray]:
    """Return `image` with all its frames, and its pages marked `discrete` if `planner` selects nearest neighbour."""
    decoded: deque[tuple[np.ndarray, Fraction]] = deque()

    def decode_frames() -> Iterator[np.ndarray]:
        for frame in image.frames:
            decoded.append(frame)
            yield frame[0]

    pages = image.pages
    if planner.select_nearest(pages, decode_frames()):
        pages = map_unique_pages(lambda page: replace(page, discrete=True), pages)
    elif not decoded:
        return image
    return replace(
        image, pages=pages, frames=chain((decoded.popleft() for _ in range(len(decoded))), image.frames)
    )


def plan_frames(
    image: ImageData[np.ndarray],
    source_pages: Sequence[Page],
    output_pages: Sequence[Page],
    planner: FramePlanner,
    name: str,
    copies_same_size: bool = False,
) -> Iterator[PlannedFrame]:
    """The frames of an animation or a scientific stack are one sequence. Each page of a document is its own.

    `copies_same_size` is for `--larger copy`: a page that keeps its size then keeps its pixels too.
    """
    frames = zip(image.pages, image.frames, source_pages, output_pages, strict=False)
    for index, (page, (pixels, delay), source_page, output_page) in enumerate(frames):
        if index and image.loop_count is None and not source_page.is_scientific:
            planner.start_sequence()
        if copies_same_size and output_page.size == page.size:
            yield PlannedFrame(page, pixels, delay, _COPY_PLAN)
            continue
        try:
            plan = planner.plan_frame(pixels, page, output_page.content_size, source_page)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
        yield PlannedFrame(page, pixels, delay, plan)
