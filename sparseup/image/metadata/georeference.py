"""Georeferencing sidecar files, and their correction after geometric transforms."""

import re
from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

from sparseup.image.metadata import xml_editing
from sparseup.image.metadata.transform import Transform

SidecarType = Literal["world", "auxiliary", "rpc", "projection"]
"""A world file, GDAL's .aux.xml, a satellite's rational polynomial coefficients, or a .prj."""


class Sidecar(NamedTuple):
    sidecar_type: SidecarType
    suffix: str
    """The part of the file name after the image's stem. For a world file, "" means the format's default."""
    content: bytes

    def apply_transform(self, transform: Transform) -> "Sidecar":
        """Correct the content for `transform`. Raise ValueError if it is malformed or unsupported."""
        return self._replace(content=_CORRECTIONS[self.sidecar_type](self.content, transform))

    def remove_nodata(self) -> "Sidecar":
        content = re.sub(
            rb'<MDI key="NODATA_VALUES"[^<]*</MDI>', b"", xml_editing.remove(self.content, "NoDataValue")
        )
        return self._replace(content=content)


def _transform_affine_row(
    terms: list[float], transform: Transform, from_centre: bool
) -> tuple[float, float, float]:
    """Transform one row of an affine geotransform: a world coordinate's origin, x step and y step."""
    origin, x_step, y_step = terms
    x_step, y_step = x_step / transform.x.factor, y_step / transform.y.factor
    x, y = (
        axis.map_pixel_centre(0) if from_centre else axis.map_position(0)
        for axis in (transform.x, transform.y)
    )
    return origin - x_step * x - y_step * y, *transform.order_axes(x_step, y_step)


def _transform_world_file(text: bytes, transform: Transform) -> bytes:
    # Some programs write it with a byte order mark, or with the decimal comma of their locale.
    a, d, b, e, c, f = map(float, text.removeprefix(b"\xef\xbb\xbf").replace(b",", b".").split()[:6])
    (c, a, b), (f, d, e) = (_transform_affine_row(terms, transform, True) for terms in ([c, a, b], [f, d, e]))
    return b"".join(b"%.15f\n" % (value + 0.0) for value in (a, d, b, e, c, f))


def _transform_aux_xml(xml: bytes, transform: Transform) -> bytes:
    if b"<PAMDataset" not in xml or b"<SourceGCPs" in xml or b'domain="GEOLOCATION"' in xml:
        raise ValueError("unsupported georeferencing in the .aux.xml sidecar")

    def transform_geotransform(text: bytes) -> bytes:
        terms = [float(term) for term in text.split(b",")]
        mapped = (
            *_transform_affine_row(terms[:3], transform, False),
            *_transform_affine_row(terms[3:], transform, False),
        )
        return b", ".join(b"%.16e" % term for term in mapped)

    def transform_control_point(element: bytes) -> bytes:
        element = xml_editing.calculate(element, "Pixel", transform.x.map_position)
        element = xml_editing.calculate(element, "Line", transform.y.map_position)
        return xml_editing.swap(element, ("Pixel", "Line")) if transform.transposed else element

    xml = re.sub(rb'<MDI key="STATISTICS_[^<]*</MDI>\s*', b"", xml_editing.remove(xml, "Histograms"))
    xml = xml_editing.edit_elements(
        xml_editing.edit(xml, "GeoTransform", transform_geotransform), "GCP", transform_control_point
    )
    return _transform_rpc(xml, transform)


def _transform_rpc(text: bytes, transform: Transform) -> bytes:
    """Correct the RPC line and sample offsets and scales in an .RPB, _RPC.TXT or .aux.xml file."""

    def correct_coefficient(match: re.Match[bytes]) -> bytes:
        if transform.transposed:
            raise ValueError("RPC polynomials cannot be transposed")
        axis = transform.y if match[2].lower() == b"line" else transform.x
        function = (
            partial(float.__mul__, float(axis.factor))
            if match[3].lower() == b"scale"
            else axis.map_pixel_centre
        )
        return match[1] + xml_editing.apply_to_number(match[4], function)

    return re.sub(
        rb'(?i)(\b(line|samp)_?(scale|off(?:set)?)(?:">|\s*[=:])\s*)([-+\d.e]+)', correct_coefficient, text
    )


_CORRECTIONS: dict[SidecarType, Callable[[bytes, Transform], bytes]] = {
    "world": _transform_world_file,
    "auxiliary": _transform_aux_xml,
    "rpc": _transform_rpc,
    "projection": lambda text, _: text,
}
