"""Find the images in a directory."""

# Paths are strings here: a Path drops the slash that marks a directory, and takes several times the memory.

import contextlib
import os
from dataclasses import dataclass, field

from sparseup.errors import InputError
from sparseup.io import formats, sidecars
from sparseup.runtime.paths import FileIdentity, get_file_identity, is_hidden, is_link, to_extended_path


@dataclass
class ImageSearch:
    """A directory walk that skips hidden files, links to directories and the directory `excluded`."""

    recursive: bool = True
    excluded: FileIdentity | None = None
    extra_extensions: tuple[str, ...] = ()
    """Additional extensions to match, in lower case."""
    matches: list[tuple[str, str]] = field(default_factory=list)
    """For each image: its path, and its path relative to the walked directory, after the prefix."""
    failures: dict[str, str] = field(default_factory=dict)
    """A message for each directory that cannot be read."""
    directories: set[FileIdentity | None] = field(default_factory=set)
    subdirectories: list[str] = field(default_factory=list)
    """The directories skipped because `recursive` is false."""
    links: list[str] = field(default_factory=list)
    hidden: list[str] = field(default_factory=list)
    other_files: list[str] = field(default_factory=list)
    """The files that are neither images nor their sidecars."""
    unsupported: dict[str, str] = field(default_factory=dict)
    """Maps each image in an unsupported format to that format's name."""

    def walk(self, directory: str, prefix: str = "") -> None:
        first_match, first_other = len(self.matches), len(self.other_files)
        stack = [(prefix, self._list_directory(directory))]  # Trees can be deeper than Python's stack.
        while stack:
            prefix, entries = stack[-1]
            if not entries:
                stack.pop()
                continue
            entry = entries.pop()
            path, name = to_extended_path(entry.path), os.path.join(prefix, entry.name)
            try:
                is_directory, is_file = entry.is_dir(), entry.is_file()
            except OSError:  # A link that cannot be followed.
                is_directory = is_file = False
            if is_hidden(entry):
                self.hidden.append(path)
            elif not is_directory:
                # Reading a FIFO could block. A broken link is matched, so that it is reported.
                if (is_file or not os.path.exists(path)) and self._is_image(path):
                    self.matches.append((path, name))
                elif format_name := formats.get_unsupported_format_name(path):
                    self.unsupported[path] = format_name
                else:
                    self.other_files.append(path)
            elif is_link(entry):
                self.links.append(path)
            elif self.excluded is None or get_file_identity(path) != self.excluded:
                if self.recursive:
                    stack.append((name, self._list_directory(path)))
                else:
                    self.subdirectories.append(path)
        self._remove_sidecars(first_match, first_other)

    def describe_unsupported(self) -> str:
        """Return a sentence that counts the images in unsupported formats, or ""."""
        format_names = ", ".join(sorted(set(self.unsupported.values())))
        return format_names and f" Images in unsupported formats ({format_names}): {len(self.unsupported)}."

    def _list_directory(self, directory: str) -> list[os.DirEntry[str]]:
        """Return the entries of `directory` in reverse order of name."""
        self.directories |= {get_file_identity(directory)} - {None}
        try:
            with os.scandir(directory) as entries:
                return sorted(entries, key=lambda entry: entry.name, reverse=True)
        except OSError as error:
            self.failures[directory] = str(InputError.from_os_error(directory, error))
            return []

    def _is_image(self, path: str) -> bool:
        def read_header() -> bytes:
            with contextlib.suppress(OSError), open(path, "rb") as stream:
                return stream.read(formats.SIGNATURE_BYTES)
            return b""

        return path.lower().endswith(self.extra_extensions) or formats.is_image_file(path, read_header)

    def _remove_sidecars(self, first_match: int, first_other: int) -> None:
        """Remove the sidecars of `matches[first_match:]` from `other_files[first_other:]`."""
        if others := {path: path for path in self.other_files[first_other:]}:
            images = (path for path, _ in self.matches[first_match:])
            used = {path for image in images for path in sidecars.find_paths(image, others.get)}
            self.other_files[first_other:] = (path for path in others if path not in used)
