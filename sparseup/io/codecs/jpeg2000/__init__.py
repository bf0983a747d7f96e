"""JPEG 2000, as a JP2 file or a bare codestream. OpenJPEG codes the pixels, and the boxes are handled here."""

from dataclasses import replace

from sparseup.io.codec import BASIC_CHANNELS, PHOTO_METADATA, Capability, Codec
from sparseup.io.codecs.jpeg2000.reading import find_end, probe, read
from sparseup.io.codecs.jpeg2000.writing import write, write_codestream

_CAPABILITIES = BASIC_CHANNELS | PHOTO_METADATA | Capability.IPTC | Capability.GEOREFERENCE

CODEC = Codec(
    read,
    write,
    find_end,
    _CAPABILITIES,
    max_side=2**31 - 1,
    depths=(8, 16),
    compression="either",
    probe=probe,
)
BARE = replace(CODEC, write=write_codestream, capabilities=BASIC_CHANNELS)
