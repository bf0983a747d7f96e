"""Decoding and encoding of PDF image objects. Samples stay in the image's own colour space."""

import contextlib
import io
import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
import pikepdf
from pikepdf import Array, Dictionary, Name, Pdf, Stream
from PIL import Image
from PIL.TiffImagePlugin import STRIPBYTECOUNTS, STRIPOFFSETS, TiffImageFile
from zlib_ng import zlib_ng

from sparseup.image.metadata.container import Metadata
from sparseup.image.types import NO_DELAY, Colour, ImageData, Layout, Page
from sparseup.io import formats
from sparseup.io.codecs.common.deflate import deflate
from sparseup.kernels.png import filter_rows
from sparseup.runtime.thread_pool import ThreadPool

_FILE_FORMATS = {"/DCTDecode": "jpg", "/JPXDecode": "jp2"}
"""The filters whose data are a complete image file."""
_FAX_FILTERS = ("/CCITTFaxDecode", "/JBIG2Decode")
_COLOURS: dict[int, Colour] = {1: "grey", 3: "rgb", 4: "cmyk"}
_CHANNEL_COUNTS = {
    "/DeviceGray": 1,
    "/CalGray": 1,
    "/Separation": 1,
    "/Indexed": 1,
    "/DeviceRGB": 3,
    "/CalRGB": 3,
    "/Lab": 3,
    "/DeviceCMYK": 4,
}
_PNG_PREDICTORS = 15
_INFLATION_MARGIN_BYTES = 16 << 20
_INFLATION_STEP_BYTES = 1 << 14
"""Compressed bytes per step of the size check. Deflate expands them at most 1,032 times."""
MAX_PIXEL_BYTES = 8
"""For the expected size of a JPEG or JPEG 2000 file: four channels of 16 bits."""


class UndecodableImageError(Exception):
    """An image is corrupt or unsupported. The message is the cause."""


class Filters(NamedTuple):
    """A stream's filter chain, split into its general-purpose filters and the image codec that follows them."""

    general: list[tuple[Any, Any]]
    """The name and parameters of each."""
    codec: str | None
    parameters: Any

    def read_encoded(self, stream: Stream, expected_bytes: int) -> bytes:
        """Return the input of the codec, or the samples if there is none.

        Raises UndecodableImageError if a Flate filter yields far more than `expected_bytes`. The margin allows for
        predictor bytes, padding and metadata.
        """
        data, max_bytes = stream.read_raw_bytes(), 2 * expected_bytes + _INFLATION_MARGIN_BYTES
        for name, parameters in self.general:
            if str(name) in ("/FlateDecode", "/Fl"):
                _check_inflated_size(data, max_bytes)
            with Pdf.new() as scratch:
                copy = Stream(scratch, data, Filter=Name(str(name)))
                if entries := dict(
                    parameters.items()
                ):  # qpdf refuses even an empty dictionary for most filters.
                    copy.DecodeParms = Dictionary(entries)
                data = copy.read_bytes(pikepdf.StreamDecodeLevel.specialized)
        return data


def _check_inflated_size(data: bytes, max_bytes: int) -> None:
    """qpdf's own limit is process-wide, so it cannot depend on the image."""
    inflater, size = zlib_ng.decompressobj(-15), 0
    with contextlib.suppress(zlib_ng.error):  # type: ignore[arg-type]  # qpdf reports corruption.
        for start in range(2, len(data), _INFLATION_STEP_BYTES):  # After the zlib header.
            size += len(inflater.decompress(data[start : start + _INFLATION_STEP_BYTES]))
            if size > max_bytes:
                raise UndecodableImageError("its data inflate to far more than its declared size")
            if inflater.eof:
                break


def read_filters(stream: Stream) -> Filters:
    def read_list(key: str) -> list[Any]:
        value = stream.get(key)
        return list(value) if isinstance(value, Array) else [] if value is None else [value]

    names, parameters = read_list("/Filter"), read_list("/DecodeParms")
    parameters += [None] * len(names)
    chain = [
        (name, each if isinstance(each, Dictionary) else Dictionary())
        for name, each in zip(names, parameters, strict=False)
    ]
    if names and str(names[-1]) in (*_FILE_FORMATS, *_FAX_FILTERS):
        return Filters(chain[:-1], str(names[-1]), chain[-1][1])
    return Filters(chain, None, Dictionary())


@dataclass(frozen=True)
class Raster:
    """A decoded image, and how to encode its upscaled pixels."""

    pixels: np.ndarray
    """(height, width, channel), uint8 or uint16, with a palette expanded. For a mask, the opacity."""
    page: Page
    storage: str
    """The filter to write: /DCTDecode, /JPXDecode, /CCITTFaxDecode or /FlateDecode."""
    is_bilevel: bool = False
    is_inverted: bool = False
    """Whether `pixels` are the complement of the stored samples."""
    is_lossless: bool = True
    palette_colour_space: Any = None
    """The base colour space, if a palette was expanded."""
    key_mask: "Raster | None" = None
    """The stencil that replaces a colour key, since upscaled pixels no longer equal the key."""


def read_size(image: Stream) -> tuple[int, int]:
    """Return the declared height and width, with 0 for a malformed value."""
    height, width = (side if isinstance(side := image.get(key), int) else 0 for key in ("/Height", "/Width"))
    return max(0, height), max(0, width)


def _get_family(colour_space: Any) -> str:
    return str(colour_space[0] if isinstance(colour_space, Array) else colour_space)


def _read_layout(colour_space: Any, dtype: np.dtype) -> Layout:
    family = _get_family(colour_space)
    if family == "/DeviceN":
        return Layout.from_band_count(len(colour_space[1]), dtype)
    if family != "/ICCBased" and family not in _CHANNEL_COUNTS:
        raise ValueError(f"unknown colour space {family}")
    count = int(colour_space[1].N) if family == "/ICCBased" else _CHANNEL_COUNTS[family]
    return Layout(
        "lab" if family == "/Lab" else "negative" if family == "/Separation" else _COLOURS[count], dtype
    )


def decode_raster(image: Stream, max_pixels: int) -> Raster:
    try:
        return _decode_raster(image, max_pixels)
    except MemoryError:
        raise
    except Exception as error:  # Decoders raise many types for corrupt data.
        raise UndecodableImageError(" ".join(str(error).rpartition("): ")[2].split()).rstrip(".")) from error


def _decode_raster(image: Stream, max_pixels: int) -> Raster:
    if math.prod(read_size(image)) > max_pixels:
        raise ValueError(f"it has more than {max_pixels:,} pixels")
    filters, is_stencil = read_filters(image), image.get("/ImageMask") is True
    colour_space = Name.DeviceGray if is_stencil else image.get("/ColorSpace")
    if filters.codec in _FILE_FORMATS:
        raster = _decode_file(image, filters, max_pixels)
        samples, bits = raster.pixels, raster.page.layout.depth
    else:
        bits = 1 if is_stencil or filters.codec else int(image.BitsPerComponent)
        layout = _read_layout(colour_space, np.dtype(np.uint16 if bits == 16 else np.uint8))
        samples = _decode_samples(image, filters, bits, layout.channel_count)
        is_bilevel = bits == layout.channel_count == 1
        raster = Raster(
            samples,
            Page(len(samples), samples.shape[1], layout),
            "/CCITTFaxDecode" if filters.codec else "/FlateDecode",
            is_bilevel,
        )
    if isinstance(key := image.get("/Mask"), Array):
        low, high = np.array([int(each) for each in key]).reshape(-1, 2).T
        opacity = ((samples < low) | (samples > high)).any(axis=2, keepdims=True) * np.uint8(255)
        page = replace(raster.page, layout=Layout("grey", opacity.dtype), compression=0)
        raster = replace(
            raster, key_mask=Raster(opacity, page, "/FlateDecode", is_bilevel=True, is_inverted=True)
        )
    decode = [float(each) for each in image.get("/Decode", ())]
    if _get_family(colour_space) == "/Indexed" and not raster.is_bilevel:
        return _expand_palette(raster, colour_space, decode, bits)
    if bits < 8:
        samples = samples * np.uint8(255 // (2**bits - 1))
    is_inverted = (bool(decode) and decode[0] > decode[1]) != is_stencil
    return replace(
        raster, pixels=raster.page.layout.peak - samples if is_inverted else samples, is_inverted=is_inverted
    )


def _decode_file(image: Stream, filters: Filters, max_pixels: int) -> Raster:
    assert filters.codec
    data = filters.read_encoded(image, MAX_PIXEL_BYTES * math.prod(read_size(image)))
    file = formats.get_format_by_name(_FILE_FORMATS[filters.codec]).codec.read(io.BytesIO(data))
    # Viewers ignore the file's own metadata, but for the profile of a JPEG 2000 that has no /ColorSpace.
    icc = b"" if "/ColorSpace" in image else file.pages[0].metadata.icc
    page = replace(file.pages[0], metadata=Metadata(icc=icc), from_instrument=False)
    if math.prod(page.size) > max_pixels:
        raise ValueError(f"it has more than {max_pixels:,} pixels")
    unusual_transform = {"rgb": 0, "cmyk": 1}.get(page.layout.colour, -1)
    # Adobe's marker overrides the parameter.
    if filters.parameters.get("/ColorTransform") == unusual_transform and b"Adobe" not in data:
        raise ValueError(f"/ColorTransform {unusual_transform} is not supported")
    samples = np.atleast_3d(next(file.frames)[0])
    # The JPEG codec inverts CMYK, which in a PDF is left to /Decode.
    is_cmyk_jpeg = filters.codec == "/DCTDecode" and page.layout.colour == "cmyk"
    return Raster(~samples if is_cmyk_jpeg else samples, page, filters.codec, is_lossless=file.lossless)


def _decode_samples(image: Stream, filters: Filters, bits: int, channel_count: int) -> np.ndarray:
    height, width = read_size(image)
    if bits not in (1, 2, 4, 8, 16):
        raise ValueError(f"{bits} bits per component")
    row_bytes = -(-width * channel_count * bits // 8)
    data = filters.read_encoded(image, height * row_bytes)
    if filters.codec == "/CCITTFaxDecode":
        with Pdf.new() as scratch:
            copy = Stream(scratch, data, Subtype=Name.Image, Filter=Name.CCITTFaxDecode)
            copy.Height, copy.Width = height, filters.parameters.get("/Columns", 1728)
            copy.DecodeParms = Dictionary({"/K": 0, **dict(filters.parameters.items())})
            copy.ColorSpace, copy.BitsPerComponent = Name.DeviceGray, 1
            return np.array(pikepdf.PdfImage(copy).as_pil_image().convert("L"))[:, :width, None] // 255
    if filters.codec == "/JBIG2Decode":  # Its parameters may refer to another stream of the document.
        data = image.read_bytes(pikepdf.StreamDecodeLevel.specialized)
    if len(data) < height * row_bytes:
        raise ValueError("its data end early")
    data = data[: height * row_bytes]
    if bits < 8:
        samples = imagecodecs.packints_decode(data, np.uint8, bits, runlen=width * channel_count)
    else:
        samples = np.frombuffer(data, f">u{bits // 8}").astype(f"=u{bits // 8}")
    return samples.reshape(height, width, channel_count)


def _expand_palette(raster: Raster, colour_space: Any, decode: list[float], bits: int) -> Raster:
    _, base, max_index, table = colour_space
    layout = _read_layout(base, np.dtype(np.uint8))
    table_size = (int(max_index) + 1) * layout.channel_count
    table = read_filters(table).read_encoded(table, table_size) if isinstance(table, Stream) else bytes(table)
    table = table[:table_size].ljust(table_size, b"\0")
    first, last = decode or (0, 2**bits - 1)
    indices = np.rint(np.linspace(first, last, 2**bits)).astype(int)
    entries = np.frombuffer(table, np.uint8).reshape(-1, layout.channel_count).take(indices, 0, mode="clip")
    pixels = entries[raster.pixels[..., 0]]
    return replace(
        raster,
        pixels=pixels,
        page=replace(raster.page, layout=layout),
        storage="/FlateDecode",
        palette_colour_space=base,
    )


def encode_raster(
    image: Stream, raster: Raster, pixels: np.ndarray, quality: int | None, pool: ThreadPool
) -> None:
    """Replace the data of `image` with `pixels`, stored as `raster` was."""
    layout, (height, width, channel_count) = raster.page.layout, pixels.shape
    samples = np.ascontiguousarray(layout.peak - pixels if raster.is_inverted else pixels)
    bits, parameters = 1 if raster.is_bilevel else layout.depth, None
    if raster.storage in _FILE_FORMATS:
        is_cmyk_jpeg = raster.storage == "/DCTDecode" and layout.colour == "cmyk"
        frames: Any = iter([([~samples if is_cmyk_jpeg else samples], NO_DELAY)])
        file = ImageData(
            [replace(raster.page, height=height, width=width)], frames, lossless=raster.is_lossless
        )
        format, buffer = formats.get_format_by_name(_FILE_FORMATS[raster.storage]), io.BytesIO()
        format.check_sizes([(height, width)])
        format.codec.write(buffer, file, quality, pool)
        data = buffer.getvalue()
    elif raster.storage == "/CCITTFaxDecode":
        data, parameters = (
            _encode_group_4(samples[..., 0] < 128),
            Dictionary(K=-1, Columns=width, Rows=height),
        )
    elif raster.is_bilevel:
        data = deflate(np.packbits(samples[..., 0] >= 128, axis=1), wrapped=True)
    else:
        rows = samples.astype(samples.dtype.newbyteorder(">"), copy=False).view(np.uint8).reshape(height, -1)
        residuals = np.empty((height, 1 + rows.shape[1]), np.uint8)
        filter_rows(rows, np.zeros(rows.shape[1], np.uint8), channel_count * samples.itemsize, residuals)
        data = deflate(residuals, wrapped=True)
        parameters = Dictionary(
            Predictor=_PNG_PREDICTORS, Colors=channel_count, BitsPerComponent=bits, Columns=width
        )
    image.write(data, filter=Name(raster.storage), decode_parms=parameters)
    image.Height, image.Width = height, width
    if raster.storage != "/JPXDecode":
        image.BitsPerComponent = bits
    stale_keys = ["/DL"]
    if raster.palette_colour_space is not None:
        image.ColorSpace = raster.palette_colour_space
        stale_keys.append("/Decode")
    for key in set(stale_keys).intersection(image.keys()):
        del image[key]


def _encode_group_4(is_black: np.ndarray) -> bytes:
    """Return CCITT Group 4 data, as the single strip of a TIFF that libtiff writes."""
    buffer = io.BytesIO()
    Image.fromarray(is_black).save(buffer, "TIFF", compression="group4", strip_size=2**31 - 1)
    buffer.seek(0)
    tags = TiffImageFile(buffer).tag_v2
    (offset,), (length,) = tags[STRIPOFFSETS], tags[STRIPBYTECOUNTS]
    return buffer.getvalue()[offset : offset + length]
