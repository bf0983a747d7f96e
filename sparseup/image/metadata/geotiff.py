"""Correction of GeoTIFF and GDAL fields after geometric transforms."""

import re

from sparseup.image.metadata import ifd, tags
from sparseup.image.metadata.ifd import Directory, Field
from sparseup.image.metadata.tags import Tag
from sparseup.image.metadata.transform import Transform

GEOREFERENCING_TAGS = tags.parse_tag_names(
    "MODEL_PIXEL_SCALE MODEL_TIE_POINTS MODEL_TRANSFORMATION RPC_COEFFICIENTS"
)
TAGS = GEOREFERENCING_TAGS | tags.parse_tag_names("GEO_KEYS GEO_DOUBLES GEO_TEXT GDAL_METADATA GDAL_NO_DATA")

_PIXEL_IS_POINT = (1025, 0, 1, 2)
"""The GeoKey that puts the raster origin at the centre of the first pixel instead of its corner."""
_LINE_OFFSET, _SAMPLE_OFFSET, _LINE_SCALE, _SAMPLE_SCALE = 2, 3, 7, 8


def apply_transform(fields: Directory, transform: Transform) -> Directory:
    """Correct `fields` for a crop or a resize. They are dropped before any rotation, so none is supported."""
    result = dict(fields)
    keys = fields[Tag.GEO_KEYS].values if Tag.GEO_KEYS in fields else ()
    from_centre = any(keys[start : start + 4] == _PIXEL_IS_POINT for start in range(4, len(keys), 4))
    for tag in GEOREFERENCING_TAGS & set(fields):
        values = list(fields[tag].values)
        for index, axis in enumerate((transform.x, transform.y)):
            map_position = axis.map_pixel_centre if from_centre else axis.map_position
            if tag == Tag.MODEL_TIE_POINTS:
                values[index::6] = map(map_position, values[index::6])
            elif tag == Tag.MODEL_PIXEL_SCALE and len(values) > 1:
                values[index] /= axis.factor
            elif tag == Tag.MODEL_TRANSFORMATION and len(values) == 16:
                for row in range(0, 12, 4):
                    values[row + index] /= axis.factor
                    values[row + 3] -= values[row + index] * map_position(0)
            elif tag == Tag.RPC_COEFFICIENTS and len(values) > _SAMPLE_SCALE:
                offset, scale = (_LINE_OFFSET, _LINE_SCALE) if index else (_SAMPLE_OFFSET, _SAMPLE_SCALE)
                values[offset], values[scale] = (
                    axis.map_pixel_centre(values[offset]),
                    values[scale] * axis.factor,
                )
        result[tag] = Field(ifd.DOUBLE, tuple(values))
    if text := ifd.get_bytes(fields, Tag.GDAL_METADATA):
        result[Tag.GDAL_METADATA] = Field(
            ifd.ASCII, re.sub(rb'<Item name="STATISTICS_[^<]*</Item>\s*', b"", text)
        )
    return result
