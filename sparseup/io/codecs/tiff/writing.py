"""Streaming TIFF writer: strips or tiles, deflated in parallel, as BigTIFF if the file may exceed 4 GB."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import BinaryIO

import imagecodecs
import numpy as np

from sparseup.image.metadata import ifd
from sparseup.image.metadata.exif import Density
from sparseup.image.metadata.ifd import Field
from sparseup.image.metadata.tags import Tag
from sparseup.image.types import ImageData, Layout, Page, Strips, format_dropped_notices, join, regroup_strips
from sparseup.io.codecs.common.deflate import BLOCK_BYTES, deflate, get_scratch_array
from sparseup.io.codecs.common.samples import pack_samples
from sparseup.io.codecs.tiff.samples import EXTRAS, MASK, PALETTE, PHOTOMETRIC, Storage, flip_lab_signs
from sparseup.runtime.thread_pool import ThreadPool

CLASSIC_LIMIT = 4_000_000_000
"""The pixel bytes below which 32-bit offsets suffice, even for incompressible data."""

_UNCOMPRESSED, _DEFLATE = 1, 8
_NO_PREDICTOR, _HORIZONTAL_PREDICTOR, _FLOAT_PREDICTOR = 1, 2, 3
_MAX_TILE_SIDE = 1024


def write(stream: BinaryIO, image: ImageData[Strips], quality: int | None, pool: ThreadPool) -> None:
    dialect = ifd.Dialect("<", is_bigtiff=sum(map(_compute_max_bytes, image.pages)) > CLASSIC_LIMIT)
    link = stream.write(dialect.pack_header(0)) - dialect.word.size
    directories = []
    for page, (strips, _) in zip(image.pages, image.frames, strict=True):
        page, note = _write_maker_note(stream, page, image.notices)
        storage = _select_storage(page)
        shape = storage.tile or (min(page.height, max(1, BLOCK_BYTES // page.row_bytes)), page.width)
        layers = _split_mask(page)
        encoded = pool.map(partial(_encode, layers, storage), _iter_segments(strips, *shape))
        extents = np.array([[(stream.tell(), stream.write(data)) for data in planes] for planes in encoded])
        for layer, layer_extents in zip(
            layers, np.split(extents, [-1] if layers[1:] else [], axis=1), strict=True
        ):
            fields = _build_fields(layer, storage) | _build_extent_fields(
                layer_extents, storage, shape, dialect
            )
            if layer is not layers[0]:
                fields |= {
                    Tag.NEW_SUBFILE_TYPE: Field(ifd.LONG, (MASK,)),
                    Tag.PHOTOMETRIC: Field(ifd.SHORT, (MASK,)),
                }
            directories.append((fields, note))
    for fields, note in directories:
        stream.write(bytes(stream.tell() % 2))
        offset = stream.tell()
        stream.seek(link)
        stream.write(dialect.word.pack(offset))
        stream.seek(offset)
        stream.write(dialect.pack(fields, offset, note))
        link = offset + dialect.get_next_ifd_offset(len(fields))


def _compute_max_bytes(page: Page) -> int:
    height, width = (
        side + extra for side, extra in zip(page.size, _select_storage(page).tile or (0, 0), strict=True)
    )
    return (
        height * width * page.row_bytes // page.width + len(page.metadata.icc) + len(page.metadata.xmp) + 4096
    )


def _select_storage(page: Page) -> Storage:
    if not isinstance(page.storage, Storage):
        return Storage()
    if not page.storage.tile:
        return page.storage
    height, width = (min(-(-side // 16) * 16, _MAX_TILE_SIDE) for side in page.storage.tile)
    return page.storage._replace(tile=(height, width))


def _write_maker_note(stream: BinaryIO, page: Page, notices: list[str]) -> tuple[Page, bytes | None]:
    """Write the maker note at its original offset. Drop it if that offset or its byte order cannot be kept."""
    exif = page.metadata.exif
    if not (note := exif.unrelocatable_maker_note):
        return page, None
    if exif.order == "<" and stream.tell() <= (note.offset or 0):
        stream.write(bytes((note.offset or 0) - stream.tell()) + note.values)
        return page, note.values
    notices += format_dropped_notices(["maker note"])
    return replace(page, metadata=replace(page.metadata, exif=exif.remove_tags(Tag.MAKER_NOTE))), None


def _split_mask(page: Page) -> list[Page]:
    """Return `page`, and its mask if it has one, which needs its own IFD."""
    if "mask" not in page.layout.extras:
        return [page]
    bands = replace(page, layout=replace(page.layout, extras=page.layout.extras[:-1]))
    return [bands, Page(*page.size, Layout.from_channel_count(1, np.uint8), packed=1)]


def _iter_segments(strips: Strips, height: int, width: int) -> Iterator[list[np.ndarray]]:
    for parts in regroup_strips(strips, height):
        for left in range(0, parts[0].shape[1], width):
            yield [part[:, left : left + width] for part in parts]


def _encode(layers: list[Page], storage: Storage, parts: list[np.ndarray]) -> list[bytes]:
    page, pixels = layers[0], join(parts)
    if storage.tile and pixels.shape[:2] != storage.tile:
        pixels = np.pad(
            pixels, [(0, storage.tile[0] - len(pixels)), (0, storage.tile[1] - pixels.shape[1]), (0, 0)]
        )
    bands = pixels[..., : page.layout.channel_count]
    bands = flip_lab_signs(bands, page.layout) if page.layout.colour == "lab" else bands
    planes = [(plane, page) for plane in (np.dsplit(bands, bands.shape[2]) if storage.planar else [bands])]
    planes += [((pixels[..., -1:] > 0) * np.uint8(255), mask) for mask in layers[1:]]
    if storage.contiguous:
        return [_predict(*plane).tobytes() for plane in planes]
    return [deflate(_predict(*plane), wrapped=True) for plane in planes]


def _select_predictor(page: Page) -> int:
    layout = page.layout
    needs_raw_samples = page.metadata.calibrated or _select_storage(page).contiguous
    if needs_raw_samples or page.packed or page.discrete or layout.bits or layout.depth > 32:
        return _NO_PREDICTOR  # It would not help, or not all readers could undo it.
    return _FLOAT_PREDICTOR if layout.dtype.kind == "f" else _HORIZONTAL_PREDICTOR


def _predict(pixels: np.ndarray, page: Page) -> np.ndarray:
    pixels, predictor = np.ascontiguousarray(pixels), _select_predictor(page)
    if page.packed:
        return pack_samples(pixels, page.packed, bool(page.layout.palette))
    if bits := page.layout.bits:
        return np.frombuffer(imagecodecs.packints_encode(pixels, bits, runlen=pixels[0].size), np.uint8)
    if predictor == _NO_PREDICTOR:
        return pixels
    residuals = get_scratch_array(pixels.shape, pixels.dtype)
    (imagecodecs.floatpred_encode if predictor == _FLOAT_PREDICTOR else imagecodecs.delta_encode)(
        pixels, axis=-2, out=residuals
    )
    return residuals


def _build_extent_fields(
    extents: np.ndarray, storage: Storage, shape: tuple[int, int], dialect: ifd.Dialect
) -> dict[int, Field]:
    """Return the strip or tile tags. `extents` is (segment, plane, 2): an offset and a byte count."""
    offsets, sizes = (
        Field(ifd.LONG8 if dialect.is_bigtiff else ifd.LONG, row) for row in extents.T.reshape(2, -1).tolist()
    )
    height, width = (Field(ifd.LONG, (side,)) for side in shape)
    if storage.tile:
        return {
            Tag.TILE_OFFSETS: offsets,
            Tag.TILE_BYTE_COUNTS: sizes,
            Tag.TILE_LENGTH: height,
            Tag.TILE_WIDTH: width,
        }
    return {Tag.STRIP_OFFSETS: offsets, Tag.STRIP_BYTE_COUNTS: sizes, Tag.ROWS_PER_STRIP: height}


def _build_fields(page: Page, storage: Storage) -> dict[int, Field]:
    layout, metadata, depth = page.layout, page.metadata, page.packed or page.layout.depth
    density = (metadata.effective_density or Density(1, 1, 1)).to_fields()
    fields = {**metadata.exif.fields, **metadata.geotiff_fields, **metadata.imagej_fields, **density}
    colours = np.zeros((3, 1 << depth if layout.palette else 0), np.uint16)
    colours[:, : len(layout.entries)] = layout.entries[: 1 << depth, :3].T * np.uint16(257)
    shorts: dict[int, list[int]] = {
        Tag.BITS_PER_SAMPLE: [depth] * layout.channel_count,
        Tag.COMPRESSION: [_UNCOMPRESSED if storage.contiguous else _DEFLATE],
        Tag.PHOTOMETRIC: [PALETTE if layout.palette else PHOTOMETRIC[layout.colour]],
        Tag.SAMPLES_PER_PIXEL: [layout.channel_count],
        Tag.PLANAR_CONFIGURATION: [2 if storage.planar else 1],
        Tag.PREDICTOR: [_select_predictor(page)],
        Tag.COLOR_MAP: colours.ravel().tolist(),
        Tag.EXTRA_SAMPLES: [EXTRAS.index(extra) for extra in layout.extras],
        Tag.SAMPLE_FORMAT: ["uif".index(layout.dtype.kind) + 1] * layout.channel_count,
    }
    fields |= {tag: Field(ifd.SHORT, values) for tag, values in shorts.items() if values}
    fields |= {
        Tag.IMAGE_WIDTH: Field(ifd.LONG, (page.width,)),
        Tag.IMAGE_LENGTH: Field(ifd.LONG, (page.height,)),
    }
    blobs = (
        (Tag.XMP, ifd.BYTE, metadata.xmp),
        (Tag.IPTC, ifd.UNDEFINED, metadata.iptc),
        (Tag.ICC, ifd.UNDEFINED, metadata.icc),
    )
    return fields | {tag: Field(field_type, data) for tag, field_type, data in blobs if data}
