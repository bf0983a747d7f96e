"""TIFF. tifffile decodes it. The writer is ours, because no library both streams strips and keeps EXIF."""

from sparseup.io.codec import BASIC_CHANNELS, PHOTO_METADATA, Capability, Codec
from sparseup.io.codecs.tiff.extent import find_end
from sparseup.io.codecs.tiff.reading import read
from sparseup.io.codecs.tiff.writing import write

_COLOUR_CAPABILITIES = (
    BASIC_CHANNELS | Capability.NEGATIVE | Capability.CMYK | Capability.LAB | Capability.PALETTE
)
_SCIENTIFIC_CAPABILITIES = (
    Capability.BANDS
    | Capability.NUMERIC_DTYPES
    | Capability.NODATA
    | Capability.PAGES
    | Capability.GEOREFERENCE
    | Capability.MICROSCOPY
)

CODEC = Codec(
    read,
    write,
    find_end,
    _COLOUR_CAPABILITIES | _SCIENTIFIC_CAPABILITIES | PHOTO_METADATA | Capability.IPTC,
    2**32 - 1,
    depths=(8, 16),
    is_streaming=True,
    bilevel_depth=4,
)
