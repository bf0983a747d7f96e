"""The on-disk cache of machine code.

Numba's own cache misses edits to a helper in another file, raises when it has no writable directory, and can only
be read by importing Numba. This one stores one file per kernel, in a directory named by a digest of the kernel
sources, and treats any I/O error or corrupt entry as a miss.
"""

import contextlib
import functools
import hashlib
import logging
import os
import sys
import zlib
from collections.abc import Callable
from pathlib import Path

import llvmlite
import platformdirs

from sparseup.kernels.compiler.processor import get_target

log = logging.getLogger("sparseup.compile")


def load_or_compile(key: object, compile_kernel: Callable[[], bytes]) -> bytes:
    """Return the cached machine code for `key` and the target processor, calling `compile_kernel` on a miss."""
    settings = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_"))
    name = _compute_digest(key, get_target(), settings)
    with contextlib.suppress(OSError, RuntimeError, zlib.error):
        # zlib's checksum prevents corrupt machine code from running.
        return zlib.decompress((_get_cache_directory() / name).read_bytes())
    log.info("Compiling for this processor. This happens once for each type of job.")
    machine_code = compile_kernel()
    with contextlib.suppress(OSError, RuntimeError):
        _write_atomically(_get_cache_directory() / name, zlib.compress(machine_code))
    return machine_code


def _compute_digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


def _get_cache_root() -> Path:
    if override := os.environ.get("SPARSEUP_CACHE"):
        return Path(override)
    if xdg_root := os.environ.get("XDG_CACHE_HOME"):  # platformdirs ignores it on some systems.
        return Path(xdg_root, "sparseup")
    return platformdirs.user_cache_path("sparseup", appauthor=False)


@functools.cache
def _get_cache_directory() -> Path:
    # Without a home directory, "~" would be a relative path, and code would load from the working directory.
    if (root := _get_cache_root()).parts[:1] == ("~",):
        root = root.expanduser()
    sources = b"\0".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
    return root / _compute_digest(hashlib.sha256(sources).hexdigest(), sys.version, llvmlite.__version__)


def _write_atomically(path: Path, contents: bytes) -> None:
    # Readable by other users (root may build a container image), but not writable by them.
    path.parent.mkdir(mode=0o755, parents=True, exist_ok=True)
    temp_path = path.with_name(os.urandom(16).hex())
    try:
        temp_path.touch(0o644)
        temp_path.write_bytes(contents)
        temp_path.replace(path)
    finally:
        temp_path.unlink(missing_ok=True)
