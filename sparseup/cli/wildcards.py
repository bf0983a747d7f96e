"""Glob expansion for Windows, where the shell does not do it.

Click's own expansion would treat the brackets in scan[1].png as a pattern, and $ and % as variables.
"""

import glob
import os
from collections.abc import Iterable

from sparseup.runtime.paths import is_hidden


class GlobMatch(str):
    """A path produced by glob expansion, which is never treated as the output."""


def expand(arguments: Iterable[str]) -> list[str]:
    expanded: list[str] = []
    for argument in arguments:
        if argument == "~" or argument.startswith(("~/", "~\\")):
            argument = os.path.expanduser(argument)
        drive, path = os.path.splitdrive(argument)  # An extended path has a ? in its drive.
        matches = glob.glob(drive + path.replace("[", "[[]")) if {"*", "?"} & set(path) else []
        expanded += map(GlobMatch, _exclude_hidden(matches)) if matches else [argument]
    return expanded


def _exclude_hidden(paths: list[str]) -> list[str]:
    hidden = set()
    for directory in {os.path.dirname(path) for path in paths}:
        with os.scandir(directory or os.curdir) as entries:
            hidden |= {(directory, entry.name) for entry in entries if is_hidden(entry)}
    return sorted([path for path in paths if os.path.split(path) not in hidden] or paths)
