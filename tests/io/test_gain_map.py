"""Ultra HDR JPEGs keep their gain map. libultrahdr encodes the inputs and decodes the results."""

import io
import shutil
import subprocess

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageOps

from sparseup.io.codecs.common import jpeg_stream
from sparseup.io.codecs.jpeg import gain_map
from tests.fake_model import make_scene
from tests.io.conftest import convert_bytes

XMP_PARAMETERS = (
    b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    b'<rdf:Description xmlns:hdrgm="http://ns.adobe.com/hdr-gain-map/1.0/" hdrgm:Version="1.0" '
    b'hdrgm:GainMapMin="0" hdrgm:GainMapMax="3" hdrgm:Gamma="1" hdrgm:OffsetSDR="0" hdrgm:OffsetHDR="0" '
    b'hdrgm:HDRCapacityMin="0" hdrgm:HDRCapacityMax="3" hdrgm:BaseRenditionIsHDR="False" '
    b'xmlns:exif="http://ns.adobe.com/exif/1.0/" exif:GPSLatitude="SECRET"/></rdf:RDF></x:xmpmeta>'
)


def make_ultra_hdr(variant, orientation=1, parameters=XMP_PARAMETERS):
    """Return a 96x64 JPEG with ISO metadata, or with XMP and a quarter-size gain map as Android writes it."""
    gains, exif = make_scene(64, 96, 1), Image.Exif()
    exif[274], exif[271] = orientation, "SECRET"
    if variant == "iso":
        data = imagecodecs.ultrahdr_encode(
            np.dstack([gains / 64] * 3 + [np.ones_like(gains)]).astype(np.float16)
        )
        return data[:2] + jpeg_stream.pack_segment(jpeg_stream.APP1, exif.tobytes()) + data[2:]
    secondary = Image.fromarray(gains[2::4, 2::4, 0])
    secondary.encoderinfo = {"xmp": parameters, "exif": exif, "comment": b"SECRET", "quality": 95}
    Image.new("RGB", (96, 64), "grey").save(
        output := io.BytesIO(), "MPO", save_all=True, append_images=[secondary], exif=exif
    )
    return output.getvalue()


def decode_hdr(data):
    return Image.fromarray(imagecodecs.ultrahdr_decode(data)[..., 1].astype(np.float32))


def assert_same_hdr(result, expected):
    actual = np.asarray(decode_hdr(result))
    expected = np.asarray(expected.resize(actual.shape[::-1], Image.Resampling.BICUBIC))
    assert np.corrcoef(actual.ravel(), expected.ravel())[0, 1] > 0.93
    assert actual.mean() == pytest.approx(expected.mean(), rel=0.04) and actual.max() > 1


@pytest.mark.parametrize("variant", ["iso", "xmp"])
@pytest.mark.parametrize("options", [{}, {"strip": True}, {"width": 48}], ids=str)
def test_hdr_rendition_is_kept(tmp_path, upscale_fake, variant, options):
    (source := tmp_path / "in.jpg").write_bytes(make_ultra_hdr(variant))
    result = upscale_fake(source, **options).read_bytes()
    assert len(upscale_fake.result.notices) == ("width" in options)  # That it is reduced.
    assert_same_hdr(result, decode_hdr(source.read_bytes()))
    assert result.count(b"SECRET") == (0 if options.get("strip") else 1)


def test_apple_gain_map_is_kept():
    packet = XMP_PARAMETERS.replace(b"hdrgm:Version", b"HDRGainMap:HDRGainMapVersion").replace(
        b"hdrgm:", b"hdrgx:"
    )
    result = Image.open(convert_bytes(make_ultra_hdr("xmp", parameters=packet)))
    assert "xmp" not in result.info
    result.seek(1)
    assert result.size == (24, 16) and b"HDRGainMapVersion" in result.info["xmp"]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_gain_map_follows_orientation_and_crop(orientation):
    source = make_ultra_hdr("iso", orientation)
    expected = decode_hdr(source)
    expected.getexif()[274] = orientation
    expected = ImageOps.fit(ImageOps.exif_transpose(expected), (120, 120))
    assert_same_hdr(convert_bytes(source, fill="120x120").getvalue(), expected)


def test_gain_map_follows_padding():
    source = make_ultra_hdr("iso")
    result = convert_bytes(source, fit="96x128", pad=True, background="black").getvalue()
    assert_same_hdr(result, ImageOps.pad(decode_hdr(source), (96, 128)))


def test_gain_map_is_copied_without_recompression_and_survives_a_pipe():
    source = make_ultra_hdr("xmp")
    result = convert_bytes(source).getvalue()
    assert result.endswith(source[source.rindex(b"\xff\xda") :])
    assert convert_bytes(result * 2).getvalue() == convert_bytes(result).getvalue() * 2


def test_other_formats_and_other_trailers_get_a_notice(tmp_path, upscale_fake):
    (source := tmp_path / "in.jpg").write_bytes(make_ultra_hdr("iso") + b"\0\0\0\x18ftypmp42")
    upscale_fake(source, ".png")
    assert upscale_fake.result.notices == (
        "Dropped: motion video.",
        "PNG cannot store some of its metadata: HDR gain map.",
    )


def test_parameters_in_xmp_elements_are_kept():
    sequence = b"<hdrgm:GainMapMax><rdf:Seq><rdf:li>1</rdf:li><rdf:li>2</rdf:li></rdf:Seq></hdrgm:GainMapMax>"
    packet = XMP_PARAMETERS.replace(b' hdrgm:GainMapMax="3"', b"").replace(
        b'"/>', b'">%s</rdf:Description>' % sequence
    )
    filtered = gain_map._filter_xmp(packet)
    assert sequence in filtered and b"xmlns:hdrgm=" in filtered and b"exif" not in filtered


@pytest.mark.skipif(not shutil.which("exiftool"), reason="needs exiftool")
def test_exiftool_finds_the_gain_map_by_both_indices(tmp_path):
    (path := tmp_path / "out.jpg").write_bytes(result := convert_bytes(make_ultra_hdr("xmp")).getvalue())
    command = [
        "exiftool",
        "-s3",
        "-MPImage2:MPImageStart",
        "-MPImage2:MPImageLength",
        "-DirectoryItemLength",
        "-Warning",
        path,
    ]
    start, length, item_length = map(int, subprocess.check_output(command).split())
    assert length == item_length == len(result) - start and result[start:].startswith(jpeg_stream.START)
