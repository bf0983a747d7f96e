"""The options that control restoration."""

import math
import numbers
import os
from dataclasses import dataclass
from typing import Literal

from sparseup.errors import OptionError
from sparseup.options import Choice, Number, Options, Switch, Text, declare_option, get_flag_name
from sparseup.restoration.diagnosis import FIELD_SPECS, Diagnosis

_MAX_BLUR = FIELD_SPECS["blur"].limit


def _check_path(value: object) -> None:
    if not isinstance(value, str | os.PathLike):
        raise OptionError(f"--like takes the path of an image, not {value!r:.40}.")


@dataclass(frozen=True, kw_only=True)
class RestorationOptions(Options):
    denoise: float | Literal["auto"] = declare_option(
        "auto", Number(0.0, 100, "auto"), "Strength of noise and compression artifact removal."
    )
    deblur: float | Literal["auto"] = declare_option(
        "auto",
        Number(0.0, _MAX_BLUR, "auto"),
        f"The blur to undo: a Gaussian's sigma in input pixels, 0 to {_MAX_BLUR}.",
        metavar="auto|SIGMA",
    )
    keep_grain: float | None = declare_option(
        None, Number(0.0, 100), "The percentage of the removed noise to put back, against waxy skin."
    )
    texture: int | None = declare_option(
        None,
        Number(0, 100),
        "Perceptual models (enhance): how much detail to invent.  [default: by the content]",
    )
    like: str | os.PathLike[str] | None = declare_option(
        None,
        Text("IMAGE", _check_path),
        "Apply this image's diagnosis to every input: for numbered frames, or pages of one scan.",
        recorded=False,  # The diagnosis is recorded, and not the path.
    )
    content: Literal["auto", "photo", "art", "pixels"] = declare_option(
        "auto", Choice("auto", "photo", "art", "pixels"), "pixels makes no new values: for sprites and maps."
    )
    restore: bool = declare_option(
        True, Switch(), "Only upscale: keep blur, noise and compression artifacts."
    )
    diagnosis: Diagnosis | None = None
    """Replaces the estimate for every frame. It has no flag: `--like` sets it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.restore and self.explicit_options:
            raise OptionError(
                f"{self.explicit_options[0]} is a restoration option, so it conflicts with --no-restore."
            )
        if self.content == "pixels" and self.explicit_options:
            raise OptionError(
                f"--content pixels only replicates pixels, so it conflicts with {self.explicit_options[0]}."
            )
        if self.diagnosis is None:
            return
        if self.like is not None:
            raise OptionError("like and diagnosis each give the diagnosis. Pass only one.")
        if not isinstance(self.diagnosis, Diagnosis):
            raise OptionError(f"diagnosis takes a sparseup.Diagnosis, not {self.diagnosis!r:.40}.")
        for name, spec in FIELD_SPECS.items():
            value, limit = getattr(self.diagnosis, name), 100 if name == "compression" else spec.limit
            if not (isinstance(value, numbers.Real) and math.isfinite(value) and 0 <= float(value) <= limit):
                raise OptionError(f"diagnosis.{name} takes a number from 0 to {limit:g}, not {value!r:.40}.")

    @property
    def explicit_options(self) -> list[str]:
        """The flags of the given options that request some restoration."""
        names = [
            name
            for name in ("deblur", "denoise", "keep_grain", "texture")
            if getattr(self, name) not in ("auto", 0, None)
        ]
        return [*map(get_flag_name, names), *["--like"] * bool(self.like or self.diagnosis)]


DEFAULT_OPTIONS = RestorationOptions()
