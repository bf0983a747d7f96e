"""What a coder's kernel is compiled for, and the arrays that it takes."""

from typing import Generic, NamedTuple, TypeVar

import numpy as np

from sparseup.kernels import activity_mask, gemm_amx
from sparseup.kernels.compiler.processor import get_processor
from sparseup.kernels.gemm import compute_int16_run_scale, pad_output_count
from sparseup.kernels.integer_winograd import F4

START, SHIFT_BITS = range(2)
"""Rows of `Weights.sum_tables`."""
THRESHOLD, FLOOR, GAIN, PRECISION, MIN_CODE, MAX_CODE = range(TABLE_ROWS := 6)
"""Rows of `Weights.tables`. The float32 path has only the first two.

On the integer path, a layer's state is int16 with one quantisation scale per channel for all layers. With int32 sums
s, saturating int16 arithmetic, and a (x) b = (a * b + 2**14) >> 15:

    update = ((s + START) * sum_gain >> SHIFT_BITS) (x) GAIN
    state  = max(drive - THRESHOLD, FLOOR)            in the encoder, whose update is the drive and whose sum_gain is 1
    state  = max(update + drive + state, FLOOR)       in a step, whose START includes the threshold
    codes  = clip(state (x) PRECISION, MIN_CODE, MAX_CODE)
"""
MAX_FINAL_CODE = 4095
"""The maximum magnitude of the last layer's codes, which are int16."""
FLOAT_PIXEL_SCALE = 255 * 64
"""The integer path convolves float32 pixels as int16 multiples of 1 / FLOAT_PIXEL_SCALE."""
FLOAT_PIXEL_RANGE = (-FLOAT_PIXEL_SCALE // 2, FLOAT_PIXEL_SCALE * 3 // 2)
"""The limits of those integers. They leave a margin for the overshoot of an earlier pass."""
WINOGRAD_ROWS = F4.size
_WINOGRAD_CHANNELS = (16, 32)
MAX_START, _MAX_WEIGHT_SUM = 2**20, 10_000
"""Limits on a step's START and on the sum of an output's |weights|. Its sums times `sum_gain` then fit in int32."""

T = TypeVar("T")


class KernelConfig(NamedTuple):
    """The compile-time parameters of a coder."""

    pixel_dtype: str
    """uint8, or float32 with the nominal range 0..1."""
    quantised: bool
    colour_count: int
    channel_count: int
    scale: int
    encoder_size: int = 3
    decoder_size: int = 3
    unrolled: bool = True
    """Whether there are steps between the encoder and the decoder, and a shortcut."""
    soft: bool = False
    """Whether the shrinkage is the soft threshold, instead of one-sided."""
    detail_only: bool = False
    """Whether nearest(tile) is omitted from the result."""
    guarded: bool = False
    """Whether flat regions are masked (`activity_mask`) and results are clamped (`clamp`)."""

    @property
    def phase_count(self) -> int:
        """The decoder's output count, padded."""
        return pad_output_count(self.scale**2 * self.colour_count)

    @property
    def encoder_radius(self) -> int:
        """The radius of the pixels that the first codes depend on."""
        return activity_mask.RADIUS if self.guarded else self.encoder_size // 2

    @property
    def uses_amx(self) -> bool:
        return self.unrolled and self.quantised and gemm_amx.is_supported(self.channel_count)

    @property
    def uses_winograd(self) -> bool:
        """Whether the processor lacks a four-byte dot product, and `integer_winograd` supports the channel count."""
        is_supported = self.unrolled and self.quantised and self.channel_count in _WINOGRAD_CHANNELS
        return is_supported and not get_processor().has_byte_dot_product

    @property
    def band_rows(self) -> int:
        """The number of rows that a step computes at a time."""
        return WINOGRAD_ROWS if self.uses_winograd else 1

    @property
    def filter_dtype(self) -> str:
        """The type of the inputs and weights of the encoder, the decoder and the shortcut."""
        return "int16" if self.quantised else "float32"

    @property
    def step_dtype(self) -> str:
        """The type of the inputs and weights of the steps."""
        return "int8" if self.quantised and not self.uses_winograd else self.filter_dtype

    @property
    def sum_gain(self) -> int:
        """The factor on a step's integer sums. Winograd's is inherent, so every processor applies it."""
        return F4.gain if self.channel_count in _WINOGRAD_CHANNELS else 64

    def get_halo(self, depth: int) -> int:
        return self.encoder_radius + depth + self.decoder_size // 2


def compute_min_weight_scale(filters: np.ndarray) -> np.ndarray:
    """Return each output's minimum int8 quantisation scale for a step's (..., 3, 3, inputs, outputs) `filters`.

    At that scale, no codes can overflow a sum on any processor.
    """
    if filters.shape[-2] not in _WINOGRAD_CHANNELS:
        return compute_int16_run_scale(filters)
    magnitudes = np.abs(filters)
    return np.maximum(magnitudes.max((-4, -3, -2)) / 127, magnitudes.sum((-4, -3, -2)) / _MAX_WEIGHT_SUM)


class Weights(NamedTuple, Generic[T]):
    """A coder's filters (rows, columns, inputs, outputs) and tables, as NumPy arrays or as a kernel's arguments."""

    encoder: T
    steps: T
    tables: T
    """(layer, TABLE_ROWS, channel): the encoder's table, then one for each step."""
    sum_tables: T
    """(layer, 2, channel), int32, for the integer path."""
    decoder: T
    shortcut: T
    """3x3 filters from the pixels directly to the phases. Only an unrolled coder uses them."""
    output_gains: T
    """(2, phase): the quantisation scales of the decoder's sums, and of the shortcut's."""


class Buffers(NamedTuple, Generic[T]):
    """One thread's scratch memory. Columns are counted from the tile's left edge, and rings are indexed by row."""

    inputs: T
    """A ring of interleaved pixels, for the encoder and the shortcut."""
    planes: T
    """A ring of planar pixels (row, colour, column), for the activity mask and the output stage."""
    states: T
    """A ring (row, column, 2, channel) of the drive (the encoder's output) and the latest state."""
    codes: T
    """(ring, row, column, channel): the inputs of the steps."""
    final_codes: T
    """A ring of the inputs of a direct decoder."""
    detail: T
    """(row of a band, column, phase): the sum of the decoder and the shortcut."""
    bounds: T
    scratch: T
    edges: T
    active: T
    masks: T
    marks: T
    step_lists: T
    """A ring of tile lists: what the steps compute."""
    stale_lists: T
    """A ring of tile lists: codes that an earlier row left in its ring, and that have to be cleared."""
    row_list: T
    """The tile list of the encoder or the decoder."""
