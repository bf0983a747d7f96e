"""Clean content that is easily mistaken for a degraded photograph.

Each generator takes high-resolution float32 RGB pixels in 0..1, and returns pixels of the same size with 1 or 3
channels. Lengths are given in low-resolution pixels and multiplied by `scale`.
"""

import math

import numpy as np
from PIL import Image, ImageDraw

from sparseup.data.degradation_ops import apply_gaussian_blur, generate_noise
from sparseup.data.synthetic_overlays import choose_colour, draw_text_lines
from sparseup.image import resample


def _sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def generate_field(
    shape: tuple[int, ...], sigma: float, rng: np.random.Generator, stretch: float = 1
) -> np.ndarray:
    """Return a Gaussian random field (height, width, 1) of variance about 1, correlated over `sigma` pixels."""
    if sigma < 2 and stretch == 1:
        return generate_noise(shape, sigma, 0, rng)
    coarse_shape = [
        math.ceil(length / step) + 1 for length, step in zip(shape, (sigma, sigma * stretch), strict=False)
    ]
    return resample.resize(generate_noise((*coarse_shape, 1), 1, 0, rng), shape[0], shape[1], "lanczos")


def _scatter_points(
    shape: tuple[int, ...], peaks: np.ndarray, sigma: float, rng: np.random.Generator
) -> np.ndarray:
    """Return Gaussians of `sigma` with the heights `peaks` at random positions, as (height, width, 1)."""
    plane = np.zeros((*shape[:2], 1), np.float32)
    plane.ravel()[rng.integers(plane.size, size=len(peaks))] = peaks * (2 * np.pi * sigma**2)
    return apply_gaussian_blur(plane, sigma)


def _add_sensor_noise(pixels: np.ndarray, scale: int, rng: np.random.Generator) -> np.ndarray:
    """Add faint noise to half of the images. In an instrument's image it is part of the ground truth."""
    if rng.random() < 0.5:
        return pixels
    return pixels + generate_field(pixels.shape, rng.uniform(0, 0.6) * scale, rng) * _sample_log_uniform(
        rng, 0.002, 0.025
    )


def generate_stars(pixels: np.ndarray, scale: int, rng: np.random.Generator) -> np.ndarray:
    """Return a star field with a power-law brightness distribution, and sometimes a nebula."""
    area, sigma = pixels[..., 0].size / scale**2, rng.uniform(0.35, 1.3) * scale
    faintest, is_colour = _sample_log_uniform(rng, 0.01, 0.2), rng.random() < 0.45
    result = np.full((1, 1, 1), rng.uniform(0, 0.15), np.float32)
    for _ in range(2):
        peaks = faintest * (
            1 + rng.pareto(rng.uniform(0.9, 2), 1 + int(area * _sample_log_uniform(rng, 1e-3, 4e-2)))
        )
        tint = rng.uniform(0.65, 1, 3 if is_colour else 1).astype(np.float32)
        result = (
            result
            + _scatter_points(pixels.shape, peaks.clip(0, 5), sigma * rng.uniform(0.9, 1.2), rng) * tint
        )
    if rng.random() < 0.4:
        result += (
            np.square(generate_field(pixels.shape, rng.uniform(4, 25) * scale, rng))
            * tint
            * rng.uniform(0, 0.08)
        )
    return _add_sensor_noise(result, scale, rng)


def generate_spots(pixels: np.ndarray, scale: int, rng: np.random.Generator) -> np.ndarray:
    """Return fluorescence spots: diffraction-limited, and so smooth without being out of focus."""
    sigma, is_colour = _sample_log_uniform(rng, 0.7, 3.5) * scale, rng.random() < 0.4
    result = np.full((1, 1, 1), rng.uniform(0, 0.2), np.float32)
    for _ in range(rng.integers(1, 4)):
        count = 1 + int(pixels[..., 0].size / sigma**2 * _sample_log_uniform(rng, 1e-3, 2e-2))
        peaks = rng.uniform(0.05, 1, count) ** rng.uniform(1, 2.5) * rng.uniform(0.4, 1.2)
        tint = rng.permutation(np.array([1, rng.random() ** 2, 0], np.float32)) if is_colour else 1
        result = result + _scatter_points(pixels.shape, peaks, sigma * rng.uniform(0.75, 1.3), rng) * tint
    return _add_sensor_noise(result, scale, rng)


def generate_cells(pixels: np.ndarray, scale: int, rng: np.random.Generator) -> np.ndarray:
    """Return smooth blobs, rings or vessels over an uneven background, as in microscopy and radiology."""
    size = _sample_log_uniform(rng, 2.5, 25)
    field = generate_field(pixels.shape, size * scale, rng)
    result = rng.uniform(0.1, 0.7) + generate_field(
        pixels.shape, _sample_log_uniform(rng, 1, 20) * scale, rng
    ) * (_sample_log_uniform(rng, 0.003, 0.05))
    for _ in range(rng.integers(1, 3)):
        edge = np.tanh((field - rng.uniform(0, 1.8)) * (size / rng.uniform(0.8, 3.5)))
        shapes = (edge + 1) / 2 if rng.random() < 0.6 else 1 - edge * edge
        result += shapes * (_sample_log_uniform(rng, 0.04, 0.5) * (1 if result.mean() < 0.4 else -1))
    if rng.random() < 0.3:
        result = result * rng.uniform(0.2, 1.3, 3).astype(np.float32)
    return _add_sensor_noise(result, scale, rng) if rng.random() < 0.5 else result


def generate_texture(pixels: np.ndarray, scale: int, rng: np.random.Generator) -> np.ndarray:
    """Return a stationary texture with no edges, such as sand, felt, stone or paper."""
    sigma = _sample_log_uniform(rng, 0.2, 1.6) * scale
    texture = generate_field(pixels.shape, sigma, rng, 1 if rng.random() < 0.8 else rng.uniform(2, 6))
    if rng.random() < 0.35:
        texture = np.abs(texture) * rng.choice([-1.6, 1.6]) if rng.random() < 0.5 else np.tanh(2 * texture)
    for _ in range(rng.integers(3)):
        sigma *= rng.uniform(2, 5)
        texture = texture + generate_field(pixels.shape, sigma, rng) * rng.uniform(0.05, 0.7)
    if rng.random() < 0.25:
        texture = texture + generate_noise(pixels.shape, rng.uniform(0.3, 1) * scale, 1, rng) * rng.uniform(
            0.1, 0.5
        )
    colour = rng.uniform(0.2, 0.85) * (1 + rng.normal(0, 0.18, 3) * rng.integers(2)).astype(np.float32)
    shading = 1 + generate_field(pixels.shape, 40 * scale, rng) * rng.uniform(0, 0.08)
    contrast = _sample_log_uniform(rng, 0.008, 0.13)
    return colour * shading + (texture - texture.mean()) * contrast * (
        colour / colour.mean()
    ) ** rng.integers(2)


def generate_faint_content(pixels: np.ndarray, scale: int, rng: np.random.Generator) -> np.ndarray:
    """Return text, or the image itself, with a contrast of 4 to 50 levels."""
    if rng.random() < 0.5:
        page = Image.new("L", pixels.shape[1::-1], 255)
        font_size = round(_sample_log_uniform(rng, 6, 24) * scale)
        draw_text_lines(ImageDraw.Draw(page), (0, 0, *page.size), font_size, rng, fill=0)
        pixels = np.asarray(page, np.float32)[..., None] / 255
    contrast = _sample_log_uniform(rng, 4, 50) / 255
    return pixels * contrast + (1 - contrast) * float(rng.beta(0.7, 0.5))


def generate_halftone(pixels: np.ndarray, scale: int, rng: np.random.Generator) -> np.ndarray:
    """Return a scan of the image printed with clustered-dot screens, in one, three or four inks."""
    period, rotation = _sample_log_uniform(rng, 2.4, 8) * scale, rng.choice([0, rng.uniform(0, 90)])
    y, x = (np.arange(length, dtype=np.float32) * (2 * np.pi / period) for length in pixels.shape[:2])

    def apply_screen(coverage: np.ndarray, angle: float) -> np.ndarray:
        cosine, sine = math.cos(math.radians(angle + rotation)), math.sin(math.radians(angle + rotation))
        screen = np.cos(x * cosine + y[:, None] * sine) + np.cos(y[:, None] * cosine - x * sine)
        return np.clip((0.5 + screen * 0.23 - coverage) * (period / 1.5) + 0.5, 0, 1)

    ink = 1 - apply_gaussian_blur(pixels, period * rng.uniform(0.1, 0.35))
    if rng.random() < 0.25:
        printed = apply_screen(ink[..., 1], 45)[..., None]
    else:
        black = ink.min(2) * float(rng.choice([0, rng.uniform(0.4, 1)]))
        angles = (15, 75, 0)
        printed = np.dstack(
            [apply_screen(ink[..., i] - black * 0.7, angle) for i, angle in enumerate(angles)]
        )
        if black.any():
            printed *= apply_screen(black, 45)[..., None]
    low, high = rng.uniform(0, 0.15), rng.uniform(0.85, 1)
    return low + (high - low) * apply_gaussian_blur(printed, period * rng.uniform(0.08, 0.3))


def generate_bokeh(pixels: np.ndarray, scale: int, rng: np.random.Generator) -> np.ndarray:
    """Return the image with all but a part of it out of focus."""
    heights = generate_field(pixels.shape, 25 * scale, rng)
    threshold = np.quantile(heights[::4, ::4], rng.uniform(0.4, 0.88))
    mask = np.clip((heights - threshold) * rng.uniform(4, 80) + 0.5, 0, 1)
    background = apply_gaussian_blur(pixels, rng.uniform(0.8, 3) * scale)
    return background + (pixels - background) * mask


def generate_cel(pixels: np.ndarray, scale: int, rng: np.random.Generator) -> np.ndarray:
    """Return flat, outlined shapes with hard shadows, over the image as a painted background."""
    height, width = pixels.shape[:2]
    layer = Image.new("RGBA", (3 * width, 3 * height))
    draw, angles = ImageDraw.Draw(layer), np.linspace(0, 2 * np.pi, 120)
    line_width, ink = round(rng.uniform(0.6, 2.5) * 3 * scale), tuple(rng.integers(70, size=3).tolist())
    for _ in range(rng.integers(2, 7)):
        centre, radius = complex(*rng.uniform(0, layer.size)), _sample_log_uniform(rng, 20, 70) * 3 * scale
        colour = np.array(choose_colour(rng)) * 0.3 + rng.uniform(40, 178, 3)
        for part in range(rng.integers(1, 7)):
            harmonics = [rng.normal(0, 0.3 / k) * np.cos(k * angles + rng.uniform(0, 7)) for k in range(1, 6)]
            spikes = np.abs(np.sin(angles * rng.integers(2, 9))) * rng.choice([0, 0, -0.5])
            outline = centre + radius * np.exp(1j * angles + np.sum(harmonics, 0) + spikes)
            points = np.column_stack([outline.real, outline.imag]).ravel().tolist()
            style = rng.random() if part else 1
            if style > 0.3:
                draw.polygon(points, tuple(colour.astype(int).tolist()))
            if not 0.3 < style < 0.6:
                draw.line(points if style > 0.3 else points[: 2 * rng.integers(10, 60)], ink, line_width)
            centre, radius = centre + complex(*rng.normal(0, radius / 3, 2)), radius * rng.uniform(0.4, 0.9)
            colour = colour * rng.uniform(0.7, 0.9) if rng.random() < 0.6 else rng.uniform(0, 255, 3)
    values = np.asarray(layer.convert("RGBa").reduce(3), np.float32) / 255
    background = apply_gaussian_blur(pixels, rng.uniform(0.3, 1.5) * scale) if rng.random() < 0.5 else pixels
    return background * (1 - values[..., 3:]) + values[..., :3]


GENERATORS = {
    "stars": generate_stars,
    "spots": generate_spots,
    "cells": generate_cells,
    "texture": generate_texture,
    "faint": generate_faint_content,
    "halftone": generate_halftone,
    "bokeh": generate_bokeh,
    "cel": generate_cel,
}
