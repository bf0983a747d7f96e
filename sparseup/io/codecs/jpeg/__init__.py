"""JPEG. In a Multi-Picture Format (MPO) file, only the first image is upscaled."""

from sparseup.io.codec import PHOTO_METADATA, Capability, Codec
from sparseup.io.codecs.jpeg.metadata import restrict_metadata
from sparseup.io.codecs.jpeg.reading import find_end, read
from sparseup.io.codecs.jpeg.writing import write

_CAPABILITIES = (
    Capability.RGB
    | Capability.GREY
    | Capability.CMYK
    | PHOTO_METADATA
    | Capability.IPTC
    | Capability.COMMENT
    | Capability.GAIN_MAP
)

CODEC = Codec(
    read,
    write,
    find_end,
    _CAPABILITIES,
    max_side=65_500,
    is_streaming=True,
    compression="lossy",
    restrict_metadata=restrict_metadata,
)
