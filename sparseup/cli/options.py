"""Conversion of option declarations to Click options."""

from collections.abc import Callable, Collection
from typing import Any, TypeVar

import click

from sparseup.options import Choice, Options, Switch, get_flag_name

F = TypeVar("F", bound=Callable[..., Any])


def add_options(
    options_class: type[Options], exclude: Collection[str] = (), **overrides: dict[str, Any]
) -> Callable[[F], F]:
    """Add the options of `options_class` to a command, so that `options_class(**options)` accepts its arguments.

    `overrides` maps option names to additional arguments of `click.option`. The names in `exclude` get no option.
    """

    def decorate(command: F) -> F:
        for name, default, declaration in reversed(list(options_class.get_declarations())):
            if name in exclude:
                continue
            values, spelling = declaration.values, get_flag_name(name)
            attributes: dict[str, Any] = {"type": click.UNPROCESSED, "metavar": declaration.metavar}
            if isinstance(values, Switch):
                spelling = get_flag_name(f"no_{name}") if default else spelling
                attributes = {"is_flag": True}
            elif isinstance(values, Choice):
                attributes = {"type": click.Choice(values.choices)}

            def parse_value(_: Any, __: Any, text: Any, values: Any = values, default: Any = default) -> Any:
                if isinstance(values, Switch):
                    return text != default
                return default if text is None else values.parse(text)

            declarations = filter(None, [declaration.short, spelling, name])
            attributes |= {"help": declaration.help, **overrides.get(name, {})}
            command = click.option(*declarations, callback=parse_value, **attributes)(command)
        return command

    return decorate


def complete_model(ctx: click.Context, parameter: click.Parameter, prefix: str) -> list[Any]:
    from sparseup.methods.bundle import FILTERS, SHIPPED

    names = [name for name in (*SHIPPED, *FILTERS) if name.startswith(prefix)]
    return names or click.Path().shell_complete(ctx, parameter, prefix)
