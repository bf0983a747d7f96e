"""Image upscaling (super-resolution) and restoration by sparse coding.

Names are imported lazily, so that importing the package is fast and has no side effects.
"""

import importlib
from typing import TYPE_CHECKING, Any

from sparseup.errors import BundleError, InputError, OptionError, OutputError, SparseupError

if TYPE_CHECKING:
    from sparseup.api.arrays import diagnose, upscale
    from sparseup.api.file import upscale_file
    from sparseup.api.result import Result
    from sparseup.batch.runner import upscale_files
    from sparseup.evaluation.scoring import evaluate
    from sparseup.methods.bundle import load_model
    from sparseup.methods.model import Model
    from sparseup.restoration.diagnosis import Diagnosis
    from sparseup.training.run import train

__version__ = "0.2.0"
__all__ = [
    "BundleError",
    "Diagnosis",
    "InputError",
    "Model",
    "OptionError",
    "OutputError",
    "Result",
    "SparseupError",
    "diagnose",
    "evaluate",
    "load_model",
    "train",
    "upscale",
    "upscale_file",
    "upscale_files",
]

_DEFINING_MODULES = {
    "Diagnosis": "restoration.diagnosis",
    "Model": "methods.model",
    "Result": "api.result",
    "diagnose": "api.arrays",
    "evaluate": "evaluation.scoring",
    "load_model": "methods.bundle",
    "train": "training.run",
    "upscale": "api.arrays",
    "upscale_file": "api.file",
    "upscale_files": "batch.runner",
}


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


if not TYPE_CHECKING:  # Type checkers would accept any misspelt name.

    def __getattr__(name: str) -> Any:
        if name not in _DEFINING_MODULES:
            raise AttributeError(f"module 'sparseup' has no attribute {name!r}")
        return getattr(importlib.import_module(f"sparseup.{_DEFINING_MODULES[name]}"), name)
