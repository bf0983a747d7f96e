"""Run the entries on a Dask cluster whose workers see the same files under the same paths."""

import contextlib
import functools
import os
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from sparseup import pipeline
from sparseup.api.result import Result
from sparseup.api.targets import STREAM_NAME
from sparseup.api.upscaler import Upscaler
from sparseup.batch.entry import run_entry
from sparseup.batch.manifest import Manifests
from sparseup.batch.plan import Entry
from sparseup.batch.resume import ResumeState
from sparseup.errors import OptionError, SparseupError
from sparseup.methods.bundle import FILTERS, SHIPPED
from sparseup.methods.model import Model
from sparseup.runtime.thread_pool import POLL_TIMEOUT_SECONDS, ThreadPool
from sparseup.settings import BatchSettings, Settings

try:
    from distributed import Client
except ImportError:
    raise OptionError(
        "--scheduler needs an extra. In sparseup's directory: pip install '.[cluster]'"
    ) from None

PING_INTERVAL_SECONDS, SCHEDULER_TIMEOUT_SECONDS = 2, 25
"""The scheduler is pinged after this interval without a result, and must answer within this timeout."""


def run_entries(entries: list[Entry], settings: BatchSettings, use_manifest: bool) -> Iterator[Result]:
    if not use_manifest and any(STREAM_NAME in (entry.source, entry.target) for entry in entries):
        raise OptionError("A cluster cannot access standard input or output.")
    if not isinstance(settings.model, Model) and settings.model not in (*SHIPPED, *FILTERS):
        settings = replace(settings, model=Path(settings.model).absolute())
    try:
        client = Client(settings.scheduler, set_as_default=False, timeout=SCHEDULER_TIMEOUT_SECONDS)
    except (OSError, ValueError) as error:
        raise SparseupError(f"{settings.scheduler}: no Dask scheduler answers there ({error}).") from error
    run_id, completed, futures = os.urandom(8), SimpleQueue[Any](), {}
    try:
        with _wrap_scheduler_errors(settings):
            for entry in entries:
                future = client.submit(
                    _run_on_worker, _make_paths_absolute(entry), settings, use_manifest, run_id, pure=False
                )
                futures[future] = entry
                future.add_done_callback(completed.put)
        last_contact = time.monotonic()
        while futures:
            try:
                future = completed.get(timeout=POLL_TIMEOUT_SECONDS)
            except Empty:
                if time.monotonic() > last_contact + PING_INTERVAL_SECONDS:
                    _ping_scheduler(client, settings)
                    last_contact = time.monotonic()
                continue
            entry, last_contact = futures.pop(future), time.monotonic()
            try:
                result = client.sync(
                    _gather_result, client, future, callback_timeout=SCHEDULER_TIMEOUT_SECONDS
                )
            except Exception as error:
                _ping_scheduler(client, settings)
                result = Result(
                    "", "", "failed", error=f"{entry.source}: failed on the cluster with {error!r}."
                )
            yield replace(result, input=entry.source, output=entry.target)
    finally:
        with contextlib.suppress(Exception):  # The scheduler cancels a disconnected client's tasks.
            client.close(timeout=5)


async def _gather_result(client: Client, future: Any) -> Result:
    """Fetch a result. `future.result()` can block indefinitely if the scheduler has just died."""
    return await client.gather(future, asynchronous=True)


def _ping_scheduler(client: Client, settings: BatchSettings) -> None:
    with _wrap_scheduler_errors(settings):
        if client.status != "running":
            raise ConnectionError
        client.sync(client.scheduler.identity, callback_timeout=SCHEDULER_TIMEOUT_SECONDS)


@contextlib.contextmanager
def _wrap_scheduler_errors(settings: BatchSettings) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise SparseupError(
            f"{settings.scheduler}: the Dask scheduler no longer answers. Run the command again to resume."
        ) from error


def _make_paths_absolute(entry: Entry) -> Entry:
    return Entry(str(Path(entry.source).absolute()), str(Path(entry.target).absolute()))


def _run_on_worker(entry: Entry, settings: BatchSettings, use_manifest: bool, run_id: bytes) -> Result:
    """Upscale one file on a worker. Dask runs one call per worker thread.

    If a worker dies between writing a file and reporting it, the retry finds it in the manifest and skips it.
    """
    model = (
        settings.model
        if isinstance(settings.model, Model)
        else _load_model(os.fspath(settings.model), run_id)
    )
    resume_state = ResumeState(_get_manifests(run_id), model, settings) if use_manifest else None
    with ThreadPool(settings.threads or 1) as pool:
        return run_entry(Upscaler(model, settings, pool, pool.thread_count), entry, resume_state)


@functools.lru_cache(maxsize=4)
def _load_model(name: str, run_id: bytes) -> Model:
    """Load the model once per worker and `run_id`, since the file may change between runs."""
    return pipeline.load_configured_model(Settings(model=name))


@functools.lru_cache(maxsize=4)
def _get_manifests(run_id: bytes) -> Manifests:
    return Manifests()
