"""The end of a coder: decode a band of rows, clamp it, and write its pixels. Solid regions are copied instead."""

from sparseup.kernels import clamp, pixel_shuffle
from sparseup.kernels.coder.layers import Layers
from sparseup.kernels.compiler.vector import ROUNDER, Array, Pointer, Value, Variable

_MAX_SPAN = 6 * clamp.LANES
"""The maximum number of columns that are decoded at a time, so that their phases stay in the L1 cache."""


class OutputStage:
    """Emits the code that writes `out` for `tile` without its `halo`.

    `clamp_plateaus` is a run-time boolean, and `output_range` is as in `Coder.__call__`.
    """

    def __init__(
        self, layers: Layers, tile: Array, out: Array, halo: Value, clamp_plateaus: Value, output_range: Array
    ) -> None:
        self._layers, self._code = layers, layers.code
        self._config, self._buffers = layers.config, layers.buffers
        self._tile, self._out, self._halo = tile, out, halo
        self._clamp_plateaus, self._output_range = clamp_plateaus, output_range
        if self._config.guarded:
            clamp.reset_value_bounds(
                self._code, self._buffers.planes, self._config.colour_count, self._buffers.bounds
            )

    def write_band(self, y: Value) -> None:
        """Write the results of the band that starts at row `y` of the tile."""
        code, config, lanes = self._code, self._config, clamp.LANES
        start, end = Variable(self._halo), self._layers.width - self._halo
        row_count = (self._tile.shape[0] - self._halo - y).minimum(config.band_rows)
        # Columns from `start` are pending until a solid part, the end of the row, or _MAX_SPAN is reached.
        with code.loop(end + lanes, self._halo, lanes) as x:
            is_due = (x + 1 > end) | (x - start.value > _MAX_SPAN - 1)
            if config.guarded:
                is_solid = clamp.is_solid(self._buffers.planes, config.colour_count, y, config.band_rows, x)
                is_solid &= self._clamp_plateaus & (x + lanes < end + 1)
                is_due |= is_solid
            with code.when(is_due):
                with code.when(start.value < x.minimum(end)):
                    self._write_span(y, row_count, start.value, x.minimum(end))
                start.value = x
            if config.guarded:
                with code.when(is_solid):
                    self._write_solid(y, row_count, x)
                    start.value = x + lanes

    def _write_span(self, y: Value, row_count: Value, start: Value, stop: Value) -> None:
        code, config, layers, buffers = self._code, self._config, self._layers, self._buffers
        if config.unrolled:
            with code.loop(row_count) as row:
                layers.apply_shortcut(y + row, (start, stop), buffers.detail[row])
        layers.decode_band(y, (start, stop))
        with code.loop(row_count) as row:
            if config.guarded:
                neighbourhood = clamp.Neighbourhood(
                    code, buffers.planes, config.colour_count, y + row, (start, stop)
                )
                with code.when(self._clamp_plateaus):
                    clamp.compute_value_bounds(neighbourhood, buffers.bounds)
                if config.colour_count == 3:
                    clamp.compute_chroma_bounds(neighbourhood, buffers.bounds)

            def finish_pixels(x: Value, colours: list[Value]) -> list[Value]:
                lanes = colours[0].lanes
                if not config.detail_only:
                    colours = [
                        value + buffers.planes.get_ring_row(y + row, colour, x).load(lanes).convert("float32")
                        for colour, value in enumerate(colours)
                    ]
                if config.guarded:
                    colours = clamp.apply_bounds(colours, buffers.bounds, x)
                elif config.pixel_dtype == "uint8":
                    colours = [value.maximum(0).minimum(255) for value in colours]
                return list(map(self._scale_to_uint16, colours)) if self._out.dtype == "uint16" else colours

            with code.loop(config.scale) as phase_row:
                span = config.scale * config.colour_count
                pixel_shuffle.write_row(
                    code,
                    (config.scale, config.colour_count, config.phase_count),
                    buffers.detail[row] + phase_row * (4 * span),
                    (start, stop),
                    finish_pixels,
                    self._locate_result((y + row - self._halo) * config.scale + phase_row, start),
                    buffers.scratch[0],
                )

    def _write_solid(self, y: Value, row_count: Value, x: Value) -> None:
        scale, colour_count = self._config.scale, self._config.colour_count
        colour = self._tile[y, x].load(colour_count)
        if self._out.dtype == "uint16":
            colour = (self._scale_to_uint16(colour) + ROUNDER).view("int32").convert("uint16")
        pixels = colour.shuffle_lanes([*range(colour_count)] * (clamp.LANES * scale))
        with self._code.loop(row_count * scale) as row:
            self._locate_result((y - self._halo) * scale + row, x).store(pixels)

    def _scale_to_uint16(self, values: Value) -> Value:
        gain, offset, ceiling = (self._output_range[index].broadcast(values.lanes) for index in range(3))
        return (values * gain + offset).maximum(0).minimum(ceiling)

    def _locate_result(self, result_y: Value, x: Value) -> Pointer:
        return self._out[result_y, (x - self._halo) * self._config.scale]
