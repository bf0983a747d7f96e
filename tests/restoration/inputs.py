"""Seeded inputs that mislead a blind restorer, each with its ground truth, for tests and the robustness benchmark.

They are made independently of `sparseup.data`, so that they do not only measure what the models were trained on.
The photographs are scikit-image's, which are CC0 or in the public domain.
"""

import functools
import io
from typing import NamedTuple

import imagecodecs
import numpy as np
import skimage.data
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter

import sparseup
from sparseup.image import resample

CAPTIONS = ("Meet me at the harbour", "It was never about that", "Next: the weather", "Chapter seven, 1987")


class Pair(NamedTuple):
    low_res: np.ndarray
    high_res: np.ndarray
    region: tuple = np.s_[:, :]
    """The part of the result at x2 that `high_res` is the ground truth of."""


def to_uint8(values):
    return np.rint(values).clip(0, 255).astype(np.uint8)


def resize(pixels, factor, kernel="cubic"):
    height, width = (round(side * factor) for side in pixels.shape[:2])
    return resample.resize(np.ascontiguousarray(pixels), height, width, kernel)


def blur(pixels, sigma):
    return gaussian_filter(pixels.astype(np.float32), (sigma, sigma, 0))


def crop_to_multiple(pixels, multiple=4):
    pixels = np.atleast_3d(pixels)
    return np.ascontiguousarray(
        pixels[: len(pixels) // multiple * multiple, : pixels.shape[1] // multiple * multiple, :3]
    )


@functools.cache
def load_original(name="coffee", factor=0.5):
    """One of scikit-image's samples, downscaled so that it is sharp and free of noise."""
    return crop_to_multiple(resize(crop_to_multiple(getattr(skimage.data, name)()), factor))


def make_pair(high_res, sigma=0.0):
    """Downscale by 2, after a Gaussian blur of `sigma` low-resolution pixels."""
    return Pair(resize(to_uint8(blur(high_res, 2 * sigma)) if sigma else high_res, 0.5), high_res)


def make_noise(random, shape, sigma=0.0):
    """Gaussian noise of unit variance, correlated over `sigma` pixels."""
    noise = gaussian_filter(random.normal(size=shape), (sigma, sigma, 0))
    return noise / noise.std()


def add_noise(pixels, random, level, sigma=0.0):
    return to_uint8(pixels + level * make_noise(random, pixels.shape, sigma))


def compute_psnr(result, ground_truth):
    error = np.mean(np.square(result - ground_truth.astype(float)))
    return float(10 * np.log10(np.iinfo(ground_truth.dtype).max ** 2 / max(error, 1e-6)))


def upscale_png(pixels, **options):
    """Upscale as the command does, from a file to a file."""
    source = io.BytesIO(imagecodecs.png_encode(np.ascontiguousarray(pixels), level=1))
    sparseup.upscale_file(source, output := io.BytesIO(), threads=1, **options)
    return np.atleast_3d(imagecodecs.png_decode(output.getvalue()))


def score_pair(pair, **options):
    """Return the PSNR over all channels of `pair.region` at x2, and that of Lanczos."""
    results = upscale_png(pair.low_res, **options), resize(pair.low_res, 2, "lanczos")
    return tuple(compute_psnr(result[pair.region], pair.high_res) for result in results)


def measure_gain(pair, **options):
    psnr, lanczos_psnr = score_pair(pair, **options)
    return psnr - lanczos_psnr


def measure_texture(pixels):
    """Return the standard deviation of the fine structure."""
    return float((pixels - blur(pixels, 3)).std())


def add_subtitle(pair, random):
    """Draw outlined text on the bottom quarter, which is then no longer scored."""
    image = Image.fromarray(pair.low_res)
    ImageDraw.Draw(image).text(
        (image.width // 2, image.height * 7 // 8),
        random.choice(CAPTIONS),
        "white",
        anchor="mm",
        font_size=int(random.integers(10, max(11, image.height // 8))),
        stroke_width=1,
        stroke_fill="black",
    )
    row_count = len(pair.high_res) * 3 // 4 - 4
    return Pair(np.array(image), pair.high_res[:row_count], np.s_[:row_count, :])


def add_border(pair, height, width, value):
    """Pad by `height` rows and `width` columns of `value` on each side."""
    low_res = np.pad(pair.low_res, ((height, height), (width, width), (0, 0)), constant_values=value)
    (bottom, right), margin = (
        pair.high_res.shape[:2],
        4,
    )  # The sharp border makes the outermost pixels ambiguous.
    region = np.s_[
        2 * height + margin : 2 * height + bottom - margin, 2 * width + margin : 2 * width + right - margin
    ]
    return Pair(low_res, pair.high_res[margin:-margin, margin:-margin], region)


def paste_subject(subject, background, random):
    """Paste the low-resolution image of the pair `subject` at a random position of a copy of `background`."""
    height, width = subject.low_res.shape[:2]
    top, left = (
        int(random.integers(side)) for side in (len(background) - height, background.shape[1] - width)
    )
    low_res = background.copy()
    low_res[top : top + height, left : left + width] = subject.low_res
    region = np.s_[2 * top + 8 : 2 * (top + height) - 8, 2 * left + 8 : 2 * (left + width) - 8]
    return Pair(low_res, subject.high_res[8:-8, 8:-8], region)


def make_sand(random, side=256):
    """Sand or felt: a Gaussian random field under uneven light."""
    texture = random.uniform(8, 20) * make_noise(random, (side, side, 1), random.uniform(1.2, 2))
    light = np.linspace(-15, 15, side)[:, None] * random.uniform(-1, 1)
    return make_pair(to_uint8(random.uniform(110, 190, 3) + texture + light))


def _render_points(random, side, count, sigma, amplitudes):
    impulses = np.zeros((side, side, 1))
    impulses[tuple(random.integers(side, size=(2, count)))] = amplitudes[:, None]
    return blur(impulses, sigma) * (2 * np.pi * sigma**2)


def make_stars(random, side=256):
    """A 16-bit star field."""
    count = side * side // 200
    stars = _render_points(random, side, count, random.uniform(0.9, 1.3), 3000 * random.pareto(1.5, count))
    return make_pair((3000 + stars).clip(0, 65535).astype(np.uint16))


def make_spots(random, side=256):
    """Fluorescence spots."""
    count = side * side // 1500
    return make_pair(
        to_uint8(
            20 + _render_points(random, side, count, random.uniform(2.5, 4), random.uniform(30, 230, count))
        )
    )


def render_text(random, size, font_size, ink, paper, antialiased=True):
    image = Image.new("L", size, paper)
    draw = ImageDraw.Draw(image)
    draw.fontmode = "L" if antialiased else "1"
    lines = (" ".join(random.permutation(CAPTIONS)) for _ in range(size[1] // font_size))
    draw.multiline_text((4, 4), "\n".join(lines), ink, font_size=font_size, spacing=font_size // 2)
    return np.atleast_3d(np.array(image))


def make_faint_text(random, side=320):
    return make_pair(render_text(random, (side, side), int(random.integers(18, 28)), 235, 247))


def draw_shapes(random, side, background, outline=None):
    """Flat ellipses and polygons, antialiased by supersampling."""
    image = Image.fromarray(np.broadcast_to(np.uint8(background), (4 * side, 4 * side, 3)))
    draw = ImageDraw.Draw(image)
    for index in range(14):
        corner, colour = random.uniform(-0.1, 0.8, 2) * 4 * side, tuple(random.integers(60, 256, 3).tolist())
        if index % 2:
            draw.ellipse([*corner, *corner + random.uniform(0.4, 1.6, 2) * side], colour, outline, 9)
        else:
            draw.polygon(
                (corner + random.uniform(0, 1.8, (3, 2)) * side).ravel().tolist(), colour, outline, 9
            )
    return np.array(image.reduce(4))


def make_paper(random, side=256):
    """A soft watercolour on textured paper."""
    painting = blur(draw_shapes(random, side, (236, 232, 220)), 1.2)
    return make_pair(to_uint8(painting + 7 * make_noise(random, (side, side, 1), 1.5)))


def make_grainy_scan(original, random):
    """A soft print with coarse colour grain."""
    pair = make_pair(original, 0.6)
    return pair._replace(
        low_res=add_noise(pair.low_res, random, random.uniform(5, 10), random.uniform(0.9, 1.4))
    )


def make_halftone(original, random):
    """A scan of a three-colour halftone print. The ground truth is the print, with its dots."""
    tones, period = resize(original, 2) / 255, random.uniform(14, 20)
    y, x = np.indices(tones.shape[:2]) * (2 * np.pi / period)
    angles = np.radians([15, 75, 0])
    screens = [np.cos(x * np.cos(a) + y * np.sin(a)) + np.cos(y * np.cos(a) - x * np.sin(a)) for a in angles]
    dots = 255.0 * (tones > 0.5 + np.dstack(screens) / 4)
    return make_pair(resize(to_uint8(blur(dots, 2.5)), 0.5))


def compress_h264(pixels, crf):
    """Return RGB `pixels` after one frame of x264 in 4:2:0. Requires PyAV."""
    import av

    stream = io.BytesIO()
    with av.open(stream, "w", format="h264") as container:
        size = {"height": len(pixels), "width": pixels.shape[1]}
        video = container.add_stream(
            "libx264", 25, {"crf": str(crf), "threads": "1"}, pix_fmt="yuv420p", **size
        )
        container.mux(video.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")) + video.encode())
    stream.seek(0)
    with av.open(stream, format="h264") as container:
        return next(container.decode()).to_ndarray(format="rgb24")


def make_cartoon_frame(drawing, random):
    """A drawing as in web video: blurred, and encoded with x264 at CRF 27."""
    pair = make_pair(drawing, random.uniform(0.5, 0.8))
    return pair._replace(low_res=compress_h264(pair.low_res, 27))


def extract_luma(pixels):
    return to_uint8(pixels @ np.array([[0.299], [0.587], [0.114]]))
