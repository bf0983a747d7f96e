"""Single-source option declarations: default, accepted values and help text.

Options are the fields of frozen dataclasses. Validation, the command line (`cli/options.py`) and the library's
typed keywords (`api/signatures.py`) are all derived from those fields.
"""

import functools
import numbers
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, NoReturn, TypeVar, cast

from sparseup.errors import OptionError

T = TypeVar("T")

_FLAG_NAMES = {"start": "--from", "penalty": "--lambda", "scales": "--scale"}
"""Keyword arguments whose command-line flag has a different name."""
UNBOUNDED = 10**9
"""An upper bound of at least this only prevents overflow, and is omitted from messages."""


class Values(ABC):
    """The set of values that an option accepts."""

    metavar = "N"

    def parse(self, text: str) -> object:
        """Convert a command-line argument to a value. Unparseable text is returned for `check` to reject."""
        return text

    @abstractmethod
    def check(self, name: str, value: object) -> None:
        """Raise OptionError if `value` is invalid for the option `name`."""


class Number(Values):
    """One of `keywords`, or a number within low..high, which must be an integer if `low` is an int."""

    def __init__(self, low: float, high: float = UNBOUNDED, *keywords: str) -> None:
        self.low, self.high, self.keywords = low, high, keywords
        self.metavar = "|".join([*keywords, f"{low:g}..{high:g}" if high <= 100 else "N"])

    def parse(self, text: str) -> object:
        try:
            return int(text) if isinstance(self.low, int) else float(text)
        except ValueError:
            return text

    def check(self, name: str, value: object) -> None:
        check_number(name, value, self.low, self.high, self.keywords)


class Choice(Values):
    def __init__(self, *choices: str) -> None:
        self.choices = choices

    def check(self, name: str, value: object) -> None:
        check_choice(name, value, self.choices)


class Switch(Values):
    """A flag without a value. One that is on by default is spelt --no-NAME."""

    def check(self, name: str, value: object) -> None:
        if value not in (True, False, None):
            raise OptionError(f"{name} takes True or False, not {value!r:.40}.")


class Text(Values):
    """Any value for which `validate` does not raise OptionError."""

    def __init__(self, metavar: str, validate: Callable[[Any], object] = lambda value: value) -> None:
        self.metavar, self._validate = metavar, validate

    def check(self, name: str, value: object) -> None:
        self._validate(value)


class Option(NamedTuple):
    values: Values
    help: str
    short: str | None
    metavar: str
    recorded: bool
    """Whether the value affects the output, and so is stored in the manifest."""


def declare_option(
    default: T,
    values: Values,
    help: str,
    short: str | None = None,
    metavar: str | None = None,
    recorded: bool = True,
) -> T:
    """Declare a field of `Options`. `default` is not validated, so it may be None for "unset"."""
    return field(
        default=default, metadata={"option": Option(values, help, short, metavar or values.metavar, recorded)}
    )


@dataclass(frozen=True)
class Options:
    """Base class of option declarations. Construction validates every field."""

    def __post_init__(self) -> None:
        for name, default, declaration in self.get_declarations():
            if (value := getattr(self, name)) is not default:
                declaration.values.check(name, value)

    @classmethod
    @functools.cache
    def get_declarations(cls) -> tuple[tuple[str, Any, Option], ...]:
        """Return each option's name, default and declaration, starting with those of the last base class."""
        return tuple((f.name, f.default, f.metadata["option"]) for f in fields(cls) if f.metadata)

    @classmethod
    def extract_values(cls, source: object) -> dict[str, Any]:
        """Return the values of this class's options that are not None in `source`."""
        values = {name: getattr(source, name) for name, _, _ in cls.get_declarations()}
        return {name: value for name, value in values.items() if value is not None}


def get_flag_name(name: str) -> str:
    """Return the command-line flag for the keyword argument `name`."""
    return _FLAG_NAMES.get(name, "--" + name.replace("_", "-"))


def check_number(name: str, value: object, low: float, high: float, keywords: tuple[str, ...] = ()) -> None:
    """Require one of `keywords`, or a number within low..high, which must be an integer if `low` is an int."""
    is_integer = isinstance(low, int)
    number_type = numbers.Integral if is_integer else numbers.Real
    if value in keywords or (isinstance(value, number_type) and low <= cast(float, value) <= high):
        return
    bounds = f"from {low:,g} up" if high >= UNBOUNDED else f"from {low:,g} to {high:,.10g}"
    _raise_invalid_value(name, value, [*keywords, f"{'an integer' if is_integer else 'a number'} {bounds}"])


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in list(choices):
        _raise_invalid_value(name, value, [str(choice) for choice in choices])


def _raise_invalid_value(name: str, value: object, expected: list[str]) -> NoReturn:
    alternatives = " or ".join(filter(None, [", ".join(expected[:-1]), expected[-1]]))
    raise OptionError(f"{get_flag_name(name)} takes {alternatives}, not {value!r:.40}.")


def list_ignored_options(options: Options, subject: str, *names: str) -> list[str]:
    """Return a notice that it has no effect on `subject`, for each option in `names` that is not None.

    It is not an error, because the option may be meant for other files of the same directory.
    """
    return [
        f"{get_flag_name(name)} has no effect on {subject}."
        for name in names
        if getattr(options, name) is not None
    ]
