"""`sparseup models`."""

import click

from sparseup.cli import terminal
from sparseup.cli.command import Command
from sparseup.cli.scoring import print_table

_EXAMPLES = """\b
Examples:
  sparseup models
  sparseup models mine.npz
  sparseup models patch --plot atoms.png
"""


@click.command("models", cls=Command, epilog=_EXAMPLES)
@click.argument("name", required=False)
@click.option("--plot", type=click.Path(), metavar="FILE.png", help="Draw the model's atoms or filters.")
@click.option("--overwrite", is_flag=True, help="Replace an existing plot.")
def command(name: str | None, plot: str | None, overwrite: bool) -> None:
    """List the shipped models, or show how the model NAME was made."""
    from sparseup.methods.bundle import SHIPPED, get_bundle_path, load_model

    if plot:
        from sparseup.evaluation import visualisation

        name = name or "default"
        visualisation.check_png_output(plot, overwrite)
        visualisation.save_png(
            visualisation.draw_atom_grid(load_model(name).get_atom_images()), plot, overwrite
        )
    rows = [["name", "method", "scales", "file", "cost"]]
    for model_name in [name] if name else SHIPPED:
        model = load_model(model_name)
        size = f"{get_bundle_path(model_name).stat().st_size / 1e6:.2f} MB" if model.scales else ""
        rows.append(
            [
                model_name,
                model.method,
                " ".join(f"x{scale}" for scale in model.scales),
                size,
                model.format_summary(),
            ]
        )
    print_table(rows)
    for run in model.runs if name else ():
        terminal.print_line("")
        terminal.print_line(str(run.get("command")))
        terminal.print_line(f"  {run.get('steps')} steps on {run.get('pictures')} images")
