"""Concatenated files of every format: all frames through a pipe, and a notice for a named file."""

import functools
import io
import shutil
import subprocess

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageDraw

from sparseup import upscale_file
from sparseup.io import formats, sequence
from sparseup.io.codecs import jxl
from sparseup.io.stream_reader import StreamReader
from tests.fake_model import FakeModel, make_scene
from tests.io.conftest import convert_bytes

EXTENSIONS = [format.extensions[0] for format in formats.FORMATS]


@functools.cache
def encode(extension, seed):
    exif = Image.Exif()
    exif[271] = "Maker"
    Image.fromarray(make_scene(8, 8 + 4 * seed, seed=seed)).save(
        source := io.BytesIO(), "PNG", exif=exif if seed else b""
    )
    return convert_bytes(source.getvalue(), format=extension).getvalue()


def split(data):
    reader, files = StreamReader(io.BytesIO(data), "-"), []
    while sequence.skip_padding(reader):
        files.append(bytes(sequence.read_image(reader)))
    return files


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_every_frame_in_a_pipe_is_upscaled(extension):
    files = [encode(extension, seed) for seed in (0, 1, 0)]
    result = upscale_file(
        io.BytesIO(b"".join(files)), output := io.BytesIO(), model=FakeModel(), format="ppm"
    )
    assert result.frames == 3
    assert output.getvalue() == b"".join(convert_bytes(file, format="ppm").getvalue() for file in files)


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_further_images_in_a_named_file_get_a_notice(tmp_path, upscale_fake, extension):
    for count in (1, 2):
        (source := tmp_path / f"in{extension}").write_bytes(encode(extension, 1) * count)
        upscale_fake(source, ".png")
        assert upscale_fake.result.notices == ("Dropped: further images in the file.",) * (count - 1)


def encode_with_pillow(format, **options):
    Image.fromarray(make_scene() & 0xC0).save(output := io.BytesIO(), format, **options)
    return output.getvalue()


def encode_with_tifffile(**options):
    tifffile.imwrite(output := io.BytesIO(), np.stack([make_scene()] * 2), photometric="rgb", **options)
    return output.getvalue()


@pytest.mark.parametrize(
    "file",
    [
        encode_with_pillow("TGA")[:-26],
        encode_with_pillow("TGA", rle=True)[:-26],
        encode_with_pillow("TIFF", compression="jpeg"),
        encode_with_tifffile(bigtiff=True, byteorder=">", tile=(16, 16)),
        encode_with_tifffile(description="II*\0") + b"unreferenced",
        imagecodecs.jpegxl_encode(make_scene(300, 600, 4), distance=25, effort=1, usecontainer=False),
        b"P2\n2 1\n255\n0 255\n",
    ],
    ids=["TGA 1", "RLE TGA 1", "libtiff", "BigTIFF", "TIFF with a tail", "resampled JPEG XL", "ASCII PGM"],
)
def test_files_from_other_writers_are_split(file):
    assert split(file * 3) == [file] * 3


@pytest.mark.skipif(not shutil.which("cjxl"), reason="needs cjxl")
@pytest.mark.parametrize(
    "options",
    [
        "-p -e 3",
        "--progressive_dc=1 -e 3",
        "--group_order=1 -e 3",
        "--patches=1",
        "-d 0 -e 2 -g 0",
    ],
)
def test_end_of_a_jxl_codestream_is_exact(tmp_path, save_image, options):
    image = Image.new("RGBA", (300, 270), "white")
    ImageDraw.Draw(image).text((5, 5), "a repeated line of text\n" * 12, "black")
    subprocess.run(
        ["cjxl", save_image(image), tmp_path / "in.jxl", *options.split()], check=True, capture_output=True
    )
    data = jxl._extract_codestream((tmp_path / "in.jxl").read_bytes())
    assert jxl.find_end(StreamReader.from_bytes(data * 2)) == len(data)
