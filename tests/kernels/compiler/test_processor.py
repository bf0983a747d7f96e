import llvmlite.binding as llvm
import pytest

from sparseup.kernels.compiler.processor import get_processor

LINUX, MAC = "aarch64-unknown-linux-gnu", "arm64-apple-darwin24.0.0"
HOST = "+crc,+fp-armv8,+neon"
"""The features that LLVM reports for any Arm host on Linux."""
WITH = (
    "cortex-a55 cortex-a76 cortex-a77 cortex-a710 cortex-a725 cortex-x925 neoverse-n1 ampere1 oryon-1 tsv110"
)
WITHOUT = "generic cortex-a53 cortex-a72 cortex-a73 a64fx thunderx2t99"


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        *(((LINUX, name, HOST), "dotprod") for name in WITH.split()),
        *(((LINUX, name, HOST), "portable") for name in WITHOUT.split()),
        ((LINUX, "gb10", HOST), "dotprod"),
        ((LINUX, "generic", f"{HOST},+dotprod"), "dotprod"),
        ((LINUX, "cortex-a76", f"{HOST},-dotprod"), "portable"),
        ((MAC, "apple-m1", ""), "dotprod"),
        ((MAC, "apple-m4", ""), "dotprod"),
    ],
    ids=lambda value: value if isinstance(value, str) else value[1],
)
def test_arm_processors_that_have_dot_products_get_them(target, expected, monkeypatch):
    if target[1] == "gb10" and llvm.llvm_version_info[0] < 21:
        pytest.skip("this LLVM does not know the name")
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        llvm.Target.from_triple(LINUX)
    except RuntimeError:
        pytest.skip("this llvmlite cannot compile for Arm")
    monkeypatch.setattr("sparseup.kernels.compiler.processor.get_target", lambda: target)
    assert get_processor.__wrapped__().name == expected
