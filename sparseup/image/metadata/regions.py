"""Transforms of XMP face and image regions. Coordinates refer to the stored image, before EXIF orientation."""

from functools import partial

from sparseup.image.metadata import xml_editing
from sparseup.image.metadata.transform import Transform


def apply_transform(xmp: bytes, transform: Transform) -> bytes:
    if b"Region" not in xmp:
        return xmp
    for names, editor in (
        ("(?:mwg|acdsee)-rs:AppliedToDimensions", _transform_dimensions),
        ("mwg-rs:Area|acdsee-rs:(?:DLY|ALG)Area", _transform_mwg_area),
        ("Iptc4xmpExt:RegionBoundary", _transform_iptc_boundary),
    ):
        xmp = xml_editing.edit_elements(xmp, names, partial(editor, transform=transform))
    return xml_editing.edit(
        xmp, "MPReg:Rectangle", partial(_transform_microsoft_rectangle, transform=transform.to_relative())
    )


def _transform_dimensions(xml: bytes, transform: Transform) -> bytes:
    height, width = transform.new_size
    return xml_editing.assign(
        xml_editing.assign(xml, "(?:acdsee-)?stDim:w", width), "(?:acdsee-)?stDim:h", height
    )


def _transform_mwg_area(xml: bytes, transform: Transform) -> bytes:
    """Transform a Metadata Working Group area: a centre, and a size or a diameter."""
    prefix = "acdsee-stArea:" if b"acdsee-stArea:" in xml else "stArea:"
    if xml_editing.get_value(xml, prefix + "unit") != b"pixel":
        transform = transform.to_relative()
    for axis, centre, size in ((transform.x, "x", "[wd]"), (transform.y, "y", "h")):
        xml = xml_editing.multiply(
            xml_editing.calculate(xml, prefix + centre, axis.map_position), prefix + size, axis.stretch
        )
    swaps = (prefix + "x", prefix + "y"), (prefix + "w", prefix + "h")
    return xml_editing.swap(xml, *swaps) if transform.transposed else xml


def _transform_iptc_boundary(xml: bytes, transform: Transform) -> bytes:
    """Transform an IPTC boundary: a rectangle given by its corner, a circle given by its centre, or a polygon."""
    prefix, relative = "Iptc4xmpExt:rb", xml_editing.get_value(xml, "Iptc4xmpExt:rbUnit") != b"pixel"
    # A relative radius is a fraction of the width.
    radius = transform.x.stretch * (transform.old_size[1] / transform.new_size[1] if relative else 1)
    transform = transform.to_relative() if relative else transform
    for axis, corner, size in ((transform.x, "X", "W"), (transform.y, "Y", "H")):
        length = xml_editing.get_number(xml, prefix + size) or 0
        corner_axis = axis._replace(offset=axis.offset + min(0, length * axis.factor))
        xml = xml_editing.multiply(
            xml_editing.calculate(xml, prefix + corner, corner_axis.map_position), prefix + size, axis.stretch
        )
    xml = xml_editing.multiply(xml, prefix + "Rx", radius)
    swaps = (prefix + "X", prefix + "Y"), (prefix + "W", prefix + "H")
    return xml_editing.swap(xml, *swaps) if transform.transposed else xml


def _transform_microsoft_rectangle(text: bytes, transform: Transform) -> bytes:
    """Transform a Microsoft Photo rectangle: a corner and a size."""
    try:
        left, top, width, height = map(float, text.split(b","))
    except ValueError:
        return text
    x, y = transform.x, transform.y
    corner = (
        min(x.map_position(left), x.map_position(left + width)),
        min(y.map_position(top), y.map_position(top + height)),
    )
    values = *transform.order_axes(*corner), *transform.order_axes(width * x.stretch, height * y.stretch)
    return b", ".join(b"%.9g" % round(value, 9) for value in values)
