"""The coder's main loop: which rows each stage computes after each input row is read."""

import numpy as np

from sparseup.kernels.activity_mask import LANES
from sparseup.kernels.coder.config import (
    FLOAT_PIXEL_RANGE,
    FLOAT_PIXEL_SCALE,
    Buffers,
    KernelConfig,
    Weights,
)
from sparseup.kernels.coder.direct_layers import DirectLayers
from sparseup.kernels.coder.layers import Layers
from sparseup.kernels.coder.output_stage import OutputStage
from sparseup.kernels.coder.winograd_layers import WinogradLayers
from sparseup.kernels.compiler.vector import ROUNDER, Array, Code, Pointer, Value


def emit_tile(
    code: Code,
    config: KernelConfig,
    tile: Array,
    out: Array,
    edge_padding: Array,
    options: Array,
    output_range: Array,
    *arrays: Array,
) -> None:
    """Emit the kernel. `options` is (flat threshold, clamp plateaus), and `arrays` the Weights and the Buffers."""
    weights, buffers = Weights(*arrays[: len(Weights._fields)]), Buffers(*arrays[len(Weights._fields) :])
    (height, width, _), depth = tile.shape, weights.steps.shape[0]
    radius, band_rows = config.encoder_radius, config.band_rows
    halo = depth + radius + config.decoder_size // 2
    margins = [code.make_constant(radius)] * 4
    if config.unrolled:
        margins = [edge_padding[axis, end].load().maximum(radius) for axis, end in np.ndindex(2, 2)]
    top, bottom, left, right = margins
    layer_type = WinogradLayers if config.uses_winograd else DirectLayers
    layers = layer_type(code, config, weights, buffers, width, (left, width - right))
    output = OutputStage(layers, tile, out, halo, options[1].load() > 0, output_range)

    # The first band of results starts at row `halo`, and the last one may end below the tile.
    with layers.open(), code.loop(height + ((halo * 2 - height) & band_rows - 1)) as input_y:
        with code.when(input_y < height):
            _read_row(layers, tile[input_y], input_y)
        if config.guarded:
            with code.when(input_y > 1):
                layers.activity.mark_edges(
                    buffers.planes, config.colour_count, input_y - 1, options[0].load()
                )
        with code.when(input_y > 2 * radius - 1):
            y = input_y - radius
            layers.encode_row(y, (y + 1 > top) & (y < height - bottom))
        with code.when((input_y + 1 - halo * 2) & band_rows - 1 < 1):
            if config.unrolled:
                layers.run_steps(input_y - radius)
            with code.when(input_y + 1 > halo * 2):
                output.write_band(input_y - halo - (band_rows - 1))


def _read_row(layers: Layers, source: Pointer, y: Value) -> None:
    """Copy row `y` of the tile into the interleaved ring and the planar ring."""
    code, config, buffers = layers.code, layers.config, layers.buffers
    colour_count, vector_width = config.colour_count, layers.width & -LANES
    for start, stop, lanes in ((0, vector_width, LANES), (vector_width, layers.width, 1)):
        with code.loop(stop, start, lanes) as x:
            pixels = (source + x * (colour_count * np.dtype(config.pixel_dtype).itemsize)).load(
                lanes * colour_count
            )
            for colour in range(colour_count):
                plane = pixels.shuffle_lanes(range(colour, pixels.lanes, colour_count))
                buffers.planes.get_ring_row(y, colour, x).store(
                    plane.convert(buffers.planes.dtype, unsigned=True)
                )
            if config.quantised and config.pixel_dtype == "float32":
                low, high = FLOAT_PIXEL_RANGE
                scaled = (pixels * FLOAT_PIXEL_SCALE).maximum(low).minimum(high)
                pixels = (scaled + ROUNDER).view("int32")
            buffers.inputs.get_ring_row(y, x).store(pixels.convert(config.filter_dtype, unsigned=True))
