"""`sparseup eval`."""

import dataclasses
import json
from typing import Any

import click

from sparseup.cli import terminal
from sparseup.cli.command import Command
from sparseup.cli.scoring import add_repeatable_options, print_scores
from sparseup.training.options import LowResOptions

_EXAMPLES = """\b
Examples:
  sparseup eval photos/ -m lanczos -m default -m mine.npz
  sparseup eval photos/ -s 2 -s 4 --degrade jpeg=70 --sheet crops.png
  sparseup eval high/ --low-res low/ --json
"""


@click.command("eval", cls=Command, epilog=_EXAMPLES)
@click.argument("pictures", nargs=-1, required=True, type=click.Path())
@click.option(
    "-m",
    "--model",
    "models",
    multiple=True,
    default=["default"],
    show_default=True,
    help="A model, or bicubic, lanczos, bilinear or nearest. Repeatable.",
)
@add_repeatable_options(LowResOptions)
@click.option("--json", "as_json", is_flag=True, help="Print the scores as JSON.")
@click.option(
    "--sheet", type=click.Path(), metavar="FILE.png", help="Draw crops of the results side by side."
)
@click.option("--overwrite", is_flag=True, help="Replace an existing sheet.")
@click.option("-j", "--threads", type=int, metavar="N", help="[default: all usable processors]")
def command(
    pictures: tuple[str, ...], as_json: bool, sheet: str | None, overwrite: bool, **options: Any
) -> None:
    """Downscale the images in PICTURES, upscale them with each model, and score the results (PSNR, SSIM)."""
    from sparseup.evaluation import visualisation
    from sparseup.evaluation.scoring import evaluate

    crops = visualisation.ComparisonSheet()
    if sheet:
        visualisation.check_png_output(sheet, overwrite)
    report = evaluate(pictures, watch=crops.add if sheet else None, **options)
    if as_json:
        summary, images = (
            [dataclasses.asdict(score) for score in part] for part in (report.summary, report.images)
        )
        for row in summary:
            del row["image"]
        terminal.print_line(json.dumps({"summary": summary, "images": images}))
    else:
        print_scores(report.images)
        terminal.print_line("")
        print_scores(report.summary)
    if sheet:
        visualisation.save_png(crops.render(), sheet, overwrite)
    for reason in report.skipped:
        terminal.print_error(reason)
    click.get_current_context().exit(1 if report.skipped else 0)
