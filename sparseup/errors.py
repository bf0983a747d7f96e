"""Exceptions for errors that a user can cause. Each message is one line that names the cause."""

import contextlib
import os
from collections.abc import Iterator
from typing import Self


class SparseupError(Exception):
    """Base class of all errors that sparseup raises deliberately."""

    _OS_FAILURE = "cannot be read"

    @classmethod
    def from_os_error(cls, name: str | os.PathLike[str], error: Exception, hint: str = "") -> Self:
        """Describe a failed read or write of the file `name`. `hint` is a sentence to append."""
        cause = str(getattr(error, "strerror", None) or error).rstrip(".")
        return cls(f"{os.fspath(name)}: {cls._OS_FAILURE}: {cause}. {hint}".rstrip())


class InputError(SparseupError):
    """An input file or directory cannot be read or is unsupported."""


class OutputError(SparseupError):
    """An output cannot be written to the requested path or in the requested format."""

    _OS_FAILURE = "cannot be written"


class BundleError(SparseupError):
    """A model bundle is missing, corrupt, in an unknown format or from a newer release."""


class OptionError(SparseupError, ValueError):
    """An option is out of range, or conflicts with another."""


@contextlib.contextmanager
def wrap_os_errors(error_type: type[SparseupError], name: str | os.PathLike[str]) -> Iterator[None]:
    """Convert an OSError to an `error_type` about the file `name`."""
    try:
        yield
    except OSError as error:
        raise error_type.from_os_error(name, error) from error
