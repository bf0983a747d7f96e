"""The base class of all commands: help in sections, and rejection of repeated options."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import click

from sparseup.errors import OptionError
from sparseup.options import Options

Sections = Mapping[str, type[Options] | str]


class Command(click.Command):
    """`sections` maps each help heading to an options class, or to space-separated parameter names.

    An option that is in several sections is listed in the one with the fewest options.
    """

    def __init__(self, *args: Any, sections: Sections | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._sections = sections or {}

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Reject a repeated single-valued option, of which Click would silently keep the last."""
        _, _, occurrences = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(occurrences).items():
            is_single_valued = isinstance(option, click.Option) and not (option.multiple or option.is_flag)
            if count > 1 and is_single_valued and not ctx.resilient_parsing:
                raise OptionError(f"{option.opts[-1]} is given {count} times, but takes one value.")
        return super().parse_args(ctx, args)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        names = {
            heading: members.split()
            if isinstance(members, str)
            else [name for name, _, _ in members.get_declarations()]
            for heading, members in self._sections.items()
        }
        other_heading = "Other options" if names else "Options"
        rows: dict[str, list[tuple[str, str]]] = {heading: [] for heading in (*names, other_heading)}
        for option in self.get_params(ctx):
            if isinstance(option, click.Option) and (row := option.get_help_record(ctx)):
                headings = [heading for heading in names if option.name in names[heading]]
                rows[min(headings, key=lambda heading: len(names[heading]), default=other_heading)].append(
                    row
                )
        for heading, section_rows in rows.items():
            with formatter.section(heading):
                formatter.write_dl(section_rows, col_max=24)
