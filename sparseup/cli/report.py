"""`--report`: one JSON line for each file, written when the file completes."""

import contextlib
import json
import os
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any

from sparseup.api.result import Result
from sparseup.batch.plan import Plan, is_media_name
from sparseup.errors import OutputError, wrap_os_errors
from sparseup.runtime import permissions
from sparseup.runtime.atomic import ExistsError, check_target
from sparseup.settings import Settings

_REPORT_PREFIX = b'{"input": '


@contextlib.contextmanager
def open_report(path: str, plan: Plan, settings: Settings) -> Iterator[Callable[[Result], None]]:
    """Yield a function that appends a result to `path`. Only a previous report is replaced without `overwrite`."""

    def write_result(result: Result) -> None:
        line: dict[str, Any] = asdict(result) | {
            "seconds": round(result.seconds, 4),
            "model": str(settings.model),
        }
        if result.diagnosis:
            line["diagnosis"]["summary"] = str(result.diagnosis)
        with wrap_os_errors(OutputError, path):
            stream.write(json.dumps(line).encode() + b"\n")

    with wrap_os_errors(OutputError, path):
        _check_report_path(path, plan, settings)
        directory = os.path.dirname(os.path.abspath(path))
        if not os.path.isdir(
            directory
        ):  # It may be the output directory, which inherits the input's permissions.
            permissions.make_directories(directory, {os.path.dirname(entry.source) for entry in plan.entries})
        stream = open(path, "wb", buffering=0)  # noqa: SIM115
    with stream:
        yield write_result


def _check_report_path(path: str, plan: Plan, settings: Settings) -> None:
    if is_media_name(path):
        raise OutputError(f"{path}: has an image extension, so it cannot be the report.")
    if not os.path.isfile(path):  # A pipe or a terminal is accepted.
        return
    with open(path, "rb") as stream:
        is_previous_report = stream.read(len(_REPORT_PREFIX)) in (b"", _REPORT_PREFIX)
    inputs = [str(settings.model), *(entry.source for entry in plan.entries)]
    try:
        check_target(path, overwrite=is_previous_report or settings.overwrite, inputs=inputs)
    except ExistsError:
        raise OutputError(f"{path}: exists, and is not a report. Use --overwrite to replace it.") from None
