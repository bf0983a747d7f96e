"""Sharp graphics that are composited over degraded content: captions, logos, borders and bitmap panels.

Each `draw_*` function returns an RGBA image of the high-resolution `size` (width, height).
"""

import functools
import string

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from sparseup.image.luma import compute_luma
from sparseup.image.value_range import get_white_level

Size = tuple[int, int]
Colour = tuple[int, ...]
_CHARACTERS = np.array(
    list(3 * string.ascii_lowercase + string.ascii_uppercase + string.digits + 22 * " " + ".,!?-")
)
_load_font = functools.lru_cache(128)(ImageFont.load_default)


def choose_colour(rng: np.random.Generator) -> Colour:
    """Return black, white, a grey or any RGB colour."""
    if rng.random() < 0.4:
        return (255 * int(rng.integers(2)),) * 3
    return tuple(np.resize(rng.integers(256, size=3 if rng.random() < 0.5 else 1), 3).tolist())


def draw_text_lines(
    draw: ImageDraw.ImageDraw, box: tuple[int, ...], font_size: int, rng: np.random.Generator, **style: object
) -> None:
    """Fill `box` (left, top, right, bottom) with at least one line of random characters."""
    left, top, right, bottom = box
    for y in range(top, max(bottom, top + 1), round(font_size * rng.uniform(1.15, 1.7))):
        text = "".join(rng.choice(_CHARACTERS, max(2, 2 * (right - left) // font_size)))
        draw.text((left, y), text, font=_load_font(font_size), **style)  # type: ignore[arg-type]


def draw_caption(size: Size, scale: int, rng: np.random.Generator) -> Image.Image:
    """Draw one or two lines of text, 9 to 30 low-resolution pixels high, plain, outlined or on a box."""
    width, height = size
    font_size = round(9 * 3.3 ** rng.random() ** 1.3) * scale
    left, top = int(rng.uniform(-0.1, 0.4) * width), int(rng.uniform(0, max(1, height - font_size)))
    box = left, top, left + int(rng.uniform(0.4, 1) * width), top + font_size * int(rng.choice([1, 1, 2]))
    fill = (255, 255, 255) if rng.random() < 0.55 else choose_colour(rng)
    outline = (0, 0, 0) if sum(fill) > 300 else (255, 255, 255)
    overlay = Image.new("RGBA", size)
    draw, style = ImageDraw.Draw(overlay), rng.random()
    if style < 0.2:
        draw.rectangle((*box[:3], box[3] + font_size // 3), (*outline, int(rng.choice([255, 160]))))
    stroke_width = rng.uniform(0.7, 2.2) * scale if style > 0.45 else font_size * rng.choice([0, 0.03])
    stroke_fill = outline if style > 0.45 else fill
    draw_text_lines(draw, box, font_size, rng, fill=fill, stroke_width=stroke_width, stroke_fill=stroke_fill)
    return overlay


def draw_logo(size: Size, scale: int, rng: np.random.Generator) -> Image.Image:
    """Draw a few antialiased polygons with letters, opaque or translucent."""
    side = 2 * scale * int(rng.integers(14, 48))
    logo, alpha = Image.new("RGBA", (side, side)), 255 if rng.random() < 0.6 else int(rng.integers(90, 220))
    draw = ImageDraw.Draw(logo)
    for radius in np.sort(rng.uniform(0.15, 0.5, rng.integers(1, 4)))[::-1]:
        circle, corner_count = (side // 2, side // 2, float(radius * side)), int(rng.choice([3, 4, 5, 6, 40]))
        draw.regular_polygon(circle, corner_count, rng.uniform(0, 360), (*choose_colour(rng), alpha))
    box = side // 6, side // 3, side * 5 // 6, side // 3
    draw_text_lines(draw, box, side // 3, rng, fill=(*choose_colour(rng), alpha))
    overlay = Image.new("RGBA", size)
    overlay.paste(logo.reduce(2), tuple(int(rng.uniform(-0.05, 0.8) * length) for length in size))  # type: ignore[arg-type]
    return overlay


def draw_border(size: Size, scale: int, rng: np.random.Generator) -> Image.Image:
    """Draw a frame, letterbox bars or one bar, with edges on the low-resolution pixel grid."""
    width, height = size
    one_side = np.roll((1, 0, 0, 0), rng.integers(4))
    sides = rng.choice([(1, 1, 1, 1), (1, 1, 1, 1), (0, 1, 0, 1), (1, 0, 1, 0), tuple(one_side)])
    thickness = scale * max(1, int(rng.uniform(0.02, 0.22) * min(size) / scale))
    left, top, right, bottom = (thickness * int(side) for side in sides)
    colour = (int(rng.choice([0, 0, 16, 255, 255])),) * 3 if rng.random() < 0.8 else choose_colour(rng)
    overlay = Image.new("RGBA", size, colour)
    overlay.paste((0, 0, 0, 0), (left, top, max(left, width - right), max(top, height - bottom)))
    return overlay


def draw_bitmap_panel(size: Size, scale: int, rng: np.random.Generator) -> Image.Image:
    """Draw aliased text, rules or dithering on the low-resolution grid, and replicate its pixels.

    No downscale produces such edges. A coder that has never seen one takes it for the trace of a ringing original.
    """
    columns, rows = (length // scale for length in size)
    width, height = (int(rng.integers(min(12, count), count + 1)) for count in (columns, rows))
    panel, ink, style = (
        Image.new("RGBA", (width, height), choose_colour(rng)),
        choose_colour(rng),
        rng.random(),
    )
    draw = ImageDraw.Draw(panel)
    if style < 0.5:
        draw.fontmode = "1"
        draw_text_lines(draw, (1, 0, width, height), int(rng.integers(9, 20)), rng, fill=ink)
    elif style < 0.65:
        y, x = np.ogrid[:height, :width]
        y_step, x_step = [(1, 1), (1, 1), (1, 0), (0, 1)][rng.integers(4)]
        y_period, x_period = rng.choice([1, 1, 2], 2)
        panel.paste(ink, mask=Image.fromarray((y_step * y // y_period + x_step * x // x_period) % 2 == 0))
    else:
        for _ in range(rng.integers(1, 14)):
            corner = rng.integers((width, height))
            sides = rng.permutation([rng.choice([1, 1, 2, 3, 8, 30]), rng.choice([1, 3, 6, 12, 50])])
            panel.paste(
                ink if rng.random() < 0.8 else choose_colour(rng),
                (*corner.tolist(), *(corner + sides).tolist()),
            )
    overlay = Image.new("RGBA", (columns, rows))
    overlay.paste(panel, (int(rng.integers(columns - width + 1)), int(rng.integers(rows - height + 1))))
    return overlay.resize(size, Image.Resampling.NEAREST)


OVERLAYS = {"border": draw_border, "caption": draw_caption, "logo": draw_logo, "bitmap": draw_bitmap_panel}


def composite_overlay(pixels: np.ndarray, overlay: Image.Image) -> np.ndarray:
    """Return `pixels` under the RGBA `overlay`, which is box-filtered to their size."""
    overlay = overlay.convert("RGBa").reduce(overlay.height // len(pixels))
    result, box = pixels.copy(), overlay.getbbox()
    if box:
        values = np.asarray(overlay.crop(box), np.float32) / 255
        colour = (
            values[..., :3] if pixels.shape[2] == 3 else compute_luma(np.ascontiguousarray(values[..., :3]))
        )
        region = result[box[1] : box[3], box[0] : box[2]]
        rounding = 0.5 * (pixels.dtype == np.uint8)
        region[...] = region * (1 - values[..., 3:]) + colour * get_white_level(pixels.dtype) + rounding
    return result
