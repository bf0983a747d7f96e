"""Where the time goes: python -m tests.benchmarks.matrix [PART...]

The parts are images, restoration, formats, containers, features, models, sizes and tools.

Each row names what it changes from `default` at x2 on a 1920x1080 RGB PNG. The percentages are of the library's
CPU time on one thread; glue is all but the codecs and the kernels. The command runs on all threads.
"""

import collections
import contextlib
import io
import sys
import time
import zipfile
from unittest import mock

import imagecodecs
import numpy as np
import simplejpeg
from PIL import Image

import sparseup
from sparseup.io.codecs.common import deflate
from sparseup.io.codecs.tiff import writing as tiff_writing
from sparseup.kernels import png
from sparseup.kernels.compiler import kernel
from sparseup.methods.bundle import SHIPPED
from tests.benchmarks import streams
from tests.benchmarks.workload import (
    UPSCALE,
    get_data_directory,
    make_patchwork,
    measure_command,
    run_parts,
    save_png,
)

PARTS = ("decoding", "kernels", "encoding", "glue")


@contextlib.contextmanager
def _patch_timers():
    durations = collections.Counter()

    def add_timer(category, function):
        def run(*arguments, **options):
            start, within = time.process_time(), durations.total()
            result = function(*arguments, **options)
            durations[category] += time.process_time() - start - (durations.total() - within)
            return result

        return run

    with contextlib.ExitStack() as stack:
        for category, owner, names in [
            ("decoding", imagecodecs, ["png_decode", "jpeg8_decode"]),
            ("decoding", simplejpeg, ["decode_jpeg"]),
            ("encoding", deflate, ["_compress"]),
            ("encoding", tiff_writing, ["_predict"]),
            ("encoding", imagecodecs, [f"{name}_encode" for name in ("jpeg8", "jpegxl", "jpeg2k", "qoi")]),
            ("encoding", imagecodecs, ["jpegxl_encode_jpeg"]),
            ("encoding", Image.Image, ["save"]),
        ]:
            for name in names:
                stack.enter_context(mock.patch.object(owner, name, add_timer(category, getattr(owner, name))))

        def load_timed_kernel(source, *argument_types, load=kernel._load_kernel):
            return add_timer(
                "encoding" if source is png.filter_rows.__wrapped__ else "kernels",
                load(source, *argument_types),
            )

        stack.enter_context(mock.patch.object(kernel, "_load_kernel", load_timed_kernel))
        yield durations


def _print_row(scratch, name, pixels, **options):
    encode = imagecodecs.apng_encode if pixels.ndim == 4 else imagecodecs.png_encode
    corner = (pixels[0] if pixels.ndim == 4 else pixels)[:240, :260].copy()
    options = {"format": "png", **options}
    contents = imagecodecs.png_encode(corner), encode(pixels, 1)
    _print_file_row(scratch, name, "png", *contents, max(1, 10**6 // pixels.size), **options)


def _print_file_row(scratch, name, extension, warm_up, content, repeats=1, /, **options):
    def call_library(content):
        sparseup.upscale_file(io.BytesIO(content), io.BytesIO(), threads=1, **options)

    call_library(warm_up)
    with _patch_timers() as durations:
        start = time.process_time()
        for _ in range(repeats):
            call_library(content)
        total = time.process_time() - start
    durations["glue"] = total - durations.total()
    source, target = scratch / f"in.{extension}", scratch / f"out.{options.get('format', extension)}"
    source.write_bytes(content)
    flags = {key.replace("_", "-"): value for key, value in options.items()}
    arguments = [f"--{flag}={value}" if value else f"--no-{flag}" for flag, value in flags.items()]
    command = measure_command(*UPSCALE, source, target, "--overwrite", *arguments)
    fractions = (f"{durations[part] / total:.0%} |" for part in PARTS)
    print(
        f"| {name} | {total / repeats:.3f} |",
        *fractions,
        f"{command.seconds:.2f} | {command.megabytes:.0f} |",
        flush=True,
    )


def benchmark_images(scratch):
    """library seconds | decoding | kernels | encoding | glue | command seconds | peak MB"""
    rgb, (y, x) = make_patchwork(1080, 1920), np.ogrid[:1080, :1920]
    opacity = np.uint8((255 * 40 * (np.sin(y / 90) * np.sin(x / 70) + 0.2)).clip(0, 255))
    _print_row(scratch, "As it is", rgb)
    _print_row(scratch, "x4", rgb, scale=4)
    _print_row(scratch, "x1.5", rgb, scale=1.5)
    _print_row(scratch, "To JPEG", rgb, format="jpg")
    _print_row(scratch, "To TIFF", rgb, format="tif")
    _print_row(scratch, "Grey", rgb[..., 1].copy())
    _print_row(scratch, "RGBA", np.dstack([rgb, opacity]))
    _print_row(scratch, "16-bit", rgb * np.uint16(257))
    _print_row(
        scratch, "16 frames of 480x270", np.stack([rgb[:270, 9 * index :][:, :480] for index in range(16)])
    )
    # The highest ratio of pixel copying to arithmetic.
    _print_row(scratch, "`fast`, x4, RGBA", np.dstack([rgb, opacity]), model="fast", scale=4)
    _print_row(
        scratch, "`fast`, x4, 16-bit, to TIFF", rgb * np.uint16(257), model="fast", scale=4, format="tif"
    )


def benchmark_restoration(scratch):
    """the same columns"""
    rgb = make_patchwork(1080, 1920)
    noisy = np.uint8((rgb + np.random.default_rng(0).normal(0, 8, rgb.shape)).clip(0, 255))
    jpegs = (imagecodecs.jpeg8_encode(part.copy(), 60) for part in (noisy[:240, :260], noisy))
    _print_file_row(scratch, "A noisy JPEG, to JPEG", "jpg", *jpegs)
    _print_row(scratch, "`--no-restore`", rgb, restore=False)
    _print_row(
        scratch, "A drawing", (make_patchwork(135, 240) & 192).repeat(8, 0).repeat(8, 1), content="art"
    )
    _print_row(scratch, "`--content pixels`, x4", make_patchwork(270, 480) & 192, content="pixels", scale=4)
    _print_row(scratch, "`lanczos`", rgb, model="lanczos")
    _print_row(scratch, "`--fill 6x8in --dpi 300`", rgb, fill="6x8in", dpi=300)


def benchmark_formats(scratch):
    """the same columns, at 960x540"""
    for name in ("jxl", "jp2", "dds", "qoi", "ppm"):
        _print_row(scratch, f"To {name.upper()}", make_patchwork(540, 960), format=name)


def benchmark_containers(scratch):
    """the same columns"""
    frames = [make_patchwork(540, 960, seed) for seed in range(4)]
    video = [streams.HEADER, *map(streams.encode_yuv420, frames)]
    _print_file_row(scratch, "YUV4MPEG2, 4 frames of 960x540", "y4m", b"".join(video[:2]), b"".join(video))

    def build_archive(pages):
        with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
            for index, page in enumerate(pages):
                archive.writestr(f"{index}.jpg", imagecodecs.jpeg8_encode(page, 85))
        return content.getvalue()

    _print_file_row(
        scratch,
        "A comic archive of 4 JPEGs of 960x540",
        "cbz",
        build_archive(frames[:1]),
        build_archive(frames),
    )


def benchmark_features(scratch, height=540, width=960):
    """the same columns, at 960x540. The codecs of video and PDF count as glue"""
    frames = [make_patchwork(height, width, seed) for seed in range(4)]
    noisy = np.uint8((frames[0] + np.random.default_rng(0).normal(0, 8, frames[0].shape)).clip(0, 255))
    _print_row(scratch, "Noisy", noisy)
    _print_row(scratch, "Noisy, `--keep-grain 40`", noisy, keep_grain=40)
    _print_row(scratch, "Noisy, `--like`", noisy, like=str(save_png(scratch / "like.png", noisy)))
    for name, extension, encode in (
        ("H.264, 4 frames", "mp4", _encode_mp4),
        ("PDF, 4 pages", "pdf", _encode_pdf),
    ):
        _print_file_row(scratch, name, extension, encode(frames[:1]), encode(frames))


def _encode_mp4(frames):
    import av

    with av.open(content := io.BytesIO(), "w", format="mp4") as container:
        stream = container.add_stream("libx264", rate=25)
        stream.height, stream.width, _ = frames[0].shape
        for frame in (*(av.VideoFrame.from_ndarray(pixels) for pixels in frames), None):
            container.mux(stream.encode(frame))
    return content.getvalue()


def _encode_pdf(pages):
    first, *others = map(Image.fromarray, pages)
    first.save(content := io.BytesIO(), "PDF", save_all=True, append_images=others, resolution=150)
    return content.getvalue()


def benchmark_models(scratch):
    """the same columns"""
    for name in (name for name in SHIPPED if name != "default"):
        _print_row(scratch, f"`{name}`", make_patchwork(1080, 1920), model=name)


def benchmark_sizes(scratch):
    """the same columns"""
    _print_row(scratch, "64x64", make_patchwork(64, 64))
    _print_row(scratch, "24 megapixels", make_patchwork(4000, 6000))


def benchmark_tools(scratch):
    """the other commands"""
    images = get_data_directory() / "images"
    train = [
        "train",
        images / "train/photo",
        "-o",
        scratch / "model.npz",
        "--overwrite",
        "-q",
        "--steps",
        200,
    ]
    photo = save_png(scratch / "photo.png", make_patchwork(1080, 1920))
    for name, arguments in {
        "200 steps on 233 images": train,
        "eval of b100": ["eval", images / "test/b100"],
        "compare of 1920x1080": ["compare", photo, "-o", scratch / "compare.png", "--overwrite"],
        "export of `default`": ["export", "-s", 2, "-o", scratch / "model.onnx", "--overwrite"],
    }.items():
        seconds, megabytes, _ = measure_command(sys.executable, "-m", "sparseup", *arguments)
        print(f"  {name}: {seconds:.1f} s, peak {megabytes:.0f} MB")


if __name__ == "__main__":
    run_parts(
        [
            benchmark_images,
            benchmark_restoration,
            benchmark_formats,
            benchmark_containers,
            benchmark_features,
            benchmark_models,
            benchmark_sizes,
            benchmark_tools,
        ]
    )
