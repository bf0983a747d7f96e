"""Online dictionary learning (Mairal et al., 2009) on patches, and the fit of the high-resolution dictionary."""

import functools
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from sparseup.errors import InputError, OptionError
from sparseup.kernels.sparse import dictionary as dictionary_kernels
from sparseup.kernels.sparse import patches
from sparseup.methods.patch import (
    FLAT_NORM,
    CoupledDictionary,
    PatchModel,
    SolverSettings,
    extract_patches,
    make_corner_grid,
)
from sparseup.methods.solvers import Codes, Dictionary, Solver
from sparseup.training import regression
from sparseup.training.regression import Examples
from sparseup.training.trainer import Trainer, TrainingContext

_CHUNK_SIZE = 2000
"""Samples per step. Chunks are regenerated from the seed, so memory does not grow with the sample count."""
_SPACING, _PER_SIDE = 3, 6
_TASK_COUNT = 4
_WHITENING = 0.75
_WINDOW_WIDTH = 0.2
"""The sigma of the overlap-add window, as a fraction of the patch side."""


class DictionaryLearner:
    """Minimises |signal - code @ atoms|^2 + penalty |code|_1 over the atoms, one batch of signals at a time."""

    def __init__(self, atoms: np.ndarray, penalty: float) -> None:
        self.atoms = atoms
        self._solver = Solver(penalty=penalty, tolerance=0.1)
        self._gram, self._cross = np.zeros((len(atoms), len(atoms)), np.float32), np.zeros_like(atoms)

    def get_state(self) -> list[np.ndarray]:
        return [self.atoms, self._gram, self._cross]

    def update(self, signals: np.ndarray, index: int, map: Any = map) -> None:
        encode = functools.partial(Dictionary(self.atoms).encode, solver=self._solver)
        codes = Codes(
            *(
                np.concatenate(part)
                for part in zip(*map(encode, np.array_split(signals, _TASK_COUNT)), strict=True)
            )
        )
        # Statistics from earlier atoms decay with a forgetting factor.
        forgetting_factor = (index / (index + 1)) ** 10
        self._gram *= forgetting_factor
        self._cross *= forgetting_factor
        ones = np.ones(len(signals), np.float32)
        dictionary_kernels.add_moments(*codes, ones, signals, self._gram, self._cross)
        dictionary_kernels.update_atoms(self._gram, self._cross, self.atoms)

        usage_per_atom = self._gram.diagonal()
        if len(
            dead := np.flatnonzero(usage_per_atom <= 1e-3 * usage_per_atom.mean())[
                : np.count_nonzero(signals.any(1))
            ]
        ):
            residuals = signals.copy()
            patches.synthesise(self.atoms, *codes, -ones, residuals)
            self.atoms[dead] = _normalise_rows(
                signals[np.argsort(-np.linalg.norm(residuals, axis=1), kind="stable")[: len(dead)]]
            )
            self._gram[dead], self._gram[:, dead], self._cross[dead] = 0, 0, 0


class _Problem(NamedTuple):
    """The fixed transforms of one scale, and the learner of its atoms."""

    dictionary: CoupledDictionary
    balance: float
    """Joint training: the factor that equalises the energy of a signal's high- and low-resolution halves."""
    learner: DictionaryLearner


class PatchTrainer(Trainer):
    budget: ClassVar = {"steps": 200}

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        options, start = context.options, context.start
        assert start is None or isinstance(start, PatchModel)
        self._joint = options.get_choice("coupling", ("decoupled", "joint")) == "joint"
        self._plain = options.get_choice("features", ("whitened", "plain")) == "plain"
        self._ssim = options.get_choice("criterion", ("mse", "ssim")) == "ssim"
        if self._joint and self._ssim:
            raise OptionError(
                "--criterion ssim needs decoupled training, which fits the high-resolution dictionary separately."
            )
        if start and (self._joint or options.atoms or options.patch_size or options.features):
            raise OptionError(
                "--from keeps the model's atoms, patch size and features, and trains decoupled."
            )
        self._size = start.dictionaries[start.scales[0]].size if start else options.patch_size or 5
        self._solver_settings = (
            start.solver_settings if start else SolverSettings("fista", 3, 0.15, self._size - 1, 0)
        ).apply_overrides(options, self._size)
        self._sample_count = options.samples or 80_000
        self._chunk_count = math.ceil(self._sample_count / _CHUNK_SIZE)
        self._get_examples = functools.lru_cache(maxsize=120)(self._sample_chunk)
        self._problems = {scale: self._build_problem(scale, start) for scale in context.scales}

    def get_state(self) -> list[np.ndarray]:
        return [array for problem in self._problems.values() for array in problem.learner.get_state()]

    def step(self, index: int, progress: float) -> None:
        for scale, (dictionary, balance, learner) in self._problems.items():
            signals = self._compute_signals(
                dictionary, balance, self._get_examples(scale, index % self._chunk_count)
            )
            learner.update(signals, index, self.context.pool.map)

    def build_model(self, recipe: Mapping[str, Any], final: bool) -> PatchModel:
        dictionaries = {}
        for scale, (dictionary, balance, learner) in self._problems.items():
            low_res, high_res = np.split(learner.atoms, [self._size**2], axis=1)
            dictionary = replace(dictionary, atoms=_normalise_rows(low_res))
            if self._joint:
                dictionary = replace(
                    dictionary,
                    large_atoms=high_res / np.linalg.norm(low_res, axis=1, keepdims=True).clip(0.1) / balance,
                )
            else:
                coded = functools.partial(
                    self._encode_chunks,
                    dictionary,
                    self._chunk_count if final else min(self._chunk_count, 10),
                )
                dictionary = regression.fit_high_res_atoms(dictionary, coded, self._plain, self._ssim)
            dictionaries[scale] = dictionary
        return PatchModel(dictionaries, self._solver_settings, recipe)

    def _encode_chunks(
        self, dictionary: CoupledDictionary, chunks: int
    ) -> Iterator[regression.CodedExamples]:
        def encode_chunk(chunk: int) -> regression.CodedExamples:
            examples = self._get_examples(dictionary.scale, chunk)
            return regression.CodedExamples(
                examples, *dictionary.encode(examples.low_res, self._solver_settings.to_solver())
            )

        return self.context.pool.map(encode_chunk, range(chunks))

    def _sample_chunk(self, scale: int, chunk: int) -> Examples:
        random, size, requested_count = (
            self.context.make_rng(scale, chunk),
            self._size,
            min(_CHUNK_SIZE, self._sample_count - chunk * _CHUNK_SIZE),
        )
        corners = make_corner_grid(*[range(0, _SPACING * _PER_SIDE, _SPACING)] * 2)
        low_res_patches, high_res_patches = [], []
        for _ in range(requested_count):
            pair = self.context.sampler.sample_patch(random, scale, _SPACING * (_PER_SIDE - 1) + size, 0, 1)
            low_res, high_res = (
                extract_patches(pair.low_res, corners, size),
                extract_patches(pair.high_res, corners * scale, size * scale),
            )
            means = low_res.mean(1, keepdims=True)
            useful = np.linalg.norm(low_res - means, axis=1) > 4 * FLAT_NORM
            low_res_patches.append((low_res - means)[useful])
            high_res_patches.append((high_res - means)[useful])
            if sum(map(len, low_res_patches)) >= requested_count:
                break
        if chunk == 0 and not sum(map(len, low_res_patches)):
            raise InputError("The images have too little detail to learn atoms from.")
        return Examples(
            np.concatenate(low_res_patches)[:requested_count],
            np.concatenate(high_res_patches)[:requested_count],
        )

    def _build_problem(self, scale: int, start: PatchModel | None) -> _Problem:
        chunks = self.context.pool.map(
            functools.partial(self._get_examples, scale), range(min(self._chunk_count, 5))
        )
        examples = Examples(*(np.concatenate(part) for part in zip(*chunks, strict=True)))
        length, side = self._size**2, self._size * scale
        analysis, window = np.eye(length) - 1 / length, np.ones(side)
        linear = np.full((length, side**2), 1 / length)
        if not self._plain:
            directions = _normalise_rows(examples.low_res).astype(float)
            energies, axes = np.linalg.eigh(directions.T @ directions)
            analysis = analysis @ (axes * (energies / energies[-1]).clip(1e-4) ** (-_WHITENING / 2)) @ axes.T
            linear += np.linalg.lstsq(examples.low_res.astype(float), examples.high_res, rcond=1e-4)[0]
            # A patch predicts its centre best, where it has context on every side.
            window = np.exp(-0.5 * (((np.arange(side) + 0.5) / side - 0.5) / _WINDOW_WIDTH) ** 2)
        empty = np.empty(0)
        dictionary = CoupledDictionary(
            *(np.asarray(a, np.float32) for a in (analysis, empty, linear, empty, np.outer(window, window)))
        )
        residuals = examples.high_res - examples.low_res @ dictionary.linear
        balance = float(
            np.linalg.norm(examples.low_res @ dictionary.analysis) / (np.linalg.norm(residuals) + 1e-9)
        )
        if start:
            start_dictionary = start.dictionaries[min(start.scales, key=lambda other: abs(other - scale))]
            dictionary, atoms = (
                replace(dictionary, analysis=start_dictionary.analysis),
                start_dictionary.atoms.copy(),
            )
        else:
            signals, count = (
                self._compute_signals(dictionary, balance, examples),
                self.context.options.atoms or 1024,
            )
            atoms = self.context.make_rng(scale).choice(signals, count, replace=count > len(signals))
        return _Problem(dictionary, balance, DictionaryLearner(atoms, self._solver_settings.penalty))

    def _compute_signals(
        self, dictionary: CoupledDictionary, balance: float, examples: Examples
    ) -> np.ndarray:
        signals = examples.low_res @ dictionary.analysis
        if self._joint:
            signals = np.hstack(
                [signals, (examples.high_res - examples.low_res @ dictionary.linear) * balance]
            )
        return _normalise_rows(signals)


def _normalise_rows(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)
