"""The options for reading and writing files."""

from dataclasses import dataclass

from sparseup.errors import OptionError
from sparseup.io import formats
from sparseup.io.video_encoders import ENCODERS
from sparseup.options import Number, Options, Switch, Text, check_choice, declare_option

MAX_PIXELS = 10**9
"""The default limit on an input's pixels, over all frames."""


def _parse_colour(colour: object) -> tuple[int, ...]:
    from PIL import ImageColor

    try:
        return ImageColor.getrgb(str(colour))[:3]
    except ValueError:
        raise OptionError(f"--background takes a colour's name or #rrggbb, not {colour!r}.") from None


@dataclass(frozen=True, kw_only=True)
class BackgroundOption(Options):
    background: str | None = declare_option(
        None,
        Text("COLOUR", _parse_colour),
        "For --pad, and behind transparent pixels in a format without alpha.  [default: white]",
    )

    @property
    def background_rgb(self) -> tuple[int, ...] | None:
        return None if self.background is None else _parse_colour(self.background)


@dataclass(frozen=True, kw_only=True)
class OutputOptions(BackgroundOption):
    format: str | None = declare_option(
        None, Text("FORMAT", formats.get_format_by_name), f"{formats.NAMES}.", "-f", recorded=False
    )
    quality: int | None = declare_option(None, Number(1, 100), "For lossy formats and video.")
    video_codec: str | None = declare_option(
        None,
        Text("CODEC", lambda name: check_choice("video_codec", name, tuple(ENCODERS))),
        "h264, hevc, av1, vp9, prores, ffv1 and others.  [default: the input's]",
    )
    strip: bool = declare_option(False, Switch(), "Drop all metadata but colour.")
