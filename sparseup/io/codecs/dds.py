"""DDS textures. Pillow decodes BCn blocks. The header code is ours, because Pillow writes no mipmaps."""

import struct
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import Image
from PIL.DdsImagePlugin import DDPF, DDSCAPS, DDSCAPS2, DDSD, DXGI_FORMAT

from sparseup.errors import OutputError
from sparseup.image.types import Extra, ImageData, Layout, Page, Strips, assemble, decode_lazily
from sparseup.io.codec import BASIC_CHANNELS, Codec, CorruptFileError, UnsupportedVariantError
from sparseup.io.codecs.common import pillow, texture_blocks, trailer
from sparseup.io.stream_reader import StreamReader
from sparseup.runtime.thread_pool import ThreadPool

_HEADER = struct.Struct("<4s7I44x2I4s5I2I12x")
_EXTENSION = struct.Struct("<5I")
_TEXTURE_2D, _TEXTURE_3D, _CUBE = 3, 4, 4
_PREMULTIPLIED, _CUSTOM = 2, 4
_ALPHA_MODES: dict[int, Extra] = {_PREMULTIPLIED: "premultiplied", _CUSTOM: "band"}
"""The meaning of the fourth channel, where it is not straight alpha."""

_FOURCC_TO_BCN = {
    b"DXT1": 1,
    b"DXT2": 2,
    b"DXT3": 2,
    b"DXT4": 3,
    b"DXT5": 3,
    b"ATI1": 4,
    b"BC4U": 4,
    b"ATI2": 5,
    b"BC5U": 5,
}
"""The n of BCn for each FourCC."""
_BGRA = (0xFF0000, 0xFF00, 0xFF, 0xFF000000)
_UNCOMPRESSED_FORMATS = {
    "R8G8B8A8": (32, (0xFF, 0xFF00, 0xFF0000, 0xFF000000)),
    "B8G8R8A8": (32, _BGRA),
    "B8G8R8X8": (32, _BGRA[:3]),
    "R8": (8, (0xFF,)),
    "B5G6R5": (16, (0xF800, 0x7E0, 0x1F)),
}
_DEFAULT_FORMATS = {1: (8, (0xFF,)), 2: (16, (0xFF, 0xFF00)), 3: (24, _BGRA[:3]), 4: (32, _BGRA)}
"""Bits per pixel and channel masks for images from other formats, by channel count."""


class Storage(NamedTuple):
    bcn: int = 0
    """The n of BCn, or 0 for uncompressed pixels."""
    bits: int = 0
    masks: tuple[int, ...] = ()
    """The bit mask of each channel, for uncompressed pixels of `bits` bits."""
    fourcc: bytes = bytes(4)
    extension: bytes = b""
    """The DDS_HEADER_DXT10 structure, if present."""
    mipmaps: bool = False
    alpha_mode: int = 0
    """A DDS_ALPHA_MODE value."""
    is_block_aligned: bool = True
    """Whether the input's sides are multiples of 4, which Direct3D requires for BCn."""

    @property
    def channels(self) -> int:
        return {0: len(self.masks), 4: 1, 5: 3}.get(self.bcn, 4)

    def count_bytes(self, height: int, width: int) -> int:
        if not self.bcn:
            return height * width * self.bits // 8
        return -(-height // 4) * -(-width // 4) * (8 if self.bcn in (1, 4) else 16)


def read(stream: BinaryIO) -> ImageData[np.ndarray]:
    data = stream.read()
    height, width, storage, start, end = _parse_header(StreamReader.from_bytes(data))
    if len(data) < start + storage.count_bytes(height, width):
        raise CorruptFileError("unexpected end of file")
    layout = Layout.from_channel_count(storage.channels, np.uint8)
    if layout.extras:
        layout = replace(layout, extras=(_ALPHA_MODES.get(storage.alpha_mode, "alpha"),))
    page = Page(height, width, layout, storage=storage)
    frames = decode_lazily(partial(_decode, data[start:], page, storage))
    return ImageData(
        [page], frames, lossless=not storage.bcn, notices=trailer.build_notices(data, end, b"DDS |")
    )


def find_end(reader: StreamReader) -> int:
    return _parse_header(reader)[-1]


def _parse_header(reader: StreamReader) -> tuple[int, int, Storage, int, int]:
    """Return the height, the width, the storage, and the start and end offsets of all mipmap levels."""
    _, _, _, height, width, _, _, level_count, _, flags, fourcc, bits, *masks, _, caps2 = _HEADER.unpack(
        reader.peek(_HEADER.size)
    )
    fourcc = fourcc if flags & DDPF.FOURCC else bytes(4)
    extension = reader.peek(_EXTENSION.size, _HEADER.size) if fourcc == b"DX10" else b""
    dxgi_format, dimension, misc_flags, array_size, alpha_flags = (
        _EXTENSION.unpack(extension) if fourcc == b"DX10" else (0, 0, 0, 1, 0)
    )
    for name, is_present in (
        ("a cube map", caps2 & DDSCAPS2.CUBEMAP or misc_flags & _CUBE),
        ("a volume texture", caps2 & DDSCAPS2.VOLUME or dimension == _TEXTURE_3D),
        ("a texture array", array_size > 1),
    ):
        if is_present:
            raise UnsupportedVariantError(f"{name}; split it into 2D textures first")
    storage = _parse_storage(flags, fourcc, bits, masks, dxgi_format)._replace(
        fourcc=fourcc,
        extension=extension,
        mipmaps=level_count > 1,
        alpha_mode=_PREMULTIPLIED if fourcc in (b"DXT2", b"DXT4") else alpha_flags & 7,
        is_block_aligned=not (height % 4 or width % 4),
    )
    start, levels = _HEADER.size + len(extension), range(min(max(level_count, 1), 32))
    size = sum(storage.count_bytes(max(1, height >> level), max(1, width >> level)) for level in levels)
    return height, width, storage, start, start + size


def _parse_storage(flags: int, fourcc: bytes, bits: int, masks: list[int], dxgi_format: int) -> Storage:
    if fourcc in _FOURCC_TO_BCN:
        return Storage(_FOURCC_TO_BCN[fourcc])
    if fourcc == b"DX10":
        name = next((item.name for item in DXGI_FORMAT if item == dxgi_format), str(dxgi_format))
        prefix, _, suffix = name.partition("_")
        if (
            suffix.startswith(("UNORM", "TYPELESS"))
            and prefix != "BC6H"
            and (prefix in _UNCOMPRESSED_FORMATS or prefix.startswith("BC"))
        ):
            return (
                Storage(0, *_UNCOMPRESSED_FORMATS[prefix])
                if prefix in _UNCOMPRESSED_FORMATS
                else Storage(int(prefix[2]))
            )
        raise UnsupportedVariantError(f"DXGI format {name}")
    colour_masks = masks[:3] if flags & DDPF.RGB else masks[:1] if flags & DDPF.LUMINANCE else []
    channel_masks = (*colour_masks, *masks[3:] * bool(flags & DDPF.ALPHAPIXELS and masks[3]))
    if (
        any(fourcc)
        or not colour_masks
        or bits not in (8, 16, 24, 32)
        or not all(0 < mask.bit_count() <= 8 for mask in channel_masks)
    ):
        raise UnsupportedVariantError(f"pixel format {fourcc!r} with {bits} bits")
    if max(channel_masks) >> bits:  # Some writers declare 32-bit masks for 16-bit pixels.
        channel_masks = _DEFAULT_FORMATS[len(channel_masks)][1]
    return Storage(0, bits, channel_masks)


def _iter_bit_fields(storage: Storage) -> Iterator[tuple[int, int]]:
    """Yield each channel's bit shift and maximum value."""
    for mask in storage.masks:
        shift = (mask & -mask).bit_length() - 1
        yield shift, mask >> shift


def _decode(data: bytes, page: Page, storage: Storage) -> np.ndarray:
    if storage.bcn:
        mode = pillow.get_mode(Layout.from_channel_count(storage.channels, np.uint8))
        return np.asarray(
            Image.frombytes(mode, page.size[::-1], data, "bcn", storage.bcn, f"BC{storage.bcn}")
        )
    words = np.zeros((*page.size, 4), np.uint8)
    words[..., : storage.bits // 8] = np.frombuffer(data, np.uint8, storage.count_bytes(*page.size)).reshape(
        *page.size, -1
    )
    channels = [
        ((words.view("<u4") >> shift & max_value) * 255 + max_value // 2) // max_value
        for shift, max_value in _iter_bit_fields(storage)
    ]
    return np.concatenate(channels, axis=2, dtype=np.uint8, casting="unsafe")


def _check_page(page: Page) -> None:
    """Refuse a block-compressed result that Direct3D cannot load, unless it could not load the input either."""
    storage = page.storage
    if not isinstance(storage, Storage) or storage.bcn in (0, 7) or page.discrete:
        return
    if storage.is_block_aligned and (page.height % 4 or page.width % 4):
        width, height = (-(-side // 4) * 4 for side in (page.width, page.height))
        raise OutputError(
            f"would be a BC{storage.bcn} texture of {page.width}x{page.height} pixels, which Direct3D cannot load. "
            f"Request sides that are multiples of 4, as with --fill {width}x{height}."
        )


def write(stream: BinaryIO, image: ImageData[Strips], quality: int | None, pool: ThreadPool) -> None:
    (page,) = image.pages
    storage = (
        page.storage
        if isinstance(page.storage, Storage)
        else Storage(0, *_DEFAULT_FORMATS[page.layout.channel_count])
    )
    if storage.bcn == 7 or (storage.bcn and page.discrete):
        reason = "Blocks would change its values" if page.discrete else "BC7 cannot be written"
        image.notices.append(f"{reason}, so it is stored without compression.")
        storage = _to_uncompressed(storage)
    level_count = max(page.size).bit_length() if storage.mipmaps else 1
    stream.write(_pack_header(page, storage, level_count))
    pixels = assemble(page, next(image.frames)[0])
    for level in range(level_count):
        if level:
            size = max(1, page.width >> level), max(1, page.height >> level)
            # Resize each channel separately: a texture's fourth channel is often not opacity.
            planes = (Image.fromarray(plane) for plane in np.moveaxis(pixels, 2, 0))
            pixels = np.dstack([np.asarray(plane.resize(size, Image.Resampling.BOX)) for plane in planes])
        stream.writelines(pool.map(partial(_encode, storage), np.split(pixels, range(32, len(pixels), 32))))


def _to_uncompressed(storage: Storage) -> Storage:
    if not storage.extension and storage.alpha_mode == _PREMULTIPLIED:  # Only the extension can declare it.
        extension = _EXTENSION.pack(DXGI_FORMAT.BC3_UNORM, _TEXTURE_2D, 0, 1, _PREMULTIPLIED)
        storage = storage._replace(fourcc=b"DX10", extension=extension)
    if not storage.extension or storage.channels < 4:
        return Storage(0, *_DEFAULT_FORMATS[storage.channels], mipmaps=storage.mipmaps)
    dxgi_format, *rest = _EXTENSION.unpack(storage.extension)
    dxgi_format = DXGI_FORMAT["R8G8B8A8_UNORM" + "_SRGB" * DXGI_FORMAT(dxgi_format).name.endswith("SRGB")]
    return Storage(
        0,
        *_UNCOMPRESSED_FORMATS["R8G8B8A8"],
        storage.fourcc,
        _EXTENSION.pack(dxgi_format, *rest),
        storage.mipmaps,
    )


def _pack_header(page: Page, storage: Storage, level_count: int) -> bytes:
    flags = (
        DDSD.CAPS
        | DDSD.HEIGHT
        | DDSD.WIDTH
        | DDSD.PIXELFORMAT
        | (DDSD.LINEARSIZE if storage.bcn else DDSD.PITCH)
    )
    caps, pitch = DDSCAPS.TEXTURE, storage.count_bytes(page.height if storage.bcn else 1, page.width)
    if level_count > 1:
        flags, caps = flags | DDSD.MIPMAPCOUNT, caps | DDSCAPS.COMPLEX | DDSCAPS.MIPMAP
    pixel_flags, bits, masks = DDPF.FOURCC, 0, [0] * 4
    if not any(storage.fourcc):
        colour_channel_count, bits = page.layout.colour_channel_count, storage.bits
        pixel_flags = (DDPF.RGB if colour_channel_count == 3 else DDPF.LUMINANCE) | (
            DDPF.ALPHAPIXELS if page.layout.alpha else 0
        )
        masks[:colour_channel_count], masks[3] = (
            storage.masks[:colour_channel_count],
            sum(storage.masks[colour_channel_count:]),
        )
    start = b"DDS ", _HEADER.size - 4, flags, *page.size, pitch, 0, level_count
    return _HEADER.pack(*start, 32, pixel_flags, storage.fourcc, bits, *masks, caps, 0) + storage.extension


def _encode(storage: Storage, pixels: np.ndarray) -> bytes:
    if storage.bcn:
        return texture_blocks.encode(pixels, storage.bcn)
    out = np.zeros((*pixels.shape[:2], storage.bits // 8), np.uint8)
    for channel, (shift, max_value) in enumerate(_iter_bit_fields(storage)):
        if max_value == 255 and shift % 8 == 0:
            out[..., shift // 8] = pixels[..., channel]
            continue
        field = (pixels[..., channel] * np.uint32(max_value) + 127) // 255 << shift
        for byte in range(out.shape[2]):
            out[..., byte] |= (field >> 8 * byte).astype(np.uint8)
    return out.tobytes()


CODEC = Codec(read, write, find_end, BASIC_CHANNELS, max_side=32_768, check_page=_check_page)
