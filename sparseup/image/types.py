"""Format-independent image types, which readers return and writers accept."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Generic, Literal, NamedTuple, TypeVar

import numpy as np

from sparseup.image.metadata.container import Metadata
from sparseup.image.metadata.tags import Tag
from sparseup.image.value_range import ValueRange

Colour = Literal["grey", "negative", "rgb", "cmyk", "lab"]
""""negative" is greyscale with white at zero. In "lab", neutral a and b are at the midpoint of the range."""
Extra = Literal["band", "premultiplied", "alpha", "mask"]
""""mask" is binary alpha that a geospatial raster stores separately from its bands."""

Strips = Iterable[np.ndarray]
"""C-contiguous arrays of complete rows, top to bottom, each of shape (rows, width, channel)."""

NO_DELAY = Fraction(0)
Result = TypeVar("Result")
Pixels = TypeVar("Pixels", np.ndarray, Strips)


@dataclass(frozen=True)
class Layout:
    """The dtype of an image and the meaning of its channels."""

    colour: Colour
    dtype: np.dtype
    extras: tuple[Extra, ...] = ()
    """The channels after the colour channels."""
    bits: int | None = None
    """Number of significant low bits, if the file declares fewer than the dtype has."""
    nodata_value: float | None = None
    """The nodata value of a geospatial raster. It applies to each channel independently."""
    palette: bytes = b""
    """RGBA bytes for each index, if the first channel is indexed. `colour` is then "grey"."""

    @classmethod
    def from_channel_count(cls, channels: int, dtype: np.dtype | type, bits: int | None = None) -> "Layout":
        """Greyscale or RGB, with alpha if the count is even. Five or more channels are independent bands."""
        if channels > 4:
            return cls.from_band_count(channels, dtype)
        return cls(
            "grey" if channels < 3 else "rgb", np.dtype(dtype), () if channels % 2 else ("alpha",), bits
        )

    @classmethod
    def from_palette(cls, palette: bytes) -> "Layout":
        return cls("grey", np.dtype(np.uint8), palette=palette)

    @classmethod
    def from_band_count(cls, channels: int, dtype: np.dtype | type) -> "Layout":
        band: Extra = "band"
        return cls("grey", np.dtype(dtype), (band,) * (channels - 1))

    def replace_nodata_value(self, value: float | None) -> "Layout":
        """Return this layout with the nodata value `value`, if the dtype can represent it."""
        if value is None:
            return self
        is_representable = self.dtype.kind == "f" or (
            np.iinfo(self.dtype).min <= value <= self.peak and value == int(value)
        )
        return replace(self, nodata_value=value) if is_representable else self

    @property
    def colour_channel_count(self) -> int:
        return {"rgb": 3, "lab": 3, "cmyk": 4}.get(self.colour, 1)

    @property
    def model_channel_count(self) -> int:
        """The number of leading channels that a model processes together: 3 for RGB and CMY, and otherwise 1."""
        return 3 if self.colour in ("rgb", "cmyk") else 1

    @property
    def channel_count(self) -> int:
        return self.colour_channel_count + len(self.extras)

    @property
    def alpha(self) -> int | None:
        """The index of the alpha or mask channel."""
        return next(
            (self.colour_channel_count + index for index, extra in enumerate(self.extras) if extra != "band"),
            None,
        )

    @property
    def entries(self) -> np.ndarray:
        """The palette as (entry, 4)."""
        return np.frombuffer(self.palette, np.uint8).reshape(-1, 4)

    @property
    def premultiplied(self) -> bool:
        return "premultiplied" in self.extras

    @property
    def depth(self) -> int:
        return self.bits or 8 * self.dtype.itemsize

    @property
    def peak(self) -> int:
        """The value of white, and of full opacity."""
        return 1 if self.dtype.kind == "f" else 2 ** (self.depth - (self.dtype.kind == "i")) - 1


class Padding(NamedTuple):
    """The canvas around the content of a result."""

    window: tuple[slice, slice]
    """The rows and columns of the content."""
    pixel: tuple[float, ...]
    """The value of each channel elsewhere."""
    flattens_alpha: bool
    """Whether the content is composited over `pixel`."""
    indexed_layout: Layout | None
    """The layout of the content, if its palette must be expanded because it has no room for `pixel`."""


@dataclass(frozen=True)
class Page:
    """Header information for one page or animation frame, available before decoding."""

    height: int
    width: int
    layout: Layout
    metadata: Metadata = field(default_factory=Metadata)
    compression: int = 0
    """Lossy compression strength: 100 minus the equivalent libjpeg quality."""
    from_instrument: bool = False
    """Whether the file declares geospatial or microscopy data, or the page was scientific before conversion."""
    discrete: bool = False
    """Whether values are categorical, as in pixel art and class maps, and must not be interpolated."""
    packed: int | None = None
    """Bits per sample in the file, if 1, 2 or 4. Grey levels, unlike indices, are scaled to 0..255."""
    key: tuple[int, ...] = ()
    """The file's transparent colour key, if alpha was derived from it."""
    storage: object = None
    """Codec-specific encoding parameters, which the same codec reuses for the output."""
    ranges: tuple[ValueRange, ...] = ()
    """Per-plane value ranges common to all frames of a high-bit-depth stack. If empty, each frame has its own."""
    range_fraction: float = 1.0
    """The fraction of the bit depth's range that the values span. Measured only before a lossy conversion."""
    padding: Padding | None = None
    """Only for a result, whose `height` and `width` include it."""

    @property
    def content_size(self) -> tuple[int, int]:
        """The height and width without any padding."""
        if not self.padding:
            return self.size
        rows, columns = self.padding.window
        return rows.stop - rows.start, columns.stop - columns.start

    @property
    def size(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def is_scientific(self) -> bool:
        """Whether the samples are scientific measurements rather than display values.

        That includes 16-bit grey, unless its metadata names a camera or a scanner.
        """
        layout = self.layout
        if layout.colour in ("grey", "negative") and layout.dtype == np.uint16:
            exif_fields = self.metadata.exif.fields
            if Tag.MAKE not in exif_fields and Tag.MODEL not in exif_fields:
                return True
        return (
            self.from_instrument or layout.dtype.kind != "u" or layout.depth > 16 or "band" in layout.extras
        )

    @property
    def row_bytes(self) -> int:
        return self.width * self.layout.channel_count * self.layout.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.height * self.row_bytes


@dataclass(frozen=True)
class ImageData(Generic[Pixels]):
    """The content of an image file. Readers yield each frame as one array; writers consume it as strips."""

    pages: Sequence[Page]
    frames: Iterator[tuple[Pixels, Fraction]]
    """Lazily yields, for each page, its pixels (height, width, channel) and its duration in seconds."""
    loop_count: int | None = None
    """Number of times that an animation plays; 0 is infinite. None if it is not an animation."""
    poster: bool = False
    """Whether the first page is a static fallback image that is not part of the animation."""
    lossless: bool = True
    notices: list[str] = field(default_factory=list)
    """Notices for the user. Decoders and writers append to it, and it may contain duplicates."""


def format_dropped_notices(names: Iterable[str]) -> list[str]:
    """Format one notice for each distinct name of an item that is not copied to the output."""
    return [f"Dropped: {name}." for name in dict.fromkeys(names)]


def decode_lazily(decode: Callable[[], np.ndarray]) -> Iterator[tuple[np.ndarray, Fraction]]:
    """Yield the single frame of a still image, calling `decode` on first use."""
    pixels = decode()
    del decode  # The closure references the encoded bytes.
    yield pixels, NO_DELAY


def peek(image: ImageData[np.ndarray]) -> tuple[np.ndarray, ImageData[np.ndarray]]:
    """Return the first frame's pixels, and an equivalent `image` that still yields that frame."""
    buffered = [next(image.frames)]

    def iterate_frames() -> Iterator[tuple[np.ndarray, Fraction]]:
        yield buffered.pop()
        yield from image.frames

    return buffered[0][0], replace(image, frames=iterate_frames())


def map_frames(
    image: ImageData[np.ndarray], functions: Iterable[Callable[[np.ndarray], np.ndarray]]
) -> Iterator[tuple[np.ndarray, Fraction]]:
    """Apply the nth of `functions` to the nth frame, keeping no reference to the input frame."""
    for function in functions:
        pixels, delay = next(image.frames)
        pixels = function(pixels)
        yield pixels, delay


def map_unique_pages(function: Callable[[Page], Result], pages: Sequence[Page]) -> list[Result]:
    """Map `function` over `pages`, calling it once for each distinct object: animation frames reuse one `Page`."""
    if len(pages) == 1:
        return [function(pages[0])]
    results = {key: function(page) for key, page in {id(page): page for page in pages}.items()}
    return [results[id(page)] for page in pages]


def regroup_strips(strips: Strips, row_count: int) -> Iterator[list[np.ndarray]]:
    """Regroup `strips` into blocks of `row_count` rows, so that the encoded output is independent of tiling.

    Each block is a list of arrays, which the encoding thread concatenates with `join`.
    """
    parts: list[np.ndarray] = []
    remaining_rows = row_count
    for strip in strips:
        while len(strip) >= remaining_rows:
            yield [*parts, strip[:remaining_rows]]
            parts, strip, remaining_rows = [], strip[remaining_rows:], row_count
        if len(strip):
            # A view would keep the entire strip in memory.
            parts.append(
                strip.copy()
                if isinstance(strip.base, np.ndarray) and strip.base.size > 2 * strip.size
                else strip
            )
            remaining_rows -= len(strip)
        del strip
    if parts:
        yield parts


def join(parts: list[np.ndarray]) -> np.ndarray:
    return np.concatenate(parts) if len(parts) > 1 else parts[0]


def assemble(page: Page, strips: Strips) -> np.ndarray:
    pixels = np.empty((page.height, page.width, page.layout.channel_count), page.layout.dtype)
    top = 0
    for strip in strips:
        pixels[top : top + len(strip)] = strip
        top += len(strip)
    return pixels


def convert_delays_to_ticks(
    frames: Iterable[tuple[Strips, Fraction]], ticks_per_second: int
) -> Iterator[tuple[Strips, int]]:
    """Convert frame durations to integer ticks, without accumulating rounding error."""
    elapsed = NO_DELAY
    for strips, delay in frames:
        yield strips, round(ticks_per_second * (elapsed + delay)) - round(ticks_per_second * elapsed)
        elapsed += delay
