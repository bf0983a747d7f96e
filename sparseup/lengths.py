"""Parsing of lengths and boxes: pixels, physical units and paper names."""

import numbers
import re
from typing import NamedTuple

from sparseup.errors import OptionError
from sparseup.options import check_number, get_flag_name

_ISO_216_SIDES = {
    "a": (1189, 841, 594, 420, 297, 210, 148, 105, 74, 52, 37, 26),
    "b": (1414, 1000, 707, 500, 353, 250, 176, 125, 88, 62, 44, 31),
}
"""In millimetres. Size n of a series has the sides n and n + 1."""
PAPER_SIZES = {"letter": "8.5x11in", "legal": "8.5x14in", "tabloid": "11x17in"} | {
    f"{series}{index}": f"{sides[index + 1]}x{sides[index]}mm"
    for series, sides in _ISO_216_SIDES.items()
    for index in range(11)
}
_UNITS_PER_INCH = {"cm": 2.54, "mm": 25.4, "in": 1}
_LENGTH = rf"(\d{{0,15}}[.,]?\d{{1,9}}) ?({'|'.join(_UNITS_PER_INCH)})?"
_MAX_SIDE = 10**15


class Box(NamedTuple):
    """A size in pixels, with 0 for an unconstrained side."""

    width: int
    height: int
    is_rotatable: bool = False
    """Whether it takes the orientation of each image, as a sheet of paper does."""

    def orient(self, is_landscape: bool) -> "Box":
        short_side, long_side = sorted((self.width, self.height))
        return Box(long_side, short_side) if is_landscape else Box(short_side, long_side)


def parse_box(name: str, box: object, dpi: float | str) -> Box:
    """Parse the option `name`: a (width, height) pair, or text such as 1920x1080, 4x6in, A4 or A4-landscape."""
    if not isinstance(box, str):
        if not (
            isinstance(box, tuple | list)
            and len(box) == 2
            and all(isinstance(side, numbers.Integral) and 1 <= int(side) <= _MAX_SIDE for side in box)
        ):
            raise OptionError(
                f"{get_flag_name(name)} takes a width and a height of 1 or more, not {box!r:.40}."
            )
        return Box(int(box[0]), int(box[1]))
    text, *orientation = re.split(r"[- ](portrait|landscape)$", box.lower())
    match = re.fullmatch(rf"{_LENGTH} ?[x\u00d7] ?{_LENGTH}", PAPER_SIZES.get(text, text))
    if not match:
        raise OptionError(
            f"{get_flag_name(name)}: {box!r:.40} is not a size such as 1920x1080, 15x10cm, A4 or letter."
        )
    width_unit, height_unit = match[2] or match[4] or "", match[4] or match[2] or ""
    width, height = (
        parse_length(name, side, dpi) for side in (match[1] + width_unit, match[3] + height_unit)
    )
    parsed = Box(width, height, is_rotatable=bool(width_unit))
    return parsed.orient(orientation[0] == "landscape") if orientation else parsed


def parse_length(name: str, length: int | str | None, dpi: float | str) -> int:
    """Convert the option `name` to pixels. None gives 0."""
    if length is None:
        return 0
    if isinstance(length, str):
        match = re.fullmatch(_LENGTH, length.lower())
        if not match or not (match[2] or length.isdecimal()):
            examples = "2400, 30cm, 210mm or 8.5in"
            raise OptionError(f"{get_flag_name(name)}: {length!r:.40} is not a size such as {examples}.")
        if not match[2]:
            length = int(length)
        elif isinstance(dpi, str):
            raise OptionError(
                "A paper size, or a size in cm, mm or inches, needs the print resolution, such as --dpi 300."
            )
        else:
            length = round(float(match[1].replace(",", ".")) / _UNITS_PER_INCH[match[2]] * dpi)
    check_number(name, length, 1, _MAX_SIDE)
    return int(length)
