"""Packing of 1-, 2- and 4-bit samples, for PNG, TIFF and BMP."""

import imagecodecs
import numpy as np


def pack_samples(pixels: np.ndarray, bits: int, is_palette: bool) -> np.ndarray:
    """Pack uint8 `pixels` (row, column, 1) into (row, byte). Grey values are rounded to `bits` bits."""
    if not is_palette:
        pixels = np.rint(np.arange(256) * ((2**bits - 1) / 255)).astype(np.uint8)[pixels]
    packed = imagecodecs.packints_encode(pixels, bits, runlen=pixels[0].size)
    return np.frombuffer(bytearray(packed), np.uint8).reshape(len(pixels), -1)
