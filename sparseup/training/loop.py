"""The training loop shared by all trainers: budget, validation score, checkpoints and interruption."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from sparseup.errors import BundleError, OptionError
from sparseup.methods.bundle import read_archive, write_archive
from sparseup.training.trainer import Trainer

_PAUSE_FRACTION = 0.03
"""Target fraction of the wall time spent on validation and checkpoints."""
_MIN_PAUSE_INTERVAL, _MAX_PAUSE_INTERVAL = 5, 60
"""Limits of the interval between checkpoints, in seconds."""


@dataclass
class TrainingStatus:
    """The progress of a training run."""

    progress: float = 0
    steps: int = 0
    seconds: float = 0
    psnr: float | None = None
    """The latest PSNR on the held-out images, in dB."""
    interruption: KeyboardInterrupt | None = None


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    identity: str
    """The command and image count, which a resumed run must match."""

    def save(self, trainer: Trainer, status: TrainingStatus) -> None:
        arrays = {str(index): array for index, array in enumerate(trainer.get_state())}
        header = {"run": self.identity, "steps": status.steps, "seconds": status.seconds}
        write_archive(self.path, header, arrays, overwrite=True)

    def restore(self, trainer: Trainer) -> TrainingStatus:
        header, arrays = read_archive(self.path)
        if header.get("run") != self.identity:
            raise OptionError(f"--resume needs the same images and options as before: {header.get('run')!r}.")
        try:
            state = enumerate(trainer.get_state())
            trainer.set_state([arrays[str(index)].reshape(array.shape) for index, array in state])
            return TrainingStatus(0, int(header["steps"]), float(header["seconds"]))
        except (KeyError, TypeError, ValueError) as error:
            raise BundleError(f"{self.path}: is corrupt, or from another release.") from error


def run_training(
    trainer: Trainer,
    status: TrainingStatus,
    checkpoint: Checkpoint | None,
    compute_score: Callable[[], float],
    watch: Callable[[TrainingStatus], None],
) -> None:
    """Train until the budget is used. An interrupt completes the step, saves a checkpoint and leaves `progress` < 1."""
    options = trainer.context.options
    budget = (
        {"steps": options.steps, "minutes": options.minutes}
        if options.steps or options.minutes
        else trainer.budget
    )
    steps, minutes = budget.get("steps"), budget.get("minutes")
    start_time, next_pause = time.monotonic() - status.seconds, status.seconds + _MIN_PAUSE_INTERVAL

    def run_step() -> None:
        trainer.step(status.steps, status.progress)
        status.steps += 1
        status.seconds = time.monotonic() - start_time
        status.progress = get_progress()

    def get_progress() -> float:
        return min(1, status.steps / steps if steps else status.seconds / 60 / (minutes or 1))

    status.progress = get_progress()
    # KeyboardInterrupt is raised in the main thread only, so a step on the worker always completes.
    with ThreadPoolExecutor(1) as worker:
        try:
            watch(status)
            while status.progress < 1:
                worker.submit(run_step).result()
                if status.seconds > next_pause:
                    if checkpoint:
                        checkpoint.save(trainer, status)
                    status.psnr = worker.submit(compute_score).result()
                    pause = time.monotonic() - start_time - status.seconds
                    next_pause = (
                        status.seconds
                        + pause
                        + min(_MAX_PAUSE_INTERVAL, max(_MIN_PAUSE_INTERVAL, pause / _PAUSE_FRACTION))
                    )
                watch(status)
        except KeyboardInterrupt as interruption:
            status.interruption = interruption
    if checkpoint and status.progress < 1:
        checkpoint.save(trainer, status)
