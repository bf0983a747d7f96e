"""Choose the file name of each result."""

import contextlib
import itertools
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from sparseup.api import container_types
from sparseup.batch.fingerprint import fingerprint_source
from sparseup.batch.manifest import Manifest, Manifests
from sparseup.errors import InputError
from sparseup.io import formats
from sparseup.runtime.paths import fold_name, to_extended_path
from sparseup.settings import Settings


def split_extension(name: str) -> tuple[str, str]:
    """Return the stem and the extension. ".ome.tif" counts as one extension, since readers depend on it."""
    stem, extension = os.path.splitext(name)
    inner_stem, inner_extension = os.path.splitext(stem)
    return (
        (inner_stem, inner_extension + extension) if inner_extension.lower() == ".ome" else (stem, extension)
    )


def apply_format_extension(name: str, settings: Settings) -> str:
    """Return `name` with the extension of its result: that of `--format`, or .mp4 for MPEG-TS."""
    if container_type := container_types.get_container_type(name):
        return container_type.get_output_name(name)
    if not settings.format:
        return name
    named_format = formats.get_format_by_path(name)
    if named_format is formats.get_format_by_name(settings.format):
        return name
    return (split_extension(name)[0] if named_format else name) + formats.normalise_extension(settings.format)


def get_default_target(source: str, settings: Settings) -> str:
    """Return the output path for the file or directory `source` when the user gives none."""
    if os.path.isdir(source):
        directory = os.path.normpath(source)
        directory = (
            os.path.abspath(directory) if os.path.basename(directory) in (os.curdir, os.pardir) else directory
        )
        return f"{directory}_{settings.format_label()}{os.sep}"
    stem, extension = split_extension(apply_format_extension(source, settings))
    has_dpi_size = container_types.PDF.matches_path(source) and not isinstance(settings.dpi, str)
    label = f"{settings.dpi:g}dpi" if has_dpi_size else settings.format_label()
    return f"{stem}_{label}{extension}"


def assign_targets(
    requests: Sequence[tuple[str, str, str]], manifests: Manifests, settings: Settings
) -> list[str]:
    """Return a unique output path for each of `requests`: (source path, output directory, preferred name).

    A source keeps the name that the manifest lists for it. Other colliding names get the source's extension as a
    suffix, or else a number. None of those keeps the plain name: an existing file could belong to any of them.
    """
    counts = Counter(fold_name(os.path.join(directory, name)) for _, directory, name in requests)
    directories: set[str] = set()
    for directory in {directory for _, directory, _ in requests}:
        while directory not in directories:
            directories.add(directory)
            directory = os.path.dirname(directory)
    counts.update(set(map(fold_name, directories)))

    previous: dict[str, _PreviousNames] = {}
    paths: list[str | None] = []
    for source, directory, name in requests:
        if directory not in previous:
            previous[directory] = _PreviousNames(manifests[to_extended_path(directory)])
        previous_name = previous[directory].pop_name_by_origin(source, name)
        paths.append(previous_name and os.path.join(directory, previous_name))
    taken = {fold_name(path) for path in paths if path}

    numbers: defaultdict[str, Iterator[int]] = defaultdict(lambda: itertools.count(1))
    for index, (source, directory, name) in enumerate(requests):
        key = fold_name(plain := os.path.join(directory, name))
        if paths[index] or (counts[key] == 1 and key not in taken):
            paths[index] = paths[index] or plain
            continue
        (stem, extension), source_extension = split_extension(name), os.path.splitext(source)[1][1:]
        names_by_content = previous[directory].find_names_by_content(source, name)
        suffixes = itertools.chain(
            [source_extension] if settings.format and source_extension else [], numbers[key]
        )
        new_names = (f"{stem}_{suffix}{extension}" for suffix in suffixes)
        for candidate in itertools.chain(
            names_by_content, (name for name in new_names if not previous[directory].has_name(name))
        ):
            path = os.path.join(directory, candidate)
            if fold_name(path) not in taken and fold_name(path) not in counts:
                taken.add(fold_name(path))
                paths[index] = path
                break
    return [path or "" for path in paths]


class _PreviousNames:
    """The names that previous runs assigned in one output directory."""

    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        self._by_origin: defaultdict[str, list[str]] = defaultdict(list)
        self._by_digest: defaultdict[str, list[str]] = defaultdict(list)
        for entry in manifest.iter_latest_entries():
            self._by_origin[entry.origin].append(entry.name)
            if "_" in entry.name:
                self._by_digest[entry.source.digest].append(entry.name)

    def has_name(self, name: str) -> bool:
        return bool(self._manifest.get_entries(name))

    def pop_name_by_origin(self, source: str, preferred_name: str) -> str | None:
        """Return the name assigned to `source`, if it is a variant of `preferred_name`."""
        names = self._by_origin.get(self._manifest.get_origin(source), []) if self._by_origin else []
        previous_name = next((name for name in reversed(names) if _is_variant_of(name, preferred_name)), None)
        if previous_name:
            names.remove(previous_name)  # A source that is listed under two paths gets the name only once.
        return previous_name

    def find_names_by_content(self, source: str, preferred_name: str) -> list[str]:
        """Return the names assigned to sources with the content of `source`, which may have moved."""
        names = []
        if self._by_digest:
            with contextlib.suppress(InputError):  # Its entry reports the error.
                names = self._by_digest.get(fingerprint_source(source).digest, [])
        return [name for name in names if _is_variant_of(name, preferred_name)]


def _is_variant_of(name: str, preferred_name: str) -> bool:
    (stem, extension), (plain, preferred_extension) = split_extension(name), split_extension(preferred_name)
    base, _, suffix = stem.rpartition("_")
    has_suffix = base == plain and (suffix.isdecimal() or f".{suffix.lower()}" in formats.EXTENSIONS)
    return name == preferred_name or (has_suffix and extension == preferred_extension)
