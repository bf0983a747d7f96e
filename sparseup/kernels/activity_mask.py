"""Compute the activity mask. Pixels in flat regions skip sparse coding.

A pixel is an edge if its vertical or horizontal second difference exceeds the flat threshold in any colour. It is
active if its 3x3 neighbourhood contains an edge. That depends only on pixels within RADIUS, so it is the same in
any tiling.
"""

import functools
import operator
from collections.abc import Callable
from typing import NamedTuple

from sparseup.kernels.compiler.vector import Array, Code, Pointer, Value, Variable

RADIUS = 2
LANES = 16
ROW_PADDING = 5 * LANES
"""Pixels of padding that each row buffer needs after its end."""

Columns = tuple[Value, Value]
"""The start and the stop of a range of columns."""


class ActivityMask(NamedTuple):
    """Ring buffers of rows of `width` pixels. Their lengths are powers of two."""

    code: Code
    width: Value
    edges: Array
    """One byte for each pixel: 1 or 0."""
    active: Array
    """Likewise."""
    masks: Array
    """`active` as int32, with all bits set or none."""
    marks: Array
    """One row in the format of `active`, for `list_tiles`."""

    def mark_edges(self, planes: Array, colour_count: int, y: Value, flat_threshold: Value) -> None:
        """`planes` is a ring (row, colour, column) of int16 levels or float32 in 0..1. The threshold is in levels."""
        limit = flat_threshold.convert(planes.dtype)
        limit = ((limit + 0.5) / 255 if planes.dtype == "float32" else limit).splat(LANES)
        with self.code.loop(self.width - 1, 1, LANES) as x:
            magnitudes = []
            for colour in range(colour_count):
                for dy, dx in ((1, 0), (0, 1)):
                    before, centre, after = (
                        planes.get_ring_row(y + dy * side, colour, x + dx * side).load(LANES)
                        for side in (-1, 0, 1)
                    )
                    magnitudes.append(abs(centre + centre - (before + after)))
            is_edge = functools.reduce(Value.maximum, magnitudes) > limit
            self.edges.get_ring_row(y, x).store(self.code.make_constant(1, "uint8", LANES).where(is_edge, 0))

    def mark_active(self, y: Value, columns: Columns, uses_edges: bool) -> None:
        """Only `columns` can be active. Without `uses_edges`, all of them are."""
        code, row = self.code, self.active.get_ring_row(y)
        with code.loop(self.width + 2 * LANES, step=LANES) as x:
            (row + x).store(code.make_constant(0, "uint8", LANES))
        with code.loop(columns[1], columns[0], LANES) as x:
            flags = (
                _load_union(self.edges, y - 1, 3, x, 1)
                if uses_edges
                else code.make_constant(1, "uint8", LANES)
            )
            (row + x).store(flags)
        (row + columns[1]).store(code.make_constant(0, "uint8", LANES))
        with code.loop(self.width + LANES, step=LANES) as x:
            (self.masks.get_ring_row(y) + x * 4).store(
                (row + x).load(LANES).convert("int32", unsigned=True) * -1
            )

    def mark_union(self, y: Value, row_count: int, columns: Columns, radius: int = 0) -> None:
        """Mark the columns within `radius` of a pixel that is active in any of `row_count` rows from `y`."""
        self._mark(columns, lambda x: _load_union(self.active, y, row_count, x, radius))

    def mark_deactivated(self, previous_y: Value, y: Value, columns: Columns) -> None:
        """Mark the pixels that are active in row `previous_y` and not in row `y`."""

        def load_deactivated(x: Value) -> Value:
            previous, current = ((self.active.get_ring_row(row) + x).load(LANES) for row in (previous_y, y))
            return previous.where(current < 1, 0)

        self._mark(columns, load_deactivated)

    def _mark(self, columns: Columns, load_flags: Callable[[Value], Value]) -> None:
        with self.code.loop(columns[1], columns[0], LANES) as x:
            (self.marks[0] + x).store(load_flags(x))
        (self.marks[0] + columns[1]).store(self.code.make_constant(0, "uint8", 8))


def list_tiles(code: Code, marks: Pointer, columns: Columns, tile: int, out: Pointer) -> None:
    """Cover a row's marked pixels with the fewest tiles of `tile` pixels. Store their count and starts in `out`."""
    count, step = Variable(code.make_constant(0)), Variable(code.make_constant(0))
    with code.loop(columns[1], columns[0], step) as x:
        unmarked = (marks + x).load(dtype="int64").count_trailing_zeros() >> 3
        is_marked = code.make_constant(1).where(unmarked < 8, 0)
        (out + count.value * 4 + 4).store((x + unmarked).convert("int32"))
        count.value += is_marked
        step.value = unmarked + is_marked * tile
    out.store(count.value.convert("int32"))


def read_tile_list(tiles: Pointer) -> tuple[Value, Callable[[Value], Value]]:
    """Return the tile count that `list_tiles` stored, and a function from a tile's index to its first column."""
    return tiles.load().convert("int64"), lambda index: (tiles + index * 4 + 4).load().convert("int64")


def _load_union(flags: Array, y: Value, row_count: int, x: Value, radius: int) -> Value:
    rows = [flags.get_ring_row(y + dy) + x for dy in range(row_count)]
    return functools.reduce(
        operator.or_, [(row + dx).load(LANES) for row in rows for dx in range(-radius, radius + 1)]
    )
