"""Every use of private Numba and llvmlite APIs. Check this file before raising their version bounds."""

import ctypes
from typing import Any

STANDALONE_OPTIONS = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
"""Numba's options for code that depends on neither its runtime nor Python's."""
ENTRY = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.py_object)
"""Numba's calling convention: pointers to the result and to an exception, then the argument. The return status is
positive if there was an exception.
"""

WORD = ctypes.sizeof(ctypes.c_void_p)
TUPLE_ITEMS = tuple.__basicsize__
ARRAY_DATA, ARRAY_SHAPE, ARRAY_STRIDES = (object.__basicsize__ + WORD * field for field in (0, 2, 3))
"""Field offsets in PyTupleObject and PyArrayObject, which are part of the extension ABI."""


def extract_machine_code(dispatcher: Any) -> bytes:
    """Return the symbol of the dispatcher's only overload, a NUL byte, and the object file."""
    (result,) = dispatcher.overloads.values()
    _, _, (contents, _) = result.library.serialize_using_object_code()
    return result.fndesc.mangled_name.encode() + b"\0" + contents


def create_loop_metadata(module: Any, hint: str) -> Any:
    """Return an `llvm.loop` metadata node for `hint`. LLVM requires its first operand to be the node itself."""
    node = module.add_metadata([f"loop {len(module.metadata)}"])  # Unique, or llvmlite would deduplicate it.
    node.operands = (node, module.add_metadata([hint]))
    # llvmlite hashes a node by its operands, which recurses forever on a self-reference.
    node.__class__ = type("SelfReferencingNode", (type(node),), {"__hash__": object.__hash__})
    return node


def set_attribute(function: Any, name: str, value: object) -> None:
    """Set a string attribute on an LLVM function. llvmlite's `add` rejects unknown attributes."""
    set.add(function.attributes, f'"{name}"="{value}"')
