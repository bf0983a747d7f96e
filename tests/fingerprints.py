"""Digests of the output pixels for a fixed set of inputs, computed through the public API.

`python -m tests.fingerprints` prints them. After an intended change of weights or of the pipeline,
`python -m tests.fingerprints --update` rewrites the expected values of `test_fingerprints.py`.
"""

import argparse
import functools
import hashlib
import io
import json
from pathlib import Path

import imagecodecs
import numpy as np

import sparseup

ROOT = Path(__file__).parents[1]
EXPECTED_PATH = Path(__file__).with_suffix(".json")
SIZE = 96
"""The width and height of every input, in pixels."""


@functools.cache
def load_sample():
    return imagecodecs.imread(ROOT / "docs/sample.png")


def crop_sample(offset=0):
    return load_sample()[offset : offset + SIZE, offset : offset + SIZE].copy()


def add_noise(pixels, seed=0):
    noise = np.random.default_rng(seed).integers(-20, 21, pixels.shape)
    return np.uint8((pixels + noise).clip(0, 255))


def create_frames():
    """Three noisy RGB frames of a diagonal pan."""
    return np.stack([add_noise(crop_sample(offset), seed=offset) for offset in (0, 2, 4)])


def create_rgba():
    """An opaque disc with a soft edge, on a transparent background."""
    distance = np.hypot(*np.indices((SIZE, SIZE)) - SIZE / 2)
    return np.dstack([crop_sample(), np.uint8(((SIZE / 2.5 - distance) * 40).clip(0, 255))])


def create_16_bit():
    low_bytes = np.random.default_rng(0).integers(256, size=(SIZE, SIZE, 3), dtype=np.uint16)
    return np.uint16(crop_sample()) << 8 | low_bytes


def encode_y4m():
    """The frames as 4:2:0 video, with the RGB channels standing in for the planes."""
    return b"YUV4MPEG2 W%d H%d F25:1 Ip A1:1 C420mpeg2\n" % (SIZE, SIZE) + b"".join(
        b"FRAME\n" + frame[..., 1].tobytes() + frame[::2, ::2, 2].tobytes() + frame[::2, ::2, 0].tobytes()
        for frame in create_frames()
    )


ENCODERS = {
    "clean.png": lambda: imagecodecs.png_encode(crop_sample()),
    "noisy.png": lambda: imagecodecs.png_encode(add_noise(crop_sample())),
    "compressed.jpg": lambda: imagecodecs.jpeg8_encode(crop_sample(), 30),
    "alpha.png": lambda: imagecodecs.png_encode(create_rgba()),
    "16-bit.png": lambda: imagecodecs.png_encode(create_16_bit()),
    "animation.png": lambda: imagecodecs.apng_encode(create_frames()),
    "video.y4m": encode_y4m,
}
_COMMON_INPUTS = [("clean.png", 2), ("noisy.png", 2), ("compressed.jpg", 2), ("compressed.jpg", 4)]
_DEFAULT_MODEL_INPUTS = [
    *[(name, 2) for name in ("alpha.png", "16-bit.png", "animation.png", "video.y4m")],
    ("clean.png", 2.5),
]
CASES = {
    f"{model} {name} x{scale}": (model, name, scale)
    for model in sorted(path.stem for path in (ROOT / "models").glob("*.npz"))
    for name, scale in _COMMON_INPUTS + (_DEFAULT_MODEL_INPUTS if model == "default" else [])
}


def compute_fingerprint(model, input_name, scale):
    """Return the output's dtype, its shape, and a SHA-256 prefix of its decoded samples."""
    source, target = io.BytesIO(ENCODERS[input_name]()), io.BytesIO()
    if input_name.endswith(".y4m"):
        sparseup.upscale_file(source, target, scale, model=model)
        samples = np.frombuffer(target.getvalue(), np.uint8)
    else:
        sparseup.upscale_file(source, target, scale, model=model, format="png")
        samples = imagecodecs.apng_decode(target.getvalue())
    return f"{samples.dtype} {samples.shape} {hashlib.sha256(samples.tobytes()).hexdigest()[:16]}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--update", action="store_true", help=f"rewrite {EXPECTED_PATH.name}")
    arguments = parser.parse_args()
    fingerprints = {name: compute_fingerprint(*case) for name, case in CASES.items()}
    for name, fingerprint in fingerprints.items():
        print(name, fingerprint)
    if arguments.update:
        EXPECTED_PATH.write_text(json.dumps(fingerprints, indent=2) + "\n", newline="\n")


if __name__ == "__main__":
    main()
