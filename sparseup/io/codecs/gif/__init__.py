"""GIF."""

from sparseup.io.codec import BASIC_CHANNELS, Capability, Codec
from sparseup.io.codecs.gif.reading import find_end, read
from sparseup.io.codecs.gif.writing import write

_PIXEL_CAPABILITIES = BASIC_CHANNELS | Capability.PALETTE | Capability.PALETTE_ALPHA | Capability.ANIMATION

CODEC = Codec(
    read,
    write,
    find_end,
    _PIXEL_CAPABILITIES | Capability.ICC | Capability.XMP | Capability.COMMENT,
    max_side=65_535,
    max_loop_count=65_536,  # The file stores the repeats after the first play.
)
