"""Colour space conversion and ICC profile generation, for formats that cannot store the input's colour tags."""

import struct
from dataclasses import replace

import imagecodecs
import numpy as np

from sparseup.image.metadata.container import Metadata
from sparseup.image.types import Layout

D65 = (0.3127, 0.3290)
PRIMARIES = {
    1: (0.64, 0.33, 0.30, 0.60, 0.15, 0.06),
    9: (0.708, 0.292, 0.170, 0.797, 0.131, 0.046),
    12: (0.68, 0.32, 0.265, 0.69, 0.15, 0.06),
}
"""Chromaticities of BT.709, BT.2020 and Display P3, keyed by ITU-T H.273 code point."""
GAMMAS = {1: None, 6: None, 13: None, 14: None, 15: None, 4: 2.2, 5: 2.8, 8: 1.0, 17: 2.6}
"""Gamma by H.273 transfer code point. None is the sRGB curve, which browsers also use for the video curves."""


def convert_to_icc_metadata(metadata: Metadata, grey: bool) -> Metadata | None:
    """Replace CICP tags and PNG colour chunks with an equivalent ICC profile, or with nothing for sRGB.

    Return None if no ICC profile can represent the colour space.
    """
    chunks = dict(metadata.colour_chunks)
    white, primaries, gamma = D65, PRIMARIES[1], None
    icc_only = replace(metadata, cicp=None, colour_chunks=())
    if metadata.icc:
        return icc_only
    if cicp := metadata.cicp:
        if cicp.primaries not in PRIMARIES or cicp.transfer not in GAMMAS:
            return None
        primaries, gamma = PRIMARIES[cicp.primaries], GAMMAS[cicp.transfer]
    elif b"sRGB" not in chunks:
        if (declared_gamma := int.from_bytes(chunks.get(b"gAMA", b"")[:4])) and abs(
            declared_gamma - 45455
        ) > 500:
            gamma = 100_000 / declared_gamma
        if len(chunks.get(b"cHRM", b"")) == 32:
            points = [value / 100_000 for value in struct.unpack(">8I", chunks[b"cHRM"])]
            white, primaries = (points[0], points[1]), tuple(points[2:])
    if gamma is None and (grey or np.allclose((*white, *primaries), (*D65, *PRIMARIES[1]), atol=0.002)):
        return icc_only
    try:
        return replace(icc_only, icc=build_icc_profile(white, primaries, gamma, grey))
    except imagecodecs.CmsError:
        return None


def build_icc_profile(
    white: tuple[float, ...], primaries: tuple[float, ...], gamma: float | None, grey: bool
) -> bytes:
    """Build an ICC profile from xy chromaticities. A `gamma` of None selects the sRGB curve."""
    ramp = np.linspace(0, 1, 1024)
    curve = ramp**gamma if gamma else np.where(ramp > 0.04045, ((ramp + 0.055) / 1.055) ** 2.4, ramp / 12.92)
    icc = imagecodecs.cms_profile(
        "gray" if grey else "rgb",
        whitepoint=white,
        primaries=None if grey else primaries,
        transferfunction=np.rint(curve * 65535).astype(np.uint16),
    )
    # Replace the creation time with a constant, so that the output is reproducible.
    return icc[:24] + struct.pack(">6H", 2000, 1, 1, 0, 0, 0) + icc[36:]


def convert_between_profiles(colours: np.ndarray, source: bytes, target: bytes) -> np.ndarray:
    """Convert 8-bit or 16-bit (height, width, channel) `colours` from ICC profile `source` to `target`."""
    source_space, target_space = (icc[16:20].decode().strip().lower() for icc in (source, target))
    colours = np.ascontiguousarray(colours[..., 0] if source_space == "gray" else colours)
    return np.atleast_3d(
        imagecodecs.cms_transform(
            colours, source, target, colorspace=source_space, outcolorspace=target_space
        )
    )


def unpremultiply_alpha(pixels: np.ndarray, layout: Layout) -> np.ndarray:
    """Divide the colour channels of premultiplied `pixels` by alpha, which is the last channel."""
    alpha = pixels[..., -1:].astype(np.float32) / layout.peak
    colours = pixels[..., :-1] / np.where(alpha > 0, alpha, 1)
    colours = colours if layout.dtype.kind == "f" else np.rint(colours).clip(0, layout.peak)
    return np.dstack([colours.astype(layout.dtype), pixels[..., -1:]])


def to_srgb(colours: np.ndarray, layout: Layout, icc: bytes) -> np.ndarray:
    """Convert 8-bit or 16-bit `colours` to sRGB. Without a usable `icc`, CMYK uses the naive formula."""
    space = {"grey": "gray"}.get(layout.colour, layout.colour)
    if space == "lab":
        icc = imagecodecs.cms_profile("lab4")
    if icc[16:20].upper() == space.upper().ljust(4).encode():
        try:
            result = convert_between_profiles(colours, icc, imagecodecs.cms_profile("srgb"))
            return result[..., 1:2] if space == "gray" else result
        except imagecodecs.CmsError:
            pass
    if space != "cmyk":
        return colours
    inverted = layout.peak - colours
    return (
        (inverted[..., :3] * inverted[..., 3:].astype(np.uint32) + layout.peak // 2) // layout.peak
    ).astype(colours.dtype)


def convert_srgb_to_lab(rgb: tuple[int, ...]) -> np.ndarray:
    """Convert one 8-bit sRGB colour to 8-bit CIELAB, with neutral a and b at 128."""
    profiles = imagecodecs.cms_profile("srgb"), imagecodecs.cms_profile("lab4")
    return convert_between_profiles(np.array([[rgb]], np.uint8), *profiles)[0, 0]
