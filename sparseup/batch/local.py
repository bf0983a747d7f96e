"""Run entries on this machine: on threads, and in processes if there are many small files."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from sparseup.api import container_types
from sparseup.api.result import Result
from sparseup.api.upscaler import Upscaler
from sparseup.batch.entry import run_entry
from sparseup.batch.plan import Entry
from sparseup.batch.resume import ResumeState
from sparseup.methods.model import Model
from sparseup.runtime import forking
from sparseup.runtime.processors import count_usable_cpus
from sparseup.runtime.thread_pool import ThreadPool
from sparseup.settings import Settings

_MAX_SMALL_FILE_BYTES, _MAX_SMALL_FILE_PIXELS = 1 << 17, 512**2
"""Below these sizes, Python code that holds the GIL takes too much of the time for threads to scale."""
_CHUNK_SIZE = 16
"""Number of small files that are dispatched and synced together."""
MIN_FILES_PER_FORK, MIN_FILES_PER_SPAWN = 48, 500
"""Number of small files that amortise the start-up of one process."""


def run_entries(
    entries: list[Entry],
    model: Model,
    settings: Settings,
    resume_state: ResumeState | None,
    advance: Callable[[float], None] | None,
) -> Iterator[Result]:
    thread_count = settings.threads or count_usable_cpus()
    small_files = list(filter(_is_small_file, entries)) if len(entries) >= 2 * _CHUNK_SIZE else []
    if len(small_files) < max(2 * _CHUNK_SIZE, 4 * thread_count):
        yield from _run_on_threads(entries, model, settings, resume_state, advance, thread_count)
        return
    from sparseup.runtime.processes import ProcessPool, WorkerUnavailableError

    # Run one file first, so that the kernels are compiled once and not in every process.
    yield from _run_on_threads(small_files[:1], model, settings, resume_state, advance, 1)
    chunk_settings = replace(
        settings, model=model, max_pixels=min(settings.max_pixels, _MAX_SMALL_FILE_PIXELS)
    )
    run_chunk = partial(_run_chunk, model, chunk_settings, resume_state)
    with (
        ProcessPool(run_chunk, _count_worker_processes(len(small_files), thread_count)) as workers,
        ThreadPool(thread_count) as pool,
    ):
        upscaler = Upscaler(model, settings, pool, thread_budget=1)

        def dispatch_chunk(chunk: list[Entry]) -> list[Result]:
            try:
                results = workers.call(chunk) if len(chunk) > 1 else [None]
            except WorkerUnavailableError:
                results = run_chunk(chunk, pool.raise_if_closed)
            if advance:
                advance(len(chunk) - results.count(None))
            return [
                result or run_entry(upscaler, entry, resume_state, advance)
                for entry, result in zip(chunk, results, strict=True)
            ]

        small_file_set = set(small_files)
        large_file_chunks = [[entry] for entry in entries if entry not in small_file_set]
        for results in pool.map_unordered(
            dispatch_chunk, [*large_file_chunks, *_split_chunks(small_files[1:], thread_count)]
        ):
            yield from results


def _run_on_threads(
    entries: list[Entry],
    model: Model,
    settings: Settings,
    resume_state: ResumeState | None,
    advance: Callable[[float], None] | None,
    thread_count: int,
) -> Iterator[Result]:
    with ThreadPool(thread_count) as pool:
        upscaler = Upscaler(model, settings, pool, thread_budget=max(1, thread_count // len(entries)))
        yield from pool.map_unordered(
            lambda entry: run_entry(upscaler, entry, resume_state, advance), entries
        )


def _is_small_file(entry: Entry) -> bool:
    try:
        return 0 < os.path.getsize(
            entry.source
        ) <= _MAX_SMALL_FILE_BYTES and not container_types.get_container_type(entry.source)
    except (OSError, ValueError):
        return False


def _count_worker_processes(file_count: int, thread_count: int) -> int:
    """Return the number of additional processes. The calling process works too."""
    process_count = file_count // (MIN_FILES_PER_FORK if forking.is_fork_allowed() else MIN_FILES_PER_SPAWN)
    return max(0, min(thread_count, process_count) - 1)


def _split_chunks(entries: list[Entry], thread_count: int) -> Iterator[list[Entry]]:
    """Yield chunks that shrink towards the end, so that all threads finish together."""
    start = 0
    while start < len(entries):
        size = max(2, min(_CHUNK_SIZE, (len(entries) - start) // (2 * thread_count)))
        yield entries[start : start + size]
        start += size


def _run_chunk(
    model: Model,
    settings: Settings,
    resume_state: ResumeState | None,
    chunk: list[Entry],
    check_cancelled: Callable[[], None] = lambda: None,
) -> list[Result | None]:
    """Return None for a failed entry, which the caller retries: it may only exceed a chunk's pixel limit."""
    from sparseup.runtime.syncer import Syncer

    with Syncer() as syncer:
        upscaler, results = Upscaler(model, settings, ThreadPool(1), thread_budget=1, syncer=syncer), []
        for entry in chunk:
            results.append(run_entry(upscaler, entry, resume_state))
            check_cancelled()
        uncommitted = syncer.commit_all()
    return [None if result.error or result.output in uncommitted else result for result in results]
