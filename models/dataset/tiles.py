"""Crop square training tiles from an image, and save them."""

from collections.abc import Iterable
from pathlib import Path
from string import ascii_lowercase

import numpy as np
from PIL import Image

TILE_SIZE = 384
CELL_SIZE = 16
MAX_OVERLAP = 0.25


def flatten_alpha(image: Image.Image, background: tuple[int, ...] = (255, 255, 255)) -> Image.Image:
    """Return `image` in RGB, alpha-composited over the color `background`."""
    if not image.has_transparency_data:
        return image.convert("RGB")
    canvas = Image.new("RGBA", image.size, background)
    return Image.alpha_composite(canvas, image.convert("RGBA")).convert("RGB")


def crop_detailed_tiles(image: Image.Image, max_count: int, min_detail: float) -> list[Image.Image]:
    """Return up to `max_count` tiles with at least `min_detail`, in descending order of detail.

    Detail is the RMS error of a 2x downscale and upscale, in 8-bit gray levels, computed per cell and
    averaged over the tile. Two tiles overlap by at most MAX_OVERLAP of their area.
    """
    if min(image.size) < TILE_SIZE:
        return []
    gray = image.convert("L")
    low_pass = gray.resize((gray.width // 2, gray.height // 2)).resize(gray.size)
    residual = np.asarray(gray, np.float32) - np.asarray(low_pass, np.float32)
    row_count, column_count, span = gray.height // CELL_SIZE, gray.width // CELL_SIZE, TILE_SIZE // CELL_SIZE
    residual = residual[: row_count * CELL_SIZE, : column_count * CELL_SIZE]
    detail = np.sqrt(np.square(residual.reshape(row_count, CELL_SIZE, column_count, CELL_SIZE)).mean((1, 3)))
    scores = np.lib.stride_tricks.sliding_window_view(detail, (span, span)).mean((2, 3))
    rows, columns = np.indices(scores.shape)
    tiles: list[Image.Image] = []
    while len(tiles) < max_count and scores.max() >= min_detail:
        row, column = divmod(int(scores.argmax()), scores.shape[1])
        left, top = column * CELL_SIZE, row * CELL_SIZE
        tiles.append(image.crop((left, top, left + TILE_SIZE, top + TILE_SIZE)))
        overlap = (span - abs(rows - row)).clip(0) * (span - abs(columns - column)).clip(0)
        scores[overlap > MAX_OVERLAP * span * span] = -1
    return tiles


def crop_centered_tile(image: Image.Image, center_x: float, center_y: float) -> Image.Image:
    """Return the tile nearest to a center given in fractions of the width and height.

    An image smaller than TILE_SIZE is extended by symmetric padding.
    """
    left = max(0, min(round(center_x * image.width) - TILE_SIZE // 2, image.width - TILE_SIZE))
    top = max(0, min(round(center_y * image.height) - TILE_SIZE // 2, image.height - TILE_SIZE))
    pixels = np.asarray(image)[top : top + TILE_SIZE, left : left + TILE_SIZE]
    padding = (0, TILE_SIZE - pixels.shape[0]), (0, TILE_SIZE - pixels.shape[1]), (0, 0)
    return Image.fromarray(np.pad(pixels, padding, "symmetric"))


def save_tiles(tiles: Iterable[Image.Image], stem: Path) -> None:
    """Write `tiles` as STEMa.png, STEMb.png and so on, without metadata."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    for letter, tile in zip(ascii_lowercase, tiles, strict=False):
        tile.save(f"{stem}{letter}.png", compress_level=1, icc_profile=None)
