"""Load and call kernels.

Numba compiles them, but importing it takes longer than upscaling most images. So the machine code is
self-contained, and LLVM loads it from the cache without Numba. A kernel therefore takes only arrays and scalars,
allocates nothing and returns nothing. It is single-threaded, and runs without the GIL.
"""

import ctypes
import functools
import threading
from collections.abc import Callable, Hashable
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from sparseup.errors import SparseupError
from sparseup.kernels.compiler import cache, private
from sparseup.kernels.compiler.processor import get_target
from sparseup.kernels.compiler.routines import ArgumentType, register

Arguments = tuple[np.ndarray, ...]


_ENGINES: list[Any] = []
"""Execution engines. Each owns the executable memory of one kernel."""
_LOAD_LOCK = threading.Lock()
_UNUSED_ADDRESS = ctypes.addressof(_RESULT := ctypes.c_void_p())


def kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Decorate a Python function so that it is compiled on first use, without fast-math reordering.

    It may close over numbers, strings and tuples of them, which become compile-time constants.
    """

    @functools.wraps(function)
    def call(*arguments: Any) -> None:
        arrays = tuple(map(np.asarray, arguments))
        _load_kernel(function, *[(array.dtype, array.ndim, array.flags.c_contiguous) for array in arrays])(
            arrays
        )

    return call


def run(routine: Callable[..., None], spec: Hashable, *arrays: np.ndarray) -> None:
    """Run `routine`, specialised for `spec`, as a kernel. It honours strides, so `arrays` may be views."""
    _load_kernel((routine, spec), *[(array.dtype, array.ndim) for array in arrays])(arrays)


@functools.cache
def _load_kernel(source: Any, *argument_types: tuple[Any, ...]) -> Callable[[Arguments], None]:
    """Return the callable for `source`, which is a function or a (routine, spec) pair."""
    if callable(source):
        constants = [cell.cell_contents for cell in source.__closure__ or ()]
        name = f"{source.__module__}.{source.__qualname__}{constants}"
    else:
        name = source = register(*source)

    def compile_kernel() -> bytes:
        from sparseup.kernels.compiler import lowering

        return private.extract_machine_code(
            lowering.compile_dispatcher(source, [ArgumentType(*fields) for fields in argument_types])
        )

    try:
        llvm.check_jit_execution()
    except OSError as error:
        raise SparseupError(
            "This system denies executable memory (as with systemd's MemoryDenyWriteExecute or SELinux's execmem), "
            "which the compiled kernels need."
        ) from error
    with _LOAD_LOCK:
        entry = _link(cache.load_or_compile((name, argument_types), compile_kernel))

    def call(arrays: Arguments) -> None:
        if entry(_UNUSED_ADDRESS, _UNUSED_ADDRESS, arrays) > 0:
            raise IndexError(f"{name} accessed an array out of bounds.")

    return call


def _link(machine_code: bytes) -> Callable[..., int]:
    symbol, _, contents = machine_code.partition(b"\0")
    target_machine = llvm.Target.from_triple(get_target()[0]).create_target_machine(jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(contents))
    engine.finalize_object()
    _ENGINES.append(engine)
    return private.ENTRY(engine.get_function_address(symbol.decode()))
