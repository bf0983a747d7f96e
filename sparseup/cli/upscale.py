"""`sparseup upscale`."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import click

from sparseup.cli import terminal
from sparseup.cli.command import Command, Sections
from sparseup.cli.options import add_options, complete_model
from sparseup.cli.wildcards import GlobMatch
from sparseup.errors import OptionError, OutputError, SparseupError
from sparseup.io import formats
from sparseup.io.options import MAX_PIXELS, OutputOptions
from sparseup.methods.options import SolverOptions
from sparseup.runtime.atomic import ExistsError, check_target
from sparseup.settings import BatchSettings, PixelSettings
from sparseup.size import Size

if TYPE_CHECKING:
    from sparseup.api.result import Result
    from sparseup.batch.runner import Batch

_EXAMPLES = """\b
Examples:
  sparseup upscale in.png out.png         twice as large
  sparseup upscale in.jpg -s 4            writes in_x4.jpg
  sparseup upscale in.jpg --fit 3840x2160
  sparseup upscale in.tif --width 30cm --dpi 300
  sparseup upscale in.jpg --fill 4x6in --dpi 300
  sparseup upscale book.cbz               writes book_x2.cbz
  sparseup upscale in.mp4 --height 1080   keeps audio and subtitles
  sparseup upscale scan.pdf --dpi 300     keeps pages and text
  sparseup upscale photos/ big/ -r        a directory tree; run it again to resume
  sparseup upscale *.jpg -o big/
  sparseup upscale - - -f png             standard input to standard output
"""
_PATH = click.Path(readable=False, allow_dash=True)
_SECTIONS: Sections = {
    "Size": Size,
    "Model and restoration": PixelSettings,
    "Output format": OutputOptions,
    "Files and directories": "output overwrite update recursive include dry_run",
    "Messages": "report quiet verbose",
    "Resources": "threads tile max_pixels scheduler",
    "Patch models": SolverOptions,
}


@click.command("upscale", cls=Command, sections=_SECTIONS, epilog=_EXAMPLES, no_args_is_help=True)
@click.argument("paths", nargs=-1, required=True, type=_PATH, metavar="INPUT... [OUTPUT]")
@click.option(
    "-o", "--output", type=_PATH, help="The file or directory to write. All other paths are inputs."
)
@add_options(BatchSettings, model={"shell_complete": complete_model})
@click.option(
    "--dry-run", is_flag=True, help="Print what would be written, and stop. With -v, also each diagnosis."
)
@click.option(
    "--report", type=click.Path(readable=False), metavar="FILE.jsonl", help="A line of JSON for each file."
)
@click.option("-q", "--quiet", is_flag=True, help="Show only errors.")
@click.option("-v", "--verbose", is_flag=True, help="Show each file, including those ignored.")
def command(
    paths: tuple[str, ...],
    output: str | None,
    dry_run: bool,
    report: str | None,
    quiet: bool,
    verbose: bool,
    **options: Any,
) -> None:
    """Upscale and restore images, keeping their format, bit depth, transparency and metadata.

    INPUT is an image, a video, a PDF, a comic archive, a directory, or - for standard input, which may also be
    YUV4MPEG2 video or concatenated images. Of several paths the last is the OUTPUT, unless there are three or more
    and it is an existing image. Where an option lists its values, the first is the default.
    """
    terminal.quiet = quiet
    settings = BatchSettings(**options)
    if quiet and verbose:
        raise OptionError("--quiet conflicts with --verbose.")
    if dry_run and report:
        raise OptionError("--dry-run writes nothing, so it conflicts with --report.")

    from sparseup import pipeline
    from sparseup.api.targets import STREAM_NAME
    from sparseup.batch.plan import create_plan
    from sparseup.batch.runner import Batch
    from sparseup.cli.summary import Summary

    if output is None and _ends_in_output(paths, settings):
        paths, output = paths[:-1], paths[-1]
    batch_plan = create_plan(paths, output, settings)
    if len(batch_plan.entries) > 1 or not _is_png(batch_plan.entries[0].source):
        from PIL import Image  # Slow to import, and a PNG does not need it.

        Image.MAX_IMAGE_PIXELS = max(settings.max_pixels, MAX_PIXELS)
    model = pipeline.load_configured_model(settings)
    if settings.content == "art" and not (model.restores or model.texture_defaults):
        terminal.print_notice(
            f"{settings.model} has no weights for art, so it treats the input as a photograph."
        )
    summary, batch = Summary(batch_plan, verbose), Batch(batch_plan, model, settings, read_only=dry_run)
    if dry_run:
        sys.exit(_print_plan(batch, verbose))
    is_single_file, target = batch_plan.manifests is None, batch_plan.entries[0].target
    if target == STREAM_NAME and sys.stdout and sys.stdout.isatty():
        raise OptionError("Standard output is a terminal. Redirect it, or name a file.")

    try:
        with contextlib.ExitStack() as stack:
            listeners: list[Callable[[Result], None]] = [summary.add]
            if report:
                from sparseup.cli.report import open_report

                listeners.append(stack.enter_context(open_report(report, batch_plan, settings)))
            has_unknown_length = is_single_file and batch_plan.entries[0].source == STREAM_NAME
            advance = stack.enter_context(
                terminal.show_progress(0 if has_unknown_length else len(batch.pending_entries))
            )
            for result in stack.enter_context(
                contextlib.closing(batch.run(advance if terminal.has_bar() else None))
            ):
                for listener in listeners:
                    listener(result)
    except KeyboardInterrupt:
        terminal.print_notice(
            "Stopped."
            if is_single_file
            else f"Stopped with {summary.counts['done']} done. Run it again to resume."
        )
        raise
    if not is_single_file:
        summary.print_totals()
    elif summary.counts["done"] and output is None and target != STREAM_NAME and not quiet:
        terminal.print_line(target)  # Print the generated name.
    sys.exit(1 if summary.counts["failed"] else 0)


def _ends_in_output(paths: Sequence[str], settings: BatchSettings) -> bool:
    """Return whether the last of `paths` is the output, not an input from a shell glob such as *.jpg."""
    from sparseup.batch.plan import is_media_name

    first, last = paths[0], paths[-1]
    if len(paths) == 1 or isinstance(last, GlobMatch):
        return False
    if not (is_media_name(last) and os.path.isfile(last)):
        return True
    if len(paths) == 2 and os.path.isfile(first):
        try:
            check_target(last, overwrite=settings.overwrite, inputs=[first])
        except ExistsError:
            raise OutputError(
                f"{last}: exists. If both are inputs, name a directory for their results with -o. "
                f"If it is the output, --overwrite replaces it with the upscaled {first}."
            ) from None
    return len(paths) == 2


def _is_png(path: str) -> bool:
    if os.path.isfile(path):
        with contextlib.suppress(OSError), open(path, "rb") as stream:
            return formats.detect_format(stream.read(formats.SIGNATURE_BYTES)) is formats.PNG
    return False


def _print_plan(batch: Batch, verbose: bool) -> int:
    status = 0
    for result in batch.predict_results():
        error, detail = result.error, " (exists, skipped)" * (result.status == "skipped")
        if verbose and result.status == "done":
            try:
                detail = f": {batch.describe_input(result.input, result.output)}"
            except SparseupError as failure:
                error = str(failure)
        if error:
            terminal.print_error(error)
            status = 1
        else:
            terminal.print_line(f"{result.input} -> {result.output}{detail}")
    return status
