"""The subset of JPEG XL entropy decoding that an ICC profile needs. Names follow ISO/IEC 18181-1, annex C."""

from collections.abc import Callable
from typing import NamedTuple

from sparseup.io.codec import CorruptFileError
from sparseup.io.codecs.jxl.bits import Reader

Code = dict[tuple[int, int], int]
"""A prefix code: the symbol for each length and value, with the first bit lowest."""

LENGTH_ORDER = (1, 2, 3, 4, 0, 5, 17, 6, 16, *range(7, 16))
_LENGTHS: Code = {(2, 0): 0, (4, 7): 1, (3, 3): 2, (2, 2): 3, (2, 1): 4, (4, 15): 5}
_LOG_COUNTS: Code = {(5, 17): 0, (4, 11): 1, (4, 15): 2, (4, 3): 3, (4, 9): 4, (4, 7): 5, (3, 4): 6}
_LOG_COUNTS |= {(3, 2): 7, (3, 5): 8, (3, 6): 9, (3, 0): 10, (6, 33): 11, (7, 1): 12, (7, 65): 13}
_TOTAL = 4096


class _HybridUint(NamedTuple):
    """A HybridUint configuration: how a token and extra bits form an integer."""

    exponent: int
    high: int
    low: int

    @classmethod
    def parse(cls, bits: Reader, log_size: int) -> "_HybridUint":
        exponent = bits.read(log_size.bit_length())
        if exponent == log_size:
            return cls(exponent, 0, 0)
        high = bits.read(exponent.bit_length())
        return cls(exponent, high, bits.read((exponent - high).bit_length()))

    def read_integer(self, bits: Reader, token: int) -> int:
        exponent, high, low = self
        if token < 1 << exponent:
            return token
        count = (exponent - high - low + (token - (1 << exponent) >> high + low)) % 32
        top = token >> low & (1 << high) - 1 | 1 << high
        return (top << count | bits.read(count)) << low | token & (1 << low) - 1


class Decoder:
    """Reads the distributions for `context_count` contexts, and then decodes integers."""

    def __init__(self, bits: Reader, context_count: int) -> None:
        self._bits, self._lz77_min_symbol = bits, None
        if bits.read():
            self._lz77_min_symbol = bits.read_u32(((224, 0), (512, 0), (4096, 0), (8, 15)))
            self._lz77_min_length = bits.read_u32(((3, 0), (4, 0), (5, 2), (9, 8)))
            self._length = _HybridUint.parse(bits, 8)
            context_count += 1
        self._clusters = _read_context_map(bits, context_count)
        prefixed = bits.read()
        log_size = 15 if prefixed else 5 + bits.read(2)
        self._hybrids = [_HybridUint.parse(bits, log_size) for _ in range(max(self._clusters) + 1)]
        self._read_token: Callable[[int], int]
        if prefixed:
            sizes = [1 + _read_varlen_uint(bits, 4) for _ in self._hybrids]
            codes = [_read_prefix_code(bits, size) for size in sizes]
            self._read_token = lambda cluster: _read_symbol(bits, codes[cluster])
        else:
            self._tables = [_build_alias_table(_read_distribution(bits), log_size) for _ in self._hybrids]
            self._state, self._read_token = bits.read(32), self._read_ans_token
        self._decoded: list[int] = []
        self._to_copy = self._distance = 0

    def _read_ans_token(self, cluster: int) -> int:
        token, frequency, offset = self._tables[cluster][self._state % _TOTAL]
        self._state = frequency * (self._state // _TOTAL) + offset
        if self._state < 1 << 16:
            self._state = self._state << 16 | self._bits.read(16)
        return token

    def read_integer(self, context: int) -> int:
        if not self._to_copy:
            token = self._read_token(cluster := self._clusters[context])
            if self._lz77_min_symbol is None or token < self._lz77_min_symbol:
                self._decoded.append(self._hybrids[cluster].read_integer(self._bits, token))
                return self._decoded[-1]
            self._to_copy = (
                self._length.read_integer(self._bits, token - self._lz77_min_symbol) + self._lz77_min_length
            )
            distance = self._hybrids[self._clusters[-1]].read_integer(
                self._bits, self._read_token(self._clusters[-1])
            )
            self._distance = min(distance + 1, len(self._decoded), 1 << 20)
        self._to_copy -= 1
        self._decoded.append(self._decoded[-self._distance] if self._distance else 0)
        return self._decoded[-1]


def _read_varlen_uint(bits: Reader, width: int = 3) -> int:
    return (1 << (count := bits.read(width))) + bits.read(count) if bits.read() else 0


def _read_context_map(bits: Reader, context_count: int) -> list[int]:
    if context_count == 1:
        return [0]
    if bits.read():
        width = bits.read(2)
        return [bits.read(width) for _ in range(context_count)]
    move_to_front, decoder = bits.read(), Decoder(bits, 1)
    order, clusters = list(range(256)), []
    for _ in range(context_count):
        clusters.append(order[index := decoder.read_integer(0)])
        if move_to_front:
            order.insert(0, order.pop(index))
    return clusters


def _read_symbol(bits: Reader, code: Code) -> int:
    value = 0
    for length in range(16):
        if (length, value) in code:
            return code[length, value]
        value |= bits.read() << length
    raise CorruptFileError("invalid prefix code")


def _build_canonical_code(lengths: dict[int, int]) -> Code:
    used = sorted((length, symbol) for symbol, length in lengths.items() if length)
    if len(used) == 1:
        return {(0, 0): used[0][1]}
    code, position = {}, 0
    for length, symbol in used:
        code[length, int(f"{position:015b}"[:length][::-1], 2)] = symbol
        position += 1 << 15 - length
    return code


def _read_prefix_code(bits: Reader, size: int) -> Code:
    """Read a prefix code for `size` symbols, coded as in Brotli (RFC 7932)."""
    if size == 1:
        return {(0, 0): 0}
    if (skipped := bits.read(2)) == 1:
        symbols = [bits.read((size - 1).bit_length()) for _ in range(bits.read(2) + 1)]
        shape = (
            (1, 2, 3, 3)
            if len(symbols) == 4 and bits.read()
            else ((1,), (1, 1), (1, 2, 2), (2,) * 4)[len(symbols) - 1]
        )
        return _build_canonical_code(dict(zip(symbols, shape, strict=True)))
    code_length_lengths: dict[int, int] = {}
    for symbol in LENGTH_ORDER[skipped:]:
        if sum(32 >> length for length in code_length_lengths.values() if length) < 32:
            code_length_lengths[symbol] = _read_symbol(bits, _LENGTHS)
    code, space, last, run, previous_symbol = _build_canonical_code(code_length_lengths), 1 << 15, 8, 0, 0
    lengths: list[int] = []
    while len(lengths) < size and space > 0:
        length, count = (symbol := _read_symbol(bits, code)), 1
        if symbol >= 16:  # A repeat code, which extends an immediately preceding one of the same symbol.
            length, run = last if symbol == 16 else 0, run if symbol == previous_symbol else 0
            count = (run and run - 2 << symbol - 14) + bits.read(symbol - 14) + 3 - run
            run += count
        lengths += [length] * count
        space, last, previous_symbol = space - (count << 15 - length if length else 0), length or last, symbol
    return _build_canonical_code(dict(enumerate(lengths)))


def _read_distribution(bits: Reader) -> list[int]:
    if bits.read():
        symbols = [_read_varlen_uint(bits) for _ in range(bits.read() + 1)]
        counts = [0] * (max(symbols) + 1)
        counts[symbols[0]] = bits.read(12) if symbols[1:] else 0
        counts[symbols[-1]] = _TOTAL - sum(counts)
        return counts
    if bits.read():
        size = _read_varlen_uint(bits) + 1
        return [_TOTAL // size + (index < _TOTAL % size) for index in range(size)]
    width = 0
    while width < 3 and bits.read():
        width += 1
    shift, size = bits.read(width) + (1 << width) - 1, _read_varlen_uint(bits) + 3
    logs: list[int] = []  # -1 repeats the previous count.
    while len(logs) < size:
        logs += (
            [-1] * (_read_varlen_uint(bits) + 4) if (log := _read_symbol(bits, _LOG_COUNTS)) == 13 else [log]
        )
    omitted, counts = logs.index(max(logs)), []
    for index, log in enumerate(logs[:size]):
        if log <= 0 or index == omitted:
            counts.append(counts[-1] if log < 0 and counts else 0)
        else:
            width = min(max(0, shift - (13 - log >> 1)), log - 1)
            counts.append((1 << log - 1) + (bits.read(width) << log - 1 - width))
    counts[omitted] = _TOTAL - sum(counts)
    return counts


def _build_alias_table(counts: list[int], log_size: int) -> list[tuple[int, int, int]]:
    """Return (symbol, frequency, offset) for each value of the ANS state modulo 4096."""
    if _TOTAL in counts:
        return [(counts.index(_TOTAL), _TOTAL, offset) for offset in range(_TOTAL)]
    bucket = _TOTAL >> log_size
    cutoffs = counts + [0] * ((1 << log_size) - len(counts))
    overfull = [index for index, count in enumerate(cutoffs) if count > bucket]
    underfull = [index for index, count in enumerate(cutoffs) if count < bucket]
    aliases = {}
    while overfull:
        overfull_index, underfull_index = overfull.pop(), underfull.pop()
        cutoffs[overfull_index] -= bucket - cutoffs[underfull_index]
        aliases[underfull_index] = overfull_index, cutoffs[overfull_index]
        if cutoffs[overfull_index] != bucket:
            (overfull if cutoffs[overfull_index] > bucket else underfull).append(overfull_index)
    table = []
    for index, cutoff in enumerate(cutoffs):
        overfull_index, start = aliases.get(index, (index, 0))
        table += [(index, counts[index], offset) for offset in range(cutoff)]
        table += [
            (overfull_index, counts[overfull_index], start + offset) for offset in range(bucket - cutoff)
        ]
    return table
