"""Frames through a pipe: YUV4MPEG2, and image sequences."""

import contextlib
import io
import os
import queue
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from sparseup import InputError, OptionError, upscale, upscale_file
from sparseup.io import sequence
from sparseup.io.stream_reader import StreamReader
from sparseup.methods.filters import FilterModel
from tests.commands import model, posix, run_and_get_stderr, run_upscale  # noqa: F401
from tests.fake_model import FakeModel, make_scene

STEPS = {"420": (2, 2), "422": (1, 2), "411": (1, 4), "444": (1, 1)}


class ShortReadStream(io.RawIOBase):
    """A pipe that returns at most `step` bytes per read."""

    def __init__(self, content, step):
        self._stream, self._step = io.BytesIO(content), step

    def read(self, size):
        return self._stream.read(min(size, self._step))


def encode_image(format, seed=0, size=(6, 8), mode="RGB", **options):
    Image.fromarray(make_scene(*size, seed=seed)).convert(mode).save(
        stream := io.BytesIO(), format, **options
    )
    return stream.getvalue()


def upscale_bytes(content, /, **options):
    result = upscale_file(io.BytesIO(content), output := io.BytesIO(), **options)
    return output.getvalue(), result


def split_images(content, step=1 << 20):
    reader, images = StreamReader(ShortReadStream(content, step), "-"), []
    while sequence.skip_padding(reader):
        assert sequence.is_at_image(reader)
        images.append(bytes(sequence.read_image(reader)))
    return images


def encode_mpo():
    return encode_image("MPO", save_all=True, append_images=[Image.new("L", (4, 4))])


ENCODED_IMAGES = [
    encode_image("PNG"),
    encode_image("JPEG", comment=b"\xff\xd9\xff\xd8\xff", restart_marker_blocks=1),
    encode_image("JPEG", progressive=True, exif=b"Exif\0\0" + encode_image("JPEG")),
    encode_image("JPEG", xmp=b'<a Item:Length="0"/><a Item:Length="12"/>') + b"\0\0\0\x0cftypmp42",
    encode_mpo(),
    *(encode_image("PPM", mode=mode) for mode in ("RGB", "L", "1")),
    b"P5 # two\n2 1\n65535\n\n\n\n\n",
    b"P7\nWIDTH 1\nHEIGHT 2\nDEPTH 2\nMAXVAL 255\nTUPLTYPE GRAYSCALE_ALPHA\nENDHDR\n\0\0\0\0",
    encode_image("WEBP"),
    encode_image("QOI"),
]


@given(
    st.lists(st.tuples(st.sampled_from(ENCODED_IMAGES), st.sampled_from([b"", b"\n", b"\0\0\xff"]))),
    st.integers(1, 99),
)
def test_images_are_split_correctly_for_any_read_size(images, step):
    assert split_images(b"".join(image + gap for image, gap in images), step) == [
        image for image, _ in images
    ]


def test_index_of_missing_mpo_images_does_not_consume_the_next_image():
    complete = encode_mpo()
    first = complete[: complete.index(b"\xff\xd9\xff\xd8") + 2]
    assert split_images(first + ENCODED_IMAGES[0]) == [first, ENCODED_IMAGES[0]]


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("format", ["PNG", "JPEG", "BMP"])
def test_every_image_is_written_in_order(format, threads):
    images = [encode_image(format, seed, (6, 8 + seed // 7)) for seed in range(9)]
    output, result = upscale_bytes(b"".join(images), threads=threads)
    assert result.frames == 9 and output == b"".join(upscale_bytes(image)[0] for image in images)


def test_second_mpo_image_is_not_a_frame():
    assert upscale_bytes(encode_mpo())[1].frames == 1


def test_trailing_data_is_reported():
    assert "7 bytes after" in upscale_bytes(ENCODED_IMAGES[0] + b"trailer")[1].notices[0]
    with pytest.raises(InputError, match="follows image 2"):
        upscale_bytes(ENCODED_IMAGES[0] * 2 + b"trailer")
    with pytest.raises(InputError, match="-: image 3: "):
        upscale_file(io.BytesIO(ENCODED_IMAGES[0] * 2 + ENCODED_IMAGES[0][:-40]), "out.png")
    assert not os.listdir()
    assert "concatenated" in upscale_file(io.BytesIO(ENCODED_IMAGES[0] * 2), "out.png").notices[0]


def test_images_of_one_size_use_one_diagnosis(model):  # noqa: F811
    upscale_bytes(
        b"".join(encode_image("JPEG", quality=quality) for quality in (60, 70, 80))
        + encode_image("JPEG", 0, (9, 9), quality=50)
    )
    assert {call[-1] for call in model.prepare_calls} == {40, 50}


def encode_y4m(frames, sampling="420jpeg", parameters="", line=b"FRAME\n"):
    height, width = frames[0][0].shape
    header = f"YUV4MPEG2 W{width} H{height} F30000:1001 Ip A1:1 C{sampling}{parameters}\n".encode()
    return header + b"".join(line + b"".join(plane.tobytes() for plane in planes) for planes in frames)


def get_plane_shapes(height, width, sampling):
    y_step, x_step = STEPS.get(sampling[:3], (1, 1))
    count = 1 if "mono" in sampling else 4 if "alpha" in sampling else 3
    return [(height, width), *[(-(-height // y_step), -(-width // x_step))] * 3][:count]


def make_planes(sampling="420", seed=0, size=(10, 14)):
    planes = [
        make_scene(*shape, 1, seed=seed + index)[..., 0]
        for index, shape in enumerate(get_plane_shapes(*size, sampling))
    ]
    return [plane.astype("<u2") * 4 for plane in planes] if "10" in sampling else planes


def parse_y4m(content):
    stream = io.BytesIO(content)
    header, frames = stream.readline().decode(), []
    fields = {word[0]: word[1:] for word in header.split()[1:]}
    dtype = np.dtype("<u2" if "10" in fields["C"] else "u1")
    while stream.readline().startswith(b"FRAME"):
        sides = get_plane_shapes(int(fields["H"]), int(fields["W"]), fields["C"])
        frames.append(
            [np.frombuffer(stream.read(h * w * dtype.itemsize), dtype).reshape(h, w) for h, w in sides]
        )
    return header, frames


@pytest.mark.parametrize(
    "sampling", ["420jpeg", "420mpeg2", "420p10", "422", "444", "444p10", "444alpha", "mono", "mono10"]
)
def test_video_keeps_all_but_its_size(sampling):
    frames = [make_planes(sampling, seed, (9, 13)) for seed in range(5)]
    output, result = upscale_bytes(
        encode_y4m(frames, sampling, " XCOLORRANGE=FULL Xmine", b"FRAME Xown\n"), scale=3, threads=2
    )
    header, results = parse_y4m(output)
    assert header == f"YUV4MPEG2 W39 H27 F30000:1001 Ip A1:1 C{sampling} XCOLORRANGE=FULL Xmine\n"
    assert (result.frames, result.output_size, output.count(b"FRAME Xown\n")) == (5, (39, 27), 5)
    for planes, high_res in zip(frames, results, strict=True):
        assert np.abs(high_res[0].astype(int) - upscale(planes[0], 3)).max() <= (4 if "10" in sampling else 0)
        assert all(abs(a.mean() / b.mean() - 1) < 0.1 for a, b in zip(planes, high_res, strict=True))


@pytest.mark.parametrize(("size", "offset"), [({"scale": 4}, 0), ({"fill": (72, 96)}, 3)])
@pytest.mark.parametrize(
    ("sampling", "sites"),
    [
        ("420jpeg", (1, 1)),
        ("420mpeg2", (1, 0.5)),
        ("420paldv", (0.5, 0.5)),
        ("420p10", (1, 0.5)),
        ("422", (0.5, 0.5)),
    ],
)
def test_chroma_siting_is_preserved(sampling, sites, size, offset):
    def make_ramps(height, width, scale, left):
        """Each chroma sample contains its own input coordinate."""
        y, x = np.indices(get_plane_shapes(height, width, sampling)[1]) * np.reshape(
            STEPS[sampling[:3]], (2, 1, 1)
        )
        return 20 + 8 * (y + sites[0]) / scale, 20 + 8 * ((x + sites[1]) / scale + left)

    luma = make_planes(sampling, size=(24, 24))[0]
    source = encode_y4m([[luma, *(ramp.astype(luma.dtype) for ramp in make_ramps(24, 24, 1, 0))]], sampling)
    _, ((high_res, *chroma),) = parse_y4m(upscale_bytes(source, **size)[0])
    for actual, expected in zip(chroma, make_ramps(*high_res.shape, 4, offset), strict=True):
        assert np.abs(actual - expected)[8:-8, 8:-8].max() <= 0.5


@pytest.mark.parametrize(
    ("parameters", "legal"), [("", True), (" XCOLORRANGE=LIMITED", True), (" XCOLORRANGE=FULL", False)]
)
def test_overshoot_stays_within_the_range(parameters, legal):
    plane = np.uint8([[16] * 4 + [235] * 4] * 4)
    _, (planes,) = parse_y4m(upscale_bytes(encode_y4m([[plane] * 3], "444", parameters))[0])
    assert all((high_res.min() >= 16 and high_res.max() <= 240) == legal for high_res in planes)


def test_static_pixels_of_high_bit_depth_video_do_not_change():
    still = make_planes("mono10", size=(12, 40))[0] // 4 + 100
    lit = still.copy()
    lit[:, -4:] = 900
    _, ((first,), (second,)) = parse_y4m(upscale_bytes(encode_y4m([[still], [lit]], "mono10"))[0])
    np.testing.assert_array_equal(first[:, :50], second[:, :50])


def test_stretched_video_keeps_its_display_aspect_ratio():
    assert " A2:3 " in parse_y4m(upscale_bytes(encode_y4m([make_planes()]), width=42, height=20)[0])[0]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        *((b"Ip", source_type, "interlaced.*bwdif") for source_type in (b"It", b"Ib", b"Im")),
        (b"C420jpeg", b"C410", "unknown colour sampling"),
        (b"W14", b"W0", "no width"),
        (b"W14 H10", b"W99999 H99999", "max-pixels"),
        (b"W14", b"W12", "corrupt or truncated at frame 2"),
    ],
)
def test_bad_video_is_refused_by_name(old, new, cause):
    with pytest.raises(InputError, match=cause):
        upscale_bytes(encode_y4m([make_planes()] * 2).replace(old, new))


def test_truncated_video_is_refused():
    complete = encode_y4m([make_planes()] * 2)

    @given(
        st.integers(4, len(complete) - 1).filter(
            lambda cut: not complete[cut:].startswith(b"FRAME") or cut < 99
        )
    )
    def check_truncation(cut):
        with pytest.raises(InputError):
            upscale_file(io.BytesIO(complete[:cut]), "out.y4m")
        assert not os.listdir()

    check_truncation()


def test_video_in_files_and_concatenated():
    Path("a.y4m").write_bytes(encode_y4m([make_planes()]) * 2)
    assert (
        run_upscale("a.y4m").stdout == "a_x2.y4m\n" and len(parse_y4m(Path("a_x2.y4m").read_bytes())[1]) == 2
    )
    run_upscale("a.y4m big/a.y4m")
    message = run_and_get_stderr("a.y4m big")
    assert "has no manifest entry" in message and "\n0 done, 1 skipped" in message
    assert "is 28x20 where" in run_and_get_stderr("a.y4m big -s 3", 1)
    with pytest.raises(OptionError, match="stays YUV4MPEG2"):
        upscale_file("a.y4m", io.BytesIO(), format="png")


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("source_type", ["video", "PNG", "JPEG"])
def test_each_frame_is_written_before_the_next_is_read(source_type, threads):
    flushed, (reading, writing) = queue.SimpleQueue(), os.pipe()
    first = encode_y4m([make_planes()]) if source_type == "video" else encode_image(source_type)
    later = first[first.index(b"FRAME") :] if source_type == "video" else first

    class Output(io.BytesIO):
        def flush(self):
            flushed.put(self.tell())

    def write_frames():
        with open(writing, "wb", 0) as pipe:
            for content in (first, later, later, later):
                pipe.write(content)
                flushed.get(timeout=20)

    threading.Thread(target=write_frames).start()
    with open(reading, "rb") as pipe:
        assert upscale_file(pipe, Output(), threads=threads).frames == 4


def test_frames_are_not_read_far_ahead():
    source = ShortReadStream(encode_y4m([make_planes()] * 200), 216)

    class Output(io.BytesIO):
        def flush(self):
            time.sleep(0.1)
            raise BrokenPipeError

    with contextlib.suppress(Exception):
        upscale_file(source, Output(), threads=2, model=FakeModel())
    assert 216 < source._stream.tell() < 216 * 7


@posix
def test_a_named_pipe_is_a_stream():
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").write_bytes, args=[ENCODED_IMAGES[0] * 3]).start()
    assert upscale_file("pipe", io.BytesIO()).frames == 3


@pytest.mark.parametrize("options", [{"content": "pixels"}, {"model": FilterModel("nearest")}])
def test_pixels_are_replicated_for_every_input_type(options):
    def replicate_pixels(pixels):
        return pixels.repeat(2, 0).repeat(2, 1)

    planes = make_planes("444")
    np.testing.assert_array_equal(
        parse_y4m(upscale_bytes(encode_y4m([planes], "444"), **options)[0])[1][0],
        list(map(replicate_pixels, planes)),
    )
    np.testing.assert_array_equal(
        upscale(np.stack([make_scene()] * 2), **options)[1], replicate_pixels(make_scene())
    )
    output, result = upscale_bytes(encode_image("PNG", mode="P") * 2, **options)
    assert result.diagnosis is None and [
        Image.open(io.BytesIO(part)).mode for part in split_images(output)
    ] == [
        "P",
        "P",
    ]
