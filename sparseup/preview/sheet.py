"""A preview as a PNG contact sheet of labelled panels."""

import math
from typing import BinaryIO

from PIL import Image, ImageDraw, ImageFont

from sparseup.preview.types import Preview

_GAP, _LINE_HEIGHT, _FONT_SIZE = 8, 20, 15
_MIN_CELL_WIDTH, _MAX_COLUMN_COUNT = 240, 4
_Font = ImageFont.FreeTypeFont | ImageFont.ImageFont


def write_sheet(preview: Preview, stream: BinaryIO) -> None:
    panels, font = preview.panels, ImageFont.load_default(_FONT_SIZE)
    height, width = panels[0].pixels.shape[:2]
    cell_width = max(width, _MIN_CELL_WIDTH)
    row_count = math.ceil(len(panels) / _MAX_COLUMN_COUNT)
    column_count = math.ceil(len(panels) / row_count)
    sheet_width = column_count * (cell_width + _GAP) + _GAP

    def wrap_heading(title: str, subtitle: str, width: int) -> list[tuple[str, str]]:
        texts = (title, "black"), (subtitle, "dimgrey")
        return [(line, colour) for text, colour in texts for line in _wrap_text(text, font, width)]

    header = wrap_heading(preview.name, preview.caption, sheet_width - 2 * _GAP)
    labels = [wrap_heading(panel.label, panel.description, cell_width) for panel in panels]
    header_height, label_height = len(header) * _LINE_HEIGHT + 2 * _GAP, max(map(len, labels)) * _LINE_HEIGHT
    cell_height = height + label_height + 2 * _GAP
    sheet = Image.new("RGB", (sheet_width, header_height + row_count * cell_height), "white")
    drawing = ImageDraw.Draw(sheet)

    def draw_lines(lines: list[tuple[str, str]], left: int, top: int) -> None:
        for index, (line, colour) in enumerate(lines):
            drawing.text((left, top + index * _LINE_HEIGHT), line, colour, font)

    draw_lines(header, _GAP, _GAP)
    for index, (panel, label) in enumerate(zip(panels, labels, strict=True)):
        row, column = divmod(index, column_count)
        left, top = _GAP + column * (cell_width + _GAP), header_height + row * cell_height
        sheet.paste(Image.fromarray(panel.pixels), (left, top))
        draw_lines(label, left, top + height + 2)
    sheet.save(stream, "PNG", compress_level=1)


def _wrap_text(text: str, font: _Font, width: int) -> list[str]:
    """Break `text` into lines of at most `width` pixels. Characters outside the ASCII font are escaped."""
    lines, line = [], ""
    for character in "".join(item if " " <= item <= "~" else ascii(item)[1:-1] for item in text):
        if font.getlength(line + character) > width:
            head, _, tail = line.rpartition(" ")
            lines.append(head or tail)
            line = tail if head else ""
        line += character
    return [*lines, line] if line else lines
