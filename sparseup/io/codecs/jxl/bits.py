"""Bit fields of a JPEG XL codestream, least significant bit first. Names follow ISO/IEC 18181-1."""

from sparseup.io.codec import CorruptFileError
from sparseup.io.stream_reader import StreamReader

Choices = tuple[tuple[int, int], ...]
"""For each U32 selector value, the offset and the number of extra bits."""
ENUM: Choices = ((0, 0), (1, 0), (2, 4), (18, 6))


class Reader:
    def __init__(self, source: bytes | StreamReader, position: int = 0) -> None:
        """`position` counts bits. A StreamReader is read only as far as needed."""
        self._reader = source if isinstance(source, StreamReader) else StreamReader.from_bytes(source)
        self.position = position

    def read(self, count: int = 1) -> int:
        start, self.position = self.position, self.position + count
        data, end = self._reader.buffer, self.position + 7 >> 3
        if end > len(data) and not self._reader.wait_for_bytes(end):
            raise CorruptFileError("unexpected end of file")
        return int.from_bytes(data[start >> 3 : end], "little") >> (start & 7) & (1 << count) - 1

    def skip_to_byte(self) -> None:
        self.position += -self.position % 8

    def skip_extensions(self) -> None:
        bit_count = sum([self.read_u64() for _ in range(self.read_u64().bit_count())])
        self.position += bit_count

    def read_u32(self, choices: Choices) -> int:
        offset, count = choices[self.read(2)]
        return offset + self.read(count)

    def read_u64(self) -> int:
        value = self.read_u32(((0, 0), (1, 4), (17, 8), (-1, 0)))
        if value < 0:
            value, shift = self.read(12), 12
            while shift < 64 and self.read():
                value, shift = value | self.read(min(8, 64 - shift)) << shift, shift + 8
        return value


class Writer:
    def __init__(self) -> None:
        self._value = self._count = 0

    def write(self, value: int, count: int = 1) -> None:
        self._value |= value << self._count
        self._count += count

    def copy(self, data: bytes, start: int, stop: int) -> None:
        self.write(Reader(data, start).read(stop - start), stop - start)

    def write_u32(self, value: int, choices: Choices) -> None:
        selector = next(
            index for index, (offset, count) in enumerate(choices) if 0 <= value - offset < 1 << count
        )
        self.write(selector, 2)
        self.write(value - choices[selector][0], choices[selector][1])

    def write_u64(self, value: int) -> None:
        self.write(3 | (value & 0xFFF) << 2, 14)
        for shift in range(12, value.bit_length(), 8):
            self.write(1 | (value >> shift & 0xFF) << 1, 9)
        self.write(0)

    def to_bytes(self) -> bytes:
        return self._value.to_bytes(-(-self._count // 8), "little")
