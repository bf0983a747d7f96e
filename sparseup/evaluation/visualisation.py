"""Model visualisation: side-by-side crops of results, and dictionary atoms."""

import heapq
import itertools
import math
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from sparseup.errors import OptionError
from sparseup.evaluation.scoring import Trial
from sparseup.image import resample
from sparseup.image.value_range import get_white_level
from sparseup.runtime.atomic import atomic_write, check_target

_CROP_SIZE, _ZOOM, _GAP, _LABEL_HEIGHT = 96, 2, 6, 16
_MAX_ROWS = 12


class ComparisonSheet:
    """One row of crops for each of the images with the highest residual energy, taken where it peaks."""

    def __init__(self) -> None:
        self._rows: list[tuple[float, int, list[tuple[str, np.ndarray]]]] = []
        self._order = itertools.count()

    def add(self, trial: Trial) -> None:
        high_res, low_res = trial.pair.high_res, trial.pair.low_res
        assert low_res is not None
        white = get_white_level(high_res.dtype)
        nearest = resample.resize(low_res, high_res.shape[0], high_res.shape[1], "nearest")
        residual = np.abs(np.subtract(high_res, nearest, dtype=np.float32)).mean(2, keepdims=True) / white
        sides = [min(_CROP_SIZE, size) for size in high_res.shape[:2]]
        rows, columns = (
            resample.Taps(
                starts := np.arange(0, size - side + 1, 8), np.full((len(starts), side), 1 / side, np.float32)
            )
            for size, side in zip(high_res.shape, sides, strict=False)
        )
        detail = resample.apply(residual, rows, columns)
        y, x, _ = np.unravel_index(detail.argmax(), detail.shape)
        window = np.s_[rows.first[y] :, columns.first[x] :]
        cells = [(f"{Path(trial.pair.name).name[:20]} x{trial.pair.scale}", nearest)]
        cells += [
            (f"{Path(s.model).name[:20]} {s.psnr:.2f} dB", trial.results[s.model]) for s in trial.scores
        ]
        cells += [("original", high_res)]
        crops = [(label, pixels[window][:_CROP_SIZE, :_CROP_SIZE] * (255 / white)) for label, pixels in cells]
        self._rows = heapq.nlargest(_MAX_ROWS, [*self._rows, (float(detail.max()), next(self._order), crops)])

    def render(self) -> Image.Image:
        cell_width, cell_height = _CROP_SIZE * _ZOOM + _GAP, _CROP_SIZE * _ZOOM + _GAP + _LABEL_HEIGHT
        sheet = Image.new(
            "RGB", (len(self._rows[0][2]) * cell_width + _GAP, len(self._rows) * cell_height), "white"
        )
        for row, (*_, crops) in enumerate(sorted(self._rows, key=lambda entry: entry[1])):
            for column, (label, pixels) in enumerate(crops):
                left, top = column * cell_width + _GAP, row * cell_height
                ImageDraw.Draw(sheet).text(
                    (left, top + 2), label.encode("ascii", "replace").decode(), "black"
                )
                sheet.paste(_magnify(pixels, _ZOOM), (left, top + _LABEL_HEIGHT))
        return sheet


def draw_atom_grid(atom_images: np.ndarray) -> Image.Image:
    """Draw (count, height, width, 1 or 3) `atom_images` in a grid, each normalised around mid-grey."""
    count, side = atom_images.shape[:2]
    columns = math.ceil(math.sqrt(count))
    zoom = max(1, min(12, 1024 // (columns * side)))
    pitch = side * zoom + 2
    grid = Image.new("RGB", (columns * pitch + 2, math.ceil(count / columns) * pitch + 2))
    for index, atom in enumerate(atom_images):
        pixels = 127.5 + 127.5 * atom / (np.abs(atom).max() or 1)
        grid.paste(_magnify(pixels, zoom), (index % columns * pitch + 2, index // columns * pitch + 2))
    return grid


def check_png_output(path: str, overwrite: bool) -> None:
    if Path(path).suffix.lower() != ".png":
        raise OptionError(f"{path}: the output format is PNG, so the name must end in .png.")
    check_target(path, overwrite=overwrite)


def save_png(image: Image.Image, path: str, overwrite: bool) -> None:
    with atomic_write(path, overwrite=overwrite) as stream:
        image.save(stream, "PNG")


def _magnify(pixels: np.ndarray, zoom: int) -> Image.Image:
    colours = np.rint(pixels.clip(0, 255)).astype(np.uint8).repeat(3 // pixels.shape[2], 2)
    return Image.fromarray(colours.repeat(zoom, 0).repeat(zoom, 1))
