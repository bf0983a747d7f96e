"""Mean and worst results against Lanczos on inputs that mislead restoration, at x2 with no options.

    python -m tests.benchmarks.robustness [MODEL] [--only CATEGORY...] [--verbose]

Needs SPARSEUP_DATA and PyAV. The exit status is 1 if any input misses its limit:

- A clean input is at most 1 dB below Lanczos, unless it scores above 42 dB. Judge a listed miss by eye if
  its original is itself soft, because deblurring then surpasses the ground truth.
- A degraded input is at most 0.3 dB below Lanczos.
- Drawings that were blurred and encoded with x264 gain 2.5 dB in luma on average, and each gains 0.5 dB.
"""

import argparse
import io
import sys
import zlib
from collections.abc import Callable, Iterator
from statistics import fmean
from typing import NamedTuple

import imagecodecs
import numpy as np
from PIL import Image

import sparseup
from tests.benchmarks.workload import get_data_directory
from tests.restoration import inputs
from tests.restoration.inputs import Pair

MAX_SIDE = 384
"""Originals are cropped to this, to bound the running time."""
CLEAN_MIN_GAIN, CLEAN_SUFFICIENT_PSNR, DEGRADED_MIN_GAIN = -1.0, 42, -0.3
CARTOON_MIN_GAIN, CARTOON_MEAN_GAIN = 0.5, 2.5
DEGRADED_SETS = (
    "soft",
    "very-soft",
    "noisy",
    "grainy",
    "jpeg",
    "hidden-jpeg",
    "resaved-jpeg",
    "phone",
    "sharpened",
)
SCIENTIFIC_SAMPLES = (
    "cell",
    "immunohistochemistry",
    "microaneurysms",
    "retina",
    "shepp_logan_phantom",
    "moon",
    "hubble_deep_field",
)


class Category(NamedTuple):
    name: str
    min_gain: float
    generate: Callable[[np.random.Generator], Iterator[tuple[str, Pair]]]
    """Yields named pairs. A `low_res` of bytes is an encoded file."""


def read_originals(directory, step=1):
    for path in sorted((get_data_directory() / "images/test" / directory).rglob("*.*"))[::step]:
        yield (
            path.stem,
            inputs.crop_to_multiple(np.array(Image.open(path).convert("RGB"))[:MAX_SIDE, :MAX_SIDE]),
        )


def from_originals(directory, step, make_pair):
    return lambda random: (
        (name, make_pair(pixels, random)) for name, pixels in read_originals(directory, step)
    )


def from_generator(make_pair, count=8):
    return lambda random: ((f"#{index}", make_pair(random)) for index in range(count))


def from_degraded_set(name):
    def generate(random):
        root = get_data_directory() / "images/test/damaged"
        for path in sorted((root / name).iterdir())[::2]:
            original = Image.open(next((root / "original").glob(f"{path.stem}.*")))
            yield path.stem, Pair(path.read_bytes(), np.array(original.convert("RGB")))

    return generate


def generate_scientific_samples(random):
    import skimage.data

    for name in SCIENTIFIC_SAMPLES:
        pixels = getattr(skimage.data, name)()
        pixels = inputs.to_uint8(pixels * 255) if pixels.dtype.kind == "f" else pixels
        top, left = (max(0, side - 2 * MAX_SIDE) // 2 for side in pixels.shape[:2])
        yield (
            name,
            inputs.make_pair(inputs.crop_to_multiple(pixels[top:, left:][: 2 * MAX_SIDE, : 2 * MAX_SIDE])),
        )


def make_clean(original, random):
    return Pair(
        inputs.resize(original, 0.5, random.choice(["cubic", "lanczos", "box", "bilinear"])), original
    )


def make_small_crop(original, random):
    top, left = (int(random.integers(side - 128)) for side in original.shape[:2])
    return inputs.make_pair(original[top : top + 128, left : left + 128])


def make_soft(original, random):
    return inputs.make_pair(original, random.uniform(0.5, 0.9))


def make_subtitled(original, random):
    return inputs.add_subtitle(make_soft(original, random), random)


def make_subtitled_video(original, random):
    pair = make_subtitled(original, random)
    return pair._replace(low_res=inputs.compress_h264(pair.low_res, 23))


def make_bordered(original, random):
    return inputs.add_border(make_soft(original, random), 8, 8, 255)


def make_noisy_letterbox(original, random):
    pair = inputs.make_pair(original)
    return inputs.add_border(pair._replace(low_res=inputs.add_noise(pair.low_res, random, 8)), 24, 0, 0)


def make_sharp_subject(original, random):
    background = inputs.resize(inputs.load_original(random.choice(["chelsea", "coffee", "astronaut"])), 4)
    return inputs.paste_subject(inputs.make_pair(original[:192, :192]), background, random)


def make_upscaled_before(kernel):
    return lambda original, random: Pair(inputs.resize(inputs.resize(original, 0.25), 2, kernel), original)


CATEGORIES = [
    Category("photograph", CLEAN_MIN_GAIN, from_originals("b100", 4, make_clean)),
    Category("building", CLEAN_MIN_GAIN, from_originals("urban20", 2, make_clean)),
    Category("art", CLEAN_MIN_GAIN, from_originals("art", 2, make_clean)),
    Category("screenshot", CLEAN_MIN_GAIN, from_originals("screens", 3, make_clean)),
    Category("small-crop", CLEAN_MIN_GAIN, from_originals("b100", 3, make_small_crop)),
    Category("scientific", CLEAN_MIN_GAIN, generate_scientific_samples),
    Category("sand", CLEAN_MIN_GAIN, from_generator(inputs.make_sand)),
    Category("stars", CLEAN_MIN_GAIN, from_generator(inputs.make_stars)),
    Category("spots", CLEAN_MIN_GAIN, from_generator(inputs.make_spots)),
    Category("faint-text", CLEAN_MIN_GAIN, from_generator(inputs.make_faint_text)),
    Category("halftone", CLEAN_MIN_GAIN, from_originals("b100", 13, inputs.make_halftone)),
    Category("sharp-subject", DEGRADED_MIN_GAIN, from_originals("b100", 11, make_sharp_subject)),
    *(Category(name, DEGRADED_MIN_GAIN, from_degraded_set(name)) for name in DEGRADED_SETS),
    Category("subtitle", DEGRADED_MIN_GAIN, from_originals("b100", 10, make_subtitled)),
    Category("subtitle-h264", DEGRADED_MIN_GAIN, from_originals("b100", 10, make_subtitled_video)),
    Category("border", DEGRADED_MIN_GAIN, from_originals("b100", 10, make_bordered)),
    Category("noisy-letterbox", DEGRADED_MIN_GAIN, from_originals("b100", 10, make_noisy_letterbox)),
    Category("colour-grain", DEGRADED_MIN_GAIN, from_originals("b100", 10, inputs.make_grainy_scan)),
    Category("upscaled-cubic", DEGRADED_MIN_GAIN, from_originals("b100", 13, make_upscaled_before("cubic"))),
    Category(
        "upscaled-nearest", DEGRADED_MIN_GAIN, from_originals("b100", 13, make_upscaled_before("nearest"))
    ),
    Category("cartoon-h264", CARTOON_MIN_GAIN, from_originals("art", 1, inputs.make_cartoon_frame)),
]


def score_input(pair, model, luma_only):
    """Return the PSNR of `model`, its gain over Lanczos, and its diagnosis."""
    content = (
        pair.low_res if isinstance(pair.low_res, bytes) else imagecodecs.png_encode(pair.low_res, level=1)
    )
    scores = []
    for each in ("lanczos", model):
        result = sparseup.upscale_file(
            io.BytesIO(content), output := io.BytesIO(), model=each, format="png", threads=1
        )
        images = np.atleast_3d(imagecodecs.png_decode(output.getvalue()))[pair.region], pair.high_res
        scores.append(inputs.compute_psnr(*(map(inputs.extract_luma, images) if luma_only else images)))
    return scores[1], scores[1] - scores[0], result.diagnosis


def report_category(category, model, verbose):
    """Print the table row of `category`, and return its number of inputs and a line for each missed limit."""
    is_cartoon, gains, misses = category.min_gain == CARTOON_MIN_GAIN, {}, []
    for name, pair in category.generate(np.random.default_rng(zlib.crc32(category.name.encode()))):
        psnr, gains[name], diagnosis = score_input(pair, model, is_cartoon)
        line = f"{category.name} {name}: {psnr:.2f} dB, {gains[name]:+.2f} against Lanczos ({diagnosis})"
        is_sufficient = category.min_gain == CLEAN_MIN_GAIN and psnr > CLEAN_SUFFICIENT_PSNR
        if gains[name] < category.min_gain and not is_sufficient:
            misses.append(line)
        if verbose:
            print(line)
    mean, worst = fmean(gains.values()), min(gains, key=gains.get)
    cells = (
        category.name,
        len(gains),
        f"{mean:+.2f}",
        f"{gains[worst]:+.2f}",
        worst,
        f"{category.min_gain:+.1f}",
    )
    print("|", *(f"{cell} |" for cell in (*cells, len(misses))), flush=True)
    if is_cartoon and mean < CARTOON_MEAN_GAIN:
        misses.append(f"{category.name}: the mean gain {mean:+.2f} dB is below {CARTOON_MEAN_GAIN:+.1f}")
    return len(gains), misses


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", nargs="?", default="default", help="a model's name or path")
    parser.add_argument(
        "--only", nargs="+", choices=[category.name for category in CATEGORIES], metavar="CATEGORY"
    )
    parser.add_argument("--verbose", action="store_true", help="print every input's score and diagnosis")
    arguments = parser.parse_args()
    model = sparseup.load_model(arguments.model)
    print(
        "| Category | Inputs | Mean gain, dB | Worst gain | Worst input | Limit | Misses |",
        "|---" * 7 + "|",
        sep="\n",
    )
    selected = (category for category in CATEGORIES if category.name in (arguments.only or [category.name]))
    counts, misses = zip(
        *(report_category(category, model, arguments.verbose) for category in selected), strict=True
    )
    lines = [line for category_misses in misses for line in category_misses]
    print(f"\n{sum(counts)} inputs, {len(lines)} missed limits", *lines, sep="\n")
    return int(bool(lines))


if __name__ == "__main__":
    sys.exit(main())
