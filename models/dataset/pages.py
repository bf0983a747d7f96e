"""Render synthetic tiles of text, tables, UI widgets and screentone from a seed."""

import random
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from tiles import TILE_SIZE

FONT_DIRECTORY = Path("/usr/share/fonts")
ICON_FONT = FONT_DIRECTORY / "opentype/font-awesome/FontAwesome.otf"
JAPANESE_FONT = FONT_DIRECTORY / "opentype/ipafont-gothic/ipag.ttf"
FONT_FAMILIES = (
    "truetype/dejavu/DejaVuSans*",
    "truetype/dejavu/DejaVuSerif*",
    "truetype/liberation/LiberationSans-*",
    "truetype/liberation/LiberationSerif-*",
    "truetype/liberation/LiberationMono-*",
    "truetype/noto/NotoSans-*",
    "truetype/noto/NotoSerif-*",
    "truetype/open-sans/*",
    "truetype/roboto/**/Roboto-*",
    "truetype/lato/*",
    "truetype/firacode/*",
    "opentype/comic-neue/*",
    "opentype/ebgaramond/EBGaramond12-[RI]*",
)
LETTERS = "eeeeeetttttaaaaooooiiiinnnnsssshhrrrddllcumwfgypbvkjxqz"

Color = tuple[int, ...]


@cache
def list_fonts(family: str) -> list[Path]:
    """Return the font files that match the glob pattern `family`."""
    return sorted(FONT_DIRECTORY.glob(f"{family}.[ot]tf"))


def generate_words(rng: random.Random, count: int) -> str:
    """Return `count` random pseudo-words, with some capitals, numbers and punctuation."""
    words = []
    for _ in range(count):
        word = "".join(rng.choices(LETTERS, k=rng.randint(2, 8)))
        forms = [word, word.title(), word.upper(), str(rng.randrange(3000)), word + rng.choice(".,:;?!/)%")]
        words += rng.choices(forms, [10, 4, 1, 1, 2])
    return " ".join(words)


def sample_color(rng: random.Random, low: int = 0, high: int = 255) -> Color:
    """Return a random RGB color with every channel in [`low`, `high`]."""
    return tuple(rng.randint(low, high) for _ in range(3))


def sample_palette(rng: random.Random) -> tuple[Color, Color]:
    """Return background and foreground colors, usually black or gray on white."""
    white, gray = (255,) * 3, (rng.randint(20, 130),) * 3
    pairs = [
        (white, (0,) * 3),
        (white, gray),
        ((rng.randint(0, 50),) * 3, (rng.randint(180, 255),) * 3),
        (sample_color(rng, 0, 170), white),
        (sample_color(rng, 180), sample_color(rng, 0, 110)),
    ]
    return rng.choices(pairs, [7, 6, 3, 2, 2])[0]


def render_text(rng: random.Random, image_size: int, oversampling: int) -> Image.Image:
    """Draw paragraphs, lists with icons, tables and buttons, supersampled by `oversampling`."""
    background, foreground = sample_palette(rng)
    image = Image.new("RGB", (image_size, image_size), background)
    draw = ImageDraw.Draw(image)
    y = 0
    while y < image_size:
        font_size = round(14 * (110 / 14) ** (rng.random() ** 1.7)) * oversampling
        block_type = rng.choices(["prose", "icons", "table", "buttons", "japanese"], [8, 3, 3, 3, 1])[0]
        font_path = (
            JAPANESE_FONT if block_type == "japanese" else rng.choice(list_fonts(rng.choice(FONT_FAMILIES)))
        )
        font = ImageFont.truetype(font_path, font_size)
        height, left = round(font_size * rng.uniform(1.2, 1.7)), rng.randint(-10, 25) * oversampling
        width, line_width = font_size * rng.randint(4, 7), rng.randint(1, 3) * oversampling
        line_color = rng.choice([foreground, (rng.randint(120, 220),) * 3])
        for _ in range(rng.randint(1, max(1, image_size // 2 // height))):
            center_y, bottom = y + height // 2, y + height
            if block_type == "table":
                draw.line((0, y, image_size, y), line_color, line_width)
                for x in range(left, image_size, width):
                    draw.line((x, y, x, bottom), line_color, line_width)
                    draw.text(
                        (x + font_size // 3, center_y), generate_words(rng, 1)[:6], foreground, font, "lm"
                    )
            elif block_type == "buttons":
                right = left + round(font.getlength(label := generate_words(rng, 1))) + font_size
                box = left, y + oversampling, right, bottom - 2 * oversampling
                draw.rounded_rectangle(box, rng.choice([0, font_size // 3]), sample_color(rng, 0, 220))
                draw.text((left + font_size // 2, center_y), label, "white", font, "lm")
                draw.text((right + font_size // 3, center_y), generate_words(rng, 12), (128,) * 3, font, "lm")
            elif block_type == "icons":
                icon = chr(0xF000 + 16 * rng.randrange(32) + rng.randrange(15))
                draw.text(
                    (left, center_y), icon, sample_color(rng), ImageFont.truetype(ICON_FONT, font_size), "lm"
                )
                draw.text((left + font_size * 1.4, center_y), generate_words(rng, 12), foreground, font, "lm")
            elif block_type == "japanese":
                codes = [rng.choice([0x3042, 0x30A2]) + rng.randrange(80) for _ in range(30)]
                draw.text((left, center_y), "".join(map(chr, codes)), foreground, font, "lm")
            else:
                draw.text((left, center_y), generate_words(rng, 14), foreground, font, "lm")
            y = bottom
        if rng.random() < 0.25:
            draw.line((0, y, image_size, y), line_color, line_width)
        y += rng.randint(2, 12) * oversampling
    return image


def render_screentone(rng: random.Random, image_size: int, oversampling: int) -> Image.Image:
    """Draw polygons of halftone or hatching and a speech balloon, supersampled by `oversampling`."""
    image = Image.new("L", (image_size, image_size), 255)
    draw = ImageDraw.Draw(image)
    ys, xs = np.indices((image_size, image_size), np.float32)
    for _ in range(7):
        step = complex(np.exp(1j * rng.uniform(0, np.pi))) * 2 * np.pi / (rng.uniform(6, 18) * oversampling)
        wave = np.cos(xs * step.real + ys * step.imag)
        if rng.random() < 0.5:
            wave = (wave + np.cos(ys * step.real - xs * step.imag)) / 2
        tone = Image.fromarray(wave < rng.uniform(0.1, 0.7)).convert("L")
        circle = (
            rng.randrange(image_size),
            rng.randrange(image_size),
            rng.randint(image_size // 5, image_size // 2),
        )
        shape = circle, rng.choice([3, 4, 5, 60]), rng.randrange(360)
        mask = Image.new("1", image.size)
        ImageDraw.Draw(mask).regular_polygon(*shape, fill=1)
        image.paste(tone, mask=mask)
        draw.regular_polygon(*shape, outline=0, width=rng.randint(2, 4) * oversampling)
    x, y, font_size = rng.randrange(image_size), rng.randrange(image_size), rng.randint(14, 26) * oversampling
    draw.ellipse(
        (x - 4 * font_size, y - 3 * font_size, x + 4 * font_size, y + 3 * font_size), 255, 0, 2 * oversampling
    )
    font = ImageFont.truetype(rng.choice(list_fonts("opentype/comic-neue/*")), font_size)
    draw.text((x, y), generate_words(rng, 3).upper().replace(" ", "\n"), 0, font, "mm", align="center")
    return image.convert("RGB")


def render_page(seed: int) -> Image.Image:
    """Return one tile. Text is either hinted at its final size, or supersampled 3x and box-filtered."""
    rng = random.Random(seed)
    render, oversampling = rng.choices(
        [(render_text, 1), (render_text, 3), (render_screentone, 3)], [9, 8, 3]
    )[0]
    return render(rng, TILE_SIZE * oversampling, oversampling).resize(
        (TILE_SIZE, TILE_SIZE), Image.Resampling.BOX
    )
