"""The options of upscaling, validated on construction."""

from __future__ import annotations

import os
from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from sparseup.io.options import MAX_PIXELS, OutputOptions
from sparseup.methods.options import SolverOptions
from sparseup.options import Choice, Number, Options, Switch, Text, check_choice, declare_option
from sparseup.restoration.options import RestorationOptions
from sparseup.size import Size

if TYPE_CHECKING:
    from sparseup.methods.model import Model

MAX_THREADS = 1024


@dataclass(frozen=True, kw_only=True)
class _ModelOption(Options):
    model: Model | str | os.PathLike[str] = declare_option(
        "default",
        Text("MODEL"),
        "default, fast, best, patch, conv or a file; enhance, which invents detail; "
        "or nearest, bilinear, bicubic or lanczos.",
        "-m",
        recorded=False,  # The manifest stores a hash of the weights instead.
    )


@dataclass(frozen=True, kw_only=True)
class _Method(RestorationOptions, _ModelOption):
    alpha: Literal["premultiply", "separate"] = declare_option(
        "premultiply", Choice("premultiply", "separate"), "separate keeps the colours that alpha hides."
    )
    edge: Literal["extend", "wrap"] = declare_option(
        "extend", Choice("extend", "wrap"), "wrap is for repeating textures."
    )
    tta: bool = declare_option(
        False, Switch(), "Average 8 flips and rotations: slightly better, 8x slower.", "-x"
    )


@dataclass(frozen=True, kw_only=True)
class PixelSettings(SolverOptions[None], _Method, Size):
    """The keywords of `upscale`."""

    threads: int | None = declare_option(
        None, Number(1, MAX_THREADS), "[default: all usable processors]", "-j", recorded=False
    )
    tile: int | None = declare_option(
        None, Number(1, 10**15), "Tile size in pixels. It does not change the output.", "-t", recorded=False
    )
    max_pixels: int = declare_option(
        MAX_PIXELS, Number(1, 10**15), f"Refuse larger inputs.  [default: {MAX_PIXELS}]", recorded=False
    )


@dataclass(frozen=True, kw_only=True)
class Settings(OutputOptions, PixelSettings):
    """The keywords of `upscale_file`."""

    overwrite: bool = declare_option(
        False, Switch(), "Replace results that exist. Inputs are never replaced.", recorded=False
    )


def _parse_include(value: object) -> list[str]:
    items = value if isinstance(value, list | tuple | set | frozenset) else str(value).split(",")
    names = [str(item).strip().lower() for item in items]
    for name in names:
        check_choice("include", name, ("video", "pdf"))
    return names


@dataclass(frozen=True, kw_only=True)
class BatchSettings(Settings):
    """The keywords of `upscale_files`, and the options of `sparseup upscale`."""

    recursive: bool = declare_option(False, Switch(), "Search subdirectories too.", "-r", recorded=False)
    update: bool = declare_option(
        False, Switch(), "In a directory, replace the results whose input has changed.", recorded=False
    )
    include: str | Collection[str] = declare_option(
        (), Text("video,pdf", _parse_include), "Also take these from directories.", recorded=False
    )
    scheduler: str | None = declare_option(
        None, Text("ADDRESS"), "Send the files to a Dask cluster.", recorded=False
    )

    def get_included_types(self) -> list[str]:
        return _parse_include(self.include)
