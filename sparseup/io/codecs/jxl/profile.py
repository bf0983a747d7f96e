"""The compressed ICC profile of a JPEG XL codestream, which imagecodecs does not expose. ISO/IEC 18181-1, E.4."""

import io
import struct

from sparseup.io.codec import CorruptFileError, UnsupportedVariantError
from sparseup.io.codecs.jxl import entropy
from sparseup.io.codecs.jxl.bits import Reader, Writer

_MAX_PROFILE_SIZE = 4 << 20
_FREE_SYMBOLS, _MAX_SYMBOLS_PER_BIT = 1 << 16, 8
"""Bound the decoding time by the input's size. A symbol can cost zero bits."""
_HEADER_SIZE = 128
_TAGS = (
    b"rTRC rXYZ cprt wtpt bkpt rXYZ gXYZ bXYZ kXYZ rTRC gTRC bTRC kTRC chad desc chrm dmnd dmdd lumi".split()
)
_TYPES = (b"XYZ ", b"desc", b"text", b"mluc", b"para", b"curv", b"sf32", b"gbd ")
_PLATFORMS = (b"APPL", b"MSFT", b"SGI ", b"SUNW")
_INSERT, _SHUFFLE_2, _SHUFFLE_4, _PREDICT, _XYZ, _FIRST_TYPE = 1, 2, 3, 4, 10, 16
_PREDICTORS = ((1,), (2, -1), (3, -3, 1))


def _classify_byte(byte: int) -> tuple[int, int]:
    """Return the context classes of `byte` as the previous byte, and as the one before that."""
    if bytes([byte]).isalpha() or byte in b"0123456789.,":
        return (0, 0) if bytes([byte]).isalpha() else (1, 1)
    if byte < 16:
        return 2 + min(byte, 2), 2
    return (5 + (byte == 255), 3) if byte > 240 else (7, 4)


def _predict_header_byte(known: bytes | bytearray, size: int) -> int:
    """Predict the next byte of the ICC header after the `known` bytes, for a profile of `size` bytes."""
    prediction = bytearray(
        struct.pack(">I4xB3x12s12x4s28x3I48x", size, 4, b"mntrRGB XYZ ", b"acsp", 0xF6D6, 0x10000, 0xD32D)
    )
    prediction[80:84] = known[4:8].ljust(4)
    for platform in _PLATFORMS:
        if (start := 42 if platform.startswith(b"S") else 41) <= len(known) and platform.startswith(
            known[40:start]
        ):
            prediction[40:44] = platform
    return prediction[len(known)]


def _read_varint(stream: io.BytesIO) -> int:
    value = 0
    for shift in range(0, 35, 7):
        value |= ((byte := stream.read(1)[0]) & 127) << shift
        if byte < 128 and value <= _MAX_PROFILE_SIZE:
            return value
    raise CorruptFileError("its colour profile is too long")


def read(bits: Reader) -> bytes:
    if (length := bits.read_u64()) > _MAX_PROFILE_SIZE:
        raise UnsupportedVariantError(f"a colour profile of more than {_MAX_PROFILE_SIZE:,} bytes")
    start = bits.position
    decoder, coded, classes = (
        entropy.Decoder(bits, 41),
        bytearray(),
        [_classify_byte(byte) for byte in range(256)],
    )
    for index in range(length):
        if index > _FREE_SYMBOLS + _MAX_SYMBOLS_PER_BIT * (bits.position - start):
            raise UnsupportedVariantError(f"a colour profile that expands from a few bytes to {length:,}")
        coded.append(
            decoder.read_integer(
                1 + classes[coded[-1]][0] + 8 * classes[coded[-2]][1] if index > _HEADER_SIZE else 0
            )
        )
    data, icc = io.BytesIO(coded), bytearray()
    size, commands = _read_varint(data), io.BytesIO(data.read(_read_varint(data)))
    for residual in data.read(min(size, _HEADER_SIZE)):
        icc.append((_predict_header_byte(icc, size) + residual) % 256)
    if size > _HEADER_SIZE and (count := _read_varint(commands)):
        icc += _read_tag_table(commands, data, count - 1)
    while command := commands.read(1):
        _run_command(command[0], commands, data, icc)
    if len(icc) != size:
        raise CorruptFileError("its colour profile is incomplete")
    return bytes(icc)


def _read_tag_table(commands: io.BytesIO, data: io.BytesIO, count: int) -> bytes:
    entries, start, size = [count.to_bytes(4)], _HEADER_SIZE + 12 * count, 0
    while (command := int.from_bytes(commands.read(1))) % 64:
        code = command % 64
        tag = data.read(4) if code == 1 else _TAGS[code - 2]
        start = _read_varint(commands) if command & 64 else start + size
        size = (
            _read_varint(commands)
            if command & 128
            else 20
            if tag in b"rXYZ gXYZ bXYZ kXYZ wtpt bkpt lumi".split()
            else size
        )
        for index, name in enumerate([tag, b"g" + tag[1:], b"b" + tag[1:]] if code in (2, 3) else [tag]):
            entries.append(struct.pack(">4sII", name, start + index * size * (code == 3), size))
    return b"".join(entries)


def _unshuffle(data: bytes, width: int) -> bytes:
    height = -(-len(data) // width)
    return b"".join(data[row::height] for row in range(height))


def _run_command(command: int, commands: io.BytesIO, data: io.BytesIO, icc: bytearray) -> None:
    if command in (_INSERT, _SHUFFLE_2, _SHUFFLE_4):
        icc += _unshuffle(data.read(_read_varint(commands)), 1 << command - 1)
    elif command == _PREDICT:
        flags = commands.read(1)[0]
        width, weights = flags % 4 + 1, _PREDICTORS[flags >> 2 & 3]
        stride = _read_varint(commands) if flags & 16 else width
        residuals = _unshuffle(data.read(_read_varint(commands)), width)
        for start in range(0, len(residuals), width):
            earlier = (
                int.from_bytes(icc[(offset := len(icc) - lag * stride) : offset + width]) for lag in (1, 2, 3)
            )
            prediction = (
                sum(weight * value for weight, value in zip(weights, earlier, strict=False)) % 256**width
            )
            icc += bytes(
                (a + b) % 256
                for a, b in zip(prediction.to_bytes(width), residuals[start : start + width], strict=False)
            )
    elif command == _XYZ:
        icc += _TYPES[0] + bytes(4) + data.read(12)
    else:
        icc += _TYPES[command - _FIRST_TYPE] + bytes(4)


def write(bits: Writer, icc: bytes) -> None:
    """Write `icc` uncompressed: one insert command, and an 8-bit prefix code for every byte."""

    def pack_varint(value: int) -> bytes:
        return bytes([value]) if value < 128 else bytes([value % 128 + 128]) + pack_varint(value >> 7)

    commands = (
        b"\0" + bytes([_INSERT]) + pack_varint(len(icc) - _HEADER_SIZE) if len(icc) > _HEADER_SIZE else b""
    )
    header = bytes(
        (byte - _predict_header_byte(icc[:index], len(icc))) % 256
        for index, byte in enumerate(icc[:_HEADER_SIZE])
    )
    coded = pack_varint(len(icc)) + pack_varint(len(commands)) + commands + header + icc[_HEADER_SIZE:]
    bits.write_u64(len(coded))
    # No LZ77; one cluster; a prefix code, whose tokens are the values; 256 of them; no lengths skipped.
    for value, count in ((0, 1), (1, 3), (1, 1), (15, 4), (1, 1), (7, 4), (127, 7), (0, 2)):
        bits.write(value, count)
    for length in entropy.LENGTH_ORDER:
        bits.write(int(length == 8), 2)
    mirrored = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
    bits.write(int.from_bytes(coded.translate(mirrored), "little"), 8 * len(coded))
