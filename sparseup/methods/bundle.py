"""Model bundles: .npz archives of float arrays with a JSON header, read with pickling disabled."""

import functools
import importlib
import json
import os
import stat
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from sparseup.errors import BundleError
from sparseup.methods.filters import KERNELS, FilterModel
from sparseup.methods.model import Arrays, Model
from sparseup.runtime.atomic import atomic_write

FORMAT = 3
SHIPPED = ("fast", "default", "best", "enhance", "patch", "conv")
FILTERS = tuple(KERNELS)
METHODS = ("unrolled", "patch", "conv")
MAX_UNPACKED_BYTES = 1 << 30
"""Limit on the decompressed size of a bundle. The shipped bundles are a few megabytes."""


def load_model(model: Model | str | os.PathLike[str] = "default") -> Model:
    """Load a shipped model or an interpolation filter by name, or a bundle by path. Raises BundleError."""
    if isinstance(model, Model):
        return model
    if model in FILTERS:
        return FilterModel(str(model))
    return _load_shipped(model) if model in SHIPPED else _load_bundle(Path(model))


def get_bundle_path(model: str | os.PathLike[str]) -> Path:
    if model not in SHIPPED:
        return Path(model)
    # A wheel has the models inside the package, and a checkout beside it.
    package = Path(__file__).parents[1]
    return (package if (package / "models").is_dir() else package.parent) / "models" / f"{model}.npz"


def save_model(model: Model, path: str | os.PathLike[str], overwrite: bool = False) -> None:
    settings, arrays = model.to_bundle()
    header = {"method": model.method, "settings": settings, "recipe": model.recipe}
    write_archive(
        path, header, {name: _narrow_losslessly(array) for name, array in arrays.items()}, overwrite
    )


def _narrow_losslessly(array: np.ndarray) -> np.ndarray:
    """Return `array` as float16 if that is lossless, and unchanged otherwise."""
    with np.errstate(over="ignore"):
        half = array.astype(np.float16)
    return half if np.array_equal(half, array) else array


def write_archive(
    path: str | os.PathLike[str], header: dict[str, Any], arrays: Arrays, overwrite: bool
) -> None:
    text = json.dumps({"sparseup": FORMAT, **header})
    with atomic_write(path, overwrite=overwrite) as stream:
        np.savez(stream, header=np.frombuffer(text.encode(), np.uint8), **arrays)  # type: ignore[arg-type]


def read_archive(path: Path) -> tuple[dict[str, Any], Arrays]:
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise BundleError(f"{path}: is not a file, so it is not a sparseup model.")
        with path.open("rb") as stream, np.lib.npyio.NpzFile(stream) as archive:
            assert archive.zip is not None
            if sum(member.file_size for member in archive.zip.infolist()) > MAX_UNPACKED_BYTES:
                raise BundleError(
                    f"{path}: unpacked size exceeds the limit of {MAX_UNPACKED_BYTES >> 20} MB."
                )
            arrays = {name: np.asarray(archive[name]) for name in archive}
        header = json.loads(arrays.pop("header").tobytes())
        is_newer = header["sparseup"] > FORMAT
    except BundleError:
        raise
    except OSError as error:
        hint = f"The shipped models are {', '.join(SHIPPED)}." if isinstance(error, FileNotFoundError) else ""
        raise BundleError.from_os_error(path, error, hint) from error
    except (KeyError, TypeError) as error:
        raise BundleError(f"{path}: is not a sparseup model.") from error
    except Exception as error:  # zipfile, zlib, NumPy and json each raise their own type for corrupt data.
        cause = (
            "is not a sparseup model, or is truncated"
            if isinstance(error, zipfile.BadZipFile)
            else "is corrupt"
        )
        raise BundleError(f"{path}: {cause}.") from error
    if is_newer:
        raise BundleError(
            f"{path}: has format {header['sparseup']}, and this release reads {FORMAT}. Upgrade sparseup."
        )
    return header, arrays


def _load_bundle(path: Path) -> Model:
    header, arrays = read_archive(path)
    method, settings, recipe = (header.get(name) for name in ("method", "settings", "recipe"))
    if method not in METHODS or not isinstance(settings, dict) or not isinstance(recipe, dict):
        raise BundleError(
            f"{path}: header must have `settings`, `recipe` and a `method` of {', '.join(METHODS)}."
        )
    model_class = getattr(importlib.import_module(f"sparseup.methods.{method}"), f"{method.title()}Model")
    arrays = {name: a.astype(np.float32) if a.dtype == np.float16 else a for name, a in arrays.items()}
    try:
        return model_class.from_bundle(
            *model_class.migrate_bundle(header["sparseup"], settings, arrays), recipe
        )
    except BundleError as error:
        raise BundleError(f"{path}: is corrupt: {error}.") from None


@functools.cache
def _load_shipped(name: str) -> Model:
    return _load_bundle(get_bundle_path(name))
