"""Process-wide set-up for the command line: standard streams, signal handling and exit."""

import contextlib
import gc
import logging
import os
import signal
import sys
import warnings
from typing import NoReturn

import click

from sparseup.cli import terminal, wildcards
from sparseup.runtime import forking
from sparseup.runtime.atomic import abort_pending_writes
from sparseup.runtime.paths import WINDOWS

INTERRUPTED = 128 + signal.SIGINT
_TERMINATION_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)
]
_CONTROL_C_EXIT = 0xC000013A - 2**32
"""STATUS_CONTROL_C_EXIT, by which cmd and PowerShell recognise termination by Ctrl-C."""


def run(command: click.Command) -> NoReturn:
    received_signals: list[int] = []

    def handle_signal(signal_number: int, _: object) -> None:
        received_signals.append(signal_number)
        raise KeyboardInterrupt

    def handle_unraisable(details: "sys.UnraisableHookArgs") -> None:
        if received_signals:  # Raised in a finaliser, from which it cannot propagate.
            _exit_process(1, received_signals[0])
        sys.__unraisablehook__(details)

    status = 1
    try:
        sys.unraisablehook = handle_unraisable
        for signal_number in _TERMINATION_SIGNALS:
            if signal.getsignal(signal_number) is not signal.SIG_IGN:  # As under nohup, or in the background.
                signal.signal(signal_number, handle_signal)
        _configure_process()
        arguments = wildcards.expand(sys.argv[1:]) if WINDOWS else None
        command.main(arguments, prog_name="sparseup", windows_expand_args=False)
    except SystemExit as exit_request:
        status = int(exit_request.code or 0)
    except BaseException as error:
        # An import that is interrupted may fail with any error.
        if isinstance(error, OSError) and not received_signals:
            location = (
                f"{error.filename or 'Standard output'}: " if error.errno else ""
            )  # Else a library's own.
            terminal.print_error(f"{location}{str(error.strerror or error).rstrip('.')}.")
        elif isinstance(error, MemoryError) and not received_signals:
            terminal.print_error("There is not enough memory.")
        elif not received_signals:
            sys.excepthook(type(error), error, error.__traceback__)
    finally:
        _exit_process(
            status,
            received_signals[0] if received_signals else signal.SIGINT if status == INTERRUPTED else None,
        )


def _configure_process() -> None:
    # Occupy closed descriptors 0..2, or the next file opened would receive a codec's diagnostics.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(descriptor)
    if sys.stderr is None:
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    # Imports allocate many objects but no cycles, so collect less often.
    gc.set_threshold(100_000)
    # Suppress library warnings, such as those on unusual metadata: they name no file and no remedy.
    logging.getLogger().addHandler(logging.NullHandler())
    if not sys.warnoptions:
        warnings.simplefilter("ignore")
    forking.allow_fork()


def _exit_process(status: int, signal_received: int | None) -> NoReturn:
    """Exit immediately, without joining threads that are inside a codec or tearing down LLVM."""
    try:
        if signal_received:
            for signal_number in _TERMINATION_SIGNALS:
                signal.signal(signal_number, signal.SIG_IGN)
        abort_pending_writes()
        for stream in (sys.stderr,) if signal_received or status else (sys.stdout, sys.stderr):
            # After a failure, a thread blocked on a full pipe may own the lock of standard output.
            with contextlib.suppress(OSError, AttributeError):
                stream.flush()
        if signal_received and not WINDOWS:
            # A shell breaks out of a loop only if the command was terminated by the signal.
            signal.signal(signal_received, signal.SIG_DFL)
            os.kill(os.getpid(), signal_received)
    finally:
        os._exit(status if not signal_received else _CONTROL_C_EXIT if WINDOWS else 128 + signal_received)
