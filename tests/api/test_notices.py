"""An option that does not apply to a file, or a value that its format caps, gets a notice."""

from pathlib import Path

import pytest
from PIL import Image

from sparseup import upscale_file
from sparseup.io.reading import open_image
from tests.commands import model  # noqa: F401
from tests.fake_model import make_scene
from tests.videos import write_video


def write_input(name):
    if name.endswith(".mp4"):
        write_video(name, times=(0,))
    elif name.endswith(".y4m"):
        Path(name).write_bytes(b"YUV4MPEG2 W16 H16 F25:1 Cmono\nFRAME\n" + bytes(range(256)))
    else:
        Image.fromarray(make_scene()).save(name)


def write_animation(**options):
    first, second = (Image.fromarray(pixels) for pixels in (make_scene(channels=4), ~make_scene(channels=4)))
    first.save("in.png", save_all=True, append_images=[second], duration=100, **options)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("in.mp4", {"--dpi", "--background"}),
        ("in.y4m", {"--dpi", "--background", "--quality", "--video-codec"}),
        ("in.jpg", {"--video-codec"}),
        ("in.pdf", {"--video-codec", "--background"}),
    ],
)
def test_option_that_does_not_apply_gets_a_notice(name, expected):
    write_input(name)
    assert not any("--" in notice for notice in upscale_file(name, f"plain_{name}").notices)
    notices = upscale_file(
        name, f"out_{name}", dpi=144, background="red", quality=70, video_codec="h264"
    ).notices
    assert {word for notice in notices for word in notice.split() if word.startswith("--")} == expected


@pytest.mark.parametrize("target", ["out.webp", "out.png"])
def test_separate_alpha_gets_a_notice_in_animated_webp(target):
    write_animation()
    notices = upscale_file("in.png", target, alpha="separate").notices
    assert any("--alpha separate" in notice for notice in notices) == (target == "out.webp")


@pytest.mark.parametrize("excess", [0, 1])
@pytest.mark.parametrize(("target", "limit"), [("out.gif", 65_536), ("out.webp", 65_535)])
def test_capped_loop_count_gets_a_notice(target, limit, excess):
    write_animation(loop=limit + excess)
    notices = upscale_file("in.png", target).notices
    assert sum(f"loop count is reduced to {limit:,}" in notice for notice in notices) == excess
    with open_image(target, 10**6) as (_, image):
        assert image.loop_count == limit
