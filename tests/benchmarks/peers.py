"""Beside other upscalers: python -m tests.benchmarks.peers [PART...]

The parts are arrays, diagnosis, others, command, conv, peak and limited.
"""

import json
import os
import subprocess
import sys
from functools import partial

import numpy as np

import sparseup
from sparseup.kernels.compiler import kernel, vector
from sparseup.kernels.compiler.processor import get_processor
from sparseup.restoration.diagnosis import CLEAN
from tests.benchmarks import rivals
from tests.benchmarks.workload import (
    UPSCALE,
    make_mosaic,
    make_patchwork,
    measure_command,
    run_parts,
    save_png,
    time_interleaved,
)
from tests.kernels.test_processors import TARGETS


def _save_for_chart(scratch, seconds):
    """Record `seconds` for `quality chart`."""
    path = scratch / "seconds.json"
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | seconds))


def compare_with_rival(model, threads):
    pixels, network = make_mosaic(), rivals.RIVALS[model]
    ours = partial(sparseup.upscale, pixels, model=model, threads=threads)
    our_seconds, theirs = time_interleaved(
        ours, rivals.prepare_openvino(network, pixels, threads), rounds=3 if model == "best" else 6
    )
    print(
        f"  {threads} thread(s): {model} {our_seconds:.3f} s, {network} {theirs:.3f} s: {theirs / our_seconds:.2f}x",
        flush=True,
    )
    return {model: our_seconds, network: theirs}


def benchmark_arrays(scratch):
    """the 1920x1080 mosaic at x2, array to array, beside OpenVINO on each model's rival"""
    for threads in (1, 2):
        for model in rivals.RIVALS:
            _save_for_chart(scratch, compare_with_rival(model, threads))


def benchmark_diagnosis(scratch):
    """its fraction of `default`'s time for 1920x1080 RGB at x2, on one thread and on two"""
    pixels = make_mosaic()
    upscale_calls = (partial(sparseup.upscale, pixels, threads=threads) for threads in (1, 2))
    part, *totals = time_interleaved(partial(sparseup.diagnose, pixels), *upscale_calls, rounds=8)
    print(f"  {part * 1e3:.1f} ms:", *(f"{part / value:.1%}" for value in totals))


def benchmark_limited(scratch):
    """the same on two threads, with both limited to older instructions. The host must have AVX-512 VNNI and AVX-VNNI"""
    sets = {
        "avx2": "AVX2",
        "avx-vnni": "AVX2_VNNI",
        "avx-512": "AVX512_CORE",
        "avx-512-vnni": "AVX512_CORE_VNNI",
    }
    for target, theirs in sets.items():
        print(f" {target}", flush=True)
        name, features, _ = TARGETS[target]
        limits = {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features, "ONEDNN_MAX_CPU_ISA": theirs}
        script = (
            "from tests.benchmarks.peers import *\nfor model in rivals.RIVALS: compare_with_rival(model, 2)"
        )
        subprocess.run([sys.executable, "-c", script], env=os.environ | limits, check=True)


def benchmark_others(scratch):
    """1920x1080 RGB at x2, array to array, on two threads"""
    pixels = make_mosaic()
    runs = {
        name: partial(sparseup.upscale, pixels, model=name, threads=2) for name in ("conv", "fast", "default")
    } | {
        "Pillow Lanczos": rivals.prepare_pillow(pixels),
        "libvips Lanczos": rivals.prepare_libvips(pixels),
        "OpenCV ESPCN": rivals.prepare_opencv(pixels, 2),
        "ONNX Runtime ECBSR_M4C32": rivals.prepare_onnxruntime("ECBSR_M4C32", pixels, 2),
    }
    seconds = dict(zip(runs, time_interleaved(*runs.values(), rounds=2), strict=True))
    for name, value in seconds.items():
        print(f"  {name}: {value:.3f} s")
    _save_for_chart(scratch, {name: value for name, value in seconds.items() if name not in rivals.RIVALS})


def benchmark_command(scratch):
    """the complete command, 1080p PNG to 4K PNG, beside scripts"""
    compare_commands(scratch, ["openvino", "opencv"])


def compare_commands(scratch, rival_names):
    source = save_png(scratch / "mosaic.png", make_mosaic())
    script = [sys.executable, "-m", "tests.benchmarks.rivals"]
    commands = {"ours": [*UPSCALE, "--overwrite"]} | {name: [*script, name] for name in rival_names}
    seconds = time_interleaved(
        *(
            partial(measure_command, *arguments, source, scratch / f"{name}.png")
            for name, arguments in commands.items()
        ),
        rounds=3,
    )
    for name, value in zip(commands, seconds, strict=True):
        size = (scratch / f"{name}.png").stat().st_size / 1e6
        print(f"  {name}: {value:.2f} s, {size:.1f} MB: {value / seconds[0]:.2f}x our time")


def benchmark_conv(scratch):
    """768x512 grey at x2 on two threads, beside Pillow's bicubic"""
    pixels = make_patchwork(512, 768)[..., 1].copy()
    ours = partial(sparseup.upscale, pixels, model="conv", threads=2)
    our_seconds, theirs = time_interleaved(ours, rivals.prepare_pillow(pixels, "BICUBIC"), rounds=40)
    print(f"  {our_seconds * 1e3:.1f} ms against {theirs * 1e3:.1f} ms: {our_seconds / theirs:.2f}x its time")


def _emit_peak_loop(code, dtype, numbers):
    """Emit only independent multiply-accumulates on registers."""
    lanes = get_processor().lanes
    sum_dtype = (
        "float32" if dtype == "float32" else "int32" if get_processor().has_byte_dot_product else "int16"
    )
    inputs = [numbers[i * lanes].load(lanes, "int32").view(dtype) for i in range(7)]
    sums = [vector.Variable(numbers[i].load(lanes, "int32").view(sum_dtype)) for i in range(10)]
    with code.loop(10_000_000):
        for total in sums:
            # Each product takes a sum as its input, so that it cannot be lifted out of the loop.
            source = inputs[0] if dtype == "float32" else total.value.view(dtype)
            total.value = code.add_products(total.value, source, inputs[1])
    for i, total in enumerate(sums):
        numbers[i * lanes].store(total.value)


def benchmark_peak(scratch):
    """the models' multiply-adds a second on one thread, as a fraction of a loop that does nothing else"""
    pixels = np.random.default_rng(0).integers(0, 256, (720, 960, 3), np.uint8)  # No region is flat.
    for dtype, image in (("int8", pixels), ("float32", np.float32(pixels / 255))):
        (seconds,) = time_interleaved(partial(kernel.run, _emit_peak_loop, dtype, np.zeros(256, np.int32)))
        peak_rate = 1e8 * get_processor().lanes * 4 / np.dtype(dtype).itemsize / seconds
        for name in rivals.RIVALS:
            weights = sparseup.load_model(name).get_weights(CLEAN, 2)
            work = pixels.size / 3 * sum(weights[part].size for part in ("encoder", "steps", "decoder_x2"))
            rate = (
                work
                / time_interleaved(
                    partial(sparseup.upscale, image, model=name, threads=1, restore=False), rounds=1
                )[0]
            )
            print(
                f"  {dtype} {name}: {rate / 1e9:.0f} of {peak_rate / 1e9:.0f} billion, {rate / peak_rate:.0%}"
            )


if __name__ == "__main__":
    run_parts(
        [
            benchmark_arrays,
            benchmark_diagnosis,
            benchmark_others,
            benchmark_command,
            benchmark_conv,
            benchmark_peak,
            benchmark_limited,
        ]
    )
