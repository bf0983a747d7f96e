"""The same pixels on every processor. Each case is a process, since Numba chooses its target once."""

import json
import os
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from sparseup.kernels.compiler import processor
from sparseup.restoration.estimator import Estimator
from sparseup.training.unrolled.estimator import initialise_weights
from tests.samples import load_photograph

AVX2 = "+sse4.2,+avx,+avx2,+fma"
AVX512 = f"{AVX2},+avx512f,+avx512bw,+avx512vl,+avx512dq"
TARGETS = {
    "sse2": ("x86-64", "+sse2", "pmaddwd"),
    "avx2": ("haswell", AVX2, "vpmaddwd\t%ymm"),
    "avx-vnni": ("alderlake", f"{AVX2},+avxvnni", "{vex}\tvpdpbusd"),
    "avx-512": ("skylake-avx512", AVX512, "vpmaddwd\t%zmm"),
    "avx-512-vnni": ("cascadelake", f"{AVX512},+avx512vnni", "vpdpbusd\t%zmm"),
    "amx": ("sapphirerapids", f"{AVX512},+avx512vnni,+amx-tile,+amx-int8", "tdpbusd\t%tmm"),
}
SCRIPT = """
import json, sys
import numpy as np
from sparseup.kernels.compiler import kernel, lowering, processor
from sparseup.restoration.estimator import Estimator
from sparseup.training.unrolled.estimator import initialise_weights
from tests import reference
from tests.samples import make_random_network

if sys.argv[1] == "compile":
    kernel._link = lambda machine_code: lambda *arguments: 0
    processor._request_amx_permission = lambda: True
network = make_random_network(depth=2, guarded=True, flat_threshold=380)
coder = network.pack_quantised(np.ones((3, 2, 16)))
tile, out = np.random.default_rng(0).integers(0, 256, (18, 41, 3), np.uint8), np.zeros((16, 62, 3), np.uint8)
kernels, compiled = [], lowering.compile_dispatcher
lowering.compile_dispatcher = lambda *key: kernels.append(compiled(*key)) or kernels[-1]
coder(tile, out)
same = bool((out == reference.upscale_quantised(network, np.ones((3, 2, 16)), tile)).all())
estimator = Estimator(initialise_weights(np.random.default_rng(0)))
estimate = estimator.predict_vector(tile[None, :, :18], 0) if sys.argv[1] == "run" else out
print(json.dumps([same, estimate.tobytes().hex(), "".join(kernels[0].inspect_asm().values())]))
"""


def run_python(script, *arguments, **environment):
    command, root = [sys.executable, "-c", script, *arguments], Path(__file__).parents[2]
    return subprocess.run(command, env=os.environ | environment, cwd=root, capture_output=True, text=True)


def is_runnable(target):
    return set(TARGETS[target][1].split(",")) <= set(processor.get_target()[2].split(","))


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="these are x86 targets")
@pytest.mark.parametrize("target", TARGETS)
def test_each_target_uses_its_instruction_and_gives_the_same_pixels_and_diagnosis(target, tmp_path):
    name, features, instruction = TARGETS[target]
    settings = {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features, "SPARSEUP_CACHE": str(tmp_path)}
    process = run_python(SCRIPT, "run" if is_runnable(target) else "compile", **settings)
    assert process.returncode == 0, process.stderr
    same, estimate, assembly = json.loads(process.stdout)
    assert instruction in assembly
    assert "vnni" not in features or "vpmaddwd" not in assembly
    if not is_runnable(target):
        pytest.skip("it compiles, but this processor cannot run it")
    tile = np.random.default_rng(0).integers(0, 256, (18, 41, 3), np.uint8)
    assert same
    assert (
        estimate
        == Estimator(initialise_weights(np.random.default_rng(0)))
        .predict_vector(tile[None, :, :18], 0)
        .tobytes()
        .hex()
    )


def test_amx_is_unused_where_the_system_denies_it():
    script = """
from sparseup.kernels.compiler import processor
processor._request_amx_permission = lambda: False
print(processor.get_processor().has_amx)
"""
    name, features, _ = TARGETS["amx"]
    assert run_python(script, NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES=features).stdout.strip() == "False"


def test_bounds_checking_covers_vector_code():
    script = """
import numpy as np
from sparseup.image import resample
taps = resample.compute_taps(4, 8)
resample.resample(np.zeros((4, 4, 1), np.uint8), taps, taps, np.zeros((8, 8, 1), np.uint8))
print("fits")
resample.resample(np.zeros((4, 4, 1), np.uint8), taps, taps, np.zeros((9, 8, 1), np.uint8))
"""
    process = run_python(script, NUMBA_BOUNDSCHECK="1")
    assert process.stdout.strip() == "fits"
    assert "IndexError" in process.stderr


def test_kernels_compile_when_numbas_jit_is_disabled(tmp_path):
    script = """
import numba, numpy as np
from sparseup.kernels import channels, png
png.filter_rows(np.full((1, 3), 7, np.uint8), np.full(3, 5, np.uint8), 3, filtered := np.zeros((1, 4), np.uint8))
channels.copy_pixels(np.full((1, 1, 1), 9, np.uint8), copied := np.zeros((1, 1, 2), np.uint8))
print(filtered.tolist(), copied.tolist(), bool(numba.config.DISABLE_JIT))
"""
    process = run_python(script, NUMBA_DISABLE_JIT="1", SPARSEUP_CACHE=str(tmp_path))
    assert process.stdout.strip() == "[[2, 2, 2, 2]] [[[9, 9]]] True", process.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="prctl is specific to Linux")
def test_denied_executable_memory_is_a_one_line_error_and_leaves_no_file(tmp_path):
    script = """
import ctypes, runpy, sys
PR_SET_MDWE, PR_MDWE_REFUSE_EXEC_GAIN = 65, 1
if ctypes.CDLL(None).prctl(*map(ctypes.c_ulong, (PR_SET_MDWE, PR_MDWE_REFUSE_EXEC_GAIN, 0, 0, 0))):
    sys.exit(77)
runpy.run_module("sparseup", run_name="__main__")
"""
    Image.fromarray(load_photograph(size=24)).save(tmp_path / "in.png")
    process = run_python(script, "upscale", str(tmp_path / "in.png"), str(tmp_path / "out.png"))
    if process.returncode == 77:
        pytest.skip("PR_SET_MDWE needs Linux 6.3")
    assert process.returncode == 1
    assert "denies executable memory" in process.stderr and process.stderr.count("\n") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["in.png"]
