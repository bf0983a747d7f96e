"""How often `--content auto` selects `pixels` in each directory.

python -m tests.benchmarks.sprites DIRECTORY...
"""

import sys
from pathlib import Path

from sparseup import SparseupError, load_model
from sparseup.io.formats import get_format_by_path
from sparseup.io.options import MAX_PIXELS
from sparseup.io.reading import open_image
from sparseup.restoration.frame_planner import FramePlanner
from sparseup.restoration.options import DEFAULT_OPTIONS


def is_detected(path):
    """Return None for a file that cannot be read."""
    try:
        with open_image(path, MAX_PIXELS) as (_, image):
            frames = (pixels for pixels, _ in image.frames)
            return FramePlanner(load_model(), DEFAULT_OPTIONS).select_nearest(image.pages, frames)
    except SparseupError:
        return None


if __name__ == "__main__":
    for directory in sys.argv[1:]:
        paths = [path for path in Path(directory).rglob("*") if get_format_by_path(path) and path.is_file()]
        answers = [answer for answer in map(is_detected, paths) if answer is not None]
        print(f"{directory}: {sum(answers)} of {len(answers)} ({sum(answers) / max(1, len(answers)):.1%})")
