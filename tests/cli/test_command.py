import re

import pytest
from click.testing import CliRunner

from sparseup.cli import group


def parse_help_sections(name):
    text = CliRunner().invoke(group, [name, "--help"]).stdout
    sections = re.findall(r"^(\w[^\n]*):\n((?:  .*\n)+)", text, re.M)
    return {heading: re.findall(r"^  (?:-\w, )?(--[\w-]+)", body, re.M) for heading, body in sections}


@pytest.mark.parametrize("name", group.list_commands(None))
def test_help_lists_each_option_once(name):
    listed = [flag for flags in parse_help_sections(name).values() for flag in flags]
    declared = [option.opts[-1] for option in group.get_command(None, name).params]
    assert sorted(listed) == sorted(["--help", *(flag for flag in declared if flag.startswith("--"))])


def test_upscale_help_groups_every_option():
    sections = parse_help_sections("upscale")
    assert sections["Other options"] == ["--help"]
    assert "--fit" in sections["Size"] and "--denoise" in sections["Model and restoration"]
    assert "--threads" in sections["Resources"] and "--solver" in sections["Patch models"]


@pytest.mark.parametrize(
    ("line", "flag"),
    [
        ("upscale a.png -m fast -m best", "--model"),
        ("train in -o a.npz --steps 1 --steps 2", "--steps"),
        ("eval in --low-res a --low-res b", "--low-res"),
        ("models --plot a.png --plot b.png", "--plot"),
    ],
)
def test_a_repeated_single_valued_option_is_a_usage_error(line, flag):
    result = CliRunner().invoke(group, line.split())
    assert (result.exit_code, result.stderr) == (2, f"Error: {flag} is given 2 times, but takes one value.\n")
