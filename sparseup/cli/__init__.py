"""The command line. Each command has a module, which is imported only when it is run."""

import importlib
import logging
from typing import Any, NoReturn

import click

from sparseup import __version__
from sparseup.cli import process, terminal
from sparseup.errors import OptionError, SparseupError

_COMMANDS = {
    "upscale": ("upscale", "Upscale and restore images, videos, PDFs and comic archives."),
    "compare": ("compare", "Preview models and options on a crop of your image."),
    "train": ("train", "Train a model on your own images."),
    "eval": ("evaluate", "Score models on images."),
    "models": ("models", "List or describe the models."),
    "export": ("export", "Write a model as ONNX."),
}
"""Each command's module name and summary line."""

_EXAMPLES = """\b
Examples:
  sparseup upscale photo.jpg              writes photo_x2.jpg
  sparseup upscale photos/ big/ -r -s 4   a directory tree, at 4x
  sparseup compare photo.jpg -o page.html before and after, for each model
  sparseup train photos/ -o mine.npz      then: sparseup upscale photo.jpg -m mine.npz
  sparseup eval photos/ -m default -m mine.npz
"""


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        return importlib.import_module(f"sparseup.cli.{_COMMANDS[cmd_name][0]}").command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, line) for name, (_, line) in _COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        """Run the command, converting exceptions to a one-line message and an exit status."""
        terminal.quiet = False
        handler = _CompileNoticeHandler()
        log = logging.getLogger("sparseup.compile")
        log.setLevel(logging.INFO)
        log.addHandler(handler)
        try:
            return super().invoke(ctx)
        except SparseupError as error:
            terminal.print_error(str(error))
            ctx.exit(2 if isinstance(error, OptionError) else 1)
        except MemoryError:
            terminal.print_error("There is not enough memory.")
            ctx.exit(1)
        except KeyboardInterrupt:
            ctx.exit(process.INTERRUPTED)
        finally:
            log.removeHandler(handler)


class _CompileNoticeHandler(logging.Handler):
    has_emitted = False

    def emit(self, record: logging.LogRecord) -> None:
        if not self.has_emitted:
            self.has_emitted = True
            terminal.print_notice(record.getMessage())


@click.group(
    cls=_LazyGroup,
    epilog=_EXAMPLES,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, message="sparseup %(version)s")
def group() -> None:
    """Upscale and restore images by sparse coding, on the CPU."""


def main() -> NoReturn:
    process.run(group)
