"""Video files. The tests of several streams make their inputs with the ffmpeg program, and check with ffprobe."""

import errno
import io
import json
import os
import re
import struct
import subprocess
import sys
import time
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from sparseup import InputError, OptionError, OutputError, SparseupError, upscale_file
from sparseup.api import targets
from tests.commands import ENVIRONMENT, model, posix, run_and_get_stderr, run_upscale, start_command  # noqa: F401
from tests.fake_model import compute_mean_difference, downscale_by_mean
from tests.videos import needs_ffmpeg, read_codec, read_frames, read_times, run_ffmpeg, write_video

PATTERN = "-f lavfi -i testsrc2=s=64x48:r=25:d=0.4"
TONE = "-f lavfi -i sine=d=0.4"
VARIABLE_TIMES = (0, 40, 50, 200, 233, 900, 940)


def probe(path, *arguments):
    line = ["ffprobe", "-v", "error", "-of", "json", "-show_streams", "-show_format", "-show_chapters"]
    return json.loads(subprocess.check_output([*line, *arguments, str(path)]))


def list_packets(path, stream_type):
    with av.open(str(path)) as container:
        return [
            (packet.stream_index, round(float(packet.pts * packet.time_base), 3), bytes(packet))
            for packet in container.demux()
            if packet.size and packet.stream.type == stream_type
        ]


def assert_same_content(source, target, tolerance=4):
    for before, after in zip(read_frames(source), read_frames(target), strict=True):
        expected, actual = (frame.to_ndarray(format="rgb24") for frame in (before, after))
        assert compute_mean_difference(downscale_by_mean(actual), expected) < tolerance


@pytest.mark.parametrize(
    ("extension", "encoder", "pix_fmt"),
    [
        ("mp4", "libx264", "yuv420p"),
        ("mp4", "libx264", "yuvj420p"),
        ("mp4", "libx265", "yuv420p10le"),
        ("mkv", "libx264rgb", "rgb24"),
        ("mkv", "ffv1", "yuva444p16le"),
        ("mkv", "ffv1", "gray"),
        ("mkv", "mpeg2video", "yuv422p"),
        ("webm", "libvpx-vp9", "yuv420p"),
        ("webm", "libvpx", "yuv420p"),
        ("mov", "prores_ks", "yuv422p10le"),
        ("mov", "png", "rgb48be"),
        ("mov", "qtrle", "argb"),
        ("avi", "mpeg4", "yuv420p"),
        ("avi", "libx264", "yuv420p"),
        ("avi", "mjpeg", "yuvj422p"),
        ("avi", "rawvideo", "bgr24"),
        ("avi", "rawvideo", "yuyv422"),
    ],
)
def test_codec_pixel_format_and_timestamps_are_kept(extension, encoder, pix_fmt):
    source, target = write_video(f"in.{extension}", encoder, pix_fmt), f"out.{extension}"
    result = upscale_file(source, target)
    assert (result.input_size, result.output_size, result.frames) == ((64, 48), (128, 96), 5)
    assert read_codec(target) == read_codec(source)
    assert read_frames(target)[0].format.name == read_frames(source)[0].format.name
    assert read_times(target) == [0, 40, 80, 120, 160]
    assert not result.notices
    assert_same_content(source, target)


@pytest.mark.parametrize("extension", ["mp4", "mkv"])
@pytest.mark.parametrize("codec", [None, "mpeg2video", "av1"])
def test_variable_frame_rate_is_kept(extension, codec):
    upscale_file(write_video("in.mkv", times=VARIABLE_TIMES), f"out.{extension}", video_codec=codec)
    assert (read_times(f"out.{extension}"), read_codec(f"out.{extension}")) == (
        list(VARIABLE_TIMES),
        codec or "h264",
    )


def test_rounding_of_timestamps_in_avi_is_reported():
    result = upscale_file(write_video("in.mp4", times=VARIABLE_TIMES), "out.avi")
    assert any("constant frame rate" in notice for notice in result.notices)
    assert len(read_frames("out.avi")) == len(VARIABLE_TIMES)


def test_size_options_apply_to_the_rotated_video():
    matrix = (0, 1 << 16, 0, -(1 << 16), 0, 0, 48 << 16, 0, 1 << 30)
    write_video("in.mov", configure=lambda _, stream: stream.set_display_matrix(matrix))
    result = upscale_file("in.mov", "out.mov", width=144)
    frame = read_frames("out.mov")[0]
    assert (frame.width, frame.height, frame.rotation) == (192, 144, -90)
    assert struct.unpack("9i", frame.side_data["DISPLAYMATRIX"])[6] == 144 << 16
    assert (result.input_size, result.output_size) == ((48, 64), (144, 192))
    assert "Dropped: the rotation." in upscale_file("in.mov", "out.avi").notices


@pytest.mark.parametrize(
    ("size", "expected"), [({}, Fraction(4, 3)), ({"width": 256, "height": 96}, Fraction(2, 3))]
)
def test_anamorphic_video_keeps_its_display_shape(size, expected):
    upscale_file(write_video("in.mp4", sample_aspect_ratio=Fraction(4, 3)), "out.mkv", **size)
    with av.open("out.mkv") as container:
        assert container.streams.video[0].sample_aspect_ratio == expected


@pytest.mark.parametrize("codec", ["hevc", "h264", "av1"])
def test_hdr10_tags_and_metadata_are_kept(codec):
    display = "G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,50)"
    options = {"x265-params": f"log-level=none:master-display={display}:max-cll=1000,400"}
    write_video(
        "in.mp4", "libx265", "yuv420p10le", options=options, colorspace=9, color_primaries=9, color_trc=16
    )
    assert not upscale_file("in.mp4", "out.mp4", video_codec=codec).notices
    before, after = read_frames("in.mp4")[0], read_frames("out.mp4")[0]
    assert (after.format.name, after.colorspace, after.color_primaries, after.color_trc) == (
        "yuv420p10le",
        9,
        9,
        16,
    )
    assert bytes(after.side_data["CONTENT_LIGHT_LEVEL"]) == bytes(before.side_data["CONTENT_LIGHT_LEVEL"])
    expected, actual = (
        np.divide(
            *np.frombuffer(frame.side_data["MASTERING_DISPLAY_METADATA"], np.int32, 20).reshape(10, 2).T
        )
        for frame in (before, after)
    )
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_losses_of_another_codec_are_named():
    write_video(
        "in.mp4", "libx265", "yuv420p10le", options={"x265-params": "log-level=none:max-cll=1000,400"}
    )
    notices = " ".join(upscale_file("in.mp4", "out.webm", video_codec="vp8").notices)
    assert "from yuv420p10le to yuv420p" in notices and "HDR10" in notices
    assert "hevc, cannot be written here, so vp9" in upscale_file("in.mp4", "vp9.webm").notices[0]


@pytest.mark.parametrize(
    ("size", "options", "expected"),
    [
        ((64, 48), {}, (6, 2)),
        ((64, 480), {}, (6, 6)),
        ((64, 576), {}, (5, 5)),
        ((16, 600), {}, (2, 2)),
        ((16, 600), {"height": 300}, (1, 1)),
    ],
)
def test_untagged_video_gets_the_matrix_and_primaries_that_players_assumed(size, options, expected):
    upscale_file(
        write_video("in.mp4", size=size, times=[0], options={"x264-params": "colormatrix=undef"}),
        "out.mp4",
        **options,
    )
    frame = read_frames("out.mp4")[0]
    assert (frame.colorspace, frame.color_primaries) == expected


def test_avi_that_cannot_store_a_needed_matrix_says_so():
    result = upscale_file(write_video("in.avi", "mpeg4", size=(16, 400), times=[0]), "out.avi")
    assert "colour tags cannot be stored" in result.notices[0]


def test_rgb_is_converted_with_the_matrix_that_is_tagged():
    upscale_file(write_video("in.mov", "png", "rgb24", size=(63, 47)), "out.mp4", 3, video_codec="h264")
    frame = read_frames("out.mp4")[0]
    assert (frame.format.name, frame.colorspace, frame.width % 2, frame.height % 2) == ("yuv420p", 1, 0, 0)
    actual = frame.to_ndarray(
        format="rgb24", src_colorspace="ITU709", width=63, height=47, interpolation="AREA"
    )
    assert compute_mean_difference(actual, read_frames("in.mov")[0].to_ndarray()) < 3


def test_webm_keeps_its_alpha():
    write_video("in.webm", "libvpx-vp9", "yuva420p")
    assert not upscale_file("in.webm", "out.webm").notices
    with av.open("out.webm") as container:
        frames = av.CodecContext.create("libvpx-vp9", "r").decode(next(container.demux()))
    assert frames[0].format.name == "yuva420p"
    assert "Dropped: the alpha channel." in upscale_file("in.webm", "out.mp4", video_codec="h264").notices


def test_prores_with_alpha_becomes_webm():
    upscale_file(write_video("in.mov", "prores_ks", "yuva444p10le"), "out.webm")
    with av.open("out.webm") as container:
        assert container.streams.video[0].metadata["alpha_mode"] == "1"


def test_gif_becomes_a_video():

    first, *others = (Image.new("RGB", (15, 9), colour) for colour in ("red", "lime", "blue"))
    first.save("in.gif", append_images=others, duration=[100, 300, 100])
    upscale_file("in.gif", "out.mp4")
    assert read_times("out.mp4") == [0, 100, 400]
    colours = [
        frame.to_ndarray(format="rgb24", src_colorspace="ITU709")[8, 8] for frame in read_frames("out.mp4")
    ]
    np.testing.assert_allclose(colours, 255 * np.eye(3), atol=4)


@pytest.mark.parametrize("codec", ["png", "mjpeg", "prores"])
@pytest.mark.parametrize("matrix", [1, 9], ids=["BT.709", "BT.2020"])
def test_another_pixel_format_has_the_same_colours(codec, matrix):
    upscale_file(write_video("in.mp4", colorspace=matrix), "out.mov", video_codec=codec)
    assert_same_content("in.mp4", "out.mov")


def test_full_disk_is_one_error_without_a_traceback(monkeypatch, capfd):
    class FullFile(io.BytesIO):
        def write(self, data):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(targets, "create_spool_file", FullFile)
    with pytest.raises(OutputError, match="No space left"):
        upscale_file(write_video("in.mp4"), io.BytesIO())
    assert "Traceback" not in capfd.readouterr().err


def test_quality_changes_the_file_size():
    for quality in (20, 95):
        upscale_file(write_video("in.mp4"), f"{quality}.mp4", quality=quality)
    assert os.path.getsize("95.mp4") > 2 * os.path.getsize("20.mp4")
    assert Path("95.mp4").read_bytes().index(b"moov") < Path("95.mp4").read_bytes().index(b"mdat")


def test_streams_work_as_source_and_target():
    target = io.BytesIO()
    assert upscale_file(io.BytesIO(Path(write_video("in.mkv")).read_bytes()), target).frames == 5
    Path("out.mkv").write_bytes(target.getvalue())
    assert target.getvalue().startswith(b"\x1a\x45\xdf\xa3")
    assert_same_content("in.mkv", "out.mkv")


def test_transport_stream_clock_is_made_continuous():
    for name, start in (("a.ts", 3_600_000), ("b.ts", 1000)):
        write_video(name, times=range(start, start + 200, 40))
    Path("in.ts").write_bytes(Path("a.ts").read_bytes() + Path("b.ts").read_bytes())
    message = run_and_get_stderr("in.ts")
    assert "clock starts at 3600" in message and "clock jumps" in message
    assert read_times("in_x2.mp4") == list(range(0, 400, 40))


def test_frames_of_another_size_are_resized():
    write_video("a.ts", times=range(1000, 1200, 40))
    write_video("b.ts", times=range(1200, 1400, 40), size=(32, 32))
    Path("in.ts").write_bytes(Path("a.ts").read_bytes() + Path("b.ts").read_bytes())
    assert "frame size changes" in " ".join(upscale_file("in.ts", "out.mkv").notices)
    assert [frame.width for frame in read_frames("out.mkv")] == [128] * 10


@pytest.mark.parametrize("extension", ["mp4", "mkv", "avi", "ts"])
@pytest.mark.parametrize("fraction", [0.5, 0.99])
def test_truncated_video_is_refused(extension, fraction):
    content = Path(write_video(f"in.{extension}")).read_bytes()
    Path(f"in.{extension}").write_bytes(content[: int(len(content) * fraction) | 1])
    with pytest.raises(InputError, match=f"in.{extension}: is truncated"):
        upscale_file(f"in.{extension}", "out.mp4")
    assert os.listdir() == [f"in.{extension}"]


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from(["mp4", "mkv", "avi"]),
    st.lists(st.tuples(st.floats(0, 0.999), st.integers(0, 255)), min_size=1, max_size=8),
)
def test_corrupt_video_gives_a_video_or_a_one_line_error(extension, changes):
    content, target = bytearray(Path(write_video(f"in.{extension}")).read_bytes()), io.BytesIO()
    for position, value in changes:
        content[int(position * len(content))] = value
    try:
        result = upscale_file(io.BytesIO(content), target, max_pixels=100_000)
    except SparseupError as error:
        assert "\n" not in str(error) and not target.getvalue()
    else:
        with av.open(io.BytesIO(target.getvalue())) as container:
            assert len(list(container.decode(video=0))) == result.frames


@pytest.mark.parametrize(
    ("target", "options", "error_type", "message"),
    [
        ("out.png", {}, OptionError, "must end in .mp4, .m4v, .mov, .mkv, .webm or .avi"),
        ("out.ts", {}, OptionError, "must end in .mp4"),
        ("out.mp4", {"video_codec": "h265"}, OptionError, "--video-codec takes"),
        ("out.webm", {"video_codec": "h264"}, OutputError, "h264 at 128x96 cannot be written to webm"),
        ("out.mp4", {"width": 101, "height": 75}, OutputError, "even width and height"),
        ("out.mp4", {"max_pixels": 1000}, InputError, "3,072 pixels a frame"),
    ],
)
def test_impossible_request_is_refused(target, options, error_type, message):
    with pytest.raises(error_type, match=message):
        upscale_file(write_video("in.mp4"), target, **options)
    assert os.listdir() == ["in.mp4"]


def test_playlist_is_not_followed():
    write_video("private.mp4")
    Path("in.mp4").write_text("ffconcat version 1.0\nfile private.mp4\n")
    assert "in.mp4: is not an MP4" in run_and_get_stderr("in.mp4", 1)


@pytest.mark.parametrize(("name", "module", "extra"), [("a.mp4", "av", "video"), ("a.pdf", "pikepdf", "pdf")])
def test_missing_extra_is_named(monkeypatch, name, module, extra):
    Path(name).touch()
    monkeypatch.setitem(sys.modules, module, None)
    assert f"pip install '.[{extra}]'" in run_and_get_stderr(name, 1)


def test_videos_in_a_directory_need_include():
    Path("in").mkdir()
    write_video("in/a.mp4"), write_video("in/b.ts")
    assert "--include" in run_and_get_stderr("in out", 1)
    run_upscale("in out --include video")
    assert sorted(path.name for path in Path("out").glob("[!.]*")) == ["a.mp4", "b.mp4"]
    Path("out/.sparseup-record").unlink()
    assert "2 skipped" in run_and_get_stderr("in out --include video,pdf")
    Path("out/.sparseup-record").unlink(missing_ok=True)
    assert "128x96" in run_and_get_stderr("in out --include video -s 3", 1)


@posix
def test_termination_leaves_no_file():
    write_video("in.mp4")
    prelude = "import time; tests.fake_model.FakeModel._build_upscaler = lambda *_: time.sleep(600)"
    with start_command("in.mp4", "out.mp4", prelude=prelude) as process:
        while process.poll() is None and len(os.listdir()) == 1:
            time.sleep(0.01)
        assert process.poll() is None
        process.terminate()
        assert b"Traceback" not in process.stderr.read()
    assert os.listdir() == ["in.mp4"]


@pytest.fixture
def full_mkv():
    """A video with two audio tracks, two subtitle tracks, chapters, an attachment and tags."""
    Path("a.srt").write_text("1\n00:00:00,100 --> 00:00:00,300\nHello <i>there</i>\n")
    Path("font.ttf").write_bytes(b"not really a font")
    Path("tags.txt").write_text(
        ";FFMETADATA1\ntitle=Holiday\ndate=1999\nlocation=+48.8577+002.2950/\n"
        "[CHAPTER]\nTIMEBASE=1/1000\nSTART=0\nEND=200\ntitle=One\n"
        "[CHAPTER]\nTIMEBASE=1/1000\nSTART=200\nEND=400\ntitle=Two\n"
    )
    run_ffmpeg(
        f"{PATTERN} {TONE} -i a.srt -i tags.txt -map 0 -map 1 -map 1 -map 2 -map 2 -map_metadata 3 -map_chapters 3 "
        "-c:v libx264 -c:a:0 aac -c:a:1 flac -c:s:0 srt -c:s:1 ass "
        "-metadata:s:a:1 language=fra -metadata:s:a:1 title=Dub "
        "-disposition:s:1 forced -attach font.ttf -metadata:s:t mimetype=font/ttf in.mkv"
    )
    return "in.mkv"


def summarise(path):
    info = probe(path)
    fields = ("codec_type", "codec_name", "start_time", "disposition", "sample_rate", "channels")
    streams = [
        {key: stream.get(key) for key in fields}
        | {
            key: value
            for key, value in stream.get("tags", {}).items()
            if key.islower() and key not in ("encoder", "vendor_id")
        }
        for stream in info["streams"]
    ]
    chapters = [(chapter["start_time"], chapter["end_time"], chapter["tags"]) for chapter in info["chapters"]]
    tags = {key.lower(): value for key, value in info["format"].get("tags", {}).items()}
    return streams, chapters, {key: tags.get(key) for key in ("title", "date", "location")}


@needs_ffmpeg
def test_streams_chapters_and_tags_are_copied(full_mkv):
    run_ffmpeg("-i in.mkv -map 0:v -map 0:a:0 -map 0:s -c copy -c:s mov_text in.mp4")
    for source in (full_mkv, "in.mp4"):
        target = source.replace("in", "out")
        assert not upscale_file(source, target).notices
        assert summarise(target) == summarise(source)
        assert read_times(target) == read_times(source)
        for stream_type in ("audio", "subtitle"):
            assert sorted(list_packets(target, stream_type)) == sorted(list_packets(source, stream_type))
    assert b"not really a font" in Path("out.mkv").read_bytes()


@needs_ffmpeg
@pytest.mark.parametrize(
    ("extension", "codecs", "dropped"),
    [
        ("mp4", ["h264", "aac", "flac", "mov_text", "mov_text", "bin_data"], "font.ttf"),
        ("webm", ["vp9", "opus", "opus", "webvtt", "webvtt"], "font.ttf"),
        ("avi", ["h264", "aac", "flac"], "subtitle stream 3.*chapters"),
    ],
)
def test_other_container_converts_streams_or_names_their_loss(full_mkv, extension, codecs, dropped):
    notices = upscale_file(full_mkv, target := f"out.{extension}").notices
    assert [stream["codec_name"] for stream in probe(target)["streams"]] == codecs
    assert re.search(f"Dropped: .*{dropped}", " ".join(notices))
    if extension != "avi":
        run_ffmpeg(f"-copyts -i {target} -map 0:s:0 out.srt")
        start, end = re.search(
            r",(\d+) --> .*,(\d+)\nHello <i>there</i>", Path("out.srt").read_text()
        ).groups()
        assert int(end) - int(start) == 200 and abs(int(start) - 100 - read_times(target)[0]) <= 1


@needs_ffmpeg
def test_pcm_without_a_channel_layout_is_copied_to_mp4():
    run_ffmpeg(f"{PATTERN} {TONE} -ac 2 -c:v huffyuv -c:a pcm_s16le in.avi")
    upscale_file("in.avi", "out.mp4")
    expected, actual = (
        b"".join(data for *_, data in list_packets(name, "audio")) for name in ("in.avi", "out.mp4")
    )
    assert actual == expected != b""


@needs_ffmpeg
def test_phone_tags_and_cover_are_kept_unless_stripped():
    location = "com.apple.quicktime.location.ISO6709"
    run_ffmpeg(
        f"{PATTERN} -metadata {location}=+48.8577+002.2950/ -timecode 01:00:00:00 -movflags use_metadata_tags in.mov"
    )
    assert not upscale_file("in.mov", "out.mov").notices
    info = probe("out.mov")
    assert info["format"]["tags"][location] == "+48.8577+002.2950/"
    assert [stream["tags"]["timecode"] for stream in info["streams"]] == ["01:00:00:00"] * 2
    upscale_file("in.mov", "stripped.mov", strip=True)
    assert b"48.8577" not in Path("stripped.mov").read_bytes()
    run_ffmpeg(
        f"{PATTERN} -f lavfi -i color=s=8x8:d=0.04 -map 0 -map 1 -c:v:1 png -disposition:v:1 attached_pic cover.mp4"
    )
    for target, strip in (("a.mp4", False), ("a.mkv", False), ("b.mp4", True)):
        assert not upscale_file("cover.mp4", target, strip=strip).notices
        assert [stream["width"] for stream in probe(target)["streams"]] == [128, 8][: 2 - strip]


@needs_ffmpeg
@pytest.mark.parametrize("encoder", ["mpeg2video -q:v 2 -flags +ilme+ildct", "huffyuv"])
def test_interlaced_video_is_deinterlaced(encoder):
    bar = "-f lavfi -i color=s=64x48:r=50:d=0.24,geq=lum='16+200*between(X,4*N,4*N+12)':cb=128:cr=128"
    run_ffmpeg(f"{bar} -vf interlace=lowpass=0 -field_order tt -c:v {encoder} in.mkv")
    assert "deinterlaced" in upscale_file("in.mkv", "out.mkv").notices[0]
    assert read_times("out.mkv") == read_times("in.mkv")
    combing = [
        np.abs(np.diff(read_frames(name)[2].to_ndarray(format="gray").astype(int), axis=0)).mean()
        for name in ("in.mkv", "out.mkv")
    ]
    assert combing[1] < combing[0] / 20 and not read_frames("out.mkv")[2].interlaced_frame


@needs_ffmpeg
@pytest.mark.parametrize("name", ["c709.mp4", "hlg.mp4", "late.ts", "sub.mp4", "rgb.mov"])
def test_sample_clip_keeps_its_streams_timestamps_and_colours(data, name):
    source, target = data / "faults/files" / name, "out" + Path(name).suffix.replace(".ts", ".mp4")
    upscale_file(source, target)
    before, after = probe(source, "-count_frames"), probe(target, "-count_frames")
    for expected, actual in zip(before["streams"], after["streams"], strict=True):
        for key in (
            "codec_name",
            "nb_read_frames",
            "pix_fmt",
            "color_space",
            "color_transfer",
            "color_primaries",
        ):
            assert key not in expected or actual[key] == expected[key], key
        assert float(actual["start_time"]) == pytest.approx(float(expected["start_time"]), abs=1e-4)
    assert read_times(target) == read_times(source)
    assert summarise(target)[2] == summarise(source)[2]
    assert_same_content(source, target, tolerance=8)


@posix
@needs_ffmpeg
@pytest.mark.parametrize("name", ["hlg.mp4", "late.ts", "sub.mp4", "rgb.mov"])
def test_the_manuals_pipe_keeps_colours_synchronisation_and_subtitles(data, name):
    manual = (Path(__file__).parents[2] / "docs/video.md").read_text("utf-8")
    (script,) = re.findall(r"^```text\n(tags=.*?)^```", manual, re.S | re.M)
    source = data / "faults/files" / name
    Path("in.mp4").write_bytes(source.read_bytes())
    prelude = 'sparseup() { "$0" -m sparseup "$@" -m lanczos; }\n'
    subprocess.run(
        ["sh", "-ec", prelude + script, sys.executable],
        env=ENVIRONMENT,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=True,
    )
    before, after = probe(source), probe("out.mp4")
    assert summarise("out.mp4")[2] == summarise(source)[2]
    for expected, actual in zip(before["streams"], after["streams"], strict=True):
        for key in ("codec_type", "color_transfer", "color_primaries"):
            assert actual.get(key) == expected.get(key)
    last_before, last_after = read_frames(source)[-1], read_frames("out.mp4")[-1]
    assert last_after.time == pytest.approx(
        last_before.time - float(before["format"]["start_time"]), abs=0.025
    )
    colours = [frame.to_ndarray(format="rgb24").mean((0, 1)) for frame in (last_before, last_after)]
    np.testing.assert_allclose(*colours, atol=3)
