"""Coordinate transforms for rotation, cropping and resizing."""

from typing import NamedTuple

Size = tuple[int, int]
"""A height and a width."""


class Axis(NamedTuple):
    """An affine map of positions along one axis, in pixels from the image's outer edge."""

    old_length: int
    new_length: int
    """The image's length along this axis before and after the transform."""
    factor: float
    """Negative if it is mirrored."""
    offset: float = 0.0

    @property
    def stretch(self) -> float:
        return abs(self.factor)

    def map_position(self, value: float) -> float:
        return value * self.factor + self.offset

    def map_pixel_centre(self, value: float) -> float:
        """Map a position whose origin is the centre of the first pixel."""
        return self.map_position(value + 0.5) - 0.5

    def to_relative(self) -> "Axis":
        """Return the equivalent map for positions normalised to 0..1."""
        return Axis(1, 1, self.factor * self.old_length / self.new_length, self.offset / self.new_length)


class Transform(NamedTuple):
    """An independent affine map of each input axis, optionally followed by a transposition."""

    x: Axis
    y: Axis
    transposed: bool = False

    @classmethod
    def resize(cls, old_size: Size, new_size: Size) -> "Transform":
        y, x = (Axis(before, after, after / before) for before, after in zip(old_size, new_size, strict=True))
        return cls(x, y)

    @classmethod
    def crop(cls, old_size: Size, top: int, left: int, height: int, width: int) -> "Transform":
        return cls(Axis(old_size[1], width, 1, -left), Axis(old_size[0], height, 1, -top))

    @classmethod
    def from_orientation(cls, old_size: Size, orientation: int) -> "Transform":
        """The transform that applies the EXIF `orientation` to an image of `old_size`."""
        mirrored = orientation in (3, 4, 6, 7), orientation in (2, 3, 7, 8)
        y, x = (
            Axis(side, side, -1, side) if flip else Axis(side, side, 1)
            for side, flip in zip(old_size, mirrored, strict=True)
        )
        return cls(x, y, orientation > 4)

    @property
    def old_size(self) -> Size:
        return self.y.old_length, self.x.old_length

    @property
    def new_size(self) -> Size:
        return (
            (self.x.new_length, self.y.new_length)
            if self.transposed
            else (self.y.new_length, self.x.new_length)
        )

    def order_axes(self, x: float, y: float) -> tuple[float, float]:
        """Reorder a pair of values from the input's axis order to the output's."""
        return (y, x) if self.transposed else (x, y)

    def to_relative(self) -> "Transform":
        return Transform(self.x.to_relative(), self.y.to_relative(), self.transposed)
