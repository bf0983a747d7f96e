"""Classify sprites and class maps, as distinct from photographs, drawings, dithered images, scans and screenshots."""

from typing import NamedTuple

import numpy as np

from sparseup.image import palette
from sparseup.image.types import Page

_MAX_TILE_PIXELS, _MAX_SPRITE_PIXELS = 32 * 32, 64 * 64
_MAX_SCENE_PIXELS, _MAX_SHEET_PIXELS = 256 * 256, 1024 * 1536
"""Maximum pixel count for each category of pixel art. The criteria are looser for smaller images."""
_COLOUR_KEYS = ((255, 0, 255), (0, 255, 255), (0, 255, 0))
"""Colour keys that games render as transparent."""
_MAX_CLASSES, _MAX_GEOSPATIAL_CLASSES = 16, 48


def is_candidate(page: Page) -> bool:
    """Return whether the header of `page` is consistent with a sprite or a class map."""
    return _may_be_sprite(page) or _may_be_class_map(page)


def _may_be_sprite(page: Page) -> bool:
    layout = page.layout
    is_8_bit = layout.dtype == np.uint8 and layout.colour in ("grey", "rgb") and layout.channel_count <= 4
    return (
        is_8_bit
        and not (page.is_scientific or page.compression)
        and page.height * page.width <= _MAX_SHEET_PIXELS
    )


def _may_be_class_map(page: Page) -> bool:
    return (
        page.layout.extras in ((), ("mask",))
        and page.layout.colour_channel_count == 1
        and page.layout.dtype.kind != "f"
        and not page.compression
    )


def _subsample(pixels: np.ndarray) -> np.ndarray:
    return pixels[:: 1 + len(pixels) // 24, :: 1 + pixels.shape[1] // 24]


def _find_unique_values(values: np.ndarray) -> np.ndarray:
    values = np.sort(values, axis=None, kind="stable" if values.itemsize < 4 else None)
    return values[np.append(True, values[1:] != values[:-1])]


def is_class_map(pixels: np.ndarray, page: Page) -> bool:
    """Return whether `pixels` is one integer channel with few distinct values, in contiguous regions."""
    if not _may_be_class_map(page):
        return False
    layout, values = page.layout, pixels[..., 0]
    has_legend = bool(layout.palette) and not page.metadata.calibrated
    is_geospatial = page.from_instrument and not page.metadata.calibrated
    if is_geospatial and (has_legend or page.packed):
        return True
    classes = _find_unique_values(_subsample(values))
    max_classes = _MAX_GEOSPATIAL_CLASSES if is_geospatial else _MAX_CLASSES
    for top in range(0, len(values), 256):
        if len(classes) > max_classes:
            return False
        rows = values[top : top + 256]
        classes = _find_unique_values(
            np.concatenate([classes, rows[:, 0], rows[:, 1:][rows[:, 1:] != rows[:, :-1]]])
        )
    if not 2 <= len(classes) <= max_classes:
        return False
    # Bilevel or low-bit-depth greyscale is a scan, unless the values are too dark to be for display.
    if (
        not page.is_scientific
        and (has_legend or classes[-1] > 2 * _MAX_CLASSES)
        and (len(classes) == 2 or (page.packed and not has_legend))
    ):
        return False
    if (
        not (has_legend or is_geospatial)
        and classes[0] > _MAX_CLASSES
        and int(classes[-1]) - int(classes[0]) < 2 * len(classes)
    ):
        return False  # Adjacent grey levels, as in sky. Class labels start near zero or are sparse.
    ranks = np.searchsorted(classes, values[:: 1 + len(values) // 256]).astype(np.int8)
    steps = np.diff(ranks, axis=1)
    change_count = np.count_nonzero(steps)
    if len(classes) > 5 and not has_legend and np.count_nonzero(np.abs(steps) == 1) > 0.9 * change_count:
        return False  # Quantisation contours of a slowly varying quantity.
    # Noise, dithering, thin strokes and antialiasing leave isolated pixels between regions.
    isolated_count = np.count_nonzero((steps[:, 1:] != 0) & (steps[:, :-1] != 0))
    spans_full_range = has_legend or (classes[0] < 32 and classes[-1] > layout.peak - 32)
    if layout.depth > 8 and not spans_full_range:
        return True  # Dithering and text do not have so few of so many values, however small the regions are.
    return bool(
        isolated_count <= (0.9 if is_geospatial else 0.2 if spans_full_range else 0.45) * change_count
    )


class _TextureStatistics(NamedTuple):
    """Statistics of the differences between adjacent visible pixels."""

    change_fraction: float
    """Fraction of adjacent pairs that differ."""
    median_step: float
    """Median of the nonzero differences, in 8-bit levels."""
    ramp_fraction: float
    reversal_fraction: float
    """Fractions of the nonzero differences followed by one of the same sign (ramp) or the opposite sign."""


def _measure_texture(colours: np.ndarray, visible: np.ndarray) -> _TextureStatistics:
    steps, ramp_count, reversal_count = [], 0, 0
    planes = np.moveaxis(colours, 2, 0).astype(np.int16, order="C")
    for values, mask in ((planes, visible), (planes.swapaxes(1, 2), visible.T)):
        differences = np.diff(values, axis=2) * (mask[:, 1:] & mask[:, :-1])
        size, sign = np.abs(differences).max(axis=0), np.sign(differences.sum(axis=0, dtype=np.int16))
        sign_products = sign[:, 1:] * sign[:, :-1]
        steps.append(size[size > 0])
        ramp_count += int(np.count_nonzero(sign_products > 0))
        reversal_count += int(np.count_nonzero(sign_products < 0))
    sizes = np.concatenate(steps)
    count = max(1, len(sizes))
    step = float(np.median(sizes)) if len(sizes) else 255
    return _TextureStatistics(
        len(sizes) / 2 / np.count_nonzero(visible), step, ramp_count / count, reversal_count / count
    )


def _count_colours(pixels: np.ndarray) -> int:
    """Count distinct colours. All fully transparent pixels count as one colour."""
    words = np.zeros((*pixels.shape[:2], 4), np.uint8)
    words[..., : pixels.shape[2]] = pixels
    values = words.view(np.uint32).ravel()
    if pixels.shape[2] % 2 == 0:
        values[pixels[..., -1].ravel() == 0] = 0
    values.sort()
    return 1 + int(np.count_nonzero(values[1:] != values[:-1]))


def is_sprite(pixels: np.ndarray, page: Page) -> bool:
    """Return whether `pixels` is pixel art: limited dimensions, few colours and no antialiasing."""
    if not _may_be_sprite(page):
        return False
    size, layout = page.height * page.width, page.layout
    has_alpha = (palette.get_expanded_layout(layout) if layout.palette else layout).alpha is not None
    if size > _MAX_SCENE_PIXELS and not has_alpha:
        return False

    def expand_palette(region: np.ndarray) -> np.ndarray:
        return palette.expand(region, layout) if layout.palette else region

    max_colours = 96
    if has_alpha and size <= _MAX_SCENE_PIXELS:
        max_colours = size if size <= _MAX_TILE_PIXELS else 256
    if (
        _count_colours(expand_palette(_subsample(pixels))) > max_colours
        or not 2 <= (colour_count := _count_colours(pixels := expand_palette(pixels))) <= max_colours
    ):
        return False
    colours = pixels[..., : pixels.shape[2] - has_alpha]
    if has_alpha and not pixels[..., -1].all():
        return _is_transparent_sprite(colours, pixels[..., -1], colour_count)
    if (key := tuple(colours[0, 0].tolist())) in _COLOUR_KEYS and (colours[-1, -1] == key).all():
        return _is_transparent_sprite(colours, (colours != key).any(axis=2) * np.uint8(255), colour_count)
    grey = (colours == colours[..., :1]).all()
    if size <= _MAX_TILE_PIXELS:
        if not 2 + grey <= colour_count <= min(24 if grey else 96, size / 3):
            return False
        texture = _measure_texture(colours, np.ones(page.size, bool))
        # Ramps between flat regions indicate antialiasing; ramps everywhere indicate continuous tone.
        return texture.median_step >= 4 and texture.ramp_fraction <= (
            0.3 if texture.change_fraction <= 0.4 else 0.65
        )
    if size > _MAX_SCENE_PIXELS or grey or not 3 <= colour_count <= 64:
        return False
    texture = _measure_texture(colours, np.ones(page.size, bool))
    return (
        texture.change_fraction <= 0.35
        and texture.ramp_fraction <= 0.15
        and texture.reversal_fraction <= 0.28
    )


def _is_transparent_sprite(colours: np.ndarray, alpha: np.ndarray, colour_count: int) -> bool:
    has_hard_alpha = len(_find_unique_values(alpha)) <= 5  # Opaque, transparent and shadows.
    if alpha.size <= _MAX_TILE_PIXELS and has_hard_alpha:
        return True
    if not (has_hard_alpha or alpha.size <= _MAX_TILE_PIXELS):
        return False
    texture = _measure_texture(colours, alpha > 0)
    if not has_hard_alpha:  # A translucent shadow is black; an antialiased edge has the sprite's colours.
        soft = colours[(alpha > 0) & (alpha < 255)]
        return (
            texture.change_fraction > 0.3
            and texture.median_step >= 40
            and int(np.count_nonzero(soft)) < soft.size / 2
        )
    flat = texture.change_fraction <= 0.4 and texture.ramp_fraction <= 0.25
    outlined = (
        texture.median_step >= (40 if alpha.size <= _MAX_SPRITE_PIXELS else 64)
        and texture.ramp_fraction <= 0.4
    )
    return (colour_count > 2 or alpha.size <= _MAX_SPRITE_PIXELS) and (flat or outlined)
