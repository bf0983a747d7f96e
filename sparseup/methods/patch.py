"""Coupled patch dictionaries (Sahraee-Ardakan and Joneidi).

Each low-resolution patch is sparse coded, reconstructed at high resolution, and combined by overlap-add.
"""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from functools import cached_property, partial
from typing import Any, Never, Self

import numpy as np

from sparseup.errors import BundleError, OptionError
from sparseup.image import resample
from sparseup.image.value_range import get_white_level
from sparseup.kernels import direct
from sparseup.kernels.gemm import pack_filters
from sparseup.kernels.sparse import patches
from sparseup.methods import checks, luma
from sparseup.methods.model import Arrays, InferenceOptions, Model, TileUpscaler
from sparseup.methods.options import SolverOptions
from sparseup.methods.solvers import Codes, Dictionary, Solver
from sparseup.options import check_number

FLAT_NORM = 1 / 255
"""Signals with an L2 norm up to this value are not coded."""
SIZES = range(3, 10)
_BATCH_SIZE = 2048
_BACK_PROJECTION_RADIUS = 2 * luma.CUBIC_RADIUS
"""Support radius of one back-projection iteration (cubic downscale and upscale), in input pixels."""


class SolverSettings(SolverOptions[Never]):
    """A value for every solver option, in declaration order. A bundle records the values it was trained for."""

    def __init__(self, *values: Any) -> None:
        super().__init__(**dict(zip(self.__dataclass_fields__, values, strict=True)))
        if None in values:
            raise OptionError("Every solver setting needs a value, got None.")

    def apply_overrides(self, overrides: object, size: int) -> "SolverSettings":
        """Return a copy with the options that `overrides` sets, for patches of `size` pixels. Raises OptionError."""
        given = SolverOptions.extract_values(overrides)
        solver_settings = SolverSettings(*(asdict(self) | given).values())
        check_number("overlap", solver_settings.overlap, 0, size - 1)
        if "atoms_per_patch" in given:
            check_number("atoms_per_patch", solver_settings.atoms_per_patch, 1, size**2)
        if solver_settings.solver != "omp" and "atoms_per_patch" in given:
            raise OptionError(
                f"--atoms-per-patch is for --solver omp, and the solver is {solver_settings.solver}."
            )
        return solver_settings

    def to_solver(self) -> Solver:
        return Solver(self.solver, self.atoms_per_patch, self.penalty)


@dataclass(frozen=True)
class CoupledDictionary:
    """The dictionaries of one scale. With patches as rows:

    signal = low_res @ analysis
    code = the sparse code of signal / norm(signal) over `atoms`
    high_res = low_res @ linear + norm(signal) code @ large_atoms

    Overlapping high-resolution patches are averaged with the weights `window`.
    """

    analysis: np.ndarray
    atoms: np.ndarray
    linear: np.ndarray
    large_atoms: np.ndarray
    window: np.ndarray

    @property
    def size(self) -> int:
        return math.isqrt(len(self.analysis))

    @property
    def scale(self) -> int:
        return len(self.window) // self.size

    @cached_property
    def _packed(self) -> tuple[np.ndarray, Dictionary]:
        return pack_filters(self.analysis[None, None]), Dictionary(self.atoms)

    def encode(
        self, low_res: np.ndarray, solver: Solver, flat_norm: float = FLAT_NORM
    ) -> tuple[Codes, np.ndarray]:
        """Return the sparse codes of the patches `low_res` (patch, pixel), and the L2 norms of their signals."""
        analysis, packed_atoms = self._packed
        signals, norms = direct.multiply_rows(low_res, analysis), np.empty(len(low_res), np.float32)
        patches.normalise(signals, flat_norm, norms)
        return packed_atoms.encode(signals, solver), norms


class PatchModel(Model):
    method = "patch"

    def __init__(
        self,
        dictionaries: Mapping[int, CoupledDictionary],
        solver_settings: SolverSettings,
        recipe: Mapping[str, Any],
    ) -> None:
        super().__init__(recipe)
        self.dictionaries = dict(sorted(dictionaries.items()))
        self.solver_settings = solver_settings
        self._first = self.dictionaries[self.scales[0]]

    @property
    def scales(self) -> tuple[int, ...]:
        return tuple(self.dictionaries)

    def format_summary(self) -> str:
        size, settings = self._first.size, self.solver_settings
        return f"{len(self._first.atoms):,} atoms of {size}x{size}, {settings.solver}, overlap {settings.overlap}"

    def get_atom_images(self) -> np.ndarray:
        side = len(self._first.window)
        return self._first.large_atoms.reshape(-1, side, side, 1)

    def check_options(self, options: InferenceOptions) -> None:
        if (
            self.solver_settings.apply_overrides(options, self._first.size).solver == "omp"
            and options.penalty is not None
        ):
            raise OptionError("--lambda is for --solver ista and fista, and the solver is omp.")

    def _build_upscaler(
        self, scale: int, colour_channel_count: int, dtype: np.dtype, options: InferenceOptions
    ) -> TileUpscaler:
        dictionary = self.dictionaries[scale]
        solver_settings = self.solver_settings.apply_overrides(options, dictionary.size)
        stride, side = dictionary.size - solver_settings.overlap, len(dictionary.window)
        # Normalise the window over its overlaps, so that overlap-add gives a weighted mean.
        positions = np.arange(side) % (stride * scale)
        coincides = np.equal.outer(positions, positions)
        window = (
            dictionary.window
            / np.einsum("ia,ab,bj->ij", coincides, dictionary.window.astype(float), coincides)
        ).ravel()
        linear, atoms = (
            (matrix * window).astype(np.float32) for matrix in (dictionary.linear, dictionary.large_atoms)
        )
        halo = dictionary.size - 1 + _BACK_PROJECTION_RADIUS * solver_settings.back_project
        compute_residual = partial(
            _compute_residual,
            dictionary,
            solver_settings,
            pack_filters(linear[None, None]),
            atoms,
            FLAT_NORM * get_white_level(dtype),
            halo,
        )
        return luma.make_upscaler(compute_residual, scale, halo, stride)

    def to_bundle(self) -> tuple[dict[str, Any], Arrays]:
        arrays = {
            f"{f.name}_x{scale}": getattr(c, f.name)
            for scale, c in self.dictionaries.items()
            for f in fields(c)
        }
        return {"scales": list(self.scales), "size": self._first.size, **asdict(self.solver_settings)}, arrays

    @classmethod
    def from_bundle(cls, settings: Mapping[str, Any], arrays: Arrays, recipe: Mapping[str, Any]) -> Self:
        size, dictionaries = checks.read_choice(settings, "size", SIZES), {}
        for scale in checks.read_ascending_ints(settings, "scales", checks.SCALES):
            atoms, side = checks.read_array(arrays, f"atoms_x{scale}", range(1, 4097), size**2), size * scale
            dictionaries[scale] = CoupledDictionary(
                checks.read_array(arrays, f"analysis_x{scale}", size**2, size**2),
                atoms,
                checks.read_array(arrays, f"linear_x{scale}", size**2, side**2),
                checks.read_array(arrays, f"large_atoms_x{scale}", len(atoms), side**2),
                checks.read_array(arrays, f"window_x{scale}", side, side),
            )
            if dictionaries[scale].window.min() <= 0:
                raise BundleError(f"array 'window_x{scale}' must be positive")
        try:
            solver_settings = SolverSettings(
                *(settings[field.name] for field in fields(SolverSettings))
            ).apply_overrides(InferenceOptions(), size)
        except (KeyError, OptionError) as error:
            raise BundleError("the solver settings are missing or out of range") from error
        return cls(dictionaries, solver_settings, recipe)


def make_corner_grid(rows: range, columns: range) -> np.ndarray:
    """Return every (row, column) pair as an (n, 2) array, in row-major order."""
    return np.stack(np.meshgrid(rows, columns, indexing="ij"), -1).reshape(-1, 2)


def extract_patches(plane: np.ndarray, corners: np.ndarray, size: int) -> np.ndarray:
    out = np.empty((len(corners), size * size), np.float32)
    patches.extract(np.ascontiguousarray(plane[..., 0]), corners, size, out)
    return out


def _compute_residual(
    dictionary: CoupledDictionary,
    solver_settings: SolverSettings,
    linear: np.ndarray,
    large_atoms: np.ndarray,
    flat_norm: float,
    halo: int,
    plane: np.ndarray,
    out: np.ndarray,
) -> None:
    size, scale, stride = dictionary.size, dictionary.scale, dictionary.size - solver_settings.overlap
    height, width, _ = plane.shape
    high_res = np.zeros((height * scale, width * scale, 1), np.float32)
    rows, columns = (range(halo % stride, length - size + 1, stride) for length in (height, width))
    band = max(1, _BATCH_SIZE // len(columns))
    corners, solver = make_corner_grid(range(0, band * stride, stride), columns), solver_settings.to_solver()
    high_res_corners = corners * scale
    for first in range(0, len(rows), band):
        top, count = rows[first], len(rows[first : first + band]) * len(columns)
        low_res = extract_patches(plane[top:], corners[:count], size)
        codes, norms = dictionary.encode(low_res, solver, flat_norm)
        reconstructed = direct.multiply_rows(low_res, linear)
        patches.synthesise(large_atoms, *codes, norms, reconstructed)
        patches.overlap_add(
            reconstructed, high_res_corners[:count], size * scale, high_res[top * scale :, :, 0]
        )
    for _ in range(solver_settings.back_project):
        high_res += resample.resize(plane - resample.resize(high_res, height, width), *high_res.shape[:2])
    luma.interpolate_cubic(-plane, scale, halo, out, high_res[halo * scale :, halo * scale :])
