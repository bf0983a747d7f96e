"""Bounds on a coder's results that apply for any weights, from the 3x3 input pixels around each result.

`planes` is a ring of planar rows (row, colour, column): int16 for 8-bit pixels, or float32 in 0..1.
"""

import functools
import operator
from typing import NamedTuple

from sparseup.kernels.colour import BLUE, RED
from sparseup.kernels.compiler.vector import Array, Code, Value

LANES = 16
_VALUE_ROWS, _CHROMA_ROWS, BOUND_ROWS = 0, 6, 10
"""`bounds` (BOUND_ROWS, column) has a lower and an upper row for each colour, and then for R - G and G - B."""
MAX_SATURATION_MARGIN, GREY_MARGIN = 14, 6
"""In 8-bit levels: the maximum that chroma's magnitude adds to its margin, and what is subtracted from any margin."""
PLATEAU_COUNT = 4
"""This many equal values in a 3x3 neighbourhood are a plateau."""


class Neighbourhood(NamedTuple):
    """The 3x3 neighbourhoods of `columns` in row `y`."""

    code: Code
    planes: Array
    colour_count: int
    y: Value
    columns: tuple[Value, Value]

    def load(self, colour: Value | int, x: Value) -> list[Value]:
        """Return the nine neighbours of LANES pixels, in row-major order."""
        rows = [self.planes.get_ring_row(self.y + dy, colour, x) for dy in (-1, 0, 1)]
        size = 2 if self.planes.dtype == "int16" else 4
        return [(row + dx * size).load(LANES) for row in rows for dx in (-1, 0, 1)]


def compute_chroma_bounds(neighbourhood: Neighbourhood, bounds: Array) -> None:
    """Bound R - G and G - B by their range in the neighbourhood, widened by that range and by part of their magnitude.

    So grey stays grey, and flat colour keeps its hue.
    """
    code, (start, stop) = neighbourhood.code, neighbourhood.columns
    level = 1 if neighbourhood.planes.dtype == "int16" else 1 / 255
    with code.loop(2) as colour, code.loop(stop, start, LANES) as x:
        differences = list(
            map(operator.sub, neighbourhood.load(colour, x), neighbourhood.load(colour + 1, x))
        )
        low, high = (functools.reduce(extreme, differences) for extreme in (Value.minimum, Value.maximum))
        saturation = high.maximum(low * -1).minimum(MAX_SATURATION_MARGIN * level)
        margin = ((high - low) + saturation - GREY_MARGIN * level).maximum(0)
        for row, bound in enumerate((low - margin, high + margin), _CHROMA_ROWS):
            bounds[colour * 2 + row, x].store(bound.convert("float32"))


def reset_value_bounds(code: Code, planes: Array, colour_count: int, bounds: Array) -> None:
    """Bound each colour only by the range of its type."""
    with code.loop(bounds.shape[1] - LANES, step=LANES) as x:
        for row, limit in enumerate(_get_type_limits(planes) * colour_count, _VALUE_ROWS):
            bounds[row, x].store(code.make_constant(limit, "float32", LANES))


def compute_value_bounds(neighbourhood: Neighbourhood, bounds: Array) -> None:
    """Bound each colour by an extreme of its neighbourhood where that is a plateau, or there are only two values.

    So there is no ringing next to a solid region, however hard the edge. A checkerboard neighbourhood is dithering,
    whose mean is preserved by repeating the centre.
    """
    code, (start, stop) = neighbourhood.code, neighbourhood.columns
    with code.loop(neighbourhood.colour_count) as colour, code.loop(stop, start, LANES) as x:
        values = neighbourhood.load(colour, x)
        lows, highs = (
            [functools.reduce(extreme, values[parity::2]) for parity in range(2)]
            for extreme in (Value.minimum, Value.maximum)
        )
        is_irregular = (lows[0] < highs[0]) | (lows[1] < highs[1])
        low, high = lows[0].minimum(lows[1]), highs[0].maximum(highs[1])
        one = code.make_constant(1, "int16" if neighbourhood.planes.dtype == "int16" else "int32", LANES)
        above_low = functools.reduce(operator.add, [one.where(value > low, 0) for value in values])
        below_high = functools.reduce(operator.add, [one.where(value < high, 0) for value in values])
        extremes = zip(
            (low, high), (above_low, below_high), _get_type_limits(neighbourhood.planes), strict=True
        )
        for row, (extreme, other_count, limit) in enumerate(extremes, _VALUE_ROWS):
            applies = (other_count < 10 - PLATEAU_COUNT) | (above_low + below_high < 10)
            bound = extreme.where(is_irregular, values[4]).where(applies, limit)
            bounds[colour * 2 + row, x].store(bound.convert("float32"))


def is_solid(planes: Array, colour_count: int, y: Value, row_count: int, x: Value) -> Value:
    """Return whether `compute_value_bounds` fixes LANES columns of `row_count` rows to one colour."""
    differences = []
    for colour in range(colour_count):
        first = planes.get_ring_row(y, colour, x).broadcast(LANES)
        values = [
            planes.get_ring_row(y + dy, colour, x + dx).load(LANES)
            for dy in range(-1, row_count + 1)
            for dx in (-1, 1)
        ]
        low, high = (functools.reduce(extreme, values) for extreme in (Value.minimum, Value.maximum))
        differences.append((low < first) | (high > first))
    return functools.reduce(operator.or_, differences).is_none_set()


def apply_bounds(colours: list[Value], bounds: Array, x: Value) -> list[Value]:
    """Clamp chroma at constant luma, and then each colour. `colours` are float32 vectors for the columns from `x`."""

    def clamp(value: Value, row: int) -> Value:
        return value.maximum(bounds[row, x].load(value.lanes)).minimum(bounds[row + 1, x].load(value.lanes))

    if len(colours) == 3:
        differences = colours[0] - colours[1], colours[1] - colours[2]
        red, blue = (
            value - clamp(value, _CHROMA_ROWS + 2 * index) for index, value in enumerate(differences)
        )
        weights = (RED - 1, -BLUE), (RED, -BLUE), (RED, 1 - BLUE)
        colours = [value + red * a + blue * b for value, (a, b) in zip(colours, weights, strict=True)]
    return [clamp(value, _VALUE_ROWS + 2 * index) for index, value in enumerate(colours)]


def backpropagate_bounds(
    colours: list[Value], gradients: list[Value], bounds: Array, x: Value
) -> list[Value]:
    """Return the gradients of the RGB `colours`, given the `gradients` of `apply_bounds(colours, bounds, x)`."""

    def is_inside(value: Value, row: int) -> Value:
        return (value > bounds[row, x].load(value.lanes)) & (value < bounds[row + 1, x].load(value.lanes))

    red, green, blue = (
        gradient.where(is_inside(value, _VALUE_ROWS + 2 * index), 0)
        for index, (value, gradient) in enumerate(
            zip(apply_bounds(colours, bounds, x), gradients, strict=True)
        )
    )
    total = red + green + blue
    first, second = (
        (total * 0).where(
            is_inside(colours[index] - colours[index + 1], _CHROMA_ROWS + 2 * index), grad_excess
        )
        for index, grad_excess in enumerate((total * RED - red, blue - total * BLUE))
    )
    return [red + first, green - first + second, blue - second]


def _get_type_limits(planes: Array) -> tuple[float, float]:
    return (0, 255) if planes.dtype == "int16" else (-1e30, 1e30)
