"""PNG and APNG."""

from sparseup.io.codec import BASIC_CHANNELS, PHOTO_METADATA, Capability, Codec
from sparseup.io.codecs.png.reading import find_end, read
from sparseup.io.codecs.png.writing import write

_PIXEL_CAPABILITIES = (
    BASIC_CHANNELS
    | Capability.PALETTE
    | Capability.PALETTE_ALPHA
    | Capability.NODATA
    | Capability.ANIMATION
    | Capability.POSTER
)
_METADATA_CAPABILITIES = (
    PHOTO_METADATA
    | Capability.CICP
    | Capability.GAMMA
    | Capability.HDR_LUMINANCE
    | Capability.COMMENT
    | Capability.TEXT
)

# The format allows longer sides, but libpng's default limit does not.
CODEC = Codec(
    read,
    write,
    find_end,
    _PIXEL_CAPABILITIES | _METADATA_CAPABILITIES,
    max_side=1_000_000,
    depths=(8, 16),
    is_streaming=True,
    bilevel_depth=2,
)
