"""Palette expansion: conversion of indexed images to RGB or RGBA."""

import numpy as np

from sparseup.image.types import Extra, Layout


def get_expanded_layout(layout: Layout) -> Layout:
    """Return the layout of an indexed image after palette expansion."""
    alpha: tuple[Extra, ...] = ("alpha",) if layout.alpha is None and layout.entries[:, 3].min() < 255 else ()
    return Layout("rgb", np.dtype(np.uint8), alpha + layout.extras)


def expand(pixels: np.ndarray, layout: Layout) -> np.ndarray:
    """Look up indexed `pixels` in the palette of `layout`. Out-of-range indices map to black."""
    table = np.zeros((1 << 8 * pixels.itemsize, 4), np.uint8)
    table[:, 3], table[: len(layout.entries)] = 255, layout.entries
    colours = table[:, : get_expanded_layout(layout).channel_count - len(layout.extras)].take(
        pixels[..., 0], axis=0
    )
    if not layout.extras:
        return colours
    return np.dstack([colours, (pixels[..., 1:] >> (layout.depth - 8)).astype(np.uint8)])


def from_colours(colours: bytes, alphas: bytes = b"") -> bytes:
    """Build an RGBA palette from RGB triples, and `alphas` for the leading entries."""
    entries = np.full((min(len(colours) // 3, 256), 4), 255, np.uint8)
    entries[:, :3] = np.frombuffer(colours, np.uint8, 3 * len(entries)).reshape(-1, 3)
    entries[: len(alphas), 3] = np.frombuffer(alphas[: len(entries)], np.uint8)
    return entries.tobytes()


def scale_to_8_bits(values: np.ndarray, bits: int) -> np.ndarray:
    """Scale `values` with a depth of `bits`, below 8, to 0..255."""
    return np.rint(np.linspace(0, 255, 1 << bits)).astype(np.uint8).take(values, mode="clip")
