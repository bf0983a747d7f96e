"""Terminal output: results on standard output; messages and progress on standard error."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, TextIO

from sparseup.errors import OutputError

quiet = False
"""Whether only errors are shown."""
_bar: Any = None


def escape_for_stream(text: str, stream: TextIO) -> str:
    """Escape control characters in `text`, and characters that `stream` cannot encode."""
    if not text.isprintable():
        text = "".join(c if c.isprintable() else _escape_character(c) for c in text)
    encoding = stream.encoding or "ascii"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def _escape_character(character: str) -> str:
    undecodable = "\udc80" <= character <= "\udcff"
    return f"\\x{ord(character) & 255:02x}" if undecodable else ascii(character)[1:-1]


def print_line(text: str, stream: TextIO | None = None) -> None:
    """Print one escaped line to `stream`, by default standard output."""
    stream = stream or sys.stdout
    if stream is None:  # It is closed.
        return
    try:
        with _bar.external_write_mode(stream) if _bar else contextlib.nullcontext():
            stream.write(escape_for_stream(text, stream) + "\n")
            stream.flush()
    except OSError as error:
        if stream is sys.stderr:  # A failed diagnostic must not abort the job.
            return
        if isinstance(error, BrokenPipeError):  # As with `| head`. Click exits silently.
            raise
        raise OutputError.from_os_error("Standard output", error) from error


def print_notice(text: str) -> None:
    if not quiet:
        print_line(text, sys.stderr)


def print_error(text: str) -> None:
    print_line(f"Error: {text}", sys.stderr)


def has_bar() -> bool:
    return _bar is not None


def set_progress_text(text: str) -> None:
    """Set the text beside the progress bar, if one is shown."""
    if _bar:
        _bar.set_postfix_str(text, refresh=False)


@contextlib.contextmanager
def show_progress(file_count: int) -> Iterator[Callable[[float], None]]:
    """Show a progress bar if standard error is a terminal. Yield a thread-safe function that advances it, in files."""
    global _bar
    if quiet or not file_count or not sys.stderr.isatty():
        yield lambda amount: None
        return
    from tqdm import tqdm

    tqdm.monitor_interval = 0  # Its monitor thread would prevent forking worker processes.
    tqdm.set_lock(threading.RLock())  # The default is a multiprocessing lock, which is slow to create.
    counter = " {n:.0f}/{total}" if file_count > 1 else ""
    layout = "{percentage:3.0f}% {bar}" + counter + " {elapsed}, {remaining} left{postfix}"
    with tqdm(
        total=file_count, bar_format=layout, leave=False, smoothing=0.05, miniters=0, dynamic_ncols=True
    ) as bar:

        def advance(amount: float) -> None:
            with bar.get_lock():
                bar.update(min(amount, file_count - bar.n))

        _bar = bar
        try:
            yield advance
        finally:
            _bar = None
