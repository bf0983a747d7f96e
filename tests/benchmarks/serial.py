"""The serial fraction of writing a large file, which more cores cannot speed up.

python -m tests.benchmarks.serial [MODEL]

An image is upscaled to 24 megapixels on one thread, so that no waiting is counted. From the end of decoding, a
timer interrupts it after each millisecond of CPU time, or as often as the system allows. The handler is machine
code, so it runs immediately, and records whether the thread has the GIL and whether it is inside a task, which any
thread of the pool could have run. Time outside tasks is serial. It needs Linux or macOS.
"""

import ctypes
import signal
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import imagecodecs
import numba
import numpy as np

import sparseup
from sparseup.io import reading
from sparseup.runtime.thread_pool import Task
from tests.benchmarks.workload import make_patchwork

_counts = (ctypes.c_int64 * 5)()
"""Whether a task is running, then the sample counts by that and by the GIL."""
_has_gil = ctypes.CFUNCTYPE(ctypes.c_int)(("PyGILState_Check", ctypes.pythonapi))
_to_pointer = ctypes.CFUNCTYPE(
    ctypes.POINTER(ctypes.c_int64), ctypes.c_size_t, ctypes.c_size_t, ctypes.c_size_t
)(("memmove", ctypes.CDLL(None)))
_COUNTS_ADDRESS = ctypes.addressof(_counts)


@numba.cfunc("void(intc)")
def _sample(_):
    counts = _to_pointer(
        _COUNTS_ADDRESS, _COUNTS_ADDRESS, 0
    )  # memmove returns its first argument, as a pointer.
    counts[1 + 2 * counts[0] + _has_gil()] += 1


def _measure_fractions(source, target, model):
    """Return the CPU time after decoding, its serial fraction, the fraction with the GIL in a task, and the
    samples.
    """
    run, validate_frames, start = Task.run, reading._validate_frames, []

    def run_task(self):
        before, _counts[0] = _counts[0], 1
        run(self)
        _counts[0] = before

    def time_frames(*arguments):
        for frame in validate_frames(*arguments):
            start.append(time.process_time())
            signal.setitimer(signal.ITIMER_PROF, 0.001, 0.001)
            yield frame

    _counts[:] = [0] * 5
    with (
        mock.patch.object(Task, "run", run_task),
        mock.patch.object(reading, "_validate_frames", time_frames),
    ):
        sparseup.upscale_file(source, target, model=model, threads=1, overwrite=True)
    signal.setitimer(signal.ITIMER_PROF, 0)
    _, free, locked, _, locked_in_task = _counts
    total = sum(_counts[1:])
    return time.process_time() - start[0], (free + locked) / total, locked_in_task / total, total


def main(model="default"):
    ctypes.CDLL(None).signal(signal.SIGPROF, ctypes.c_void_p(_sample.address))
    pixels = make_patchwork(2000, 3000)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        imagecodecs.imwrite(directory / "8.tif", pixels)
        imagecodecs.imwrite(directory / "16.tif", pixels * np.uint16(257))
        print("| Result | Seconds | Serial | With the GIL | Samples |\n|---|---|---|---|---|")
        for depth, format in ((8, "png"), (8, "jpg"), (8, "tif"), (16, "tif")):
            sparseup.upscale(imagecodecs.imread(directory / f"{depth}.tif")[:200, :200], model=model)
            rounds = [
                _measure_fractions(directory / f"{depth}.tif", directory / f"out.{format}", model)
                for _ in range(3)
            ]
            seconds, serial, locked, count = np.mean(rounds, axis=0)
            print(f"| {depth}-bit {format} | {seconds:.2f} | {serial:.1%} | {locked:.1%} | {3 * count:.0f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
