import math
from dataclasses import astuple, dataclass

import click
import pytest
from click.testing import CliRunner

from sparseup import OptionError
from sparseup.cli.options import add_options
from sparseup.options import Number, Options, Switch, check_choice, check_number, declare_option


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("batch", 2.5, 1, 256), "--batch takes an integer from 1 to 256, not 2.5."),
        (("samples", 0, 100, 2_000_000), "--samples takes an integer from 100 to 2,000,000, not 0."),
        (("penalty", "x", 0.001, 10), "--lambda takes a number from 0.001 to 10, not 'x'."),
        (("scale", math.nan, 1.0, 10**9), "--scale takes a number from 1 up, not nan."),
        (("dpi", 0, 1.0, 9, ("scale", "keep")), "--dpi takes scale, keep or a number from 1 to 9, not 0."),
    ],
)
def test_invalid_number_error_names_the_range(arguments, message):
    with pytest.raises(OptionError) as caught:
        check_number(*arguments)
    assert str(caught.value) == message


def test_a_number_too_large_for_a_float_is_refused():
    with pytest.raises(OptionError):
        check_number("max_pixels", 10**400, 1, 10**15)


def test_invalid_choice_error_lists_the_choices():
    with pytest.raises(OptionError, match=r"--edge takes extend or wrap, not \[\]"):
        check_choice("edge", [], {"extend": 0, "wrap": 1})


def test_one_declaration_gives_the_flag_the_help_and_the_check():
    @dataclass(frozen=True)
    class ExampleOptions(Options):
        how_many: int = declare_option(3, Number(1, 9), "A count.", "-n")
        tidy: bool = declare_option(True, Switch(), "Leave it untidy.")

    @click.command
    @add_options(ExampleOptions)
    def command(**options):
        click.echo(astuple(ExampleOptions(**options)))

    def run(*arguments):
        return CliRunner().invoke(command, arguments)

    assert (run().stdout, run("-n", "5", "--no-tidy").stdout) == ("(3, True)\n", "(5, False)\n")
    assert "-n, --how-many 1..9  A count." in run("--help").stdout
    assert str(run("--how-many", "x").exception) == "--how-many takes an integer from 1 to 9, not 'x'."
