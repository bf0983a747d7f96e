"""The interface between the training loop and a method."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from sparseup.methods.model import Model
from sparseup.restoration.estimator import Estimator
from sparseup.runtime.thread_pool import ThreadPool
from sparseup.training.options import TrainingOptions
from sparseup.training.samples import Sampler


@dataclass(frozen=True)
class TrainingContext:
    """The options, starting model, data samplers and thread pool of a training run."""

    options: TrainingOptions
    start: Model | None
    scales: list[int]
    sampler: Sampler
    held_out: Sampler
    pool: ThreadPool
    estimator: Estimator | None = None

    def make_rng(self, *key: int) -> np.random.Generator:
        """Return a generator seeded by `options.seed` and `key` alone, so independent of threads and of resuming."""
        return np.random.default_rng([self.options.seed, len(key), *key])


class Trainer(ABC):
    budget: ClassVar[Mapping[str, float]] = {"minutes": 3}
    """The default budget, in `steps` or `minutes`."""

    def __init__(self, context: TrainingContext) -> None:
        self.context = context

    @classmethod
    def get_default_degradations(cls, options: TrainingOptions) -> tuple[str, ...]:
        """Return the degradation specifications to use without `--degrade`."""
        return ("kernel=cubic",)

    @abstractmethod
    def step(self, index: int, progress: float) -> None:
        """Run optimisation step number `index`. `progress` is the fraction of the budget used, 0..1."""

    @abstractmethod
    def get_state(self) -> list[np.ndarray]:
        """Return every array that `step` modifies. A checkpoint saves them."""

    def set_state(self, arrays: Sequence[np.ndarray]) -> None:
        """Restore `arrays`, which have the shapes of those of `get_state`."""
        for array, saved in zip(self.get_state(), arrays, strict=True):
            array[...] = saved

    @abstractmethod
    def build_model(self, recipe: Mapping[str, Any], final: bool) -> Model:
        """Return the model with the current weights. Unless `final`, it is a cheap approximation for validation."""
