"""The options of `sparseup train`. Importing this module loads no kernels."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sparseup.errors import OptionError
from sparseup.methods.options import SolverOptions
from sparseup.options import (
    Choice,
    Number,
    Options,
    Switch,
    Text,
    Values,
    check_choice,
    declare_option,
    get_flag_name,
)
from sparseup.settings import MAX_THREADS

if TYPE_CHECKING:
    from sparseup.methods.model import Model

PathArgument = str | os.PathLike[str]


class Repeated(Values):
    """The values of a repeatable option. Each value is validated where it is used."""

    def __init__(self, item: Values) -> None:
        self._item_values, self.metavar = item, item.metavar

    def parse(self, text: Any) -> object:
        return tuple(map(self._item_values.parse, text))

    def check(self, name: str, value: object) -> None:
        if not isinstance(value, Sequence | os.PathLike):
            raise OptionError(f"{name} takes a list, not {value!r:.40}.")


@dataclass(frozen=True, kw_only=True)
class LowResOptions(Options):
    """The source of the low-resolution images, for `train` and `eval`."""

    scales: Sequence[int] = declare_option(
        (), Repeated(Number(1, 8)), "Repeatable. [default: to train, the start's; to score, 2]", "-s"
    )
    low_res: PathArgument | None = declare_option(
        None, Text("DIR"), "Real low-resolution versions of the images, with the same file names."
    )
    degrade: Sequence[str] = declare_option(
        (),
        Repeated(Text("SPEC")),
        "Degradations that make the low-resolution images, such as "
        "kernel=box,blur=0.5..1.5,noise=2,jpeg=60..90. Repeat for a mixture.",
    )


@dataclass(frozen=True, kw_only=True)
class _CommonOptions(LowResOptions):
    method: str | None = declare_option(
        None, Choice("unrolled", "patch", "conv"), "[default: that of --from, or unrolled]"
    )
    start: Model | PathArgument | None = declare_option(
        None, Text("MODEL|scratch"), "[default: default; scratch for patch and conv]"
    )
    minutes: float | None = declare_option(None, Number(0.001, 1e6), "The budget in time. [default: 3]")
    steps: int | None = declare_option(
        None, Number(1), "The budget in steps, which makes the run repeatable."
    )
    seed: int = declare_option(0, Number(0, 2**32 - 1), "The random seed. [default: 0]")


@dataclass(frozen=True, kw_only=True)
class _RuntimeOptions(Options):
    """Options that do not affect the trained weights."""

    resume: bool = declare_option(False, Switch(), "Continue from the checkpoint of the same command.")
    overwrite: bool = declare_option(False, Switch(), "Replace an existing model.")
    threads: int | None = declare_option(
        None, Number(1, MAX_THREADS), "[default: all usable processors]", "-j"
    )


@dataclass(frozen=True, kw_only=True)
class _GradientDescentOptions(Options):
    rate: float | None = declare_option(
        None, Number(1e-7, 1.0), "unrolled, conv: the learning rate.", metavar="N"
    )
    batch: int | None = declare_option(None, Number(1, 256), "unrolled, conv: patches in a step.")
    channels: int | None = declare_option(
        None, Number(8, 128), "unrolled, conv: code channels, a multiple of 8. [default: 16, 8]"
    )


@dataclass(frozen=True, kw_only=True)
class _PenaltyOptions(Options):
    penalty: float | None = declare_option(
        None, Number(1e-5, 10.0), "patch, conv: the weight of the L1 norm.", metavar="N"
    )


@dataclass(frozen=True, kw_only=True)
class _UnrolledOptions(_GradientDescentOptions):
    depth: int | None = declare_option(None, Number(1, 64), "unrolled: ISTA steps. [default: 18]")
    denoise: int | None = declare_option(
        None, Number(0, 100), "unrolled: add weights for this strength to the starting model."
    )
    learn: str | None = declare_option(
        None,
        Choice("blend", "set", "diagnosis"),
        "unrolled: train the expert mixture, a single weight set, or the degradation estimator.",
    )
    diagnosis: Model | PathArgument | None = declare_option(
        None, Text("MODEL"), "unrolled: use this model's degradation estimator."
    )
    loss: str | None = declare_option(
        None,
        Choice("fidelity", "perceptual"),
        "unrolled: perceptual trains the starting model to invent texture, and needs PyTorch.",
    )
    vgg: PathArgument | None = declare_option(
        None,
        Text("FILE"),
        "--loss perceptual: VGG16's .safetensors file. [default: timm/vgg16.tv_in1k, downloaded]",
    )
    art: Sequence[PathArgument] | None = declare_option(
        None,
        Repeated(Text("DIR")),
        "unrolled: drawings to train on in addition to the photographs. Repeatable.",
    )


@dataclass(frozen=True, kw_only=True)
class _ConvOptions(_PenaltyOptions, _GradientDescentOptions):
    upsampler: str | None = declare_option(
        None, Text("NAME"), "conv: perforated, bilinear, nearest, shifted, learned or bicubic."
    )
    encoder_size: int | None = declare_option(
        None, Number(3, 11), "conv: the side of its filters. [default: 5]"
    )
    decoder_size: int | None = declare_option(
        None, Number(3, 7), "conv: the side of its filters, in input pixels. [default: 3]"
    )
    fine_tune: float | None = declare_option(
        None, Number(0.0, 1.0), "conv: the fraction of the budget for end-to-end fine-tuning. [default: 0.5]"
    )


@dataclass(frozen=True, kw_only=True)
class _PatchOptions(_PenaltyOptions, SolverOptions[None]):
    atoms: int | None = declare_option(None, Number(8, 4096), "patch: the dictionary's size. [default: 1024]")
    patch_size: int | None = declare_option(None, Number(3, 9), "patch: in input pixels. [default: 5]")
    samples: int | None = declare_option(
        None, Number(100, 2_000_000), "patch: the number of training patches. [default: 80000]"
    )
    coupling: str | None = declare_option(
        None, Choice("decoupled", "joint"), "patch: how the two dictionaries are learned."
    )
    features: str | None = declare_option(
        None, Choice("whitened", "plain"), "patch: the patch features that are coded."
    )
    criterion: str | None = declare_option(
        None, Choice("mse", "ssim"), "patch: the loss of the high-resolution dictionary."
    )


_OPTIONS_BY_METHOD: dict[str, type[Options]] = {
    "unrolled": _UnrolledOptions,
    "conv": _ConvOptions,
    "patch": _PatchOptions,
}


@dataclass(frozen=True, kw_only=True)
class TrainingOptions(_PatchOptions, _ConvOptions, _UnrolledOptions, _RuntimeOptions, _CommonOptions):
    """The options of `sparseup train`. None selects the value of the starting model, or the method's default."""

    def __post_init__(self) -> None:
        if self.minutes is not None and self.steps is not None:
            raise OptionError("Give the budget in one way: --minutes or --steps.")
        super().__post_init__()
        if self.channels is not None and self.channels % 8:
            raise OptionError(f"--channels takes a multiple of 8, not {self.channels}.")
        if self.art and self.low_res:
            raise OptionError(
                "--art has no low-resolution versions, so it cannot be combined with --low-res."
            )
        if self.vgg is not None and self.loss != "perceptual":
            raise OptionError("--vgg is for --loss perceptual.")
        if self.loss == "perceptual":
            self._refuse_options("--loss perceptual", "channels", "depth", "denoise", "learn", "diagnosis")
        if self.learn == "diagnosis":
            self._refuse_options("--learn diagnosis", "channels", "depth", "denoise", "loss")

    def _refuse_options(self, mode: str, *names: str) -> None:
        for name in names:
            if getattr(self, name) is not None:
                raise OptionError(f"{get_flag_name(name)} does not apply to {mode}.")

    def check_method(self, method: str) -> None:
        given = {
            name
            for options_class in _OPTIONS_BY_METHOD.values()
            for name, value in options_class.extract_values(self).items()
            if value != ()
        }
        for name in sorted(given - _OPTIONS_BY_METHOD[method].extract_values(self).keys()):
            raise OptionError(f"{get_flag_name(name)} does not apply to the {method} method.")

    def get_choice(self, name: str, choices: Sequence[Any], default: Any = None) -> Any:
        """Return the option `name`, validated against `choices`. If it is unset, return `default` or `choices[0]`."""
        value = getattr(self, name)
        if value is not None:
            check_choice(name, value, choices)
        return next(candidate for candidate in (value, default, choices[0]) if candidate is not None)

    def format_command(self, image_paths: Sequence[PathArgument]) -> str:
        """Return the command line that reproduces the run. Paths are cut to their base names, as bundles get shared."""
        words = ["sparseup", "train", *(Path(path).absolute().name for path in image_paths)]
        for name, default, declared in self.get_declarations():
            value = getattr(self, name)
            if hasattr(_RuntimeOptions, name) or value == default:
                continue
            for item in value if isinstance(value, list | tuple) else [value]:
                if declared.metavar.startswith(("DIR", "MODEL", "FILE")):
                    item = Path(item).absolute().name if isinstance(item, str | os.PathLike) else "MODEL"
                words += [get_flag_name(name), str(item)]
        return shlex.join(words)
