"""Directories: python -m tests.benchmarks.directories [cores] [small] [large] [resume] [memory] [kills] [stop]"""

import hashlib
import random
import shutil
import signal
import subprocess
import sys
import time

from sparseup.batch import manifest
from tests.benchmarks.workload import (
    UPSCALE,
    get_data_directory,
    make_patchwork,
    measure_command,
    run_parts,
    save_png,
)

_OPENCV = """
import multiprocessing, os, sys, cv2
network, source, target = sys.argv[1:]
def work(part):
    cv2.setNumThreads(1)
    model = cv2.dnn_superres.DnnSuperResImpl_create()
    model.readModel(network)
    model.setModel("espcn", 2)
    for name in sorted(os.listdir(source))[part::2]:
        cv2.imwrite(os.path.join(target, name), model.upsample(cv2.imread(os.path.join(source, name))))
os.mkdir(target)
with multiprocessing.get_context("fork").Pool(2) as pool:
    pool.map(work, range(2), 1)
"""


def get_opencv_command():
    return [sys.executable, "-c", _OPENCV, get_data_directory() / "peers/ESPCN_x2.pb"]


def make_input_directory(scratch, count, height, width):
    path = scratch / f"{count}-of-{width}x{height}"
    for index in range(count):
        if not (path / f"{index}.png").exists():
            save_png(path / f"{index}.png", make_patchwork(height, width, index))
    return path


def reset_output(scratch):
    shutil.rmtree(scratch / "out", ignore_errors=True)
    return scratch / "out"


def compute_digests(path):
    """Hash every file but the manifest, whose lines are in order of completion."""
    files = (file for file in path.iterdir() if file.name != manifest.FILE_NAME)
    return {file.name: hashlib.sha256(file.read_bytes()).digest() for file in files}


def compare_with_opencv(scratch, source):
    measure_command(*UPSCALE, source / "0.png", f"{reset_output(scratch)}/")  # Compiles, if need be.
    seconds = {}
    for name, command in {
        "one thread": [*UPSCALE, "-j", 1],
        "two threads": [*UPSCALE, "-j", 2],
        "OpenCV ESPCN, two processes": get_opencv_command(),
    }.items():
        seconds[name], megabytes, _ = measure_command(*command, source, reset_output(scratch))
        written = sum(file.stat().st_size for file in (scratch / "out").iterdir()) / 1e6
        print(f"  {name}: {seconds[name]:.2f} s, peak {megabytes:.0f} MB, wrote {written:.0f} MB", flush=True)
    one, two, rival = seconds.values()
    print(f"  two threads are {one / two:.2f}x as fast as one, and {rival / two:.2f}x as fast as OpenCV")
    reset_output(scratch)


def benchmark_cores(scratch):
    """2,000 PNGs of 64x64 on one core and on two, start-up aside"""
    source, durations = make_input_directory(scratch, 2000, 64, 64), {}
    out = reset_output(
        scratch
    )  # Nothing is removed between the runs: ext4 is slow to make files just after that.
    startup = min(measure_command(*UPSCALE, source / "0.png", f"{out}/one-{run}/") for run in range(4))
    for threads in (1, 2):
        total = min(
            measure_command(*UPSCALE, "-j", threads, source, out / f"{threads}-{run}") for run in range(3)
        )
        durations[threads] = total.seconds - startup.seconds
        cpu_seconds = total.processor_seconds - startup.processor_seconds
        print(
            f"  -j {threads}: {durations[threads]:.2f} s, and {cpu_seconds:.2f} s of processor time",
            flush=True,
        )
    print(
        f"  {durations[1] / durations[2]:.2f}x as fast, without the {startup.seconds:.2f} s that one file takes"
    )
    reset_output(scratch)


def benchmark_resume(scratch):
    """running again on a finished directory of 20,000 files"""
    source, out = make_input_directory(scratch, 20000, 8, 8), reset_output(scratch)
    measure_command(*UPSCALE, source, out)
    seconds, megabytes, cpu_seconds = measure_command(*UPSCALE, source, out)
    print(f"  {seconds:.2f} s, {cpu_seconds:.2f} s of processor time, peak {megabytes:.0f} MB")
    reset_output(scratch)


def benchmark_small(scratch):
    """2,000 PNGs of 64x64"""
    compare_with_opencv(scratch, make_input_directory(scratch, 2000, 64, 64))


def benchmark_large(scratch):
    """50 PNGs of 1920x1080"""
    compare_with_opencv(scratch, make_input_directory(scratch, 50, 1080, 1920))


def benchmark_memory(scratch):
    """peak memory as the number of files grows"""
    for count in (2000, 20000):
        peak = measure_command(
            *UPSCALE, make_input_directory(scratch, count, 8, 8), reset_output(scratch)
        ).megabytes
        print(f"  {count} files: {peak:.0f} MB")
    reset_output(scratch)


def interrupt(source, out, count, stop):
    """Run until `out` contains `count` files, and send a signal. Returns the seconds it then took to end."""
    with subprocess.Popen([*UPSCALE, source, out]) as process:
        while process.poll() is None and not (out.exists() and len(list(out.iterdir())) >= count):
            time.sleep(0.02)
        start = time.perf_counter()
        process.send_signal(stop)
    assert process.returncode, "the run ended before it was stopped"
    return time.perf_counter() - start


def benchmark_kills(scratch):
    """2,000 files, killed five times and started again"""
    source = make_input_directory(scratch, 2000, 16, 16)
    inputs, out = compute_digests(source), reset_output(scratch)
    measure_command(*UPSCALE, source, out)
    expected = compute_digests(out)
    reset_output(scratch)
    for count in sorted(random.sample(range(1, 1700), 5)):
        interrupt(source, out, count, signal.SIGKILL)
        print(
            f"  killed at {len(list(out.glob('*.png')))} files and {len(list(out.glob('*.partial')))} partial"
        )
    measure_command(*UPSCALE, source, out)
    print(
        f"  the same files: {compute_digests(out) == expected}; the same inputs: {compute_digests(source) == inputs}"
    )
    reset_output(scratch)


def benchmark_stop(scratch):
    """how soon SIGTERM ends work on 1920x1080 files"""
    seconds = interrupt(
        make_input_directory(scratch, 50, 1080, 1920), reset_output(scratch), 3, signal.SIGTERM
    )
    print(f"  {seconds:.2f} s, with {len(list((scratch / 'out').glob('*.partial')))} partial files left")
    reset_output(scratch)


if __name__ == "__main__":
    run_parts(
        [
            benchmark_cores,
            benchmark_small,
            benchmark_large,
            benchmark_resume,
            benchmark_memory,
            benchmark_kills,
            benchmark_stop,
        ]
    )
