"""A small language of vectors, pointers and loops that emits LLVM IR. Kernels are written in it.

A *routine* is a Python function `routine(code, spec, *arguments)` that runs once, at compile time, and emits
instructions. Its Python loops unroll; each `code.loop` stays a loop. `kernel.run(routine, spec, ...)` calls it. No
operation has fast-math flags, so floats are rounded in the order written on every processor.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import llvmlite.binding
import numpy as np
from llvmlite import ir

from sparseup.kernels.compiler import private
from sparseup.kernels.compiler.processor import get_processor

_TYPES = {
    "float32": ir.FloatType(),
    "int8": ir.IntType(8),
    "uint8": ir.IntType(8),
    "int16": ir.IntType(16),
    "uint16": ir.IntType(16),
    "int32": ir.IntType(32),
    "int64": ir.IntType(64),
}
ROUNDER = float(3 << 22)
"""Adding this to a float32 of magnitude under 2**22 leaves the nearest integer in the low mantissa bits."""


def _get_llvm_type(dtype: str, lanes: int | None) -> Any:
    return _TYPES[dtype] if lanes is None else ir.VectorType(_TYPES[dtype], lanes)


class Value:
    """A run-time scalar or vector."""

    def __init__(self, code: "Code", raw: Any) -> None:
        self.code, self.raw = code, raw
        vector = isinstance(raw.type, ir.VectorType)
        self.lanes: Any = raw.type.count if vector else None
        self._element = raw.type.element if vector else raw.type
        self._is_float = isinstance(self._element, ir.FloatType)
        self.element_bits: int = getattr(self._element, "width", 32)

    def _coerce(self, other: "Value | float") -> Any:
        if isinstance(other, Value):
            return other.raw
        number = ir.Constant(self._element, float(other) if self._is_float else int(other))
        return number if self.lanes is None else ir.Constant(self.raw.type, [number] * self.lanes)

    def _apply(self, integer_operation: str, float_operation: str, other: "Value | float") -> "Value":
        operation = getattr(self.code.builder, float_operation if self._is_float else integer_operation)
        return Value(self.code, operation(self.raw, self._coerce(other)))

    def _compare(self, operator: str, other: "Value | float") -> "Value":
        compare = self.code.builder.fcmp_ordered if self._is_float else self.code.builder.icmp_signed
        return Value(self.code, compare(operator, self.raw, self._coerce(other)))

    def __add__(self, other: "Value | float") -> "Value":
        return self._apply("add", "fadd", other)

    def __sub__(self, other: "Value | float") -> "Value":
        return self._apply("sub", "fsub", other)

    def __mul__(self, other: "Value | float") -> "Value":
        return self._apply("mul", "fmul", other)

    def __truediv__(self, other: "Value | float") -> "Value":
        return self._apply("", "fdiv", other)

    __radd__, __rmul__ = __add__, __mul__

    def __floordiv__(self, other: int) -> "Value":
        return self._apply("sdiv", "", other)

    def __mod__(self, other: "Value | int") -> "Value":
        return self._apply("urem", "", other)

    def __and__(self, other: "Value | int") -> "Value":
        return self._apply("and_", "", other)

    def __or__(self, other: "Value | int") -> "Value":
        return self._apply("or_", "", other)

    def __rshift__(self, bits: int) -> "Value":
        return self._apply("lshr", "", bits)

    def __gt__(self, other: "Value | float") -> "Value":
        return self._compare(">", other)

    def __lt__(self, other: "Value | float") -> "Value":
        return self._compare("<", other)

    def __abs__(self) -> "Value":
        if not self._is_float:
            return self.maximum(Value(self.code, self._coerce(0)) - self)
        name = "llvm.fabs.f32" if self.lanes is None else f"llvm.fabs.v{self.lanes}f32"
        return self.code.call(name, self.raw.type, self.raw)

    def where(self, condition: "Value", otherwise: "Value | float") -> "Value":
        return Value(self.code, self.code.builder.select(condition.raw, self.raw, self._coerce(otherwise)))

    def is_none_set(self) -> "Value":
        """Return whether no lane of a boolean vector is set."""
        bits = Value(self.code, self.code.builder.bitcast(self.raw, ir.IntType(self.lanes)))
        return bits._compare("==", 0)

    def maximum(self, low: "Value | float") -> "Value":
        return self.where(self > low, low)

    def minimum(self, high: "Value | float") -> "Value":
        return self.where(self < high, high)

    def fma(self, left: "Value", right: "Value | float") -> "Value":
        """Return self + left * right, fused where the processor has FMA, so rounding differs between processors."""
        if not get_processor().has_fma:
            return self + left * right
        name = "llvm.fma.f32" if self.lanes is None else f"llvm.fma.v{self.lanes}f32"
        return self.code.call(name, self.raw.type, left.raw, left._coerce(right), self.raw)

    def shift_right_signed(self, bits: "Value | int") -> "Value":
        return self._apply("ashr", "", bits)

    def add_saturating(self, other: "Value") -> "Value":
        """Add signed integer vectors, and clamp to the range of their type."""
        return self.code.call(
            f"llvm.sadd.sat.v{self.lanes}i{self.element_bits}", self.raw.type, self.raw, other.raw
        )

    def saturate_to_int16(self) -> "Value":
        return self.maximum(-(2**15)).minimum(2**15 - 1).convert("int16")

    def multiply_q15(self, factor: "Value") -> "Value":
        """Return (self * factor + 2**14) >> 15 for int16 vectors, where `factor` is not negative."""
        name = get_processor().name
        if name in ("avx", "vnni"):
            lanes, instruction = (
                (8, "x86.ssse3.pmul.hr.sw.128") if self.lanes % 16 else (16, "x86.avx2.pmul.hr.sw")
            )
        elif name == "dotprod":
            lanes, instruction = 8, "aarch64.neon.sqrdmulh.v8i16"
        else:
            return ((self.convert("int32") * factor.convert("int32") + 2**14) >> 15).convert("int16")
        parts = [
            [vector.shuffle_lanes(range(first, first + lanes)).raw for vector in (self, factor)]
            for first in range(0, self.lanes, lanes)
        ]
        return self.code.join([self.code.call(f"llvm.{instruction}", a.type, a, b) for a, b in parts])

    def count_trailing_zeros(self) -> "Value":
        return Value(self.code, self.code.builder.cttz(self.raw, ir.IntType(1)(0)))

    def count_ones(self) -> "Value":
        return Value(self.code, self.code.builder.ctpop(self.raw))

    def sqrt(self) -> "Value":
        return self.code.call(f"llvm.sqrt.v{self.lanes}f32", self.raw.type, self.raw)

    def shuffle_lanes(self, lanes: Sequence[int], other: "Value | None" = None) -> "Value":
        """Return a vector of the given `lanes`, indexed through this vector and then `other`."""
        mask = ir.Constant(_get_llvm_type("int32", len(lanes)), list(lanes))
        return Value(self.code, self.code.builder.shuffle_vector(self.raw, (other or self).raw, mask))

    def extract_lane(self, index: int) -> "Value":
        return Value(self.code, self.code.builder.extract_element(self.raw, _TYPES["int32"](index)))

    def reduce_lanes(self, combine: Callable[["Value", "Value"], "Value"], lanes: int = 1) -> "Value":
        """Combine the two halves of the vector repeatedly, until `lanes` lanes remain."""
        if self.lanes == lanes:
            return self
        half = self.lanes // 2
        return combine(
            self.shuffle_lanes(range(half)), self.shuffle_lanes(range(half, 2 * half))
        ).reduce_lanes(combine, lanes)

    def splat(self, lanes: int) -> "Value":
        """Return a vector with this scalar in each of `lanes` lanes."""
        undefined = ir.Constant(ir.VectorType(self._element, 1), None)
        return Value(
            self.code, self.code.builder.insert_element(undefined, self.raw, _TYPES["int32"](0))
        ).shuffle_lanes([0] * lanes)

    def view(self, dtype: str) -> "Value":
        """Reinterpret the bits as a vector of `dtype`."""
        bits = self.lanes * self.element_bits
        target = _get_llvm_type(dtype, bits // (8 * np.dtype(dtype).itemsize))
        return Value(self.code, self.code.builder.bitcast(self.raw, target))

    def convert(self, dtype: str, unsigned: bool = False) -> "Value":
        """Convert to `dtype`. Narrowing an integer keeps its low bits, and floats are truncated towards zero."""
        builder, target = self.code.builder, _get_llvm_type(dtype, self.lanes)
        if target == self.raw.type:
            return self
        if self._is_float:
            cast = builder.fptosi
        elif dtype == "float32":
            cast = builder.uitofp if unsigned else builder.sitofp
        elif _TYPES[dtype].width < self._element.width:
            cast = builder.trunc
        else:
            cast = builder.zext if unsigned else builder.sext
        return Value(self.code, cast(self.raw, target))

    def to_integers(self, dtype: str, low: int, high: int) -> "Value":
        """Return the nearest integers, clamped to low..high, of floats that already have ROUNDER added."""
        integer = self.view("int32") - int(np.float32(ROUNDER).view(np.int32))
        return integer.maximum(low).minimum(high).convert(dtype)


Index = Value | int


class Pointer:
    """An address inside an array. Offsets are in bytes."""

    def __init__(self, array: "Array", offset: Value) -> None:
        self._array, self._offset, self.dtype = array, offset, array.dtype

    def __add__(self, offset: Index) -> "Pointer":
        return Pointer(self._array, self._offset + offset)

    def get_address(self, llvm_type: Any, size: Index) -> Any:
        """Return an LLVM pointer to `llvm_type`. `size` is the access size in bytes, for bounds checking."""
        code = self._array.code
        if code.fail:
            start, stop = self._array.get_extent()
            for outside in (self._offset < start, self._offset + size > stop):
                with code.when(outside):
                    code.fail()
        data = code.builder.bitcast(self._array.data, ir.IntType(8).as_pointer())
        return code.builder.bitcast(code.builder.gep(data, [self._offset.raw]), llvm_type.as_pointer())

    def load(self, lanes: int | None = None, dtype: str | None = None) -> Value:
        dtype, code = dtype or self._array.dtype, self._array.code
        pointer = self.get_address(_get_llvm_type(dtype, lanes), (lanes or 1) * np.dtype(dtype).itemsize)
        return Value(code, code.builder.load(pointer, align=1))

    def prefetch(self) -> None:
        # A read, into the L2 cache, of data.
        hints = (_TYPES["int32"](number) for number in (0, 2, 1))
        self._array.code.call("llvm.prefetch.p0", ir.VoidType(), self.get_address(ir.IntType(8), 1), *hints)

    def broadcast(self, lanes: int, dtype: str | None = None) -> Value:
        return self.load(1, dtype).shuffle_lanes([0] * lanes)

    def store(self, value: Value) -> None:
        pointer = self.get_address(value.raw.type, (value.lanes or 1) * value.element_bits // 8)
        self._array.code.builder.store(value.raw, pointer, align=1)


class Array:
    """An argument array. `array[i, j]` points at [i, j, 0, ...]."""

    def __init__(
        self, code: "Code", dtype: str, data: Any, shape: Sequence[Any], strides: Sequence[Any]
    ) -> None:
        self.code, self.dtype, self.data = code, dtype, data
        self.shape, self.strides = ([Value(code, raw) for raw in values] for values in (shape, strides))

    def __getitem__(self, indices: Index | tuple[Index, ...]) -> Pointer:
        indices = indices if isinstance(indices, tuple) else (indices,)
        offsets = (stride * index for stride, index in zip(self.strides, indices, strict=False))
        return Pointer(self, sum(offsets, self.code.make_constant(0)))

    def get_ring_row(self, row: Value, *indices: Index) -> Pointer:
        """Point at `row` modulo the length of a ring buffer, which must be a power of two."""
        return self[row & self.shape[0] - 1, *indices]

    def get_extent(self) -> tuple[Value, Value]:
        """Return the byte offsets at which the array's memory starts and stops."""
        start, stop = self.code.make_constant(0), self.code.make_constant(np.dtype(self.dtype).itemsize)
        for stride, size in zip(self.strides, self.shape, strict=True):
            span = stride * (size - 1)
            start, stop = start + span.minimum(0), stop + span.maximum(0)
        return start, stop


class Variable:
    """A mutable, loop-carried value. LLVM keeps it in a register."""

    def __init__(self, start: Value) -> None:
        self._code = start.code
        builder = start.code.builder
        block = builder.block
        builder.position_at_start(builder.function.entry_basic_block)
        self._slot = builder.alloca(start.raw.type)
        builder.position_at_end(block)
        self.value = start

    @property
    def value(self) -> Value:
        return Value(self._code, self._code.builder.load(self._slot))

    @value.setter
    def value(self, value: Value) -> None:
        self._code.builder.store(value.raw, self._slot)


class Code:
    """The function being emitted. With bounds checking on, `fail` emits the error return."""

    def __init__(self, builder: Any, fail: Callable[[], None] | None) -> None:
        self.builder, self.fail = builder, fail

    def make_constant(self, number: float, dtype: str = "int64", lanes: int | None = None) -> Value:
        return Value(self, Value(self, ir.Constant(_get_llvm_type(dtype, lanes), None))._coerce(number))

    def make_floats(self, numbers: Sequence[float]) -> Value:
        return Value(self, ir.Constant(_get_llvm_type("float32", len(numbers)), list(numbers)))

    def call(self, name: str, result: Any, *arguments: Any) -> Value:
        llvm_type = ir.FunctionType(result, [argument.type for argument in arguments])
        module = self.builder.module
        function = module.globals.get(name) or ir.Function(module, llvm_type, name)
        return Value(self, self.builder.call(function, arguments))

    @contextlib.contextmanager
    def loop(self, stop: Index, start: Index = 0, step: int | Variable = 1) -> Iterator[Value]:
        """Emit a loop that LLVM does not unroll: the routine has already unrolled what fits in registers."""
        builder, index = self.builder, Variable(self.make_constant(0) + start)
        head, body, end = (builder.append_basic_block(name) for name in ("head", "body", "end"))
        builder.branch(head)
        builder.position_at_end(head)
        builder.cbranch((index.value < stop).raw, body, end)
        builder.position_at_end(body)
        yield index.value
        index.value += step.value if isinstance(step, Variable) else step
        hints = private.create_loop_metadata(builder.module, "llvm.loop.unroll.disable")
        builder.branch(head).set_metadata("llvm.loop", hints)
        builder.position_at_end(end)

    def when(self, condition: Value) -> Any:
        return self.builder.if_then(condition.raw)

    def pin(self, value: Value) -> Value:
        """Return `value` through an optimisation barrier.

        LLVM would otherwise reassociate integer sums and hoist loads, until the accumulators spill.
        """
        name = get_processor().name
        if name == "portable" or value.lanes * value.element_bits > 32 * get_processor().lanes:
            return value
        llvm_type, register = (
            ir.FunctionType(value.raw.type, [value.raw.type]),
            "w" if name == "dotprod" else "v",
        )
        return Value(
            self, self.builder.asm(llvm_type, "", f"={register},0,~{{memory}}", [value.raw], side_effect=True)
        )

    def join(self, vectors: Sequence[Value]) -> Value:
        """Concatenate vectors of equal length."""
        joined = vectors[0]
        for part in vectors[1:]:
            widened = part.shuffle_lanes([lane % part.lanes for lane in range(joined.lanes)])
            joined = joined.shuffle_lanes(range(joined.lanes + part.lanes), widened)
        return joined

    def add_products(self, sums: Value, inputs: Value, weights: Value) -> Value:
        """Multiply-accumulate: each lane of `sums` adds the dot product of its own bits of `inputs` and `weights`.

        A float lane contains one number, a 32-bit lane two int16 or four bytes, and a 16-bit lane two bytes. Weight
        bytes are signed. Input bytes are unsigned, except with Arm's dot product.
        """
        if sums._is_float:
            return sums.fma(inputs, weights)
        name, sum_bits, input_bits = get_processor().name, sums.element_bits, inputs.element_bits
        bits, llvm_type = sums.lanes * sum_bits, sums.raw.type

        def call(name: str, *arguments: Value) -> Value:
            return self.call(f"llvm.{name}", llvm_type, *(argument.raw for argument in arguments))

        if name == "vnni":
            if llvmlite.binding.llvm_version_info[0] < 22:
                inputs, weights = inputs.view("int32"), weights.view("int32")
            instruction = "vpdpbusd" if input_bits == 8 else "vpdpwssd"
            return self.pin(call(f"x86.avx512.{instruction}.{bits}", sums, inputs, weights))
        if name == "dotprod" and input_bits == 8:
            return self.pin(call("aarch64.neon.sdot.v4i32.v16i8", sums, inputs, weights))
        if name == "sse2" and input_bits == 16:
            return self.pin(sums + call("x86.sse2.pmadd.wd", inputs, weights))
        if name == "avx":
            instruction = {
                (8, 256): "avx2.pmadd.ub.sw",
                (8, 512): "avx512.pmaddubs.w.512",
                (16, 256): "avx2.pmadd.wd",
                (16, 512): "avx512.pmaddw.d.512",
            }[input_bits, bits]
            return self.pin(sums + call(f"x86.{instruction}", inputs, weights))
        for half in (range(first, inputs.lanes, 2) for first in (0, 1)):
            widened = inputs.shuffle_lanes(half).convert(f"int{sum_bits}", unsigned=input_bits == 8)
            sums += widened * weights.shuffle_lanes(half).convert(f"int{sum_bits}")
        return self.pin(sums)
