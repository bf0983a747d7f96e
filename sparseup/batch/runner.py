"""Execute a plan. A file that fails is reported, and the others continue."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from sparseup import pipeline
from sparseup.api import signatures
from sparseup.api.progress import ProgressCallback, ProgressKeyword, track_progress
from sparseup.api.reference import resolve_reference
from sparseup.api.result import Result
from sparseup.api.targets import STREAM_NAME
from sparseup.api.upscaler import Upscaler
from sparseup.batch import local
from sparseup.batch.fingerprint import fingerprint_source
from sparseup.batch.plan import Entry, Plan, plan_directory
from sparseup.batch.resume import Action, ResumeState
from sparseup.errors import InputError, SparseupError
from sparseup.methods.model import Model
from sparseup.runtime import permissions
from sparseup.runtime.atomic import check_target, remove_stale_temp_files
from sparseup.runtime.thread_pool import ThreadPool
from sparseup.settings import BatchSettings

Path = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class _Keywords(ProgressKeyword, BatchSettings):
    pass


@signatures.declare_batch_signature(_Keywords)
def upscale_files(
    sources: Path | Iterable[Path],
    folder: Path,
    scale: float | None = None,
    *,
    progress: ProgressCallback | None = None,
    **options: Any,
) -> list[Result]:
    """Upscale files and directories into the directory `folder`, as `sparseup upscale` does.

    Returns one result per file. A bad file raises nothing: its result has the status "failed". `progress` is
    called with the completed fraction of the files that are not already up to date.
    """
    settings = BatchSettings(scale, **options)
    model = pipeline.load_configured_model(settings)
    is_collection = (
        isinstance(sources, Iterable)
        and not isinstance(sources, str | bytes)
        and not hasattr(sources, "read")
    )
    paths = [_to_path_string(path) for path in (sources if is_collection else [sources])]  # type: ignore[union-attr]
    if not paths:
        return []
    batch = Batch(plan_directory(paths, _to_path_string(folder), settings), model, settings)
    with track_progress(progress, len(batch.pending_entries)) as advance:
        return list(batch.run(advance if progress else None))


def _to_path_string(path: object) -> str:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"upscale_files takes paths, not {type(path).__name__}. See upscale_file.")
    return os.fsdecode(path)


class Batch:
    """A plan with its model. Entries that the stat keys do not resolve are in `pending_entries`."""

    def __init__(self, plan: Plan, model: Model, settings: BatchSettings, read_only: bool = False) -> None:
        settings = resolve_reference(settings, model)
        self._plan, self._model, self._settings = plan, model, settings
        self._resume_state = (
            None if plan.manifests is None else ResumeState(plan.manifests, model, settings, read_only)
        )
        self._resolved_entries: list[Entry] = []
        self.pending_entries: list[Entry] = []
        for entry in plan.entries:
            is_resolved = entry.error or (self._resume_state and self._resume_state.is_up_to_date(entry))
            (self._resolved_entries if is_resolved else self.pending_entries).append(entry)

    def predict_results(self) -> Iterator[Result]:
        """Yield the status that `run` would give each entry, in plan order, without writing anything."""
        pending, resume_state = set(self.pending_entries), self._resume_state
        upscaler = Upscaler(self._model, self._settings, ThreadPool(1), thread_budget=1)
        for entry in self._plan.entries:
            if entry not in pending:
                yield _make_resolved_result(entry)
                continue
            try:
                skip = False
                if not resume_state and entry.target != STREAM_NAME:
                    check_target(entry.target, overwrite=self._settings.overwrite, inputs=[entry.source])
                elif resume_state and not self._settings.overwrite and os.path.isfile(entry.target):
                    decision = resume_state.decide_action(entry, fingerprint_source(entry.source), upscaler)
                    skip = decision.action is Action.SKIP
                yield Result(entry.source, entry.target, "skipped" if skip else "done")
            except SparseupError as error:
                yield _make_resolved_result(entry._replace(error=str(error)))

    def describe_input(self, source: str, target: str) -> str:
        """Decode and diagnose the first frame of `source`, and describe what `run` would do with it."""
        from sparseup.api.first_frame import describe_first_frame

        return describe_first_frame(source, target, self._model, self._settings)

    def run(self, advance: Callable[[float], None] | None = None) -> Generator[Result, None, None]:
        """Yield results in order of completion. `advance` receives progress, in files, from any thread."""
        yield from map(_make_resolved_result, self._resolved_entries)
        self._create_shared_directories()
        if self._settings.scheduler:
            from sparseup.batch import cluster

            for result in cluster.run_entries(
                self.pending_entries, self._settings, self._resume_state is not None
            ):
                if advance:
                    advance(1)
                yield result
        elif self.pending_entries:
            yield from local.run_entries(
                self.pending_entries, self._model, self._settings, self._resume_state, advance
            )
        self._clean_up()

    def _create_shared_directories(self) -> None:
        """Create each directory that receives results from several, with their common permissions."""
        sources = defaultdict(set)
        for entry in self.pending_entries:
            sources[os.path.dirname(entry.target)].add(os.path.dirname(entry.source))
        for directory, source_directories in sources.items():
            if len(source_directories) > 1:
                with contextlib.suppress(OSError, ValueError):  # Each of its entries reports the error.
                    permissions.make_directories(directory, source_directories)

    def _clean_up(self) -> None:
        names = defaultdict(list)
        for entry in self._plan.entries:
            if entry.target not in (STREAM_NAME, ""):
                directory, name = os.path.split(entry.target)
                names[directory].append(name)
        for directory, target_names in names.items():
            remove_stale_temp_files(directory, target_names)
        for manifest in (self._plan.manifests or {}).values():
            manifest.compact()


def _make_resolved_result(entry: Entry) -> Result:
    return Result(entry.source, entry.target, "failed" if entry.error else "skipped", error=entry.error)
