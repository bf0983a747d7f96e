"""Build the training tiles from the images in sources.tsv and from synthetic pages."""

import csv
import io
import random
import subprocess
from pathlib import Path

import click
from pages import render_page
from PIL import Image, ImageOps
from tiles import TILE_SIZE, crop_centered_tile, crop_detailed_tiles, flatten_alpha, save_tiles

PAGE_COUNT = 250
# The minimum detail of a tile in each category, as defined by crop_detailed_tiles.
MIN_DETAIL = {"photo": 2.0, "texture": 1.5, "science": 1.0, "flat": 3.0, "painted": 2.5, "cel": 1.5}

Source = dict[str, str]


def read_source(source: Source, input_directory: Path) -> bytes:
    """Return the file that a row of sources.tsv names, from a Git clone or an extracted Debian package."""
    if source["repository"].startswith("Debian "):
        return (input_directory / source["repository"].removeprefix("Debian ") / source["path"]).read_bytes()
    clone = input_directory / source["repository"].replace("/", "+")
    return subprocess.check_output(["git", "-C", clone, "show", f"{source['commit']}:{source['path']}"])


def render_svg(data: bytes, long_side: int) -> Image.Image:
    """Rasterize an SVG at `long_side` pixels, centered on a transparent canvas of at least TILE_SIZE."""
    command = ["rsvg-convert", "-a", "-w", str(long_side), "-h", str(long_side)]
    drawing = Image.open(io.BytesIO(subprocess.check_output(command, input=data, timeout=60)))
    canvas = Image.new("RGBA", (max(drawing.width, TILE_SIZE), max(drawing.height, TILE_SIZE)))
    canvas.paste(drawing, ((canvas.width - drawing.width) // 2, (canvas.height - drawing.height) // 2))
    return canvas


def load_image(source: Source, input_directory: Path) -> Image.Image:
    """Return a row's image in RGB at its `long_side`; 30% of transparent images get a colored background."""
    data, long_side = read_source(source, input_directory), int(source["long_side"])
    rng = random.Random(source["path"])
    background = (255, 255, 255) if rng.random() < 0.7 else tuple(rng.randint(40, 255) for _ in range(3))
    if source["path"].endswith(".svg"):
        return flatten_alpha(render_svg(data, long_side), background)
    image = Image.open(io.BytesIO(data))
    # JPEG's DCT scaling stops at 1.5 times the output size, so that Lanczos is always the last filter.
    draft_scale = 1.5 * long_side / max(image.size)
    image.draft("RGB", (round(image.width * draft_scale), round(image.height * draft_scale)))
    image = flatten_alpha(ImageOps.exif_transpose(image), background)
    return ImageOps.contain(image, (long_side, long_side), Image.Resampling.LANCZOS)


def build_tiles(source: Source, input_directory: Path, output_directory: Path) -> None:
    """Write the tiles of one row of sources.tsv."""
    image = load_image(source, input_directory)
    if source["center"]:
        tiles = [crop_centered_tile(image, *map(float, source["center"].split(",")))]
    else:
        tiles = crop_detailed_tiles(image, int(source["tile_count"]), MIN_DETAIL[source["category"]])
    save_tiles(tiles, output_directory / source["category"] / source["id"])


@click.command()
@click.argument("input_directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("output_directory", type=click.Path(file_okay=False, path_type=Path))
def main(input_directory: Path, output_directory: Path) -> None:
    """Write one directory of tiles per category in OUTPUT_DIRECTORY.

    INPUT_DIRECTORY contains the Git clones, named OWNER+NAME, and the extracted Debian packages.
    """
    with Path(__file__).with_name("sources.tsv").open(encoding="utf-8", newline="") as file:
        for source in csv.DictReader(file, delimiter="\t"):
            build_tiles(source, input_directory, output_directory)
    for seed in range(PAGE_COUNT):
        save_tiles([render_page(seed)], output_directory / "page" / f"{seed:04}")


if __name__ == "__main__":
    main()
