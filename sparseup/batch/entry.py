"""Run one entry of a plan. A failure is returned as a result, not raised."""

import os
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import BinaryIO, TextIO

from sparseup.api import file
from sparseup.api.result import Result
from sparseup.api.targets import STREAM_NAME
from sparseup.api.upscaler import Upscaler
from sparseup.batch.fingerprint import fingerprint_source, fingerprint_uncommitted_result
from sparseup.batch.plan import Entry
from sparseup.batch.resume import Action, ResumeState
from sparseup.errors import InputError, OutputError, SparseupError
from sparseup.runtime.atomic import ExistsError, atomic_write


def run_entry(
    upscaler: Upscaler,
    entry: Entry,
    resume_state: ResumeState | None,
    advance: Callable[[float], None] | None = None,
) -> Result:
    """Upscale `entry`. Without `resume_state` no manifest is used, and "-" is a standard stream."""
    start, fractions = time.perf_counter(), []

    def advance_part(fraction: float) -> None:
        fractions.append(fraction)
        if advance:
            advance(fraction)

    upscaler = replace(upscaler, report_progress=advance_part) if advance else upscaler
    try:
        if resume_state:
            return _run_with_manifest(upscaler, entry, resume_state)
        source = (
            _get_binary_stream(sys.stdin, InputError, "input")
            if entry.source == STREAM_NAME
            else entry.source
        )
        target = (
            _get_binary_stream(sys.stdout, OutputError, "output")
            if entry.target == STREAM_NAME
            else entry.target
        )
        return file.run_upscale(upscaler, source, target)
    except Exception as error:  # An unexpected codec failure on one file must not abort the batch.
        message = (
            str(error) if isinstance(error, SparseupError) else f"{entry.source}: failed with {error!r}."
        )
        return Result(
            entry.source, entry.target, "failed", seconds=time.perf_counter() - start, error=message
        )
    finally:
        advance_part(1 - sum(fractions))


def _run_with_manifest(upscaler: Upscaler, entry: Entry, resume_state: ResumeState) -> Result:
    source = fingerprint_source(entry.source)
    decision = resume_state.decide_action(entry, source, upscaler)

    def add_entry(stream: BinaryIO, sidecar_files: Mapping[str, bytes]) -> None:
        result = fingerprint_uncommitted_result(entry.target, stream, sidecar_files)
        resume_state.add_entry(entry, source, result, os.fstat(stream.fileno()).st_mode)

    if decision.action is Action.WRITE_SIDECARS:
        return _write_missing_sidecars(entry, decision.missing_sidecars)
    if decision.action is not Action.SKIP:
        try:
            return file.run_upscale(
                upscaler,
                entry.source,
                entry.target,
                force_overwrite=decision.action is Action.REPLACE,
                before_commit=add_entry,
                removable_sidecars=decision.removable_sidecars,
            )
        except ExistsError:  # Another run may have created it meanwhile.
            if (decision := resume_state.decide_action(entry, source, upscaler)).action is not Action.SKIP:
                raise
    return Result(entry.source, entry.target, "skipped", notices=decision.notices)


def _write_missing_sidecars(entry: Entry, files: Mapping[str, bytes]) -> Result:
    for path, content in files.items():
        with atomic_write(
            path, overwrite=False, source_stat=os.stat(entry.source), owner=entry.target
        ) as stream:
            stream.write(content)
    notice = (
        f"Its result exists. Missing sidecars were written again: {', '.join(map(os.path.basename, files))}."
    )
    return Result(entry.source, entry.target, "done", notices=(notice,))


def _get_binary_stream(stream: TextIO | None, error_type: type[SparseupError], name: str) -> BinaryIO:
    if stream is None:
        raise error_type(f"Standard {name} is closed.")
    return stream.buffer
