"""Decide what to do with an existing result: skip it, complete it, replace it, or fail."""

import contextlib
import enum
import hashlib
import json
import numbers
import os
from dataclasses import dataclass, field
from typing import NoReturn

from sparseup.api import container_types
from sparseup.api.upscaler import Upscaler
from sparseup.batch import output_validation
from sparseup.batch.fingerprint import (
    Fingerprint,
    fingerprint_result,
    get_result_stat_key,
    get_source_stat_key,
)
from sparseup.batch.manifest import ManifestEntry, Manifests
from sparseup.batch.plan import Entry
from sparseup.errors import OutputError
from sparseup.io import formats, sidecars
from sparseup.methods.model import Model
from sparseup.options import get_flag_name
from sparseup.settings import BatchSettings, Settings

_ADOPTED_NOTICE = (
    "Its result has no manifest entry, so its model and options are unknown. --overwrite makes it again."
)


class Action(enum.Enum):
    CREATE = enum.auto()
    REPLACE = enum.auto()
    WRITE_SIDECARS = enum.auto()
    SKIP = enum.auto()


@dataclass(frozen=True)
class Decision:
    action: Action
    notices: tuple[str, ...] = ()
    missing_sidecars: dict[str, bytes] = field(default_factory=dict)
    """For WRITE_SIDECARS: the path and content of each."""
    removable_sidecars: tuple[str, ...] = ()
    """For REPLACE: the unedited sidecars of the old result that no other result uses."""


class ResumeState:
    """Reads and updates the manifests for a run with one model and one set of options."""

    def __init__(
        self, manifests: Manifests, model: Model, settings: BatchSettings, read_only: bool = False
    ) -> None:
        self.manifests, self._settings, self._read_only = manifests, settings, read_only
        self._options, self._model = _format_options(settings), _hash_weights(model)

    def is_up_to_date(self, entry: Entry) -> bool:
        """Whether the stat keys alone show that the result is what this run would write."""
        directory, name = os.path.split(entry.target)
        manifest = self.manifests[directory]
        if self._settings.overwrite or not (history := manifest.get_entries(name)):
            return False
        source_sidecars = sidecars.find_paths(entry.source)
        sidecar_count = len(sidecars.find_paths(entry.target)) if source_sidecars else 0
        try:
            result_key = get_result_stat_key(os.stat(entry.target), sidecar_count)
            source_key = get_source_stat_key([entry.source, *source_sidecars])
        except OSError:
            return False
        if source_sidecars and not sidecar_count and not self._settings.strip:
            return False  # The stat keys of release 0.2 have no count, so they would match.
        # A result inherits its source's mtime, so different results can have the same stat key.
        history = [item for item in history if item.result.stat_key == result_key]
        if not source_key or len({item.result.digest for item in history}) != 1:
            return False
        current = source_key, manifest.get_origin(entry.source), *self._get_recipe(entry)
        return any(
            (item.source.stat_key, item.origin, item.options, item.model) == current for item in history
        )

    def add_entry(
        self, entry: Entry, source: Fingerprint, result: Fingerprint, mode: int, adopted: bool = False
    ) -> None:
        """Append a manifest entry for a result with the permissions `mode`. Raises OutputError."""
        if not self._read_only:
            directory, name = os.path.split(entry.target)
            manifest = self.manifests[directory]
            origin, recipe = manifest.get_origin(entry.source), self._get_recipe(entry)
            manifest.add(ManifestEntry(name, origin, source, result, *recipe, adopted), mode & 0o666)

    def decide_action(self, entry: Entry, source: Fingerprint, upscaler: Upscaler) -> Decision:
        """Choose the action for `entry`. Raises OutputError if its result may be neither kept nor replaced."""
        if not os.path.isfile(entry.target):
            return Decision(Action.CREATE)
        if self._settings.overwrite and not sidecars.find_paths(entry.target):
            return Decision(Action.REPLACE)
        directory, name = os.path.split(entry.target)
        history = self.manifests[directory].refresh().get_entries(name)
        results = {
            with_sidecars: fingerprint_result(entry.target, with_sidecars)
            for with_sidecars in {source.has_sidecars, *(item.source.has_sidecars for item in history)}
        }
        matching = [
            item for item in history if item.result.digest == results[item.source.has_sidecars].digest
        ]
        if self._settings.overwrite:
            return self._plan_replacement(entry, matching)

        result, recipe = results[source.has_sidecars], self._get_recipe(entry)
        for item in reversed(matching):
            if (item.source.digest, item.options, item.model) == (source.digest, *recipe):
                if source.stat_key:  # Store the new stat keys, so that the next run skips hashing.
                    self._try_to_add_entry(entry, source, result, item.adopted)
                return Decision(Action.SKIP)
        last = (matching or history)[-1] if history else None
        if last:
            self._check_provenance(entry, source, last)
            if last.source.digest != source.digest:
                self._check_replaceable(entry, last, bool(matching), upscaler)
                return self._plan_replacement(entry, matching)
        return self._validate_result(entry, source, result, is_edited=bool(last and not last.adopted))

    def _check_provenance(self, entry: Entry, source: Fingerprint, last: ManifestEntry) -> None:
        """Raise OutputError if `last` lists another input, other options or another model."""
        manifest, (options, model) = self.manifests[os.path.dirname(entry.target)], self._get_recipe(entry)
        if last.source.digest != source.digest and last.origin != manifest.get_origin(entry.source):
            _raise_conflict(entry, f"was made from another input than {entry.source}")
        # Release 0.2 never rotated a box. Validation then shows whether the result has the right orientation.
        if not last.adopted and last.options not in (options, options.replace("-rotatable", "")):
            _raise_conflict(entry, f"was made with other options ({last.options or 'the defaults'})")
        if not last.adopted and last.model != model:
            _raise_conflict(entry, "was made with another model")

    def _check_replaceable(
        self, entry: Entry, last: ManifestEntry, is_unedited: bool, upscaler: Upscaler
    ) -> None:
        """Raise OutputError unless the result of a source whose content has changed may be replaced.

        The same path may now name another image, as on a second memory card. No timestamp, inode, camera tag or
        resemblance can rule that out, so the new result must have exactly the pixels of the old one.
        """
        if last.adopted:
            _raise_conflict(entry, f"has no manifest entry, and {entry.source} has changed")
        if not is_unedited:
            _raise_conflict(entry, f"was edited since it was made, and so was {entry.source}")
        if not (
            self._settings.update or output_validation.is_reproduced(upscaler, entry.source, entry.target)
        ):
            raise OutputError(
                f"{entry.target}: was made when {entry.source} had other content, and may show another image. "
                "Name another directory, or use --update or --overwrite to replace it."
            )

    def _plan_replacement(self, entry: Entry, matching: list[ManifestEntry]) -> Decision:
        directory, name = os.path.split(entry.target)
        stem, extension = os.path.splitext(name)
        if not any(item.source.has_sidecars and not item.adopted for item in matching):
            return Decision(Action.REPLACE)
        siblings = (stem + other for other in formats.EXTENSIONS if other != extension.lower())
        shared = {
            path
            for sibling in siblings
            for item in self.manifests[directory].get_entries(sibling)
            for path in sidecars.find_paths(os.path.join(directory, item.name))
        }
        paths = sidecars.find_paths(entry.target)
        return Decision(
            Action.REPLACE, removable_sidecars=tuple(path for path in paths if path not in shared)
        )

    def _validate_result(
        self, entry: Entry, source: Fingerprint, result: Fingerprint, is_edited: bool
    ) -> Decision:
        """Check a result that was edited or has no entry of its own. Such a result is never replaced."""
        settings = self._settings
        if mismatch := output_validation.find_mismatch(entry.source, entry.target, settings, not is_edited):
            history = "was changed since it was made" if is_edited else "has no manifest entry"
            _raise_conflict(entry, f"{history}, and {mismatch}")
        if source.has_sidecars:
            expected = output_validation.build_sidecar_files(entry.source, entry.target, settings)
            present = set(map(str.lower, sidecars.find_paths(entry.target)))
            if missing := {
                path: content
                for path, content in expected.items()
                if path.lower() not in present and not os.path.lexists(path)
            }:
                return Decision(Action.WRITE_SIDECARS, missing_sidecars=missing)
        if is_edited:
            return Decision(Action.SKIP)
        self._try_to_add_entry(entry, source, result, adopted=True)
        return Decision(Action.SKIP, (_ADOPTED_NOTICE,))

    def _try_to_add_entry(
        self, entry: Entry, source: Fingerprint, result: Fingerprint, adopted: bool
    ) -> None:
        """Add an entry that only saves a later run some work. The directory may be read-only."""
        with contextlib.suppress(OutputError, OSError):
            self.add_entry(entry, source, result, os.stat(entry.target).st_mode, adopted)

    def _get_recipe(self, entry: Entry) -> tuple[str, str]:
        format = self._settings.format
        # The extension of any other result implies its format.
        if format and container_types.COMIC_ARCHIVE.matches_path(entry.source):
            return f"{self._options} --format {formats.get_format_by_name(format).name}".strip(), self._model
        return self._options, self._model


def _raise_conflict(entry: Entry, cause: str) -> NoReturn:
    raise OutputError(f"{entry.target}: {cause}. Name another directory, or use --overwrite to replace it.")


def _format_options(settings: Settings) -> str:
    """Return the non-default options that affect a result, as a canonical command-line string."""
    arguments = []
    for name, default, declared in settings.get_declarations():
        value = getattr(settings, name)
        if not declared.recorded or value in (default, None) or (name, value) == ("scale", 2):
            continue
        if isinstance(default, bool):
            arguments.append(get_flag_name(name if value else f"no_{name}"))
        elif isinstance(value, numbers.Real):
            arguments.append(f"{get_flag_name(name)} {float(value):.15g}")
        else:
            arguments.append(
                f"{get_flag_name(name)} {settings.format_box() if name in ('fit', 'fill') else value}"
            )
    if settings.diagnosis:
        arguments.append(f"--like {','.join(f'{value:g}' for value in settings.diagnosis.to_array())}")
    return " ".join(sorted(arguments))


def _hash_weights(model: Model) -> str:
    settings, arrays = model.to_bundle()
    digest = hashlib.sha256(json.dumps([model.method, settings], sort_keys=True).encode())
    for name in sorted(arrays):
        digest.update(name.encode() + arrays[name].tobytes())
    return digest.hexdigest()[:16]
