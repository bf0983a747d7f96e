"""A complete training run: load the images, train, save the model, and score it on the held-out images."""

import importlib
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from threadpoolctl import threadpool_limits

from sparseup.data import dataset
from sparseup.data.dataset import Original, PathArgument
from sparseup.data.degrade import Degradation
from sparseup.errors import BundleError, OptionError, OutputError
from sparseup.evaluation import scoring
from sparseup.io.formats import get_format_by_path
from sparseup.methods.bundle import load_model, save_model
from sparseup.methods.model import Model
from sparseup.methods.unrolled import UnrolledModel
from sparseup.runtime.atomic import check_target
from sparseup.runtime.processors import count_usable_cpus
from sparseup.runtime.thread_pool import ThreadPool
from sparseup.training import crop_store, loop
from sparseup.training.optimiser import DIVERGED_MESSAGE
from sparseup.training.options import TrainingOptions
from sparseup.training.samples import Sampler
from sparseup.training.trainer import Trainer, TrainingContext


@dataclass(frozen=True)
class TrainingResult:
    model: Model
    report: scoring.Report
    """Scores on the held-out images for "lanczos", "start" (unless trained from scratch), "new", and for each
    of the shipped models "default" and "best" that is larger than the new one and is not the start.
    """
    status: loop.TrainingStatus
    clean_report: scoring.Report | None = None
    """With `degrade`: scores for "lanczos" and "new" on the held-out images, downscaled with no degradation."""

    @property
    def interrupted(self) -> bool:
        return self.status.progress < 1

    def gain_over(self, rival: str, clean: bool = False) -> float:
        """Return the new model's PSNR minus that of `rival`, in dB, averaged over its scales.

        `rival` names a model of `report`, or with `clean` of `clean_report`.
        """
        report = self.clean_report if clean else self.report
        if not report or all(score.model != rival for score in report.images):
            raise OptionError(f"The model {rival!r} was not scored{' on clean input' * clean}.")
        new, old = (fmean(s.psnr for s in report.summary if s.model == name) for name in ("new", rival))
        return new - old


def train(
    pictures: PathArgument | Iterable[PathArgument],
    output: PathArgument | None = None,
    *,
    notify: Callable[[str], None] = lambda message: None,
    watch: Callable[[loop.TrainingStatus], None] = lambda status: None,
    **keywords: Any,
) -> TrainingResult:
    """Train a model on the images in the files and directories `pictures`, and save it as `output` if given.

    The options are the fields of `TrainingOptions`. `notify` receives a message for each skipped file, and `watch`
    the status after each step. Ctrl-C ends the run early and returns the model trained so far.
    """
    options, image_paths = TrainingOptions(**keywords), scoring.to_path_list(pictures)
    start = _load_starting_model(options)
    method = start.method if start else options.method or "unrolled"
    options.check_method(method)
    estimator = (
        load_model(options.diagnosis).estimator if options.diagnosis else start.estimator if start else None
    )
    if options.diagnosis and not estimator:
        raise OptionError("--diagnosis names a model that has no degradation estimator.")
    if start and start.texture_defaults and options.loss != "perceptual" and options.learn != "diagnosis":
        notify(
            "Training starts from the weights of --texture 0, and the new model has no texture. See --loss."
        )
    trainer_class = _select_trainer(method, options, estimator is not None)
    degrade = options.degrade or (() if options.low_res else trainer_class.get_default_degradations(options))
    mixture = scoring.parse_degradation_mixture(degrade, options.low_res, options.scales)
    checkpoint_path = _check_output(output, options)

    threads = options.threads or count_usable_cpus()
    # BLAS threads do not speed up small matrix products, and would spin-wait beside the pool's.
    with ThreadPool(threads) as pool, threadpool_limits(1, "blas"):
        sources = dataset.find_images(image_paths, options.low_res)
        data = crop_store.load_crops(
            sources, options.scales[0] if options.scales else None, options.seed, pool, notify
        )
        pair_scale = data.training[0].scale
        scales = (
            [pair_scale]
            if pair_scale
            else sorted(set(options.scales or (start.scales if start else (2, 3, 4))))
        )
        if options.art:
            drawings = crop_store.load_crops(
                dataset.find_images(scoring.to_path_list(options.art), None), None, options.seed, pool, notify
            )
            data = crop_store.merge_drawings(data, drawings)
        samplers = Sampler(data.training, mixture), Sampler(data.held_out, mixture)
        if options.loss == "perceptual" and any(crop.is_scientific for crop in data.training + data.held_out):
            raise OptionError("--loss perceptual invents detail, so it does not train on scientific data.")
        trainer = trainer_class(TrainingContext(options, start, scales, *samplers, pool, estimator))
        pairs = _generate_held_out_pairs(data, scales, mixture)

        def compute_validation_psnr() -> float:
            models = {"new": trainer.build_model({}, final=False)}
            return fmean(s.psnr for s in _score_models(models, pairs[:: len(scales) + 1], threads).images)

        command = options.format_command(image_paths)
        checkpoint = (
            loop.Checkpoint(checkpoint_path, f"{command} ({data.image_count} pictures)")
            if checkpoint_path
            else None
        )
        status = checkpoint.restore(trainer) if checkpoint and options.resume else loop.TrainingStatus()
        loop.run_training(trainer, status, checkpoint, compute_validation_psnr, watch)

        run_record = {"command": command, "steps": status.steps, "pictures": data.image_count}
        model = trainer.build_model({"runs": [*(start.runs if start else ()), run_record]}, final=True)
        try:
            model.from_bundle(*model.to_bundle(), {})
        except BundleError as error:
            raise OptionError(DIVERGED_MESSAGE) from error
        if output is not None:
            save_model(model, output, overwrite=options.overwrite or options.resume)
        if checkpoint and status.progress == 1:
            checkpoint.path.unlink(missing_ok=True)
        report = _score_models({**_select_baselines(start, model), "new": model}, pairs, threads)
        clean_report = None
        if options.degrade and scales != [1]:
            clean_pairs = _generate_held_out_pairs(
                data, [scale for scale in scales if scale > 1], [Degradation()]
            )
            clean_report = _score_models(
                {"lanczos": load_model("lanczos"), "new": model}, clean_pairs, threads
            )
        return TrainingResult(model, report, status, clean_report)


def _generate_held_out_pairs(
    data: crop_store.CropStore, scales: list[int], mixture: list[Degradation]
) -> list[Original]:
    return [
        pair
        for seed, crop in enumerate(data.held_out)
        for pair in scoring.generate_pairs(crop, scales, mixture, seed)
    ]


def _score_models(models: Mapping[str, Model], pairs: list[Original], threads: int) -> scoring.Report:
    return scoring.Report(
        [score for pair in pairs for score in scoring.score_pair(pair, models, threads).scores], []
    )


def _select_baselines(start: Model | None, model: Model) -> dict[str, Model]:
    """Return the models that a user could use instead of `model`: Lanczos, `start` and the larger shipped ones."""

    def count_multiply_adds(candidate: Model) -> int:
        return candidate.multiply_add_count if isinstance(candidate, UnrolledModel) else 0

    baselines = {"lanczos": load_model("lanczos"), **({"start": start} if start else {})}
    for name in ("default", "best"):
        shipped = load_model(name)
        if shipped is not start and count_multiply_adds(shipped) > count_multiply_adds(model):
            baselines[name] = shipped
    return baselines


def _select_trainer(method: str, options: TrainingOptions, has_estimator: bool) -> type[Trainer]:
    """Return the trainer class. The default is the expert mixture, unless the options specify the degradation."""
    module, name = method, method.title()
    if method == "unrolled":
        has_known_degradation = options.degrade or options.low_res or options.denoise is not None
        if options.loss == "perceptual":
            module, name = "unrolled.perceptual", "Perceptual"
        elif options.learn == "diagnosis":
            module, name = "unrolled.estimator", "Estimator"
        elif options.learn == "blend" or (
            options.learn is None and has_estimator and not has_known_degradation
        ):
            if not has_estimator or options.denoise is not None:
                raise OptionError(
                    "--learn blend needs a model with a degradation estimator, and takes no --denoise."
                )
            module, name = "unrolled.blend", "Blend"
        elif options.diagnosis:
            raise OptionError("--diagnosis does not apply to a single weight set. Add --learn blend.")
        else:
            module, name = "unrolled.trainer", "Set"
    return getattr(importlib.import_module(f"sparseup.training.{module}"), f"{name}Trainer")


def _load_starting_model(options: TrainingOptions) -> Model | None:
    start = options.start or ("default" if options.method in (None, "unrolled") else "scratch")
    if start == "scratch":
        return None
    model = load_model(start)
    if not model.scales:
        raise OptionError(f"--from takes a trained model, and {start} is an interpolation filter.")
    if options.method not in (None, model.method):
        raise OptionError(f"--from names a {model.method} model, and --method asks for {options.method}.")
    return model


def _check_output(output: PathArgument | None, options: TrainingOptions) -> Path | None:
    """Check that `output` can be written, before training starts. Return the path of its checkpoint."""
    if output is None:
        if options.resume:
            raise OptionError("--resume needs the output of the run to continue.")
        return None
    if get_format_by_path(output):
        raise OutputError(f"{output}: has an image extension. A model is a .npz file.")
    checkpoint = Path(f"{os.fspath(output)}.checkpoint")
    if not os.access(checkpoint.absolute().parent, os.W_OK):
        raise OutputError(f"{output}: its directory is missing or not writable.")
    if options.resume and not checkpoint.exists():
        raise OptionError(f"--resume found no {checkpoint}.")
    if checkpoint.exists() and not (options.resume or options.overwrite):
        raise OutputError(
            f"{checkpoint}: exists. Use --resume to continue from it, or --overwrite to start again."
        )
    check_target(output, overwrite=options.overwrite or options.resume)
    return checkpoint
