"""Pipes and archives: python -m tests.benchmarks.streams [video] [memory] [images] [archive]

SPARSEUP_SHORT=N divides the numbers of frames and pages by N, for a quick look.
"""

import os
import shlex
import shutil
import time
import zipfile

import imagecodecs
import numpy as np

import sparseup
from sparseup.image.luma import LUMA_WEIGHTS
from tests.benchmarks.workload import UPSCALE, make_patchwork, measure_command, run_parts

_SHORT = int(os.environ.get("SPARSEUP_SHORT", 1))
HEADER = b"YUV4MPEG2 W960 H540 F25:1 Ip A1:1 C420mpeg2\n"
_LOOP = 10
"""Distinct frames. They are repeated, so that a long video needs no disk space."""


def _make_frames():
    wide = make_patchwork(540, 960 + 4 * _LOOP)
    return [np.ascontiguousarray(wide[:, 4 * index :][:, :960]) for index in range(_LOOP)]


def encode_yuv420(rgb):
    luma = rgb @ LUMA_WEIGHTS
    differences = ((rgb[..., channel] - luma).reshape(270, 2, 480, 2).mean((1, 3)) for channel in (2, 0))
    planes = [16 + luma * 219 / 255, *(128 + difference / 2 for difference in differences)]
    return b"FRAME\n" + b"".join(np.uint8(np.rint(plane)).tobytes() for plane in planes)


def _encode_ppm(rgb):
    return b"P6\n960 540\n255\n" + rgb.tobytes()


def _measure_pipe(scratch, count, encode=encode_yuv420):
    """The cost of `cat | sparseup | cat`, start-up included."""
    (scratch / "head").write_bytes(HEADER * (encode is encode_yuv420))
    (scratch / "loop").write_bytes(b"".join(map(encode, _make_frames())))
    files = shlex.join(map(str, [scratch / "head", *[scratch / "loop"] * (count // _LOOP)]))
    line = f"set -o pipefail; cat {files} | {shlex.join(UPSCALE)} - | cat > /dev/null"
    return measure_command(shutil.which("bash"), "-c", line)


def _compare_with_arrays(scratch, encode, name, convert):
    count, frames = 300 // _SHORT, list(map(convert, _make_frames()))
    sparseup.upscale(frames[0])
    start, cpu_seconds = time.perf_counter(), time.process_time()
    for index in range(count):
        sparseup.upscale(frames[index % _LOOP])
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_seconds
    _measure_pipe(scratch, _LOOP, encode)  # Compiles, if need be.
    pipe = _measure_pipe(scratch, count, encode)
    print(
        f"  {count} frames: the pipe {pipe.seconds:.2f} s, {name} arrays {seconds:.2f} s: {seconds / pipe.seconds:.0%}"
        f" of their speed ({cpu_seconds / pipe.processor_seconds:.0%} by processor time)"
    )


def benchmark_video(scratch):
    """YUV4MPEG2 of 960x540 through a pipe, against arrays"""
    _compare_with_arrays(scratch, encode_yuv420, "RGB", lambda rgb: rgb)
    _compare_with_arrays(scratch, encode_yuv420, "grey", lambda rgb: np.uint8(rgb @ LUMA_WEIGHTS))


def benchmark_memory(scratch):
    """peak memory as the video grows"""
    for count in (300 // _SHORT, 3000 // _SHORT):
        print(f"  {count} frames: {_measure_pipe(scratch, count).megabytes:.0f} MB")


def benchmark_images(scratch):
    """PPM images of 960x540 one after another, against arrays"""
    _compare_with_arrays(scratch, _encode_ppm, "RGB", lambda rgb: rgb)


def benchmark_archive(scratch):
    """JPEG pages of 800x1200 in a comic archive, against the same in a directory"""
    count, directory = 200 // _SHORT, scratch / "pages"
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    with zipfile.ZipFile(scratch / "comic.cbz", "w", zipfile.ZIP_DEFLATED) as archive:
        for index in range(count):
            page = directory / f"{index:03}.jpg"
            page.write_bytes(imagecodecs.jpeg8_encode(make_patchwork(1200, 800, index), 85))
            archive.write(page, page.name)
    measure_command(*UPSCALE, page, scratch / "page.jpg", "--overwrite")  # Compiles, if need be.
    unpacked = measure_command(*UPSCALE, directory, scratch / "upscaled-pages", "--overwrite")
    archived = measure_command(*UPSCALE, scratch / "comic.cbz", scratch / "upscaled.cbz", "--overwrite")
    print(
        f"  {count} pages: the archive {archived.seconds:.2f} s, the directory {unpacked.seconds:.2f} s:"
        f" {archived.seconds / unpacked.seconds:.2f}x"
        f" ({archived.processor_seconds / unpacked.processor_seconds:.2f}x by CPU"
        f" time), peaks {archived.megabytes:.0f} and {unpacked.megabytes:.0f} MB"
    )
    shutil.rmtree(scratch / "upscaled-pages")


if __name__ == "__main__":
    run_parts([benchmark_video, benchmark_memory, benchmark_images, benchmark_archive])
