"""Pack a coder's weights for the processor, allocate its buffers, and run it on tiles."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from sparseup.kernels import activity_mask, clamp, gemm, gemm_amx, pixel_shuffle
from sparseup.kernels.coder import direct_layers, winograd_layers
from sparseup.kernels.coder.config import Buffers, KernelConfig, Weights
from sparseup.kernels.coder.schedule import emit_tile
from sparseup.kernels.compiler.kernel import run
from sparseup.kernels.memory import allocate_aligned

_NO_EDGE_PADDING = np.zeros((2, 2), np.int64)


@dataclass(frozen=True)
class Coder:
    """A coder that is ready to run, from any number of threads."""

    config: KernelConfig
    packed: Weights[np.ndarray]
    flat_threshold: int = 0
    """The maximum second difference in a flat region, in 8-bit levels."""
    clamp_plateaus: bool = True
    """Whether `clamp.compute_value_bounds` applies."""

    @classmethod
    def from_weights(
        cls, config: KernelConfig, weights: Weights[np.ndarray], flat_threshold: int, clamp_plateaus: bool
    ) -> Self:
        layers = winograd_layers if config.uses_winograd else direct_layers
        return cls(config, layers.pack_weights(config, weights), flat_threshold, clamp_plateaus)

    @property
    def halo(self) -> int:
        return self.config.get_halo(len(self.packed.steps))

    def __call__(
        self,
        tile: np.ndarray,
        out: np.ndarray,
        edge_padding: np.ndarray | None = None,
        output_range: tuple[float, float, float] = (1, 0, 65535),
    ) -> None:
        """Set out = nearest(tile) + shortcut * tile + decoded codes, for the tile without its halo.

        `edge_padding` is [[top, bottom], [left, right]]: the pixels of the halo that are outside the image. An
        unrolled coder's codes are zero there, as in training. `out` has the dtype of `tile`, or for float32 it may be
        uint16: `output_range` is then the (gain, offset, ceiling) of `channels.copy_scaled`.
        """
        scale, width = self.config.scale, tile.shape[1] - 2 * self.halo
        count = self._count_column_strips(width)
        edge_padding = _NO_EDGE_PADDING if edge_padding is None else edge_padding
        for left, right in pairwise(index * width // count for index in range(count + 1)):
            padding = (
                np.maximum(edge_padding - [[0, 0], [left, width - right]], 0) if count > 1 else edge_padding
            )
            strip = tile[:, left : right + 2 * self.halo]
            options = np.array([self.flat_threshold, self.clamp_plateaus], np.int32)
            arrays = (
                strip,
                out[:, left * scale : right * scale],
                padding,
                options,
                np.array(output_range, np.float32),
            )
            run(emit_tile, self.config, *arrays, *self.packed, *self._allocate_buffers(strip.shape[1]))

    def _count_column_strips(self, width: int) -> int:
        """Return how many vertical strips to split a tile into, so that the rows of all steps stay in cache."""
        if not self.config.uses_amx:
            return 1
        # Per channel: an int16 state, an int16 drive, and a ring of four bytes.
        size = 8 * self.config.channel_count * len(self.packed.tables) * width
        return max(1, min(-(-size // gemm_amx.CACHE_BYTES), width // (8 * self.halo)))

    def _allocate_buffers(self, tile_width: int) -> Buffers[np.ndarray]:
        # Rows are computed in complete register tiles. Results past the end of a row are never used.
        config, depth = self.config, len(self.packed.steps)
        width, channels = (tile_width + activity_mask.ROW_PADDING) // 16 * 16 + 1, config.channel_count
        rows = _round_up_to_power_of_two(self.halo + config.encoder_size + config.band_rows)
        if config.uses_winograd:
            state_rows = winograd_layers.get_ring_rows(depth)
            code_rings, final_rows, scratch = (2, state_rows), 0, winograd_layers.SCRATCH_BYTES
        else:
            state_rows, code_rings = depth + 1, (depth, direct_layers.RING_ROWS)
            final_rows = _round_up_to_power_of_two(config.decoder_size)
            scratch = gemm_amx.get_scratch_bytes(channels) if config.uses_amx else gemm.SCRATCH_BYTES
        return Buffers(
            inputs=allocate_aligned((rows, width, config.colour_count), config.filter_dtype),
            planes=allocate_aligned(
                (rows, config.colour_count, width), "int16" if config.pixel_dtype == "uint8" else "float32"
            ),
            states=allocate_aligned((state_rows, width, 2, channels), config.filter_dtype),
            codes=allocate_aligned((*code_rings, width, channels), config.step_dtype),
            final_codes=allocate_aligned((final_rows, width, channels), config.filter_dtype),
            detail=allocate_aligned((config.band_rows, width, config.phase_count)),
            bounds=np.empty((clamp.BOUND_ROWS, width), np.float32),
            scratch=allocate_aligned(
                (max(scratch, pixel_shuffle.get_scratch_bytes(config.scale)) // 4,), np.int32
            ),
            edges=np.empty((4, width), np.uint8),
            active=np.zeros((rows, width), np.uint8),
            masks=np.zeros((rows, width), np.int32),
            marks=np.empty(width, np.uint8),
            step_lists=np.empty((rows, width), np.int32),
            stale_lists=np.empty((rows, width), np.int32),
            row_list=np.empty(width, np.int32),
        )


def _round_up_to_power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()
