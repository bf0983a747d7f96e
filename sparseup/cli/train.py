"""`sparseup train`."""

import math
from typing import TYPE_CHECKING, Any

import click

from sparseup.cli import terminal
from sparseup.cli.command import Command, Sections
from sparseup.cli.scoring import add_repeatable_options, print_scores
from sparseup.training.options import LowResOptions, TrainingOptions

if TYPE_CHECKING:
    from sparseup.training.loop import TrainingStatus
    from sparseup.training.run import TrainingResult

_EXAMPLES = """\b
Examples:
  sparseup train photos/ -o mine.npz
  sparseup train scans/ -o scans.npz --degrade blur=1..2,noise=3 --minutes 10
  sparseup train high/ --low-res low/ -o lens.npz
  sparseup train photos/ -o textured.npz --loss perceptual --minutes 60
  sparseup train photos/ -o paper.npz --method patch --features plain
"""
_MIN_VISIBLE_GAIN = 0.2
"""In dB of PSNR."""
_SECTIONS: Sections = {
    "Model and budget": "output method start minutes steps seed resume overwrite",
    "Low-resolution images": LowResOptions,
    "Hyperparameters, by method": TrainingOptions,
    "Resources and messages": "threads quiet help",
}


@click.command("train", cls=Command, sections=_SECTIONS, epilog=_EXAMPLES)
@click.argument("pictures", nargs=-1, required=True, type=click.Path())
@click.option(
    "-o", "--output", required=True, type=click.Path(), help="The model to write, such as mine.npz."
)
@add_repeatable_options(TrainingOptions)
@click.option("-q", "--quiet", is_flag=True, help="Show only the scores and errors.")
def command(pictures: tuple[str, ...], output: str, quiet: bool, **options: Any) -> None:
    """Train a model on the images in PICTURES: files, or directories searched recursively."""
    from sparseup.training.run import train

    terminal.quiet = quiet
    with terminal.show_progress(1) as advance:
        reported_progress = 0.0

        def update_progress(status: "TrainingStatus") -> None:
            nonlocal reported_progress
            if status.psnr is not None:
                terminal.set_progress_text(f"held out: {status.psnr:.2f} dB")
            advance(status.progress - reported_progress)
            reported_progress = status.progress

        outcome = train(pictures, output, notify=terminal.print_notice, watch=update_progress, **options)
    print_scores(outcome.report.summary)
    for line in _format_verdict(outcome):
        terminal.print_line(line)
    terminal.print_notice(
        f"Saved {output} after {outcome.status.steps:,} steps in {outcome.status.seconds / 60:.1f} minutes."
    )
    if outcome.status.interruption:
        if outcome.interrupted:
            terminal.print_notice("To finish the run, give the same command with --resume.")
        raise outcome.status.interruption


def _format_verdict(outcome: "TrainingResult") -> list[str]:
    """Return one line for each conclusion about the new model."""
    labels = {"start": "the starting model", "lanczos": "Lanczos", "default": "-m default", "best": "-m best"}
    scored = {score.model for score in outcome.report.images}
    gains = {name: outcome.gain_over(name) for name in labels if name in scored}
    *others, last = (_format_gain(gain, labels[name]) for name, gain in gains.items())
    lines = [f"On the held-out images, the new model is {', '.join(others)}{' and ' * bool(others)}{last}."]
    min_gain, strongest = (
        min(gains.get("start", math.inf), gains["lanczos"]),
        min(gains, key=gains.__getitem__),
    )
    if outcome.model.texture_defaults:
        return [
            *lines,
            "A perceptual model trades PSNR for texture. Judge it by eye, at several --texture values.",
        ]
    if min_gain <= 0:
        lines.append("Do not use it: try more images or a longer run.")
    elif min_gain < _MIN_VISIBLE_GAIN:
        lines.append(f"A gain below {_MIN_VISIBLE_GAIN} dB is too small to see.")
    if strongest in ("default", "best") and gains[strongest] < 0:
        lines.append(
            f"-m {strongest} is slower, but better without training. --from {strongest} fine-tunes it."
        )
    if outcome.clean_report:
        gain = outcome.gain_over("lanczos", clean=True)
        advice = " Use it only on images with the degradation that it was trained for." * (gain < 0)
        lines.append(f"On clean input, it is {_format_gain(gain, 'Lanczos')}.{advice}")
    return lines


def _format_gain(gain: float, label: str) -> str:
    return f"{abs(gain):.2f} dB {'better' if gain >= 0 else 'WORSE'} than {label}"
