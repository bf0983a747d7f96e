"""Crops of the training images, stored in bounded memory and split into a training set and a held-out set."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from sparseup.data import dataset
from sparseup.data.dataset import ImageFile, Original
from sparseup.errors import InputError
from sparseup.runtime.thread_pool import ThreadPool
from sparseup.training import alignment

MEMORY_LIMIT = 1 << 30
_MAX_CROP_SIDE = 512
"""Approximate maximum side of a stored crop, in pixels."""
_MIN_BYTES_PER_IMAGE = 1 << 19
"""Minimum memory per image, in bytes. If there are more images than that allows, a random subset is read."""
_MIN_SIDE = 48
_MAX_HELD_OUT = 16
_FLAT_FRACTION = 0.3
_PAINTING_SCORE = 0.6


class CropStore(NamedTuple):
    training: list[Original]
    held_out: list[Original]
    image_count: int


def load_crops(
    sources: Sequence[ImageFile],
    scale: int | None,
    seed: int,
    pool: ThreadPool,
    notify: Callable[[str], None],
) -> CropStore:
    """Load crops of `sources`. The crops of a tenth of the images are held out; of a single image, one crop is.

    Raises PairError if the pairs differ in scale or are misaligned.
    """
    pages = [
        (index, page) for index, source in enumerate(sources) for page in range(dataset.count_pages(source))
    ]
    selected = np.random.default_rng(seed).permutation(len(pages))[: MEMORY_LIMIT // _MIN_BYTES_PER_IMAGE]
    if len(selected) < len(pages):
        notify(f"Using {len(selected):,} of the {len(pages):,} images, chosen at random.")
    ranks = {pages[number]: rank for rank, number in enumerate(selected)}
    registrations: dict[int, alignment.Registration] = {}

    def load_file(index: int) -> dict[int, list[Original] | InputError]:
        """Return the crops of the selected pages of file `index`, keyed by their rank in the random order."""
        crops_by_rank: dict[int, list[Original] | InputError] = {}
        for page, image in enumerate(dataset.read_pages(sources[index], scale, training=True)):
            if (rank := ranks.get((index, page))) is not None:
                random, byte_budget = np.random.default_rng([seed, rank]), MEMORY_LIMIT // len(selected)
                try:
                    if isinstance(image, InputError):
                        raise image
                    crops_by_rank[rank] = _extract_crops(image, byte_budget, random, len(selected) == 1)
                    if image.low_res is not None:
                        registrations[rank] = alignment.register_pair(image)
                except InputError as error:
                    crops_by_rank[rank] = error
        return crops_by_rank

    files = pool.map(load_file, dict.fromkeys(index for index, _ in ranks))
    results = {rank: result for crops_by_rank in files for rank, result in crops_by_rank.items()}
    usable = []
    for _, result in sorted(results.items()):
        if isinstance(result, InputError):
            notify(f"Skipped {result}")
        else:
            usable.append(result)
    if not usable:
        raise InputError("None of the images can be used for training.")
    for crops in usable:
        if crops[0].scale != usable[0][0].scale:
            sizes = " and ".join(f"{p.name} is a pair at x{p.scale}" for p in (usable[0][0], crops[0]))
            raise dataset.PairError(f"{sizes}. All pairs need the same scale.")
    if registrations:
        alignment.check_registrations(sorted(registrations.values()))
    if len(usable) == 1:
        notify("With only one image, the scores below come from a part of it.")
        crops = (
            usable[0]
            if len(usable[0]) > 1
            else _extract_crops(usable[0][0], MEMORY_LIMIT, np.random.default_rng(seed), True)
        )
        return CropStore(crops[1:] or crops, crops[:1], 1)
    count = min(math.ceil(len(usable) / 10), _MAX_HELD_OUT)
    held_out = [crop for crops in usable[:count] for crop in crops[: _MAX_HELD_OUT // count]]
    return CropStore([crop for crops in usable[count:] for crop in crops], held_out, len(usable))


def merge_drawings(photographs: CropStore, drawings: CropStore) -> CropStore:
    """Merge both sets. A drawing gets the illustration score 1 if it has many flat pixels, else that of a painting."""

    def label_drawing(crop: Original) -> Original:
        sample = crop.high_res[::4]
        is_flat = (sample[:, 1:] == sample[:, :-1]).all(2).mean() > _FLAT_FRACTION
        return crop._replace(drawn=1 if is_flat else _PAINTING_SCORE)

    training = [*photographs.training, *map(label_drawing, drawings.training)]
    held_out = [*photographs.held_out, *drawings.held_out[: len(photographs.held_out) // 3]]
    return CropStore(training, held_out, photographs.image_count + drawings.image_count)


def _extract_crops(
    image: Original, byte_budget: int, random: np.random.Generator, halve: bool
) -> list[Original]:
    """Return as many non-constant crops of `image` as fit in `byte_budget`, in random order."""
    high_res, low_res, scale = image.high_res, image.low_res, image.scale or 1
    if min(high_res.shape[:2]) < _MIN_SIDE:
        raise InputError(
            f"{image.name}: is too small for training ({high_res.shape[1]}x{high_res.shape[0]} usable)."
        )
    side = min(_MAX_CROP_SIDE, math.isqrt(byte_budget // high_res[0, 0].nbytes))
    if halve:
        side = min(side, max(_MIN_SIDE, math.ceil(max(high_res.shape[:2]) / 2)))
    rows, columns = (
        np.linspace(0, size // scale, math.ceil(size / side) + 1, dtype=int) for size in high_res.shape[:2]
    )
    crops = []
    for index in random.permutation((len(rows) - 1) * (len(columns) - 1)):
        y, x = divmod(index, len(columns) - 1)
        high_res_crop = high_res[
            rows[y] * scale : rows[y + 1] * scale, columns[x] * scale : columns[x + 1] * scale
        ]
        if byte_budget >= high_res_crop.nbytes and (high_res_crop != high_res_crop[0, 0]).any():
            low_res_crop = (
                None
                if low_res is None
                else low_res[rows[y] : rows[y + 1], columns[x] : columns[x + 1]].copy()
            )
            crops.append(image._replace(high_res=high_res_crop.copy(), low_res=low_res_crop))
            byte_budget -= high_res_crop.nbytes
    if not crops:
        raise InputError(f"{image.name}: is a solid colour.")
    return crops
