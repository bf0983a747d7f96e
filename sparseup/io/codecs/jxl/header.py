"""The image header of a JPEG XL codestream. Frames start at a byte boundary, so it can be replaced."""

import struct
from dataclasses import dataclass, field

from sparseup.image import colour
from sparseup.image.metadata.container import Cicp
from sparseup.io.codec import UnsupportedVariantError
from sparseup.io.codecs.jxl import profile
from sparseup.io.codecs.jxl.bits import ENUM, Choices, Reader, Writer
from sparseup.io.stream_reader import StreamReader

ALPHA, _SPOT, _CFA = 0, 2, 5
"""Extra channel types."""

_SIDE: Choices = ((1, 9), (1, 13), (1, 18), (1, 30))
_RATIOS = ((1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1))
_DEPTH: Choices = ((8, 0), (10, 0), (12, 0), (1, 6))
_CUSTOM, _D65, _DCI, _RELATIVE = 2, 1, 11, 1
_WHITE_POINTS = {_D65: colour.D65, 10: (1 / 3, 1 / 3), _DCI: (0.314, 0.351)}
PRIMARIES = {1: (_D65, 1), 9: (_D65, 9), 12: (_D65, 11), 11: (_DCI, 11)}
"""JPEG XL's white point and primaries codes for each ITU-T H.273 primaries code."""
TRANSFERS = (1, 8, 13, 16, 17, 18)


@dataclass
class Header:
    height: int = 0
    width: int = 0
    preview_size: tuple[int, int] | None = None
    orientation: int = 1
    depth: int = 8
    floats: bool = False
    grey: bool = False
    extras: list[int] = field(default_factory=list)
    premultiplied: bool = False
    xyb: bool = True
    """Whether the frames are coded in XYB, which the decoder converts to the declared colour space."""
    icc: bytes = b""
    embedded: bool = False
    """Whether `icc` is embedded in the file. Otherwise it is built from the enumerated colour encoding."""
    cicp: Cicp | None = None
    peak: float | None = None
    """The luminance of white, in cd/m²."""
    offsets: dict[str, int] = field(default_factory=dict)
    """The bit offsets of selected fields."""

    @property
    def length(self) -> int:
        return -(-self.offsets["end"] // 8)


def parse(source: bytes | StreamReader, start: int = 0) -> Header:
    """Parse the codestream at byte `start`. Offsets in the result count from the start of `source`."""
    bits, header = Reader(source, 8 * start + 16), Header()
    header.height, header.width = _read_size(bits)
    header.offsets["metadata"] = bits.position
    if not bits.read():
        _read_metadata(bits, header)
    if not bits.read():  # Custom matrices and upsampling weights.
        bits.read(16 * 16 * (header.xyb and not bits.read()))
        mask = bits.read(3)
        bits.read(16 * sum(count for index, count in enumerate((15, 55, 210)) if mask >> index & 1))
    if header.extras not in ([], [ALPHA]):
        raise UnsupportedVariantError("extra channels other than alpha, such as CMYK or depth")
    header.offsets["profile"] = bits.position
    header.icc = profile.read(bits) if header.embedded else header.icc
    header.offsets["end"] = bits.position
    return header


def _read_size(bits: Reader, div8_choices: Choices = (), size_choices: Choices = _SIDE) -> tuple[int, int]:
    is_div8 = bits.read()

    def read_side() -> int:
        return (
            8 * (bits.read_u32(div8_choices) if div8_choices else bits.read(5) + 1)
            if is_div8
            else bits.read_u32(size_choices)
        )

    height, ratio = read_side(), bits.read(3)
    return height, height * _RATIOS[ratio - 1][0] // _RATIOS[ratio - 1][1] if ratio else read_side()


def _read_bit_depth(bits: Reader) -> tuple[int, bool]:
    if not bits.read():
        return bits.read_u32(_DEPTH), False
    depth, _ = bits.read_u32(((32, 0), (16, 0), (24, 0), (1, 6))), bits.read(4)
    return depth, True


def _read_metadata(bits: Reader, header: Header) -> None:
    if extra_fields := bits.read():
        header.orientation = bits.read(3) + 1
        if bits.read():
            _read_size(bits)
        if bits.read():  # A preview.
            header.preview_size = _read_size(
                bits, ((16, 0), (32, 0), (1, 5), (33, 9)), ((1, 6), (65, 8), (321, 10), (1345, 12))
            )
        if bits.read():
            raise UnsupportedVariantError("animated; convert it to APNG first, with djxl")
    header.offsets["depth"] = bits.position
    header.depth, header.floats = _read_bit_depth(bits)
    header.offsets["channels"] = bits.position
    bits.read()
    header.extras = [
        _read_extra_channel(bits, header) for _ in range(bits.read_u32(((0, 0), (1, 0), (2, 4), (1, 12))))
    ]
    header.xyb = bool(bits.read())
    header.offsets["colour"] = bits.position
    if not bits.read():
        _read_colour_encoding(bits, header)
    header.offsets["tone"] = bits.position
    if extra_fields and not bits.read():
        (header.peak,) = struct.unpack("<e", bits.read(16).to_bytes(2, "little"))
        bits.read(33)
    header.offsets["extensions"] = bits.position
    bits.skip_extensions()


def _read_extra_channel(bits: Reader, header: Header) -> int:
    if bits.read():
        return ALPHA
    channel_type = bits.read_u32(ENUM)
    _read_bit_depth(bits), bits.read_u32(((0, 0), (3, 0), (4, 0), (1, 3)))
    bits.read(8 * bits.read_u32(((0, 0), (0, 4), (16, 5), (48, 10))))  # Its name.
    if channel_type == ALPHA:
        header.premultiplied |= bool(bits.read())
    elif channel_type == _CFA:
        bits.read_u32(((1, 0), (0, 2), (3, 4), (19, 8)))
    bits.read(64 * (channel_type == _SPOT))
    return channel_type


def _read_colour_encoding(bits: Reader, header: Header) -> None:
    def read_chromaticities(count: int) -> tuple[float, ...]:
        values = [
            bits.read_u32(((0, 19), (1 << 19, 19), (1 << 20, 20), (1 << 21, 21))) for _ in range(2 * count)
        ]
        return tuple((value >> 1 ^ -(value & 1)) / 1e6 for value in values)

    header.embedded, space = bool(bits.read()), bits.read_u32(ENUM)
    header.grey = space == 1
    if header.embedded:
        return
    if space > 1:
        raise UnsupportedVariantError("a colour space that is neither RGB nor grey")
    white = (
        read_chromaticities(1)
        if (white_code := bits.read_u32(ENUM)) == _CUSTOM
        else _WHITE_POINTS[white_code]
    )
    code = 1 if header.grey else bits.read_u32(ENUM)
    h273_codes = {jxl_codes: h273_code for h273_code, jxl_codes in PRIMARIES.items()}
    primaries = read_chromaticities(3) if code == _CUSTOM else colour.PRIMARIES[h273_codes[_D65, code]]
    gamma, transfer = (1e7 / bits.read(24), 0) if bits.read() else (None, bits.read_u32(ENUM))
    bits.read_u32(ENUM)  # The rendering intent.
    h273_primaries, is_hdr = h273_codes.get((white_code, code)), Cicp(1, transfer).is_hdr
    if h273_primaries and transfer in TRANSFERS and (white_code == _D65 or is_hdr):
        header.cicp = None if (h273_primaries, transfer) == (1, 13) else Cicp(h273_primaries, transfer)
    elif not gamma and transfer not in colour.GAMMAS:
        raise UnsupportedVariantError(
            "PQ or HLG with a custom white point or primaries" if is_hdr else "an unknown transfer function"
        )
    else:
        header.icc = colour.build_icc_profile(white, primaries, gamma or colour.GAMMAS[transfer], header.grey)


def _write_colour_encoding(bits: Writer, grey: bool, cicp: Cicp | None, icc: bytes) -> None:
    bits.write(bool(icc) << 1, 2)
    bits.write_u32(grey, ENUM)
    if not icc:
        primaries, transfer = cicp or (1, 13)
        for value in PRIMARIES[primaries][: 1 if grey else 2]:
            bits.write_u32(value, ENUM)
        bits.write(0)
        bits.write_u32(transfer, ENUM)
        bits.write_u32(_RELATIVE, ENUM)


def set_colour_encoding(data: bytes, cicp: Cicp | None, icc: bytes, peak: float | None) -> bytes:
    """Return the non-XYB codestream `data` with this colour space declared. Sample values are unchanged."""
    header, bits = parse(data), Writer()
    bits.copy(data, 0, header.offsets["metadata"])
    bits.write(0b10, 8)  # With the extra fields, of which only the tone mapping is used.
    bits.copy(data, header.offsets["depth"], header.offsets["colour"])
    _write_colour_encoding(bits, header.grey, cicp, icc)
    bits.write(peak is None)
    if peak is not None:
        bits.write(int.from_bytes(struct.pack("<e", peak), "little"), 49)
    bits.copy(data, header.offsets["extensions"], header.offsets["profile"])
    if icc:
        profile.write(bits, icc)
    return bits.to_bytes() + data[header.length :]


def set_xyb_output(data: bytes, header: Header, cicp: Cicp | None) -> bytes:
    """Return the XYB codestream `data`, changed to decode to 16 bits in the colour space `cicp`."""
    bits = Writer()
    bits.copy(data, 0, header.offsets["depth"])
    bits.write(0)
    bits.write_u32(16, _DEPTH)
    bits.copy(data, header.offsets["channels"], header.offsets["colour"])
    _write_colour_encoding(bits, header.grey, cicp, b"")
    bits.copy(data, header.offsets["tone"], header.offsets["profile"])
    return bits.to_bytes() + data[header.length :]
