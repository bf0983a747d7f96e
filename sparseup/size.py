"""Output size options: a scale factor, one side or a box, in pixels or physical units."""

import math
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Literal

from sparseup.errors import OptionError
from sparseup.io.options import BackgroundOption
from sparseup.lengths import Box, parse_box, parse_length
from sparseup.options import UNBOUNDED, Choice, Number, Switch, Text, declare_option


@dataclass(frozen=True)
class Size(BackgroundOption):
    """The methods take the height and width of an oriented input, and its pixel aspect ratio (width / height)."""

    scale: float | None = declare_option(
        None, Number(1.0, UNBOUNDED), "The scale factor: any number from 1 up.  [default: 2]", "-s"
    )
    _: KW_ONLY
    width: int | str | None = declare_option(
        None, Text("N"), "The output width: in pixels, or as 30cm or 12in with --dpi N."
    )
    height: int | str | None = declare_option(None, Text("N"), "The output height, in the same units.")
    fit: tuple[int, int] | str | None = declare_option(
        None,
        Text("BOX"),
        "The largest size within a box: 1920x1080, or with --dpi N, 15x10cm, 4x6in, A4 or letter. "
        "A print size rotates to the image's orientation, unless it ends in -portrait or -landscape.",
    )
    fill: tuple[int, int] | str | None = declare_option(
        None, Text("BOX"), "Exactly this box, cropped from the centre."
    )
    pad: bool = declare_option(
        False, Switch(), "With --fit: pad to exactly the box, with --background, transparency or white."
    )
    larger: Literal["shrink", "copy"] = declare_option(
        "shrink",
        Choice("shrink", "copy"),
        "For an image that already has the size or exceeds it: downscale it, or copy it unchanged.",
    )
    dpi: float | Literal["scale", "keep"] = declare_option(
        "scale",
        Number(1.0, 65535, "scale", "keep"),
        "The output resolution. scale keeps the print size, and keep the input's DPI.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        side = self.width if self.width is not None else self.height
        if sum(value is not None for value in (self.scale, self.fit, self.fill, side)) > 1:
            raise OptionError("Give the size in one way: --scale, --fit, --fill, or --width and --height.")
        if not (self._box.width or self._box.height) and self.larger == "copy":
            raise OptionError("--larger copy needs a size to exceed: --fit, --fill, --width or --height.")
        if self.pad and self.fit is None:
            raise OptionError("--pad needs the box of --fit.")
        if self.pad and self.larger == "copy":
            raise OptionError(
                "--pad gives every image the size of the box, so it conflicts with --larger copy."
            )

    def get_box(self, height: int, width: int, aspect: float = 1) -> Box:
        """Return the requested box in pixels. A print size is rotated to the orientation of the input."""
        if self._box.is_rotatable and width * aspect != height:
            return self._box.orient(is_landscape=width * aspect > height)
        return self._box

    def compute_output_size(self, height: int, width: int, aspect: float = 1) -> tuple[int, int]:
        """Return the height and width to which the input is resampled."""
        box = self.get_box(height, width, aspect)
        if self.fill or (self.width and self.height):
            return box.height, box.width
        sides = height * max(1, 1 / aspect), width * max(1, aspect)  # In square pixels of the finer axis.
        factors = [limit / side for limit, side in zip((box.height, box.width), sides, strict=True) if limit]
        factor = min(factors, default=float(self.scale or 2))
        # Round half up, even if the binary product is slightly below the half, as in 1.15 x 10.
        output_height, output_width = (max(1, math.floor(side * factor + 0.5 + 1e-9)) for side in sides)
        return output_height, output_width

    def compute_crop(self, height: int, width: int, aspect: float = 1) -> tuple[int, int, int, int]:
        """Return the top, left, height and width of the input region to upscale. Only `fill` crops."""
        if not self.fill:
            return 0, 0, height, width
        box = self.get_box(height, width, aspect)
        ratio = box.width / box.height / aspect
        crop_height = max(1, round(min(height, width / ratio)))
        crop_width = max(1, round(min(width, height * ratio)))
        return (height - crop_height) // 2, (width - crop_width) // 2, crop_height, crop_width

    def changes_aspect_ratio(self, height: int, width: int, aspect: float = 1) -> bool:
        """Return whether the output's aspect ratio differs from the input's by more than one pixel."""
        box, ratio = self._box, width * aspect / height
        error = min(abs(box.width - box.height * ratio), abs(box.height - box.width / ratio))
        return bool(self.width and self.height) and error > 1

    def format_label(self) -> str:
        """Format the size for a default file name: x2, w800, h600 or 800x600."""
        width, height, _ = self._box
        if width and height:
            return f"{width}x{height}"
        return f"w{width}" if width else f"h{height}" if height else f"x{float(self.scale or 2):g}"

    def format_box(self) -> str:
        """Format `fit` or `fill` for the manifest, so that boxes with the same effect have the same text."""
        return self.format_label() + "-rotatable" * self._box.is_rotatable

    @cached_property
    def _box(self) -> Box:
        name, box = ("fit", self.fit) if self.fill is None else ("fill", self.fill)
        if box is not None:
            return parse_box(name, box, self.dpi)
        return Box(parse_length("width", self.width, self.dpi), parse_length("height", self.height, self.dpi))
