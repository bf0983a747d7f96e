"""Upscaling of a comic archive or any other ZIP of images. Its pages are processed on all threads."""

import contextlib
import os
import posixpath
from dataclasses import replace
from functools import partial
from typing import BinaryIO

from sparseup.api.result import Result
from sparseup.api.targets import MemberTarget, Target
from sparseup.api.upscaler import Upscaler
from sparseup.errors import OutputError
from sparseup.io import archive_names, comic_info, formats
from sparseup.io.archive import ArchiveWriter, ComicArchive, Member

_MAX_NAMES_IN_NOTICE = 50
_ARCHIVE_EXTENSIONS = (".cbz", ".zip", ".cbr", ".rar", ".cb7", ".7z")


def upscale_comic_archive(upscaler: Upscaler, stream: BinaryIO, name: str, target: Target) -> Result:
    archive, settings = ComicArchive(stream, name), upscaler.settings
    page_count = len(archive.pages)
    format = formats.get_format_by_name(settings.format) if settings.format else None
    page_upscaler = replace(
        upscaler,
        thread_budget=max(1, upscaler.thread_budget // page_count),
        report_progress=lambda fraction: upscaler.report_progress(fraction / page_count),
    )
    output_names = _assign_page_names(archive, settings.format)

    def upscale_page(page: Member) -> tuple[Result, MemberTarget]:
        output = MemberTarget(output_names[page])
        return page_upscaler.upscale_image(archive.open_page(page), output, format), output

    results, page_infos, sidecar_files = [], [], dict[str, bytes]()
    with (
        target.open() as output_stream,
        ArchiveWriter(output_stream, archive.comment, settings.strip) as writer,
    ):
        with contextlib.closing(upscaler.pool.map_streaming(upscale_page, archive.pages)) as outputs:
            for page, (result, output) in zip(archive.pages, outputs, strict=True):
                with output.content as content:
                    size = content.seek(0, os.SEEK_END)
                    content.seek(0)
                    writer.add_member(page, output.name, size, iter(partial(content.read, 1 << 20), b""))
                _write_sidecars(archive, writer, page, output, sidecar_files)
                assert result.output_size
                results.append(result)
                page_infos.append(
                    comic_info.PageInfo(page.name, page.info.file_size, size, *result.output_size)
                )
        notices = [notice for result in results for notice in result.notices]
        notices += _write_other_members(archive, writer, page_infos, sidecar_files, settings.strip)
    return replace(results[0], frames=page_count, notices=tuple(dict.fromkeys(notices)))


def _assign_page_names(archive: ComicArchive, format_name: str | None) -> dict[Member, str]:
    """Apply the extension of `--format`. On a collision the old extension stays too, which keeps the page order."""
    names = {page: page.name for page in archive.pages}
    if not format_name:
        return names
    taken = {archive_names.fold_name(member.name) for member in archive.members}
    for page in archive.pages:
        if formats.get_format_by_path(page.name) is formats.get_format_by_name(format_name):
            continue
        extension = posixpath.splitext(archive_names.get_basename(page.name))[1]
        stem = page.name.removesuffix(extension)
        while archive_names.fold_name(name := stem + formats.normalise_extension(format_name)) in taken:
            stem += extension or "_"
        taken.add(archive_names.fold_name(name))
        names[page] = name
    return names


def _write_sidecars(
    archive: ComicArchive,
    writer: ArchiveWriter,
    page: Member,
    output: MemberTarget,
    written: dict[str, bytes],
) -> None:
    """Write the sidecars of `page`, and add them to `written`. Pages with one stem may share a sidecar."""
    for name, content in output.sidecar_files.items():
        if (key := archive_names.fold_name(name)) not in written:
            written[key] = content
            writer.add_member(page, name, len(content), [content])
        elif written[key] != content:
            raise OutputError(
                f"{archive.name}: {name}: belongs to two images, "
                "which need different contents for it. Rename one of them."
            )


def _write_other_members(
    archive: ComicArchive,
    writer: ArchiveWriter,
    page_infos: list[comic_info.PageInfo],
    sidecar_files: dict[str, bytes],
    strip: bool,
) -> list[str]:
    """Write the members that are neither pages nor replaced by `sidecar_files`. Returns notices."""
    handled: set[Member | None] = set(archive.pages)
    if not strip:  # A .prj does not depend on the size, and may belong to a shapefile too.
        files = (file for page in archive.pages for file in archive.find_sidecars(page))
        handled |= {archive.get_member(file.path) for file in files if file.sidecar_type != "projection"}
    notices, dropped = [], []
    for member in archive.members:
        if member in handled:
            continue
        basename = archive_names.get_basename(member.name)
        if strip and member.info.file_size:  # Any content could be metadata.
            dropped.append(member.name)
        elif archive_names.fold_name(member.name) in sidecar_files:
            continue
        elif basename.lower() == comic_info.FILE_NAME and member.info.file_size <= comic_info.MAX_BYTES:
            directory = member.name.removesuffix(basename)
            pages = [page for page in page_infos if page.name.startswith(directory)]
            xml = comic_info.update_page_sizes(archive.read_member(member), pages)
            writer.add_member(member, member.name, len(xml), [xml])
        else:
            writer.add_member(member, member.name, member.info.file_size, archive.iter_chunks(member))
            if format_name := formats.get_unsupported_format_name(basename):
                notices.append(f"Images in an unsupported format ({format_name}) are copied unchanged.")
            elif basename.lower().endswith(_ARCHIVE_EXTENSIONS):
                notices.append("Archives inside it are copied unchanged.")
    if (excess := len(dropped) - _MAX_NAMES_IN_NOTICE) > 0:
        dropped[_MAX_NAMES_IN_NOTICE:] = [f"and {excess:,} more"]
    return notices + ([f"Dropped by --strip: {', '.join(dropped)}."] if dropped else [])
