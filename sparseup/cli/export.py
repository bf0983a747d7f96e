"""`sparseup export`."""

from pathlib import Path
from typing import Any

import click

from sparseup.cli import terminal
from sparseup.cli.command import Command
from sparseup.cli.options import add_options, complete_model
from sparseup.errors import OptionError, SparseupError
from sparseup.options import Number, check_number
from sparseup.restoration.options import RestorationOptions
from sparseup.runtime.atomic import atomic_write, check_target
from sparseup.settings import Settings

_EXAMPLES = """\b
Examples:
  sparseup export -m best -s 4 -o best_x4.onnx
  sparseup export -s 2 --like frame.jpg -o frames.onnx
  sparseup export -s 2 --content art --denoise 30 -o anime.onnx
"""
_MAX_SCALE = 16


@click.command("export", cls=Command, epilog=_EXAMPLES, no_args_is_help=True)
@click.option(
    "-o", "--output", required=True, type=click.Path(), metavar="FILE.onnx", help="The file to write."
)
@click.option(
    "-m",
    "--model",
    default="default",
    metavar="MODEL",
    shell_complete=complete_model,
    help="An unrolled or conv model: a shipped one, or a file.  [default: default]",
)
@click.option("-s", "--scale", default="2", metavar="N", help="An integer scale factor.  [default: 2]")
@add_options(
    RestorationOptions,
    like={"help": "Take the weights for this image's diagnosis. Without it, auto means a clean photograph."},
    content={"type": click.Choice(["auto", "photo", "art"]), "help": "The type of image."},
)
@click.option("--overwrite", is_flag=True, help="Replace an existing file.")
def command(output: str, scale: str, **options: Any) -> None:
    """Write a model as ONNX, for ONNX Runtime, chaiNNer, browsers and GPUs.

    The input and the output are NCHW float32 RGB in 0..1, with any batch size, height and width. The file does not
    diagnose its inputs: its weights are fixed by --like, --denoise, --deblur and --content.
    """
    factor: Any = Number(1).parse(scale)
    check_number("scale", factor, 1, _MAX_SCALE)
    settings = Settings(factor, **options)
    if Path(output).suffix.lower() != ".onnx":
        raise OptionError(f"{output}: the output format is ONNX, so the name must end in .onnx.")
    inputs = [str(path) for path in (settings.model, settings.like) if path]
    check_target(output, overwrite=settings.overwrite, inputs=inputs)
    try:
        from sparseup.export.onnx_model import build_onnx_model
    except ModuleNotFoundError as error:
        if error.name != "onnx":
            raise
        raise SparseupError(
            "export needs an extra. In sparseup's source directory: pip install '.[onnx]'"
        ) from None

    model = build_onnx_model(settings)
    with atomic_write(output, overwrite=settings.overwrite) as stream:
        stream.write(model.SerializeToString())
    terminal.print_notice(
        f"{output}: " + "; ".join(f"{item.key} {item.value}" for item in model.metadata_props)
    )
