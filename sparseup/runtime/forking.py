"""Whether this process may fork. Only an application, which knows all its threads, may enable it."""

import sys

_allowed = False


def allow_fork() -> None:
    global _allowed
    _allowed = sys.platform == "linux"  # macOS system libraries are not fork-safe.


def is_fork_allowed() -> bool:
    return _allowed
