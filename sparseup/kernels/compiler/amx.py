"""Intel's Advanced Matrix Extensions (AMX): eight tile registers of up to 16 rows of 64 bytes."""

import contextlib
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from llvmlite import ir

from sparseup.kernels.compiler.vector import Code, Index, Pointer

REGISTER_COUNT, ROWS, ROW_BYTES = 8, 16, 64
_BYTE = ir.IntType(8)


def _call(code: Code, name: str, *arguments: Any) -> None:
    code.call(f"llvm.x86.{name}", ir.VoidType(), *arguments)


class Matrix(NamedTuple):
    """One tile register. It is usable only inside `configure_registers`."""

    code: Code
    register_index: int
    rows: int
    row_bytes: int

    def _transfer(self, name: str, pointer: Pointer, row_stride: Index) -> None:
        stride = self.code.make_constant(0) + row_stride
        address = pointer.get_address(_BYTE, stride * (self.rows - 1) + self.row_bytes)
        _call(self.code, name, _BYTE(self.register_index), address, stride.raw)

    def load(self, pointer: Pointer, row_stride: Index) -> None:
        """Load rows that are `row_stride` bytes apart. They may overlap."""
        self._transfer("tileloadd64", pointer, row_stride)

    def store(self, pointer: Pointer, row_stride: Index) -> None:
        self._transfer("tilestored64", pointer, row_stride)

    def add_products(self, inputs: "Matrix", weights: "Matrix") -> None:
        """Add to each int32 sum [i, j] the dot product of uint8 row i of `inputs` and int8 word column j of
        `weights`.
        """
        _call(self.code, "tdpbusd", *(_BYTE(matrix.register_index) for matrix in (self, inputs, weights)))


@contextlib.contextmanager
def configure_registers(code: Code, matrices: Sequence[Matrix], scratch: Pointer) -> Iterator[None]:
    """Set the shapes of all tile registers, in index order. This is slow, and overwrites 64 bytes of `scratch`."""
    layout = struct.pack(
        "<B15x8H16x8B8x", 1, *(matrix.row_bytes for matrix in matrices), *(matrix.rows for matrix in matrices)
    )
    table = ir.Constant(ir.VectorType(_BYTE, len(layout)), list(layout))
    code.builder.store(table, scratch.get_address(table.type, len(layout)), align=1)
    _call(code, "ldtilecfg", scratch.get_address(_BYTE, len(layout)))
    yield
    _call(code, "tilerelease")
