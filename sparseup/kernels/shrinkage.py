"""The proximal step that every sparse coder here shares."""

from sparseup.kernels.compiler.vector import Value


def shrink(value: Value, shift: Value, floor: Value, soft: bool) -> Value:
    """Return v - clip(v, floor, shift) if `soft`, and otherwise the one-sided max(v - shift, floor)."""
    return value - value.maximum(floor).minimum(shift) if soft else (value - shift).maximum(floor)
