import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from sparseup.cli import group
from tests.samples import load_photograph, write_image_directory

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "models/README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMAND_PAGES = {
    "upscale": ["usage.md"],
    "compare": ["compare.md", "usage.md"],
    "export": ["export.md"],
    "train": ["training.md", "unrolled.md", "conv.md", "patch.md"],
    "eval": ["training.md"],
    "models": ["training.md"],
}


def extract_examples(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


@pytest.mark.skipif(os.name != "posix", reason="the examples are for a POSIX shell")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if extract_examples(page)], ids=lambda page: page.name
)
def test_the_examples_run(page, tmp_path):
    write_image_directory(tmp_path / "photos", [load_photograph(index, 64) for index in range(3)])
    for name in ("photo.png", "photo.jpg"):
        Image.fromarray(load_photograph(size=48)).save(tmp_path / name)
    for language, text in extract_examples(page):
        script = f'sparseup() {{ "$0" -m sparseup "$@"; }}\n{text}'
        command = ["sh", "-ec", script, sys.executable] if language == "sh" else [sys.executable, "-c", text]
        completed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert completed.returncode == 0, f"{text}\n{completed.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", line).lower().replace(" ", "-") for line in headings]


@pytest.mark.parametrize("name", group.list_commands(None))
def test_every_option_is_on_its_own_commands_pages(name):
    text = "".join((ROOT / "docs" / page).read_text("utf-8") for page in COMMAND_PAGES[name])
    documented_flags = set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", text))
    options = [
        option.opts for option in group.get_command(None, name).params if option.opts[0].startswith("-")
    ]
    assert [names for names in options if not documented_flags & set(names)] == []
