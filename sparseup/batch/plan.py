"""Decide which files to upscale and where each result goes. This module writes nothing."""

import contextlib
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sparseup.api import container_types
from sparseup.api.targets import STREAM_NAME
from sparseup.batch import names
from sparseup.batch.fingerprint import fingerprint_result
from sparseup.batch.manifest import Manifests
from sparseup.errors import InputError, OptionError, OutputError, SparseupError
from sparseup.io import formats, sidecars
from sparseup.io.search import ImageSearch
from sparseup.runtime.atomic import check_target
from sparseup.runtime.paths import (
    FileIdentity,
    InputFiles,
    fold_name,
    get_file_identity,
    normalise_path,
    to_extended_path,
)
from sparseup.settings import BatchSettings


class Entry(NamedTuple):
    source: str
    target: str
    error: str | None = None
    """Set if the paths alone show that the entry must fail."""


@dataclass(frozen=True)
class Plan:
    entries: list[Entry]
    manifests: Manifests | None = None
    """The manifests of the output directories. None for a single file target, which is never skipped."""
    search: ImageSearch = field(default_factory=ImageSearch)
    """The directory search, which lists the ignored files."""
    renamed_count: int = 0
    """Number of results that were renamed to avoid a collision."""


def create_plan(sources: Sequence[str], target: str | None, settings: BatchSettings) -> Plan:
    """Plan a command-line run. Without `target`, each result goes next to its input. "-" is a standard stream."""
    source = sources[0]
    if STREAM_NAME in sources and len(sources) > 1:
        raise OptionError("Standard input cannot be one of several inputs.")
    if target is None and len(sources) > 1:
        return _plan_default_targets(sources, settings)
    if target is None:
        target = STREAM_NAME if source == STREAM_NAME else names.get_default_target(source, settings)
    is_directory_target = target != STREAM_NAME and (
        target.endswith((os.sep, "/")) or os.path.isdir(to_extended_path(target))
    )
    if (
        len(sources) == 1
        and not is_directory_target
        and (source == STREAM_NAME or not os.path.isdir(to_extended_path(source)))
    ):
        if source != STREAM_NAME and not os.path.exists(source := to_extended_path(source)):
            raise InputError(f"{source}: does not exist.")
        if target != STREAM_NAME:
            container_types.check_target_name(source, target := to_extended_path(target), settings.format)
        return Plan([Entry(source, target)])
    if source == STREAM_NAME:
        raise OptionError(f"{target}: is a directory, and standard input has no name to give the result.")
    if not is_directory_target and (
        target == STREAM_NAME or os.path.lexists(target) or is_media_name(target)
    ):
        raise OptionError(f"{target}: is not a directory, and there is more than one input. See -o.")
    return plan_directory(sources, target, settings)


def is_media_name(path: str) -> bool:
    return bool(
        formats.get_format_by_path(path)
        or formats.get_unsupported_format_name(path)
        or container_types.get_container_type(path)
    )


def plan_directory(sources: Sequence[str], directory: str, settings: BatchSettings) -> Plan:
    """Mirror a single source directory in `directory`. Several sources keep their own names, as with cp."""
    if not directory:
        raise OptionError("The output directory's name is empty.")
    search = _create_search(settings, get_file_identity(to_extended_path(directory)))
    for source in _deduplicate_paths(sources):
        name = os.path.basename(os.path.abspath(source))
        if not os.path.isdir(source):
            search.matches.append((source, name))
        elif get_file_identity(source) == search.excluded:
            raise OutputError(f"{directory}: is the input directory. Name another one for the results.")
        else:
            search.walk(source, name if len(sources) > 1 else "")
    requests = [
        (source, os.path.join(directory, names.apply_format_extension(name, settings)))
        for source, name in search.matches
    ]
    return _build_plan(requests, search, Manifests(), settings, sources[0])


def _create_search(settings: BatchSettings, excluded: FileIdentity | None = None) -> ImageSearch:
    return ImageSearch(
        settings.recursive, excluded, container_types.list_searched_extensions(settings.get_included_types())
    )


def _plan_default_targets(sources: Sequence[str], settings: BatchSettings) -> Plan:
    search, manifests = _create_search(settings), Manifests()
    targets = {source: names.get_default_target(source, settings) for source in _deduplicate_paths(sources)}
    # When `upscale *.jpg` is run again, the pattern matches the first run's results as well.
    origins = {manifests[os.path.dirname(source)].get_origin(source) for source in targets}
    directories = {os.path.normpath(target) for target in targets.values() if target.endswith(os.sep)}
    requests = []
    for source, target in targets.items():
        if not target.endswith(os.sep):
            if not _is_result(source, manifests, origins):
                requests.append((source, target))
        elif os.path.normpath(source) not in directories or not any(manifests[source].iter_latest_entries()):
            start = len(search.matches)
            search.walk(source)
            matches = search.matches[start:]
            requests += [
                (path, os.path.join(target, names.apply_format_extension(name, settings)))
                for path, name in matches
            ]
    return _build_plan(requests, search, manifests, settings, sources[0])


def _is_result(path: str, manifests: Manifests, origins: set[str]) -> bool:
    """Whether `path` is the unmodified result of a source in `origins`."""
    directory, name = os.path.split(path)
    results = {
        (entry.source.has_sidecars, entry.result.digest)
        for entry in manifests[directory].get_entries(name)
        if entry.origin in origins and not entry.adopted
    }
    with contextlib.suppress(InputError):
        return os.path.isfile(path) and any(
            fingerprint_result(path, with_sidecars).digest == digest for with_sidecars, digest in results
        )
    return False


def _deduplicate_paths(sources: Sequence[str]) -> list[str]:
    return list({normalise_path(source): to_extended_path(source) for source in sources}.values())


def _build_plan(
    requests: list[tuple[str, str]],
    search: ImageSearch,
    manifests: Manifests,
    settings: BatchSettings,
    first_source: str,
) -> Plan:
    if not requests and not search.failures:
        hint = " Use -r to look in its subdirectories." if search.subdirectories else ""
        hint += container_types.describe_not_included(search.other_files)
        problem = "nothing that can be upscaled" if search.unsupported else "no images"
        raise InputError(f"{first_source}: contains {problem}.{search.describe_unsupported()}{hint}")
    entries = [Entry(source, "", error) for source, error in search.failures.items()]
    targets = names.assign_targets(
        [(source, *os.path.split(target)) for source, target in requests], manifests, settings
    )
    inputs, is_input_directory, renamed_count = (
        InputFiles(source for source, _ in requests),
        dict[str, bool](),
        0,
    )
    for (source, preferred_target), target in zip(requests, targets, strict=True):
        renamed_count += os.path.basename(target) != os.path.basename(preferred_target)
        target, error = to_extended_path(target), None
        parent = os.path.dirname(target)
        if parent not in is_input_directory:
            is_input_directory[parent] = get_file_identity(parent or os.curdir) in search.directories
        try:
            if is_input_directory[parent]:
                raise OutputError(f"{target}: lies in an input directory.")
            check_target(target, overwrite=True, inputs=inputs)
        except OutputError as target_error:
            error = str(target_error)
        entries.append(Entry(source, target, error))
    return Plan(list(_fail_sidecar_conflicts(entries, settings)), manifests, search, renamed_count)


def _fail_sidecar_conflicts(entries: list[Entry], settings: BatchSettings) -> Iterator[Entry]:
    """Yield `entries`, with an error for each that needs an earlier entry's sidecar to have other content.

    Results with one stem, such as map.png and map.tif, have the same .wld and .prj paths.
    """
    stems = [fold_name(os.path.splitext(entry.target)[0]) for entry in entries]
    stem_counts, owners = Counter(stems), dict[str, tuple[str, bytes]]()
    for entry, stem in zip(entries, stems, strict=True):
        if stem_counts[stem] > 1 and not entry.error and sidecars.find_paths(entry.source):
            from sparseup.batch.output_validation import build_sidecar_files

            files = {}
            with contextlib.suppress(SparseupError, OSError):  # Running the entry reports the error.
                files = build_sidecar_files(entry.source, entry.target, settings)
            for path, content in files.items():
                owner, owner_content = owners.get(fold_name(path), ("", content))
                if owner_content != content:
                    entry = entry._replace(
                        error=f"{entry.source}: its sidecar {path} also belongs to the result of {owner}, "
                        "which needs different content. Rename one of them."
                    )
            if not entry.error:
                owners |= {fold_name(path): (entry.source, content) for path, content in files.items()}
        yield entry
