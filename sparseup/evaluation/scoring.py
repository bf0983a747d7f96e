"""Evaluation of models and interpolation filters against ground-truth images."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import numpy as np

from sparseup.api.arrays import upscale_frames
from sparseup.api.upscaler import Upscaler
from sparseup.data import dataset
from sparseup.data.dataset import Original, PathArgument
from sparseup.data.degradation_ops import get_value_limits
from sparseup.data.degrade import Degradation, choose_degradation
from sparseup.errors import InputError, OptionError
from sparseup.evaluation import metrics
from sparseup.image.types import Layout, Page
from sparseup.image.value_range import get_white_level
from sparseup.methods.bundle import load_model
from sparseup.methods.checks import SCALES
from sparseup.methods.model import Model
from sparseup.options import check_number
from sparseup.runtime.processors import count_usable_cpus
from sparseup.runtime.thread_pool import ThreadPool
from sparseup.settings import Settings

_SSIM_WINDOW_SIZE = 11


@dataclass(frozen=True)
class Score:
    model: str
    scale: int
    psnr: float
    ssim: float
    seconds: float
    image: str | None = None
    """None in a summary."""


@dataclass(frozen=True)
class Report:
    images: list[Score]
    skipped: list[str]
    """An error message for each image that could not be scored."""

    @property
    def summary(self) -> list[Score]:
        """Mean PSNR and SSIM, and total time, for each scale and model."""
        groups: dict[tuple[str, int], list[Score]] = {}
        for score in self.images:
            groups.setdefault((score.model, score.scale), []).append(score)
        return [
            Score(
                *key,
                fmean(s.psnr for s in scores),
                fmean(s.ssim for s in scores),
                sum(s.seconds for s in scores),
            )
            for key, scores in sorted(groups.items(), key=lambda item: item[0][1])
        ]


class Trial(NamedTuple):
    """The output and the score of each model, for one image pair at one scale."""

    pair: Original
    results: dict[str, np.ndarray]
    scores: list[Score]


def evaluate(
    pictures: PathArgument | Iterable[PathArgument],
    models: Iterable[Model | PathArgument] = ("default",),
    scales: Sequence[int] = (),
    *,
    low_res: PathArgument | None = None,
    degrade: Sequence[str] = (),
    threads: int | None = None,
    watch: Callable[[Trial], None] | None = None,
) -> Report:
    """Downscale each image, or load its counterpart from `low_res`, upscale that, and score it against the original.

    `models` are names, paths or loaded models, or bicubic, lanczos, bilinear or nearest. The scale is 2 unless
    `scales` or the pairs determine it. `watch` is called with the `Trial` of each image.
    """
    mixture = parse_degradation_mixture(degrade, low_res, scales) or [Degradation()]
    named_models = {}
    for index, model in enumerate([models] if isinstance(models, Model | str | os.PathLike) else models, 1):
        name = f"model {index}" if isinstance(model, Model) else os.fspath(model)
        named_models[name] = load_model(model)
    report = Report([], [])
    sources = dataset.find_images(to_path_list(pictures), low_res)
    originals = (
        page for source in sources for page in dataset.read_pages(source, scales[0] if scales else None)
    )
    for index, original in enumerate(originals):
        try:
            if isinstance(original, InputError):
                raise original
            for pair in generate_pairs(original, scales or [2], mixture, index):
                trial = score_pair(pair, named_models, threads, warm_up=index == 0)
                report.images.extend(trial.scores)
                if watch:
                    watch(trial)
        except InputError as error:
            report.skipped.append(str(error))
    if not report.images:
        raise InputError(f"No image can be scored. {report.skipped[0]}")
    return report


def to_path_list(paths: PathArgument | Iterable[PathArgument]) -> list[PathArgument]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


def parse_degradation_mixture(
    degrade: Sequence[str], low_res: PathArgument | None, scales: Sequence[int]
) -> list[Degradation]:
    """Validate the options that define the low-resolution images, and parse `degrade`."""
    for scale in scales:
        check_number("scales", scale, SCALES[0], SCALES[-1])
    if low_res is not None and (degrade or len(set(scales)) > 1):
        raise OptionError(
            "--low-res supplies the low-resolution images, so it accepts one scale and no --degrade."
        )
    return [Degradation.parse(spec) for spec in ([degrade] if isinstance(degrade, str) else degrade)]


def generate_pairs(
    original: Original, scales: Iterable[int], mixture: list[Degradation], seed: int
) -> Iterator[Original]:
    """Yield `original` with a synthesised low-resolution image for each scale, or with the one that it has."""
    for scale in [original.scale] if original.scale else dict.fromkeys(scales):
        high_res = dataset.crop_to_multiple(original.high_res, scale)
        if min(high_res.shape[:2]) < _SSIM_WINDOW_SIZE + 2 * scale:
            raise InputError(f"{original.name}: is too small to score at x{scale}.")
        if original.low_res is not None:
            yield original
        else:
            random = np.random.default_rng([seed, scale])
            degraded = choose_degradation(mixture, random).apply(high_res, scale, random)
            yield original._replace(
                high_res=degraded.high_res, low_res=degraded.pixels, compression=degraded.header_compression
            )


def score_pair(
    pair: Original, named_models: Mapping[str, Model], threads: int | None, warm_up: bool = False
) -> Trial:
    low_res, scale = pair.low_res, pair.scale
    assert low_res is not None and scale is not None
    white = get_white_level(low_res.dtype)
    ground_truth, trial = metrics.extract_scoring_plane(pair.high_res, scale, white), Trial(pair, {}, [])

    def upscale_pixels(model: Model, pixels: np.ndarray) -> np.ndarray:
        settings, layout = (
            Settings(scale=scale, threads=threads),
            Layout.from_channel_count(pixels.shape[2], pixels.dtype),
        )
        page = Page(len(pixels), pixels.shape[1], layout, compression=pair.compression)
        with ThreadPool(threads or count_usable_cpus()) as pool:
            upscaler, size = (
                Upscaler(model, settings, pool, pool.thread_count),
                settings.compute_output_size(*page.size),
            )
            return upscale_frames(upscaler, pixels, page, size, is_scientific=pair.is_scientific)

    for name, model in named_models.items():
        if warm_up:
            upscale_pixels(model, low_res[:32, :32])
        start = time.perf_counter()
        result = upscale_pixels(model, low_res)
        seconds = time.perf_counter() - start
        trial.results[name] = result = result.clip(*get_value_limits(pair.high_res))
        plane = metrics.extract_scoring_plane(result, scale, white)
        trial.scores.append(
            Score(
                name,
                scale,
                metrics.compute_psnr(plane, ground_truth),
                metrics.compute_ssim(plane, ground_truth),
                seconds,
                pair.name,
            )
        )
    return trial
