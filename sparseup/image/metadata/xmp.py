"""Correction of the size, density, orientation and coordinates in an XMP packet."""

from sparseup.image.metadata import regions, xml_editing
from sparseup.image.metadata.exif import Density
from sparseup.image.metadata.transform import Transform

_STALE_PROPERTIES = r"(?:xmp|xap):Thumbnails|(?:tiff|exif):NativeDigest|xmpNote:HasExtendedXMP"
_REFERENCE_PROPERTIES = (
    r"G?Container:Directory|hdrgm:\w+|G?Camera:(?:MotionPhoto|MicroVideo)\w*|dcterms:provenance"
)
"""References to parts of the file that are dropped, which the readers report."""
_DROPPED_PROPERTIES = {
    r"GDepth:\w+": "depth map",
    r"GImage:\w+": "secondary image",
    r"Camera:Vignetting\w+": "vignetting calibration",
    r"exif:Subject(?:Area|Location)": "subject area",
}
_TRANSPOSED_PROPERTIES = (
    ("tiff:XResolution", "tiff:YResolution"),
    ("exif:FocalPlaneXResolution", "exif:FocalPlaneYResolution"),
    ("drone-dji:CalibratedOpticalCenterX", "drone-dji:CalibratedOpticalCenterY"),
)


def list_dropped_items(xmp: bytes) -> list[str]:
    """List the items that `apply_transform` drops."""
    return [label for names, label in _DROPPED_PROPERTIES.items() if xml_editing.has_name(xmp, names)]


def apply_transform(xmp: bytes, transform: Transform) -> bytes:
    """Correct all properties for `transform`, except the density, which `dpi` controls."""
    xmp = xml_editing.remove(xmp, "|".join([_STALE_PROPERTIES, _REFERENCE_PROPERTIES, *_DROPPED_PROPERTIES]))
    xmp = xml_editing.assign(xmp, "tiff:ImageWidth|exif:PixelXDimension", transform.new_size[1])
    xmp = xml_editing.assign(xmp, "tiff:Image(?:Length|Height)|exif:PixelYDimension", transform.new_size[0])
    xmp = xml_editing.multiply(xmp, "exif:FocalPlaneXResolution", transform.x.stretch)
    xmp = xml_editing.multiply(xmp, "exif:FocalPlaneYResolution", transform.y.stretch)
    if b"GPano:" in xmp:
        xmp = _transform_panorama(xmp, transform)
    if b"drone-dji:" in xmp:
        xmp = _transform_dji_calibration(xmp, transform)
    xmp = regions.apply_transform(xmp, transform)
    return xml_editing.swap(xmp, *_TRANSPOSED_PROPERTIES) if transform.transposed else xmp


def _transform_panorama(xmp: bytes, transform: Transform) -> bytes:
    """Correct the GPano properties. They refer to the displayed image, so a rotation does not change them."""
    if transform.transposed or min(transform.x.factor, transform.y.factor) < 0:
        return xmp
    for axis, side, edge in ((transform.x, "Width", "Left"), (transform.y, "Height", "Top")):
        xmp = xml_editing.multiply(xmp, f"GPano:FullPano{side}Pixels", axis.factor, as_integer=True)
        xmp = xml_editing.multiply(
            xmp, f"GPano:CroppedAreaImage{side}Pixels", axis.new_length / axis.old_length, as_integer=True
        )
        corner = axis._replace(offset=-axis.offset)
        xmp = xml_editing.calculate(
            xmp, f"GPano:CroppedArea{edge}Pixels", corner.map_position, as_integer=True
        )
    return xmp


def _transform_dji_calibration(xmp: bytes, transform: Transform) -> bytes:
    """Correct the lens calibration of a DJI drone, which is in pixels."""
    x, y = transform.x, transform.y

    def transform_dewarp_data(text: bytes) -> bytes:
        """The format is a date, ";", two focal lengths, the optical centre's offset, and dimensionless terms."""
        date, semicolon, numbers = text.rpartition(b";")
        terms = numbers.split(b",")
        try:
            fx, fy, cx, cy = map(float, terms[:4])
        except ValueError:
            return text
        centre = (
            x.map_position(cx + x.old_length / 2) - x.new_length / 2,
            y.map_position(cy + y.old_length / 2) - y.new_length / 2,
        )
        values = (*transform.order_axes(fx * x.stretch, fy * y.stretch), *transform.order_axes(*centre))
        return date + semicolon + b",".join([*(b"%.12g" % value for value in values), *terms[4:]])

    xmp = xml_editing.multiply(xmp, "drone-dji:CalibratedFocalLength", (x.stretch * y.stretch) ** 0.5)
    xmp = xml_editing.calculate(xmp, "drone-dji:CalibratedOpticalCenterX", x.map_position)
    xmp = xml_editing.calculate(xmp, "drone-dji:CalibratedOpticalCenterY", y.map_position)
    return xml_editing.edit(xmp, "drone-dji:DewarpData", transform_dewarp_data)


def scale_density(xmp: bytes, y_factor: float, x_factor: float) -> bytes:
    return xml_editing.multiply(
        xml_editing.multiply(xmp, "tiff:XResolution", x_factor), "tiff:YResolution", y_factor
    )


def replace_density(xmp: bytes, density: Density) -> bytes:
    names = ("XResolution", "YResolution", "ResolutionUnit")
    for name, field in zip(names, density.to_fields().values(), strict=True):
        xmp = xml_editing.assign(xmp, f"tiff:{name}", "/".join(map(str, field.values)))
    return xmp


def reset_orientation(xmp: bytes) -> bytes:
    return xml_editing.assign(xmp, "tiff:Orientation", 1)


def merge_extended_packet(main: bytes, extension: bytes) -> bytes:
    """Merge a JPEG's standard and extended XMP into one packet."""
    start, end = extension.find(b"<rdf:RDF"), extension.rfind(b"</rdf:RDF>")
    head, closing, tail = main.rpartition(b"</rdf:RDF>")
    if not (closing and 0 <= start < end):
        raise ValueError("not XMP")
    opening, _, descriptions = extension[start:end].partition(b">")
    # Move the namespace declarations of rdf:RDF to each rdf:Description.
    declared = [part for part in opening.split()[1:] if part.startswith(b"xmlns:") and b":rdf=" not in part]

    def declare_namespaces(element: bytes) -> bytes:
        start_tag = element.partition(b">")[0]
        missing = [part for part in declared[:100] if part.partition(b"=")[0] + b"=" not in start_tag]
        return element.replace(b"<rdf:Description", b" ".join([b"<rdf:Description", *missing]), 1)

    return (
        head + xml_editing.edit_elements(descriptions, "rdf:Description", declare_namespaces) + closing + tail
    )
