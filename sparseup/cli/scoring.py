"""Helpers common to `train` and `eval`: repeatable options and the score table."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from sparseup.cli import terminal
from sparseup.cli.options import F, add_options
from sparseup.options import Options
from sparseup.training.options import Repeated

if TYPE_CHECKING:
    from sparseup.evaluation.scoring import Score


def add_repeatable_options(options_class: type[Options]) -> Callable[[F], F]:
    repeated = (
        name
        for name, _, declaration in options_class.get_declarations()
        if isinstance(declaration.values, Repeated)
    )
    return add_options(options_class, **{name: {"multiple": True} for name in repeated})


def print_scores(scores: Sequence["Score"]) -> None:
    """Print per-image or summary `scores` as a table."""
    rows = [["image", "model", "scale", "PSNR", "SSIM", "seconds"]]
    rows += [
        [s.image or "", s.model, f"x{s.scale}", f"{s.psnr:.2f}", f"{s.ssim:.4f}", f"{s.seconds:.3f}"]
        for s in scores
    ]
    print_table(rows if scores[0].image else [row[1:] for row in rows])


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        terminal.print_line(
            "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        )
