"""`--pad`: centring a result on a larger canvas of one colour."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from sparseup.image import colour, palette
from sparseup.image.luma import LUMA_WEIGHTS
from sparseup.image.metadata.transform import Size, Transform
from sparseup.image.types import Layout, Padding, Page, Strips

Rgb = tuple[int, ...]
_WHITE = 255, 255, 255
_MAX_STRIP_ROWS = 256


def pad_page(page: Page, size: Size, background: Rgb | None, notices: list[str]) -> Page:
    """Return `page` centred on a canvas of (height, width) `size`.

    Without `background`, the canvas is transparent if `page` has transparency, nodata or 0 for scientific data and
    class maps, and otherwise white. With it, transparent pixels are composited over it too.
    """
    top, left = (size[0] - page.height) // 2, (size[1] - page.width) // 2
    metadata = page.metadata.apply_transform(Transform.crop(page.size, -top, -left, *size))
    is_indexed, indexed_layout = bool(page.layout.palette) and not metadata.calibrated, None
    if is_indexed and (selection := _select_palette_entry(page, background)):
        page, pixel = selection
    else:
        if is_indexed:
            indexed_layout = page.layout
            page = replace(page, layout=palette.get_expanded_layout(page.layout), packed=None, storage=None)
        pixel = _encode_background(page, background, notices)
        if page.packed and pixel[0] not in (0, page.layout.peak):
            page = replace(page, packed=None)
    window = np.s_[top : top + page.height, left : left + page.width]
    padding = Padding(window, pixel, background is not None, indexed_layout)
    return replace(page, height=size[0], width=size[1], metadata=metadata, key=(), padding=padding)


def pad_strips(strips: Strips, page: Page) -> Iterator[np.ndarray]:
    """Yield the strips of the canvas `page`, given the `strips` of its content."""
    assert page.padding
    (rows, columns), pixel, flattens_alpha, indexed_layout = page.padding
    blank_row = np.tile(np.array(pixel, page.layout.dtype), (1, page.width, 1))

    def generate_margin(row_count: int) -> Iterator[np.ndarray]:
        for top in range(0, row_count, _MAX_STRIP_ROWS):
            yield blank_row.repeat(min(_MAX_STRIP_ROWS, row_count - top), 0)

    yield from generate_margin(rows.start)
    for strip in strips:
        strip = palette.expand(strip, indexed_layout) if indexed_layout else strip
        padded = blank_row.repeat(len(strip), 0)
        padded[:, columns] = _composite(strip, pixel, page.layout) if flattens_alpha else strip
        yield padded
    yield from generate_margin(page.height - rows.stop)


def _encode_background(page: Page, background: Rgb | None, notices: list[str]) -> tuple[float, ...]:
    """Return the channel values of the canvas, in the layout of `page`."""
    layout = page.layout
    is_class_map = page.discrete and layout.colour_channel_count == 1 and not page.packed
    if background is None and (page.is_scientific or is_class_map or layout.nodata_value is not None):
        return tuple(
            0 if index == layout.alpha else layout.nodata_value or 0 for index in range(layout.channel_count)
        )
    is_transparent = background is None and layout.alpha is not None
    rgb = np.array(background or _WHITE) / 255
    if layout.colour == "rgb":
        values = rgb
    elif layout.colour == "cmyk":
        values = np.append(rgb.max() - rgb, 1 - rgb.max()) / np.append([rgb.max() or 1] * 3, 1)
    elif layout.colour == "lab":
        values = colour.convert_srgb_to_lab(background or _WHITE) / 255
    else:
        if np.ptp(rgb):
            notices.append("It is greyscale, so the padding is the grey of --background.")
        luma = rgb[1] + (rgb - rgb[1]) @ LUMA_WEIGHTS
        values = np.array([1 - luma if layout.colour == "negative" else luma])
    extras = [0.0 if extra == "band" else float(not is_transparent) for extra in layout.extras]
    values = np.append(values * (not (is_transparent and layout.premultiplied)), extras) * layout.peak
    return tuple(
        values.tolist() if layout.dtype.kind == "f" else [min(round(v), layout.peak) for v in values]
    )


def _select_palette_entry(page: Page, background: Rgb | None) -> tuple[Page, tuple[float, ...]] | None:
    """Return `page` with the colour of the canvas in its palette, and the canvas pixel. None if it is full."""
    layout, entries = page.layout, page.layout.entries[: 1 << (page.packed or 16)]
    extras = [layout.peak * (background is not None and extra != "band") for extra in layout.extras]
    if background is None and layout.nodata_value is not None:
        return page, (layout.nodata_value, *extras)
    if background is None and entries[:, 3].min() == 0:
        return page, (int(entries[:, 3].argmin()), *extras)
    entry = (*(background or _WHITE), 255)
    if background is not None:
        entries = _composite(entries, entry, Layout.from_channel_count(4, np.uint8))
    if not (entries == entry).all(1).any():
        if len(entries) >= 256:
            return None
        entries = np.vstack([entries, np.array(entry, np.uint8)])
    index = int((entries == entry).all(1).argmax())
    packed = page.packed if page.packed and len(entries) <= 1 << page.packed else None
    return replace(page, layout=replace(layout, palette=entries.tobytes()), packed=packed), (index, *extras)


def _composite(pixels: np.ndarray, background: tuple[float, ...], layout: Layout) -> np.ndarray:
    """Composite the colour channels of `pixels` over the opaque pixel `background`."""
    if layout.alpha is None or layout.palette:
        return pixels
    colours, result = np.s_[..., : layout.colour_channel_count], pixels.copy()
    opacity = pixels[..., layout.alpha, None] / np.float32(layout.peak)
    values = pixels[colours] * (1 if layout.premultiplied else opacity) + np.array(background)[colours] * (
        1 - opacity
    )
    result[colours] = values if layout.dtype.kind == "f" else np.rint(values).clip(None, layout.peak)
    result[..., layout.alpha] = layout.peak
    return result
