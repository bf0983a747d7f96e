"""The headline speeds, on two threads and as ratios within one run: python -m tests.benchmarks.speed [PART...]

The parts are arrays, command, 16-bit, small-files, enhance and determinism. The input is a 1920x1080 mosaic of B100
and Urban20, which has little flat area to skip. The noisy mosaic adds Gaussian noise of 8 levels.
"""

import hashlib
import shutil
import sys
from functools import partial
from statistics import fmean

import imagecodecs
import numpy as np
from PIL import Image

import sparseup
from sparseup.methods.bundle import SHIPPED
from tests.benchmarks import directories, peers, rivals
from tests.benchmarks.workload import (
    UPSCALE,
    get_data_directory,
    make_mosaic,
    measure_command,
    run_parts,
    time_interleaved,
)

THREADS, NOISE = 2, 8


def _prepare_upscale(pixels, scale=2, **options):
    return partial(sparseup.upscale, pixels, scale, threads=THREADS, **options)


def benchmark_arrays(scratch):
    """array to array at x2, diagnosis included, against OpenVINO on each model's rival"""
    print("| Model | Rival | OpenVINO, s | Clean, s | Ratio | Noisy, s | Ratio |")
    for model, network in rivals.RIVALS.items():
        rival, clean, noisy = time_interleaved(
            rivals.prepare_openvino(network, make_mosaic(), THREADS),
            *(_prepare_upscale(make_mosaic(noise), model=model) for noise in (0, NOISE)),
            rounds={"fast": 8, "default": 5, "best": 2}[model],
        )
        cells = (f"{seconds:.3f} | {rival / seconds:.2f}x |" for seconds in (clean, noisy))
        print(f"| `{model}` | {network} | {rival:.3f} |", *cells, flush=True)


def benchmark_command(scratch):
    """the complete command, 1080p PNG to 4K PNG, against a script on OpenVINO"""
    peers.compare_commands(scratch, ["openvino"])


def benchmark_16_bit(scratch):
    """the time of 16-bit RGB over that of 8-bit, and its PSNR at x2 against the float32 path's"""
    low_bytes = np.random.default_rng(0).integers(256, size=make_mosaic().shape, dtype=np.uint16)
    inputs = make_mosaic(), np.uint16(make_mosaic()) << 8 | low_bytes
    directory = get_data_directory() / "images/test"
    paths = sorted((directory / "b100").iterdir())[::5] + sorted((directory / "urban20").iterdir())[::2]
    pairs = [_make_16_bit_pair(path) for path in paths]
    for model in rivals.RIVALS:
        seconds_8, seconds_16 = time_interleaved(
            *(_prepare_upscale(pixels, model=model) for pixels in inputs), rounds=3
        )
        # Float input takes the float32 path. `content` stops it from counting as scientific data.
        integer, floating = (
            fmean(
                _compute_psnr(sparseup.upscale(low_res.astype(dtype), model=model, content="photo"), high_res)
                for low_res, high_res in pairs
            )
            for dtype in (np.uint16, np.float32)
        )
        print(
            f"  {model}: {seconds_16:.3f} s against {seconds_8:.3f} s: {seconds_16 / seconds_8:.2f}x;"
            f" {integer:.3f} dB against {floating:.3f}: {integer - floating:+.3f}",
            flush=True,
        )


def _make_16_bit_pair(path):
    """Return a bicubic downscale by 2 with 16 significant bits, and the 320x320 crop that it was made from."""
    high_res = imagecodecs.imread(path)[:320, :320, :3] * np.float32(257)
    planes = [
        Image.fromarray(high_res[..., c]).resize((160, 160), Image.Resampling.BICUBIC) for c in range(3)
    ]
    return np.rint(np.dstack(planes)).clip(0, 65535), high_res


def _compute_psnr(result, ground_truth):
    return -10 * np.log10(np.mean(np.square((result.clip(0, 65535) - ground_truth) / 65535, dtype=float)))


def benchmark_small_files(scratch):
    """2,000 PNGs of 64x64, against OpenCV's ESPCN on two processes"""
    source, output = (
        directories.make_input_directory(scratch, 2000, 64, 64),
        directories.reset_output(scratch),
    )
    output.mkdir()
    commands = [*UPSCALE, "-j", THREADS], directories.get_opencv_command()
    # Nothing is deleted between the runs: ext4 creates files slowly just after that.
    runs = [
        [
            measure_command(*command, source, output / f"{run}-{index}")
            for index, command in enumerate(commands)
        ]
        for run in range(2)
    ]
    ours, rival = np.min(runs, 0)[:, 0]
    print(f"  {ours:.2f} s against {rival:.2f} s: {rival / ours:.2f}x as fast")
    shutil.rmtree(output)


def benchmark_enhance(scratch):
    """640x360 at x4, against OpenVINO on realesr-general-x4v3"""
    pixels = make_mosaic()[:360, :640].copy()
    models = [name for name in (*rivals.RIVALS, "enhance") if name in SHIPPED]
    rival, *ours = time_interleaved(
        rivals.prepare_openvino("realesr-general-x4v3", pixels, THREADS, scale=None),
        *(_prepare_upscale(pixels, 4, model=model) for model in models),
        rounds=2,
    )
    for model, seconds in zip(models, ours, strict=True):
        print(f"  {model}: {seconds:.3f} s against {rival:.3f} s: {rival / seconds:.1f}x")


def benchmark_determinism(scratch):
    """whether tile sizes and thread counts give the same pixels. The digests must also agree between machines"""
    for name, pixels in {"8-bit": make_mosaic(NOISE), "16-bit": make_mosaic() * np.uint16(257)}.items():
        digests = {
            hashlib.sha256(sparseup.upscale(pixels[:600, :900], threads=threads, **tiling)).hexdigest()[:16]
            for threads, tiling in ((1, {}), (2, {}), (2, {"tile": 97}), (3, {"tile": 250}))
        }
        print(f"  {name}: {'the same' if len(digests) == 1 else 'DIFFERENT'}:", *digests)
        if len(digests) > 1:
            sys.exit(1)


if __name__ == "__main__":
    run_parts(
        [
            benchmark_arrays,
            benchmark_command,
            benchmark_16_bit,
            benchmark_small_files,
            benchmark_enhance,
            benchmark_determinism,
        ]
    )
