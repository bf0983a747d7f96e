"""Video files against the ffmpeg pipe: python -m tests.benchmarks.video_files [speed] [memory]

Needs the ffmpeg program. SPARSEUP_SHORT=N divides the frame counts by N.
"""

import os
import shlex
import shutil
import subprocess

from sparseup.io.video_encoders import ENCODERS
from tests.benchmarks.workload import UPSCALE, make_patchwork, measure_command, run_parts, save_png

_SHORT = int(os.environ.get("SPARSEUP_SHORT", 1))


def _write_clip(scratch, frame_count, width, height):
    """Write an H.264 pan over photographs, with sound."""
    path, image = (
        scratch / f"clip-{width}-{frame_count}.mp4",
        save_png(scratch / "pan.png", make_patchwork(height, 2 * width)),
    )
    line = (
        f"-f lavfi -i sine -vf loop=-1:1,crop={width}:{height}:abs(mod(2*n\\,{2 * width})-{width}):0,format=yuv420p "
        f"-t {frame_count / 25} -preset veryfast -y"
    )
    if not path.exists():
        subprocess.run(["ffmpeg", "-v", "error", "-i", image, *line.split(), path], check=True)
    return path


def benchmark_speed(scratch):
    """960x540 at x2, as a file and through the pipe, with the same x264 settings; the best of three"""
    frame_count = 300 // _SHORT
    source, target = _write_clip(scratch, frame_count, 960, 540), scratch / "upscaled.mp4"
    options = " ".join(f"-{key} {value}" for key, value in ENCODERS["h264"].build_options(None).items())
    quoted_source, quoted_target = shlex.quote(str(source)), shlex.quote(str(target))
    pipe = (
        f"set -o pipefail; ffmpeg -v error -i {quoted_source} -f yuv4mpegpipe - | {shlex.join(UPSCALE)} - | "
        f"ffmpeg -v error -y -i - -i {quoted_source} -map 0:v -map 1:a -c:a copy {options} -g 125 {quoted_target}"
    )
    commands = [(*UPSCALE, source, target, "--overwrite"), (shutil.which("bash"), "-c", pipe)]
    rounds = [[measure_command(*command) for command in commands] for _ in range(3)]
    file_cost, pipe_cost = map(min, zip(*rounds, strict=True))
    print(
        f"  {frame_count} frames: the file {file_cost.seconds:.1f} s, the pipe {pipe_cost.seconds:.1f} s: "
        f"{pipe_cost.seconds / file_cost.seconds:.0%} of its speed "
        f"({pipe_cost.processor_seconds / file_cost.processor_seconds:.0%} by processor time)"
    )


def benchmark_memory(scratch):
    """peak memory for 640x360 at x2, as the video grows"""
    for frame_count in (300 // _SHORT, 3000 // _SHORT):
        source = _write_clip(scratch, frame_count, 640, 360)
        cost = measure_command(*UPSCALE, source, scratch / "upscaled.mp4", "--overwrite")
        print(f"  {frame_count} frames: {cost.megabytes:.0f} MB")


if __name__ == "__main__":
    run_parts([benchmark_speed, benchmark_memory])
