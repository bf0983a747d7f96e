"""The container for all metadata of an image, and its correction after geometric transforms."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Self

from sparseup.image.metadata import geotiff, imagej, ome, xmp
from sparseup.image.metadata.exif import Density, Exif
from sparseup.image.metadata.georeference import Sidecar
from sparseup.image.metadata.ifd import Directory
from sparseup.image.metadata.tags import Tag
from sparseup.image.metadata.transform import Size, Transform

Chunk = tuple[bytes, bytes]
"""A PNG chunk's name and content."""
Dpi = float | Literal["scale", "keep"]


class Cicp(NamedTuple):
    """A colour space by its code points in ITU-T H.273."""

    primaries: int
    transfer: int

    @property
    def is_hdr(self) -> bool:
        return self.transfer in (16, 18)  # PQ and HLG.


class HdrLuminance(NamedTuple):
    """HDR static metadata for tone mapping. Luminances are in units of 0.0001 cd/m²."""

    content: tuple[int, ...] = ()
    """MaxCLL and MaxFALL: maximum content and frame-average light levels."""
    display: tuple[int, ...] = ()
    """Mastering display: xy of red, green, blue and white in units of 0.00002, then max and min luminance."""

    def __bool__(self) -> bool:
        return bool(self.content or self.display)


class GainMap(NamedTuple):
    """The second image of an HDR JPEG, with each pixel's gain from SDR to HDR. It has its own resolution."""

    jpeg: bytes
    transforms: tuple[Transform, ...] = ()
    """Those applied to the primary image so far, which the writer applies to the gain map."""


@dataclass(frozen=True)
class Metadata:
    icc: bytes = b""
    cicp: Cicp | None = None
    colour_chunks: tuple[Chunk, ...] = ()
    """PNG's gAMA, cHRM, sRGB and cICP."""
    hdr_luminance: HdrLuminance = field(default_factory=HdrLuminance)
    gain_map: GainMap | None = None

    density: Density | None = None
    """The density declared in the format's header. EXIF and XMP may also declare one."""
    exif: Exif = field(default_factory=Exif)
    xmp: bytes = b""
    iptc: bytes = b""
    comment: bytes = b""
    text: tuple[Chunk, ...] = ()
    """PNG's other text chunks, and tIME."""
    geotiff_fields: Directory = field(default_factory=dict)
    """GeoTIFF's fields."""
    sidecars: tuple[Sidecar, ...] = ()
    imagej_fields: Directory = field(default_factory=dict)
    """ImageJ's fields."""

    calibrated: bool = False
    """Whether the density is a physical calibration, as in microscopy, rather than a print resolution."""
    dropped: tuple[str, ...] = ()
    """Names of items that the reader detected and does not preserve."""

    @property
    def effective_density(self) -> Density | None:
        """The declared density, preferring one that has a physical unit."""
        if not self.exif:
            return self.density
        densities = [density for density in (self.density, self.exif.density) if density]
        return next(
            (density for density in densities if density.unit != 1), densities[0] if densities else None
        )

    def build_exif_with_density(self) -> Exif:
        """Return the EXIF block with the density added, for formats that have no density field."""
        density = self.effective_density
        return self.exif.replace_density(density if density and density.is_informative else None)

    def strip(self) -> "Metadata":
        """Return only the metadata that affects rendering: colour, HDR data and the nodata value."""
        nodata_fields = {tag: entry for tag, entry in self.geotiff_fields.items() if tag == Tag.GDAL_NO_DATA}
        return Metadata(
            self.icc,
            self.cicp,
            self.colour_chunks,
            self.hdr_luminance,
            self.gain_map,
            geotiff_fields=nodata_fields,
        )

    def remove_nodata(self) -> Self:
        """Remove the nodata value from the GeoTIFF fields and the sidecars."""
        fields = {tag: entry for tag, entry in self.geotiff_fields.items() if tag != Tag.GDAL_NO_DATA}
        sidecars = (sidecar.remove_nodata() for sidecar in self.sidecars)
        return replace(self, geotiff_fields=fields, sidecars=tuple(sidecars))

    def list_dropped_items(self) -> list[str]:
        """List the items that the reader dropped, or that a transform will drop."""
        names = [*self.dropped, *(xmp.list_dropped_items(self.xmp) if self.xmp else ())]
        if self.exif:
            names += self.exif.list_dropped_items()
            names += (
                ome.list_dropped_items(self.exif.description)
                if ome.is_ome_description(self.exif.description)
                else ()
            )
        return names

    def apply_orientation(self, size: Size) -> Self:
        """Correct the metadata for applying the EXIF orientation to stored pixels of (height, width) `size`."""
        if self.exif.orientation == 1:
            return self
        oriented = replace(self, geotiff_fields={}).apply_transform(
            Transform.from_orientation(size, self.exif.orientation)
        )
        dropped = (
            *self.list_dropped_items(),
            *oriented.dropped,
            *(["GeoTIFF"] if self.geotiff_fields else []),
        )
        return replace(
            oriented,
            exif=oriented.exif.reset_orientation(),
            xmp=xmp.reset_orientation(oriented.xmp),
            dropped=dropped,
        )

    def apply_resize(self, old_size: Size, new_size: Size, dpi: Dpi = "scale") -> Self:
        return self.apply_transform(Transform.resize(old_size, new_size), dpi)

    def apply_transform(
        self, transform: Transform, dpi: Dpi = "scale", other_transforms: Sequence[Transform] = ()
    ) -> Self:
        """Correct the metadata for `transform`. `other_transforms` are those of the file's other pages."""
        if (self is EMPTY_METADATA or self == EMPTY_METADATA) and isinstance(dpi, str):
            return self
        exif = self.exif.apply_transform(transform) if self.exif else self.exif
        if description := exif.description:
            exif = exif.replace_description(_transform_description(description, transform, other_transforms))
        packet = self.xmp and xmp.apply_transform(self.xmp, transform)
        x_factor, y_factor = transform.order_axes(transform.x.stretch, transform.y.stretch)

        def scale_density(density: Density | None) -> Density | None:
            if density is None or (density.unit == 1 and not self.calibrated):  # Only a pixel aspect ratio.
                return density
            return Density(density.x * x_factor, density.y * y_factor, density.unit)

        density = self.density and Density(*transform.order_axes(*self.density[:2]), self.density.unit)
        if dpi == "scale" or self.calibrated:
            density, exif = scale_density(density), exif.replace_density(scale_density(exif.density))
            packet = packet and xmp.scale_density(packet, y_factor, x_factor)
        elif dpi != "keep":
            density = Density(float(dpi), float(dpi))
            exif, packet = (
                exif.replace_density(exif.density and density),
                xmp.replace_density(packet, density),
            )
        sidecars = []
        for sidecar in self.sidecars:
            with contextlib.suppress(ValueError):
                sidecars.append(sidecar.apply_transform(transform))
        return replace(
            self,
            density=density,
            exif=exif,
            xmp=packet,
            gain_map=self.gain_map and GainMap(self.gain_map.jpeg, (*self.gain_map.transforms, transform)),
            geotiff_fields=self.geotiff_fields and geotiff.apply_transform(self.geotiff_fields, transform),
            sidecars=tuple(sidecars),
            dropped=self.dropped + ("sidecar file",) * (len(sidecars) < len(self.sidecars)),
        )


EMPTY_METADATA = Metadata()


def _transform_description(text: bytes, transform: Transform, other_transforms: Sequence[Transform]) -> bytes:
    """Correct an ImageDescription written by ImageJ, OME or tifffile. Return any other unchanged."""
    if imagej.is_imagej_description(text):
        return imagej.apply_transform(text, transform)
    if ome.is_ome_description(text):
        return ome.apply_transform(text, [transform, *other_transforms])
    if not text.startswith(b'{"shape":'):
        return text
    import json

    try:
        content = json.loads(text.rstrip(b"\0"))
        shape = content["shape"]
        index = max(
            index for index in range(len(shape)) if tuple(shape[index : index + 2]) == transform.old_size
        )
    except (ValueError, TypeError, RecursionError):
        return b"\0"
    shape[index : index + 2] = transform.new_size
    return json.dumps(content).encode() + b"\0"
