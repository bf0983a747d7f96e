"""Tesseract's errors on a degraded scan, with and without upscaling: python -m tests.benchmarks.ocr SCAN.pdf

The scan is `c03-29.pdf` or `linn.pdf` from `tests/resources` of OCRmyPDF; docs/pdf.md describes them. Needs
`tesseract` and `pdftoppm`.
"""

import io
import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

import img2pdf
import numpy as np
import pikepdf
from PIL import Image, ImageFilter

import sparseup

OCR_DPI = 300
DEGRADATIONS = {
    "JPEG 75": (0, 0, 75),
    "JPEG 30": (0, 0, 30),
    "noise 12, JPEG 75": (0, 12, 75),
    "blur 0.7, JPEG 75": (0.7, 0, 75),
    "blur 0.7, noise 6, JPEG 75": (0.7, 6, 75),
}
"""The sigma of the blur in pixels, the sigma of the noise in levels, and the JPEG quality."""
SCANS = {
    "c03-29.pdf": (150, [(0.435, 0.265, 1, 0.695), (0, 0.695, 1, 1)]),
    "linn.pdf": (300, [(0.12, 0.385, 0.498, 0.688), (0.498, 0.385, 0.9, 0.688)]),
}
"""Each scan's resolution, and its blocks of body text as left, top, right and bottom in fractions of the page."""


def count_edits(expected, actual):
    """Return the Levenshtein distance."""
    offsets = np.arange(len(actual) + 1)
    row, characters = offsets, np.array(list(actual), "U1")
    for index, character in enumerate(expected, 1):
        row = np.append(index, np.minimum(row[1:] + 1, row[:-1] + (characters != character)))
        row = np.minimum.accumulate(row - offsets) + offsets
    return int(row[-1])


def recognise_text(path, blocks):
    """Render the PDF at `OCR_DPI`, and return its text without whitespace."""
    page = Image.open(io.BytesIO(subprocess.check_output(["pdftoppm", "-r", str(OCR_DPI), "-gray", path])))
    text = ""
    for block in blocks:
        buffer = io.BytesIO()
        page.crop(tuple(np.rint(np.multiply(block, page.size * 2)))).save(buffer, "PPM")
        command = ["tesseract", "-", "-", "--psm", "6", "--dpi", str(OCR_DPI)]
        text += subprocess.run(
            command, input=buffer.getvalue(), capture_output=True, check=True
        ).stdout.decode()
    return "".join(text.split())


def recognise_upscaled(source, blocks, directory, model):
    sparseup.upscale_file(source, directory / "upscaled.pdf", dpi=OCR_DPI, model=model, overwrite=True)
    return recognise_text(directory / "upscaled.pdf", blocks)


def degrade_scan(scan, scan_dpi, dpi, blur, noise, quality):
    """Return a PDF of `scan` as a poor scanner would make it at `dpi`."""
    image = scan.resize([round(side * dpi / scan_dpi) for side in scan.size], Image.Resampling.BOX)
    pixels = np.array(image.filter(ImageFilter.GaussianBlur(blur)), float)
    pixels += np.random.default_rng(0).normal(0, noise, (*pixels.shape[:2], 1))
    buffer = io.BytesIO()
    Image.fromarray(np.uint8(np.rint(pixels).clip(0, 255))).save(
        buffer, "JPEG", quality=quality, dpi=(dpi, dpi)
    )
    return img2pdf.convert(buffer.getvalue())


def main(scan_path, directory):
    scan_dpi, blocks = SCANS[Path(scan_path).name]
    with pikepdf.open(scan_path) as pdf:
        (image,) = pdf.pages[0].Resources.XObject.values()
        scan = pikepdf.PdfImage(image).as_pil_image().convert("RGB")
    expected, source = recognise_upscaled(scan_path, blocks, directory, "lanczos"), directory / "degraded.pdf"
    print(
        f"Errors in {len(expected):,} characters\n| Input | As it is | Lanczos | `default` |\n|---|---|---|---|"
    )
    for dpi, (label, degradation) in itertools.product((100, 75), DEGRADATIONS.items()):
        source.write_bytes(degrade_scan(scan, scan_dpi, dpi, *degradation))
        texts = [
            recognise_text(source, blocks),
            *(recognise_upscaled(source, blocks, directory, model) for model in ("lanczos", "default")),
        ]
        print(
            f"| {dpi} dpi, {label} |",
            *(f"{count_edits(expected, text)} |" for text in texts),
            flush=True,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], Path(scratch))
