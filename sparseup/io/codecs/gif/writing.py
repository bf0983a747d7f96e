"""GIF writer with a local palette for each frame. Static pixels keep their colour, to avoid flicker."""

import struct
from collections.abc import Generator, Iterator
from fractions import Fraction
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import GifImagePlugin, Image

from sparseup.image.types import (
    ImageData,
    Layout,
    Page,
    Strips,
    assemble,
    convert_delays_to_ticks,
    format_dropped_notices,
)
from sparseup.io.codecs.common import pillow
from sparseup.io.codecs.gif import blocks
from sparseup.runtime.thread_pool import ThreadPool

_MIN_DELAY = Fraction(2, 100)
"""The minimum delay in seconds. Browsers show a frame with a shorter one for 0.1 s."""
_STATIC_TOLERANCE = 3
"""A pixel within this many levels of its last encoded value is static. Upscaling spreads changes this faintly."""
_MAX_SQUARED_ERROR = 3 * 12**2
"""Above this squared RGB error per changed pixel, the static pixels are requantised too."""


class _Subframe(NamedTuple):
    """One frame's rectangle: RGB (height, width, 3), or indices (height, width) into `palette`.

    Pixels outside the boolean `mask` are transparent.
    """

    pixels: np.ndarray
    mask: np.ndarray
    palette: np.ndarray | None
    corner: tuple[int, int]
    ticks: int
    disposal: int


def write(stream: BinaryIO, image: ImageData[Strips], quality: int | None, pool: ThreadPool) -> None:
    page, metadata = image.pages[0], image.pages[0].metadata
    # Some decoders need a global colour table, even if no frame uses it.
    global_table = page.layout.entries[:, :3].tobytes()
    bits = max(1, (len(global_table) // 3 - 1).bit_length())
    screen = struct.pack("<HHB2x", page.width, page.height, 0xF0 | bits - 1)
    stream.write(b"GIF89a" + screen + global_table.ljust(3 << bits, b"\0"))
    application = bytes([blocks.EXTENSION, blocks.APPLICATION, 11])
    if image.loop_count not in (None, 1):
        repeats = image.loop_count - 1 if image.loop_count else 0
        stream.write(application + blocks.LOOPS[0] + blocks.pack_sub_blocks(struct.pack("<BH", 1, repeats)))
    if metadata.icc[16:20] == b"RGB ":
        stream.write(application + blocks.ICC + blocks.pack_sub_blocks(metadata.icc))
    elif metadata.icc:
        image.notices.extend(format_dropped_notices(["grey colour profile"]))
    if metadata.xmp:
        stream.write(application + blocks.XMP + metadata.xmp.replace(b"\0", b"") + blocks.XMP_END)
    if metadata.comment:
        stream.write(bytes([blocks.EXTENSION, blocks.COMMENT]) + blocks.pack_sub_blocks(metadata.comment))
    frames = (
        (assemble(page, strips), ticks)
        for strips, ticks in convert_delays_to_ticks(_clamp_delays(image), 100)
    )
    if page.storage != blocks.STORAGE and not page.layout.palette:
        frames = _report_quantisation(frames, page.layout, image.notices)
    if page.layout.palette:
        subframes = _build_indexed_frames(frames, page.layout)
    else:
        subframes = (
            _build_transparent_frames(frames, page, len(image.pages) > 1)
            if page.layout.alpha
            else _build_delta_frames(frames, page)
        )
    stream.writelines(pool.map(lambda subframe: _encode(subframe, page), subframes))
    stream.write(bytes([blocks.TRAILER]))


def _clamp_delays(image: ImageData[Strips]) -> Iterator[tuple[Strips, Fraction]]:
    for strips, delay in image.frames:
        if _MIN_DELAY / 2 < delay < _MIN_DELAY:
            image.notices.append("GIF cannot play more than 50 frames a second, so it plays more slowly.")
            delay = _MIN_DELAY
        yield strips, delay


def _report_quantisation(
    frames: Generator[tuple[np.ndarray, int], None, None], layout: Layout, notices: list[str]
) -> Generator[tuple[np.ndarray, int], None, None]:
    """Yield `frames`, and add a notice for the first one that GIF cannot store exactly."""
    for pixels, ticks in frames:
        has_partial_alpha = layout.alpha and (pixels[..., -1] % 255).any()
        is_exact = not has_partial_alpha and pillow.to_pillow(pixels, layout).getcolors(256)
        yield pixels, ticks
        if not is_exact:
            notices.append(
                "GIF has 256 colours in a frame and no partial transparency, so values are rounded."
            )
            break
    yield from frames


def _to_rgb(pixels: np.ndarray, layout: Layout) -> np.ndarray:
    return np.broadcast_to(pixels[..., : layout.colour_channel_count], (*pixels.shape[:2], 3))


def _find_changed(pixels: np.ndarray, previous: np.ndarray, page: Page) -> np.ndarray:
    return (
        np.maximum(pixels, previous) - np.minimum(pixels, previous)
        > (0 if page.discrete else _STATIC_TOLERANCE)
    ).any(axis=2)


def _build_indexed_frames(frames: Iterator[tuple[np.ndarray, int]], layout: Layout) -> Iterator[_Subframe]:
    opaque = np.append(layout.entries[:, 3] >= 128, np.ones(256, bool))
    disposal = blocks.LEAVE if opaque.all() else blocks.CLEAR
    for pixels, ticks in frames:
        yield _Subframe(
            pixels[..., 0], opaque[pixels[..., 0]], layout.entries[:, :3], (0, 0), ticks, disposal
        )


def _build_delta_frames(frames: Iterator[tuple[np.ndarray, int]], page: Page) -> Iterator[_Subframe]:
    """Yield, for each opaque frame, only the pixels that differ from the previous frame."""
    previous = None
    for pixels, ticks in frames:
        changed = np.ones(page.size, bool) if previous is None else _find_changed(pixels, previous, page)
        rows, columns = (np.flatnonzero(changed.any(axis)).tolist() or [0] for axis in (1, 0))
        box = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        # Pixel art may need all 256 entries, and is re-encoded exactly, so no transparent index is reserved.
        exact = page.discrete and len(_find_unique_colours(_to_rgb(pixels[box], page.layout))[0]) <= 256
        mask = changed[box] | exact
        yield _Subframe(
            _to_rgb(pixels[box], page.layout), mask, None, (columns[0], rows[0]), ticks, blocks.LEAVE
        )
        previous = pixels if previous is None else np.where(changed[..., None], pixels, previous)


def _build_transparent_frames(
    frames: Iterator[tuple[np.ndarray, int]], page: Page, animated: bool
) -> Iterator[_Subframe]:
    """Yield complete frames, for images with alpha: a pixel can only become transparent by disposal.

    Static pixels reuse their palette entries. A quarter of the free entries is reserved for later frames.
    """
    previous, indices, table = (
        np.zeros((*page.size, 3), np.uint8),
        np.zeros(page.size, np.uint8),
        np.zeros((0, 3), np.uint8),
    )
    visible = np.zeros(page.size, bool)
    for pixels, ticks in frames:
        colours, was_visible, visible = _to_rgb(pixels, page.layout), visible, pixels[..., -1] >= 128
        for static in (
            visible & was_visible & ~_find_changed(colours, previous, page) & (not page.discrete),
            np.zeros_like(visible),
        ):
            used, static_indices = np.unique(indices[static], return_inverse=True)
            changed_colours, free = colours[visible & ~static], 255 - len(used)
            count = free - free // 4 if animated and not page.discrete else free
            entries = np.concatenate([table[used], _quantise(changed_colours, count)[0]])
            nearest = _find_nearest(changed_colours, entries)
            if not static.any() or np.square(
                changed_colours - entries[nearest].astype(np.int32)
            ).sum() <= _MAX_SQUARED_ERROR * len(changed_colours):
                break
        previous = np.where(static[..., None], previous, colours)
        table, indices = entries, np.zeros(page.size, np.uint8)
        indices[static], indices[visible & ~static] = static_indices, nearest
        yield _Subframe(indices, visible, table, (0, 0), ticks, blocks.CLEAR)


def _find_unique_colours(colours: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the unique RGB colours, and each pixel's index into them."""
    codes, inverse = np.unique(colours @ np.array([1, 1 << 8, 1 << 16], "<u4"), return_inverse=True)
    return codes.astype("<u4").view(np.uint8).reshape(-1, 4)[:, :3], inverse


def _quantise(colours: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return up to `count` palette entries for `colours` (pixel, 3), and each pixel's index. Exact if possible."""
    if not (len(colours) and count):
        return colours[:0], np.zeros(0, np.uint8)
    pillow_image = Image.fromarray(colours[None])
    if pillow_image.getcolors(count):
        return _find_unique_colours(colours)
    reduced = pillow_image.quantize(count, Image.Quantize.MEDIANCUT)
    return np.array(reduced.getpalette(), np.uint8).reshape(-1, 3), np.asarray(reduced)[0]


def _find_nearest(colours: np.ndarray, entries: np.ndarray) -> np.ndarray:
    if not len(colours):
        return np.zeros(0, np.uint8)
    (unique_colours, inverse), table = _find_unique_colours(colours), entries.astype(np.float32)
    batches = np.array_split(unique_colours.astype(np.float32), 1 + len(unique_colours) // 8192)
    return np.concatenate([(np.square(table).sum(1) - 2 * batch @ table.T).argmin(1) for batch in batches])[
        inverse
    ]


def _encode(subframe: _Subframe, page: Page) -> bytes:
    keyed = subframe.disposal == blocks.CLEAR or not subframe.mask.all()
    if subframe.palette is None:
        indices = np.zeros(subframe.mask.shape, np.uint8)
        entries, indices[subframe.mask] = _quantise(subframe.pixels[subframe.mask], 256 - keyed)
    else:
        indices, entries = subframe.pixels, subframe.palette
    has_local_table = not page.layout.palette
    options = {
        "duration": 10 * min(subframe.ticks, 0xFFFF),
        "disposal": subframe.disposal,
        "include_color_table": has_local_table,
    }
    if keyed:
        key = len(entries) if has_local_table else int(page.layout.entries[:, 3].argmin())
        indices, options["transparency"] = np.where(subframe.mask, indices, np.uint8(key)), key
    pillow_image = Image.fromarray(indices)
    pillow_image.putpalette(entries.tobytes() + bytes(3 * (keyed and has_local_table)))
    return b"".join(GifImagePlugin.getdata(pillow_image, subframe.corner, **options))
