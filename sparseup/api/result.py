"""The outcome of upscaling one file."""

from dataclasses import dataclass
from typing import Literal

from sparseup.restoration.diagnosis import Diagnosis


@dataclass(frozen=True)
class Result:
    """The outcome of upscaling one file. A stream has the name "-"."""

    input: str
    output: str
    status: Literal["done", "skipped", "failed"]
    input_size: tuple[int, int] | None = None
    """The width and height of the first page, as it is displayed."""
    output_size: tuple[int, int] | None = None
    frames: int | None = None
    denoise: float | None = None
    seconds: float = 0.0
    notices: tuple[str, ...] = ()
    """Warnings, such as metadata that the output format does not support."""
    error: str | None = None
    diagnosis: Diagnosis | None = None
    """The degradations that were restored: on the first page, or in most frames. None if no restoring model ran."""
