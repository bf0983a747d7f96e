"""Finding the end of a JPEG XL codestream from its frame headers and tables of contents. ISO/IEC 18181-1, annex F."""

from sparseup.io.codec import UnsupportedVariantError
from sparseup.io.codecs.jxl import entropy
from sparseup.io.codecs.jxl import header as headers
from sparseup.io.codecs.jxl.bits import Choices, Reader
from sparseup.io.stream_reader import StreamReader

_REGULAR, _LOW_FREQUENCY, _REFERENCE_ONLY, _SKIP_PROGRESSIVE = range(4)
_REPLACE, _BLEND, _MULTIPLY_ADD, _MULTIPLY = 0, 2, 3, 4
_USES_LF_FRAME = 32
_CROP: Choices = ((0, 8), (256, 11), (2304, 14), (18688, 30))
_SECTION_SIZE: Choices = ((0, 10), (1024, 14), (17408, 22), (4211712, 30))
_MAX_SECTIONS = 1 << 18


def find_codestream_end(reader: StreamReader, start: int) -> int:
    """Return the end offset of the still image whose codestream begins at `start`."""
    header = headers.parse(reader, start)
    bits = Reader(reader, 8 * header.length)
    if header.preview_size:
        _skip_frame(bits, header, *header.preview_size)
    while not _skip_frame(bits, header, header.height, header.width):
        pass
    return bits.position // 8


def _skip_frame(bits: Reader, header: headers.Header, height: int, width: int) -> bool:
    """Advance `bits` past one frame of an image of this size. Return whether it is the last."""
    group_side, pass_count, is_last = 256, 1, True
    if not bits.read():  # all_default
        height, width, group_side, pass_count, is_last = _read_frame_header(bits, header, height, width)
    group_count, lf_group_count = (
        -(-height // side) * -(-width // side) for side in (group_side, 8 * group_side)
    )
    section_count = 1 if group_count == pass_count == 1 else 2 + lf_group_count + group_count * pass_count
    if section_count > _MAX_SECTIONS:
        raise UnsupportedVariantError(f"a frame of {width}x{height} pixels")
    if bits.read():  # A permutation of the sections, as a Lehmer code.
        decoder, value = entropy.Decoder(bits, 8), 0
        for _ in range(min(decoder.read_integer(min(section_count.bit_length(), 7)), section_count)):
            value = decoder.read_integer(min(value.bit_length(), 7))
    bits.skip_to_byte()
    byte_count = sum(bits.read_u32(_SECTION_SIZE) for _ in range(section_count))
    bits.skip_to_byte()
    bits.position += 8 * byte_count
    return is_last


def _read_frame_header(
    bits: Reader, header: headers.Header, height: int, width: int
) -> tuple[int, int, int, int, bool]:
    """Return the coded height and width, the side of a group, the number of passes, and is_last."""
    frame_type, is_modular, flags = bits.read(2), bits.read(), bits.read_u64()
    is_ycbcr, downscale = not header.xyb and bits.read(), 1
    if not flags & _USES_LF_FRAME:
        bits.read(6 * is_ycbcr)  # jpeg_upsampling
        downscale = 1 << bits.read(2)
        bits.read(2 * len(header.extras))  # ec_upsampling
    group_side = 128 << bits.read(2) if is_modular else 256
    bits.read(6 * (header.xyb and not is_modular))  # x_qm_scale, b_qm_scale
    pass_count = 1 if frame_type == _REFERENCE_ONLY else _read_passes(bits)
    covers_image = True
    if frame_type == _LOW_FREQUENCY:
        downscale *= 8 ** (1 + bits.read(2))
    elif bits.read():  # have_crop
        origin = [0, 0] if frame_type == _REFERENCE_ONLY else [bits.read_u32(_CROP) for _ in range(2)]
        left, top = (value >> 1 ^ -(value & 1) for value in origin)
        crop_width, crop_height = bits.read_u32(_CROP), bits.read_u32(_CROP)
        covers_image = max(left, top) <= 0 and left + crop_width >= width and top + crop_height >= height
        height, width = crop_height, crop_width
    is_last, has_save_flag = False, frame_type == _REFERENCE_ONLY
    if frame_type in (_REGULAR, _SKIP_PROGRESSIVE):
        modes = [
            _read_blend_mode(bits, bool(header.extras), covers_image) for _ in range(1 + len(header.extras))
        ]
        is_last = bool(bits.read())
        has_save_flag = covers_image and modes[0] == _REPLACE and not is_last
    bits.read(2 * (frame_type != _LOW_FREQUENCY and not is_last) + has_save_flag)
    bits.read(8 * bits.read_u32(((0, 0), (0, 4), (16, 5), (48, 10))))  # name
    _skip_restoration_filter(bits, bool(is_modular))
    bits.skip_extensions()
    return -(-height // downscale), -(-width // downscale), group_side, pass_count, is_last


def _read_passes(bits: Reader) -> int:
    pass_count = bits.read_u32(((1, 0), (2, 0), (3, 0), (4, 3)))
    if pass_count > 1:
        downsample_count = bits.read_u32(((0, 0), (1, 0), (2, 0), (3, 1)))
        bits.read(2 * (pass_count - 1 + downsample_count))  # shift, downsample
        for _ in range(downsample_count):
            bits.read_u32(((0, 0), (1, 0), (2, 0), (0, 3)))  # last_pass
    return pass_count


def _read_blend_mode(bits: Reader, has_extra_channels: bool, covers_image: bool) -> int:
    mode = bits.read_u32(((0, 0), (1, 0), (2, 0), (3, 2)))
    uses_alpha = has_extra_channels and mode in (_BLEND, _MULTIPLY_ADD)
    if uses_alpha:
        bits.read_u32(((0, 0), (1, 0), (2, 0), (3, 3)))  # alpha_channel
    bits.read(uses_alpha or mode == _MULTIPLY)  # clamp
    bits.read(2 * (mode != _REPLACE or not covers_image))  # source
    return mode


def _skip_restoration_filter(bits: Reader, is_modular: bool) -> None:
    if bits.read():  # all_default
        return
    bits.read(6 * 16 * (bits.read() and bits.read()))  # gab, gab_custom
    if bits.read(2):  # epf_iters
        bits.read(8 * 16 * (not is_modular and bits.read()))  # epf_sharp_custom
        bits.read(5 * 16 * bits.read())  # epf_weight_custom
        bits.read((4 - is_modular) * 16 * bits.read())  # epf_sigma_custom
        bits.read(16 * is_modular)  # epf_sigma_for_modular
    bits.skip_extensions()
