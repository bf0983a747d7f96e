"""Upscaling of one file or stream: an image, a comic archive, a video or an image sequence."""

import contextlib
import io
import os
import stat
import time
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, BinaryIO

from sparseup import pipeline
from sparseup.api import container_types, signatures
from sparseup.api.progress import ProgressCallback, ProgressKeyword, track_progress
from sparseup.api.reference import resolve_reference
from sparseup.api.result import Result
from sparseup.api.targets import STREAM_NAME, CommitHook, FileTarget, StreamTarget, Target
from sparseup.api.upscaler import Upscaler
from sparseup.errors import InputError, OutputError, SparseupError, wrap_os_errors
from sparseup.io import formats
from sparseup.io.reading import File
from sparseup.io.stream_reader import StreamReader
from sparseup.runtime.atomic import check_target
from sparseup.runtime.paths import to_extended_path
from sparseup.runtime.processors import count_usable_cpus
from sparseup.runtime.thread_pool import ThreadPool
from sparseup.settings import Settings


@dataclass(frozen=True, kw_only=True)
class _Keywords(ProgressKeyword, Settings):
    pass


@signatures.declare_file_signature(_Keywords)
def upscale_file(
    source: File,
    target: File,
    scale: float | None = None,
    *,
    progress: ProgressCallback | None = None,
    **options: Any,
) -> Result:
    """Upscale the image in `source` into `target`, preserving its pixel format and metadata.

    Each is a path or a binary stream. The target's extension decides its format, or else `format`, or
    else it is the source's. The options are those of `sparseup upscale`. `progress` is called with the
    completed fraction. After an error, a target path is unchanged.
    """
    settings = Settings(scale, **options)
    source, target = (
        _validate_file(source, "source", "read", InputError),
        _validate_file(target, "target", "write", OutputError),
    )
    if isinstance(target, str):
        container_types.check_target_name(
            source if isinstance(source, str) else STREAM_NAME, target, settings.format
        )
    model = pipeline.load_configured_model(settings)
    with track_progress(progress) as advance, ThreadPool(settings.threads or count_usable_cpus()) as pool:
        return run_upscale(
            Upscaler(model, resolve_reference(settings, model), pool, pool.thread_count, advance),
            source,
            target,
        )


def _validate_file(file: Any, role: str, method: str, error: type[SparseupError]) -> str | BinaryIO:
    if isinstance(file, str | os.PathLike):
        return to_extended_path(os.fsdecode(file))
    if isinstance(file, io.TextIOBase) or not hasattr(file, method):
        hint = (
            " Wrap an image's bytes in io.BytesIO."
            if isinstance(file, bytes | bytearray | memoryview)
            else ""
        )
        raise error(f"The {role} is a path or a binary stream, not {type(file).__name__}.{hint}")
    if getattr(file, "closed", False) is True:
        raise error(f"The {role} is a closed stream.")
    return file


def run_upscale(
    upscaler: Upscaler,
    source: str | BinaryIO,
    target: str | BinaryIO,
    *,
    force_overwrite: bool = False,
    before_commit: CommitHook | None = None,
    removable_sidecars: Collection[str] = (),
) -> Result:
    """Dispatch `source` by its type. `force_overwrite` is --overwrite for this file alone.

    `before_commit` and `removable_sidecars` are as in `FileTarget`.
    """
    start, name = time.perf_counter(), source if isinstance(source, str) else STREAM_NAME
    inputs, source_stat = _stat_source(source)
    is_regular = source_stat is not None and stat.S_ISREG(source_stat.st_mode)
    if isinstance(target, str):
        overwrite = force_overwrite or upscaler.settings.overwrite
        check_target(target, overwrite=overwrite, inputs=inputs)
        path = source if isinstance(source, str) else None
        output: Target = FileTarget(
            target,
            overwrite,
            path,
            source_stat if is_regular else None,
            before_commit,
            removable_sidecars,
            upscaler.syncer,
        )
    else:
        output = StreamTarget(target)
    try:
        if not isinstance(source, str):
            result = _upscale_stream(upscaler, source, name, output)
        elif is_regular and (container_type := container_types.select_extra_type(source, output.name)):
            from sparseup.api.extras import upscale_seekable

            with open_input(source) as stream:
                result = upscale_seekable(upscaler, container_type, stream, name, output)
        elif container_types.COMIC_ARCHIVE.matches_path(source):
            from sparseup.api.comic_archive import upscale_comic_archive

            with open_input(source) as stream:
                result = upscale_comic_archive(upscaler, stream, name, output)
        elif container_types.VIDEO.matches_path(source) or (source_stat and not is_regular):
            with open_input(source) as stream:
                result = _upscale_stream(upscaler, stream, name, output)
        else:
            result = upscaler.upscale_image(
                source, output, formats.select_output_format(output.name, upscaler.settings.format)
            )
    except MemoryError:
        raise OutputError(f"{name}: there is not enough memory for it.") from None
    return replace(result, input=name, output=output.name, seconds=time.perf_counter() - start)


def open_input(path: str) -> BinaryIO:
    with wrap_os_errors(InputError, path):
        # A buffered reader's lock would block `close` on a pipe.
        return open(path, "rb", buffering=-1 if os.path.isfile(path) else 0)


def _stat_source(source: str | BinaryIO) -> tuple[list[Any], os.stat_result | None]:
    """Return the source's path or descriptor, in a list of inputs to protect from overwriting, and its stat result."""
    with contextlib.suppress(
        OSError, ValueError, AttributeError
    ):  # No such file, or a stream without a descriptor.
        file = source if isinstance(source, str) else source.fileno()
        return [file], os.stat(file)
    return [], None


def _upscale_stream(upscaler: Upscaler, stream: BinaryIO, name: str, target: Target) -> Result:
    from sparseup.api import extras
    from sparseup.io import sequence

    reader = StreamReader(stream, name)
    head = reader.peek(4)
    if head == b"YUV4" or container_types.VIDEO.matches_path(name):
        from sparseup.api.video import upscale_video

        container_types.VIDEO.check_extension(target.name)
        return upscale_video(upscaler, reader, target)
    if head == b"PK\3\4":
        from sparseup.api.comic_archive import upscale_comic_archive

        container_types.COMIC_ARCHIVE.check_extension(target.name)
        return upscale_comic_archive(upscaler, io.BytesIO(reader.read_all()), name, target)
    if container_type := extras.detect_type(reader):
        return extras.upscale_piped(upscaler, container_type, reader, target)
    container_types.check_image_name(target.name)
    format = formats.select_output_format(target.name, upscaler.settings.format)
    if sequence.is_at_image(reader):
        from sparseup.api.sequence import upscale_sequence

        return upscale_sequence(upscaler, reader, target, format)
    # A stream of an unknown format may be infinite, so only its header is read.
    content = (
        reader.read_all()
        if formats.detect_format(reader.peek(formats.SIGNATURE_BYTES))
        else reader.read(formats.SIGNATURE_BYTES)
    )
    return upscaler.upscale_bytes(content, name, target, format)
