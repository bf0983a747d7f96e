"""Compile a kernel with Numba, as a function of the address of a Python tuple of NumPy arrays."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numba
from numba.core import cgutils, types
from numba.extending import intrinsic, overload

from sparseup.kernels.compiler import private
from sparseup.kernels.compiler.processor import get_processor, get_target
from sparseup.kernels.compiler.routines import ROUTINES, ArgumentType, emit
from sparseup.kernels.compiler.vector import Array, Code, Value


def compile_dispatcher(source: Callable[..., None] | str, argument_types: Sequence[ArgumentType]) -> Any:
    """Return Numba's dispatcher for a function, or for the routine registered under the key `source`."""
    # NUMBA_DISABLE_JIT is for debugging the host program's own functions. A kernel cannot run as Python.
    is_disabled, numba.config.DISABLE_JIT = numba.config.DISABLE_JIT, False
    try:
        return _compile_entry(source, argument_types)
    finally:
        numba.config.DISABLE_JIT = is_disabled


def _compile_entry(source: Callable[..., None] | str, argument_types: Sequence[ArgumentType]) -> Any:
    compiler = numba.njit(error_model="numpy", **private.STANDALONE_OPTIONS)
    unpack = _build_unpacker(argument_types)
    if isinstance(source, str):

        def run_entry(address: int) -> None:
            _emit(source, unpack(address))
    else:
        function = compiler(source)

        def run_entry(address: int) -> None:
            function(*unpack(address))

    dispatcher = compiler(run_entry)
    dispatcher.compile((types.intp,))
    return dispatcher


def _build_unpacker(argument_types: Sequence[ArgumentType]) -> Any:
    """Return an intrinsic that reads the arguments directly from their Python objects."""
    tuple_type = types.Tuple(
        [
            types.Array(numba.from_dtype(dtype), ndim, "C" if contiguous else "A")
            if ndim
            else numba.from_dtype(dtype)
            for dtype, ndim, contiguous in argument_types
        ]
    )

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def load_word(address: Any, offset: int) -> Any:
            field_address = builder.add(address, cgutils.intp_t(offset))
            return builder.load(builder.inttoptr(field_address, cgutils.intp_t.as_pointer()))

        def load_argument(index: int, numba_type: Any) -> Any:
            array = load_word(values[0], private.TUPLE_ITEMS + index * private.WORD)
            element = context.get_data_type(getattr(numba_type, "dtype", numba_type))
            data = builder.inttoptr(load_word(array, private.ARRAY_DATA), element.as_pointer())
            if not isinstance(numba_type, types.Array):
                return context.unpack_value(builder, numba_type, data)
            shape, strides = (
                [load_word(load_word(array, field), axis * private.WORD) for axis in range(numba_type.ndim)]
                for field in (private.ARRAY_SHAPE, private.ARRAY_STRIDES)
            )
            fields = context.make_array(numba_type)(context, builder)
            fields.data, fields.itemsize = data, cgutils.intp_t(context.get_abi_sizeof(element))
            fields.nitems = functools.reduce(builder.mul, shape)
            fields.shape, fields.strides = (cgutils.pack_array(builder, item) for item in (shape, strides))
            return fields._getvalue()

        return context.make_tuple(
            builder, tuple_type, [load_argument(*item) for item in enumerate(tuple_type)]
        )

    return intrinsic(lambda typing, address: (tuple_type(address), generate))


@intrinsic(prefer_literal=True)
def _emit(typing: Any, key: Any, arguments: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        fail = functools.partial(context.call_conv.return_user_exc, builder, IndexError)
        code = Code(builder, fail if numba.config.BOUNDSCHECK else None)

        def wrap_argument(numba_type: Any, raw: Any) -> Array | Value:
            if not isinstance(numba_type, types.Array):
                return Value(code, raw)
            fields = context.make_array(numba_type)(context, builder, raw)
            shape, strides = (cgutils.unpack_tuple(builder, item) for item in (fields.shape, fields.strides))
            return Array(code, str(numba_type.dtype), fields.data, shape, strides)

        _, model, features = get_target()
        attributes = {
            # The routine chooses its instructions for this processor, regardless of Numba's settings.
            "target-cpu": model,
            # Tuned for Intel, LLVM would split each vpdpwssd in two, to shorten a chain that is not the bottleneck.
            "target-features": features + ",+fast-dpwssd" * (get_processor().name == "vnni"),
            # Without this, LLVM splits 512-bit vectors in two on Intel processors.
            "min-legal-vector-width": 32 * get_processor().lanes,
            # Otherwise vectors spill to slots that are only 16-byte aligned, and many of those cross a cache line.
            "stackrealign": "",
        }
        for name, value in attributes.items():
            private.set_attribute(builder.function, name, value)
        ROUTINES[key.literal_value](
            code, *map(wrap_argument, arguments, cgutils.unpack_tuple(builder, values[1]))
        )
        return context.get_dummy_value()

    return types.none(key, arguments), generate


@overload(emit, prefer_literal=True, inline="always")
def _overload_emit(key, arguments):  # type: ignore[no-untyped-def]  # Numba compares the signatures.
    return lambda key, arguments: _emit(key, arguments)
