"""Compare an existing result with its source, where the manifest cannot show that it is up to date."""

import itertools
from collections import deque
from dataclasses import replace
from typing import BinaryIO

import numpy as np

from sparseup.api import container_types
from sparseup.api.file import open_input
from sparseup.api.page_layout import lay_out_pages
from sparseup.api.sizing import compute_sizing
from sparseup.api.targets import MemberTarget
from sparseup.api.upscaler import Upscaler
from sparseup.errors import InputError
from sparseup.image.metadata.container import Metadata
from sparseup.image.metadata.exif import Exif
from sparseup.image.types import Layout
from sparseup.io import formats, sidecars
from sparseup.io.convert import convert_image
from sparseup.io.reading import get_source_name, open_image
from sparseup.settings import Settings

_STRIP_MISMATCH = "contains metadata that --strip would drop"
_MAX_CELLS_PER_SIDE, _MIN_CELL_SIDE = 16, 8
"""Images are compared by the mean colours of a grid of cells, which upscaling and restoration preserve."""
_RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE = 0.2, 0.02
"""A cell's mean may differ by these fractions of the range of all cells, and of the layout's peak value."""


def find_mismatch(source: str, target: str, settings: Settings, compare_pixels: bool = True) -> str | None:
    """Describe how `target` differs from the expected result of `source`, or return None if it matches.

    `compare_pixels` is false for a result that the user has edited. Raises InputError if `source` cannot be read.
    """
    container_type = container_types.get_container_type(source)
    if container_type is None:
        return _find_image_mismatch(source, target, settings, compare_pixels)
    with open_input(source) as source_stream, open_input(target) as result_stream:
        if container_type is container_types.COMIC_ARCHIVE:
            return _find_archive_mismatch(source_stream, source, result_stream, settings, compare_pixels)
        if container_type is not container_types.VIDEO:
            from sparseup.api.extras import require_extra

            require_extra(container_type, source)
            find = _find_pdf_mismatch if container_type is container_types.PDF else _find_video_file_mismatch
            return find(source_stream, source, result_stream, settings, compare_pixels)
        return _find_video_mismatch(source_stream, source, result_stream, settings, compare_pixels)


def is_reproduced(upscaler: Upscaler, source: str, target: str) -> bool:
    """Whether upscaling the image `source` gives exactly the frames of `target`, so that only metadata differs."""
    settings = upscaler.settings
    if container_types.get_container_type(source) or find_mismatch(source, target, settings):
        return False
    output, max_pixels = MemberTarget(target), 16 * settings.max_pixels
    upscaler = replace(upscaler, report_progress=lambda fraction: None)
    upscaler.upscale_image(source, output, formats.select_output_format(target, settings.format))
    with output.content as content:
        content.seek(0)
        new_file = sidecars.ImageBuffer(
            content.read(), target, sidecars.read_sidecars(sidecars.find_sidecars(target))
        )
    with open_image(target, max_pixels) as (_, old), open_image(new_file, max_pixels) as (_, new):
        if [page.layout.palette for page in old.pages] != [page.layout.palette for page in new.pages]:
            return False
        return all(
            np.array_equal(old_pixels, new_pixels, equal_nan=old_pixels.dtype.kind == "f")
            for (old_pixels, _), (new_pixels, _) in zip(old.frames, new.frames, strict=True)
        )


def build_sidecar_files(source: str, target: str, settings: Settings) -> dict[str, bytes]:
    """Return the path and content of each sidecar that upscaling `source` to `target` writes."""
    if container_types.get_container_type(source):
        return {}
    with open_image(source, settings.max_pixels) as (format, image):
        target_format = formats.select_output_format(target, settings.format) or format
        converted = convert_image(image, format, target_format, settings)
        _, pages = lay_out_pages(converted, image.pages, target_format, target, settings)
    return sidecars.build_output_files(target, pages[0].metadata)


def _find_image_mismatch(
    source: str | BinaryIO, target: str | BinaryIO, settings: Settings, compare_pixels: bool
) -> str | None:
    try:
        with open_image(target, 16 * settings.max_pixels) as (target_format, result):
            has_metadata = any(_has_private_metadata(page.metadata) for page in result.pages)
            result = convert_image(result, target_format, target_format, settings)  # Expands a palette.
            result_pixels, _ = next(result.frames)
            deque(result.frames, 0)
    except InputError:
        return "does not open as a complete image"
    with open_image(source, settings.max_pixels) as (format, image):
        converted = convert_image(image, format, target_format, settings)
        image, pages = lay_out_pages(converted, image.pages, target_format, get_source_name(target), settings)
        if result.pages[0].size != pages[0].size:
            return _describe_size_mismatch(result.pages[0].size, pages[0].size)
        if settings.strip and has_metadata:
            return _STRIP_MISMATCH
        if padding := pages[0].padding:
            result_pixels = result_pixels[padding.window]
            compare_pixels &= not (padding.flattens_alpha and image.pages[0].layout.alpha is not None)
        if compare_pixels and not _is_similar(
            next(image.frames)[0], image.pages[0].layout, result_pixels, result.pages[0].layout
        ):
            return "shows another image than the input"
    return None


def _is_similar(pixels: np.ndarray, layout: Layout, other_pixels: np.ndarray, other_layout: Layout) -> bool:
    """Whether two (height, width, channel) arrays are the same image, at any two resolutions. Tiny ones always are."""
    sides = list(map(min, pixels.shape[:2], other_pixels.shape[:2]))
    if min(sides) < 2 * _MIN_CELL_SIDE:  # Chroma subsampling alone could exceed the tolerance.
        return True
    edges = [
        np.linspace(0, side, min(_MAX_CELLS_PER_SIDE, side // _MIN_CELL_SIDE) + 1).round() / side
        for side in sides
    ]
    means, other_means = (
        _compute_cell_means(pixels, layout, edges),
        _compute_cell_means(other_pixels, other_layout, edges),
    )
    if means.shape != other_means.shape:  # Some formats store grey as RGB.
        means, other_means = means.mean(axis=1), other_means.mean(axis=1)
    tolerance = _RELATIVE_TOLERANCE * np.ptp(means, axis=0).max() + _ABSOLUTE_TOLERANCE
    return bool(np.abs(means - other_means).max() <= tolerance)


def _compute_cell_means(pixels: np.ndarray, layout: Layout, edges: list[np.ndarray]) -> np.ndarray:
    """Return premultiplied means as (cell, colour channel). `edges` are fractions of the height and of the width."""
    rows, columns = (
        itertools.pairwise(np.rint(fractions * side).astype(int))
        for fractions, side in zip(edges, pixels.shape, strict=False)
    )
    means = []
    for (top, bottom), (left, right) in itertools.product(rows, columns):
        cell = np.nan_to_num(pixels[top:bottom, left:right] / float(layout.peak), posinf=0, neginf=0)
        opacity = 1 if layout.alpha is None else cell[..., layout.alpha, None]
        means.append((cell[..., : layout.colour_channel_count] * opacity).mean(axis=(0, 1), dtype=np.float64))
    return np.array(means)


def _has_private_metadata(metadata: Metadata) -> bool:
    """Whether `metadata` has anything but colour information and the density that some writers always emit."""
    remainder = replace(metadata, density=None, dropped=(), exif=Exif())
    return bool(metadata.exif.replace_density(None)) or remainder != metadata.strip()


def _find_archive_mismatch(
    source_stream: BinaryIO, name: str, result_stream: BinaryIO, settings: Settings, compare_pixels: bool
) -> str | None:
    from sparseup.io.archive import ComicArchive

    source = ComicArchive(source_stream, name)
    try:
        result = ComicArchive(result_stream, name)
        if len(result.pages) != len(source.pages):
            return f"has {len(result.pages):,} pages, not {len(source.pages):,}"
        other_members = set(result.members).difference(result.pages)
        if settings.strip and (result.comment or any(member.info.file_size for member in other_members)):
            return "contains members or a comment that --strip would drop"
        for page, result_page in zip(source.pages, result.pages, strict=True):
            if mismatch := _find_image_mismatch(
                source.open_page(page), result.open_page(result_page), settings, compare_pixels
            ):
                return f"its {result_page.name} {mismatch}"
    except InputError:
        return "it or the input does not open as a complete archive"
    return None


def _find_video_mismatch(
    source_stream: BinaryIO, name: str, result_stream: BinaryIO, settings: Settings, compare_pixels: bool
) -> str | None:
    from sparseup.io import y4m
    from sparseup.io.stream_reader import StreamReader

    def measure_video(stream: BinaryIO) -> tuple[y4m.Header, int, np.ndarray]:
        """Return the header, the frame count, and the mean luma plane within 0..1."""
        reader = StreamReader(stream, name)
        header = y4m.read_header(reader, 16 * settings.max_pixels)
        frame_count, luma_sum = 0, np.zeros((header.height, header.width, 1), np.float32)
        for _, planes in y4m.read_frames(reader, header):
            frame_count += 1
            luma_sum += planes[0]
        return header, frame_count, luma_sum / max(1, frame_count) / 2**header.bits

    source_header, expected_count, source_luma = measure_video(source_stream)
    try:
        header, frame_count, luma = measure_video(result_stream)
    except InputError:
        return "does not open as a complete video"
    sizing = compute_sizing(
        source_header.height, source_header.width, settings, subsampling=source_header.subsampling
    )
    if (header.height, header.width) != sizing.size:
        return _describe_size_mismatch((header.height, header.width), sizing.size)
    if frame_count != expected_count:
        return f"has {frame_count:,} frames, not {expected_count:,}"
    (top, left, height, width), layout = sizing.crop, Layout.from_channel_count(1, np.float32)
    if compare_pixels and not _is_similar(
        source_luma[top : top + height, left : left + width], layout, luma, layout
    ):
        return "shows another video than the input"
    return None


def _find_video_file_mismatch(
    source_stream: BinaryIO, name: str, result_stream: BinaryIO, settings: Settings, compare_pixels: bool
) -> str | None:
    from sparseup.io.video.summary import summarise_video

    source = summarise_video(source_stream, name, settings.max_pixels)
    try:
        result = summarise_video(result_stream, name, 16 * settings.max_pixels)
    except InputError:
        return "does not open as a complete video"
    height, width = source.luma.shape[:2]
    sizing = compute_sizing(height, width, settings, subsampling=result.subsampling, is_encoded=True)
    if (size := (len(result.luma), result.luma.shape[1])) != sizing.size:
        return _describe_size_mismatch(size, sizing.size)
    if result.frame_count != source.frame_count:
        return f"has {result.frame_count:,} frames, not {source.frame_count:,}"
    if settings.video_codec not in (None, result.codec):
        return f"is {result.codec}, not {settings.video_codec}"
    if settings.strip and result.has_metadata:
        return _STRIP_MISMATCH
    (top, left, height, width), layout = sizing.crop, Layout.from_channel_count(1, np.float32)
    if compare_pixels and not _is_similar(
        source.luma[top : top + height, left : left + width], layout, result.luma, layout
    ):
        return "shows another video than the input"
    return None


def _find_pdf_mismatch(
    source_stream: BinaryIO, name: str, result_stream: BinaryIO, settings: Settings, compare_pixels: bool
) -> str | None:
    from sparseup.api.pdf import compute_output_size
    from sparseup.io.pdf import document, rasters
    from sparseup.io.pdf.placement import find_placements

    with document.open_document(source_stream, name) as source:
        placements = find_placements(source, name)
        try:
            with document.open_document(result_stream, name) as result:
                result_placements = find_placements(result, name)
                if document.hash_page_contents(result) != document.hash_page_contents(source) or len(
                    result_placements
                ) != len(placements):
                    return "has other pages than the input"
                if settings.strip and document.has_metadata(result):
                    return _STRIP_MISMATCH
                for before, after in zip(placements, result_placements, strict=True):
                    try:
                        expected = rasters.decode_raster(before.image, settings.max_pixels)
                    except rasters.UndecodableImageError:  # It is left as it is.
                        continue
                    actual = (
                        rasters.decode_raster(after.image, 16 * settings.max_pixels)
                        if after.image.read_raw_bytes() != before.image.read_raw_bytes()
                        else expected
                    )
                    size, prefix = (
                        compute_output_size(expected.page.size, before, settings),
                        f"its image on page {before.page_number}",
                    )
                    if actual.page.size != size:
                        return f"{prefix} {_describe_size_mismatch(actual.page.size, size)}"
                    # The colours that a mask hides are not preserved.
                    has_mask = "/SMask" in before.image or "/Mask" in before.image
                    if (
                        compare_pixels
                        and not has_mask
                        and not _is_similar(
                            expected.pixels, expected.page.layout, actual.pixels, actual.page.layout
                        )
                    ):
                        return f"{prefix} shows another image than the input"
        except (InputError, rasters.UndecodableImageError):
            return "does not open as a complete PDF"
    return None


def _describe_size_mismatch(size: tuple[int, int], expected_size: tuple[int, int]) -> str:
    return f"is {size[1]}x{size[0]} where this run would give {expected_size[1]}x{expected_size[0]}"
