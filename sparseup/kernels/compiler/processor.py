"""Detect the capabilities of the processor that Numba compiles for."""

import contextlib
import ctypes
import functools
import os
import sys
from typing import NamedTuple

import llvmlite.binding as llvm

_DOT_PRODUCT = """
declare i32 @llvm.vector.reduce.add.v16i32(<16 x i32>)
define i32 @probe(<16 x i8> %bytes) {
  %wide = sext <16 x i8> %bytes to <16 x i32>
  %squares = mul <16 x i32> %wide, %wide
  %sum = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %squares)
  ret i32 %sum
}
"""


class Processor(NamedTuple):
    name: str
    """Selects the integer multiply-accumulate instruction: vnni, avx, sse2, dotprod or portable."""
    lanes: int
    """32-bit lanes in a vector register."""
    register_count: int
    has_fma: bool
    """Whether it has a fused multiply-add."""
    has_amx: bool = False
    """Whether it has AMX, and the operating system permits its use."""

    @property
    def has_byte_dot_product(self) -> bool:
        return self.name in ("vnni", "dotprod")


def has_dot_products(triple: str, model: str, flags: str) -> bool:
    """Probe for Arm's `sdot` by compiling a dot product: LLVM infers it from `model` but seldom lists the feature."""
    machine = llvm.Target.from_triple(triple).create_target_machine(model, flags)
    return "sdot" in machine.emit_assembly(llvm.parse_assembly(_DOT_PRODUCT))


@functools.cache
def get_target() -> tuple[str, str, str]:
    """Return the LLVM triple, CPU name and features. NUMBA_CPU_NAME and NUMBA_CPU_FEATURES override them, as in
    Numba.
    """
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    model, features = os.environ.get("NUMBA_CPU_NAME", llvm.get_host_cpu_name()), ""
    if os.environ.get("NUMBA_CPU_NAME", "").lower() != "generic":
        with contextlib.suppress(RuntimeError):  # LLVM cannot list them on every system.
            features = llvm.get_host_cpu_features().flatten()
    features = os.environ.get("NUMBA_CPU_FEATURES", features)
    if "+amx-int8" in features and not _request_amx_permission():
        features = features.replace("+amx-int8", "-amx-int8")
    return llvm.get_process_triple(), model, features


def _request_amx_permission() -> bool:
    """Request AMX from Linux with arch_prctl(ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA). Return whether it is
    granted.
    """
    return sys.platform == "linux" and ctypes.CDLL(None).syscall(*map(ctypes.c_long, (158, 0x1023, 18))) == 0


@functools.cache
def get_processor() -> Processor:
    triple, model, flags = get_target()
    features = {flag[1:] for flag in flags.split(",") if flag.startswith("+")}
    if triple.startswith(("aarch64", "arm64")):
        dotprod = "dotprod" in features or has_dot_products(triple, model, flags)
        return Processor("dotprod" if dotprod else "portable", 4, 32, True)
    if {"avx512bw", "avx512vl"} <= features:
        return Processor("vnni" if "avx512vnni" in features else "avx", 16, 32, True, "amx-int8" in features)
    if {"avx2", "fma"} <= features:
        return Processor("vnni" if "avxvnni" in features else "avx", 8, 16, True)
    return Processor("sse2" if triple.startswith("x86_64") else "portable", 4, 16, False)
