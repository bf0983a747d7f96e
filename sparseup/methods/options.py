"""Method-specific options. They have their own module so that `--help` imports no kernels."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast

from sparseup.options import Choice, Number, Options, declare_option

Unset = TypeVar("Unset")
_UNSET = cast(Any, None)


@dataclass(frozen=True, kw_only=True)
class SolverOptions(Options, Generic[Unset]):
    """Inference options of a patch model. `Unset` is None where the bundle supplies defaults, and Never in a bundle."""

    solver: str | Unset = declare_option(
        _UNSET, Choice("fista", "ista", "omp"), "Patch models: the sparse coding algorithm."
    )
    atoms_per_patch: int | Unset = declare_option(
        _UNSET, Number(1, 64), "Patch models: the sparsity, for omp."
    )
    penalty: float | Unset = declare_option(
        _UNSET, Number(0.001, 10), "Patch models: the weight of the L1 norm.", metavar="N"
    )
    overlap: int | Unset = declare_option(
        _UNSET, Number(0), "Patch models: overlap of adjacent patches, in pixels."
    )
    back_project: int | Unset = declare_option(
        _UNSET, Number(0, 20), "Patch models: iterations of back-projection."
    )
