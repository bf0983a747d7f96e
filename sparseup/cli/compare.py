"""`sparseup compare`."""

import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from sparseup.cli import terminal
from sparseup.cli.command import Command, Sections
from sparseup.cli.options import add_options, complete_model
from sparseup.errors import OptionError
from sparseup.io.options import MAX_PIXELS
from sparseup.methods.options import SolverOptions
from sparseup.options import get_flag_name
from sparseup.runtime.atomic import atomic_write, check_target
from sparseup.runtime.paths import WINDOWS
from sparseup.settings import PixelSettings, Settings
from sparseup.size import Size

_EXAMPLES = """\b
Examples:
  sparseup compare photo.jpg                  writes photo_compare.png
  sparseup compare photo.jpg -s 4 --at 820,410 -o page.html
  sparseup compare scan.jpg --try "--denoise 20" --try "--denoise 60 -m best"
"""
_SECTIONS: Sections = {
    "Preview": "output centre tries overwrite",
    "Size, for all panels": Size,
    "Model and restoration, for all panels": PixelSettings,
    "Resources": "threads max_pixels",
    "Patch models": SolverOptions,
}
_PANEL_SIZES = {".png": (400, 400), ".html": (600, 960), ".htm": (600, 960)}
"""The height and width of a panel, by the extension of the output."""
_SIZE_MODES = {"scale", "width", "height", "fit", "fill"}
_BASELINE_OPTIONS = _SIZE_MODES | {"dpi", "larger", "alpha", "edge", "threads", "max_pixels"}
_UNUSED_OPTIONS = ("pad", "background", "tile")
"""They cannot affect a crop of the content."""

Arguments = dict[str, Any]


@click.command(cls=Command, add_help_option=False)
@add_options(PixelSettings, exclude=(*_UNUSED_OPTIONS, "threads", "max_pixels"))
def _try_parser(**options: Any) -> None:
    """Declares the options of one --try. It is never invoked."""


@click.command("compare", cls=Command, sections=_SECTIONS, epilog=_EXAMPLES, no_args_is_help=True)
@click.argument("image", type=click.Path(readable=False))
@click.option(
    "-o",
    "--output",
    type=click.Path(),
    metavar="FILE",
    help="A .png contact sheet, or an .html page with a before-and-after slider.  [default: IMAGE_compare.png]",
)
@click.option(
    "--at", "centre", metavar="X,Y", help="The crop's centre in input pixels.  [default: a detailed region]"
)
@click.option(
    "--try",
    "tries",
    multiple=True,
    metavar='"OPTIONS"',
    help="A panel with these size, model and restoration options. Repeatable.  [default: each shipped model]",
)
@click.option("--overwrite", is_flag=True, help="Replace an existing output.")
@add_options(PixelSettings, exclude=_UNUSED_OPTIONS, model={"shell_complete": complete_model})
def command(
    image: str,
    output: str | None,
    centre: str | None,
    tries: tuple[str, ...],
    overwrite: bool,
    **options: Any,
) -> None:
    """Preview a crop of IMAGE with Lanczos and with each model, or with the options of each --try.

    Each panel is a part of the result that `sparseup upscale` gives with the options in its label.
    """
    common = _get_given_options(click.get_current_context())
    common = {name: value for name, value in common.items() if name in options}
    if centre is not None and not re.fullmatch(r"\d{1,15} ?, ?\d{1,15}", centre):
        raise OptionError(f"--at takes X,Y in input pixels, such as 820,410, not {centre!r:.40}.")
    target = output or f"{os.path.splitext(image)[0]}_compare.png"
    if (extension := Path(target).suffix.lower()) not in _PANEL_SIZES:
        raise OptionError(
            f"{target}: a preview is a PNG sheet or an HTML page, so its name ends in .png or .html."
        )
    argument_sets = [_merge_options(common, _parse_try(text)) for text in tries] or list(
        _select_models(common)
    )

    from PIL import Image

    from sparseup.preview import page, rendering, sheet

    baseline = {name: value for name, value in common.items() if name in _BASELINE_OPTIONS} | {
        "model": "lanczos"
    }
    variants = [
        rendering.Variant(_format_options(arguments), Settings(**arguments))
        for arguments in (baseline, *argument_sets)
    ]
    inputs = [
        str(path) for _, settings in variants for path in (image, settings.model, settings.like) if path
    ]
    check_target(target, overwrite=overwrite, inputs=inputs)
    Image.MAX_IMAGE_PIXELS = max(options["max_pixels"], MAX_PIXELS)
    x, y = map(int, (centre or "0,0").split(","))
    preview = rendering.render_preview(image, variants, _PANEL_SIZES[extension], (y, x) if centre else None)
    # The preview shows the image, so it gets no permission that the image lacks.
    with atomic_write(target, overwrite=overwrite, source_stat=os.stat(image)) as stream:
        (sheet.write_sheet if extension == ".png" else page.write_page)(preview, stream)
    os.utime(target)
    if output is None:
        terminal.print_line(target)


def _get_given_options(context: click.Context) -> Arguments:
    return {
        name: value
        for name, value in context.params.items()
        if context.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE
    }


def _parse_try(text: str) -> Arguments:
    try:
        arguments = shlex.split(text.replace("\\", "\\\\") if WINDOWS else text)
        return _get_given_options(_try_parser.make_context("--try", arguments))
    except click.UsageError as error:
        raise OptionError(f"--try {text!r:.60}: {error.format_message()}") from None
    except ValueError as error:
        raise OptionError(f"--try {text!r:.60}: {str(error).rstrip('.')}.") from None


def _merge_options(common: Arguments, overrides: Arguments) -> Arguments:
    """A size in `overrides` replaces the common one, in whichever way each is given."""
    replaced = _SIZE_MODES if _SIZE_MODES & overrides.keys() else ()
    return {name: value for name, value in common.items() if name not in replaced} | overrides


def _select_models(common: Arguments) -> Iterator[Arguments]:
    """Yield the options of a panel for -m, or else for each shipped model that supports the `common` options."""
    from sparseup.methods.bundle import SHIPPED
    from sparseup.pipeline import load_configured_model

    if "model" in common:
        yield common
        return
    settings, errors = Settings(**common), {}
    for name in sorted(SHIPPED, key=lambda name: name != "default"):
        try:
            load_configured_model(replace(settings, model=name))
            yield common | {"model": name}
        except OptionError as error:
            errors[name] = error
    if len(errors) == len(SHIPPED):
        raise errors["default"]
    if errors:
        terminal.print_notice(f"Omitted, as they do not support these options: {', '.join(errors)}.")


def _format_options(arguments: Arguments) -> str:
    """Format the options that affect the pixels as a command line. Paths are cut to their base names."""
    parts = ["-m", os.path.basename(arguments.get("model", "default"))]
    for name, value in arguments.items():
        if isinstance(value, bool):
            parts.append(get_flag_name(name if value else f"no_{name}"))
        elif name not in ("model", "threads", "max_pixels"):
            text = f"{value:.15g}" if isinstance(value, float) else os.path.basename(str(value))
            parts += ["-s" if name == "scale" else get_flag_name(name), text]
    return shlex.join(parts)
