"""Parsing the quantiser from the first frame header of a VP8, AV1 or HEVC bitstream.

Names follow RFC 6386, the AV1 specification and ITU-T H.265. Each function raises IndexError or ValueError for a
truncated header, or for syntax that still images do not use.
"""

import re
from collections.abc import Iterator


class _BitReader:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._position = 0

    def read_flag(self) -> int:
        self._position += 1
        return self._data[(self._position - 1) // 8] >> (-self._position % 8) & 1

    def read(self, count: int) -> int:
        value = 0
        for _ in range(count):
            value = 2 * value + self.read_flag()
        return value

    def read_golomb(self) -> int:
        zeros = 0
        while not self.read_flag():
            zeros += 1
        return (1 << zeros) - 1 + self.read(zeros)

    def read_signed_golomb(self) -> int:
        value = self.read_golomb()
        return (value + 1) // 2 if value % 2 else -value // 2

    def read_optional_signed(self, count: int) -> int:
        return self.read(count) * (-1 if self.read_flag() else 1) if self.read_flag() else 0


class _BooleanDecoder(_BitReader):
    """VP8's boolean decoder at probability 1/2, with which its frame header is coded."""

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self._value, self._range, self._remaining_bits = int.from_bytes(data), 255, 8 * len(data) - 8

    def read_flag(self) -> int:
        split = (self._range + 1) // 2
        bit = self._value >> self._remaining_bits >= split
        if bit:
            self._value -= split << self._remaining_bits
        self._range = self._range - split if bit else split
        while self._range < 128:
            self._range *= 2
            self._remaining_bits -= 1
        return bit


def parse_vp8_quantiser(frame: bytes) -> float:
    """Return the luma quantiser index, 0 to 127, averaged over the segments by their probabilities."""
    bits = _BooleanDecoder(frame[10:] + bytes(16))
    bits.read(2)  # color_space, clamping_type
    segments, absolute, probabilities = [0] * 4, 0, [255] * 3
    if bits.read_flag():  # segmentation_enabled
        update_map = bits.read_flag()
        if bits.read_flag():  # update_segment_feature_data
            absolute = bits.read_flag()
            segments = [bits.read_optional_signed(7) for _ in range(4)]
            for _ in range(4):
                bits.read_optional_signed(6)  # loop filter level
        if update_map:
            probabilities = [bits.read(8) if bits.read_flag() else 255 for _ in range(3)]
    bits.read(10)  # filter_type, loop_filter_level, sharpness_level
    if bits.read_flag() and bits.read_flag():  # loop_filter_adj_enable, mode_ref_lf_delta_update
        for _ in range(8):
            bits.read_optional_signed(6)
    bits.read(2)  # log2_nbr_of_dct_partitions
    base = 0 if absolute else bits.read(7)
    pair, first, third = (value / 255 for value in probabilities)
    weights = pair * first, pair * (1 - first), (1 - pair) * third, (1 - pair) * (1 - third)
    return base + sum(weight * index for weight, index in zip(weights, segments, strict=True))


def parse_av1_quantiser(data: bytes) -> int:
    """Return base_q_idx of the first key frame, 0 to 255."""
    obus = _iter_obus(data)
    bits = next((bits for obu_type, bits in obus if obu_type == 1), _BitReader(b""))
    bits.read(4)  # seq_profile, still_picture
    reduced = bits.read_flag()
    if reduced:
        bits.read(5)  # seq_level_idx
    else:
        if bits.read_flag():
            raise ValueError("timing_info_present_flag")
        display_delay = bits.read_flag()
        for _ in range(bits.read(5) + 1):  # operating points
            bits.read(12)
            if bits.read(5) > 7:
                bits.read_flag()  # seq_tier
            if display_delay and bits.read_flag():
                bits.read(4)
    size_bits = bits.read(4) + 1, bits.read(4) + 1
    size = [bits.read(count) + 1 for count in size_bits]
    if not reduced and bits.read_flag():
        raise ValueError("frame_id_numbers_present_flag")
    superblock = 128 if bits.read_flag() else 64
    bits.read(2)  # enable_filter_intra, enable_intra_edge_filter
    screen_tools, integer_motion, order_bits = 2, 2, 0
    if not reduced:
        bits.read(4)  # tools for prediction between frames
        order_hint = bits.read_flag()
        bits.read(2 * order_hint)
        screen_tools = 2 if bits.read_flag() else bits.read_flag()
        integer_motion = 2 if not screen_tools or bits.read_flag() else bits.read_flag()
        order_bits = bits.read(3) + 1 if order_hint else 0
    superres = bits.read_flag()

    bits = next((bits for obu_type, bits in obus if obu_type in (3, 6)), _BitReader(b""))
    if not reduced and bits.read(4) != 1:
        raise ValueError("not a shown key frame")
    disable_cdf_update = bits.read_flag()
    screen_tools = bits.read_flag() if screen_tools == 2 else screen_tools
    if screen_tools and integer_motion == 2:
        bits.read_flag()  # force_integer_mv
    override = not reduced and bits.read_flag()
    bits.read(order_bits)
    if override:
        size = [bits.read(count) + 1 for count in size_bits]
    if superres and bits.read_flag():
        raise ValueError("use_superres")
    if bits.read_flag():  # render_and_frame_size_different
        bits.read(32)
    bits.read(screen_tools)  # allow_intrabc
    bits.read(not reduced and not disable_cdf_update)  # disable_frame_end_update_cdf
    _skip_av1_tiles(bits, -(-size[0] // superblock), -(-size[1] // superblock), superblock)
    return bits.read(8)


def _iter_obus(data: bytes) -> Iterator[tuple[int, _BitReader]]:
    position = 0
    while position < len(data):
        header = data[position]
        position += 2 if header & 4 else 1
        size, shift, has_more = (0, 0, True) if header & 2 else (len(data), 0, False)
        while has_more:
            size, has_more = size | (data[position] & 127) << shift, data[position] > 127
            position, shift = position + 1, shift + 7
        yield header >> 3 & 15, _BitReader(data[position : position + size])
        position += size


def _skip_av1_tiles(bits: _BitReader, columns: int, rows: int, superblock: int) -> None:
    def compute_tile_log2(count: int, block_size: int = 1) -> int:
        return (-(-count // block_size) - 1).bit_length()

    def read_tile_log2(minimum: int, count: int) -> int:
        while minimum < compute_tile_log2(min(count, 64)) and bits.read_flag():
            minimum += 1
        return minimum

    if not bits.read_flag():
        raise ValueError("not uniform_tile_spacing_flag")
    min_log2_columns = compute_tile_log2(columns, 4096 // superblock)
    min_log2_tiles = max(min_log2_columns, compute_tile_log2(rows * columns, 4096 * 2304 // superblock**2))
    log2_columns = read_tile_log2(min_log2_columns, columns)
    log2_rows = read_tile_log2(max(min_log2_tiles - log2_columns, 0), rows)
    if log2_columns + log2_rows:
        bits.read(log2_columns + log2_rows + 2)  # context_update_tile_id, tile_size_bytes_minus_1


def parse_hevc_quantiser(nal_units: list[bytes]) -> int:
    """Return SliceQpY, about 0 to 51. `nal_units` must include the parameter sets and the first slice."""
    parsed = {
        nal_unit[0] >> 1 & 63: _BitReader(re.sub(b"\0\0\3", b"\0\0", nal_unit[2:]))
        for nal_unit in reversed(nal_units)
    }
    if not (33 in parsed and 34 in parsed and (19 in parsed or 20 in parsed)):
        raise ValueError("no IDR picture")

    bits = parsed[33]
    if bits.read(8) & 14:
        raise ValueError("sps_max_sub_layers_minus1")
    bits.read(96)  # profile_tier_level
    bits.read_golomb()
    chroma = bits.read_golomb()
    separate_planes = chroma == 3 and bits.read_flag()
    bits.read_golomb(), bits.read_golomb()  # width and height
    for _ in range(4 * bits.read_flag() + 3):  # conformance window, bit depths, log2_max_pic_order_cnt_lsb
        bits.read_golomb()
    bits.read_flag()
    for _ in range(9):  # buffering, and block sizes
        bits.read_golomb()
    if bits.read_flag() and bits.read_flag():
        _skip_scaling_lists(bits)
    bits.read_flag()  # amp_enabled_flag
    sample_adaptive_offset = bits.read_flag()

    bits = parsed[34]
    bits.read_golomb(), bits.read_golomb(), bits.read_flag()
    output_flag, extra_bits = bits.read_flag(), bits.read(3)
    bits.read(2), bits.read_golomb(), bits.read_golomb()
    initial = 26 + bits.read_signed_golomb()

    bits = parsed.get(19) or parsed[20]
    bits.read(2), bits.read_golomb(), bits.read(extra_bits), bits.read_golomb()  # up to slice_type
    bits.read(output_flag + 2 * separate_planes)
    bits.read(sample_adaptive_offset * (2 if chroma and not separate_planes else 1))
    return initial + bits.read_signed_golomb()


def _skip_scaling_lists(bits: _BitReader) -> None:
    for size in range(4):
        for _ in range(2 if size == 3 else 6):
            for _ in range(min(64, 16 << 2 * size) + (size > 1) if bits.read_flag() else 1):
                bits.read_golomb()
