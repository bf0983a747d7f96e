"""The steps that convert one page's pixels to a layout and a colour space that the output format supports."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from sparseup.errors import OutputError
from sparseup.image import colour, nodata, palette
from sparseup.image.luma import compute_luma
from sparseup.image.types import Layout, Page
from sparseup.io.codec import Capability
from sparseup.io.formats import Format
from sparseup.io.options import OutputOptions

Step = Callable[[np.ndarray], np.ndarray]

_ROWS_PER_BLOCK = 256
"""Rows converted at once, which bounds the temporary float arrays."""
_COLOUR_SPACE_NAMES = {"cmyk": "CMYK", "lab": "Lab"}


_MIN_LEVEL_COUNT = 64
"""A depth reduction that leaves fewer levels in use says so in its notice."""


class PixelConversion:
    """A list of steps, planned from the page's header. `layout` and `metadata` describe their output."""

    def __init__(self, page: Page, target: Format, notices: list[str]) -> None:
        self.layout, self.metadata = page.layout, page.metadata
        self.steps: list[Step] = []
        self._page, self._notices = page, notices
        self._format_name, self._capabilities, self._depths = (
            target.name,
            target.codec.capabilities,
            target.codec.depths,
        )
        self._value_range: tuple[float, float] | None = None

    def plan_steps(self, options: OutputOptions, same_format: bool, has_nodata: bool) -> None:
        self._expand_palette()
        if not same_format:
            self._drop_bands()
            self._convert_nodata(has_nodata)
            self._convert_depth()
            self._unpremultiply_alpha()
            self._convert_to_icc_profile()
            self._convert_colour_space()
            self._flatten_alpha(options)
            self._convert_to_grey()

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        if not self.steps:
            return pixels
        if self._value_range:
            colour_values = pixels[..., : self._page.layout.colour_channel_count]
            nodata_mask = nodata.find_nodata_mask(colour_values, self._page.layout.nodata_value)
            valid_mask = True if nodata_mask is None else ~nodata_mask
            self._value_range = (
                float(colour_values.min(initial=0, where=valid_mask)),
                float(colour_values.max(initial=1, where=valid_mask)),
            )
        out = np.empty((*pixels.shape[:2], self.layout.channel_count), self.layout.dtype)
        for top in range(0, len(pixels), _ROWS_PER_BLOCK):
            rows = pixels[top : top + _ROWS_PER_BLOCK]
            for convert_rows in self.steps:
                rows = convert_rows(rows)
            out[top : top + _ROWS_PER_BLOCK] = rows
        return out

    def _add_step(self, convert_rows: Step, layout: Layout, notice: str = "") -> None:
        self.steps.append(convert_rows)
        self.layout = layout
        self._notices += [notice] if notice else []

    def _add_colour_step(self, convert: Step, layout: Layout, notice: str = "") -> None:
        colour_channel_count = self.layout.colour_channel_count
        self._add_step(
            lambda pixels: np.dstack(
                [convert(pixels[..., :colour_channel_count]), pixels[..., colour_channel_count:]]
            ),
            layout,
            notice,
        )

    def _expand_palette(self) -> None:
        """Expand palette indices, except for nearest-neighbour scaling and for microscopy values with a LUT."""
        layout, metadata = self.layout, self.metadata
        if not layout.palette:
            return
        required = Capability.PALETTE if layout.entries[:, 3].min() == 255 else Capability.PALETTE_ALPHA
        if layout.extras or layout.depth > 8:
            required |= Capability.BANDS
        if layout.nodata_value is not None:
            required |= Capability.GEOREFERENCE | Capability.NODATA
        if metadata.icc or metadata.cicp or metadata.colour_chunks:
            required |= Capability.ICC
        if not self._page.discrete:
            required |= Capability.MICROSCOPY
        if required in self._capabilities and (self._page.discrete or self._page.metadata.calibrated):
            return
        if layout.nodata_value is not None and layout.nodata_value < len(layout.entries):
            entries = layout.entries.copy()
            entries[int(layout.nodata_value), 3] = 0
            layout = replace(layout, palette=entries.tobytes())
            self.metadata = metadata.remove_nodata()
        self._add_step(partial(palette.expand, layout=layout), palette.get_expanded_layout(layout))

    def _drop_bands(self) -> None:
        layout = self.layout
        if Capability.BANDS in self._capabilities or not layout.extras:
            return
        if "mask" in layout.extras:
            layout = self.layout = replace(layout, extras=(*layout.extras[:-1], "alpha"))
        if len(layout.extras) == (layout.alpha is not None):
            return
        if layout.colour_channel_count == 1:
            raise OutputError(
                f"has {layout.channel_count} bands, which {self._format_name} cannot store. Write TIFF instead."
            )
        alpha_indices = [] if layout.alpha is None else [layout.alpha]
        self._add_step(
            lambda pixels: pixels[..., [*range(layout.colour_channel_count), *alpha_indices]],
            replace(
                layout,
                extras=tuple(layout.extras[index - layout.colour_channel_count] for index in alpha_indices),
            ),
            f"{self._format_name} does not support extra bands, so they are dropped.",
        )

    def _convert_nodata(self, has_nodata: bool) -> None:
        """Keep a nodata value if the format supports one. Otherwise make nodata pixels transparent."""
        layout = self.layout
        if not has_nodata or self._page.layout.palette:
            self.layout = layout if layout.palette else replace(layout, nodata_value=None)
            return
        if layout.dtype.kind != "u" and Capability.NUMERIC_DTYPES not in self._capabilities:
            self.metadata = self.metadata.remove_nodata()
        is_plain = layout.alpha is None and layout.colour in ("grey", "rgb")
        supports_key = Capability.NODATA in self._capabilities and (
            is_plain or Capability.GEOREFERENCE in self._capabilities
        )
        if supports_key or (Capability.NUMERIC_DTYPES in self._capabilities and layout.nodata_value is None):
            self.layout = replace(
                layout, nodata_value=np.nan if layout.nodata_value is None else layout.nodata_value
            )
            return

        def convert_rows(pixels: np.ndarray) -> np.ndarray:
            colour_values = pixels[..., : layout.colour_channel_count]
            alpha = (
                pixels[..., -1].copy()
                if layout.extras
                else np.full(pixels.shape[:2], layout.peak, layout.dtype)
            )
            if (nodata_mask := nodata.find_nodata_mask(colour_values, layout.nodata_value)) is not None:
                alpha[nodata_mask.all(axis=2)] = 0
            return np.dstack([colour_values, alpha])

        self.metadata = self.metadata.remove_nodata()
        self._add_step(convert_rows, replace(layout, extras=layout.extras or ("alpha",), nodata_value=None))

    def _convert_depth(self) -> None:
        layout, depths = self.layout, self._depths
        is_unsigned_image = layout.dtype.kind == "u" and layout.depth <= 16
        if layout.depth in depths if is_unsigned_image else Capability.NUMERIC_DTYPES in self._capabilities:
            return
        # Given 8, 10 and 12 bits, a higher depth is reduced to 10, since few devices decode 12, unless that leaves
        # fewer levels in use than an ordinary 8-bit image has.
        fraction = self._page.range_fraction if is_unsigned_image or layout.dtype.kind == "f" else 1
        reduced_depth = max(depths[:2]) if fraction * 2 ** max(depths[:2]) >= 256 else max(depths)
        depth = next((depth for depth in depths if depth >= layout.depth), reduced_depth)
        dtype = np.dtype(np.uint8 if depth == 8 else np.uint16)
        target_layout = replace(layout, dtype=dtype, bits=depth if depth % 8 else None)
        reserves_zero = not is_unsigned_image and layout.nodata_value is not None  # Zero then means nodata.
        if layout.nodata_value is not None:
            target_layout = replace(
                target_layout,
                nodata_value=0
                if reserves_zero
                else round(layout.nodata_value / layout.peak * target_layout.peak),
            )
        self._value_range = None if is_unsigned_image else (0, 1)

        def convert_rows(pixels: np.ndarray) -> np.ndarray:
            low, high = self._value_range or (0, layout.peak)
            values = np.subtract(pixels, low, dtype=np.float32 if is_unsigned_image else np.float64) / (
                high - low
            )
            if layout.alpha:
                values[..., -1] = pixels[..., -1] / layout.peak
            values = np.rint(np.nan_to_num(values).clip(0, 1) * target_layout.peak).clip(
                int(reserves_zero), None
            )
            if (
                not is_unsigned_image
                and (
                    nodata_mask := nodata.find_nodata_mask(
                        pixels[..., : layout.colour_channel_count], self._page.layout.nodata_value
                    )
                )
                is not None
            ):
                values[..., : layout.colour_channel_count][nodata_mask] = 0
            return values.astype(target_layout.dtype)

        notice = (
            f"Reduced from {layout.depth} to {depth} bits for {self._format_name}."
            if depth < layout.depth
            else ""
        )
        if not is_unsigned_image:
            notice = (
                f"Its {layout.dtype} values are mapped to {depth} bits for {self._format_name}, none clipped."
            )
        if notice and (level_count := 1 + round(fraction * target_layout.peak)) < _MIN_LEVEL_COUNT:
            notice += f" Its values span {fraction:.1%} of their range, so about {level_count} levels "
            notice += "remain. Write TIFF to keep them."
        self._add_step(convert_rows, target_layout, notice)

    def _unpremultiply_alpha(self) -> None:
        layout = self.layout
        if layout.premultiplied and Capability.BANDS not in self._capabilities:
            self._add_step(
                partial(colour.unpremultiply_alpha, layout=layout), replace(layout, extras=("alpha",))
            )

    def _convert_to_icc_profile(self) -> None:
        """Express CICP code points or a gamma as an ICC profile, if the format cannot store them."""
        metadata = self.metadata
        if (
            dict(metadata.colour_chunks).get(b"cICP", b"")[3:] == b"\0"
            and Capability.GAMMA not in self._capabilities
        ):
            self._notices.append(
                f"{self._format_name} cannot declare its narrow range, so it will look paler."
            )
        if (metadata.cicp and Capability.CICP in self._capabilities) or not (
            metadata.cicp or (metadata.colour_chunks and Capability.GAMMA not in self._capabilities)
        ):
            return
        if not (
            converted_metadata := colour.convert_to_icc_metadata(
                metadata, self.layout.colour == "grey" and not self.layout.palette
            )
        ):
            self._notices.append(
                f"{self._format_name} cannot declare its colour space, so its colours will look different."
            )
        self.metadata = converted_metadata or metadata

    def _convert_colour_space(self) -> None:
        capabilities = self._capabilities
        if self.layout.colour == "negative" and Capability.NEGATIVE not in capabilities:
            peak = self.layout.peak
            self._add_colour_step(
                lambda colour_values: peak - colour_values, replace(self.layout, colour="grey")
            )
        layout, icc = self.layout, self.metadata.icc
        # A grey image in an RGB-only format cannot keep its grey profile.
        is_supported = Capability[layout.colour.upper()] in capabilities
        if (is_supported and Capability.ICC in capabilities) or (
            layout.colour in ("rgb", "grey") and not icc
        ):
            return
        full_depth_layout = replace(layout, bits=None)  # The profiles are applied at 8 or 16 bits.

        def convert(colour_values: np.ndarray) -> np.ndarray:
            if not layout.bits:
                return colour.to_srgb(colour_values, layout, icc)
            shift = full_depth_layout.depth - layout.depth
            return (
                colour.to_srgb(
                    colour_values << shift | colour_values >> (layout.depth - shift), full_depth_layout, icc
                )
                >> shift
            )

        source_space = _COLOUR_SPACE_NAMES.get(layout.colour, "its colour profile")
        rgb = replace(layout, colour="grey" if layout.colour == "grey" else "rgb")
        self._add_colour_step(convert, rgb, f"Converted from {source_space} to sRGB for {self._format_name}.")
        self.metadata = replace(self.metadata, icc=b"")

    def _flatten_alpha(self, options: OutputOptions) -> None:
        if self.layout.alpha is None or Capability.ALPHA in self._capabilities:
            return
        rgb = options.background_rgb or (255, 255, 255)
        if self.layout.colour == "grey" and len(set(rgb)) > 1:
            self._add_colour_step(lambda grey: grey.repeat(3, axis=2), replace(self.layout, colour="rgb"))
            self.metadata = replace(self.metadata, icc=b"")
        layout, peak = self.layout, self.layout.peak
        background = (
            [*(255 - value for value in rgb), 0]
            if layout.colour == "cmyk"
            else rgb[: layout.colour_channel_count]
        )

        def convert_rows(pixels: np.ndarray) -> np.ndarray:
            alpha = pixels[..., -1].astype(np.uint16 if peak == 255 else np.uint32)
            weighted_channels = (
                pixels[..., index] * alpha + (peak - alpha) * (value * peak // 255)
                for index, value in enumerate(background)
            )
            return np.dstack([(channel + peak // 2) // peak for channel in weighted_channels])

        notice = (
            f"{self._format_name} has no alpha, so it is composited over {options.background or 'white'}."
        )
        self._add_step(convert_rows, replace(layout, extras=()), notice)

    def _convert_to_grey(self) -> None:
        if self.layout.colour == "rgb" and Capability.RGB not in self._capabilities:
            grey = replace(self.layout, colour="grey")
            self._add_colour_step(
                lambda rgb: np.rint(compute_luma(rgb)),
                grey,
                f"{self._format_name} has no colour, so it becomes grey.",
            )
